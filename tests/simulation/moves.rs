//! What callers, tools, the operator and the machine can do to a gate.

use std::{fs, sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use holdpoint::{
    authority::{Order, PauseScope, Resumption, Verb},
    evidence::{Testimony, Verdict},
    ledger::record::CaseState,
    upstream::{Body, Failure},
};
use http::Response;
use http_body_util::StreamBody;
use hyper::body::Frame;
use rand::{RngExt as _, rngs::SmallRng, seq::IndexedRandom};

use crate::{
    calls::{Action, Call, Intent, Rule},
    disk::Fault,
    machine::{Arrival, Job},
    model::{BUDGET_PER, Banned, Fate, LOST_FOR, MAX_AGE, ONCE, ORDERS_LAST, RETENTION, Seconds},
    story::About,
    world::{Stop, World},
};

/// Each history has its own. One that dwells on few calls and few kinds of trouble goes deeper than an even mix.
pub struct Habits {
    pub moves: usize,
    /// These are chances in a hundred.
    pub diligence: usize,
    pub disk_speed: usize,
    pub overtaking: usize,
    keyed: usize,
    failing_tools: usize,
    intents: [Intent; 2],
    /// For each of [`MOVES`].
    weights: [usize; MOVES.len()],
}

/// With its usual weight. The first [`QUICK`] leave the process and the clock alone.
const MOVES: [(Move, usize); 11] = [
    (World::call, 30),
    (World::tool_answers, 24),
    (World::operator_decides, 20),
    (World::hang_up, 6),
    (World::pause_or_resume, 2),
    (World::time_passes, 6),
    (World::clock_steps, 5),
    (World::retention, 4),
    (World::disk_fails, 2),
    (World::gate_stops, 4),
    (World::segment_ends, 2),
];
const QUICK: usize = 5;
/// False if there is nothing for it to act on.
type Move = fn(&World) -> bool;

impl Habits {
    pub fn draw(rng: &mut SmallRng) -> Self {
        use Rule::{Approved, Budgeted, Denied, Evidenced, Free, Once};
        let rules =
            [Free, Free, Free, Once, Once, Approved, Approved, Approved, Evidenced, Evidenced, Budgeted, Budgeted];
        let mut intents = [(); 2].map(|()| Intent { rule: *rules.choose(rng).unwrap(), honours_keys: rng.random() });
        match rng.random_range(0..10) {
            0 => intents[1].rule = Denied,
            1..5 => intents[1] = intents[0],
            _ => {}
        }
        let mut one_of = |choices: &[usize]| *choices.choose(rng).unwrap();
        let mut weights = MOVES.map(|(_, weight)| weight);
        weights[3..].iter_mut().for_each(|weight| *weight *= one_of(&[0, 1, 1, 2]));
        Self {
            moves: one_of(&[12, 20, 28]),
            diligence: one_of(&[60, 90, 100, 100]),
            disk_speed: one_of(&[40, 90, 100]),
            overtaking: one_of(&[0, 0, 10, 30]),
            keyed: one_of(&[0, 50, 90]),
            failing_tools: one_of(&[10, 40, 70]),
            intents,
            weights,
        }
    }
}

impl World {
    pub fn make_a_move(&self) {
        if self.is_broken() && self.chance(35) {
            self.gate_stops();
        } else {
            self.choose_among(MOVES.len());
        }
    }

    pub fn make_a_quick_move(&self) {
        self.choose_among(QUICK);
    }

    fn choose_among(&self, moves: usize) {
        let choices: Vec<_> = MOVES.iter().zip(self.habits.weights).take(moves).collect();
        loop {
            let ((chosen, _), _) = choices.choose_weighted(&mut *self.rng.borrow_mut(), |(_, weight)| *weight).unwrap();
            if chosen(self) {
                return;
            }
        }
    }

    fn any_action(&self) -> Action {
        Action { intent: self.habits.intents[usize::from(self.chance(25))], header: self.chance(12).into() }
    }

    fn call(&self) -> bool {
        let last = self.calls.borrow().last().copied().filter(|_| self.chance(40));
        let key = || self.chance(self.habits.keyed).then(|| self.below(3) as u8);
        let call = last.unwrap_or_else(|| Call { action: self.any_action(), key: key() });
        let caller = self.model.borrow_mut().call(call);
        self.calls.borrow_mut().push(call);
        self.note("caller: calls", About::Call(caller, call));
        self.poll_caller(caller, self.machine().call(caller, call));
        true
    }

    fn hang_up(&self) -> bool {
        let Some((caller, _job)) = self.draw(&self.callers, |_| true) else { return false };
        self.note("caller: hangs up", About::Caller(caller));
        self.model.borrow_mut().hang_up(caller);
        true
    }

    fn tool_answers(&self) -> bool {
        let Some((send, Arrival { caller, reply, .. })) = self.draw(&self.pending, |_| true) else { return false };
        let head = |status: u16| Response::builder().status(status);
        let whole = |head: http::response::Builder| {
            Ok(head.body(Bytes::from(format!("answer to send {send}")).into()).unwrap())
        };
        let failure = |unsent| Err(Failure { unsent, cause: "the connection failed".into() });
        let (event, fate, answer) = match self.chance(self.habits.failing_tools).then(|| self.below(6)) {
            None => ("tool: 200", Fate::Answered(200), whole(head(200))),
            Some(0) => ("tool: 500", Fate::Answered(500), whole(head(500))),
            Some(1) => ("tool: 502", Fate::Doubtful, whole(head(502))),
            Some(2) => ("tool: 503 with Retry-After", Fate::NotRun, whole(head(503).header("retry-after", 1))),
            Some(3) => ("tool: refuses the connection", Fate::NotRun, failure(true)),
            Some(4) => ("tool: resets after it ran", Fate::Doubtful, failure(false)),
            Some(_) => {
                let rest = StreamBody::new(stream::iter([Err::<Frame<Bytes>, _>("the connection was reset")]));
                let answer = head(200).body(Body::stream(Bytes::from_static(b"answer"), rest));
                ("tool: breaks off its answer", Fate::Doubtful, Ok(answer.unwrap()))
            }
        };
        self.note(event, About::Send { send, caller });
        self.model.borrow_mut().settle(send, fate);
        reply.send(answer).is_ok()
    }

    fn operator_decides(&self) -> bool {
        let action = self.any_action();
        if action.intent.rule == Rule::Evidenced && self.chance(50) {
            return self.testify(action);
        }
        let gate = self.machine().gate.clone();
        let mut cases = gate.ledger().open_cases();
        if cases.is_empty() {
            return false;
        }
        let case = cases.swap_remove(self.below(cases.len()));
        let (action, now) = (self.stage.action_of(case.ruling.digest), gate.ledger().now());
        let (mut model, mut ban) = (self.model.borrow_mut(), None);
        let (event, verb) = if case.state == CaseState::Unknown {
            let ran = self.chance(50);
            model.resolve(action, ran);
            if ran {
                ("operator: resolve ran", Verb::ResolveRan)
            } else {
                ("operator: resolve not run", Verb::ResolveNotRun)
            }
        } else if self.chance(15) {
            ban = Some(model.ban(Banned::Rejected(action.intent)));
            ("operator: reject", Verb::Reject)
        } else if action.intent.rule == Rule::Approved {
            model.permit(action, ORDERS_LAST);
            ("operator: approve", Verb::Approve)
        } else {
            return false;
        };
        drop(model);
        self.note(event, About::Action(action));
        let since = (case.state == CaseState::Unknown).then_some(case.since);
        let order = Order { since, ..Order::new(verb, case.id, case.ruling.digest, now) }.sign(&self.stage.approver);
        self.poll_order(Job::new(async move { gate.order(&order).await.ok().and(ban) }));
        true
    }

    fn testify(&self, action: Action) -> bool {
        let (gate, passes) = (self.machine().gate.clone(), self.chance(85));
        let testimony = Testimony {
            subjects: vec![self.stage.digest_of(action).to_string()],
            kind: "tests".into(),
            check: None,
            verdict: if passes { Verdict::Pass } else { Verdict::Fail },
            source: "run".into(),
            observed_at: gate.ledger().now(),
            derived_from: None,
        };
        self.note(if passes { "operator: pass" } else { "operator: fail" }, About::Action(action));
        let ban = (!passes).then(|| self.model.borrow_mut().ban(Banned::Failed(action)));
        if passes {
            self.model.borrow_mut().permit(action, MAX_AGE);
        }
        // `post_receipts` is these two steps, but takes the first on another thread.
        let filed = gate.file(&serde_json::to_vec(&testimony.sign(&self.stage.issuer)).unwrap());
        self.poll_order(Job::new(async move { gate.ledger().durable(filed.ok()?.1.unwrap()).await.ok().and(ban) }));
        true
    }

    fn pause_or_resume(&self) -> bool {
        let gate = self.machine().gate.clone();
        let job = if let Some(pause) = gate.pauses().pop() {
            self.note("operator: resume", About::Nothing);
            self.model.borrow_mut().lift(Banned::Paused);
            let signed = Resumption { pause: pause.id, signed_at: gate.ledger().now() }.sign(&self.stage.approver);
            Job::new(async move { gate.resume(pause.id, Some(&signed)).map(|_| None).await })
        } else {
            self.note("operator: pause", About::Nothing);
            let ban = self.model.borrow_mut().ban(Banned::Paused);
            Job::new(async move { gate.pause(PauseScope::default(), None).await.ok().map(|_| ban) })
        };
        self.poll_order(job);
        true
    }

    /// Past a caller's wait, or past a tool's timeout too.
    fn time_passes(&self) -> bool {
        let span = [1, 26, 26, 61][self.below(4)];
        self.let_pass("clock: runs", span);
        // A send that sets out just now would time out before it is seen.
        self.run_tasks(Duration::ZERO);
        self.run_tasks(Duration::from_secs(span as u64));
        true
    }

    /// To either side of the end of each window.
    fn clock_steps(&self) -> bool {
        let window = [LOST_FOR, LOST_FOR, RETENTION, ONCE, BUDGET_PER, 24 * 3600][self.below(6)];
        let span = window + [-120, -1, 1][self.below(3)];
        if self.leaps && self.chance(40) {
            self.time_passes_unseen();
        } else if self.chance(30) {
            self.set_back(span);
        } else {
            self.go_ahead(span);
        }
        true
    }

    /// A permission's time runs out while the clock makes up for having been set back.
    fn time_passes_unseen(&self) {
        self.operator_decides();
        self.set_back(2 * MAX_AGE);
        self.let_pass("clock: forward", [ORDERS_LAST + 120, MAX_AGE + 120, 2 * MAX_AGE + 120][self.below(3)]);
        self.call();
    }

    fn set_back(&self, by: Seconds) {
        // The gate's upkeep looks at the clock every second.
        self.machine().gate.ledger().now();
        self.clocks.error.fetch_sub(by, Relaxed);
        self.model.borrow_mut().set_back(by);
        self.note("clock: back", About::Clock(self.clocks.wall()));
        self.mortally(|| self.machine().gate.ledger().tidy());
    }

    /// The machine sleeps, or its clock is wrong.
    fn go_ahead(&self, span: Seconds) {
        if self.leaps && self.chance(50) {
            self.leap("clock: leaps", if self.chance(70) { span } else { self.any_leap() });
        } else {
            self.let_pass("clock: forward", span);
        }
    }

    /// It may be what puts a clock right that was set back.
    pub fn any_leap(&self) -> Seconds {
        [RETENTION + 1, 365 * 24 * 3600, (-self.clocks.error.load(Relaxed)).max(LOST_FOR)][self.below(3)]
    }

    pub fn leap(&self, event: &'static str, by: Seconds) {
        self.clocks.error.fetch_add(by, Relaxed);
        self.model.borrow_mut().leap(by);
        self.note(event, About::Clock(self.clocks.wall()));
    }

    fn let_pass(&self, event: &'static str, span: Seconds) {
        self.clocks.real.fetch_add(span, Relaxed);
        self.model.borrow_mut().let_pass(span);
        self.note(event, About::Clock(self.clocks.wall()));
    }

    fn segment_ends(&self) -> bool {
        self.note("journal: ends a segment", About::Nothing);
        self.machine().stepper.roll().is_ok()
    }

    /// The gate's upkeep, often just as all that it has written is due to go.
    fn retention(&self) -> bool {
        if self.is_broken() {
            return false;
        }
        if self.chance(70) {
            self.segment_ends();
            self.go_ahead(RETENTION + 1);
        }
        self.run_retention();
        true
    }

    fn run_retention(&self) {
        if self.chance(25) {
            self.disk.plan(Some((Fault::Death, self.below(8) as u8)));
        }
        self.note("retention: runs", About::Nothing);
        self.model.borrow_mut().sweep();
        let oldest = || fs::read_dir(self.stage.journal()).unwrap().map(|entry| entry.unwrap().file_name()).min();
        let (gate, before) = (self.machine().gate.clone(), oldest());
        let survived = self.mortally(move || {
            gate.cases(false).now_or_never();
            gate.expire(gate.loaded().config.retention)
        });
        self.disk.plan(None);
        if oldest() != before {
            self.note("retention: drops a segment", About::Nothing);
        }
        match survived {
            Some(expired) => assert!(expired.is_ok() || self.is_broken(), "retention failed: {expired:?}"),
            None => {
                self.note("stop: during retention", About::Nothing);
                self.restart(if self.chance(50) { Stop::Kill } else { Stop::PowerCut });
            }
        }
    }

    fn disk_fails(&self) -> bool {
        self.disk.plan(Some((Fault::Error, self.below(4) as u8)));
        true
    }

    fn gate_stops(&self) -> bool {
        self.restart(self.any_stop());
        if self.leaps && !self.is_broken() && self.chance(60) {
            // Just when a wrong clock would cost the most.
            self.segment_ends();
            self.run_retention();
            self.call();
        }
        true
    }
}
