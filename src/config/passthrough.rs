//! `passthrough`: the hosts that the forward proxy tunnels to, unjudged.

use std::net::SocketAddr;

use super::{
    Endpoint, Problem,
    endpoint::{normal_host, split_port},
    yaml::At,
};
use crate::{action::excerpt, policy::Pattern};

#[derive(Default)]
pub struct Passthrough(Vec<Entry>);

impl Passthrough {
    pub fn allows(&self, endpoint: &Endpoint) -> bool {
        self.on_port(endpoint.port).any(|host| host.matches(&endpoint.host))
    }

    /// Whether an entry is this very address. No glob is, and no name but `localhost`.
    pub fn spells_out(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let mut hosts = self.on_port(address.port()).map(Pattern::as_str);
        hosts.any(|host| host.parse() == Ok(ip) || (host == "localhost" && ip.is_loopback()))
    }

    /// The hosts that are listed without a glob, and with this port or `*` after them.
    pub fn names_with_port(&self, port: u16) -> impl Iterator<Item = Endpoint> {
        let entries = self.0.iter().filter(move |entry| entry.ports.is_empty() || entry.ports == [port]);
        let hosts = entries.map(|entry| entry.host.as_str()).filter(|host| !host.contains('*'));
        hosts.map(move |host| Endpoint { host: host.into(), port })
    }

    #[cfg(test)]
    pub fn parse(entries: &[&str]) -> Result<Self, String> {
        entries.iter().map(|text| Entry::parse(text)).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn check(entries: &[At<String>]) -> Result<Self, Problem> {
        let checked = entries.iter().map(|text| Entry::parse(text).map_err(|why| text.problem(why)));
        checked.collect::<Result<_, _>>().map(Self)
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = &Pattern> {
        let fits = move |entry: &&Entry| entry.ports.is_empty() || entry.ports.contains(&port);
        self.0.iter().filter(fits).map(|entry| &entry.host)
    }
}

struct Entry {
    host: Pattern,
    /// Empty for any.
    ports: Vec<u16>,
}

impl Entry {
    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || {
            let examples = "`example.com`, `'*.example.com'`, `example.com:22` or `'localhost:*'`";
            let quoted = if text.contains(['@', '?']) { "this".into() } else { excerpt(text) };
            format!("{quoted} is not a host: write one such as {examples}, without scheme or path")
        };
        let (host, port) = split_port(text.trim());
        let ports = match port {
            None => vec![80, 443],
            Some("*") => Vec::new(),
            Some(port) => vec![port.parse().ok().filter(|port| *port != 0).ok_or_else(malformed)?],
        };
        let host = if host.contains('*') {
            // `10.*` would match the name 10.example.com too.
            if host != "*" && host.ends_with('*') {
                return Err(format!("{} fits names in anyone's domain: end it in a domain", excerpt(text)));
            }
            normal_host(&host.replace('*', "x")).map(|_| host.trim_end_matches('.').to_ascii_lowercase())
        } else {
            normal_host(host)
        };
        Ok(Self { host: Pattern::name(&host.ok_or_else(malformed)?)?, ports })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_take_globs_and_ports() {
        let list = Passthrough::parse(&["Example.com.", "*.npmjs.org", "git.test:22", "db.test:*", "[::1]:5"]).unwrap();
        let allows = |text| list.allows(&Endpoint::parse(text, None).unwrap());
        for yes in ["example.com:443", "example.com:80", "a.b.npmjs.org:443", "git.test:22", "db.test:9", "[::1]:5"] {
            assert!(allows(yes), "{yes}");
        }
        for no in ["example.com:22", "a.example.com:443", "npmjs.org:443", "evilnpmjs.org:443", "git.test:443"] {
            assert!(!allows(no), "{no}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in ["https://example.com", "example.com/v1", ".example.com", "10.*", "10.0.0.0/8", "a:b", "127.1", ""]
        {
            assert!(Passthrough::parse(&[text]).is_err(), "{text}");
        }
    }
}
