//! Tool pinning: learning definitions from lists, and what approvers see of a change and say to it.
//!
//! `passing.rs` reads the lists that agents ask for, and `fetch.rs` asks for one around a held call.

mod fetch;
mod passing;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};

use super::{Declined, Gate, Loaded};
use crate::{
    action::{Caller, Digest, Draft, Id, excerpt},
    authority::{Acceptance, SignedAcceptance},
    evidence::Envelope,
    ledger::{Error, Sighting, Turn, Written, record::Pin},
    protocol::{Code, Refusal, tools::Page},
};

/// One tool as operators see it.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ToolView {
    #[serde(flatten)]
    pub pin: Pin,
    /// Each definition, as the very text whose hash is its digest.
    #[schemars(with = "BTreeMap<String, String>")]
    pub texts: BTreeMap<Digest, String>,
}

impl Gate {
    /// The pinned tools; with `held`, only those that have changed.
    pub fn tools(&self, held: bool) -> Vec<Pin> {
        let loaded = self.loaded();
        let pinning = loaded.config.upstreams.values().filter(|upstream| upstream.pin_tools);
        pinning.flat_map(|upstream| self.ledger.pins(&upstream.name, held)).collect()
    }

    pub fn tool(&self, upstream: &str, tool: &str) -> Result<ToolView, Declined> {
        let missing = || Declined::NotFound(format!("pinned tool {} on {}", excerpt(tool), excerpt(upstream)));
        let pin = self.ledger.pin(upstream, tool).ok_or_else(missing)?;
        Ok(ToolView { texts: self.ledger.definitions(&pin)?, pin })
    }

    /// Carries out an approver's answer to a change.
    pub async fn accept(&self, envelope: &Envelope) -> Result<ToolView, Declined> {
        let signed = SignedAcceptance::verify(envelope, &self.loaded().config.trust.approvers, self.ledger.now());
        let signed = signed.map_err(|why| Declined::Unsigned(why.to_string()))?;
        let (Acceptance { upstream, tool, old, new, pinned, .. }, approver) =
            (signed.acceptance.clone(), signed.approver.clone());
        let shown = pinned.iter().all(|digest| old.contains(digest) || new.contains(digest));
        if !shown || !(1..=Pin::MAX_PINNED).contains(&pinned.len()) {
            let limit = Pin::MAX_PINNED;
            return Err(Declined::Inapplicable(format!("a tool is pinned to 1 to {limit} of its own definitions")));
        }
        let position = self.ledger.turn().await?.accept(signed, envelope).map_err(|error| match error {
            Error::Conflict => Declined::Inapplicable("that is not the change that the tool has now".into()),
            error => error.into(),
        })?;
        self.ledger.durable(position).await?;
        tracing::info!(upstream, tool, approver, "an approver released a changed tool");
        self.review_due().await;
        self.tool(&upstream, &tool)
    }

    /// The change that holds the tool of this call.
    pub(super) fn tool_change(&self, loaded: &Loaded, call: &Draft) -> Option<Id> {
        self.ledger.tool_change(&call.upstream, call.tool()?).filter(|_| loaded.pins(&call.upstream))
    }

    pub(super) fn gauge_tools(&self) {
        self.metrics.changed_tools.reset();
        for upstream in self.loaded().config.upstreams.values().filter(|upstream| upstream.pin_tools) {
            self.metrics.tool_pins.with_label_values(&[&*upstream.name, "changed"]);
            let held = self.ledger.pins(&upstream.name, true).len();
            self.metrics.changed_tools.with_label_values(&[&*upstream.name]).set(held as i64);
        }
    }

    /// Ready once every definition on the page is on disk. The error is why the page must not be used.
    async fn learn(&self, upstream: &Arc<str>, caller: &Caller, page: &Page) -> Result<(), String> {
        let last = self.sight(&self.ledger.turn().await.map_err(unrecorded)?, upstream, caller, page)?;
        OptionFuture::from(last.map(|written| self.ledger.durable(written)))
            .await
            .transpose()
            .map(drop)
            .map_err(unrecorded)
    }

    /// Gives the latest record that the page rests on.
    fn sight(
        &self,
        turn: &Turn<'_>,
        upstream: &Arc<str>,
        caller: &Caller,
        page: &Page,
    ) -> Result<Option<Written>, String> {
        let mut last = None;
        for (tool, text) in &page.tools {
            let full = || format!("the upstream has {} pinned tools, which is the limit", Pin::MAX_PER_UPSTREAM);
            let (sighting, position) =
                turn.sight(upstream, caller, (tool, text)).map_err(unrecorded)?.ok_or_else(full)?;
            last = last.max(Some(position));
            let event = match sighting {
                Sighting::Known => continue,
                Sighting::First => "pinned",
                Sighting::Changed => {
                    let upstream = &**upstream;
                    tracing::warn!(upstream, tool, "a tool's definition has changed; `holdpoint tools` shows how");
                    "changed"
                }
            };
            self.metrics.tool_pins.with_label_values(&[upstream, event]).inc();
        }
        Ok(last)
    }

    fn unreadable_list(&self, upstream: &str, cause: &str) -> Box<Refusal> {
        self.metrics.tool_pins.with_label_values(&[upstream, "unreadable"]).inc();
        tracing::warn!(upstream, cause, "cannot pin a list of tools; `pin_tools: false` passes it unchecked");
        // The cause may quote the server, which must not reach the model this way.
        let cause =
            format!("The list of tools from `{upstream}` cannot be pinned, so it is withheld; the log says why.");
        Refusal::new(Code::UpstreamUnreachable, cause)
    }
}

impl Loaded {
    pub(super) fn pins(&self, upstream: &str) -> bool {
        self.route(upstream).is_some_and(|route| route.upstream.pin_tools)
    }
}

fn unrecorded(error: Error) -> String {
    tracing::error!(%error, "cannot record a tool's definition");
    "Holdpoint cannot use its ledger".into()
}
