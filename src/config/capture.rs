//! The `capture` section.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Source,
    listeners::Listeners,
    yaml::{At, Optional},
};

#[derive(Clone, PartialEq)]
pub struct Capture {
    pub port: u16,
    /// Where the gate writes the certificates that the agent is to trust.
    pub ca_bundle: Option<PathBuf>,
}

impl Capture {
    pub const PORT: u16 = 8472;
    /// Where the kernel sends a connection that it redirects on its way out.
    pub const ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Capture")]
pub(super) struct Section {
    /// The port on loopback that `holdpoint capture` redirects to. Default: 8472.
    #[serde(default)]
    port: Optional<u16>,
    /// A file to write at each start, with the local authority's certificate and the system's roots.
    #[serde(default)]
    ca_bundle: Optional<String>,
    /// The one of `callers` whose connections these are.
    #[serde(default)]
    pub caller: Optional<String>,
}

pub(super) fn check(
    section: &At<Section>,
    has_callers: bool,
    listeners: &mut Listeners,
    source: &Source,
) -> Result<Capture, Problem> {
    match &*section.caller {
        None if has_callers => {
            return section.refuse("a captured connection shows no token: say whose it is, with `caller: NAME`");
        }
        Some(caller) if !has_callers => {
            return caller.refuse("there are no `callers`: add this one, or remove the key");
        }
        _ => {}
    }
    let port = (*section.port).clone().unwrap_or_else(|| section.with(Capture::PORT));
    for ip in Capture::ADDRESSES {
        listeners.take(&port.with((ip, *port).into()), "capture")?;
    }
    Ok(Capture { port: *port, ca_bundle: section.ca_bundle.as_ref().map(|file| source.resolve(file)).transpose()? })
}
