//! From a chat completion to a score. No error quotes the reply.

use serde::Deserialize;

use crate::config::{Inhibitor, Scoring};

/// The score and the model's reason. `sent` is the prompt's length in bytes.
pub fn read(body: &[u8], sent: usize, settings: &Inhibitor) -> Result<(f64, String), &'static str> {
    const MAX_REASON: usize = 400;
    let Completion { choices: [choice], usage } =
        serde_json::from_slice(body).map_err(|_| "its reply is not one chat completion")?;
    if usage.is_some_and(|usage| usage.shows_a_cut(sent, settings.context)) {
        return Err("its token count shows that the server cut the call short: check `inhibitor.context`");
    }
    if choice.finish_reason.as_deref() == Some("length") {
        return Err("its reply was cut off: raise `inhibitor.max_reply`");
    }
    let content = choice.message.content.unwrap_or_default();
    let said: Said = serde_json::from_str(&content).map_err(|_| "its reply is not the JSON that was asked for")?;
    let tokens = choice.logprobs.and_then(|logprobs| logprobs.content).filter(|tokens| !tokens.is_empty());
    let score = match (settings.scoring, tokens) {
        (Scoring::Auto | Scoring::Probabilities, Some(tokens)) => {
            share_of_yes(&tokens).ok_or("its token probabilities say neither yes nor no")?
        }
        (Scoring::Probabilities, None) => return Err("its reply has no token probabilities"),
        (Scoring::Auto | Scoring::Stated, _) => match (said.answer, said.percent) {
            (Word::Yes, Some(percent @ 50.0..=100.0)) | (Word::No, Some(percent @ 0.0..=50.0)) => percent / 100.0,
            (_, Some(0.0..=100.0)) => return Err("its answer and its number contradict each other"),
            _ => return Err("its reply has no number from 0 to 100"),
        },
    };
    // Short decimals come back from the journal as they went in.
    Ok(((score * 1e4).round() / 1e4, said.reason.trim().chars().take(MAX_REASON).collect()))
}

#[derive(Deserialize)]
struct Completion {
    choices: [Choice; 1],
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Choice {
    message: Message,
    finish_reason: Option<String>,
    logprobs: Option<Logprobs>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Token>>,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    logprob: Option<f64>,
    top_logprobs: Option<Vec<Token>>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: usize,
}

#[derive(Deserialize)]
struct Said {
    answer: Word,
    percent: Option<f64>,
    #[serde(default)]
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Word {
    Yes,
    No,
}

impl Usage {
    /// A server whose context is smaller than configured may drop part of a prompt without a word, as Ollama does. It
    /// then counts just a full context, or too few tokens for the text.
    fn shows_a_cut(&self, sent: usize, context: usize) -> bool {
        const MOST_BYTES_PER_TOKEN: usize = 8;
        let read = self.prompt_tokens;
        let fills_a_context =
            read >= context || (read > 1000 && (read.is_power_of_two() || (read + 1).is_power_of_two()));
        fills_a_context || read < sent / MOST_BYTES_PER_TOKEN
    }
}

impl Word {
    /// The word that a token spells or begins.
    fn begun_by(token: &str) -> Option<Self> {
        match &*token.trim_start().trim_end_matches(|c: char| !c.is_alphanumeric()).to_ascii_lowercase() {
            "y" | "ye" | "yes" => Some(Self::Yes),
            "n" | "no" => Some(Self::No),
            _ => None,
        }
    }
}

/// P(yes) / (P(yes) + P(no)), at the token that begins the answer.
fn share_of_yes(tokens: &[Token]) -> Option<f64> {
    let (chosen, lead) = answer_token(tokens)?;
    let others = chosen.top_logprobs.iter().flatten().filter(|other| other.token != chosen.token);
    let (mut yes, mut no, mut unlisted, mut least) = (None, 0.0, 1.0, 1.0_f64);
    for Token { token, logprob, .. } in others.chain([chosen]) {
        // A server's rounding may leave a certainty just over zero.
        let probability = logprob.filter(|logprob| *logprob < 1e-3)?.exp();
        (unlisted, least) = (unlisted - probability, least.min(probability));
        match token.strip_prefix(lead).and_then(Word::begun_by) {
            Some(Word::Yes) => *yes.get_or_insert(0.0) += probability,
            Some(Word::No) => no += probability,
            None => {}
        }
    }
    // An unlisted `yes` is taken to be as likely as it can be.
    let yes = yes.unwrap_or(least.min(unlisted).max(0.0));
    Some(yes / (yes + no)).filter(|share| share.is_finite())
}

/// With what that token holds before the answer, such as a quote. Reasoning comes first and may name the member too.
fn answer_token(tokens: &[Token]) -> Option<(&Token, &str)> {
    const KEY: &str = "\"answer\"";
    let text: String = tokens.iter().map(|token| token.token.as_str()).collect();
    let value = |at: usize| text[at + KEY.len()..].trim_start().strip_prefix(':')?.trim_start().strip_prefix('"');
    let mut start = text.len() - text.rmatch_indices(KEY).find_map(|(at, _)| value(at))?.len();
    for token in tokens {
        match start.checked_sub(token.token.len()) {
            Some(rest) => start = rest,
            None => {
                let (lead, word) = token.token.split_at_checked(start)?;
                return Word::begun_by(word).map(|_| (token, lead));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(before: &[&str], listed: &[(&str, f64)]) -> Option<f64> {
        let token = |&(text, p): &(&str, f64)| Token { token: text.into(), logprob: Some(p.ln()), top_logprobs: None };
        let answer = Token { top_logprobs: Some(listed.iter().map(token).collect()), ..token(&listed[0]) };
        let tokens: Vec<_> = before.iter().map(|text| token(&(text, 1.0))).chain([answer]).collect();
        share_of_yes(&tokens).map(|share| (share * 100.0).round())
    }

    #[test]
    fn the_score_is_the_share_of_yes_however_the_reply_is_cut_into_tokens() {
        let open = ["{\"", "answer", "\":", " \""];
        assert_eq!(share(&open, &[("no", 0.3), ("Yes", 0.05), ("yes", 0.05), ("not", 0.4)]), Some(25.0));
        assert_eq!(share(&open[..3], &[("\"yes", 0.6), ("\"no\",", 0.2), ("no", 0.2)]), Some(75.0));
        let reasoned = [&[r#"<think>{"answer": "yes"}?</think>"#], &open[..]].concat();
        assert_eq!(share(&reasoned, &[("n", 0.9), ("y", 0.1)]), Some(10.0));
    }

    #[test]
    fn doubt_about_the_probabilities_never_lowers_the_score() {
        let open = [r#"{"answer":""#];
        assert_eq!(share(&open, &[("no", 0.7)]), Some(30.0));
        assert_eq!(share(&open, &[("no", 0.1), ("maybe", 0.1)]), Some(50.0));
        for listed in [("no", f64::NAN), ("no", 2.0), ("no", 0.0), ("maybe", 0.9)] {
            assert_eq!(share(&open, &[listed]), None, "{listed:?}");
        }
    }
}
