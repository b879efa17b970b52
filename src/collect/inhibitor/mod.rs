//! Asking a language model, over an OpenAI-compatible API, whether a call breaks a policy.

mod prompt;
mod reply;

use std::sync::Arc;

use http::{HeaderMap, Method, header};
pub use prompt::Prompt;
pub use reply::read as read_reply;
use tokio::sync::Semaphore;

use super::{
    ProbeError,
    request::{JSON, failed, read, secret_header, send},
};
use crate::{action::Action, config::Inhibitor, decision::Opinion, policy::Question, upstream::Route};

pub struct Client {
    settings: Arc<Inhibitor>,
    route: Route,
    turns: Semaphore,
}

impl Client {
    pub fn new(settings: Arc<Inhibitor>) -> Self {
        Self { route: Route::new(settings.server.clone()), turns: Semaphore::new(settings.concurrency), settings }
    }

    /// The error is the opinion on a call that the model could not read whole.
    pub fn prompt(&self, question: &Question, action: &Action) -> Result<Prompt, Opinion> {
        Prompt::new(question, action, self.settings.room()).map_err(|why| self.opinion(question, None, why))
    }

    /// Asks once. Whatever goes wrong gives an opinion without a score.
    pub async fn ask(&self, question: &Question, prompt: &Prompt) -> Opinion {
        let timeout = self.settings.timeout;
        let answer = tokio::time::timeout(timeout, self.exchange(prompt)).await;
        match answer.unwrap_or(Err(ProbeError::TimedOut(timeout))) {
            Ok((score, reason)) => self.opinion(question, Some(score), reason),
            Err(why) => self.opinion(question, None, why.to_string()),
        }
    }

    async fn exchange(&self, prompt: &Prompt) -> Result<(f64, String), ProbeError> {
        /// Each token comes with twenty alternatives.
        const BYTES_PER_TOKEN: usize = 8 << 10;
        let settings = &*self.settings;
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, JSON)]);
        if let Some(token) = &settings.token {
            headers.insert(header::AUTHORIZATION, secret_header("Bearer ", &token.reveal().map_err(failed)?)?);
        }
        let _turn = self.turns.acquire().await;
        let request = prompt.request(settings).to_string().into();
        let response = send(&self.route, Method::POST, "/chat/completions", headers, request).await?;
        if !response.status().is_success() {
            // The body of an error may quote the key.
            return Err(failed(format!("its server answered {}", response.status())));
        }
        let body = read(response.into_body(), settings.max_reply * BYTES_PER_TOKEN).await?;
        reply::read(&body, prompt.bytes(), settings).map_err(failed)
    }

    fn opinion(&self, question: &Question, score: Option<f64>, reason: String) -> Opinion {
        Opinion { question: question.id, model: self.settings.model.clone(), score, reason }
    }
}
