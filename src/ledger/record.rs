//! What the journal's records say. This is a stored format: `docs/journal.md` describes it.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use super::console::{Enrolled, Slip};
pub use super::grants::Granted;
use super::journal::{Attachment, Entry, Position, Time};
pub use super::notices::{Fate, Notice, NoticeName, Noticed, Outboxes};
pub use super::readback::{Expectation, Finding, Prior, ReadBack, Readings, Verification};
pub use super::{
    budgets::{Spend, Spending},
    execution::Attested,
    pauses::{Paused, Resumed},
    pins::{Definition, Listed, Pin},
};
use crate::{
    action::{Caller, Digest, Id},
    authority::{GrantId, SignedOrder, SignedRevocation},
    config::Mode,
    decision::{Approval, Collection, Nonce, Report},
    evidence::Receipt,
    policy::Ruling,
};

/// The names of attachments.
pub const ACTION: &str = "action";
pub const ANSWER: &str = "answer";
pub const SIGNED: &str = "signed";

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record<'a> {
    Decision(Decided<'a>),
    Call(Change<'a>),
    Case(Change<'a>),
    /// The call's answer reached its caller.
    Delivered(Mention),
    /// Someone who repeated the call was told that it might be a duplicate.
    Warned(Mention),
    Readback(ReadBack),
    Notifiers(Outboxes),
    Notice(Noticed),
    Pin(Box<Pin>),
    Receipts(Filed),
    Revocation(SignedRevocation),
    Grants(Granted),
    Spending(Spending),
    Pause(Paused),
    Resume(Resumed),
    Passkey(Enrolled),
    Slip(Slip),
    Configuration {
        digest: Digest,
    },
}

/// A decision that sent no effect and changed no case: a read, a refusal, a replay or a rehearsal.
#[derive(Serialize, Deserialize)]
pub struct Decided<'a> {
    pub caller: Cow<'a, str>,
    pub upstream: Cow<'a, str>,
    pub summary: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    pub mode: Mode,
    /// What the caller got in place of the upstream's answer: an error code, or `replay`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered: Option<Cow<'a, str>>,
    /// The case, or the earlier call that took precedence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<Id>,
    #[serde(flatten)]
    pub report: Option<Cow<'a, Report>>,
}

/// The whole new state of a call, of a case, or of both at once.
#[derive(Default, Serialize, Deserialize)]
pub struct Change<'a> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Cow<'a, Call>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<Cow<'a, Case>>,
    /// The `proceed` behind a dispatch without a case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Cow<'a, Report>>,
    /// Written again only so that an old segment can go.
    #[serde(default, skip_serializing_if = "is_false")]
    pub carried: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Mention {
    pub call: Id,
}

/// The receipts of one post, which become visible together.
#[derive(Default, Serialize, Deserialize)]
pub struct Filed {
    pub receipts: Vec<Arc<Receipt>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overflows: Vec<Overflow>,
    /// Receipts that retention has dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forgotten: Vec<Digest>,
}

/// A `fail` that was refused because its issuer had reached the limit for the subject.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overflow {
    pub subject: String,
    pub issuer: String,
    pub receipt: Digest,
}

/// One effect that was cleared for sending.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: Id,
    pub state: CallState,
    pub caller: Caller,
    pub upstream: Arc<str>,
    pub summary: String,
    pub digest: Digest,
    pub intents: Vec<Digest>,
    /// The key that went upstream, then that of a retry which was sent under it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// The first key's header, if it was in quotes. To most servers the bare spelling is another key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quoted_key: Option<String>,
    /// The gate made up the first key, for an upstream that honours keys.
    #[serde(default, skip_serializing_if = "is_false")]
    pub key_added: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub guarded: bool,
    /// It met a rule's hold, or continues a call that did.
    #[serde(default, skip_serializing_if = "is_false")]
    pub held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<Continuation>,
    /// Whom it was made for, if it was delegated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requesters: Vec<Caller>,
    /// Those that it rests on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<GrantId>,
    /// What it has spent, unless it is known not to have run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Nonce>,
    /// The state just before it was sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prior: Vec<Prior>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expects: Vec<Expectation>,
    /// The digest of the configuration that let it through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Digest>,
    /// For a held tool call, the definition that was listed just before it was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Listed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attests: Vec<Attested>,
    /// Its answer says that it did its work.
    #[serde(default, skip_serializing_if = "is_false")]
    pub succeeded: bool,
    /// When its outcome came, if `since` has moved on to the loss of its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_at: Option<Timestamp>,
    /// The rules that let it through, once its outcome is unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Arc<str>>,
    /// What it took from budgets, for as long as it may turn out not to have run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spends: Vec<Spend>,
    /// In a shared ledger, the replica that sends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Id>,
    pub sent_at: Timestamp,
    /// When it reached this state.
    pub since: Timestamp,
    /// Set once its answer has been lost, and false again if a later attempt brought it to its caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<bool>,
    /// Passes about its digest up to this time are spent; then the same before this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent_through: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent_before: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Stored>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Stored>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    Dispatching,
    Ran {
        /// Absent where a person resolved it, or a readback settled it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        /// For an `input_required` result, the digest of its `requestState`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        interim: Option<Digest>,
    },
    NotRun,
    Unknown {
        cause: String,
    },
}

/// Makes a call one leg of an MCP exchange.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Continuation {
    /// The call whose interim result it answers.
    pub of: Id,
    pub state: Digest,
    pub leg: Digest,
}

/// A held call, or one whose outcome a person must resolve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub id: Id,
    pub state: CaseState,
    pub caller: Caller,
    pub upstream: Arc<str>,
    pub summary: String,
    pub opened_at: Timestamp,
    /// When it reached this state.
    pub since: Timestamp,
    pub ruling: Ruling,
    /// The decision that brought it to this state.
    pub report: Report,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    #[serde(default, skip_serializing_if = "Collection::is_empty")]
    pub collection: Collection,
    /// The state when it opened, which never changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prior: Vec<Prior>,
    /// Its tool's definition when it opened, which never changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Listed>,
    /// The other state that was found at dispatch, which ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Prior>,
    /// The rejection or resolution that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<SignedOrder>,
    /// The call that was sent for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Stored>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaseState {
    Collecting,
    Escalated,
    Released,
    Done,
    Unknown,
    Blocked,
    Expired,
}

/// Where an attachment is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stored {
    /// Beside this very record, with this length. Reading the record turns it into `At`.
    Here(u32),
    At(Position),
}

impl Record<'static> {
    /// Reads a record that changes the ledger's state; `None` for one that only tells of something.
    pub fn stateful(entry: &Entry<'_>) -> Result<Option<Self>, serde_json::Error> {
        Self::parse(entry.kind, entry.record)
    }

    pub(super) fn parse(kind: &str, text: &str) -> Result<Option<Self>, serde_json::Error> {
        Ok(Some(match kind {
            "call" => Self::Call(serde_json::from_str(text)?),
            "case" => Self::Case(serde_json::from_str(text)?),
            "delivered" => Self::Delivered(serde_json::from_str(text)?),
            "warned" => Self::Warned(serde_json::from_str(text)?),
            "readback" => Self::Readback(serde_json::from_str(text)?),
            "notifiers" => Self::Notifiers(serde_json::from_str(text)?),
            "notice" => Self::Notice(serde_json::from_str(text)?),
            "pin" => Self::Pin(serde_json::from_str(text)?),
            "receipts" => Self::Receipts(serde_json::from_str(text)?),
            "grants" => Self::Grants(serde_json::from_str(text)?),
            "revocation" => Self::Revocation(serde_json::from_str(text)?),
            "spending" => Self::Spending(serde_json::from_str(text)?),
            "pause" => Self::Pause(serde_json::from_str(text)?),
            "passkey" => Self::Passkey(serde_json::from_str(text)?),
            "slip" => Self::Slip(serde_json::from_str(text)?),
            "resume" => Self::Resume(serde_json::from_str(text)?),
            "decision" | "configuration" => return Ok(None),
            // Skipping it could forget a call that a newer release sent.
            kind => return Err(serde::de::Error::custom(format!("the type `{kind}` is from a newer Holdpoint"))),
        }))
    }
}

impl Call {
    /// How long a lost answer stands in the way of a repeat.
    pub const LOST_FOR: Duration = Duration::from_secs(600);

    pub fn has_callers_key(&self) -> bool {
        self.keys.len() > usize::from(self.key_added)
    }

    /// Whether its answer is on disk before it is given.
    pub fn is_stored(&self) -> bool {
        self.guarded || self.has_callers_key()
    }

    pub fn ended_at(&self) -> Timestamp {
        self.answered_at.unwrap_or(self.since)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.state, CallState::Unknown { .. })
    }

    pub fn was_lost_recently(&self, time: &Time) -> bool {
        self.lost == Some(true) && (self.state == CallState::Dispatching || time.is_within(self.since, Self::LOST_FOR))
    }

    pub fn is_within_once(&self, time: &Time) -> bool {
        self.once.is_some_and(|once| time.is_within(self.since, once))
    }

    /// Makes the attachments of the record at `position` findable from later records.
    pub(super) fn anchor(&mut self, position: Position) {
        Stored::anchor(&mut self.action, ACTION, position);
        Stored::anchor(&mut self.answer, ANSWER, position);
    }
}

impl Case {
    pub const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

    /// Whether it waits for its conditions or for its caller.
    pub fn is_waiting(&self) -> bool {
        self.call.is_none() && matches!(self.state, CaseState::Collecting | CaseState::Escalated | CaseState::Released)
    }

    pub fn expires_at(&self) -> Timestamp {
        self.opened_at.checked_add(Self::LIFETIME).unwrap_or(Timestamp::MAX)
    }
}

impl CaseState {
    pub const OPEN: [Self; 4] = [Self::Collecting, Self::Escalated, Self::Released, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Collecting => "collecting",
            Self::Escalated => "escalated",
            Self::Released => "released",
            Self::Done => "done",
            Self::Unknown => "unknown",
            Self::Blocked => "blocked",
            Self::Expired => "expired",
        }
    }

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }
}

impl fmt::Display for CaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Stored {
    pub(super) fn here(attachment: Option<&Attachment<'_>>) -> Option<Self> {
        attachment.and_then(|attachment| attachment.json.len().try_into().ok()).map(Self::Here)
    }

    pub(super) fn anchor(stored: &mut Option<Self>, name: &str, record: Position) {
        if let Some(Self::Here(len)) = *stored {
            *stored = Some(Self::At(record.first_attachment(name, len)));
        }
    }

    pub(super) fn is_in(stored: Option<Self>, segment: u32) -> bool {
        matches!(stored, Some(Self::At(position)) if position.segment <= segment)
    }
}

pub fn within(start: Timestamp, span: Duration, now: Timestamp) -> bool {
    start.checked_add(span).map_or(true, |end| now < end)
}

pub(super) fn is_false(value: &bool) -> bool {
    !value
}
