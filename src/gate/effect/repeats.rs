//! An effect that repeats an earlier call: refused, replayed, or sent again under its key.

use std::time::Duration;

use super::{Effect, Step};
use crate::{
    action::differences,
    config::Mode,
    gate::{
        call::Answered,
        notes::Note,
        precedent::{self, Precedent},
        room::{AnswerRoom, Share},
        traces,
    },
    ledger::{
        Earlier, Error, Seen, Turn,
        record::{CallState, within},
    },
    protocol::{Answer, Code, Refusal},
    upstream::Body,
};

impl Effect<'_> {
    pub(super) fn defer_to(&self, turn: &Turn<'_>, precedent: Precedent<'_>) -> Result<Step, Error> {
        let duplicate = |earlier: &Earlier, advice| {
            let answer = if earlier.call.digest == self.action.digest() { turn.answer(&earlier.call)? } else { None };
            Ok::<_, Error>(precedent::duplicate(earlier, answer.as_ref(), advice))
        };
        let (refusal, earlier) = match precedent {
            Precedent::None => return Ok(Step::Again),
            Precedent::KeyMismatch(earlier) => {
                let theirs = turn.action(earlier.call.action)?.unwrap_or_default();
                (precedent::key_mismatch(&differences(&theirs, self.action.text())), earlier)
            }
            Precedent::Unknown(earlier) | Precedent::Repeats(earlier) => match &earlier.call.state {
                CallState::Unknown { cause } => (precedent::unknown(cause, earlier.call.case.is_some()), earlier),
                CallState::Dispatching => {
                    let refusal = Refusal::new(Code::InFlight, "An identical call is still running.");
                    let refusal = refusal.about(self.action.digest(), earlier.call.case);
                    return Ok(Step::Wait { on: earlier.call.id, patience: None, refusal, report: None });
                }
                // Read now, since retention may drop it while its record is waited for.
                _ => return Ok(Step::Replay(Box::new((earlier.clone(), turn.answer(&earlier.call)?)))),
            },
            Precedent::Duplicate(earlier) => (duplicate(earlier, "Holdpoint does not let it run twice.")?, earlier),
            Precedent::Suspect(lost) => {
                turn.warn(lost.iter().map(|earlier| earlier.call.id))?;
                let advice = "Its caller never learned how it went. Check whether it took effect; if you still want \
                              another, send this call again and it will count as new.";
                (duplicate(lost[0], advice)?, lost[0])
            }
        };
        Ok(self.refusal(refusal, earlier.call.case, None))
    }

    pub(super) async fn replay(&self, (earlier, mut answer): (Earlier, Option<Answer>)) -> Answered {
        let (gate, upstream) = (self.gate, &*self.action.upstream);
        let (mut share, size) = (Share::default(), answer.as_ref().map_or(0, |answer| answer.body.len()));
        if share.lacks(size) && !self.loaded.answers.widen(&mut share, (size, size), Duration::ZERO).await {
            // It waits empty-handed, and reads the answer again.
            drop(answer);
            if !self.loaded.answers.widen(&mut share, (size, size), AnswerRoom::PATIENCE).await {
                let cause = "This call has run, but other large answers leave no room for its answer just now.";
                return Err(Refusal::new(Code::InFlight, cause).about(self.action.digest(), earlier.call.case));
            }
            answer = gate.ledger.answer(&earlier.call)?;
        }
        gate.ledger.durable(earlier.written).await?;
        let Some(answer) = answer else {
            let refusal =
                precedent::duplicate(&earlier, None, "Its answer is not stored, so it cannot be given again.");
            let refusal = refusal.about(self.action.digest(), earlier.call.case);
            gate.note(&self.action, Note::of(&refusal), None);
            return Err(refusal);
        };
        traces::replay();
        gate.metrics.replays.with_label_values(&[upstream]).inc();
        let note = Note { mode: Mode::Enforce, answered: Some("replay"), about: Some(earlier.call.id) };
        gate.note(&self.action, note, None);
        Ok(self.manner.dialect.replay(answer).map(|body| Body::from(share.house(body))))
    }

    /// Whether the upstream would recognise another attempt at this unknown call.
    pub(super) fn can_resend(&self, earlier: &Earlier, seen: &Seen) -> bool {
        /// Stripe, for one, may forget a key after a day.
        const KEYS_LAST: Duration = Duration::from_secs(23 * 3600);
        let call = &earlier.call;
        self.loaded.route(&call.upstream).is_some_and(|route| route.upstream.honours_keys)
            && call.is_unknown()
            && call.digest == self.action.digest()
            && call.continues.map(|it| it.leg) == self.manner.leg.map(|leg| leg.digest)
            && !call.keys.is_empty()
            && within(call.sent_at, KEYS_LAST, seen.now)
            && !seen.time.doubts(call.sent_at)
    }
}
