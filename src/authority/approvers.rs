//! The people who may approve.

use std::collections::HashSet;

use crate::{action::Digest, evidence::PublicKey};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Approver {
    pub name: String,
    pub key: PublicKey,
    pub groups: Vec<String>,
}

impl Approver {
    /// Everyone is in no group in particular.
    pub fn is_in(&self, group: Option<&str>) -> bool {
        group.is_none_or(|group| self.groups.iter().any(|own| own == group))
    }
}

/// The configured approvers. A name listed twice is one person with two keys; a key listed twice belongs to the first.
#[derive(Debug, Clone, Default)]
pub struct Approvers {
    people: Vec<Approver>,
    /// Groups at an identity provider, whose members approve under their own names. Their keys verify nothing.
    teams: Vec<Approver>,
}

impl Approvers {
    pub fn new(mut approvers: Vec<Approver>) -> Self {
        let mut keys = HashSet::new();
        approvers.retain(|approver| keys.insert(approver.key.id()));
        Self { people: approvers, teams: Vec::new() }
    }

    pub fn add_team(&mut self, issuer: &str, group: &str) {
        let key = PublicKey::verifying_nothing(Self::team_key(issuer, group));
        self.teams.push(Approver { name: group.into(), key, groups: vec![group.into()] });
    }

    /// What stands for a key in the orders of that group's members.
    pub fn team_key(issuer: &str, group: &str) -> Digest {
        Digest::of_parts(["oidc", issuer, group].map(str::as_bytes))
    }

    pub fn team(&self, group: &str) -> Option<&Approver> {
        self.teams.iter().find(|team| team.name == group)
    }

    pub fn is_team(&self, key: Digest) -> bool {
        self.teams.iter().any(|team| team.key.id() == key)
    }

    /// Whether any number of people may be in `group`.
    pub fn has_team(&self, group: Option<&str>) -> bool {
        self.teams.iter().any(|team| team.is_in(group))
    }

    /// The number of distinct people.
    pub fn len(&self) -> usize {
        self.iter().map(|approver| &approver.name).collect::<HashSet<_>>().len()
    }

    pub fn is_empty(&self) -> bool {
        self.people.is_empty() && self.teams.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Approver> {
        self.people.iter()
    }

    pub fn with_key(&self, key: Digest) -> Option<&Approver> {
        self.iter().chain(&self.teams).find(|approver| approver.key.id() == key)
    }
}
