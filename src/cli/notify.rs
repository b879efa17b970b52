//! `holdpoint notify`

use std::{process::ExitCode, sync::Arc};

use anyhow::{bail, ensure};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use super::{ConfigArg, JsonArg, say, say_json, visible, yes_or_no};
use crate::{
    action::Id,
    collect::notify::{Message, deliver},
    config::{no_such, notify::Event},
    ledger::record::{Notice, NoticeName},
};

/// Try the notifiers
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a test notice
    ///
    /// It goes from this process, once, whatever the notifier's filters, so the gate need not run. The exit status is 1
    /// if a notifier did not take it.
    Test {
        /// The notifier to try [default: all]
        name: Option<String>,
        #[command(flatten)]
        config: ConfigArg,
        #[command(flatten)]
        output: JsonArg,
    },
}

pub fn run(Args { command: Command::Test { name, config, output } }: Args) -> anyhow::Result<ExitCode> {
    let config = config.load()?;
    ensure!(!config.notifiers.is_empty(), "no notifier is configured: add one under `notify`");
    if let Some(name) = name.as_deref().filter(|name| !config.notifiers.contains_key(*name)) {
        bail!(no_such("notifier", name, config.notifiers.keys().map(|it| &**it)));
    }
    let chosen = config.notifiers.values().filter(|it| name.as_deref().is_none_or(|name| *it.name == *name));
    let notices = [Arc::new(Notice {
        name: NoticeName { event: Event::Test, about: Id::random(), at: Timestamp::now() },
        case: None,
        upstream: "holdpoint".into(),
        summary: "notify test".into(),
        rules: Vec::new(),
        detail: "This notifier works.".into(),
    })];
    let own = || format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config.admin);
    let message = Message { notices: &notices, unlisted: 0, base: &config.public_url.clone().unwrap_or_else(own) };
    let tries = chosen.map(async |notifier| (&notifier.name, deliver(notifier, &message).await.err()));
    let results = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(join_all(tries));
    for (name, failure) in &results {
        let cause = failure.as_ref().map(|why| &why.cause);
        match cause {
            _ if output.json => say_json(&json!({ "notifier": name, "delivered": cause.is_none(), "cause": cause }))?,
            None => say(visible(&format!("{name}: delivered")))?,
            Some(cause) => say(visible(&format!("{name}: not delivered: {cause}")))?,
        }
    }
    Ok(yes_or_no(results.iter().all(|(_, failure)| failure.is_none())))
}
