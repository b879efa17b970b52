//! Noticing that the clock has jumped.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::evidence::CLOCK_SKEW;

/// Time that the clock has skipped. Retention does not count it, since a wrong clock would make the gate forget keys.
pub(super) struct Leaps {
    last: (Timestamp, Instant),
    /// When each leap was seen, and its length.
    recent: Vec<(Instant, Duration)>,
    standing: bool,
}

impl Leaps {
    pub fn from(now: Timestamp) -> Self {
        Self { last: (now, Instant::now()), recent: Vec::new(), standing: false }
    }

    /// How much the ledger's clock has skipped within the last `span` of real time.
    pub fn within(&mut self, span: Duration, now: Timestamp) -> Duration {
        let (before, then) = std::mem::replace(&mut self.last, (now, Instant::now()));
        let moved = Duration::try_from(now.duration_since(before)).unwrap_or_default();
        let leap = moved.saturating_sub(then.elapsed());
        if leap > Duration::from_secs(1) {
            tracing::info!(seconds = leap.as_secs(), "the clock has skipped ahead; retention does not count that time");
            self.recent.push((Instant::now(), leap));
        }
        let standing = now.duration_since(Timestamp::now()) > CLOCK_SKEW;
        if !std::mem::replace(&mut self.standing, standing) && standing {
            tracing::error!(until = %now, "the machine's clock is behind the ledger's; nothing expires meanwhile");
        }
        self.recent.retain(|(seen, _)| seen.elapsed() < span);
        self.recent.iter().map(|(_, leap)| *leap).sum()
    }
}
