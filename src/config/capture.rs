//! The `capture` section.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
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
