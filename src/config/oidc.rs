//! `oidc`: the provider by which a team signs in to the console.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Credential, Problem, Source, Upstream,
    providers::is_exposed,
    tls::UpstreamTls,
    upstreams::unnamed,
    yaml::{At, List, Optional},
};
use crate::decision::Trust;

pub struct Oidc {
    pub issuer: String,
    /// At the issuer's URL. Its TLS settings serve for the provider's other addresses too.
    pub server: Upstream,
    pub client_id: String,
    pub client_secret: Option<Credential>,
    pub other_audiences: Vec<String>,
    /// With spaces between them.
    pub scopes: String,
    pub name_claim: String,
    pub groups_claim: String,
    pub viewers: Vec<String>,
    pub approvers: Vec<String>,
    /// From a lower-case name at the provider to an approver's.
    pub same_as: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Oidc")]
pub(super) struct Section {
    /// The `iss` of its ID tokens. Its addresses are read from `/.well-known/openid-configuration` below this.
    issuer: At<String>,
    client_id: At<String>,
    /// A file with the client's secret. Without a secret, the client is public.
    #[serde(default)]
    client_secret_file: Optional<String>,
    /// In place of `client_secret_file`: an environment variable.
    #[serde(default)]
    client_secret_env: Optional<String>,
    /// What an ID token's `aud` may list besides `client_id`.
    #[serde(default)]
    other_audiences: Optional<List>,
    /// What to ask for besides `openid`.
    #[serde(default)]
    scopes: Optional<List>,
    /// The claim that names a person, who must not be able to change it. Default: sub.
    #[serde(default)]
    name_claim: Optional<String>,
    /// The claim that lists a person's groups. Default: groups.
    #[serde(default)]
    groups_claim: Optional<String>,
    /// The groups that may look.
    #[serde(default)]
    viewers: Optional<List>,
    /// The groups that may approve, too. A rule's `approvals` can ask for them by name.
    #[serde(default)]
    approvers: Optional<List>,
    /// For each approver with a key who also signs in: their name at the provider, so that they count once.
    #[serde(default)]
    same_as: BTreeMap<At<String>, At<String>>,
    #[serde(default)]
    tls: Optional<UpstreamTls>,
}

impl Section {
    /// Adds the approving groups to `trust`.
    pub fn check(&self, trust: &mut Trust, source: &Source) -> Result<Oidc, Problem> {
        let server = unnamed(&self.issuer, &self.tls, source)?;
        if is_exposed(&server.url) {
            return self.issuer.refuse("anyone on the way could sign in as anyone: write `https://`");
        }
        if self.issuer.contains("/.well-known/") {
            return self.issuer.refuse("this is the address of a document: remove the part from `/.well-known/` on");
        }
        let (viewers, approvers) = (self.viewers.texts(source), self.approvers.texts(source));
        if viewers.is_empty() && approvers.is_empty() {
            return self.issuer.refuse("nobody could sign in: list groups under `viewers` or `approvers`");
        }
        let mut same_as = BTreeMap::new();
        for (name, there) in &self.same_as {
            name.among("approver", trust.approvers.iter().map(|approver| approver.name.as_str()))?;
            if let Some(other) = same_as.insert(there.to_lowercase(), name.value.clone()) {
                return there.refuse(format!("this is `{other}` already, and one person cannot be two approvers"));
            }
        }
        approvers.iter().for_each(|group| trust.approvers.add_team(&self.issuer, group));
        let claim = |name: &Optional<String>, default: &str| name.as_ref().map_or(default, |it| it).to_owned();
        let scopes = self.scopes.texts(source).into_iter().filter(|scope| scope != "openid");
        Ok(Oidc {
            issuer: self.issuer.value.clone(),
            server,
            client_id: self.client_id.value.clone(),
            client_secret: Credential::from_keys(&self.client_secret_file, &self.client_secret_env, source)?,
            other_audiences: self.other_audiences.texts(source),
            scopes: scopes.fold("openid".into(), |all, scope| all + " " + &scope),
            name_claim: claim(&self.name_claim, "sub"),
            groups_claim: claim(&self.groups_claim, "groups"),
            viewers,
            approvers,
            same_as,
        })
    }
}
