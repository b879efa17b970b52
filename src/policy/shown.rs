//! What an expression gives, made fit for the journal.
//!
//! A credential can be cut, joined or recased on its way into a value, so looking for it there would miss some. The
//! expression is evaluated again with the credentials masked, and what comes out differently goes by a keyed hash.

use super::{Expression, Response, Scope};
use crate::action::Action;

impl Expression {
    /// Evaluates to what a receipt is about, outside a policy.
    pub fn subjects(&self, action: &Action, response: Option<&Response>) -> Result<Vec<String>, String> {
        let subjects = self.shown(action, |call| self.strings(&self.scope(call, response)?));
        subjects.map_err(|it| format!("its `subject` failed ({it})"))
    }

    /// The texts that `evaluate` makes of a call with this expression.
    pub fn shown(
        &self,
        action: &Action,
        evaluate: impl Fn(&Action) -> Result<Vec<String>, String>,
    ) -> Result<Vec<String>, String> {
        Ok(self.veiled(action, evaluate(action)?, evaluate))
    }

    /// [`Self::strings`], where `scope` is of `action`.
    pub(super) fn shown_strings(&self, action: &Action, scope: &Scope<'_>) -> Result<Vec<String>, String> {
        Ok(self.veiled(action, self.strings(scope)?, |masked| self.strings(&self.scope(masked, None)?)))
    }

    /// [`Self::identity`], of which a plain hash helps nobody to guess a credential.
    pub(super) fn shown_identity(&self, action: &Action, scope: &Scope<'_>) -> Result<String, String> {
        let identity = self.identity(scope)?;
        Ok(if self.reads_credential(action) { action.keyed_hash(&identity) } else { identity })
    }

    pub fn reads_credential(&self, action: &Action) -> bool {
        self.masked(action).is_some()
    }

    fn veiled(
        &self,
        action: &Action,
        real: Vec<String>,
        evaluate: impl Fn(&Action) -> Result<Vec<String>, String>,
    ) -> Vec<String> {
        let safe = self.masked(action).map(|masked| evaluate(&masked).unwrap_or_default());
        real.iter().map(|text| action.veil(text, safe.as_deref())).collect()
    }

    fn masked(&self, action: &Action) -> Option<Action> {
        let reads_headers = self.reads().root.fields.contains_key("headers");
        action.without_credentials(reads_headers).filter(|masked| self.reads_masked(masked))
    }
}
