//! What a frozen action leaves out, and what it holds only as a keyed hash.

use super::{
    findings::Masks,
    json::{Json, push_array, push_object, push_string},
};

/// The gate's secret for hashing credentials. Without it, a hash does not help to guess one.
#[derive(Clone)]
pub struct Secret([u8; 32]);

/// A configuration's additions to the built-in lists, as lower-case names that may end in `*`.
#[derive(Clone, Debug, Default)]
pub struct Privacy {
    pub ignore_headers: Vec<String>,
    /// Headers, query parameters and arguments.
    pub credentials: Vec<String>,
    /// Upstreams, each with the query parameter in which it takes its key.
    pub key_parameters: Vec<(String, String)>,
    /// Some rule asks for the optional kinds of secret.
    pub optional_secrets: bool,
}

impl Secret {
    /// Derives the secret for one `purpose` from the gate's random seed.
    pub fn derive(purpose: &str, seed: &[u8]) -> Self {
        Self(blake3::derive_key(purpose, seed))
    }

    /// Another secret, of which no hash by this one tells anything.
    pub fn for_purpose(&self, purpose: &str) -> Self {
        Self::derive(purpose, &self.0)
    }

    pub fn hash(&self, bytes: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&self.0, bytes).into()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

impl Privacy {
    /// Whether a frozen action leaves this header out.
    pub fn ignores(&self, header: &str) -> bool {
        Masker { privacy: self, secret: None }.ignores(header)
    }

    /// JSON, or else bytes, as one line of JSON with credentials masked as they are in an action.
    pub fn mask(&self, value: Result<&super::json::Canonical, &[u8]>, secret: &Secret) -> String {
        let (masker, mut text) = (Masker { privacy: self, secret: Some(secret) }, String::new());
        match value {
            Ok(json) => masker.push_json(&mut text, json.view()),
            Err(bytes) => masker.push_bytes(&mut text, bytes),
        }
        Masks { secret: secret.clone(), optional: self.optional_secrets }.json(&text)
    }

    pub(super) fn key_parameter(&self, upstream: &str) -> Option<&str> {
        self.key_parameters.iter().find(|(name, _)| name == upstream).map(|(_, parameter)| parameter.as_str())
    }
}

/// Writes values into a frozen action.
pub(super) struct Masker<'a> {
    pub privacy: &'a Privacy,
    /// `None` when the values were masked before.
    pub secret: Option<&'a Secret>,
}

impl Masker<'_> {
    /// Whether a header varies between retries of one action.
    pub fn ignores(&self, header: &str) -> bool {
        matches!(
            header,
            // Framing and hop-by-hop.
            "host" | "content-length" | "content-encoding" | "transfer-encoding" | "connection" | "keep-alive" | "te"
            | "trailer" | "upgrade" | "expect" | "via" | "forwarded" | "proxy-authorization" | "proxy-connection"
            // The client, its session and its key.
            | "user-agent" | "date" | "idempotency-key" | "last-event-id" | "sec-websocket-key"
            // Tracing.
            | "traceparent" | "tracestate" | "baggage" | "b3" | "sentry-trace" | "uber-trace-id" | "newrelic"
            | "request-id" | "x-request-id" | "x-correlation-id" | "x-amzn-trace-id" | "x-cloud-trace-context"
            | "x-ms-client-request-id" | "x-goog-api-client" | "x-amz-date" | "x-forwarded-for"
        ) || ["x-stripe-client-", "x-stainless-", "x-b3-", "x-datadog-", "amz-sdk-", "x-envoy-", "mcp-"]
            .iter()
            .any(|prefix| header.starts_with(prefix))
            || listed(&self.privacy.ignore_headers, header)
    }

    pub fn push_header(&self, out: &mut String, name: &str, value: &[u8]) {
        let plain = matches!(name, "accept" | "accept-encoding" | "content-type" | "if-match" | "if-none-match");
        match str::from_utf8(value) {
            Ok(text) => {
                let secret = !plain && (suggests_credential(name) || text.split(' ').any(looks_like_token));
                self.push_text(out, text, secret || listed(&self.privacy.credentials, name));
            }
            Err(_) => self.push_hash(out, value),
        }
    }

    /// Appends the value of a query parameter, where `key` and `sig` name credentials too.
    pub fn push_parameter(&self, out: &mut String, name: &str, value: &str) {
        if ["key", "sig", "signature"].iter().any(|word| ends_with(name, word)) && looks_like_token(value) {
            return self.push_text(out, value, true);
        }
        self.push_field(out, name, value);
    }

    /// Appends the value of a form field or JSON member.
    pub fn push_field(&self, out: &mut String, name: &str, value: &str) {
        match self.sensitivity(name) {
            Sensitivity::Never => push_string(out, value),
            _ => self.push_text(out, value, self.is_credential(name, value)),
        }
    }

    /// Whether [`Self::push_field`] would mask this value.
    pub fn is_credential(&self, name: &str, value: &str) -> bool {
        let sensitivity = self.sensitivity(name);
        sensitivity == Sensitivity::Always || (sensitivity == Sensitivity::IfTokenLike && looks_like_token(value))
    }

    pub fn push_json(&self, out: &mut String, json: Json<'_>) {
        let is_harmless = !json.may_name_credential() && self.privacy.credentials.is_empty();
        if is_harmless || json.possible_keys().all(|key| self.sensitivity(key) == Sensitivity::Never) {
            out.push_str(json.text());
        } else {
            self.push_member(out, "", json);
        }
    }

    /// Appends a body of unknown structure: as text, so that an approver can read it, unless it is binary or has a
    /// word that suggests a credential, whose extent cannot be told.
    pub fn push_bytes(&self, out: &mut String, bytes: &[u8]) {
        let suspect = |text: &str| {
            let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
            words.any(|word| self.sensitivity(word) == Sensitivity::Always)
        };
        match str::from_utf8(bytes) {
            Ok(text) if !suspect(text) => push_string(out, text),
            _ => {
                out.extend(["{\"bytes\":", &bytes.len().to_string(), ",\"hash\":"]);
                self.push_hash(out, bytes);
                out.push('}');
            }
        }
    }

    fn push_member(&self, out: &mut String, name: &str, json: Json<'_>) {
        if json.is_object() {
            push_object(out, json.members(), |out, name, value| self.push_member(out, name, value));
        } else if json.is_array() {
            push_array(out, json.items(), |out, item| self.push_member(out, name, item));
        } else if let Some(text) = json.as_str() {
            self.push_field(out, name, &text);
        } else if json.text().ends_with(|c: char| c.is_ascii_digit()) && self.sensitivity(name) == Sensitivity::Always {
            // No string holds this byte, so a number never hashes as its digits in quotes do.
            self.push_hash(out, &[b"\xff", json.text().as_bytes()].concat());
        } else {
            out.push_str(json.text());
        }
    }

    pub fn push_text(&self, out: &mut String, text: &str, secret: bool) {
        // A caller's copy of a hash must not pass for the credential behind it.
        if secret || text.starts_with(MASK) { self.push_hash(out, text.as_bytes()) } else { push_string(out, text) }
    }

    fn push_hash(&self, out: &mut String, value: &[u8]) {
        let Some(secret) = self.secret else { return push_string(out, &String::from_utf8_lossy(value)) };
        let digits = const_hex::Buffer::<32>::new().const_format(&secret.hash(value));
        out.extend(["\"", MASK, &digits.as_str()[..32], "\""]);
    }

    fn sensitivity(&self, name: &str) -> Sensitivity {
        // In a form, the innermost step of `user[password]` counts.
        let innermost = || name.rsplit('[').find(|step| *step != "]").unwrap_or(name).trim_end_matches(']');
        let name = if name.ends_with(']') { innermost() } else { name };
        let ends_with = |word: &&str| ends_with(name, word);
        let words = words_that_may_end(name.as_bytes());
        if words.0.iter().any(ends_with) || listed(&self.privacy.credentials, name) {
            Sensitivity::Always
        } else if words.1.iter().any(ends_with) {
            Sensitivity::IfTokenLike
        } else {
            Sensitivity::Never
        }
    }
}

/// What a credential's keyed hash starts with.
pub const MASK: &str = "credential:";

/// Whether the lower-case name of a header or an environment variable does.
pub fn suggests_credential(name: &str) -> bool {
    ["auth", "token", "key", "secret", "cookie", "pass", "credential", "signature", "session", "jwt"]
        .iter()
        .any(|word| name.contains(word))
}

#[derive(PartialEq)]
enum Sensitivity {
    Always,
    /// `token: USDC` and `secret: db-login` are what an approver needs to see.
    IfTokenLike,
    Never,
}

/// Whether a name is a built-in one for a credential, or has brackets that may hold one.
#[inline(always)]
pub(super) fn may_name_credential(name: &[u8]) -> bool {
    let (always, maybe) = words_that_may_end(name);
    always.iter().chain(maybe).any(|word| ends_with(name, word)) || name.ends_with(b"]")
}

/// Of the words that always name a credential, and of those that may, the ones that share the name's last letters.
#[inline(always)]
fn words_that_may_end(name: &[u8]) -> (&'static [&'static str], &'static [&'static str]) {
    match &name.last_chunk().map_or([0; 3], |end| end.map(|byte| byte | 0x20)) {
        b"ord" => (&["password"], &[]),
        b"swd" => (&["passwd"], &[]),
        b"pwd" => (&[], &["pwd"]),
        b"ase" => (&["passphrase"], &[]),
        b"ial" => (&[], &["credential"]),
        b"ken" => (&["access_token", "accesstoken", "refresh_token", "refreshtoken", "private_token"], &["token"]),
        b"ion" => (&["client_assertion"], &["authorization"]),
        b"ret" => (&["client_secret", "clientsecret"], &["secret"]),
        b"jwt" => (&[], &["jwt"]),
        b"key" => (&["api_key", "apikey", "private_key", "privatekey", "secret_key", "access_key"], &[]),
        _ => (&[], &[]),
    }
}

fn ends_with(name: impl AsRef<[u8]>, word: &str) -> bool {
    let name = name.as_ref();
    let alike = |(a, b): (u8, u8)| a.to_ascii_lowercase() == b || (a, b) == (b'-', b'_');
    name.len() >= word.len() && name.iter().copied().rev().zip(word.bytes().rev()).all(alike)
}

/// Whether `text` has a long stretch of letters mixed with digits, as keys and tokens have and words do not.
fn looks_like_token(text: &str) -> bool {
    // An address on a ledger is public, and says where the money goes.
    !text.starts_with("0x")
        && text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_+=".contains(c)).any(|run| {
            run.len() >= 24 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
        })
}

fn listed(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)),
        None => name.eq_ignore_ascii_case(pattern),
    })
}
