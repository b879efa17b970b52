//! `holdpoint scan`

mod file;
mod sarif;

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use file::{Checks, Problem};
use ignore::WalkBuilder;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::Serialize;

use super::{ConfigArg, note, say, say_json, terminal::count, visible, yes_or_no};
use crate::{
    action::secrets::{self, CREDENTIAL_FIELD, OPTIONAL},
    policy::content::Severity,
};

/// Check files for secrets, and against the project's policy
///
/// Runs the checks that the gate runs on calls. Folders are searched with their hidden files, but without `.git`, links
/// and what `.gitignore`, `.ignore` and `.holdpointignore` list. Without a configuration it looks only for secrets. No
/// secret's value is printed. The exit status is 1 if there is a violation, and 2 if something could not be read.
#[derive(clap::Args)]
pub struct Args {
    /// Files and folders
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The same as `--format json`
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// A further kind of secret to look for
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(OPTIONAL.into_iter().filter(|kind| *kind != CREDENTIAL_FIELD)))]
    find: Vec<String>,
    /// A kind of secret to pass over
    #[arg(long, value_name = "KIND", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(secrets::kinds()))]
    allow: Vec<String>,
    /// Also read what ignore files list
    #[arg(long)]
    no_ignore: bool,
    /// Fail on soft concerns too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_if_any()?;
    let project = config.as_ref().and_then(|config| config.every_rule().project());
    let checks = Checks { project, find: &args.find, allow: &args.allow };
    let (files, mut report) = args.walk();

    // It draws on standard error, and only if that is a terminal.
    let bar = ProgressBar::new(files.len() as u64);
    let results: Vec<_> = files.par_iter().map(|path| checks.file(path)).inspect(|_| bar.inc(1)).collect();
    bar.finish_and_clear();
    for (path, result) in files.iter().zip(results) {
        match result {
            Ok((bytes, problems)) => {
                (report.files, report.bytes) = (report.files + 1, report.bytes + bytes);
                report.findings.extend(problems);
            }
            Err(error) => report.unread(format!("{}: {error}", path.display())),
        }
    }

    match if args.json { Format::Json } else { args.format } {
        Format::Text => report.print()?,
        Format::Json => say_json(&report)?,
        Format::Sarif => say_json(&sarif::log(&report))?,
    }
    report.unreadable.iter().for_each(|why| note(format_args!("cannot read {}", visible(why))));
    ensure!(
        report.unreadable.is_empty(),
        "the scan is not complete: {} could not be read",
        count(report.unreadable.len(), "path")
    );
    Ok(yes_or_no(report.count(Severity::Violation) == 0 && (!args.strict || report.findings.is_empty())))
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// SARIF 2.1.0, for code scanning services
    Sarif,
}

#[derive(Default, Serialize)]
struct Report {
    files: usize,
    bytes: u64,
    findings: Vec<Problem>,
    unreadable: Vec<String>,
}

impl Args {
    /// The files in order, and a report of what could not be listed.
    fn walk(&self) -> (Vec<PathBuf>, Report) {
        let mut walk = WalkBuilder::from_iter(&self.paths);
        walk.standard_filters(!self.no_ignore).hidden(false).require_git(false);
        walk.filter_entry(|entry| entry.file_name() != ".git");
        if !self.no_ignore {
            walk.add_custom_ignore_filename(".holdpointignore");
        }
        let (mut files, mut report) = (Vec::new(), Report::default());
        for entry in walk.build() {
            match entry {
                // A pipe is read only if it is named, as `/dev/stdin` may be.
                Ok(entry)
                    if entry
                        .file_type()
                        .is_some_and(|it| it.is_file() || (entry.depth() == 0 && !entry.path().is_dir())) =>
                {
                    files.push(entry.path().strip_prefix(".").unwrap_or(entry.path()).to_owned());
                }
                Ok(_) => {}
                Err(error) => report.unread(error.to_string()),
            }
        }
        files.sort();
        files.dedup();
        (files, report)
    }
}

impl Report {
    fn unread(&mut self, why: String) {
        self.unreadable.push(secrets::redact(&why).into());
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|problem| problem.severity == severity).count()
    }

    fn print(&self) -> anyhow::Result<()> {
        for Problem { path, line, column, severity, message, .. } in &self.findings {
            let place = line.zip(*column).map_or(String::new(), |(line, column)| format!(":{line}:{column}"));
            let severity = if *severity == Severity::Violation { "violation" } else { "concern" };
            say(visible(&format!("{path}{place}: {severity}: {message}")))?;
        }
        let (violations, concerns) = (self.count(Severity::Violation), self.count(Severity::Concern));
        let (files, size) = (count(self.files, "file"), bytesize::ByteSize(self.bytes));
        say(format_args!("{} and {} in {files} ({size}).", count(violations, "violation"), count(concerns, "concern")))
    }
}
