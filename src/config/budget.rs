//! A rule's `budget`.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::{
    Problem, Source,
    cel::expression,
    yaml::{At, Optional, Span},
};
use crate::{
    action::excerpt,
    policy::{self, Amount},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Budget {
    /// CEL for a call's amount: a number, a decimal string, or a list of them. Default: each call counts as 1.
    #[serde(default)]
    sum: Optional<String>,
    /// The most that one caller may use within `per`.
    max: At<Decimal>,
    /// The length of the sliding window.
    per: At<Span>,
    /// What happens to a call that does not fit. Default: block.
    #[serde(default)]
    over: Over,
}

/// A number as it was typed, so that nothing rounds it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Decimal(pub Amount);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Over {
    /// The call is blocked.
    #[default]
    Block,
    /// The call waits for an approval, or for room.
    Hold,
}

impl Budget {
    pub fn holds(&self) -> bool {
        self.over == Over::Hold
    }

    pub fn check(&self, approvals: usize, source: &Source) -> Result<policy::Budget, Problem> {
        let (Decimal(max), Span(per)) = (&self.max.value, self.per.value);
        if per == Duration::ZERO {
            return self.per.refuse("`per` cannot be zero: give a duration such as `1h`");
        }
        if self.sum.is_none() && *max < 1.into() && !self.holds() {
            return self.max.refuse("no call fits a count below 1: add `sum`, raise `max`, or write `then: deny`");
        }
        let sum = self.sum.as_ref().map(|sum| expression(sum, source)).transpose()?;
        Ok(policy::Budget { sum, max: max.clone(), per, approvals })
    }
}

impl TryFrom<String> for Decimal {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let amount = if text.starts_with('-') { Err("it is negative") } else { Amount::parse(&text) };
        let advice = "write one such as `10000` or `99.50`, with no separators or units";
        amount.map(Self).map_err(|why| format!("{} is not an amount, since {why}: {advice}", excerpt(&text)))
    }
}

impl JsonSchema for Decimal {
    fn schema_name() -> Cow<'static, str> {
        "Decimal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "string"], "minimum": 0 })
    }
}
