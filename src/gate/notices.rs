//! Sending the notices that the ledger says are owed. No call waits for this.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::Gate;
use crate::{
    collect::notify::{self, Message, Undelivered},
    config::notify::{Event, Notifier},
    ledger::{
        Error,
        record::{Fate, Notice, NoticeName, within},
    },
};

impl Gate {
    /// Tries a notifier once, now, whatever its filters and its rate. `Ok` once the notice is delivered and that is on
    /// disk. The error is safe to show to an agent.
    pub async fn deliver_notice(&self, notifier: &str, notice: Notice) -> Result<(), String> {
        let (notifier, notices) = (self.notifier(notifier)?, vec![notice.name]);
        let sent = self.attempt(&notifier, &[Arc::new(notice)], 0).await.map_err(|why| why.cause);
        let fate = match sent.clone() {
            Ok(()) => Fate::Delivered { notices, unlisted: 0 },
            Err(cause) => Fate::Abandoned { notices, unlisted: 0, cause },
        };
        self.record_notice(&notifier, fate).await.map_err(unrecorded).and(sent)
    }

    /// The base of links in notices, unless `public_url` gives another.
    pub fn set_admin_url(&self, url: String) {
        self.admin_url.get_or_init(|| url);
    }

    pub(super) fn adopt_notifiers(&self) {
        let notifiers = &self.loaded().config.notifiers;
        for (name, notifier) in notifiers {
            for result in ["delivered", "failed", "abandoned"] {
                self.metrics.notices.with_label_values(&[&**name, result]);
            }
            if let Err(cause) = &notifier.channel {
                tracing::error!(notifier = &**name, cause, "a notifier cannot deliver anything");
            }
        }
        let filters = notifiers.iter().map(|(name, notifier)| (name.clone(), notifier.filter.clone())).collect();
        if let Err(error) = self.ledger.adopt_notifiers(filters) {
            tracing::error!(%error, "cannot journal the notifiers");
        }
    }

    pub(super) fn gauge_notices(&self) {
        self.metrics.notices_owed.reset();
        for (name, notifier) in &self.loaded().config.notifiers {
            let (due, unlisted) = self.due_notices(notifier);
            self.metrics.notices_owed.with_label_values(&[&**name]).set(due.len() as i64 + unlisted as i64);
        }
    }

    /// Keeps a task for each notifier, so that a slow one holds up no other, until the gate stops.
    pub(super) async fn send_notices(self: &Arc<Self>) {
        /// A message that is cut off may have arrived, and would come again after the next start.
        const LAST_CHANCE: Duration = Duration::from_secs(3);
        let (mut tasks, mut served) = (JoinSet::new(), HashSet::new());
        while self.stopping.run_until_cancelled(sleep(POLL)).await.is_some() {
            while let Some(Ok(removed)) = tasks.try_join_next() {
                served.remove(&removed);
            }
            for name in self.loaded().config.notifiers.keys().filter(|&name| served.insert(name.clone())) {
                tasks.spawn(self.clone().serve_notifier(name.clone()));
            }
        }
        let _cut_off = tokio::time::timeout(LAST_CHANCE, async { while tasks.join_next().await.is_some() {} }).await;
    }

    /// Ends, with its name, when the notifier is removed.
    async fn serve_notifier(self: Arc<Self>, name: Arc<str>) -> Arc<str> {
        let mut pace: Option<Pace> = None;
        while let Ok(notifier) = self.notifier(&name) {
            // A reload may have mended it, so it is tried at once.
            pace.take_if(|pace| !Arc::ptr_eq(&pace.notifier, &notifier));
            let pause = match self.send_next(pace.get_or_insert_with(|| Pace::new(notifier))).await {
                Ok(true) => Duration::ZERO,
                Ok(false) => POLL,
                Err(_) if !self.ledger.is_current() => POLL,
                Err(error) => {
                    tracing::error!(%error, notifier = &*name, "cannot record a notice");
                    Duration::from_mins(5)
                }
            };
            if self.stopping.run_until_cancelled(sleep(pause)).await.is_none() {
                break;
            }
        }
        name
    }

    /// False if there is nothing to send just now.
    async fn send_next(&self, pace: &mut Pace) -> Result<bool, Error> {
        let (notifier, allowance) = (pace.notifier.clone(), pace.allowance());
        let (mut due, unlisted) =
            if allowance > 0 && self.ledger.is_steward() { self.due_notices(&notifier) } else { return Ok(false) };
        if due.is_empty() && unlisted == 0 {
            pace.recover();
            return Ok(false);
        }
        if due.len() <= allowance && unlisted == 0 {
            // One that the receiver will never take must not keep the others back.
            due.sort_by_key(|notice| (pace.tries.get(&notice.name).copied(), notice.name.at));
            due.truncate(1);
        } else {
            due.sort_by_key(|notice| notice.name.at);
        }
        // Nobody is told of what a power cut could still undo.
        self.ledger.flushed().await?;
        let mut notices: Vec<_> = due.iter().map(|notice| notice.name).collect();
        let fate = match self.attempt(&notifier, &due, unlisted).await {
            Ok(()) => {
                pace.delivered(&notices);
                Fate::Delivered { notices, unlisted }
            }
            Err(why) => {
                pace.failed(&notices, &why);
                let now = self.ledger.now();
                notices.retain(|name| why.gone || !within(due_at(name, &notifier), notifier.give_up_after, now));
                if notices.is_empty() && !due.is_empty() {
                    return Ok(false);
                }
                let unlisted = if notices.len() == due.len() { unlisted } else { 0 };
                Fate::Abandoned { notices, unlisted, cause: why.cause }
            }
        };
        self.record_notice(&notifier, fate).await.map(|()| true)
    }

    async fn attempt(&self, notifier: &Notifier, notices: &[Arc<Notice>], unlisted: u64) -> Result<(), Undelivered> {
        let loaded = self.loaded();
        let base = loaded.config.public_url.as_ref().or(self.admin_url.get()).map_or("", String::as_str);
        notify::deliver(notifier, &Message { notices, unlisted, base }).await.inspect_err(|why| {
            self.metrics.notices.with_label_values(&[&*notifier.name, "failed"]).inc();
            tracing::warn!(notifier = &*notifier.name, cause = why.cause, "a notice was not delivered");
        })
    }

    async fn record_notice(&self, notifier: &Notifier, fate: Fate) -> Result<(), Error> {
        let count = |result, notices: &[_], unlisted| {
            let counter = self.metrics.notices.with_label_values(&[&*notifier.name, result]);
            counter.inc_by(notices.len() as u64 + unlisted);
        };
        match &fate {
            Fate::Delivered { notices, unlisted } => count("delivered", notices, *unlisted),
            Fate::Abandoned { notices, unlisted, cause } => {
                count("abandoned", notices, *unlisted);
                tracing::error!(notifier = &*notifier.name, notices = notices.len(), cause, "gave up on notices");
            }
        }
        self.ledger.note_notice(&notifier.name, fate).await
    }

    fn due_notices(&self, notifier: &Notifier) -> (Vec<Arc<Notice>>, u64) {
        let ((mut owed, unlisted), now) = (self.ledger.owed_notices(&notifier.name), self.ledger.now());
        owed.retain(|notice| due_at(&notice.name, notifier) <= now);
        (owed, unlisted)
    }

    fn notifier(&self, name: &str) -> Result<Arc<Notifier>, String> {
        self.loaded().config.notifiers.get(name).cloned().ok_or_else(|| format!("there is no notifier `{name}`"))
    }
}

const POLL: Duration = Duration::from_millis(200);

/// When one notifier may next be tried: a token bucket for messages, and a back-off for failures.
struct Pace {
    notifier: Arc<Notifier>,
    tokens: f64,
    filled: Instant,
    backoff: Duration,
    not_before: Instant,
    tries: HashMap<NoticeName, u32>,
}

impl Pace {
    fn new(notifier: Arc<Notifier>) -> Self {
        let (tokens, now) = (notifier.max_per_minute.into(), Instant::now());
        Self { notifier, tokens, filled: now, backoff: Duration::ZERO, not_before: now, tries: HashMap::new() }
    }

    /// How many messages may go now.
    fn allowance(&mut self) -> usize {
        let (now, rate) = (Instant::now(), f64::from(self.notifier.max_per_minute));
        let passed = now - std::mem::replace(&mut self.filled, now);
        self.tokens = rate.min(self.tokens + rate * passed.as_secs_f64() / 60.0);
        if now < self.not_before { 0 } else { self.tokens as usize }
    }

    fn delivered(&mut self, notices: &[NoticeName]) {
        // A summary takes every token, or else a flood would begin with a burst of summaries.
        self.tokens = if notices.len() == 1 { self.tokens - 1.0 } else { 0.0 };
        self.backoff = Duration::ZERO;
    }

    fn failed(&mut self, notices: &[NoticeName], why: &Undelivered) {
        if let [only] = notices {
            *self.tries.entry(*only).or_default() += 1;
        }
        self.backoff = (self.backoff * 2).clamp(Duration::from_secs(1), Duration::from_mins(5));
        let asked = why.retry_after.unwrap_or_default().min(Duration::from_hours(1));
        self.not_before = Instant::now() + self.backoff.mul_f64(rand::random_range(0.8..1.0)).max(asked);
    }

    fn recover(&mut self) {
        (self.backoff, self.tries) = Default::default();
    }
}

fn due_at(name: &NoticeName, notifier: &Notifier) -> Timestamp {
    let delay = if name.event == Event::UnclaimedRelease { notifier.unclaimed_after } else { Duration::ZERO };
    name.at.checked_add(delay).unwrap_or(Timestamp::MAX)
}

/// The cause names files, which are not an agent's business.
fn unrecorded(error: Error) -> String {
    tracing::error!(%error, "cannot record a notice");
    "Holdpoint cannot use its ledger".into()
}
