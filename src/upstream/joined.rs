//! Sending a short message's head and body as one piece.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The same stream, on which short vectored writes are plain ones.
///
/// Copying a few kB costs less than `writev`'s way through the kernel's file layer. hyper's own setting for this would
/// copy long bodies too, and keep their size with each connection.
pub struct Joined<S>(pub S);

impl<S: AsyncWrite + Unpin> AsyncWrite for Joined<S> {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() > SHORT {
            return Pin::new(&mut self.0).poll_write_vectored(cx, pieces);
        }
        // Taken out, since a tunnel's stream has another of these inside.
        let mut joined = SCRATCH.take();
        joined.clear();
        pieces.iter().for_each(|piece| joined.extend_from_slice(piece));
        let written = self.poll_write(cx, &joined);
        SCRATCH.set(joined);
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Joined<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

const SHORT: usize = 4 << 10;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}
