//! Asking a server for its tools through a gate of its own, which tries the very route that the agent will take.

use std::{
    env, fs,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use serde_json::{Value, json};

use super::draft;
use crate::{
    admin::Addresses,
    cli::{
        agents::{Entry, Session, Way, spelled},
        args::PASSPHRASE,
        local_gate::{LocalGate, POLL},
    },
};

/// The outer error means that the gate cannot serve this entry at all; the inner one, that the server did not answer.
pub fn tools(entry: &Entry, way: &Way, patience: Duration) -> anyhow::Result<anyhow::Result<Vec<Value>>> {
    const TOKEN: &str = "HOLDPOINT_UPSTREAM_TOKEN";
    let (folder, binary) = (tempfile::tempdir()?, env::current_exe()?);
    let config = folder.path().join("holdpoint.yaml");
    let upstream = draft::upstream("server", way, &format!("token_env: {TOKEN}"));
    fs::write(&config, format!("{}upstreams:\n  {upstream}\n", draft::HEAD))?;
    let mut serve = Command::new(&binary);
    serve.args(["serve", "--log-level", "error", "--config"]).arg(&config).env_remove(PASSPHRASE);
    if let Way::Remote { credential: Some(credential), .. } = way {
        serve.env(TOKEN, &credential.token);
    }
    let gate = serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // Its servers end with it.
    let mut gate = scopeguard::guard(gate, |mut gate| drop(gate.kill().and_then(|()| gate.wait())));
    let started = Instant::now();
    while Addresses::of_live_gate(&folder.path().join("data"))?.is_none() {
        ensure!(
            gate.try_wait()?.is_none() && started.elapsed() < LocalGate::PATIENCE,
            "the gate cannot use its URL, header or command"
        );
        thread::sleep(POLL * 3);
    }
    let mut rewired = entry.clone();
    let patch = entry.rewiring(way, spelled(&binary)?, "server", spelled(&config)?);
    rewired.value = json!({ "command": patch["command"], "args": patch["args"], "cwd": entry.value["cwd"], "env": entry.value["env"] });
    for (name, word) in patch["env"].as_object().into_iter().flatten() {
        rewired.value["env"][name] = word.clone();
    }
    Ok(rewired.launch().and_then(|command| Session::start(command, patience)?.tools()))
}
