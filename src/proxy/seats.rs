//! Sharing out file descriptors, so that callers cannot take those that the journal and the operators need.

use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// How many connections may be open on some listeners. Any more wait in the kernel's queue.
#[derive(Clone)]
pub struct Seats(Arc<Semaphore>);

impl Seats {
    /// For the agents' listeners, and for the operators'. Like descriptors, they belong to the whole process.
    pub fn share_out() -> [Self; 2] {
        static SEATS: LazyLock<[Seats; 2]> = LazyLock::new(Seats::within_limit);
        SEATS.clone()
    }

    /// `None` once `closing` is cancelled.
    pub(super) async fn take(&self, closing: &CancellationToken) -> Option<OwnedSemaphorePermit> {
        closing.run_until_cancelled(self.0.clone().acquire_owned()).await?.ok()
    }

    /// Agents get under half, since each of their connections may need another to its tool.
    fn within_limit() -> [Self; 2] {
        const WANTED: u64 = 1 << 16;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // The usual soft limit of 1,024 is there for `select`, which the gate does not use.
        let raised = current.map(|current| current.max(maximum.unwrap_or(WANTED).min(WANTED)));
        let limit = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum }).map_or(current, |()| raised);
        let sixteenth = usize::try_from(limit.unwrap_or(WANTED) / 16).unwrap_or_default().max(2);
        [6, 1].map(|share| Self(Arc::new(Semaphore::new(share * sixteenth))))
    }
}
