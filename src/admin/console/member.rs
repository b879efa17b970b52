//! Someone whom the team's provider has vouched for.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    action::excerpt,
    config::{Config, Oidc},
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub name: String,
    pub subject: String,
    issuer: String,
    /// Only those that the configuration names, since a cookie is small.
    groups: Vec<String>,
}

impl Member {
    pub fn of(claims: &Value, oidc: &Oidc) -> Result<Self, String> {
        const MAX: usize = 255;
        let text = |name: &str| {
            let text = claims[name].as_str().filter(|it| (1..=MAX).contains(&it.len()));
            text.ok_or_else(|| format!("the provider gave no `{name}` of 1 to {MAX} bytes; it may need a scope"))
        };
        let (name, listed) = (text(&oidc.name_claim)?, &claims[&oidc.groups_claim]);
        let is_address = oidc.name_claim == "email";
        if is_address && [json!(false), json!("false")].contains(&claims["email_verified"]) {
            return Err(format!("the provider has not verified the address {}", excerpt(name)));
        }
        if listed.is_null() {
            return Err(format!("the provider gave no `{}`; it may need a scope", oidc.groups_claim));
        }
        let is_listed =
            |group: &&String| listed.as_array().into_iter().flatten().chain([listed]).any(|it| it == *group);
        let groups: Vec<_> = oidc.viewers.iter().chain(&oidc.approvers).filter(is_listed).cloned().collect();
        if groups.is_empty() {
            return Err(format!("{} is in no group under `viewers` or `approvers`", excerpt(name)));
        }
        let lower = name.to_lowercase();
        let own = if is_address { lower.as_str() } else { name };
        let name = oidc.same_as.get(&lower).map_or(own, String::as_str).into();
        Ok(Self { name, subject: text("sub")?.into(), issuer: oidc.issuer.clone(), groups })
    }

    /// Under today's configuration, which may have dropped their group.
    pub fn may_look(&self, config: &Config) -> bool {
        let views = |oidc: &Oidc| oidc.viewers.iter().any(|group| self.groups.contains(group));
        self.provider(config).is_some_and(views) || self.may_approve(config)
    }

    pub fn may_approve(&self, config: &Config) -> bool {
        self.teams(config).next().is_some()
    }

    /// Their groups that may approve.
    pub fn teams<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a String> {
        self.provider(config).into_iter().flat_map(|it| &it.approvers).filter(|it| self.groups.contains(it))
    }

    fn provider<'a>(&self, config: &'a Config) -> Option<&'a Oidc> {
        config.oidc.as_ref().filter(|oidc| oidc.issuer == self.issuer)
    }
}
