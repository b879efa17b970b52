//! A `holdpoint serve` process in a scratch folder.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    process::{Child, Command},
};

use holdpoint::{action::Id, admin::Addresses};
use serde_json::{Value, json};

use super::{Call, Upstream, wait_for, wait_until};
use crate::cli::{Folder, Ran};

/// Each applies unless the test's YAML has that top-level key. `$UPSTREAM` is the scripted upstream's URL, anywhere.
const DEFAULTS: [&str; 6] = [
    "listen: 127.0.0.1:0",
    "admin: 127.0.0.1:0",
    "wait: 0s",
    "upstreams: { api: { url: '$UPSTREAM' }, ops: { url: '$UPSTREAM/mcp', protocol: mcp } }",
    "issuers: { ci: { key: keys/ci.pub, domain: build }, scanner: { key: keys/scanner.pub, domain: security } }",
    "approvers: { oncall: { key: keys/oncall.pub }, lead: { key: keys/lead.pub } }",
];

pub struct Gate {
    pub folder: Folder,
    pub upstream: Upstream,
    /// Variables for the next start.
    pub env: Vec<(String, String)>,
    /// The `ledger` key. With `$HOLDPOINT_TEST_POSTGRES`, each gate has a schema of its own at that URL.
    pub ledger: Option<String>,
    process: Option<(Child, Addresses)>,
}

/// Starting and stopping.
impl Gate {
    pub fn start(yaml: &str) -> Self {
        let mut gate = Self::stopped(Upstream::start());
        gate.configure(yaml);
        gate.launch();
        gate
    }

    /// For a test that needs files or variables first; it then calls `configure` and `launch`.
    pub fn stopped(upstream: Upstream) -> Self {
        let in_postgres = |url| format!("ledger: {{ postgres: '{url}', schema: gate-{} }}", Id::random());
        let ledger = std::env::var("HOLDPOINT_TEST_POSTGRES").ok().map(in_postgres);
        Self { folder: Folder::configured(""), upstream, env: Vec::new(), ledger, process: None }
    }

    /// For a test about the files of an embedded ledger.
    pub fn embedded(yaml: &str) -> Self {
        let mut gate = Self::stopped(Upstream::start());
        gate.ledger = None;
        gate.configure(yaml);
        gate.launch();
        gate
    }

    /// A gate with the same files and variables, and a `data_dir` of its own, which has yet to be launched.
    pub fn twin(&self) -> Self {
        let mut twin = Self::stopped(Upstream::start());
        let copy = "for it in *; do case $it in data | gate.log) ;; *) cp -R \"$it\" \"$0\" ;; esac; done";
        Ran::of(self.folder.program("sh").args(["-c", copy]).arg(twin.folder.path(""))).exits(0);
        (twin.env, twin.ledger) = (self.env.clone(), self.ledger.clone());
        twin
    }

    /// Replaces `holdpoint.yaml`, without waiting for a reload.
    pub fn configure(&self, yaml: &str) {
        let given = |default: &str| yaml.lines().any(|line| line.split(':').next() == default.split(':').next());
        let ledger = self.ledger.as_deref().filter(|ledger| !given(ledger));
        let lines: Vec<_> =
            DEFAULTS.into_iter().filter(|default| !given(default)).chain([yaml]).chain(ledger).collect();
        self.folder.write("next.yaml", lines.join("\n").replace("$UPSTREAM", &self.upstream.url));
        fs::rename(self.folder.path("next.yaml"), self.folder.path("holdpoint.yaml")).unwrap();
    }

    /// Replaces `holdpoint.yaml` with something else, and says whether the gate took it.
    pub fn reload(&self, yaml: &str) -> bool {
        let counts = || ["loaded", "refused"].map(|result| self.metric("reloads_total", &[("result", result)]));
        let before = counts();
        self.configure(yaml);
        wait_for("a reload", || Some(counts()).filter(|after| *after != before))[0] > before[0]
    }

    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "it is running already");
        let log = fs::File::options().create(true).append(true).open(self.folder.path("gate.log")).unwrap();
        let mut serve = self.folder.command("serve --log-level debug");
        let mut child = serve.envs(self.env.clone()).stderr(log).spawn().unwrap();
        let started = AssertUnwindSafe(|| {
            wait_for("the gate to start", || {
                assert!(child.try_wait().unwrap().is_none(), "the gate did not start");
                let text = fs::read(self.folder.path("data/gate.json")).ok()?;
                serde_json::from_slice::<Addresses>(&text).ok().filter(|addresses| addresses.pid == child.id())
            })
        });
        let addresses = catch_unwind(started).unwrap_or_else(|panic| {
            let _ended = child.kill();
            resume_unwind(panic)
        });
        self.process = Some((child, addresses));
    }

    /// Sends a signal, such as `TERM`, and does not wait.
    pub fn signal(&self, name: &str) {
        let pid = self.addresses().pid.to_string();
        assert!(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &pid]).status().unwrap().success());
    }

    /// Waits for the process to end, and gives its exit status.
    pub fn exited(&mut self) -> Option<i32> {
        let status = wait_for("the gate to stop", || self.process.as_mut().unwrap().0.try_wait().unwrap());
        self.process = None;
        status.code()
    }

    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.exited(), Some(0));
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        if let Some((mut child, _)) = self.process.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// The ports change, so calls must be made anew.
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    /// `kill -9`, and a new start.
    pub fn crash(&mut self) {
        self.kill();
        self.launch();
    }

    pub fn addresses(&self) -> &Addresses {
        &self.process.as_ref().expect("the gate is not running").1
    }
}

/// Calls, which go out at `send` or `begin`.
impl Gate {
    /// To the agents' listener.
    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(method, &self.addresses().listen, path)
    }

    pub fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    /// `json` is a `Value`, or text to send as it is.
    pub fn post(&self, path: &str, json: impl ToString) -> Call {
        self.call("POST", path).json(json)
    }

    /// An MCP message to the upstream `ops`.
    pub fn rpc(&self, message: impl ToString) -> Call {
        self.post("/ops", message).header("accept", "application/json, text/event-stream")
    }

    /// An MCP tool call, with the id 1.
    pub fn tool(&self, name: &str, arguments: Value) -> Call {
        let params = json!({ "name": name, "arguments": arguments });
        self.rpc(json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
    }

    /// To the operator API, with the token.
    pub fn admin(&self, method: &str, path: &str) -> Call {
        let token = self.folder.read("data/admin.token");
        Call::new(method, &self.addresses().control, path).header("authorization", &format!("Bearer {token}"))
    }

    /// A command in the gate's folder, split at spaces.
    pub fn run(&self, words: &str) -> Ran {
        self.folder.run(words)
    }
}

/// What it shows of itself.
impl Gate {
    /// As operators see it.
    pub fn case(&self, id: &str) -> Value {
        self.admin("GET", &format!("/v1/cases/{id}")).send().is(200).json()
    }

    pub fn open_cases(&self) -> Vec<Value> {
        serde_json::from_value(self.admin("GET", "/v1/cases").send().is(200).json()).unwrap()
    }

    /// Waits until there is just one open case, and gives its id.
    pub fn only_case(&self) -> String {
        wait_for("one open case", || match &self.open_cases()[..] {
            [case] => case["id"].as_str().map(Into::into),
            _ => None,
        })
    }

    pub fn wait_for_state(&self, case: &str, state: &str) {
        wait_until(&format!("the case to be {state}"), || self.case(case)["state"] == state);
    }

    /// The sum of the samples of `holdpoint_<name>` that have these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let (page, name) = (self.admin("GET", "/metrics").send().is(200).text(), format!("holdpoint_{name}"));
        (page.lines())
            .filter(|line| line.split(['{', ' ']).next() == Some(&name))
            .filter(|line| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\""))))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Of every start so far.
    pub fn logs(&self) -> String {
        fs::read_to_string(self.folder.path("gate.log")).unwrap_or_default()
    }

    /// The file names of the journal, oldest first.
    pub fn segments(&self) -> Vec<String> {
        let names = fs::read_dir(self.folder.path("data/journal")).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name.ends_with(".jsonl"));
        names.sort();
        names
    }

    /// The journal's text, attachments included.
    pub fn journal(&self) -> String {
        let read = |name| fs::read_to_string(self.folder.path(&format!("data/journal/{name}"))).ok();
        self.segments().into_iter().filter_map(read).collect()
    }

    /// The records of one type that have been written so far.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let journal = self.journal();
        let lines = journal.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.map(|mut line| line["record"].take()).filter(|record| record["type"] == kind).collect()
    }

    /// Waits for the first record of this type that fits.
    #[track_caller]
    pub fn record(&self, kind: &str, fits: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("a `{kind}` record"), || self.records(kind).into_iter().find(&fits))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.kill();
        let logs = self.logs();
        if std::thread::panicking() {
            let last: Vec<_> = logs.lines().rev().take(15).collect();
            last.iter().rev().for_each(|line| eprintln!("gate: {line}"));
        } else {
            assert!(!logs.contains("panicked at"), "{logs}");
        }
    }
}
