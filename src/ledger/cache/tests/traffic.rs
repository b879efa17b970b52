//! Random records of every kind, with few enough keys and intents that they often meet.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use rand::{RngExt as _, SeedableRng as _, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    action::{Digest, Id},
    ledger::{
        Ledger, attach_text,
        journal::Urgency,
        record::{Call, Record, SIGNED},
    },
};

pub struct Traffic {
    pub random: StdRng,
    /// Every version of every call.
    pub calls: Vec<Call>,
    pub ids: Vec<Id>,
    pub kinds: BTreeSet<&'static str>,
    /// The calls that are under way.
    pending: Vec<Value>,
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        let (calls, ids, kinds, pending) = Default::default();
        Self { random: StdRng::seed_from_u64(seed), calls, ids, kinds, pending }
    }

    /// Takes note that a start has ended what was under way.
    pub fn resume(&mut self, ledger: &Ledger) {
        let ended = self.pending.drain(..).map(|call| serde_json::from_value(call).unwrap());
        self.calls.extend(ended.map(|call| Call { lost: Some(true), ..call }));
        ledger.unverified().unwrap().iter().for_each(|call| self.read_back(ledger, json!(call.id)));
    }

    pub fn step(&mut self, ledger: &Ledger) {
        let (now, id, n) = (ledger.now(), self.id(), self.random.random_range(0..4));
        let (digest, later) = (self.digest(), now + SignedDuration::from_hours(self.random.random_range(1..9)));
        let grant = self.digest().to_string().replace("blake3", "grant");
        let (kind, fields) = match self.random.random_range(0..24) {
            0..4 => return self.begin_call(ledger, id),
            4..11 => return self.advance_call(ledger),
            11..14 => ("case", json!({ "case": self.case(ledger, id) })),
            14 => {
                let receipt = json!({ "id": Digest::of(id.as_bytes()), "issuer": "ci", "key": digest, "domain": "build",
                    "subjects": [format!("s{n}")], "kind": "tests", "verdict": self.pick(["pass", "fail"]),
                    "source": id, "observed_at": now });
                let overflow = json!({ "subject": format!("s{n}"), "issuer": "flood", "receipt": digest });
                ("receipts", json!({ "receipts": [receipt], "overflows": [overflow] }))
            }
            15 => (
                "revocation",
                json!({ "revocation": { "receipt": digest, "signed_at": now }, "by": { "approver": "oncall" } }),
            ),
            16 => {
                let pinned = json!([{ "digest": digest, "first_seen": now, "listed_for": "agent" }]);
                let change = self.pick([None, Some(id)]);
                (
                    "pin",
                    json!({ "upstream": "ops", "tool": format!("t{n}"), "pinned": pinned, "changed": pinned,
                    "change": change, "revision": n }),
                )
            }
            17 => {
                let statement = json!({ "use": self.pick(["mandate", "ticket"]), "to": ["agent"], "nonce": id,
                    "scope": { "digests": [digest] }, "signed_at": now, "expires_at": later });
                // The gate files no second revocation of a grant by one signer, so they are all alike here.
                let revocation = json!({ "grant": grant, "signed_at": Timestamp::UNIX_EPOCH });
                let revocation = json!({ "revocation": revocation, "by": { "owner": "o" } });
                let id = Digest::of(id.as_bytes()).to_string().replace("blake3", "grant");
                (
                    "grants",
                    json!({ "grants": [{ "id": id, "by": "o", "key": digest, "grant": statement }],
                    "revocations": [revocation] }),
                )
            }
            18 => match ledger.pauses().first().filter(|_| n < 2) {
                Some(pause) => ("resume", json!({ "pause": pause.id })),
                None => ("pause", json!({ "id": id, "upstream": format!("u{n}"), "since": now })),
            },
            19 => {
                let enrolment = json!({ "payloadType": "t", "payload": "", "signatures": [] });
                ("passkey", json!({ "id": digest, "approver": "oncall", "enrolment": enrolment, "counter": n }))
            }
            20 => match ledger.owed_notices("chat").0.first() {
                Some(it) => (
                    "notice",
                    json!({ "notifier": "chat", "result": "delivered", "notices": [it.name], "unlisted": 0 }),
                ),
                None => ("notifiers", json!({ "notifiers": { "chat": { "owed": [], "unlisted": n } } })),
            },
            21 => {
                let slices = json!([{ "first": now, "last": now, "amount": "2.5" }]);
                ("spending", json!({ "caller": "other", "rule": "r", "per": DAY.clone(), "slices": slices }))
            }
            22 => ("warned", json!({ "call": self.calls.last().map_or(id, |call| call.id) })),
            _ => return ledger.note_configuration(digest).unwrap(),
        };
        self.write(ledger, kind, fields);
    }

    fn begin_call(&mut self, ledger: &Ledger, id: Id) {
        let (now, digest) = (ledger.now(), self.digest());
        let spend = json!({ "rule": self.pick(["r", "s"]), "amount": "1.5", "per": DAY.clone(), "at": now });
        let ticket = json!({ "nonce": Digest::of(id.as_bytes()), "expires_at": now + SignedDuration::from_hours(5) });
        let call = json!({ "id": id, "state": "dispatching", "caller": "agent", "upstream": "api", "summary": "POST /",
            "digest": digest, "intents": [self.digest()], "keys": [id], "guarded": self.pick([true, false]),
            "once": self.pick([None, Some(DAY.clone())]), "spends": [spend], "ticket": self.pick([None, Some(ticket)]),
            "expects": self.pick([json!([]), json!([{ "rule": "r", "definition": digest }])]),
            "sent_at": now, "since": now });
        self.write(ledger, "call", json!({ "call": call }));
        self.pending.push(call);
    }

    fn advance_call(&mut self, ledger: &Ledger) {
        if self.pending.is_empty() {
            return;
        }
        let mut call = self.pending.swap_remove(self.random.random_range(0..self.pending.len()));
        if call["state"] != "dispatching" {
            self.write(ledger, "delivered", json!({ "call": call["id"] }));
            return self.read_back(ledger, call["id"].take());
        }
        let (interim, lost) = (self.digest(), call["lost"] == true);
        let (state, lost) = self.pick([
            (json!("dispatching"), true),
            (json!("not_run"), lost),
            (json!({ "unknown": { "cause": "reset" } }), true),
            (json!({ "ran": { "status": 200 } }), lost),
            (json!({ "ran": { "status": 200, "interim": interim } }), lost),
        ]);
        let goes_on = state == "dispatching" || state.get("ran").is_some();
        (call["state"], call["lost"], call["since"]) = (state, json!(lost.then_some(true)), json!(ledger.now()));
        self.write(ledger, "call", json!({ "call": call }));
        self.pending.extend(goes_on.then_some(call));
    }

    fn read_back(&mut self, ledger: &Ledger, call: Value) {
        let fields = json!({ "call": call, "upstream": "api", "summary": "POST /", "digest": Digest::of(b""),
            "result": "mismatch", "findings": [] });
        self.write(ledger, "readback", fields);
    }

    /// A new one, or the next state of one that is open.
    fn case(&mut self, ledger: &Ledger, id: Id) -> Value {
        let (now, digest, mut open) = (ledger.now(), Digest::of(id.as_bytes()), ledger.open_cases());
        open.retain(|case| case.is_waiting());
        open.sort_by_key(|case| case.id);
        if let Some(case) = open.get(self.random.random_range(0..4)) {
            let (mut next, state) = (json!(case), self.pick(["released", "blocked", "expired"]));
            let order = rejection(case.id, case.ruling.digest, now);
            (next["state"], next["order"]) = (json!(state), json!((state == "blocked").then_some(order)));
            return next;
        }
        let ruling = json!({ "digest": digest, "treatment": { "hold": [{ "rule": "r", "approvals": 1 }] },
            "rules": ["r"], "reasons": [], "read_only": false, "once": null, "intents": [self.digest()] });
        json!({ "id": id, "state": "escalated", "caller": self.pick(["agent", "other"]), "upstream": "api",
            "summary": "POST /", "opened_at": now, "since": now, "ruling": ruling,
            "report": { "decision": "escalate", "rule": "r", "rules": ["r"] } })
    }

    fn write(&mut self, ledger: &Ledger, kind: &'static str, fields: Value) {
        let record = Record::parse(kind, &fields.to_string()).expect(kind).unwrap();
        if let Record::Call(change) = &record {
            self.calls.extend(change.call.as_deref().cloned());
        }
        self.kinds.insert(kind);
        let (turn, signed) = (ledger.blocking_turn().unwrap(), Some(attach_text(SIGNED, "[{}]")));
        turn.commit(&mut ledger.state.lock(), &record, signed, Urgency::Background).unwrap();
    }

    fn pick<T: Clone, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.random_range(0..N)].clone()
    }

    fn digest(&mut self) -> Digest {
        Digest::of(&[self.random.random_range(0..12)])
    }

    fn id(&mut self) -> Id {
        let id = const_hex::encode(self.random.random::<[u8; 12]>()).parse().unwrap();
        self.ids.push(id);
        id
    }
}

static DAY: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({ "secs": 86400, "nanos": 0 }));

fn rejection(case: Id, digest: Digest, now: Timestamp) -> Value {
    let order = json!({ "verb": "reject", "case": case, "digest": digest, "signed_at": now });
    json!({ "order": order, "approver": "oncall", "key": digest })
}
