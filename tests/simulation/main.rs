//! A seeded simulation of the real gate and ledger, checked against a model of the promises. `docs/faults.md` has the
//! method.
//!
//! `HOLDPOINT_HISTORIES=N` runs that many histories, and `HOLDPOINT_SEED=N` starts at that seed.

#![cfg(test)]

mod calls;
mod disk;
mod machine;
mod model;
mod moves;
mod scripted;
mod stage;
mod story;
mod world;

use std::{env, time::Instant};

use stage::Stage;
use story::Tally;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A run that misses one of these has not tested it.
const MUST_BE_REACHED: &[&str] = &[
    "answer: the tool's own",
    "answer: a replay",
    "answer: approval_required",
    "answer: blocked",
    "answer: evidence_required",
    "answer: in_flight",
    "answer: key_mismatch",
    "answer: outcome_unknown",
    "answer: paused",
    "answer: possible_duplicate",
    "answer: unavailable",
    "answer: upstream_unreachable",
    "caller: hangs up",
    "caller: overtaken after a look-up",
    "checked: a given answer is given again",
    "checked: a lost answer was warned of",
    "checked: an answer outlasts a leap",
    "clock: back",
    "clock: forward",
    "clock: is ahead at a start",
    "clock: leaps",
    "disk: failed sync",
    "disk: failed write",
    "disk: short write",
    "operator: approve",
    "operator: fail",
    "operator: pass",
    "operator: pause",
    "operator: reject",
    "operator: resolve not run",
    "operator: resolve ran",
    "operator: resume",
    "retention: drops a segment",
    "sent: /approved",
    "sent: /budgeted",
    "sent: /evidenced",
    "sent: /free",
    "sent: /once",
    "sent: again under its key",
    "stop: clean",
    "stop: during a start",
    "stop: during retention",
    "stop: kill -9",
    "stop: power cut",
    "stop: power cut leaves a hole",
    "stop: power cut leaves a prefix",
    "tool: 200",
    "tool: 500",
    "tool: 502",
    "tool: 503 with Retry-After",
    "tool: breaks off its answer",
    "tool: refuses the connection",
    "tool: resets after it ran",
    "tool: silent until the timeout",
];

#[test]
fn a_replay_keeps_its_answer_when_retention_runs_while_it_waits() {
    let story = world::play(&Stage::new(), 555_520);
    assert!(story.breach().is_none(), "{story}");
}

#[test]
fn a_caller_that_stalls_for_longer_than_retention_gets_its_answer_and_its_key_is_used_anew() {
    let story = world::play(&Stage::new(), 465_129);
    assert!(story.breach().is_none(), "{story}");
    assert!(story.to_string().contains("caller 6, status 200 of send 1"), "the seed gives another history:\n{story}");
}

#[test]
fn a_stalled_replay_keeps_its_answer_when_an_earlier_caller_uses_the_key_anew() {
    let story = world::play(&Stage::new(), 757_255);
    assert!(story.breach().is_none(), "{story}");
    assert!(story.to_string().contains("caller 3, status 200 of send 0"), "the seed gives another history:\n{story}");
}

#[test]
fn every_history_keeps_the_promises() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect("a whole number"));
    let (first, count) = (number("HOLDPOINT_SEED").unwrap_or(0), number("HOLDPOINT_HISTORIES").unwrap_or(HISTORIES));
    let (stage, began, mut tally) = (Stage::new(), Instant::now(), Tally::default());
    for seed in first..first + count {
        let story = world::play(&stage, seed);
        assert!(
            story.breach().is_none(),
            "after {} histories; run it alone with HOLDPOINT_SEED={seed} HOLDPOINT_HISTORIES=1\n{story}",
            seed - first + 1
        );
        tally.add(&story);
    }
    println!("{count} histories in {:.1?}\n{tally}", began.elapsed());
    let missed: Vec<_> = MUST_BE_REACHED.iter().filter(|name| tally.of(name) == 0).collect();
    assert!(missed.is_empty() || count < HISTORIES, "never reached: {missed:?}");
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    let (one, other) = (Stage::new(), Stage::new());
    for seed in 0..20 {
        assert_eq!(world::play(&one, seed).to_string(), world::play(&other, seed).to_string());
    }
}

const HISTORIES: u64 = 300;
