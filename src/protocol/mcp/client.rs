//! How Holdpoint introduces itself where it is the client.

use serde_json::{Value, json};

/// The version that it speaks to a server without sessions.
pub const STATELESS: &str = "2026-07-28";

/// The `_meta` of each request in that version.
pub fn meta() -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": identity(),
    })
}

/// The `params` of `initialize`, for any other server.
pub fn greeting() -> Value {
    json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity() })
}

fn identity() -> Value {
    json!({ "name": "holdpoint", "version": env!("CARGO_PKG_VERSION") })
}
