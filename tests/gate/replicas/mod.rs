//! Replicas that share a ledger in PostgreSQL. Each test runs a server of its own; `tests/postgres/run` runs them.

mod clock;
mod connecting;
mod leases;
mod outages;
mod server;
mod sharing;
mod transfer;

use serde_json::json;

pub use self::server::Server;
use crate::harness::{Call, Gate, Upstream, wait_until};

const ALLOW: &str = "rules: [{ name: all, then: allow }]";

/// A configured gate on this server, with a short lease.
pub fn first(server: &Server, yaml: &str) -> Gate {
    let mut gate = Gate::stopped(Upstream::start());
    gate.ledger = Some(format!("ledger: {{ postgres: '{}', lease: 3s }}", server.url()));
    gate.configure(yaml);
    gate
}

/// They all call the first one's upstream.
pub fn replicas<const N: usize>(server: &Server, yaml: &str) -> [Gate; N] {
    launch(first(server, yaml))
}

pub fn launch<const N: usize>(first: Gate) -> [Gate; N] {
    let twins: Vec<_> = (1..N).map(|_| first.twin()).collect();
    let mut all = std::iter::once(first).chain(twins);
    std::array::from_fn(|_| {
        let mut gate = all.next().unwrap();
        gate.launch();
        gate
    })
}

fn pay(gate: &Gate, key: &str) -> Call {
    gate.post("/api/pay", json!({ "to": key })).key(key)
}

pub fn wait_for_readiness(gate: &Gate, status: u16) {
    wait_until("readiness to change", || gate.admin("GET", "/readyz").send().status == status);
}
