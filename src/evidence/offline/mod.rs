//! Judging, reconciling and attacking a file of evidence, with no gate running.

mod attack;
mod claims;
mod lineage;
mod reconcile;
mod report;
mod signed;
#[cfg(test)]
mod tests;
mod unsigned;

pub use attack::{Attack, Evidence, Outcome, Resilience, attack};
pub use claims::{Claim, ClaimError, read_claims};
pub use reconcile::{Candidate, reconcile};
pub use report::{Decision, Figures, Line, Options, Report};
pub use signed::Signed;
pub use unsigned::Unsigned;
