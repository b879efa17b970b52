//! Reaching the running gate's operator API.

use std::{env, path::PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header, request};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    ConfigArg,
    client::{Client, TlsArg},
    files::read,
    note, visible,
};
use crate::{
    action::{Id, excerpt},
    admin::Addresses,
    authority::Pause,
    config::Config,
    gate::{CaseView, ToolView},
    ledger::record::Pin,
};

/// Which gate to talk to.
#[derive(clap::Args)]
#[command(next_help_heading = "Finding the gate")]
pub struct GateArg {
    #[command(flatten)]
    pub config: ConfigArg,
    /// The admin listener of a gate elsewhere; its token is $HOLDPOINT_ADMIN_TOKEN or in --token-file
    #[arg(long, value_name = "URL")]
    admin: Option<String>,
    /// A copy of that gate's admin.token
    #[arg(long, value_name = "FILE", requires = "admin")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsArg,
}

pub struct Operator {
    client: Client,
    bearer: HeaderValue,
}

/// An error that is a plain no, such as the gate's to an order. The command exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Declined(pub String);

impl GateArg {
    /// For endpoints that need no token: the listener at `url`, or else the gate as `connect` finds it.
    pub fn connect_or(&self, url: Option<&str>) -> anyhow::Result<Operator> {
        url.map_or_else(|| self.connect(), |url| Operator::new(Client::new(url, &self.tls)?, ""))
    }

    /// The gate's configuration, if it is at hand. It may not load yet, as when it names a mandate still to be made.
    pub fn local_config(&self) -> Option<Config> {
        self.config.existing().ok().filter(|_| self.admin.is_none())?;
        let unchecked = |why: &anyhow::Error| note(visible(&format!("No name or key is checked, since: {why:#}")));
        self.config.load().inspect_err(unchecked).ok()
    }

    /// `None` for a gate elsewhere.
    pub fn local_data_dir(&self) -> anyhow::Result<Option<PathBuf>> {
        self.admin.is_none().then(|| self.config.data_dir()).transpose()
    }

    pub fn connect(&self) -> anyhow::Result<Operator> {
        let (url, token) = match (&self.admin, &self.token_file) {
            (Some(url), Some(file)) => {
                let token = read(file)?;
                ensure!(
                    !token.trim().is_empty(),
                    "{} is empty: copy admin.token from the gate's data_dir",
                    file.display()
                );
                (url.clone(), token)
            }
            (Some(url), None) => {
                let token = env::var("HOLDPOINT_ADMIN_TOKEN").ok().filter(|token| !token.trim().is_empty());
                (url.clone(), token.context("--admin needs the gate's token: $HOLDPOINT_ADMIN_TOKEN or --token-file")?)
            }
            (None, _) => {
                let data_dir = self.config.data_dir()?;
                let Some(addresses) = Addresses::of_live_gate(&data_dir)? else {
                    bail!("no gate is running on {}: `holdpoint serve` starts one", data_dir.display());
                };
                (addresses.control, read(&data_dir.join(Addresses::TOKEN_FILE))?)
            }
        };
        Operator::new(Client::new(&url, &self.tls)?, &token)
    }
}

impl Operator {
    pub fn new(client: Client, token: &str) -> anyhow::Result<Self> {
        let bearer = format!("Bearer {}", token.trim()).try_into().context("the token must be one line of text")?;
        Ok(Self { client, bearer })
    }

    /// The open cases; with `all`, then those that ended lately.
    pub fn cases(&self, all: bool) -> anyhow::Result<Vec<CaseView>> {
        self.ask(Request::get(format!("/v1/cases?all={all}")), Bytes::new())
    }

    pub fn passkeys(&self) -> anyhow::Result<Vec<crate::gate::PasskeyView>> {
        self.ask(Request::get("/v1/passkeys"), Bytes::new())
    }

    pub fn pauses(&self) -> anyhow::Result<Vec<Pause>> {
        self.ask(Request::get("/v1/pauses"), Bytes::new())
    }

    /// The pinned tools; with `held`, only those that have changed.
    pub fn tools(&self, held: bool) -> anyhow::Result<Vec<Pin>> {
        self.ask(Request::get(format!("/v1/tools?held={held}")), Bytes::new())
    }

    pub fn tool(&self, upstream: &str, name: &str) -> anyhow::Result<ToolView> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.append_pair("upstream", upstream).append_pair("name", name).finish();
        self.ask(Request::get(format!("/v1/tool?{query}")), Bytes::new())
    }

    pub fn case(&self, id: Id) -> anyhow::Result<CaseView> {
        let case: CaseView = self.ask(Request::get(format!("/v1/cases/{id}")), Bytes::new())?;
        ensure!(case.id == id, "asked for case {id}, the gate answered with case {}", case.id);
        Ok(case)
    }

    /// The one case whose id begins with `prefix`.
    pub fn find(&self, prefix: &str) -> anyhow::Result<CaseView> {
        let prefix = prefix.trim().to_ascii_lowercase();
        ensure!(!prefix.is_empty(), "the case id is empty: is a variable unset?");
        if let Ok(id) = prefix.parse() {
            return self.case(id);
        }
        let mut ids: Vec<_> = self.cases(true)?.iter().map(|case| case.id).collect();
        ids.retain(|id| id.to_string().starts_with(&prefix));
        ids.sort();
        ids.dedup();
        match ids[..] {
            [id] => self.case(id),
            [] => bail!(Declined(format!("there is no case {}: `holdpoint cases` lists them", excerpt(&prefix)))),
            [a, b, ..] => bail!("{} ids begin with `{prefix}`, such as {a} and {b}: give more digits", ids.len()),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.ask(Request::get(path), Bytes::new())
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl serde::Serialize) -> anyhow::Result<T> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        self.ask(request, serde_json::to_vec(body)?.into())
    }

    /// For a route that takes nothing and gives nothing.
    pub fn tell(&self, path: &str) -> anyhow::Result<()> {
        let status = self
            .client
            .send(Request::post(path).header(header::AUTHORIZATION, &self.bearer).body(Bytes::new())?)?
            .status();
        ensure!(status.is_success(), "the gate answered {status}");
        Ok(())
    }

    fn ask<T: DeserializeOwned>(&self, request: request::Builder, body: Bytes) -> anyhow::Result<T> {
        const WRONG_PLACE: &str = "this is not a gate's operator API, which is on the `admin` listener";
        let response = self.client.send(request.header(header::AUTHORIZATION, &self.bearer).body(body)?)?;
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(response.body()).context(WRONG_PLACE);
        }
        let answer = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
        // Only the agents' listener gives a code.
        match (status, answer["message"].as_str().filter(|_| answer["error"]["code"].is_null())) {
            (_, None) => bail!("{WRONG_PLACE} ({status})"),
            (StatusCode::UNAUTHORIZED, _) => bail!("the gate refused the token: it is in admin.token in its data_dir"),
            (StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::CONFLICT, Some(why)) => {
                bail!(Declined(format!("the gate declined: {why}")))
            }
            (_, Some(why)) => bail!("the gate answered {status}: {why}"),
        }
    }
}
