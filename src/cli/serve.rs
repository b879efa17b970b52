//! `holdpoint serve`

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::ConfigArg;
use crate::{
    admin::Running,
    config::{Config, Mode, client_tls},
    ledger::Stream,
    telemetry::{LogFormat, start_logging, start_tracing},
};

/// Run the gate
///
/// Agents call http://LISTEN/UPSTREAM/PATH. The configuration is reloaded when it, or a key or certificate that it
/// names, changes, and on SIGHUP; a bad one leaves the old in force. SIGTERM or Ctrl-C finishes the sends that are under
/// way and keeps held calls for the next start. A second signal stops at once.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// How logs are written to standard error
    #[arg(long, env = "HOLDPOINT_LOG_FORMAT", default_value = "auto", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least level that is logged: error, warn, info or debug
    #[arg(long, env = "HOLDPOINT_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
    /// Send traces to this OpenTelemetry collector, as OTLP over HTTP
    #[arg(long, env = "HOLDPOINT_OTLP_ENDPOINT", hide_env_values = true, value_name = "URL")]
    otlp_endpoint: Option<String>,
    /// Copy the journal to standard output, for a log shipper
    #[arg(long, env = "HOLDPOINT_STREAM_JOURNAL", default_value = "off", value_name = "WHAT")]
    stream_journal: Streamed,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Streamed {
    Off,
    /// Without arguments, stored answers and signed envelopes
    Records,
    WithAttachments,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    start_logging(args.log_format, args.log_level);
    let trust = || client_tls(None).map(|builder| builder.with_no_client_auth());
    let _tracing =
        args.otlp_endpoint.filter(|url| !url.is_empty()).map(|url| start_tracing(&url, trust)).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(config, args.stream_journal));
    runtime.shutdown_background();
    served
}

async fn serve(config: Config, streamed: Streamed) -> anyhow::Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut told_to_stop = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    if config.mode == Mode::Shadow {
        tracing::warn!("shadow mode: every call is forwarded, whatever the rules say");
    }
    config.notes.iter().for_each(|note| tracing::warn!("{note}"));
    let data_dir = config.data_dir.clone();
    let running = Running::start(config)?;
    // Reading the rules and the journal leaves much garbage, which an idle gate would never give back.
    mimalloc::collect(true);
    let stream = || Stream::start(&data_dir, streamed == Streamed::WithAttachments);
    let _stream = (streamed != Streamed::Off).then(stream).transpose()?;
    let (gate, addresses) = (running.gate.clone(), &running.addresses);
    for (upstream, url) in &addresses.upstreams {
        tracing::info!(upstream = &**upstream, url, "serving");
    }
    tracing::info!(listen = addresses.listen, admin = addresses.admin, "ready");
    loop {
        tokio::select! {
            _ = hangup.recv() => {
                let gate = gate.clone();
                tokio::task::spawn_blocking(move || gate.reload()).await?;
            }
            () = told_to_stop() => break,
            () = gate.stopping().cancelled() => break,
        }
    }
    tokio::select! {
        () = running.stop() => tracing::info!("stopped"),
        () = told_to_stop() => {
            tracing::warn!("stopped at once; the outcome of unfinished sends will be unknown");
            gate.close();
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}
