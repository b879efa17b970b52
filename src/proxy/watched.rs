//! Noticing that a caller has hung up while its request is being answered.
//!
//! hyper can do that, but not once any byte has followed the request, such as a spare line break or a pipelined call.
//! A held call would then be sent for a caller that has gone. It also takes a second buffer for each waiting caller.

use std::{
    io::{self, IoSlice},
    mem::{self, MaybeUninit},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// A stream that is read and written through one copy, and watched through another in the same task.
#[derive(Clone)]
pub(super) struct Watched(Arc<Mutex<Inner<dyn Stream>>>);

impl Watched {
    pub fn new(stream: impl Stream) -> Self {
        Self(Arc::new(Mutex::new(Inner { ahead: Vec::new(), reader: Reader::Silent, stream })))
    }

    /// Gives the stream's reader a turn. `None` if the stream has ended meanwhile, without the reader's knowing.
    pub fn attend<T>(&self, cx: &mut Context<'_>, turn: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<Option<T>> {
        // Looking first keeps a call from being sent in the very turn that would show its caller gone.
        let was = mem::replace(&mut self.0.lock().reader, Reader::Silent);
        if was == Reader::Watched && self.has_ended(cx) {
            return Poll::Ready(None);
        }
        if let Poll::Ready(done) = turn(cx) {
            return Poll::Ready(Some(done));
        }
        let reader = self.0.lock().reader;
        match reader {
            Reader::Silent if self.has_ended(cx) => return Poll::Ready(None),
            Reader::Reading => cx.waker().wake_by_ref(),
            _ => {}
        }
        Poll::Pending
    }

    /// If not, the task is woken when more comes. Only the reader's own task may ask.
    pub fn has_ended(&self, cx: &mut Context<'_>) -> bool {
        let (inner, mut space) = (&mut *self.0.lock(), [MaybeUninit::uninit(); 2 << 10]);
        inner.reader = Reader::Watched;
        while inner.ahead.len() < MAX_AHEAD {
            let mut read = ReadBuf::uninit(&mut space);
            match Pin::new(&mut inner.stream).poll_read(cx, &mut read) {
                Poll::Pending => break,
                Poll::Ready(Ok(())) if !read.filled().is_empty() => inner.ahead.extend(read.filled()),
                Poll::Ready(_) => return true,
            }
        }
        false
    }
}

impl AsyncRead for Watched {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        let read = if inner.ahead.is_empty() {
            Pin::new(&mut inner.stream).poll_read(cx, into)
        } else {
            let mut ahead = mem::take(&mut inner.ahead);
            inner.ahead = ahead.split_off(ahead.len().min(into.remaining()));
            into.put_slice(&ahead);
            Poll::Ready(Ok(()))
        };
        inner.reader = if read.is_ready() { Reader::Reading } else { Reader::Waiting };
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write_vectored(cx, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}

/// Past this much unread, the end of the stream stays unseen until the reader goes on.
const MAX_AHEAD: usize = 16 << 10;

struct Inner<S: ?Sized> {
    /// What came while the reader was not reading.
    ahead: Vec<u8>,
    reader: Reader,
    stream: S,
}

/// What the reader did last in its turn.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Silent,
    /// Nothing since the stream was looked at in its place.
    Watched,
    /// It may be in the middle of a body, which it reads faster by itself.
    Reading,
    /// It will see the end itself.
    Waiting,
}
