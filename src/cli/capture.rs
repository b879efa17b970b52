//! `holdpoint capture`

use std::{
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, ensure};
use clap::value_parser;

use super::say;
use crate::{
    config::{Capture, read_text},
    proxy::{Network, Redirection},
};

/// Make the gate the only way out of a pod's network
///
/// Redirects all outgoing TCP to the port under `capture` in the gate's configuration, and drops all else but DNS. The
/// gate's own traffic, loopback and incoming connections are left alone. Run it before the agent starts, with `nft` and
/// the capability NET_ADMIN. A second run replaces the rules of the first.
#[derive(clap::Args)]
pub struct Args {
    /// The user that the gate runs as, and nothing else does. It cannot be root
    #[arg(long, default_value_t = 8470, value_parser = value_parser!(u32).range(1..))]
    uid: u32,
    /// The gate's `capture.port`
    #[arg(long, default_value_t = Capture::PORT, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// An address or range to which DNS may go; repeat it for more [default: those in /etc/resolv.conf]
    #[arg(long, value_name = "IP[/BITS]")]
    resolver: Vec<Network>,
    /// Also capture connections to this port of the pod itself, where an upstream listens; repeat it for more
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    local_port: Vec<u16>,
    /// Go ahead in the machine's own network, and so capture every program on it
    #[arg(long)]
    whole_machine: bool,
    /// Print the rules, and change nothing
    #[arg(long)]
    print: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut resolvers = args.resolver;
    if resolvers.is_empty() {
        let text = read_text("/etc/resolv.conf".as_ref()).context("cannot read /etc/resolv.conf; give --resolver")?;
        resolvers = Network::nameservers(&text);
    }
    let rules = Redirection { uid: args.uid, port: args.port, resolvers, local_ports: args.local_port };
    if args.print {
        say(&rules)?;
        return Ok(ExitCode::SUCCESS);
    }
    // The kernel shows this setting in its first network namespace only.
    ensure!(
        args.whole_machine || !Path::new("/proc/sys/net/core/netdev_max_backlog").exists(),
        "this is the machine's own network, as in a pod with hostNetwork; --whole-machine would capture all of it"
    );
    install(&rules)?;
    say(format_args!("Outgoing TCP now goes to port {}, except that of uid {}.", rules.port, rules.uid))?;
    Ok(ExitCode::SUCCESS)
}

fn install(rules: &Redirection) -> anyhow::Result<()> {
    // As an argument, since a pipe that is cut short would leave `nft` a script that only deletes the table.
    let ran = Command::new("nft").arg(rules.to_string()).output();
    let ran = ran.context("cannot run `nft`, which is in the package nftables and in the image's `capture` target")?;
    let said = String::from_utf8_lossy(&ran.stderr);
    let said = said.lines().next().unwrap_or_default();
    ensure!(ran.status.success(), "`nft` changed nothing; it needs NET_ADMIN and a kernel with nftables: {said}");
    Ok(())
}
