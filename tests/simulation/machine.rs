//! One run of the gate's process, with no thread of its own: nothing in it moves until it is told to.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use holdpoint::{
    gate::{Gate, Intake, OpenError},
    ledger::{Settings, journal::stepper::Stepper},
    protocol::Credentials,
    upstream::{Body, Failure},
};
use http::Response;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{runtime::Runtime, sync::oneshot};

use crate::{
    calls::{Call, Told},
    disk::FaultyDisk,
    model::Seconds,
    stage::Stage,
};

pub struct Machine {
    pub gate: Arc<Gate>,
    pub stepper: Arc<Stepper>,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    /// It runs the tasks that the gate spawns, and its time is paused.
    runtime: Runtime,
}

/// The machine's two clocks, which outlast the gate.
#[derive(Default)]
pub struct Clocks {
    /// The time that has really passed.
    pub real: AtomicI64,
    /// How far the wall clock is ahead of that.
    pub error: AtomicI64,
}

/// A request that has reached a tool.
pub struct Arrival {
    pub caller: usize,
    pub key: Option<String>,
    pub reply: oneshot::Sender<Result<Response<Body>, Failure>>,
}

/// A future that the seed polls, not the runtime, which wakes waiters in an order of its own.
pub struct Job<T> {
    future: Pin<Box<dyn Future<Output = T>>>,
    woken: Arc<Woken>,
}

impl Machine {
    pub fn start(stage: &Stage, disk: Arc<FaultyDisk>, clocks: Arc<Clocks>) -> Result<Self, OpenError> {
        let (config, stepper) = (stage.config.clone(), Arc::new(Stepper::new(disk)));
        let mut settings = Settings::embedded(&config.data_dir, config.retention);
        let wall = clocks.clone();
        settings.journal.clock = Arc::new(move || timestamp(wall.wall()));
        settings.journal.uptime = Arc::new(move || Duration::from_secs(clocks.real.load(Relaxed) as u64));
        settings.journal.stepper = Some(stepper.clone());
        let gate = Gate::open_with(config, settings)?;
        let arrivals = Arc::<Mutex<Vec<_>>>::default();
        for upstream in stage.config.upstreams.keys() {
            let arrivals = arrivals.clone();
            gate.loaded().route(upstream).unwrap().divert(Box::new(move |request| {
                let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
                let (caller, (reply, answer)) = (header("user-agent").unwrap().parse().unwrap(), oneshot::channel());
                arrivals.lock().push(Arrival { caller, key: header("idempotency-key"), reply });
                Box::pin(async { answer.await.unwrap() })
            }));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Ok(Self { gate, stepper, arrivals, runtime })
    }

    pub fn call(&self, caller: usize, call: Call) -> Job<Told> {
        let gate = self.gate.clone();
        Job::new(async move {
            let loaded = gate.loaded();
            let route = loaded.route(call.action.intent.upstream()).unwrap().clone();
            let Ok(who) = gate.authenticate(&loaded, Credentials::default()).await else { panic!("no caller") };
            Told::read(gate.handle(loaded, &route, who, call.request(caller).map(Intake::Whole)).await)
        })
    }

    pub fn poll<T>(&self, job: &mut Job<T>) -> Poll<T> {
        let _entered = self.runtime.enter();
        job.woken.0.store(false, Relaxed);
        job.future.as_mut().poll(&mut Context::from_waker(&Waker::from(job.woken.clone())))
    }

    /// Moves the timers on, runs the gate's tasks until all wait, and gives what they have sent.
    pub fn run_tasks(&self, after: Duration) -> Vec<Arrival> {
        self.runtime.block_on(async {
            if !after.is_zero() {
                tokio::time::advance(after).await;
            }
            tokio::task::yield_now().await;
        });
        std::mem::take(&mut self.arrivals.lock())
    }
}

impl Clocks {
    pub fn wall(&self) -> Seconds {
        self.real.load(Relaxed) + self.error.load(Relaxed)
    }
}

impl<T> Job<T> {
    pub fn new(future: impl Future<Output = T> + 'static) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(AtomicBool::new(true))) }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }
}

pub fn timestamp(now: Seconds) -> Timestamp {
    Timestamp::from_second(EPOCH + now).unwrap()
}

const EPOCH: i64 = 1_800_000_000;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
