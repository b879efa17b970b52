//! One state from many reports, each of which may give any value.

use std::collections::HashMap;

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::{Claim, ClaimError, Line, Options, lineage};
use crate::evidence::kernel::Tally;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Reconciled {
    /// The value with the heaviest roots, or `unverified`.
    pub state: String,
    pub verified: bool,
    /// The lead over the next value, in forged roots of full weight.
    pub flip_budget: f64,
    /// Why it is unverified.
    pub reasons: Vec<String>,
    /// The values that have a root, heaviest first.
    pub candidates: Vec<Candidate>,
    pub voices: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Candidate {
    pub value: String,
    pub voices: usize,
    pub roots: usize,
    pub weight: f64,
}

pub fn reconcile(claims: &[Claim], options: &Options) -> Result<Reconciled, ClaimError> {
    let lineage::Lineage { voices, sides, conflict } = lineage::trace(claims, options, None);
    let mut spellings = HashMap::new();
    for Claim { assertion: value, .. } in claims {
        let loosest = value.trim_end_matches('.').nfkc().collect::<String>().to_lowercase();
        if let Some(other) = spellings.insert(loosest, value).filter(|other| *other != value) {
            return Err(ClaimError::NearlyEqual(other.min(value).clone(), other.max(value).clone()));
        }
    }
    let mut said = HashMap::<_, usize>::new();
    for line in &voices {
        *said.entry(&line.says).or_default() += 1;
    }
    let mut candidates: Vec<_> = (sides.iter())
        .map(|(value, side)| Candidate {
            value: value.clone(),
            voices: said.get(value).copied().unwrap_or(0),
            roots: side.all.len(),
            weight: Tally::new(side.all.clone(), Vec::new()).total,
        })
        .collect();
    candidates.sort_by(|a, b| b.weight.total_cmp(&a.weight));

    // The leader must beat every rival, also when only the roots that name the subject are counted.
    let lead = |weights: fn(&lineage::Side) -> &Vec<f64>| {
        let mut ranked = candidates.iter().map(|candidate| weights(&sides[&candidate.value]).clone());
        let leader = ranked.next().unwrap_or_default();
        let rival = ranked.max_by(|a, b| a.iter().sum::<f64>().total_cmp(&b.iter().sum()));
        Tally::new(leader, rival.unwrap_or_default()).margin.max(0.0)
    };
    let flip_budget = lead(|side| &side.bound);
    let doubt = (options.abstention(lead(|side| &side.all), candidates.iter().map(|each| each.weight).sum()))
        .or_else(|| (flip_budget == 0.0).then(|| "only roots that name no subject put it ahead".into()))
        .or_else(|| options.thinness(flip_budget));
    let reasons: Vec<_> = conflict.into_iter().chain(doubt).collect();
    let winner = candidates.first().filter(|_| reasons.is_empty());
    let (state, verified) = (winner.map_or("unverified", |winner| &winner.value).into(), winner.is_some());
    Ok(Reconciled { state, verified, flip_budget, reasons, candidates, voices })
}
