//! Secrets that the configuration points to.

use std::{fmt, path::PathBuf};

use http::HeaderValue;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{
    Problem, Source, read_text,
    yaml::{At, Optional, visit_typed},
};

/// Where a secret is kept. It is read at each use, so a new one counts at once and none enters the configuration's
/// digest.
#[derive(Clone, PartialEq)]
pub enum Credential {
    /// Written in the configuration itself.
    Read(String),
    File(PathBuf),
    /// Commands that only load the configuration do not need it to be set.
    Variable(String),
}

impl Credential {
    /// The error may be shown to an agent, so it names no file.
    pub fn reveal(&self) -> Result<String, String> {
        let filled = |text: String| Some(text.trim().to_owned()).filter(|secret| !secret.is_empty());
        match self {
            Self::Read(text) => Ok(text.clone()),
            Self::File(path) => {
                let text = read_text(path).map_err(|error| format!("its file cannot be read ({})", error.kind()))?;
                filled(text).ok_or_else(|| "its file is empty".into())
            }
            Self::Variable(name) => (std::env::var(name).ok().and_then(filled))
                .ok_or_else(|| format!("the variable {name} is not set in Holdpoint's environment")),
        }
    }

    /// A header's value that debug output and HTTP/2's compression leave alone.
    pub fn header(scheme: &str, secret: &str) -> Result<HeaderValue, &'static str> {
        if scheme == "Bearer " && has_scheme(secret) {
            return Err(HAS_SCHEME);
        }
        let mut value = HeaderValue::try_from([scheme, secret].concat()).map_err(|_| "its token is not one line")?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// For a token that will be sent after `Bearer`.
    pub(super) fn check_bearer(file: &Optional<String>, source: &Source) -> Result<(), Problem> {
        match &**file {
            Some(file) if Self::File(source.resolve(file)?).reveal().is_ok_and(|token| has_scheme(&token)) => {
                file.refuse(HAS_SCHEME)
            }
            _ => Ok(()),
        }
    }

    /// No message quotes the value, which may be the secret itself.
    pub(super) fn from_keys(
        file: &Optional<String>,
        variable: &Optional<String>,
        source: &Source,
    ) -> Result<Option<Self>, Problem> {
        match (&**file, &**variable) {
            (Some(_), Some(variable)) => variable.refuse("give a file or a variable, not both"),
            (Some(file), None) => {
                let credential = Self::File(source.resolve(file)?);
                let advice = "give the path of a text file that holds it, relative to this one";
                credential
                    .reveal()
                    .map_err(|why| file.problem(format!("cannot read the secret, since {why}: {advice}")))?;
                Ok(Some(credential))
            }
            (None, Some(variable)) => {
                let name = variable_name(variable)?;
                source.secret_variables.borrow_mut().insert(name.clone());
                Ok(Some(Self::Variable(name)))
            }
            (None, None) => Ok(None),
        }
    }
}

const HAS_SCHEME: &str = "its token starts with a word such as `Bearer`, which Holdpoint adds: keep the token alone";

fn has_scheme(token: &str) -> bool {
    let schemes = ["bearer", "basic", "token", "authorization:"];
    token.split_once([' ', '\t']).is_some_and(|(word, _)| schemes.iter().any(|it| word.eq_ignore_ascii_case(it)))
}

pub(super) fn variable_name(name: &At<String>) -> Result<String, Problem> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return name.refuse("give the name of an environment variable, such as `API_TOKEN`, without `$`");
    }
    Ok(name.value.clone())
}

/// Text, or where it is kept.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub(super) enum Text {
    // `None` if YAML took it for a number or a boolean, so that its spelling has to be looked up.
    #[schemars(with = "String")]
    Written(Option<String>),
    Kept(Kept),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Kept {
    /// The file that holds it.
    file: Optional<String>,
    /// The variable of the gate's environment that holds it.
    env: Optional<String>,
}

impl At<Text> {
    pub(super) fn locate(&self, source: &Source) -> Result<Credential, Problem> {
        match &self.value {
            Text::Written(text) => Ok(Credential::Read(text.as_deref().unwrap_or(self.spelling(source).1).into())),
            Text::Kept(Kept { file, env }) => {
                Credential::from_keys(file, env, source)?.ok_or_else(|| self.problem("give a `file` or an `env`"))
            }
        }
    }

    pub(super) fn is_in_environment(&self) -> bool {
        matches!(&self.value, Text::Kept(kept) if kept.env.is_some())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

/// An untagged enum would lose the places in the file.
struct TextVisitor;

impl<'de> de::Visitor<'de> for TextVisitor {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, `{ file: PATH }` or `{ env: NAME }`")
    }

    visit_typed!(Text::Written(None));

    fn visit_str<E>(self, text: &str) -> Result<Text, E> {
        Ok(Text::Written(Some(text.into())))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, keys: A) -> Result<Text, A::Error> {
        Kept::deserialize(de::value::MapAccessDeserializer::new(keys)).map(Text::Kept)
    }
}
