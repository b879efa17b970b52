//! Rare interleavings, played by hand so that they do not depend on a seed.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use holdpoint::{ledger::journal::segment_path, upstream::Failure};
use http::Response;
use rand::{SeedableRng, rngs::SmallRng};

use crate::{
    calls::{Action, Call, Intent, Rule, Told},
    disk::FaultyDisk,
    machine::{Arrival, Clocks, Job, Machine},
    model::RETENTION,
    stage::Stage,
};

#[test]
fn a_repeat_is_warned_of_a_caller_that_left_while_its_claim_waited_for_the_disk() {
    let script = Script::new(false);
    let caller = script.call(None);
    assert!(script.run_tasks().is_empty());
    drop(caller);
    script.run_tasks();
    assert!(script.a_repeat_is_warned());
}

#[test]
fn a_repeat_is_warned_of_a_caller_that_left_while_its_answer_waited_for_the_disk() {
    let script = Script::new(false);
    let (caller, sent) = script.send(Some(0));
    script.answer(sent, 200);
    drop(caller);
    script.run_tasks();
    assert!(script.a_repeat_is_warned());
}

#[test]
fn a_call_that_has_had_its_warning_hides_no_other_lost_answer() {
    let script = Script::new(false);
    let ((_waits, first), (leaves, second)) = (script.send(None), script.send(None));
    drop(leaves);
    script.run_tasks();
    assert!(script.a_repeat_is_warned());
    script.answer(first, 500);
    script.answer(second, 500);
    assert!(script.a_repeat_is_warned());
    assert!(!script.a_repeat_is_warned());
}

#[test]
fn settling_one_unknown_call_hides_no_other() {
    let script = Script::new(true);
    let ((_one, first), (_other, second)) = (script.send(None), script.send(None));
    let keys = [second.key.clone(), first.key.clone()];
    script.answer(first, 502);
    script.answer(second, 502);
    for key in keys {
        let (mut retry, resent) = script.send(None);
        assert_eq!(resent.key, key);
        script.answer(resent, 200);
        assert!(matches!(script.machine.poll(&mut retry), Poll::Ready(Told::Answer { status: 200, .. })));
    }
}

#[test]
fn retention_keeps_a_call_within_once_when_another_of_that_instant_did_not_run() {
    let mut script = Script::new(false);
    script.action.intent.rule = Rule::Once;
    let (leaves, turned_away) = script.send(None);
    drop(leaves);
    script.run_tasks();
    assert!(turned_away.reply.send(Err(Failure { unsent: true, cause: "refused".into() })).is_ok());
    script.run_tasks();
    let (mut caller, sent) = script.send(None);
    script.answer(sent, 200);
    script.machine.stepper.write(true);
    script.run_tasks();
    assert!(script.machine.poll(&mut caller).is_ready());

    script.machine.stepper.roll().unwrap();
    script.clock.real.store(RETENTION + 1, Relaxed);
    script.machine.gate.expire(script.stage.config.retention).unwrap();
    assert!(!segment_path(&script.stage.journal(), 1).exists());
    let repeat = script.machine.poll(&mut script.machine.call(0, Call { action: script.action, key: None }));
    assert!(matches!(repeat, Poll::Ready(Told::Answer { replayed: true, .. })));
}

/// A gate whose disk moves only to let a call out. All calls have one intent.
struct Script {
    machine: Machine,
    action: Action,
    clock: Arc<Clocks>,
    stage: Arc<Stage>,
}

impl Script {
    fn new(honours_keys: bool) -> Self {
        let (stage, disk) = (Stage::new(), Arc::new(FaultyDisk::new(SmallRng::seed_from_u64(0))));
        stage.clear();
        let clock = Arc::<Clocks>::default();
        let machine = Machine::start(&stage, disk, clock.clone()).unwrap();
        Self { machine, action: Action { intent: Intent { rule: Rule::Free, honours_keys }, header: 0 }, clock, stage }
    }

    fn call(&self, key: Option<u8>) -> Job<Told> {
        let mut caller = self.machine.call(0, Call { action: self.action, key });
        assert!(self.machine.poll(&mut caller).is_pending());
        caller
    }

    fn send(&self, key: Option<u8>) -> (Job<Told>, Arrival) {
        let caller = self.call(key);
        self.machine.stepper.write(true);
        (caller, self.run_tasks().pop().unwrap())
    }

    fn answer(&self, sent: Arrival, status: u16) {
        let answer = Response::builder().status(status).body(Bytes::from("answer to send 0").into());
        assert!(sent.reply.send(Ok(answer.unwrap())).is_ok());
        self.run_tasks();
    }

    fn run_tasks(&self) -> Vec<Arrival> {
        self.machine.run_tasks(Duration::ZERO)
    }

    fn a_repeat_is_warned(&self) -> bool {
        let told = self.machine.poll(&mut self.machine.call(0, Call { action: self.action, key: None }));
        matches!(told, Poll::Ready(Told::Refused { is_warning: true, .. }))
    }
}
