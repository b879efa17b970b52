//! A small MCP client on stdio, for talking to `holdpoint mcp` as an agent would.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::protocol::client;

pub struct Session {
    child: Child,
    messages: Receiver<Value>,
    patience: Duration,
    started: Instant,
    asked: u64,
    stateless: bool,
}

impl Session {
    /// `patience` is for the whole session.
    pub fn start(mut command: Command, patience: Duration) -> anyhow::Result<Self> {
        // A server's standard error may hold its credentials.
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (output, (heard, messages)) = (child.stdout.take().context("it has no output")?, mpsc::sync_channel(16));
        let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        thread::spawn(move || {
            lines.filter_map(|line| serde_json::from_slice(&line).ok()).try_for_each(|it| heard.send(it))
        });
        Ok(Self { child, messages, patience, started: Instant::now(), asked: 0, stateless: false })
    }

    /// Opens the session in whichever era the server speaks, and gives every page of its tools.
    pub fn tools(&mut self) -> anyhow::Result<Vec<Value>> {
        const MAX_PAGES: usize = 100;
        let mut greeting = self.ask("initialize", client::greeting())?;
        self.stateless = greeting["result"].is_null();
        if !self.stateless {
            self.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        }
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let mut answer = self.ask("tools/list", params)?;
            match answer["result"]["tools"].take() {
                Value::Array(page) => tools.extend(page),
                _ if !self.stateless && greeting["result"]["capabilities"]["tools"].is_null() => {}
                _ => {
                    return Err(Refused(if self.stateless {
                        greeting["error"].take()
                    } else {
                        answer["error"].take()
                    })
                    .into());
                }
            }
            match &answer["result"]["nextCursor"] {
                Value::Null => return Ok(tools),
                cursor => params = json!({ "cursor": cursor }),
            }
        }
        bail!("its list of tools has over {MAX_PAGES} pages")
    }

    /// The whole response.
    pub fn ask(&mut self, method: &str, mut params: Value) -> anyhow::Result<Value> {
        if self.stateless {
            params["_meta"] = client::meta();
        }
        self.asked += 1;
        self.send(&json!({ "id": self.asked, "jsonrpc": "2.0", "method": method, "params": params }))?;
        loop {
            let left = self.patience.checked_sub(self.started.elapsed()).ok_or(RecvTimeoutError::Timeout);
            match left.and_then(|left| self.messages.recv_timeout(left)) {
                Ok(message) if message["id"] == self.asked && message["method"].is_null() => return Ok(message),
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => {
                    bail!("it did not answer within {}", humantime::format_duration(self.patience))
                }
                Err(RecvTimeoutError::Disconnected) => bail!(ENDED),
            }
        }
    }

    fn send(&mut self, message: &Value) -> anyhow::Result<()> {
        self.child.stdin.as_mut().and_then(|input| writeln!(input, "{message}").ok()).context(ENDED)
    }
}

impl Drop for Session {
    /// The gate ends the server once its client has gone.
    fn drop(&mut self) {
        let _ended = self.child.kill().and_then(|()| self.child.wait());
    }
}

const ENDED: &str = "it ended without an answer";

/// A JSON-RPC error. Its text is not shown, since a server may quote its credentials.
#[derive(Debug, thiserror::Error)]
#[error("{}", if self.wants_sign_in() { "it asks for a sign-in, such as OAuth" } else { "it did not start, or did not list its tools" })]
struct Refused(Value);

impl Refused {
    fn wants_sign_in(&self) -> bool {
        self.0["code"] == 401 || self.0["code"] == 403
    }
}
