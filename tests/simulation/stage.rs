//! What all histories share: the configuration, the keys and a folder.

use std::{fs, path::PathBuf, sync::Arc};

use holdpoint::{
    action::{self, Caller, Digest, Secret},
    config::Config,
    evidence::SigningKey,
    ledger::{Ledger, Settings},
    protocol::{Protocol, Reading},
};
use tempfile::TempDir;

use crate::{
    calls::{Action, Call, Intent, Rule},
    model::{BUDGET, BUDGET_PER, MAX_AGE, ONCE, RETENTION},
};

pub struct Stage {
    pub config: Arc<Config>,
    pub approver: SigningKey,
    pub issuer: SigningKey,
    digests: Vec<(Action, Digest)>,
    _folder: TempDir,
}

impl Stage {
    pub fn new() -> Arc<Self> {
        // Durability is simulated, so a real disk would only add waiting.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let [approver, issuer] = ["approver.pub", "issuer.pub"].map(|name| {
            let key = SigningKey::generate();
            fs::write(folder.path().join(name), key.public().to_pem()).unwrap();
            key
        });
        let path = folder.path().join("holdpoint.yaml");
        fs::write(&path, configuration()).unwrap();
        let config = Arc::new(Config::load(&path).unwrap());
        // This makes the gate's own keys.
        Ledger::open(Settings::embedded(&config.data_dir, config.retention)).unwrap().close();
        let intents = Rule::ALL.into_iter().flat_map(|rule| [false, true].map(|it| Intent { rule, honours_keys: it }));
        let actions = intents.flat_map(|intent| [0, 1].map(|header| Action { intent, header }));
        let digests = actions.map(|action| (action, digest(&config, action))).collect();
        Arc::new(Self { config, approver, issuer, digests, _folder: folder })
    }

    pub fn journal(&self) -> PathBuf {
        self.config.data_dir.join("journal")
    }

    /// Leaves a gate that has its keys, and has never run.
    pub fn clear(&self) {
        for folder in [self.journal(), self.config.data_dir.join("index")] {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
        }
    }

    pub fn digest_of(&self, action: Action) -> Digest {
        self.digests.iter().find(|(known, _)| *known == action).unwrap().1
    }

    pub fn action_of(&self, digest: Digest) -> Action {
        self.digests.iter().find(|(_, known)| *known == digest).unwrap().0
    }
}

/// Every window but that of a lost answer is longer than the retention, so what it guards must be carried forward.
fn configuration() -> String {
    format!(
        "
data_dir: data
wait: 25s
retention: {RETENTION}s
upstreams:
  plain: {{ url: 'http://127.0.0.1:1', timeout: 60s }}
  honouring: {{ url: 'http://127.0.0.1:2', timeout: 60s, honours_keys: true }}
issuers:
  ci: {{ key: issuer.pub, domain: build }}
approvers:
  oncall: {{ key: approver.pub }}
rules:
  - {{ name: free, match: {{ path: /free }}, then: allow }}
  - {{ name: once, match: {{ path: /once }}, then: allow, once: {ONCE}s }}
  - {{ name: approved, match: {{ path: /approved }}, then: hold, approvals: 1 }}
  - name: evidenced
    match: {{ path: /evidenced }}
    then: hold
    evidence: {{ min_roots: 1, max_age: {MAX_AGE}s, otherwise: block }}
  - {{ name: budgeted, match: {{ path: /budgeted }}, then: allow, budget: {{ max: {BUDGET}, per: {BUDGET_PER}s }} }}
  - {{ name: denied, match: {{ path: /denied }}, then: deny }}
"
    )
}

fn digest(config: &Config, action: Action) -> Digest {
    let (request, upstream) = (Call { action, key: None }.request(0), action.intent.upstream().into());
    let Reading::Call(call) = Protocol::Http.read(Caller::default(), upstream, request, config.limits.request) else {
        panic!("{action} is not read as a call")
    };
    action::Action::freeze(call.draft, &config.privacy, &Secret::derive("no credentials", &[0; 32])).digest()
}
