//! Connections to hosts that are not upstreams, and the addresses that those may not have.

use std::{
    convert::Infallible,
    future::ready,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tower::{ServiceExt, service_fn};

use crate::{
    config::{Endpoint, Passthrough},
    protocol::{Code, Refusal},
    upstream::describe,
};

/// Looks the host up, and keeps the addresses that may be dialled.
pub(super) async fn resolve(
    target: &Endpoint,
    own: &[SocketAddr],
    passthrough: &Passthrough,
) -> Result<Vec<SocketAddr>, Box<Refusal>> {
    let found = look_up(target).await.map_err(|error| unreachable(target, &error))?.into_iter();
    let verdicts: Vec<_> = found.map(|address| check(address, own, passthrough).map(|()| address)).collect();
    let allowed: Vec<_> = verdicts.iter().flatten().copied().collect();
    match verdicts.into_iter().find_map(Result::err) {
        Some(why) if allowed.is_empty() => Err(Refusal::new(Code::Blocked, format!("{target} leads to {why}"))),
        _ => Ok(allowed),
    }
}

pub(super) async fn look_up(target: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    Ok(timeout(PATIENCE, lookup_host((&*target.host, target.port))).await??.collect())
}

/// Dials these very addresses, with no second look-up.
pub(super) async fn connect(target: &Endpoint, addresses: Vec<SocketAddr>) -> Result<TcpStream, Box<Refusal>> {
    let resolver = service_fn(move |_: Name| ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(PATIENCE));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let url = format!("http://resolved:{}", target.port).parse().map_err(|error| unreachable(target, &error))?;
    Ok(tcp.oneshot(url).await.map_err(|error| unreachable(target, &error))?.into_inner())
}

pub(super) fn unreachable(target: &Endpoint, error: &(dyn std::error::Error + 'static)) -> Box<Refusal> {
    Refusal::new(Code::UpstreamUnreachable, format!("{target} cannot be reached: {}.", describe(error)))
}

const PATIENCE: Duration = Duration::from_secs(10);

fn check(address: SocketAddr, own: &[SocketAddr], passthrough: &Passthrough) -> Result<(), String> {
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let ip = address.ip();
    // Only an address of this machine can be bound.
    let is_local = || ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok();
    let reaches = |own: &SocketAddr| own.ip().to_canonical() == ip || (own.ip().is_unspecified() && is_local());
    if ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
        Err(format!("{ip}, which is no host's address."))
    } else if own.iter().any(|own| own.port() == address.port() && reaches(own)) {
        Err("one of Holdpoint's own listeners.".into())
    } else if is_internal(ip) && !passthrough.spells_out(address) {
        Err(format!("a loopback, link-local or metadata address. {}", super::line_to_add(&address.to_string())))
    } else {
        Ok(())
    }
}

fn is_internal(ip: IpAddr) -> bool {
    /// The metadata services that are not link-local: Alibaba's, Azure's wire server, AWS's and Google's.
    const METADATA: [IpAddr; 4] = [
        IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
        IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
        IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
        IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    ];
    METADATA.contains(&ip)
        || match ip {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local() || ip.octets()[0] == 0,
            IpAddr::V6(ip) => match ip.segments() {
                // These carry an IPv4 address: the old compatible form, which `::1` fits too, and NAT64.
                [0, 0, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                    is_internal(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
                }
                _ => ip.is_unicast_link_local(),
            },
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(address: &str, own: &str, entries: &[&str]) -> bool {
        check(address.parse().unwrap(), &[own.parse().unwrap()], &Passthrough::parse(entries).unwrap()).is_ok()
    }

    #[test]
    fn internal_addresses_pass_only_when_spelled_out() {
        let hosts = "127.0.0.1 127.9.9.9 [::1] [::ffff:127.0.0.1] [::127.0.0.1] 0.0.0.1 169.254.169.254 [fe80::1] \
                     [::ffff:169.254.0.1] [64:ff9b::a9fe:a9fe] [fd00:ec2::254] 100.100.100.200";
        for address in hosts.split(' ').map(|host| format!("{host}:80")) {
            assert!(!passes(&address, "127.0.0.1:1", &["*:*", "127.0.0.1:81", "example.com"]), "{address}");
            assert!(passes(&address, "127.0.0.1:1", &[&address]), "{address}");
        }
        assert!(passes("[::1]:80", "127.0.0.1:1", &["localhost"]));
        assert!(!passes("169.254.0.1:80", "127.0.0.1:1", &["localhost"]));
        assert!(["192.0.2.1:80", "10.0.0.1:80", "[2001:db8::1]:80"].iter().all(|it| passes(it, "127.0.0.1:80", &[])));
    }

    #[test]
    fn own_listeners_and_unspecified_addresses_never_pass() {
        for (address, own) in [
            ("127.0.0.1:9", "127.0.0.1:9"),
            ("[::ffff:127.0.0.1]:9", "127.0.0.1:9"),
            ("127.0.0.2:9", "0.0.0.0:9"),
            ("127.0.0.1:9", "[::]:9"),
            ("192.0.2.1:9", "192.0.2.1:9"),
            ("0.0.0.0:9", "127.0.0.1:1"),
            ("[::]:9", "127.0.0.1:1"),
            ("[::ffff:0.0.0.0]:9", "127.0.0.1:1"),
        ] {
            assert!(!passes(address, own, &[address, "localhost:*"]), "{address}");
        }
    }
}
