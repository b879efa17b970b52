//! Reading a request as HTTP or MCP, freezing it, and applying the rules.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, header};

use super::{Gate, Loaded};
use crate::{
    action::{Action, Caller, Unreadable},
    config::{Limits, Upstream},
    policy::Ruling,
    protocol::{Bounds, Dialect, Manner, Plumbing, Presented, Reading},
    upstream::{Body, Route},
};

/// A request body, read up to the limit.
pub enum Intake {
    Whole(Bytes),
    TooLarge {
        start: Bytes,
        rest: Body,
    },
    /// Other bodies left it no room.
    Crowded {
        start: Bytes,
        rest: Body,
    },
}

impl Intake {
    fn whole(self, limits: &Limits) -> Result<Bytes, (Body, Unreadable)> {
        match self {
            Self::Whole(body) => Ok(body),
            Self::TooLarge { start, rest } => Err((Body::chain(start, rest), Bounds::too_large(limits.request.body))),
            Self::Crowded { start, rest } => Err((Body::chain(start, rest), Unreadable::Crowded)),
        }
    }
}

pub(super) enum Judged {
    Call(Box<Action>, Manner, Result<Ruling, Unreadable>),
    Plumbing(Request<Bytes>, Plumbing, Dialect),
    Unreadable(Request<Body>, Unreadable, Dialect),
}

impl Gate {
    pub(super) fn judge(
        &self,
        loaded: &Loaded,
        upstream: &Upstream,
        caller: Caller,
        request: Box<Request<Intake>>,
    ) -> Judged {
        let ((mut head, intake), config) = (request.into_parts(), &loaded.config);
        let request = match intake.whole(&config.limits) {
            Ok(body) => Request::from_parts(head, body),
            Err((body, why)) => {
                Presented::take(&mut head.headers);
                return Judged::Unreadable(Request::from_parts(head, body), why, upstream.protocol.dialect());
            }
        };
        match upstream.protocol.read(caller, upstream.name.clone(), request, config.limits.request) {
            Reading::Plumbing(request, plumbing, dialect) => Judged::Plumbing(request, plumbing, dialect),
            Reading::Unreadable(request, why, dialect) => Judged::Unreadable(request.map(Body::from), why, dialect),
            Reading::Call(call) => {
                let shown = match call.presented.show(|text| loaded.verify(text)) {
                    Ok(shown) => shown,
                    Err(why) => {
                        return Judged::Unreadable(call.draft.request.map(Body::from), why, call.manner.dialect);
                    }
                };
                let action = Action::freeze(call.draft, &config.privacy, self.ledger.identity().secret());
                let action = Box::new(action.on_behalf_of(shown.requesters()));
                let ruling = config.enforced.rule_showing(&action, &shown);
                Judged::Call(action, call.manner, ruling)
            }
        }
    }

    /// The same on another thread, a few at a time.
    pub(super) async fn judge_aside(
        self: &Arc<Self>,
        loaded: &Arc<Loaded>,
        route: &Route,
        caller: Caller,
        request: Box<Request<Intake>>,
    ) -> Judged {
        let (gate, loaded, upstream) = (self.clone(), loaded.clone(), route.upstream.clone());
        let turn = self.judging.clone().acquire_owned().await;
        let judge = move || (gate.judge(&loaded, &upstream, caller, request), drop(turn)).0;
        tokio::task::spawn_blocking(judge).await.unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)))
    }
}

/// Judging any other request would keep the worker's other connections waiting.
pub(super) fn is_quick(request: &Request<Intake>) -> bool {
    const QUICK: usize = 256 << 10;
    let Intake::Whole(body) = request.body() else { return true };
    body.len() <= QUICK && !request.headers().contains_key(header::CONTENT_ENCODING)
}
