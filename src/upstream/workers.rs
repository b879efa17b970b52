//! One single-threaded runtime for each core.
//!
//! A connection, its calls and the upstream connections that they use stay on one thread, so a call wakes no other.

use std::{
    cell::Cell,
    io,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Workers {
    handles: Vec<Handle>,
    turn: AtomicUsize,
    _stop: DropGuard,
}

impl Workers {
    /// The threads end when this is dropped.
    pub fn start() -> io::Result<Self> {
        let stop = CancellationToken::new();
        let start = |index| {
            let runtime = Builder::new_current_thread().event_interval(TURNS_BETWEEN_POLLS).enable_all().build()?;
            let (handle, stop) = (runtime.handle().clone(), stop.clone());
            thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                CURRENT.set(index);
                runtime.block_on(stop.cancelled());
            })?;
            Ok(handle)
        };
        let count = thread::available_parallelism()?.get().min(MAX_WORKERS);
        let handles = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self { handles, turn: AtomicUsize::new(0), _stop: stop.drop_guard() })
    }

    /// Each in turn.
    pub fn next(&self) -> &Handle {
        &self.handles[self.turn.fetch_add(1, Ordering::Relaxed) % self.handles.len()]
    }
}

/// Past this, the ledger's one lock is the limit.
pub(super) const MAX_WORKERS: usize = 8;

/// A busy worker finishes the calls at hand before it looks for more, and so writes in bursts that wake its peers less
/// often. tokio's own 61 costs a read 6% more CPU.
const TURNS_BETWEEN_POLLS: u32 = 511;

pub(super) fn current() -> usize {
    CURRENT.get()
}

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}
