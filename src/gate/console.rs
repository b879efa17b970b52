//! What the console needs of the gate: passkeys, and cases without the cost of judging them all afresh.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Declined, Gate};
use crate::{
    action::{Digest, Id, Secret},
    authority::{Approver, Assertion, Enrolment, Passkey, PasskeyError},
    evidence::Envelope,
    ledger::{
        Error,
        record::{Call, Case, Enrolled},
    },
};

/// A passkey as operators see it.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct PasskeyView {
    pub id: Digest,
    pub approver: String,
    /// Absent while the key that enrolled it is no approver's. It then signs nothing.
    pub enrolment: Option<Enrolment>,
}

impl Gate {
    pub fn now(&self) -> Timestamp {
        self.ledger.now()
    }

    pub fn admin_url(&self) -> &str {
        self.admin_url.get().map_or("", String::as_str)
    }

    /// The same at every replica, and after a restart.
    pub fn secret_for(&self, purpose: &str) -> Secret {
        self.ledger.identity().secret().for_purpose(purpose)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.ledger.changes()
    }

    /// As last recorded, in no order.
    pub fn open_cases(&self) -> Vec<Arc<Case>> {
        self.ledger.open_cases()
    }

    /// Newest first.
    pub fn closed_cases(&self, limit: usize) -> Result<Vec<Arc<Case>>, Error> {
        self.ledger
            .recently_closed()
            .into_iter()
            .take(limit)
            .filter_map(|id| self.ledger.case(id).transpose())
            .collect()
    }

    pub fn action_of(&self, case: &Case) -> Result<Option<String>, Error> {
        self.ledger.action_of(case)
    }

    /// A case as last recorded, and the call that was sent for it.
    pub fn case_on_file(&self, id: Id) -> Result<(Arc<Case>, Option<Call>), Declined> {
        let case = self.ledger.case(id)?.ok_or_else(|| Declined::NotFound(format!("case {id}")))?;
        Ok((case, self.ledger.sent_for(id)?))
    }

    pub fn passkeys(&self) -> Vec<PasskeyView> {
        self.ledger.passkeys().iter().filter(|it| !it.removed).map(|it| self.passkey_view(it)).collect()
    }

    pub async fn enrol(&self, envelope: Envelope) -> Result<PasskeyView, Declined> {
        let passkey = Passkey::verify(&envelope, &self.loaded().config.trust.approvers).map_err(unsigned)?;
        // An assertion names its passkey by the credential's id alone.
        let has_id = |it: &Enrolment| it.credential.id == passkey.enrolment.credential.id;
        if let Some(other) = self.passkeys().iter().find(|it| it.enrolment.as_ref().is_some_and(has_id)) {
            return Err(Declined::Inapplicable(format!("this passkey is `{}`'s already", other.approver)));
        }
        let (id, approver) = (passkey.id(), passkey.approver.name);
        let new = Enrolled { id, approver, enrolment: envelope, counter: 0, removed: false, carried: false };
        let position = self.ledger.turn().await?.change_passkey(id, |known| match known {
            None => Ok(new.clone()),
            Some(known) if known.removed => {
                Err(Declined::Inapplicable("this passkey was removed: make another".into()))
            }
            Some(known) => Err(Declined::Inapplicable(format!("this passkey is `{}`'s already", known.approver))),
        })?;
        tracing::info!(passkey = %id, approver = new.approver, "enrolled a passkey");
        self.ledger.durable(position).await?;
        Ok(self.passkey_view(&new))
    }

    pub async fn remove_passkey(&self, id: Digest) -> Result<(), Declined> {
        let position = self.ledger.turn().await?.change_passkey(id, |known| {
            let known = known.filter(|it| !it.removed).ok_or_else(|| Declined::NotFound(format!("passkey {id}")))?;
            Ok::<_, Declined>(Enrolled { removed: true, ..known.clone() })
        })?;
        tracing::info!(passkey = %id, "removed a passkey");
        Ok(self.ledger.durable(position).await?)
    }

    /// The approver whose passkey has signed `statement` at `origin`, and the enrolment that says so.
    pub async fn asserted(
        &self,
        assertion: &Assertion,
        statement: &str,
        origin: &str,
    ) -> Result<(Approver, Envelope), Declined> {
        let (loaded, on_file) = (self.loaded(), self.ledger.passkeys());
        let unknown = || Declined::Unsigned("this passkey is not enrolled by any of today's approvers".into());
        let (passkey, envelope) = (on_file.into_iter().filter(|it| !it.removed))
            .filter_map(|it| Some((Passkey::verify(&it.enrolment, &loaded.config.trust.approvers).ok()?, it.enrolment)))
            .find(|(passkey, _)| passkey.enrolment.credential.id == assertion.credential)
            .ok_or_else(unknown)?;
        self.ledger.turn().await?.change_passkey(passkey.id(), |known| {
            let known = known.filter(|it| !it.removed).ok_or_else(unknown)?;
            let counter = passkey.check(assertion, statement, origin, known.counter).map_err(unsigned)?;
            Ok::<_, Declined>(Enrolled { counter, ..known.clone() })
        })?;
        Ok((passkey.approver, envelope))
    }

    fn passkey_view(&self, enrolled: &Enrolled) -> PasskeyView {
        let passkey = Passkey::verify(&enrolled.enrolment, &self.loaded().config.trust.approvers).ok();
        let approver = passkey.as_ref().map_or(&enrolled.approver, |it| &it.approver.name).clone();
        PasskeyView { id: enrolled.id, approver, enrolment: passkey.map(|it| it.enrolment) }
    }
}

fn unsigned(why: PasskeyError) -> Declined {
    Declined::Unsigned(why.to_string())
}
