//! The nftables rules that leave the gate as the only way out of a network namespace.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::action::excerpt;

/// Displays as a script for `nft`, which runs it as one transaction.
pub struct Redirection {
    /// The gate's. Its traffic is left alone.
    pub uid: u32,
    pub port: u16,
    pub resolvers: Vec<Network>,
    /// Ports of the namespace itself whose connections are captured too.
    pub local_ports: Vec<u16>,
}

/// An address, or a range of them.
#[derive(Clone)]
pub struct Network {
    address: IpAddr,
    bits: u8,
}

impl fmt::Display for Redirection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { uid, port, resolvers, local_ports } = self;
        let dns = resolvers.iter().map(|Network { address, bits }| {
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            format!("\n    {family} daddr {address}/{bits} meta l4proto {{ tcp, udp }} th dport 53 accept")
        });
        let local = local_ports.iter().map(|local| format!("\n    tcp dport {local} redirect to :{port}"));
        let (dns, local) = (dns.collect::<String>(), local.collect::<String>());
        write!(
            f,
            "\
# Declared first, so that the first run has something to delete.
table inet holdpoint
delete table inet holdpoint
table inet holdpoint {{
  # Ahead of other tables' translations, at -100, since the first one stands.
  chain capture {{
    type nat hook output priority -110; policy accept;
    meta skuid {uid} accept{dns}{local}
    oif lo accept
    meta l4proto tcp redirect to :{port}
  }}
  # By this the gate finds out whether it has the right uid.
  chain direct {{
    type filter hook output priority 0; policy accept;
    oif lo tcp dport {port} meta skuid != {uid} ct status & dnat == 0 reject with tcp reset
  }}
  # After routing, when a redirected packet is on loopback.
  chain leave {{
    type filter hook postrouting priority 0; policy drop;
    oif lo accept
    meta skuid {uid} accept{dns}
    icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld-listener-report, mld2-listener-report }} accept
    # A new connection must not pass for an old one with the same ports.
    tcp flags & (syn | ack) == syn drop
    # Answers to what came in, such as probes.
    ct direction reply accept
    meta skuid != {uid} drop
    # The last packets of the gate's connections, whose sockets are closed and so have no owner.
    meta l4proto tcp ct state established accept
  }}
}}"
        )
    }
}

impl Network {
    /// The servers that a `resolv.conf` names. Like resolvers, this skips a line that it cannot read.
    pub fn nameservers(text: &str) -> Vec<Self> {
        let named = |line: &str| {
            let mut words = line.split_whitespace();
            let address = words.next().filter(|key| *key == "nameserver").and(words.next())?;
            // After `%` comes the interface of a link-local address.
            address.split(['%', '#', ';']).next()?.parse::<IpAddr>().ok().map(Self::from)
        };
        text.lines().filter_map(named).collect()
    }
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        let address = address.to_canonical();
        Self { address, bits: if address.is_ipv4() { 32 } else { 128 } }
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (address, bits) = text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
        let read = || {
            let single = Self::from(address.parse::<IpAddr>().ok()?);
            let bits = bits.map_or(Some(single.bits), |bits| bits.parse().ok())?;
            (bits <= single.bits).then_some(Self { bits, ..single })
        };
        read().ok_or_else(|| format!("{} is no address or range, such as 10.96.0.10 or fd00::/64", excerpt(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nameserver_lines_name_resolvers() {
        let text = "# nameserver 192.0.2.1\r\nsearch nameserver\r\nnameserver\t192.0.2.2 # near\r\n\r\n\
                    nameserver fe80::1%eth0\nnameserver dns.example\nnameserver 192.0.2.0/24\nnameserver";
        let found: Vec<_> = Network::nameservers(text).iter().map(|it| format!("{}/{}", it.address, it.bits)).collect();
        assert_eq!(found, ["192.0.2.2/32", "fe80::1/128"]);
    }
}
