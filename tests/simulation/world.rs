//! One history: a gate, its callers, tools and operator, and the seed that decides who moves next.

use std::{
    cell::{Cell, RefCell},
    fs,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use holdpoint::{
    evidence::PublicKey,
    ledger::{Identity, journal},
};
use rand::{RngExt as _, SeedableRng, rngs::SmallRng};

use crate::{
    calls::{Call, Told},
    disk::{Fault, FaultyDisk},
    machine::{Arrival, Clocks, Job, Machine},
    model::{Checked, Fate, Model},
    moves::Habits,
    stage::Stage,
    story::{About, Story},
};

/// Its parts are borrowed only for a moment, because the gate calls back into it after each look-up.
pub struct World {
    pub stage: Arc<Stage>,
    pub habits: Habits,
    pub rng: RefCell<SmallRng>,
    pub model: RefCell<Model>,
    pub story: RefCell<Story>,
    pub disk: Arc<FaultyDisk>,
    pub clocks: Arc<Clocks>,
    /// Whether its clock also leaps ahead. That of any history may be set back.
    pub leaps: bool,
    pub calls: RefCell<Vec<Call>>,
    pub callers: RefCell<Vec<(usize, Job<Told>)>>,
    /// Orders that wait for the disk. Each gives the ban that its acknowledgement puts in force.
    pub orders: RefCell<Vec<Job<Option<usize>>>>,
    /// The sends that a tool has yet to answer.
    pub pending: RefCell<Vec<(usize, Arrival)>>,
    machine: RefCell<Option<Rc<Machine>>>,
    /// Whether the disk has failed under this gate.
    broken: Cell<bool>,
    /// Whether others may move after the next look-up.
    exposed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Clean,
    Kill,
    PowerCut,
}

pub fn play(stage: &Arc<Stage>, seed: u64) -> Story {
    stage.clear();
    let world = Rc::new(World::new(stage.clone(), seed));
    CURRENT.set(Some(world.clone()));
    let played = panic::catch_unwind(AssertUnwindSafe(|| {
        world.start();
        for _ in 0..world.habits.moves {
            world.make_a_move();
            world.let_the_gate_work();
        }
        world.stop(world.any_stop());
        world.verify_journal();
    }));
    if played.is_err() {
        world.story.borrow_mut().fail("a panic, whose message is above".into());
    }
    CURRENT.take();
    world.story.take()
}

impl World {
    pub fn machine(&self) -> Rc<Machine> {
        self.machine.borrow().clone().unwrap()
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().random_range(0..bound as u32) as usize
    }

    pub fn chance(&self, percent: usize) -> bool {
        self.below(100) < percent
    }

    /// Removes any one of the items that fit.
    pub fn draw<T>(&self, items: &RefCell<Vec<T>>, fits: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = items.borrow_mut();
        let count = items.iter().filter(|item| fits(item)).count();
        let chosen = if count > 0 { self.below(count) } else { return None };
        let (place, _) = items.iter().enumerate().filter(|(_, item)| fits(item)).nth(chosen)?;
        Some(items.remove(place))
    }

    pub fn note(&self, event: &'static str, about: About) {
        self.story.borrow_mut().note(event, about);
    }

    /// The gate may get all its work done before the next move, or any part of it.
    pub fn let_the_gate_work(&self) {
        let goes_on = || self.chance(self.habits.diligence);
        while goes_on() {
            self.run_tasks(Duration::ZERO);
            let mut busy = false;
            while goes_on() && self.poll_a_caller() {
                busy = true;
            }
            while let Some(order) = self.draw(&self.orders, Job::is_woken) {
                self.poll_order(order);
            }
            let stepper = &self.machine().stepper;
            if self.chance(self.habits.disk_speed) && (stepper.is_wanted() || self.chance(20)) {
                match self.below(8) {
                    0 => stepper.take(),
                    1 => self.write(false),
                    _ => self.write(true),
                }
            } else if !busy {
                return;
            }
        }
    }

    pub fn poll_a_caller(&self) -> bool {
        self.draw(&self.callers, |(_, job)| job.is_woken()).map(|(caller, job)| self.poll_caller(caller, job)).is_some()
    }

    pub fn poll_caller(&self, caller: usize, mut job: Job<Told>) {
        let Poll::Ready(told) = self.machine().poll(&mut job) else {
            return self.callers.borrow_mut().push((caller, job));
        };
        self.story.borrow_mut().note_answer(caller, &told);
        let checked = self.model.borrow_mut().answer(caller, &told, !self.broken.get());
        self.judge(checked);
    }

    pub fn poll_order(&self, mut job: Job<Option<usize>>) {
        match self.machine().poll(&mut job) {
            Poll::Pending => self.orders.borrow_mut().push(job),
            Poll::Ready(None) => {}
            Poll::Ready(Some(ban)) => {
                self.note("operator: is told that a ban is in force", About::Nothing);
                self.model.borrow_mut().acknowledge(ban);
            }
        }
    }

    pub fn run_tasks(&self, after: Duration) {
        for arrival in self.machine().run_tasks(after) {
            let (caller, call) = (arrival.caller, self.calls.borrow()[arrival.caller]);
            let (send, checked) = self.model.borrow_mut().send(caller, arrival.key.clone());
            let path = Some(call.action.intent.rule.path());
            let event = crate::MUST_BE_REACHED.iter().find(|event| event.strip_prefix("sent: ") == path);
            self.note(event.unwrap_or(&"sent"), About::Send { send, caller });
            self.judge(checked);
            self.pending.borrow_mut().push((send, arrival));
        }
        for (send, Arrival { caller, .. }) in self.pending.borrow_mut().extract_if(.., |(_, it)| it.reply.is_closed()) {
            self.note("tool: silent until the timeout", About::Send { send, caller });
            self.model.borrow_mut().settle(send, Fate::Doubtful);
        }
        self.model.borrow_mut().catch_up();
    }

    pub fn any_stop(&self) -> Stop {
        [Stop::Clean, Stop::Kill, Stop::Kill, Stop::PowerCut, Stop::PowerCut, Stop::PowerCut][self.below(6)]
    }

    pub fn restart(&self, how: Stop) {
        self.stop(how);
        if self.leaps && self.chance(40) {
            self.leap("clock: is ahead at a start", self.any_leap());
            self.model.borrow_mut().stop();
        }
        if self.chance(15) {
            let fault = if self.chance(50) { Fault::Death } else { Fault::Error };
            self.disk.plan(Some((fault, self.below(5) as u8)));
        }
        self.start();
    }

    /// Runs work that blocks on the disk. `None` if the process dies in it.
    pub fn mortally<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let exposed = self.exposed.replace(false);
        let done = panic::catch_unwind(AssertUnwindSafe(work));
        self.exposed.set(exposed);
        self.note_faults();
        done.map_err(|cause| cause.downcast::<Fault>().unwrap_or_else(|other| panic::resume_unwind(other))).ok()
    }

    pub fn is_broken(&self) -> bool {
        self.broken.get()
    }

    fn new(stage: Arc<Stage>, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        Self {
            stage,
            habits: Habits::draw(&mut rng),
            disk: Arc::new(FaultyDisk::new(SmallRng::from_rng(&mut rng))),
            rng: rng.into(),
            model: RefCell::default(),
            story: RefCell::default(),
            clocks: Arc::default(),
            leaps: seed % 3 == 2,
            calls: RefCell::default(),
            callers: RefCell::default(),
            orders: RefCell::default(),
            pending: RefCell::default(),
            machine: RefCell::default(),
            broken: false.into(),
            exposed: true.into(),
        }
    }

    fn start(&self) {
        loop {
            self.broken.set(false);
            match self.mortally(|| Machine::start(&self.stage, self.disk.clone(), self.clocks.clone())) {
                Some(Ok(machine)) => {
                    machine.gate.ledger().after_each_look_up(overtake);
                    self.disk.plan(None);
                    self.note("start", About::Nothing);
                    self.machine.replace(Some(Rc::new(machine)));
                    return;
                }
                Some(Err(error)) if !self.broken.get() => panic!("the gate does not start: {error}"),
                _ => self.note("stop: during a start", About::Nothing),
            }
            if self.chance(50) {
                self.cut_power();
            }
        }
    }

    fn stop(&self, how: Stop) {
        let machine = self.machine.take().unwrap();
        self.disk.plan(None);
        if how == Stop::Clean {
            self.note("stop: clean", About::Nothing);
            self.callers.take();
            // What the writer's thread does on its way out.
            machine.stepper.write(true);
            machine.stepper.write(true);
            machine.gate.close();
        }
        machine.stepper.kill();
        self.model.borrow_mut().stop();
        drop((self.callers.take(), self.orders.take(), machine, self.pending.take()));
        match how {
            Stop::Clean => {}
            Stop::Kill => self.note("stop: kill -9", About::Nothing),
            Stop::PowerCut => self.cut_power(),
        }
    }

    fn cut_power(&self) {
        self.note("stop: power cut", About::Nothing);
        self.disk.cut_power(&self.stage.journal());
        self.note_faults();
    }

    fn write(&self, sync: bool) {
        self.note(if sync { "disk: writes and syncs" } else { "disk: writes" }, About::Nothing);
        self.machine().stepper.write(sync);
        self.note_faults();
    }

    fn note_faults(&self) {
        for fault in self.disk.struck() {
            self.broken.set(true);
            self.note(fault, About::Nothing);
        }
    }

    fn judge(&self, checked: Checked) {
        match checked {
            Ok(event) => event.into_iter().for_each(|event| self.note(event, About::Nothing)),
            Err(breach) => self.story.borrow_mut().fail(breach),
        }
    }

    fn verify_journal(&self) {
        let key = fs::read_to_string(self.stage.config.data_dir.join(Identity::PUBLIC_KEY)).unwrap();
        if let Err(error) = journal::verify(&self.stage.journal(), &PublicKey::from_pem(&key).unwrap()) {
            self.story.borrow_mut().fail(format!("the journal does not verify: {error}"));
        }
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

/// Does what other threads could between a look-up and the write that rests on it.
fn overtake() {
    let world = CURRENT.with_borrow(Clone::clone).unwrap();
    if world.exposed.get() && world.chance(world.habits.overtaking) {
        world.exposed.set(false);
        world.note("caller: overtaken after a look-up", About::Nothing);
        world.make_a_quick_move();
        world.let_the_gate_work();
        world.note("caller: goes on after its look-up", About::Nothing);
        world.exposed.set(true);
    }
}
