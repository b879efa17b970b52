//! Reading the world for a call: probes, and the collectors that turn their answers into evidence.

mod challenge;
mod check_runs;
mod command;
mod findings;
pub mod github;
pub mod inhibitor;
mod jwks;
mod mcp;
pub mod notify;
pub mod oidc;
mod request;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
pub use challenge::Challenge;
pub use check_runs::Page as CheckRuns;
pub use findings::{Findings, Observation, Reader};
pub use jwks::fetch_keys;

use crate::{
    action::{Action, Draft},
    config::{Collector, Config, Job, Probe, probe::Way},
    policy::Response,
    upstream::Route,
};

/// The way to each upstream, by name.
pub type Routes = HashMap<Arc<str>, Arc<Route>>;

/// Why a probe has no answer. No text quotes a value from the call or from the answer, so agents may be told.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The same call will fail in the same way again.
    #[error("it cannot be asked about this call: {0}")]
    Unfit(String),
    #[error("it gave no answer within {}", humantime::format_duration(*.0))]
    TimedOut(std::time::Duration),
    #[error("its answer is over {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Failed(String),
}

/// Asks once. `input` is a program's standard input, and the JSON body of a POST or PUT that is configured with none.
/// Dropping the future ends the program, with everything that it started.
pub async fn probe(probe: &Probe, call: &Draft, input: Option<Bytes>, routes: &Routes) -> Result<Response, ProbeError> {
    let limit = probe.max_output;
    let answer = async {
        match &probe.way {
            Way::Command(command) => command::run(command, call, input.unwrap_or_default(), limit).await,
            Way::Http(request) => request::ask(request, call, input, routes, limit).await,
            Way::Tool(tool, request) => mcp::call(tool, request, call, routes, limit).await,
        }
    };
    tokio::time::timeout(probe.timeout, answer).await.map_err(|_| ProbeError::TimedOut(probe.timeout))?
}

/// Puts a challenge to a collector, once.
pub async fn ask(
    collector: &Collector,
    challenge: &Challenge,
    action: &Action,
    config: &Config,
    routes: &Routes,
    github: Option<&github::Client>,
) -> Findings {
    let asking = match (&collector.job, github) {
        (Job::GitHub(checks), Some(client)) => {
            return check_runs::ask(checks, action, &challenge.subjects, client).await;
        }
        (Job::GitHub(_), None) => return Findings::fault("GitHub is not configured"),
        (Job::Check(asking, _) | Job::Classify(asking), _) => asking,
    };
    if challenge.receipts.len() > config.limits.collected_receipts {
        return ProbeError::Unfit("there are more receipts than `limits.collected_receipts`".into()).into();
    }
    let response = match probe(asking, action, Some(challenge.text(action)), routes).await {
        Ok(response) => response,
        Err(error) => return error.into(),
    };
    let reader = Reader { collector, probe: asking, challenge, config, response };
    let read =
        if let Job::Check(_, pass) = &collector.job { reader.check(pass.as_ref(), action) } else { reader.classify() };
    read.unwrap_or_else(Findings::fault)
}
