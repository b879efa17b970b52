//! The gate's time, and what it knows of the clock's jumps.
//!
//! Whatever permits must end on time, and whatever protects must not end early. So the gate's time follows the clock
//! ahead and never back, which ends permissions, and the stretches that it skipped are kept for protections to leave out.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Clock, Options, Uptime};
use crate::evidence::CLOCK_SKEW;

/// One reading of the gate's time.
pub struct Time {
    pub now: Timestamp,
    /// Where the clock ran ahead of the machine's uptime, under a running gate.
    pub leaps: Skips,
    /// Nobody knows the age of what is dated up to here, since the clock has been set back.
    set_back: Option<Timestamp>,
}

/// Stretches of the gate's time that nothing shows to have passed, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Skips(Vec<(Timestamp, Timestamp)>);

/// All that is known of the clock. Each `clock` record, and the first of each segment, holds the whole of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Jumps {
    leaps: Skips,
    /// The leaps, and most of each long stop.
    unseen: Skips,
    #[serde(skip_serializing_if = "Option::is_none")]
    set_back: Option<Timestamp>,
}

pub(super) struct Timekeeper {
    pub clock: Clock,
    uptime: Uptime,
    stop_counts: Duration,
    jumps: Jumps,
    /// Whether the journal has yet to hear of some of them.
    unrecorded: bool,
    /// `None` until the journal is known to its end, which for a replica is after it has caught up.
    running: Option<Running>,
    behind: bool,
}

impl Time {
    /// Whether an approval, a pass or a key with this date may be older than it seems.
    pub fn doubts(&self, date: Timestamp) -> bool {
        self.set_back.is_some_and(|through| date <= through)
    }

    pub fn doubted_through(&self) -> Option<Timestamp> {
        self.set_back
    }

    /// Whether the clock is still well behind the gate's time, which stands until it has caught up.
    pub fn stands(&self) -> bool {
        self.set_back == Some(Timestamp::MAX)
    }

    /// Whether a window that protects is still open. No leap counts towards it.
    pub fn is_within(&self, start: Timestamp, span: Duration) -> bool {
        self.now < self.leaps.put_off(start, start.checked_add(span).unwrap_or(Timestamp::MAX))
    }

    /// The time on a scale that has never leapt.
    pub fn steady(&self) -> Timestamp {
        self.now.checked_sub(self.leaps.total()).unwrap_or(Timestamp::MIN)
    }
}

impl Skips {
    /// When a window really ends.
    pub fn put_off(&self, start: Timestamp, end: Timestamp) -> Timestamp {
        self.0.iter().filter(|(_, until)| *until > start).fold(end, |end, &(from, until)| match from.max(start) {
            from if from < end => end.checked_add(until.duration_since(from)).unwrap_or(Timestamp::MAX),
            _ => end,
        })
    }

    pub fn total(&self) -> SignedDuration {
        self.0.iter().map(length).sum()
    }

    /// The time since which `span` has surely passed.
    fn ago(&self, now: Timestamp, span: Duration) -> Timestamp {
        self.0.iter().rfold(now.checked_sub(span).unwrap_or(Timestamp::MIN), |start, skip| match skip {
            (_, until) if *until > start => start.checked_sub(length(skip)).unwrap_or(Timestamp::MIN),
            _ => start,
        })
    }

    /// Adds what is new of it, so that a leap which several replicas see counts once. False if nothing is.
    fn add(&mut self, (from, until): (Timestamp, Timestamp)) -> bool {
        const MOST: usize = 32;
        let skip = (self.0.last().map_or(from, |(_, known)| from.max(*known)), until);
        if length(&skip) <= TOLERANCE {
            return false;
        }
        self.0.push(skip);
        // Moving a stretch up to the next makes what lies between seem younger, by no more than this.
        let harm = |at: &usize| length(&self.0[*at]).min(self.0[at + 1].0.duration_since(self.0[*at].1));
        if self.0.len() > MOST
            && let Some(at) = (0..self.0.len() - 1).min_by_key(harm)
        {
            let moved = length(&self.0.remove(at));
            self.0[at].0 = self.0[at].0.checked_sub(moved).unwrap_or(Timestamp::MIN);
        }
        true
    }
}

impl Jumps {
    pub fn are_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Timekeeper {
    pub fn new(options: &Options) -> Self {
        Self {
            clock: options.clock.clone(),
            uptime: options.uptime.clone(),
            stop_counts: options.stop_counts,
            jumps: Jumps::default(),
            unrecorded: false,
            running: None,
            behind: false,
        }
    }

    /// The clock, but never behind `latest` or an earlier reading.
    pub fn now(&mut self, latest: Timestamp) -> Timestamp {
        self.read(latest).0
    }

    pub fn time(&mut self, latest: Timestamp) -> Time {
        let (now, behind) = self.read(latest);
        Time {
            now,
            leaps: self.jumps.leaps.clone(),
            set_back: behind.then_some(Timestamp::MAX).or(self.jumps.set_back),
        }
    }

    /// What the time would be if it did not stand while the clock is behind.
    pub fn unstopped(&mut self, latest: Timestamp) -> Timestamp {
        let now = self.now(latest);
        now.checked_add(self.running.as_ref().map(|it| it.read - it.moved).unwrap_or_default()).unwrap_or(now)
    }

    /// The time since which the gate has seen `span` go by.
    pub fn ago(&mut self, latest: Timestamp, span: Duration) -> Timestamp {
        let now = self.now(latest);
        self.jumps.unseen.ago(now, span)
    }

    /// For whoever is about to write: the time, and the jumps if they must be written first. A date from after a jump
    /// must not reach the disk without it.
    pub fn before_writing(&mut self, latest: Timestamp) -> (Timestamp, Option<Jumps>) {
        if self.running.is_none() {
            self.start(latest);
        }
        let (now, behind) = self.read(latest);
        if !std::mem::replace(&mut self.behind, behind) && behind {
            tracing::error!(until = %now, "the machine's clock is behind the ledger's; no approval, pass or grant counts meanwhile");
        }
        if behind {
            // Calls of one instant are dated a little apart.
            let through = now.checked_add(TOLERANCE).ok().max(self.jumps.set_back);
            self.unrecorded |= std::mem::replace(&mut self.jumps.set_back, through) != through;
        }
        (now, std::mem::take(&mut self.unrecorded).then(|| self.jumps.clone()))
    }

    pub fn jumps(&self) -> &Jumps {
        &self.jumps
    }

    /// Goes on from what is on record, and keeps what only this gate has seen.
    pub fn adopt(&mut self, recorded: &Jumps) {
        let Jumps { leaps, unseen, set_back } = std::mem::replace(&mut self.jumps, recorded.clone());
        leaps.0.into_iter().for_each(|skip| _ = self.jumps.leaps.add(skip));
        unseen.0.into_iter().for_each(|skip| _ = self.jumps.unseen.add(skip));
        self.jumps.set_back = self.jumps.set_back.max(set_back);
        self.unrecorded = self.jumps != *recorded;
    }

    /// A long stop cannot be told from a clock that is ahead.
    fn start(&mut self, latest: Timestamp) {
        let (now, uptime) = ((self.clock)().max(latest), (self.uptime)());
        if let Some(believed) = latest.checked_add(self.stop_counts).ok().filter(|_| latest > Timestamp::MIN) {
            self.unrecorded |= self.jumps.unseen.add((believed, now));
        }
        self.running = Some(Running { now, expected: now, read: uptime, moved: uptime });
    }

    /// The time, and whether the clock is well behind it.
    fn read(&mut self, latest: Timestamp) -> (Timestamp, bool) {
        let clock = (self.clock)();
        let mut now = clock.max(latest);
        if let Some(last) = &mut self.running {
            let uptime = (self.uptime)().max(last.read);
            now = now.max(last.now);
            let mut expected = last.expected.checked_add(uptime - last.read).unwrap_or(now).min(now);
            if length(&(expected, now)) > TOLERANCE {
                let seconds = length(&(expected, now)).as_secs();
                tracing::info!(seconds, "the clock has skipped ahead; keys, `once` and budgets do not count that time");
                self.unrecorded |= self.jumps.leaps.add((expected, now)) | self.jumps.unseen.add((expected, now));
                expected = now;
            }
            *last = Running { now, expected, read: uptime, moved: if now > last.now { uptime } else { last.moved } };
        }
        (now, now > clock && now.duration_since(clock) > CLOCK_SKEW)
    }
}

/// A clock that nobody can set, and that goes on while the machine sleeps.
pub(super) fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().unwrap_or_default()
}

/// Two clocks are never read at quite the same moment.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// The last reading.
struct Running {
    now: Timestamp,
    /// What the uptime made it. Small steps ahead add up in the difference.
    expected: Timestamp,
    /// The uptime then, and when the time last moved.
    read: Duration,
    moved: Duration,
}

fn length((from, until): &(Timestamp, Timestamp)) -> SignedDuration {
    until.duration_since(*from)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn however_many_skips_there_are_no_window_ends_early_and_every_one_ends() {
        let (mut skips, mut random) = (Skips::default(), StdRng::seed_from_u64(3));
        let (mut now, mut real, mut dates) = (0, 0, Vec::new());
        let at = |second| Timestamp::from_second(second).unwrap();
        for round in 0..400 {
            dates.push((now, real));
            let (passes, leap) = (random.random_range(0..200), if round == 50 { 1 << 25 } else { 2 });
            (now, real) = (now + passes + leap, real + passes);
            assert!(skips.add((at(now - leap), at(now))) && !skips.add((at(now - leap), at(now))));
            assert_eq!(skips.total().as_secs(), now - real);
            for &(date, then) in &dates {
                let (age, slack) = (real - then, 100);
                let open = |span: i64| at(now) < skips.put_off(at(date), at(date + span));
                let kept = |span: i64| at(date) >= skips.ago(at(now), Duration::from_secs(span as u64));
                assert!(open(age + 1) && kept(age + 1));
                assert!(age <= slack || !(open(age - slack) || kept(age - slack)));
            }
        }
        assert_eq!(skips.0.len(), 32);
    }

    #[test]
    fn a_leap_that_two_replicas_see_counts_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (mut theirs, mut own) = (Jumps::default(), Timekeeper::new(&Options::default()));
        theirs.leaps.add((at(10), at(1000)));
        own.jumps.leaps.add((at(11), at(1001)));
        own.adopt(&theirs);
        assert_eq!((&own.jumps, own.unrecorded), (&theirs, false));
        own.adopt(&Jumps::default());
        assert_eq!((&own.jumps, own.unrecorded), (&theirs, true), "a group that was lost is written again");
    }
}
