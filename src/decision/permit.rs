//! The right to send one action once.

use bytes::Bytes;
use http::Request;

use super::{Decision, Verdict};
use crate::action::Action;

/// Owns the bytes that a decision cleared. It cannot be cloned, and sending takes it.
#[derive(Debug)]
pub struct Permit(Box<Action>);

impl Decision {
    /// `None` unless this decision is a `proceed` for this very action.
    pub fn permit(self, action: impl Into<Box<Action>>) -> Option<Permit> {
        let action = action.into();
        (self.verdict() == Verdict::Proceed && self.digest == action.digest()).then_some(Permit(action))
    }
}

impl Permit {
    pub fn into_request(self) -> Request<Bytes> {
        self.0.into_request()
    }
}
