//! `holdpoint man`

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;

use super::{Cli, say};

/// Print the manual page, or write one for each command
#[derive(clap::Args)]
pub struct Args {
    /// Write holdpoint.1, holdpoint-serve.1 and the others into this folder, such as ~/.local/share/man/man1
    folder: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(folder) = args.folder {
        let written = fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
        written.with_context(|| format!("cannot write in {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command().disable_help_subcommand(true)).render(&mut page)?;
        say(String::from_utf8(page)?.trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}
