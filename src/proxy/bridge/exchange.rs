//! One request to the gate on a bridged client's behalf, and the reading of its answer.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use tokio::time::sleep;

use super::link::Link;
use crate::{
    action::Folder,
    gate::Intake,
    protocol::{
        Code, Credentials, Dialect, Events, Protocol, Refusal, is_event_stream,
        wire::{self, Glance, SESSION},
    },
    upstream::{
        Body,
        stdio::{Frame, MAX_MESSAGE},
    },
};

/// How an exchange ended, once all that came before has been passed on.
pub(super) struct Reply {
    pub status: StatusCode,
    pub session: Option<HeaderValue>,
    /// A response, or whatever else the body held. Empty if a stream ended without one.
    pub last: Bytes,
}

impl Link {
    pub(super) async fn post(&self, mut headers: HeaderMap, line: Bytes) -> Reply {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.follow(self.request(Method::POST, headers, Intake::Whole(line)).await).await
    }

    pub(super) async fn get(&self, after: Option<HeaderValue>) -> Response<Body> {
        let mut headers = self.session_headers();
        headers.extend(after.map(|id| (header::HeaderName::from_static("last-event-id"), id)));
        self.request(Method::GET, headers, Intake::Whole(Bytes::new())).await
    }

    pub(super) async fn request(&self, method: Method, mut headers: HeaderMap, body: Intake) -> Response<Body> {
        let loaded = self.gate.loaded();
        let shown = Credentials { tokens: self.token.lock().iter().cloned().collect(), ..Credentials::default() };
        let who = match self.gate.authenticate(&loaded, shown).await {
            Ok(who) => who,
            Err(mut refusal) => {
                refusal.cause += " `holdpoint mcp` takes it from --token-file or $HOLDPOINT_TOKEN.";
                return self.gate.refuse("", &Protocol::Mcp.dialect(), &refusal);
            }
        };
        let Some(route) = self.route_in(&loaded) else {
            let refusal = Refusal::new(Code::UnknownUpstream, "Its upstream has been removed from the configuration.");
            return self.gate.refuse("", &Dialect::Http, &refusal);
        };
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if route.upstream.program.is_some() {
            headers.extend(self.name.clone().map(|name| (SESSION, name)));
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        request.extensions_mut().insert(self.client.clone());
        self.client.folder(&route).map(|folder| request.extensions_mut().insert(Folder(folder)));
        self.gate.handle(loaded, &route, who, request).await
    }

    /// Passes a stream's messages on up to its response, and takes it up again where the server allows that.
    pub(super) async fn follow(&self, response: Response<Body>) -> Reply {
        const RESUMPTIONS: u32 = 8;
        let (head, mut body) = response.into_parts();
        let reply = |last| Reply { status: head.status, session: head.headers.get(SESSION).cloned(), last };
        if !is_event_stream(&head.headers) {
            return reply(Limited::new(body, MAX_MESSAGE).collect().await.map(|it| it.to_bytes()).unwrap_or_default());
        }
        let (mut last_id, mut fruitless) = (None, 0);
        while fruitless < RESUMPTIONS {
            let mut events = Events::new(MAX_MESSAGE);
            while let Some(Ok(frame)) = body.frame().await {
                for event in events.feed(&frame.into_data().unwrap_or_default()).into_iter().flatten() {
                    match Glance::at(&event).map(|message| message.method.is_none()) {
                        Some(true) => return reply(event),
                        Some(false) => self.say(&event).await,
                        None => {}
                    }
                }
            }
            let seen = events.last_id().and_then(|id| HeaderValue::from_bytes(id).ok());
            fruitless = if seen.is_some() && seen != last_id { 0 } else { fruitless + 1 };
            last_id = seen.or(last_id);
            if last_id.is_none() {
                break;
            }
            sleep(Duration::from_millis(100) * (1 << fruitless.min(5))).await;
            body = self.get(last_id.clone()).await.into_body();
        }
        reply(Bytes::new())
    }

    pub(super) async fn say(&self, message: &Bytes) {
        let has_breaks = memchr::memchr(b'\n', message).is_some();
        let line = if has_breaks { wire::one_line(message.trim_ascii()).into_owned().into() } else { message.clone() };
        let _gone = self.output.send(Frame(Frame::MESSAGE, line)).await;
    }
}
