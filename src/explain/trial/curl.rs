//! A call as it is pasted from a terminal.

use clap::{ArgAction, Parser, error::ContextKind};

use super::Example;
use crate::action::excerpt;

/// The options of curl that make a plain request, and the usual ones that do not change it.
#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
struct Curl {
    url: String,
    #[arg(short = 'X', long)]
    request: Option<String>,
    #[arg(short = 'H', long)]
    header: Vec<String>,
    #[arg(short, long, aliases = ["data-raw", "data-binary"], allow_hyphen_values = true)]
    data: Vec<String>,
    #[arg(long)]
    json: Option<String>,
    #[arg(short, short_aliases = ['S', 'i', 'v', 'f', 'L', 'k'], action = ArgAction::Count)]
    #[arg(long, aliases = ["show-error", "include", "verbose", "fail", "location", "insecure"])]
    silent: u8,
    #[arg(short, short_aliases = ['w', 'm'], long, aliases = ["write-out", "max-time"])]
    output: Vec<String>,
}

impl Example {
    /// `None` if the text is not a curl command. Nothing is run, and no file is read.
    pub fn of_curl(text: &str) -> Option<Result<Self, String>> {
        let text = text.trim_start_matches(['$', ' ']).replace("\r\n", "\n");
        // An upstream may be called `curl`, but no tool of one is a URL.
        (text.split_whitespace().next() == Some("curl") && text.contains("://")).then(|| read(&text))
    }
}

fn read(text: &str) -> Result<Example, String> {
    let words = shell_words::split(text).map_err(|why| format!("this curl command has a {why}"))?;
    let curl = Curl::try_parse_from(words).map_err(|error| {
        let part = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        format!(
            "this curl command cannot be read at {}: give one URL, with `-X`, `-H`, `-d` or `--json`",
            excerpt(&part)
        )
    })?;
    if curl.data.iter().chain(&curl.json).any(|body| body.starts_with('@')) {
        return Err("no file is read here: paste its text in place of `@FILE`".into());
    }
    Ok(Example {
        caller: None,
        words: curl.request.into_iter().chain([curl.url]).collect(),
        headers: Example::headers(curl.header.iter().map(String::as_str))?,
        data: (!curl.data.is_empty()).then(|| curl.data.join("&").into()),
        args: curl.json,
    })
}
