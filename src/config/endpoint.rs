//! A host and a port, in one spelling.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use http::Uri;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// A lower-case name without a final dot, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Reads `host:port`, or `host` if there is a `default` port.
    pub fn parse(authority: &str, default: Option<u16>) -> Option<Self> {
        let (host, port) = split_port(authority);
        let port = match port {
            Some(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().ok(),
            Some(_) => None,
            None => default,
        };
        Some(Self { host: normal_host(host)?, port: port.filter(|port| *port != 0)? })
    }

    pub fn of_url(url: &Uri) -> Option<Self> {
        let default = match url.scheme_str()? {
            "http" => 80,
            "https" => 443,
            _ => return None,
        };
        Self::parse(url.authority()?.as_str(), Some(default))
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Whether the host itself, with no look-up, means this machine.
    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }

    /// Whether a `Host` header or a server name in TLS means this endpoint. Either may lack the port.
    pub fn is_named(&self, authority: &str) -> bool {
        Self::parse(authority, Some(self.port)).as_ref() == Some(self)
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(super) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

pub(super) fn normal_host(host: &str) -> Option<String> {
    if let Some(bracketed) = host.strip_prefix('[') {
        return Some(bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_canonical().to_string());
    }
    let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // Resolvers take `127.1`, `0x7f000001` and `0177.0.0.1` for addresses, and not all for the same one.
    let last = host.rsplit('.').next()?;
    let numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    let plain = if numeric { host.parse::<IpAddr>().is_ok() } else { host.split('.').all(is_label) };
    (plain && host.len() <= 253).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_one_spelling() {
        for (sent, normal) in [
            ("API.Example.COM.:443", "api.example.com:443"),
            ("example.com", "example.com:80"),
            ("[::FFFF:127.0.0.1]:1", "127.0.0.1:1"),
            ("[0:0::1]", "[::1]:80"),
        ] {
            assert_eq!(Endpoint::parse(sent, Some(80)).unwrap().to_string(), normal);
        }
    }

    #[test]
    fn odd_numbers_and_malformed_hosts_are_refused() {
        let odd =
            "127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.01 0 1.2.3.0x4 a..b u@a.com a%2eb ::1 [::1%lo] a:0 a:+1";
        for sent in odd.split(' ').chain(["", "a:", "a:65536", "a b"]) {
            assert_eq!(Endpoint::parse(sent, Some(80)), None, "{sent}");
        }
    }
}
