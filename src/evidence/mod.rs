//! Receipts, lineage, root counting and attack prices. Nothing here does I/O, and the clock is a parameter.

mod assessment;
mod count;
mod dossier;
mod doubts;
mod dsse;
mod execution;
mod freshness;
mod issuers;
mod json;
mod judge;
pub mod kernel;
mod keys;
mod memory;
mod observer;
pub mod offline;
mod predicate;
mod receipt;
mod sieve;
mod statement;
#[cfg(test)]
mod tests;
mod thresholds;

pub use assessment::{Assessment, Finding, Standing, Voice};
pub use count::{CLOCK_SKEW, Context, assess};
pub use dossier::{Dossier, outlived};
pub use doubts::Doubts;
pub use dsse::{Envelope, EnvelopeError, Opened, parse_post};
pub use execution::{EXECUTION_KIND, open_execution, sign_execution};
pub use freshness::Freshness;
pub use issuers::{Issuer, Issuers};
pub use keys::{KeyError, PublicKey, SigningKey};
pub use memory::{Memory, MemoryFault};
pub use observer::Observer;
pub use receipt::{Receipt, ReceiptError, Verdict};
pub use statement::Testimony;
pub use thresholds::Thresholds;
