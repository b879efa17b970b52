//! The `limits` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem,
    yaml::{Optional, Size},
};
use crate::protocol::Bounds;

/// How much the gate takes before it refuses.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    /// The largest request body, before and after decompression. Default: 16MiB.
    body: Optional<Size>,
    /// All request bodies over 64KiB that are in memory at once. Any more wait their turn. Default: 128MiB.
    bodies: Optional<Size>,
    /// The deepest nesting in a JSON body, at most 512. Default: 128.
    json_depth: Optional<usize>,
    /// The largest answer that is kept for a retry. Default: 4MiB.
    stored_answer: Optional<Size>,
    /// All answers over 64KiB that are kept in memory at once. Any more wait their turn. Default: 64MiB.
    answers: Optional<Size>,
    /// Open cases for each caller. Default: 10000.
    open_cases: Optional<usize>,
    /// Receipts for each subject and issuer. Default: 1000.
    receipts: Optional<usize>,
    /// Collectors that run at once, over all cases. Default: 16.
    collectors: Optional<usize>,
    /// Receipts in one collector's answer, or shown to one classifier. Default: 100.
    collected_receipts: Optional<usize>,
}

impl Limits {
    pub fn check(&self) -> Result<super::Limits, Problem> {
        let size = |size: &Optional<Size>, default| match &**size {
            Some(size) if !(1..=1 << 30).contains(&size.0) => size.refuse("give a size from 1 byte to 1GiB"),
            _ => Ok(size.or(Size(default)).0),
        };
        Ok(super::Limits {
            request: Bounds { body: size(&self.body, 16 << 20)?, json_depth: self.json_depth.within(1..=512, 128)? },
            bodies: size(&self.bodies, 128 << 20)?,
            stored_answer: size(&self.stored_answer, 4 << 20)?,
            answers: size(&self.answers, 64 << 20)?,
            open_cases: self.open_cases.within(1..=1_000_000_000, 10_000)?,
            receipts: self.receipts.within(1..=1_000_000_000, 1_000)?,
            collectors: self.collectors.within(1..=10_000, 16)?,
            collected_receipts: self.collected_receipts.within(1..=1_000, 100)?,
        })
    }
}
