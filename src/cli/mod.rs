//! The command line. Each command is a file with an `Args`, whose doc comment is its manual, and a `run`.

mod admin_token;
mod agents;
mod approve;
mod args;
mod assess;
mod attack;
mod attest;
mod audit;
mod ca;
mod capture;
mod cases;
mod check;
pub mod client;
mod completions;
mod console;
mod demo;
mod disk;
mod doctor;
mod explain;
mod files;
mod grant;
mod hook;
mod init;
mod inject;
mod keygen;
mod ledger;
mod local_gate;
mod man;
mod mcp;
mod notify;
mod operator;
mod order;
mod passkey;
mod pause;
mod reconcile;
mod reject;
mod replay;
mod resolve;
mod resume;
mod revoke;
mod run;
mod scan;
mod scorecard;
mod serve;
mod sheet;
mod simulate;
mod start;
mod stop;
mod terminal;
mod test;
mod token;
mod tools;
mod watch;

use std::process::ExitCode;

pub use args::{ConfigArg, JsonArg, KeyArg};
use clap::Parser;
pub use inject::Manifests;
pub use local_gate::{LocalGate, set_for_agent};
pub use terminal::{note, say, say_json, visible};
pub use token::TokenArg;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let command = Hook::try_parse().map_or_else(|_| Cli::parse().command, |Hook::Hook(args)| Command::Hook(args));
    let ran = match command {
        Command::Demo(args) => demo::run(args),
        Command::Init(args) => init::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Check(args) => check::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Start(args) => start::run(args),
        Command::Stop(args) => stop::run(args),
        Command::Mcp(args) => mcp::run(args),
        Command::KeepServer => mcp::keep_server(),
        Command::Hook(args) => hook::run(args),
        Command::Run(args) => run::run(args),
        Command::Ca(args) => ca::run(args),
        Command::Inject(args) => inject::run(args),
        Command::Capture(args) => capture::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Test(args) => test::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Keygen(args) => keygen::run(args),
        Command::Attest(args) => attest::run(args),
        Command::AdminToken(args) => admin_token::run(args),
        Command::Console(args) => console::run(args),
        Command::Passkey(args) => passkey::run(args),
        Command::Cases(args) => cases::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Reject(args) => reject::run(args),
        Command::Resolve(args) => resolve::run(args),
        Command::Grant(args) => grant::run(*args),
        Command::Revoke(args) => revoke::run(args),
        Command::Notify(args) => notify::run(args),
        Command::Pause(args) => pause::run(args),
        Command::Resume(args) => resume::run(args),
        Command::Tools(args) => tools::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Ledger(args) => ledger::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Assess(args) => assess::run(args),
        Command::Reconcile(args) => reconcile::run(args),
        Command::Attack(args) => attack::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    };
    ran.unwrap_or_else(|error| {
        if error.is::<terminal::Closed>() {
            // What a shell reports for a program that SIGPIPE ended.
            return ExitCode::from(141);
        }
        note(format_args!("error: {}", format!("{error:#}").lines().map(visible).collect::<Vec<_>>().join("\n  ")));
        ExitCode::from(if error.is::<operator::Declined>() { 1 } else { 2 })
    })
}

/// The exit status for a command's answer.
pub fn yes_or_no(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Holds an AI agent's risky tool calls until evidence or a person clears them, then sends each exactly once.
///
/// Holdpoint is a proxy between an agent and its HTTP APIs and MCP servers. The rules in holdpoint.yaml allow, deny or
/// hold each call. Start with `holdpoint init`; `holdpoint help COMMAND` describes each command.
#[derive(Parser)]
#[command(name = "holdpoint", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 yes, 1 no (blocked, failed, tampered), 2 a usage or configuration error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// A hook runs before each of an agent's tools, and building all the other commands would take a tenth of its time.
#[derive(Parser)]
enum Hook {
    Hook(hook::Args),
}

#[derive(clap::Subcommand)]
enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Doctor(doctor::Args),
    Watch(watch::Args),
    Check(check::Args),
    Serve(serve::Args),
    Start(start::Args),
    Stop(stop::Args),
    Mcp(mcp::Args),
    #[command(name = crate::upstream::stdio::KEEP, hide = true)]
    KeepServer,
    Hook(hook::Args),
    Run(run::Args),
    Ca(ca::Args),
    Inject(inject::Args),
    Capture(capture::Args),
    Explain(explain::Args),
    Test(test::Args),
    Simulate(simulate::Args),
    Scan(scan::Args),
    Keygen(keygen::Args),
    Attest(attest::Args),
    AdminToken(admin_token::Args),
    Console(console::Args),
    Passkey(passkey::Args),
    Cases(cases::Args),
    Approve(approve::Args),
    Reject(reject::Args),
    Resolve(resolve::Args),
    Grant(Box<grant::Args>),
    Revoke(revoke::Args),
    Notify(notify::Args),
    Pause(pause::Args),
    Resume(resume::Args),
    Tools(tools::Args),
    Audit(audit::Args),
    Ledger(ledger::Args),
    Replay(replay::Args),
    Assess(assess::Args),
    Reconcile(reconcile::Args),
    Attack(attack::Args),
    Completions(completions::Args),
    Man(man::Args),
}
