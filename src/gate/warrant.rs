//! The grants behind a case, for the person who must judge it.

use std::sync::Arc;

use super::Gate;
use crate::{authority::SignedGrant, ledger::record::Case};

impl Gate {
    /// Those that its call showed, and those on file or in the configuration that could apply to it.
    pub fn grants_at_hand(&self, case: &Case) -> Vec<Arc<SignedGrant>> {
        let Some(warrant) = &case.report.authority else { return Vec::new() };
        let (posted, loaded) = (self.ledger.grant_facts(&case.ruling).posted, self.loaded());
        [&warrant.shown.delegations, &warrant.shown.others, &posted, &loaded.config.trust.grantors.mandates]
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }
}
