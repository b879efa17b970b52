//! Large answers wait their turn for `limits.answers`.

use std::{thread::sleep, time::Duration};

use serde_json::json;

use crate::harness::{Gate, Latch, Plan, wait_until};

const ALLOW: &str = "rules: [{ name: all, then: allow }]";
const KIB: usize = 1 << 10;

fn text(kib: usize) -> String {
    "a".repeat(kib * KIB)
}

#[test]
fn behind_stalled_answers_a_large_one_waits_past_its_timeout_and_is_stored_while_small_ones_pass() {
    // HTTP/2 has them all on one connection.
    for http2 in [false, true] {
        let upstream = |timeout| format!("{{ url: '$UPSTREAM', http2: {http2}, timeout: {timeout} }}");
        let upstreams = format!("upstreams: {{ api: {}, brief: {} }}", upstream("1m"), upstream("1s"));
        let (gate, latch) =
            (Gate::start(&format!("{upstreams}\nlimits: {{ answers: 256KiB }}\n{ALLOW}")), Latch::default());
        let begin = |path: &str, plan| {
            let before = gate.upstream.count();
            gate.upstream.next(plan);
            let pending = gate.post(path, "{}").key(path).begin();
            wait_until("the send", || gate.upstream.count() > before);
            pending
        };
        let stalled = ["/api/a", "/api/b"].map(|path| {
            let pending = begin(path, Plan::events().send(text(100) + "!").wait(&latch).send(text(900)));
            pending.read_until("!");
            pending
        });
        sleep(Duration::from_millis(100));
        let paths = ["/brief/a", "/brief/b", "/brief/c", "/brief/left"];
        let [waiting @ .., leaving] = paths.map(|path| begin(path, Plan::default().send(text(2048))));
        leaving.hang_up();
        sleep(Duration::from_millis(1500));
        assert!(!waiting.iter().any(|pending| pending.is_finished()));
        gate.upstream.next(Plan::json(json!(text(60))));
        gate.post("/brief/small", "{}").key("small").send().ran();

        latch.open();
        stalled.into_iter().for_each(|pending| assert_eq!(pending.reply().ran().text().len(), 1000 * KIB + 1));
        waiting.into_iter().for_each(|pending| assert!(pending.reply().ran().text() == text(2048)));
        for path in paths {
            assert!(gate.post(path, "{}").key(path).send().replayed().text() == text(2048));
        }
        assert_eq!(gate.upstream.count(), 7);
    }
}

#[test]
fn long_streams_take_only_the_room_that_they_fill() {
    let (gate, latch) = (Gate::start(&format!("limits: {{ answers: 8MiB }}\n{ALLOW}")), Latch::default());
    let plan = || Plan::events().send(text(100)).sleep(Duration::from_millis(20)).send("!").wait(&latch).send("end");
    let streams = [0; 12].map(|_| {
        gate.upstream.next(plan());
        let pending = gate.post("/api/chat", "{}").begin();
        pending.read_until("!");
        pending
    });
    latch.open();
    streams.into_iter().for_each(|pending| assert!(pending.reply().ran().text().ends_with("!end")));
}

#[test]
fn streams_that_no_retry_depends_on_neither_wait_for_room_nor_take_it_all() {
    let (gate, latch) = (Gate::start(&format!("limits: {{ answers: 256KiB }}\n{ALLOW}")), Latch::default());
    let streams = [0; 4].map(|_| {
        let plan = Plan::events().send(text(100)).sleep(Duration::from_millis(20)).send("!").wait(&latch).send("end");
        gate.upstream.next(plan);
        let pending = gate.post("/api/chat", "{}").begin();
        pending.read_until("!");
        pending
    });
    for call in [gate.post("/api/plain", "{}"), gate.post("/api/keyed", "{}").key("k")] {
        gate.upstream.next(Plan::default().send(text(500)));
        assert!(call.send().ran().text() == text(500));
    }
    assert!(gate.post("/api/keyed", "{}").key("k").send().replayed().text() == text(500));
    latch.open();
    streams.into_iter().for_each(|pending| assert!(pending.reply().ran().text() == text(100) + "!end"));
}
