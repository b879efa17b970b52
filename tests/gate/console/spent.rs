//! A used link and a session that was signed out stay so.

use super::{Browser, HOLD, PUBLIC};
use crate::{
    harness::{Gate, wait_until},
    pauses::date_ahead,
};

#[test]
fn a_sign_out_and_a_used_link_outlast_restarts_crashes_and_retention() {
    let mut gate = Gate::start(&format!("retention: 1s\n{PUBLIC}\n{HOLD}"));
    let stranger = Browser::public(&gate);
    let (staying, used, unused) = (stranger.by_link(&gate), stranger.link(&gate), stranger.link(&gate));
    let gone = stranger.keeping(&stranger.get(&used).is(303));
    gone.post("/console/sign-out").send().is(303);
    assert!(!gate.journal().contains(used.rsplit('.').next().unwrap()));
    let outlive_retention = |gate: &mut Gate| {
        let newest = gate.segments().pop().unwrap();
        wait_until("the segments to go", || gate.segments()[0] > newest);
        gate.crash();
    };
    for interrupt in [Gate::crash, Gate::restart, outlive_retention] {
        interrupt(&mut gate);
        gone.at(&gate).get("/console/").is(401);
        stranger.at(&gate).get(&used).is(401).says("has been used");
        staying.at(&gate).get("/console/").is(200);
    }
    stranger.at(&gate).get(&unused).is(303);
}

#[test]
fn signing_in_again_ends_the_session_that_the_browser_had() {
    let gate = Gate::start(HOLD);
    let first = Browser::sign_in(&gate);
    first.by_link(&gate).get("/console/").is(200);
    first.get("/console/").is(401);
}

#[test]
fn links_and_sessions_expire_by_the_ledgers_clock() {
    let mut gate = Gate::embedded(&format!("{PUBLIC}\n{HOLD}"));
    let browser = Browser::public(&gate).by_link(&gate);
    let link = browser.link(&gate);
    date_ahead(&mut gate, 1);
    browser.at(&gate).get(&link).is(401);
    browser.at(&gate).get("/console/").is(200);
    date_ahead(&mut gate, 9);
    browser.at(&gate).get("/console/").is(401);
}
