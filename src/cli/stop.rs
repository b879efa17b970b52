//! `holdpoint stop`

use std::{process::ExitCode, thread};

use anyhow::Context;

use super::{
    ConfigArg,
    local_gate::{self, LocalGate},
    say,
};
use crate::admin::Addresses;

/// Stop the gate, if it is running
///
/// It finishes the sends that are under way and keeps held calls for the next start; this command waits for that. The
/// next `hook`, `mcp`, `run` or `doctor` starts it again.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(gate) = LocalGate::find(&args.config)? else {
        say("No gate is running.")?;
        return Ok(ExitCode::SUCCESS);
    };
    // No signal is sent, since the process id may be one from inside a container.
    let pid = gate.addresses.pid;
    gate.operator()?.tell("/v1/stop").with_context(|| format!("cannot stop the gate, which is process {pid}"))?;
    let replaced = || anyhow::Ok(Addresses::of_live_gate(&gate.data_dir)?.is_some_and(|live| live.pid != pid));
    while local_gate::is_in_use(&gate.data_dir)? && !replaced()? {
        thread::sleep(local_gate::POLL * 5);
    }
    say("The gate has stopped.")?;
    Ok(ExitCode::SUCCESS)
}
