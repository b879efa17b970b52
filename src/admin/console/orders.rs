//! Orders and resumptions, signed by a passkey or by a fresh sign-in. Either signs the hash of one statement, once.

use axum::{
    Extension, Json,
    extract::{State, rejection::JsonRejection},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Console, Shared, Visitor, slips::random};
use crate::{
    action::{Digest, Id},
    admin::json_body,
    authority::{Assertion, Order, Resumption, SignedOrder, challenge},
    gate::Declined,
    proxy::ApiError,
};

/// What a button asks for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Wish {
    /// Its reason and its time are still to be filled in.
    Order(Order),
    Resume {
        pause: Id,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asking {
    wish: Wish,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Answering {
    slip: String,
    assertion: Assertion,
}

/// What a person signs. Its deed is read from the very text, so that no forged slip can pair it with another.
pub(super) struct Statement {
    pub text: String,
    deed: Deed,
}

enum Deed {
    Order(Order),
    Resume(Resumption),
}

/// How a visitor can sign.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Means {
    Passkey,
    Provider,
    None,
}

impl Console {
    pub(super) fn means(&self, visitor: &Visitor) -> Means {
        match visitor {
            Visitor::Member(member) if member.may_approve(&self.gate.loaded().config) => Means::Provider,
            _ if self.credentials().is_empty() => Means::None,
            _ => Means::Passkey,
        }
    }

    /// The ids of the passkeys that work at this site.
    fn credentials(&self) -> Vec<String> {
        let (rp_id, passkeys) = (self.site().rp_id, self.gate.passkeys());
        let all = passkeys.into_iter().filter_map(|it| Some(it.enrolment?.credential));
        all.filter(|it| it.rp_id == rp_id).map(|it| it.id).collect()
    }
}

impl Means {
    pub fn button(self, class: &str, label: &str, wish: &Value) -> Markup {
        html! { button type="button" class=(class) data-wish=(wish) disabled[self == Self::None] { (label) } }
    }

    /// `command` does the same at a terminal.
    pub fn hint(self, command: &str) -> Markup {
        html! {
            p.quiet.small { @match self {
                Self::Passkey => { "You confirm with your passkey." }
                Self::Provider => { "You confirm by signing in again." }
                Self::None => {
                    "Signing in only lets you look. " a href="/console/passkeys" { "Enrol a passkey" }
                    ", or run " code { (command) }
                }
            } }
        }
    }
}

pub(super) async fn begin(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    body: Result<Json<Asking>, JsonRejection>,
) -> Result<Response, ApiError> {
    let (Asking { wish, reason }, signed_at) = (json_body(body)?, console.gate.now());
    let (kind, payload, page) = match wish {
        Wish::Order(order) => {
            let reason = Some(reason.trim().to_owned()).filter(|it| !it.is_empty());
            let order = Order { reason, signed_at, ..order };
            order.check(signed_at).map_err(|why| Declined::Inapplicable(why.to_string()))?;
            (Order::PAYLOAD_TYPE, json!(order), format!("/console/cases/{}", order.case))
        }
        Wish::Resume { pause } => {
            (Resumption::PAYLOAD_TYPE, json!(Resumption { pause, signed_at }), "/console/pauses".into())
        }
    };
    let statement = json!({ "payloadType": kind, "payload": payload, "nonce": random() }).to_string();
    if console.means(&visitor) == Means::Provider {
        let (cookie, redirect) = console.send_to_provider(&page, Some(&statement)).await?;
        let slip = console.confirmations.issue(&statement);
        return Ok((cookie, Json(json!({ "slip": slip, "redirect": redirect }))).into_response());
    }
    let allowed: Vec<_> = console.credentials().iter().map(|id| json!({ "type": "public-key", "id": id })).collect();
    let options = json!({
        "challenge": challenge(&statement), "rpId": console.site().rp_id, "allowCredentials": allowed,
        "userVerification": "required", "timeout": 110_000,
    });
    Ok(Json(json!({ "slip": console.challenges.issue(&statement), "options": options })).into_response())
}

pub(super) async fn finish(
    State(console): Shared,
    body: Result<Json<Answering>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    let Answering { slip, assertion } = json_body(body)?;
    let statement = Statement::read(console.challenges.take(&slip).await?, console.challenges.lifetime, &console)?;
    if !console.credentials().contains(&assertion.credential) {
        let why = "this passkey is not enrolled for this site by any of today's approvers";
        return Err(Declined::Unsigned(why.into()).into());
    }
    let (approver, enrolment) = console.gate.asserted(&assertion, &statement.text, &console.site().origin).await?;
    let proof = json!({ "assertion": assertion, "enrolment": enrolment });
    statement.carry_out(&console, approver.name, approver.key.id(), proof).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Statement {
    /// `text` is what a slip held, if the slip was good.
    pub fn read(text: Option<String>, lifetime: SignedDuration, console: &Console) -> Result<Self, Declined> {
        let parse = |text: String| {
            let mut json: Value = serde_json::from_str(&text).ok()?;
            let payload = json.get_mut("payload")?.take();
            let deed = match json["payloadType"].as_str()? {
                Order::PAYLOAD_TYPE => Deed::Order(serde_json::from_value(payload).ok()?),
                Resumption::PAYLOAD_TYPE => Deed::Resume(serde_json::from_value(payload).ok()?),
                _ => return None,
            };
            Some(Self { text, deed })
        };
        let is_fresh = |it: &Self| console.gate.now().duration_since(it.signed_at()).abs() < lifetime;
        let stale = || format!("its challenge has been used, or is over {} minutes old", lifetime.as_mins());
        text.and_then(parse).filter(is_fresh).ok_or_else(|| Declined::Unsigned(stale()))
    }

    pub fn signed_at(&self) -> Timestamp {
        match &self.deed {
            Deed::Order(order) => order.signed_at,
            Deed::Resume(resumption) => resumption.signed_at,
        }
    }

    /// Those whose approval its case asks for.
    pub fn groups(&self, console: &Console) -> Result<Vec<String>, Declined> {
        let Deed::Order(order) = &self.deed else { return Ok(Vec::new()) };
        Ok(console.gate.case_on_file(order.case)?.0.ruling.groups().flatten().map(Into::into).collect())
    }

    /// `proof` shows that `approver` has signed the text, and is journaled with it.
    pub async fn carry_out(
        self,
        console: &Console,
        approver: String,
        key: Digest,
        mut proof: Value,
    ) -> Result<(), Declined> {
        proof["statement"] = self.text.into();
        match self.deed {
            Deed::Order(order) => {
                order.check(console.gate.now()).map_err(|why| Declined::Unsigned(why.to_string()))?;
                console.gate.carry_out(SignedOrder { order, approver, key }, &proof).await.map(drop)
            }
            Deed::Resume(it) => console.gate.resume_as(it.pause, Some(approver), Some(&proof)).await.map(drop),
        }
    }
}
