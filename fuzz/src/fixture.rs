//! What the targets share. It is the same in every run, so that a saved input fails again.

use std::{fs, path::PathBuf, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use holdpoint::{
    action::{Action, Caller, Draft, Secret},
    config::{Config, Error},
    evidence::SigningKey,
    protocol::{Bounds, Protocol, Reading},
};
use http::Request;
use jiff::Timestamp;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const BOUNDS: Bounds = Bounds { body: 64 << 10, json_depth: 32 };

pub static KEY: LazyLock<SigningKey> = LazyLock::new(|| {
    let der = [const_hex::decode("302e020100300506032b657004220420").unwrap(), vec![7; 32]].concat();
    let label = "PRIVATE KEY";
    let pem = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der));
    SigningKey::from_pem(&pem, None).unwrap()
});

/// Nothing ever dials these addresses.
pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = r#"
upstreams:
  stripe: { url: "http://127.0.0.1:9" }
  stripe-mcp: { url: "http://127.0.0.1:9/mcp", protocol: mcp }
approvers: { me: { key: key.pub } }
inhibitor: { url: "http://127.0.0.1:9/v1", model: any }
collectors: { scan: { url: "http://127.0.0.1:9/scan", domain: security } }
include: [shell, stripe, { pack: stripe, upstream: stripe-mcp }]
rules:
  - { name: large, match: { upstream: stripe, method: POST }, when: "int(args.amount) > 100", then: deny }
"#;
    load(text).unwrap_or_else(|error| panic!("{error}"))
});

/// A place in this process's own folder. libFuzzer runs no destructor, so that lies in `target`.
pub fn scratch(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let parent = concat!(env!("CARGO_MANIFEST_DIR"), "/target/scratch");
        fs::create_dir_all(parent).unwrap();
        let folder = tempfile::tempdir_in(parent).unwrap().keep();
        fs::write(folder.join("key.pub"), KEY.public().to_pem()).unwrap();
        folder
    });
    FOLDER.join(name)
}

/// This reads the files that `text` names.
pub fn load(text: &str) -> Result<Config, Error> {
    let path = scratch("holdpoint.yaml");
    fs::write(&path, text).unwrap();
    Config::load(&path)
}

pub fn read(protocol: Protocol, request: Request<bytes::Bytes>) -> Reading {
    let upstream = if protocol == Protocol::Mcp { "stripe-mcp" } else { "stripe" };
    protocol.read(Caller::default(), upstream.into(), request, BOUNDS)
}

pub fn tool_call(arguments: &serde_json::Value) -> Option<Draft> {
    let params = serde_json::json!({ "name": "deploy", "arguments": arguments });
    let body = serde_json::json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let request = Request::post("/").header("content-type", "application/json").body(body.to_string().into());
    if let Reading::Call(call) = read(Protocol::Mcp, request.unwrap()) { Some(call.draft) } else { None }
}

pub fn secret() -> Secret {
    Secret::derive("fuzzing", b"")
}

pub fn freeze(draft: Draft) -> Action {
    Action::freeze(draft, &CONFIG.privacy, &secret())
}

/// Answers without looking at any file.
/// Choices that follow from an input.
pub struct Dice(blake3::OutputReader);

impl Dice {
    pub fn of(input: &[u8]) -> Self {
        Self(blake3::Hasher::new().update(input).finalize_xof())
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let mut bytes = [0; 2];
        self.0.fill(&mut bytes);
        usize::from(u16::from_le_bytes(bytes)) % limit
    }
}
