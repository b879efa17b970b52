//! A rule's `approvals`: how many people, and from which group.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use super::{rules::Known, suggest};
use crate::{
    action::{Caller, excerpt},
    policy::Selector,
};

#[derive(Clone, Default)]
pub(super) struct Approvals {
    pub count: usize,
    pub group: Option<Arc<str>>,
}

impl Approvals {
    /// Refuses what could be met for none of the callers that `selector` admits.
    pub fn check(&self, selector: &Selector, known: &Known<'_>) -> Result<(), String> {
        let (count, group, trust) = (self.count, self.group.as_deref(), known.trust);
        let members = || trust.approvers.iter().filter(|approver| approver.is_in(group));
        let eligible = |caller: &Caller| members().filter(|it| !trust.callers.is_party(&it.name, caller)).count();
        let callers = known.callers().into_iter().filter(|caller| selector.mismatch_of(caller).is_none());
        let (people, most) = (members().count(), callers.map(|caller| eligible(&caller)).max().unwrap_or_default());
        Err(match group {
            _ if count > 0 && trust.approvers.has_team(group) => return Ok(()),
            Some(group) if people == 0 && trust.approvers.team(group).is_none() => {
                let groups: BTreeSet<_> = trust.approvers.iter().flat_map(|approver| &approver.groups).collect();
                let advice = suggest(group, groups.into_iter().map(String::as_str));
                format!("no approver has {} under `groups`: {advice}", excerpt(group))
            }
            Some(_) if count == 0 => "no approval from a group is no demand: raise `count`, or remove the key".into(),
            Some(group) if count > people => {
                format!("{count} approvals can never come from the {people} approver(s) in `{group}`: add one to it")
            }
            None if count > people => {
                format!("{count} approval(s) can never come from {people} approver(s): add one under `approvers`")
            }
            _ if count > most => format!(
                "{count} approval(s) can never come from {most} approver(s), and the others are the caller itself or \
                 stand behind it: add one under `approvers`"
            ),
            _ => return Ok(()),
        })
    }
}

impl<'de> Deserialize<'de> for Approvals {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Spellings)
    }
}

impl JsonSchema for Approvals {
    fn schema_name() -> Cow<'static, str> {
        "Approvals".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let count = json_schema!({ "type": "integer", "minimum": 0 });
        json_schema!({ "anyOf": [count, { "type": "string" }, generator.subschema_for::<Quorum>()] })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Quorum {
    /// A name that approvers have under `groups`.
    group: String,
    /// How many different people from it. Default: 1.
    #[serde(default = "one")]
    count: usize,
}

fn one() -> usize {
    1
}

struct Spellings;

impl<'de> de::Visitor<'de> for Spellings {
    type Value = Approvals;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of people, a group, or `{ group: NAME, count: N }`")
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Approvals, E> {
        Ok(Approvals { count: count.try_into().unwrap_or(usize::MAX), group: None })
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<Approvals, E> {
        self.visit_u64(count.try_into().map_err(|_| E::invalid_value(de::Unexpected::Signed(count), &Self))?)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Approvals, E> {
        text.parse().map_or(Ok(Approvals { count: 1, group: Some(text.into()) }), |count| self.visit_u64(count))
    }

    fn visit_map<M: de::MapAccess<'de>>(self, keys: M) -> Result<Approvals, M::Error> {
        let Quorum { group, count } = Quorum::deserialize(de::value::MapAccessDeserializer::new(keys))?;
        Ok(Approvals { count, group: Some(group.into()) })
    }
}
