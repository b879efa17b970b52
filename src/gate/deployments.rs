//! Deployment protection. The gate is the caller here: it holds the approval as it would any call, and sends a rejection
//! in its place if that is blocked. Both go under one key, so GitHub gets one answer.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::{Gate, call::Answered, effect::Effect};
use crate::{
    action::{Action, Caller, Id},
    config::Mode,
    ledger::record::{Case, CaseState},
    policy::Ruling,
    protocol::{
        Code, Dialect, Manner, Refusal,
        deployment::{Deployment, Review, UPSTREAM},
    },
};

/// The keys of those that a task is seeing to.
pub(super) type Deployments = Mutex<HashSet<String>>;

impl Gate {
    /// Takes a deployment on. `Ok` once it is answered, or its case is on disk.
    pub async fn protect(self: &Arc<Self>, deployment: Deployment) -> Result<(), String> {
        /// GitHub waits ten seconds for a webhook.
        const PATIENCE: Duration = Duration::from_secs(8);
        let secret = self.ledger.identity().secret();
        let intent = deployment.action(Review::Approved, http::HeaderMap::new(), secret)?.intent();
        let key = deployment.key();
        self.see_to(deployment, None);
        let taken = async {
            while self.deployments.lock().contains(&key) && self.ledger.case_with_intent(intent).is_none() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            self.ledger.flushed().await.ok().filter(|()| !self.stopping.is_cancelled())
        };
        let taken = tokio::time::timeout(PATIENCE, taken).await.ok().flatten();
        taken.ok_or_else(|| "the deployment is not on record yet; Holdpoint's log says why".into())
    }

    /// At the start, takes up the deployments that are held, and those whose rejection a stop may have cut off. Later,
    /// only those whose lost answer a person has resolved as not sent.
    pub(super) fn resume_deployments(self: &Arc<Self>, at_start: bool) {
        if self.loaded().config.github.as_ref().is_none_or(|github| github.webhook_secret.is_none()) {
            return;
        }
        let closed = self.ledger.recently_closed().into_iter().filter(|_| at_start);
        let closed = closed.filter_map(|id| self.ledger.case(id).ok().flatten()).filter(|case| refused(case));
        let waiting =
            self.ledger.open_cases().into_iter().filter(|case| case.is_waiting() && (at_start || case.order.is_some()));
        for case in waiting.chain(closed).filter(|case| &*case.upstream == UPSTREAM) {
            let action = self.ledger.action_of(&case).ok().flatten().as_deref().and_then(Action::thaw);
            if let Some(deployment) = action.and_then(|action| Deployment::of(&action)) {
                self.see_to(deployment, Some(case.id));
            }
        }
    }

    fn see_to(self: &Arc<Self>, deployment: Deployment, case: Option<Id>) {
        let (gate, key) = (self.clone(), deployment.key());
        if self.deployments.lock().insert(key.clone()) {
            tokio::spawn(async move {
                let answering = tokio::time::timeout(Case::LIFETIME.unsigned_abs() * 2, gate.answer(&deployment, case));
                gate.stopping.run_until_cancelled(answering).await;
                gate.deployments.lock().remove(&key);
            });
        }
    }

    async fn answer(self: &Arc<Self>, deployment: &Deployment, mut case: Option<Id>) {
        let Deployment { repository, environment, .. } = deployment;
        let (mut rejection, mut pause) = (None, Duration::from_millis(500));
        loop {
            let ended = case.and_then(|id| self.ledger.case(id).ok().flatten()).filter(|case| refused(case));
            rejection = rejection.or_else(|| ended.map(|case| why(&Refusal::decided(&case.report), Some(case.id))));
            let cause = match self.review_deployment(deployment, rejection.as_deref()).await {
                Ok(response) => {
                    let (status, replayed) =
                        (response.status(), response.headers().contains_key("idempotent-replayed"));
                    let _delivered = response.into_body().collect().await;
                    match status.as_u16() {
                        _ if replayed => return,
                        200..300 => {
                            let approved = rejection.is_none();
                            return tracing::info!(repository, environment, approved, "answered a deployment");
                        }
                        401 | 425 | 429 | 503 => {}
                        _ => return tracing::error!(repository, environment, %status, "GitHub refused the answer"),
                    }
                    let loaded = self.loaded();
                    let github = loaded.github.iter().filter(|_| status == StatusCode::UNAUTHORIZED);
                    github.for_each(|github| github.forget_token(repository));
                    format!("GitHub answered {status}")
                }
                Err(refusal) => match (refusal.code, refusal.case) {
                    (
                        Code::EvidenceRequired | Code::ApprovalRequired | Code::Prepared | Code::Recommended,
                        Some(id),
                    ) => {
                        case = Some(id);
                        match self.await_case(id, &Caller::GITHUB.into(), Duration::from_mins(1)).await {
                            Ok(_) => continue,
                            Err(error) => error.to_string(),
                        }
                    }
                    (Code::KeyMismatch | Code::OutcomeUnknown | Code::UnknownUpstream, _) => return,
                    (code, case) if !code.is_transient() && rejection.is_none() => {
                        rejection = Some(why(&refusal, case));
                        continue;
                    }
                    _ => refusal.cause,
                },
            };
            tracing::warn!(repository, environment, cause, "cannot answer a deployment yet");
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_mins(1));
        }
    }

    async fn review_deployment(self: &Arc<Self>, deployment: &Deployment, rejection: Option<&str>) -> Answered {
        let unavailable = |cause: String| Refusal::new(Code::Unavailable, cause);
        let headers = match &self.loaded().github {
            Some(github) => github.headers(&deployment.repository).await.map_err(|why| unavailable(why.to_string()))?,
            None => return Err(Refusal::new(Code::UnknownUpstream, "GitHub is no longer configured.")),
        };
        let loaded = self.loaded();
        let freeze =
            |review| deployment.action(review, headers.clone(), self.ledger.identity().secret()).map_err(unavailable);
        let (config, approval) = (&loaded.config, freeze(Review::Approved)?);
        let ruled = config.enforced.rule(&approval);
        if let Some(policy) = config.shadow.as_ref().filter(|_| rejection.is_none()) {
            self.rehearse(
                policy,
                &approval,
                &Default::default(),
                ruled.as_ref().ok().filter(|_| config.mode == Mode::Enforce),
            );
        }
        let unruled = if config.mode == Mode::Shadow { Some(Review::Waved) } else { rejection.map(Review::Rejected) };
        let (ruling, action) = match unruled.map(freeze).transpose()? {
            Some(action) => (Ruling::unconditional(&action), action),
            None => (ruled.map_err(|why| self.cannot_judge(&approval, why))?, approval),
        };
        let manner = Manner { dialect: Dialect::Http, key: Some(deployment.key()), safe: false, leg: None };
        Box::pin(Effect::new(self, loaded.clone(), action, manner, ruling, std::time::Instant::now()).run(None)).await
    }
}

fn refused(case: &Case) -> bool {
    matches!(case.state, CaseState::Blocked | CaseState::Expired)
}

fn why(refusal: &Refusal, case: Option<Id>) -> String {
    let missing = refusal.missing.iter().map(|missing| format!("{missing}."));
    let parts = case.map(|case| format!("Case {case}.")).into_iter().chain([refusal.cause.clone()]).chain(missing);
    parts.collect::<Vec<_>>().join(" ")
}
