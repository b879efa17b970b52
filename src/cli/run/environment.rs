//! The variables that send a program through the gate.

use std::{collections::BTreeSet, env, ffi::OsStr, path, process::Command};

use anyhow::Context;
use percent_encoding::utf8_percent_encode;

use crate::{
    cli::{LocalGate, args::PASSPHRASE, set_for_agent},
    config::{Config, Endpoint, read_text},
    ledger::Identity,
    policy::UNRESERVED,
    proxy::Authority,
};

/// Returns what the user should know about variables that were overridden.
pub fn set(
    command: &mut Command,
    config: &Config,
    gate: &LocalGate,
    token: Option<String>,
) -> anyhow::Result<Vec<String>> {
    let login = token.map(|token| format!("caller:{}@", utf8_percent_encode(&token, UNRESERVED))).unwrap_or_default();
    let proxy = gate.addresses.listen.replacen("://", &format!("://{login}"), 1);
    let (bundle, mut notes) = (write_bundle(gate)?, Vec::new());
    let inherited = ["no_proxy", "NO_PROXY"].map(|name| env::var(name).unwrap_or_default()).join(",");
    let (kept, dropped) = bypasses(&inherited, config.endpoints.keys().any(Endpoint::is_loopback));
    if !dropped.is_empty() {
        notes.push(format!("NO_PROXY is ignored for {dropped}; `passthrough` lets a host through unjudged."));
    }
    if PROXIES.iter().any(|name| env::var(name).is_ok_and(|other| !other.is_empty() && other != proxy)) {
        notes.push("The proxy that was set is not used: the gate connects to hosts directly.".into());
    }
    let kept = Some(OsStr::new(&kept)).filter(|kept| !kept.is_empty());
    // Before a push that outgrows its buffer, git sends a trial request, which a rule would hold apart from the push.
    let settings = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse::<u16>().ok()).unwrap_or(0);
    let git = [
        (format!("GIT_CONFIG_KEY_{settings}"), "http.postBuffer".into()),
        (format!("GIT_CONFIG_VALUE_{settings}"), config.limits.request.body.to_string()),
        ("GIT_CONFIG_COUNT".into(), (u32::from(settings) + 1).to_string()),
    ];
    let variables = (PROXIES.map(|name| (name, Some(proxy.as_ref()))).into_iter())
        .chain(BUNDLES.map(|name| (name, Some(bundle.as_os_str()))))
        .chain(git.iter().map(|(name, value)| (name.as_str(), Some(value.as_ref()))))
        .chain([("no_proxy", kept), ("NO_PROXY", kept), ("NODE_USE_ENV_PROXY", Some("1".as_ref()))]);
    set_for_agent(command, variables);
    // Not by `set_for_agent`, which would hand their values down in another variable.
    for name in config.secret_variables.iter().map(String::as_str).chain([PASSPHRASE, "HOLDPOINT_ADMIN_TOKEN"]) {
        command.env_remove(name);
    }
    Ok(notes)
}

const PROXIES: [&str; 6] = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const BUNDLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
];

/// Splits an inherited `NO_PROXY` into the entries that stay and those that would lead around the gate.
fn bypasses(inherited: &str, upstream_on_loopback: bool) -> (String, String) {
    let entries: BTreeSet<_> = inherited.split([',', ' ']).filter(|entry| !entry.is_empty()).collect();
    let harmless = |entry: &&str| {
        !upstream_on_loopback
            && (*entry == "::1" || Endpoint::parse(entry, Some(80)).is_some_and(|it| it.is_loopback()))
    };
    let (kept, dropped): (Vec<_>, Vec<_>) = entries.into_iter().partition(harmless);
    (kept.join(","), dropped.join(", "))
}

/// The local authority with all that were trusted before.
fn write_bundle(gate: &LocalGate) -> anyhow::Result<path::PathBuf> {
    let before = BUNDLES.iter().filter_map(env::var_os).filter_map(|file| read_text(file.as_ref()).ok());
    let text = Authority::open(&gate.data_dir)?.bundle(before);
    // Named for its contents, since runs that trust different roots may overlap.
    let name = format!("ca-bundle-{}.pem", &blake3::hash(text.as_bytes()).to_hex()[..12]);
    let path = path::absolute(gate.data_dir.join(name))?;
    if read_text(&path).ok().as_ref() != Some(&text) {
        Identity::write_private(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
