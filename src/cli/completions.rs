//! `holdpoint completions`

use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, say};

/// Print a shell's completions for commands and options
///
/// For bash, add `source <(holdpoint completions bash)` to ~/.bashrc.
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator would offer hidden commands too.
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("holdpoint").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    // It would also panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "holdpoint", &mut script);
    say(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}
