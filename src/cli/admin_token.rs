//! `holdpoint admin-token`

use std::process::ExitCode;

use anyhow::Context;

use super::{ConfigArg, say};
use crate::{admin::Addresses, config::read_text};

/// Print the token of the operator API
///
/// For a gate in a container without a shell: run this in it, and use --admin from outside with the token in
/// $HOLDPOINT_ADMIN_TOKEN. The token shows held calls and can stop the gate, but releases nothing without a key.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.config.data_dir()?.join(Addresses::TOKEN_FILE);
    let token = read_text(&path);
    say(token.with_context(|| format!("cannot read {}, which a gate writes as it starts", path.display()))?.trim())?;
    Ok(ExitCode::SUCCESS)
}
