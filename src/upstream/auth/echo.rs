//! Blanks a credential out of an answer. Stars take its place byte for byte, so lengths and framing hold.

use std::{
    io::Write,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use hyper::body::{Body as _, Frame, SizeHint};
use memchr::memmem::Finder;
use percent_encoding::utf8_percent_encode;
use tower::BoxError;

use crate::{policy::UNRESERVED, upstream::Body};

/// The spellings in which some secrets may come back.
#[derive(Clone, Default)]
pub struct Echoes(Arc<[Finder<'static>]>);

impl Echoes {
    pub fn of<'a>(secrets: impl Iterator<Item = &'a String>) -> Self {
        Self::spelling(secrets.filter(|secret| secret.len() >= SHORTEST))
    }

    /// Blanks a text that is only shown to people. There a secret goes however short it is, unless it is part of a word.
    pub fn blank_text(secrets: &[String], text: &str) -> Option<String> {
        let text = text.as_bytes();
        let mut copy = Self::of(secrets.iter()).blanked(text);
        let is_letter = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
        // The end of `\n` or `%20` is no letter.
        let ends_escape =
            |at: usize| matches!(text[..at], [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _]);
        for secret in secrets.iter().filter(|secret| (1..SHORTEST).contains(&secret.len())) {
            for finder in &*Self::spelling([secret].into_iter()).0 {
                for (start, end) in finder.find_iter(text).map(|at| (at, at + finder.needle().len())) {
                    if (start == 0 || !is_letter(start - 1) || ends_escape(start)) && !is_letter(end) {
                        copy.get_or_insert_with(|| text.to_vec())[start..end].fill(b'*');
                    }
                }
            }
        }
        copy.map(|copy| String::from_utf8_lossy(&copy).into_owned())
    }

    fn spelling<'a>(secrets: impl Iterator<Item = &'a String>) -> Self {
        let spell = |secret: &String| {
            let quoted = serde_json::json!(secret).to_string();
            let json = &quoted[1..quoted.len() - 1];
            let in_url = utf8_percent_encode(secret, UNRESERVED).to_string();
            // As PHP, .NET and Gson write JSON.
            let escaped = [("/", "\\/"), ("+", "\\u002B"), ("=", "\\u003d")].map(|(plain, it)| json.replace(plain, it));
            [secret.clone(), json.into(), in_url.replace("%2F", "/"), in_url].into_iter().chain(escaped)
        };
        let mut spellings: Vec<_> = secrets.flat_map(spell).collect();
        spellings.sort();
        spellings.dedup();
        // `Bearer ` stays legible where the token alone is found.
        let needed = |long: &&String| !spellings.iter().any(|short| short != *long && long.ends_with(short));
        Self(spellings.iter().filter(needed).map(|spelling| Finder::new(spelling).into_owned()).collect())
    }

    /// Blanks the next piece of a stream of which nothing may be held back. `seen` is the stream's own, and starts
    /// empty. Of an echo that straddles two pieces, the start has gone by.
    pub fn blank_live(&self, seen: &mut Vec<u8>, piece: &mut [u8]) {
        let before = seen.len();
        seen.extend_from_slice(piece);
        if let Some(blanked) = self.blanked(seen) {
            piece.copy_from_slice(&blanked[before..]);
        }
        seen.drain(..seen.len() - self.unfinished(seen));
    }

    pub(super) fn blank_response(&self, response: Response<Body>) -> Result<Response<Body>, String> {
        let (mut head, body) = response.into_parts();
        self.blank_headers(&mut head.headers);
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            head.extensions.insert(self.clone());
        }
        if body.is_end_stream() {
            return Ok(Response::from_parts(head, body));
        }
        let codings =
            head.headers.get_all(header::CONTENT_ENCODING).iter().map(|it| it.as_bytes().to_ascii_lowercase());
        let gzip = match &codings.filter(|coding| !matches!(&coding[..], b"identity" | b"")).collect::<Vec<_>>()[..] {
            [] => None,
            [coding] if coding == b"gzip" => {
                head.headers.remove(header::CONTENT_ENCODING);
                head.headers.remove(header::CONTENT_LENGTH);
                Some(Box::new(MultiGzDecoder::new(Vec::new())))
            }
            _ => return Err("its answer is withheld, being in an encoding that could hide the credential".into()),
        };
        let body = Blanked { echoes: self.clone(), body, gzip, packed: Bytes::new(), held: Bytes::new(), last: None };
        Ok(Response::from_parts(head, Body::stream(Bytes::new(), body)))
    }

    fn blank_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(blanked) = self.blanked(value.as_bytes()) {
                *value = HeaderValue::try_from(blanked).unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }

    /// `None` if there is no echo in it.
    pub fn blanked(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut copy = None;
        for finder in &*self.0 {
            for at in finder.find_iter(bytes) {
                copy.get_or_insert_with(|| bytes.to_vec())[at..at + finder.needle().len()].fill(b'*');
            }
        }
        copy
    }

    /// How many of the last bytes could be the start of an echo.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let begun = |needle: &[u8]| {
            let tail = &bytes[bytes.len().saturating_sub(needle.len() - 1)..];
            memchr::memchr_iter(needle[0], tail).map(|at| &tail[at..]).find(|end| needle.starts_with(end))
        };
        self.0.iter().filter_map(|finder| begun(finder.needle())).map(<[u8]>::len).max().unwrap_or(0)
    }
}

/// Anything shorter turns up in answers by chance.
const SHORTEST: usize = 8;

/// Holds back only what could be the start of an echo, so an event that ends in a blank line is never delayed.
struct Blanked {
    echoes: Echoes,
    body: Body,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    /// Not decompressed yet.
    packed: Bytes,
    held: Bytes,
    /// Set once `body` has ended, to its trailers if they are still to be passed on.
    last: Option<Option<HeaderMap>>,
}

impl Blanked {
    fn poll_plain(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, BoxError>> {
        if let Some(gzip) = self.gzip.as_mut().filter(|_| !self.packed.is_empty()) {
            // A little at a time, since it may grow a thousandfold.
            gzip.write_all(&self.packed.split_to(self.packed.len().min(1024)))?;
            gzip.flush()?;
            return Poll::Ready(Ok(mem::take(gzip.get_mut()).into()));
        }
        match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?.map(Frame::into_data) {
            Some(Ok(data)) if self.gzip.is_some() => self.packed = data,
            Some(Ok(data)) => {
                self.last = self.body.is_end_stream().then_some(None);
                return Poll::Ready(Ok(data));
            }
            end => {
                let mut trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                trailers.iter_mut().for_each(|trailers| self.echoes.blank_headers(trailers));
                self.last = Some(trailers);
                return Poll::Ready(Ok(self
                    .gzip
                    .take()
                    .map(|gzip| gzip.finish())
                    .transpose()?
                    .unwrap_or_default()
                    .into()));
            }
        }
        Poll::Ready(Ok(Bytes::new()))
    }
}

impl hyper::body::Body for Blanked {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(trailers) = &mut self.last {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let next = ready!(self.poll_plain(cx))?;
            let joined = if self.held.is_empty() { next } else { [mem::take(&mut self.held), next].concat().into() };
            let mut clean = self.echoes.blanked(&joined).map_or(joined, Bytes::from);
            if self.last.is_none() {
                self.held = clean.split_off(clean.len() - self.echoes.unfinished(&clean));
            }
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.last, Some(None))
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact().filter(|_| self.gzip.is_none());
        rest.map(|rest| SizeHint::with_exact(rest + self.held.len() as u64)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[tokio::test]
    async fn an_echo_is_blanked_wherever_the_stream_is_cut() {
        let echoes = Echoes::of(["sk/sk/sk+1".to_owned()].iter());
        let text = Bytes::from(r"sk/sk/sk/sk+1 sk\/sk\/sk+1 sk%2Fsk%2Fsk%2B1 sk/s");
        for cut in 0..=text.len() {
            let body = Body::stream(text.slice(..cut), Full::new(text.slice(cut..)));
            let blanked = echoes.blank_response(Response::new(body)).unwrap().into_body();
            assert_eq!(blanked.size_hint().exact(), Some(text.len() as u64));
            assert_eq!(blanked.collect().await.unwrap().to_bytes(), "sk/********** ************ **************** sk/s");

            let (mut seen, mut live) = (Vec::new(), text.to_vec());
            <[_; 2]>::from(live.split_at_mut(cut)).into_iter().for_each(|piece| echoes.blank_live(&mut seen, piece));
            assert_eq!(echoes.blanked(&live), None);
        }
    }
}
