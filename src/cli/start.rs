//! `holdpoint start`

use std::process::ExitCode;

use super::{
    ConfigArg,
    local_gate::{self, LocalGate},
    say, visible,
};

/// Run the gate in the background, unless it is running
///
/// `hook`, `mcp`, `run` and `doctor` do this by themselves. The gate outlives the terminal, logs to gate.log in
/// data_dir, and runs until `holdpoint stop`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[arg(long, hide = true)]
    launch: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.launch {
        local_gate::launch(&args.config)?;
    } else {
        let LocalGate { addresses, data_dir } = LocalGate::find_or_start(&args.config, LocalGate::PATIENCE)?;
        args.config.load().iter().for_each(super::check::show_notes);
        let (pid, listen, data_dir) = (addresses.pid, addresses.listen, visible(&data_dir.to_string_lossy()));
        say(format_args!("The gate on {data_dir} is running at {listen}, as process {pid}."))?;
    }
    Ok(ExitCode::SUCCESS)
}
