//! The gate's own addresses and names.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem,
    yaml::{At, Optional},
};
use crate::action::excerpt;

/// An IP address and a port. Port 0 picks a free one.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct Address(SocketAddr);

pub(super) struct Listeners {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub hosts: Vec<String>,
    /// Every fixed port, with the key that takes it.
    taken: Vec<(SocketAddr, String)>,
}

impl Listeners {
    pub fn new(listen: &Optional<Address>, admin: &Optional<Address>, hosts: &[At<String>]) -> Result<Self, Problem> {
        let local = |port| Address((Ipv4Addr::LOCALHOST, port).into());
        let mut listeners = Self {
            listen: listen.or(local(8470)).0,
            admin: admin.or(local(8471)).0,
            hosts: hosts.iter().map(host_name).collect::<Result<_, _>>()?,
            taken: Vec::new(),
        };
        let both = [(listen, listeners.listen, "listen"), (admin, listeners.admin, "admin")];
        // Defaults go first, so that a clash is blamed on a line of the file.
        listeners
            .taken
            .extend(both.iter().filter(|(given, ..)| given.is_none()).map(|(_, at, key)| (*at, (*key).into())));
        for (given, _, key) in both {
            listeners.add(given, key)?;
        }
        Ok(listeners)
    }

    pub fn add(&mut self, address: &Optional<Address>, key: &str) -> Result<Option<SocketAddr>, Problem> {
        let Some(address) = &**address else { return Ok(None) };
        self.take(&address.with(address.0), key)?;
        Ok(Some(address.0))
    }

    pub fn take(&mut self, address: &At<SocketAddr>, key: &str) -> Result<(), Problem> {
        let (ip, port) = (address.ip(), address.port());
        let overlaps = |other: IpAddr| other == ip || other.is_unspecified() || ip.is_unspecified();
        if let Some(owner) = self.owner(port, overlaps) {
            return address.refuse(format!("port {port} is taken by `{owner}`: give each listener its own"));
        }
        self.taken.extend((port != 0).then(|| (address.value, key.into())));
        Ok(())
    }

    /// The key of the listener that a connection to this host and port would reach, as far as the file shows.
    pub fn reached_by(&self, host: &str, port: u16) -> Option<&str> {
        let name = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        self.owner(port, |own| match name.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
            Ok(ip) => ip == own || (is_local(ip) && own.is_unspecified()) || (ip.is_unspecified() && is_local(own)),
            Err(_) => self.hosts.contains(&name) || (name.rsplit('.').next() == Some("localhost") && is_local(own)),
        })
    }

    fn owner(&self, port: u16, fits: impl Fn(IpAddr) -> bool) -> Option<&str> {
        self.taken.iter().find(|(own, _)| own.port() == port && fits(own.ip())).map(|(_, key)| key.as_str())
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.replacen("localhost:", "127.0.0.1:", 1).parse().map(Self).map_err(|_| {
            let port = text.rsplit(':').next().and_then(|port| port.parse::<u16>().ok()).unwrap_or(8470);
            let text = excerpt(&text);
            format!("{text} is not an IP address and port: write `127.0.0.1:{port}`, or `0.0.0.0:{port}` for every interface")
        })
    }
}

fn host_name(name: &At<String>) -> Result<String, Problem> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        let name_only = "write one such as `gate.example.com`, without scheme, port or `*`";
        return name.refuse(format!("{} is not a host name: {name_only}", excerpt(name)));
    }
    Ok(name.trim_end_matches('.').to_ascii_lowercase())
}
