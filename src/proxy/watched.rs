//! Noticing that a caller has hung up while its request is being answered.
//!
//! hyper can do that, but not once any byte has followed the request, such as a spare line break or a pipelined call.
//! A held call would then be sent for a caller that has gone. It also takes a second buffer for each waiting caller.

use std::{
    io::{self, IoSlice},
    mem::{self, MaybeUninit},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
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
        Self(Arc::new(Mutex::new(Inner { ahead: Vec::new(), last_read: None, stream })))
    }

    /// Ready once the stream has ended. It is polled after each turn of the stream's reader.
    pub fn poll_hang_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        let inner = &mut *self.0.lock();
        match inner.last_read.take() {
            // The reader will see the end itself.
            Some(Poll::Pending) => return Poll::Pending,
            // It may be in the middle of a body, which it reads faster by itself.
            Some(Poll::Ready(())) => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            None => {}
        }
        let mut space = [MaybeUninit::uninit(); 2 << 10];
        while inner.ahead.len() < MAX_AHEAD {
            let mut read = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut inner.stream).poll_read(cx, &mut read)).is_err() || read.filled().is_empty() {
                return Poll::Ready(());
            }
            inner.ahead.extend(read.filled());
        }
        Poll::Pending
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
        inner.last_read = Some(if read.is_ready() { Poll::Ready(()) } else { Poll::Pending });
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
    /// How the reader's last read went, if it has read since the last look.
    last_read: Option<Poll<()>>,
    stream: S,
}
