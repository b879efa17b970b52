//! A call's life: look up, decide, hold, claim, dispatch, replay.
//!
//! `call.rs` shows the whole way. `effect.rs` takes over for anything that is not a plain read.

mod call;
mod callers;
mod cases;
mod collecting;
mod console;
mod delivery;
mod deployments;
mod dispatch;
mod effect;
mod execution;
mod grants;
mod hook;
mod inhibitor;
mod inquiry;
mod judging;
mod listing;
mod meters;
mod notes;
mod notices;
mod observe;
mod passage;
mod pause;
mod pinning;
mod precedent;
mod readback;
mod receipts;
mod reloading;
mod room;
mod sessions;
mod shadow;
mod state;
mod traces;
mod upkeep;
mod warning;
mod warrant;
mod witness;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
pub use callers::Authenticated;
pub use cases::{CaseView, Declined};
pub use console::PasskeyView;
pub use grants::OnFile;
pub use judging::Intake;
pub use pinning::ToolView;
pub use receipts::Posted;
pub use room::Room;
use sessions::Sessions;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    config::Config,
    ledger::{self, Ledger, Settings},
    telemetry::Metrics,
    upstream::Route,
};

pub struct Gate {
    loaded: ArcSwap<Loaded>,
    ledger: Arc<Ledger>,
    metrics: Metrics,
    sessions: Sessions,
    session_owners: callers::SessionOwners,
    readbacks: readback::Readbacks,
    collecting: collecting::Collecting,
    opinions: inhibitor::Memory,
    deployments: deployments::Deployments,
    admin_url: std::sync::OnceLock<String>,
    /// The waiting cases have yet to be brought under the current rules.
    unadopted: std::sync::atomic::AtomicBool,
    /// Signatures are checked one post at a time, so that a flood of forgeries costs one core at most.
    verifying: Arc<Semaphore>,
    /// One large post at a time joins that queue, so that a single receipt never stands behind many.
    verifying_in_bulk: Semaphore,
    /// Large bodies are judged one for each core. More at once would be no faster, and take more memory.
    judging: Arc<Semaphore>,
    /// The effects that are being sent.
    sending: TaskTracker,
    stopping: CancellationToken,
}

/// One version of the configuration, with its connections.
pub struct Loaded {
    pub config: Arc<Config>,
    /// For the bodies of calls, and of the posts that anyone may send.
    pub bodies: Room,
    pub posts: Room,
    answers: room::AnswerRoom,
    routes: HashMap<Arc<str>, Arc<Route>>,
    authenticator: Option<callers::Authenticator>,
    verified: grants::Verified,
    github: Option<crate::collect::github::Client>,
    inhibitor: Option<crate::collect::inhibitor::Client>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

impl Gate {
    pub fn open(config: Config) -> Result<Arc<Self>, OpenError> {
        let settings =
            Settings { postgres: config.postgres.clone(), ..Settings::embedded(&config.data_dir, config.retention) };
        Self::open_with(config.into(), settings)
    }

    /// The same on a ledger that is set up by hand.
    pub fn open_with(config: Arc<Config>, mut settings: Settings) -> Result<Arc<Self>, OpenError> {
        let metrics = Metrics::new()?;
        let (commits, measured) = (metrics.commit_latency.clone(), metrics.clone());
        settings.journal.on_sync = Arc::new(move |took| commits.observe(took.as_secs_f64()));
        settings.on_case = Box::new(move |before, case| meters::measure_case(&measured, before, case));
        let ledger = Ledger::open(settings)?;
        metrics.configuration_current.set(1);
        ledger.note_configuration(config.digest)?;
        let gate = Self {
            loaded: ArcSwap::from_pointee(Loaded::new(config, None)),
            readbacks: readback::Readbacks::new(&ledger)?,
            ledger,
            metrics,
            sessions: Sessions::default(),
            session_owners: callers::SessionOwners::new(),
            collecting: Default::default(),
            opinions: Default::default(),
            deployments: Default::default(),
            admin_url: Default::default(),
            unadopted: Default::default(),
            verifying: Arc::new(Semaphore::new(1)),
            verifying_in_bulk: Semaphore::new(1),
            judging: Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))),
            sending: TaskTracker::new(),
            stopping: CancellationToken::new(),
        };
        gate.adopt_rules();
        Ok(Arc::new(gate))
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        self.loaded.load_full()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Why the gate should get no traffic, if that is so.
    pub fn unready(&self) -> Option<String> {
        self.ledger.failure().or_else(|| self.stopping.is_cancelled().then(|| "shutting down".into()))
    }

    /// Cancelled once the gate is stopping: held callers are told "not yet", and no new effect is sent.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// Stops, and waits for the effects that are being sent.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.sending.close();
        if !self.sending.is_empty() {
            tracing::info!(effects = self.sending.len(), "finishing sends; a second signal stops at once");
        }
        self.sending.wait().await;
    }

    pub fn close(&self) {
        self.ledger.close();
    }
}

impl Loaded {
    fn new(config: Arc<Config>, before: Option<&Self>) -> Self {
        let route = |(name, upstream): (&Arc<str>, &Arc<_>)| {
            let before = before.and_then(|before| before.route(name)).map(Arc::as_ref);
            (name.clone(), Arc::new(Route::after(before, Arc::clone(upstream))))
        };
        let github = config.github.clone().map(crate::collect::github::Client::new);
        let deployments = github.iter().map(|github| (github.route.upstream.name.clone(), github.route.clone()));
        let authenticator = config.logins.as_ref().map(callers::Authenticator::new);
        Self {
            bodies: Room::after(before.map(|before| &before.bodies), config.limits.bodies),
            posts: Room::after(before.map(|before| &before.posts), 32 << 20),
            answers: room::AnswerRoom::after(before.map(|before| &before.answers), config.limits.answers),
            verified: Default::default(),
            authenticator,
            inhibitor: config.inhibitor.clone().map(crate::collect::inhibitor::Client::new),
            routes: config.upstreams.iter().map(route).chain(deployments).collect(),
            github,
            config,
        }
    }

    pub fn route(&self, upstream: &str) -> Option<&Arc<Route>> {
        self.routes.get(upstream)
    }
}
