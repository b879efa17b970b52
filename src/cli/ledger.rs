//! `holdpoint ledger`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use serde_json::json;

use super::{ConfigArg, JsonArg, say, say_json, visible};
use crate::ledger::transfer::{self, Place};

/// Back up or restore the ledger, or move it into PostgreSQL
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Copy the journal and the gate's keys to a new folder
    ///
    /// The gate may be running, and the ledger may be embedded or in PostgreSQL. The copy is verified. It holds private
    /// keys, so only its owner can read it.
    Backup(FolderArgs),
    /// Make a backup the configured ledger, which must be empty
    ///
    /// Calls made since the backup are forgotten, so their retries would run again. Every effect is therefore paused
    /// until `holdpoint resume`.
    Restore(FolderArgs),
    /// Move the ledger in data_dir into PostgreSQL
    ///
    /// Stop the gate and set `ledger.postgres` first. Nothing is lost: keys, stored answers, cases and budgets go on.
    /// It also puts back, from a replica's copy, records that the database has lost.
    Migrate(Common),
}

#[derive(clap::Args)]
struct FolderArgs {
    /// The backup's folder
    folder: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(Args { command }: Args) -> anyhow::Result<ExitCode> {
    let (Command::Backup(FolderArgs { common, .. })
    | Command::Restore(FolderArgs { common, .. })
    | Command::Migrate(common)) = &command;
    let config = common.config.load()?;
    let place = Place { data_dir: &config.data_dir, postgres: config.postgres.as_deref() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (value, text) = match &command {
        Command::Backup(FolderArgs { folder, .. }) => {
            let summary = runtime.block_on(transfer::backup(place, folder))?;
            let text = format!("Backed up {} records to {}.", summary.records, folder.display());
            (json!({ "journal": summary }), text)
        }
        Command::Restore(FolderArgs { folder, .. }) => {
            let (summary, pause) = runtime.block_on(transfer::restore(folder, place))?;
            let text = format!(
                "Restored {} records, which end at about {:.0}. Later calls are forgotten, and their retries would run \
                 again. So every effect is paused: start the gate, check with your upstreams, then run `holdpoint resume`.",
                summary.records, summary.checkpoint.at
            );
            (json!({ "journal": summary, "pause": pause }), text)
        }
        Command::Migrate(_) => {
            let postgres =
                place.postgres.context("the configuration names no database: set `ledger.postgres` first")?;
            let records = runtime.block_on(transfer::migrate(place.data_dir, postgres))?;
            (json!({ "records": records }), format!("Added {records} records to PostgreSQL. Replicas can start now."))
        }
    };
    if common.output.json { say_json(&value) } else { say(visible(&text)) }?;
    Ok(ExitCode::SUCCESS)
}
