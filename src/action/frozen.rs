//! The canonical form of a call, which is what gets digested, journaled and shown to approvers.

mod veil;

use std::{borrow::Cow, collections::BTreeSet, ops::Deref};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request};

use super::{
    Arguments, Caller, Digest, Draft, Fields, Finding, Folder, Path, Privacy, Secret, Target,
    findings::{Masks, Search},
    inline,
    json::{Canonical, Json, push_array, push_object, push_string},
    privacy::Masker,
};

/// A call that can no longer change. It reads as its [`Draft`].
#[derive(Debug)]
pub struct Action {
    draft: Draft,
    text: String,
    digest: Digest,
    intent: Digest,
    /// How much of the text the digest and the intent share.
    shared: usize,
    requesters: Vec<Caller>,
    findings: Vec<Finding>,
    /// Only if it carries a secret.
    masks: Option<Box<Masks>>,
    /// Unless it was thawed.
    secret: Option<Secret>,
}

impl Action {
    pub fn freeze(draft: Draft, privacy: &Privacy, secret: &Secret) -> Self {
        Self::write(draft, &Masker { privacy, secret: Some(secret) })
    }

    /// Reads an action back from its [`text`](Self::text), to be judged again. It has no bytes to send, and its
    /// credentials stay masked.
    pub fn thaw(text: &str) -> Option<Self> {
        let document = Canonical::parse(text.as_bytes(), MAX_DEPTH).ok()?;
        let json = document.view();
        let string = |name| Some(json.get(name)?.as_str()?.into_owned());
        let arguments = |[as_json, as_fields, as_bytes]: [&str; 3]| {
            let opaque = |_| Arguments::Opaque { bytes: Bytes::new(), why: "it is neither JSON nor a form".into() };
            (json.get(as_json).map(|args| Arguments::Json(args.into())))
                .or_else(|| json.get(as_fields).map(|flat| Arguments::Fields(Fields::from_flat(flat))))
                .or_else(|| json.get(as_bytes).map(opaque))
                .unwrap_or(Arguments::Empty)
        };
        let mut request = Request::new(Bytes::new());
        for (name, values) in json.get("headers")?.members() {
            for value in values.items().chain([values]).filter_map(Json::as_str) {
                request.headers_mut().append(HeaderName::try_from(&*name).ok()?, HeaderValue::try_from(&*value).ok()?);
            }
        }
        string("cwd").map(|cwd| request.extensions_mut().insert(Folder(cwd)));
        let target = match (string("path"), string("tool")) {
            (Some(path), _) => Target::Path(Path::parse(&path).ok()?),
            (None, tool) => tool.map_or(Target::Server, Target::Tool),
        };
        let draft = Draft {
            caller: string("caller")?.as_str().into(),
            upstream: string("upstream")?.into(),
            method: string("method")?,
            target,
            query: arguments(QUERY),
            args: arguments(BODY),
            params: json.get("params").map(Into::into),
            request,
        };
        let action = Self::write(draft, &Masker { privacy: &Privacy::default(), secret: None });
        let requesters = json.get("requesters").into_iter().flat_map(Json::items).filter_map(Json::as_str);
        let requesters = requesters.map(|requester| Caller::from(&*requester)).collect();
        let found = json.get("secrets").and_then(|secrets| secrets.get("found"));
        let findings = found.map_or(Ok(Vec::new()), |found| serde_json::from_str(found.text())).ok()?;
        Some(Self { requesters, findings, text: text.into(), digest: Digest::of(text.as_bytes()), ..action })
    }

    /// A copy for probes to read. It has the real values, but no body to send.
    pub fn likeness(&self) -> Self {
        let mut draft = self.draft.clone();
        *draft.request.body_mut() = Bytes::new();
        Self {
            draft,
            text: self.text.clone(),
            requesters: self.requesters.clone(),
            findings: self.findings.clone(),
            masks: self.masks.clone(),
            secret: self.secret.clone(),
            ..*self
        }
    }

    /// Makes it a delegated call. The requesters enter the digest but not the intent, so that a delegation hides no
    /// duplicate and sheds no rejection.
    pub fn on_behalf_of(mut self, requesters: Vec<Caller>) -> Self {
        if !requesters.is_empty() {
            self.text.pop();
            push_array(member(&mut self.text, "requesters"), &requesters, |out, it| push_string(out, it));
            self.text.push('}');
            (self.digest, self.requesters) = (Digest::of(self.text.as_bytes()), requesters);
        }
        self
    }

    /// Who asked for it, and then each caller that passed the request on. Empty unless it is delegated.
    pub fn requesters(&self) -> &[Caller] {
        &self.requesters
    }

    /// For rules to judge as `caller`'s own. It keeps its digest, and has the intent that that caller's would.
    pub fn as_if_by(&self, caller: &Caller) -> Self {
        let mut intent = blake3::Hasher::new();
        intent.update(opening(caller, 0).as_bytes());
        intent.update(&self.text.as_bytes()[opening(&self.caller, 0).len()..self.shared]);
        intent.update(self.mask(self.path().map_or("", Path::loosest)).as_bytes());
        let draft = Draft { caller: caller.clone(), ..self.draft.clone() };
        Self { draft, intent: intent.finalize().into(), ..self.likeness() }
    }

    /// One line of JSON, whose hash is the digest. Credentials and secrets appear in it only as keyed hashes.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The digest without any header.
    pub fn intent(&self) -> Digest {
        self.intent
    }

    /// The secrets that it carries, whether or not a rule allows them.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Text that was taken from the call, with its secrets masked as in [`text`](Self::text).
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.masks.as_ref().map_or(text.into(), |masks| masks.text(text))
    }

    /// A few words for lists and logs: `POST /v1/refunds`, or a tool's name.
    pub fn summary(&self) -> String {
        const MAX: usize = 200;
        let short = |text: &'_ str| text.floor_char_boundary(MAX);
        let method = self.mask(&self.method);
        let method = &method[..short(&method)];
        match &self.target {
            Target::Path(path) => {
                let path = self.mask(path.as_str());
                [method, " ", &path[..short(&path)]].concat()
            }
            Target::Tool(tool) if self.is_hook() => {
                // From the text, where credentials are masked.
                let args = Canonical::parse(self.text.as_bytes(), MAX_DEPTH).ok();
                let main = ["command", "file_path"]
                    .into_iter()
                    .find_map(|it| args.as_ref()?.view().get("args")?.get(it)?.as_str());
                let tool = self.mask(tool);
                let summary = main.map_or_else(|| tool.to_string(), |main| format!("{tool} {main}"));
                summary[..short(&summary)].into()
            }
            Target::Tool(tool) => {
                let tool = self.mask(tool);
                tool[..short(&tool)].into()
            }
            Target::Server => method.into(),
        }
    }

    pub(crate) fn into_request(self) -> Request<Bytes> {
        self.draft.request
    }

    fn write(draft: Draft, masker: &Masker<'_>) -> Self {
        let Search { findings, needs_masks, .. } =
            masker.secret.map(|_| Search::of(&draft, masker)).unwrap_or_default();
        let optional = masker.privacy.optional_secrets;
        let masks =
            masker.secret.filter(|_| needs_masks).map(|secret| Box::new(Masks { secret: secret.clone(), optional }));
        let mut text = opening(&draft.caller, draft.request.body().len() + 512);
        push_string(member(&mut text, "upstream"), &draft.upstream);
        push_string(member(&mut text, "method"), &draft.method);
        if let Some(tool) = draft.tool() {
            push_string(member(&mut text, "tool"), tool);
        }
        if let Some(Folder(cwd)) = draft.request.extensions().get() {
            push_string(member(&mut text, "cwd"), cwd);
        }
        push_arguments(&mut text, QUERY, &draft.query, masker.privacy.key_parameter(&draft.upstream), masker);
        let inline = match (&draft.args, &draft.params, masker.secret) {
            (Arguments::Json(args), Some(params), Some(secret)) if draft.is_hook() => {
                // Secrets go first: one that is partly masked can no longer be recognised.
                let known = needs_masks.then(|| Masks { secret: secret.clone(), optional: false });
                let masked = known.map(|masks| Canonical::assembled(masks.json(args.view().text())));
                Some(inline::masked(masked.as_ref().unwrap_or(args).view(), params.view(), secret))
            }
            _ => None,
        };
        let (args, params) = inline.unzip();
        push_arguments(&mut text, BODY, args.map(Arguments::Json).as_ref().unwrap_or(&draft.args), None, masker);
        if let Some(params) = params.as_ref().or(draft.params.as_ref()) {
            masker.push_json(member(&mut text, "params"), params.view());
        }

        let unmasked = masks.as_ref().map(|masks| {
            let masked = masks.json(&text);
            std::mem::replace(&mut text, masked)
        });

        // The digest and the intent share everything so far, so the arguments are hashed once.
        let shared = text.len();
        let mut digest = blake3::Hasher::new();
        digest.update(text.as_bytes());
        let mut intent = digest.clone();
        if let Some(path) = draft.path() {
            push_string(member(&mut text, "path"), path.as_str());
            intent.update(masks.as_ref().map_or(path.loosest().into(), |masks| masks.text(path.loosest())).as_bytes());
        }
        push_headers(member(&mut text, "headers"), draft.request.headers(), masker);
        if let Some((masks, mut unmasked)) = masks.as_ref().zip(unmasked) {
            let rest = text.split_off(shared);
            text += &masks.json(&rest);
            unmasked += &rest;
            // With this hash, a caller's copy of a mask cannot pass for the secret behind it.
            if !findings.is_empty() || text != unmasked {
                if let Arguments::Json(args) = &draft.args {
                    unmasked += args.view().text();
                }
                let secrets = serde_json::json!({ "found": findings, "hash": masks.of(&unmasked) });
                member(&mut text, "secrets").push_str(&secrets.to_string());
            }
        }
        text.push('}');
        digest.update(&text.as_bytes()[shared..]);
        Self {
            draft,
            text,
            digest: digest.finalize().into(),
            intent: intent.finalize().into(),
            shared,
            requesters: Vec::new(),
            findings,
            masks,
            secret: masker.secret.cloned(),
        }
    }
}

impl Deref for Action {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.draft
    }
}

/// Names the parts in which the texts of two actions differ: `args.amount`, `path`, `headers.authorization`.
pub fn differences(a: &str, b: &str) -> Vec<String> {
    const MAX: usize = 8;
    let [Ok(a), Ok(b)] = [a, b].map(|text| Canonical::parse(text.as_bytes(), MAX_DEPTH)) else { return Vec::new() };
    let unshared = |a: Option<Json<'_>>, b: Option<Json<'_>>| -> BTreeSet<String> {
        let [a, b] = [a, b].map(|json| {
            json.into_iter().flat_map(Json::members).map(|(key, value)| (key, value.text())).collect::<BTreeSet<_>>()
        });
        a.symmetric_difference(&b).map(|(key, _)| key.to_string()).collect()
    };
    let (a, b) = (a.view(), b.view());
    let mut parts = unshared(Some(a), Some(b));
    // Its hash changes with any other part.
    if parts.len() > 1 {
        parts.remove("secrets");
    }
    let parts = parts.into_iter().flat_map(|part| {
        let inner = unshared(a.get(&part), b.get(&part));
        let part = if part == BODY[1] { BODY[0].into() } else { part };
        if inner.is_empty() { vec![part] } else { inner.iter().map(|key| format!("{part}.{key}")).collect() }
    });
    parts.take(MAX).collect()
}

/// Deeper than any call that a configuration can admit.
const MAX_DEPTH: usize = 600;

/// The member that holds JSON, fields or bytes.
const QUERY: [&str; 3] = ["", "query", "query_bytes"];
const BODY: [&str; 3] = ["args", "form", "body"];

fn opening(caller: &str, capacity: usize) -> String {
    let mut text = String::with_capacity(capacity);
    text.push_str("{\"caller\":");
    push_string(&mut text, caller);
    text
}

fn member<'a>(out: &'a mut String, name: &str) -> &'a mut String {
    out.extend([",\"", name, "\":"]);
    out
}

fn push_arguments(
    out: &mut String,
    [as_json, as_fields, as_bytes]: [&str; 3],
    args: &Arguments,
    key_parameter: Option<&str>,
    masker: &Masker<'_>,
) {
    match args {
        Arguments::Empty => {}
        Arguments::Json(json) | Arguments::FormOrJson(json) => masker.push_json(member(out, as_json), json.view()),
        Arguments::Fields(fields) => {
            let push = if as_fields == QUERY[1] { Masker::push_parameter } else { Masker::push_field };
            fields.push_flat(member(out, as_fields), |out, name, value| match key_parameter == Some(name) {
                true => masker.push_text(out, value, true),
                false => push(masker, out, name, value),
            });
        }
        Arguments::Opaque { bytes, .. } => masker.push_bytes(member(out, as_bytes), bytes),
    }
}

fn push_headers(out: &mut String, headers: &HeaderMap, masker: &Masker<'_>) {
    let mut kept: Vec<_> =
        headers.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| !masker.ignores(name)).collect();
    kept.sort_by_key(|(name, _)| *name);
    let groups = kept.chunk_by(|a, b| a.0 == b.0).map(|group| (group[0].0, group));
    push_object(out, groups, |out, name, group| match group {
        [(_, value)] => masker.push_header(out, name, value.as_bytes()),
        _ => push_array(out, group, |out, (_, value)| masker.push_header(out, name, value.as_bytes())),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn freeze(query: &str, body: &str, headers: &[(&'static str, &str)]) -> Action {
        let mut request = Request::new(Bytes::new());
        for (name, value) in headers {
            request.headers_mut().append(*name, value.parse().unwrap());
        }
        let draft = Draft {
            caller: "agent".into(),
            upstream: "payments".into(),
            method: "POST".into(),
            target: Target::Path(Path::parse("/v1/refunds").unwrap()),
            query: Arguments::Fields(Fields::parse(query).unwrap()),
            args: Canonical::parse(body.as_bytes(), 128).map_or_else(
                |why| Arguments::Opaque { bytes: body.to_owned().into(), why: why.to_string() },
                Arguments::Json,
            ),
            params: None,
            request,
        };
        Action::freeze(draft, &Privacy::default(), &Secret::derive("test", b"seed"))
    }

    #[test]
    fn the_digest_is_the_hash_of_the_text() {
        let action = freeze("b=2&a=1", r#"{"z":1, "amount":5}"#, &[("stripe-account", "acct_1"), ("user-agent", "x")]);
        let expected = concat!(
            r#"{"caller":"agent","upstream":"payments","method":"POST","query":{"a":"1","b":"2"},"#,
            r#""args":{"amount":5,"z":1},"path":"/v1/refunds","headers":{"stripe-account":"acct_1"}}"#
        );
        assert_eq!(action.text(), expected);
        assert_eq!(action.digest(), Digest::of(expected.as_bytes()));
    }

    #[test]
    fn a_refreshed_token_changes_the_digest_but_not_the_intent() {
        let [a, b] = ["Bearer one", "Bearer two"].map(|token| freeze("", "{}", &[("authorization", token)]));
        assert_ne!(a.digest(), b.digest());
        assert_eq!(a.intent(), b.intent());
        assert_eq!(differences(a.text(), b.text()), ["headers.authorization"]);
    }

    #[test]
    fn credentials_are_masked_wherever_they_stand() {
        let token = "Zx81Kq0Lm4Np7Rs2Tu5Vw9Yb3Cd6";
        let body = format!(r#"{{"db":{{"adminPassword":"hunter2"}},"token":"USDC","keys":[{{"secret":"{token}"}}]}}"#);
        let action = freeze("api_key=hunter2", &body, &[("private-token", "hunter2"), ("x-custom", token)]);
        assert!(!action.text().contains("hunter2") && !action.text().contains(token), "{}", action.text());
        assert!(action.text().contains(r#""token":"USDC""#));
        for body in [r#"{"password":"hunter2",}"#, "<login><Password>hunter2</Password></login>"] {
            assert!(!freeze("", body, &[]).text().contains("hunter2"), "{body}");
        }
    }

    #[test]
    fn a_credential_sent_as_a_number_is_masked_and_differs_from_its_string() {
        let [number, string] = [r#"{"password":987654321}"#, r#"{"password":"987654321"}"#].map(|b| freeze("", b, &[]));
        assert!(!number.text().contains("987654321"), "{}", number.text());
        assert_ne!(number.digest(), string.digest());
        assert_eq!(Action::thaw(number.text()).unwrap().intent(), number.intent());
    }

    #[test]
    fn a_copied_mask_does_not_stand_for_its_credential() {
        let real = freeze("", r#"{"token":"Zx81Kq0Lm4Np7Rs2Tu5Vw9Yb3Cd6"}"#, &[]);
        let masked = Canonical::parse(real.text().as_bytes(), 9).unwrap();
        assert_ne!(freeze("", masked.view().get("args").unwrap().text(), &[]).digest(), real.digest());
    }

    #[test]
    fn a_thawed_action_still_knows_its_secrets() {
        let random = "Zx81Kq0Lm4Np7Rs2Tu5Vw9Yb3Cd6";
        let action = freeze("", &format!(r#"{{"note":"use sk_live_{random}"}}"#), &[]);
        let thawed = Action::thaw(action.text()).unwrap();
        assert!(!action.text().contains(random));
        assert_eq!(thawed.findings(), [Finding { kind: "stripe-key".into(), place: "`args.note`".into() }]);
        assert_eq!((thawed.digest(), thawed.intent()), (action.digest(), action.intent()));
    }

    #[test]
    fn a_thawed_action_keeps_its_digest_and_intent() {
        let action = freeze("a=1&a=2&b", r#"{"password":"x","n":1}"#, &[("x-a", "1"), ("x-a", "2"), ("cookie", "c")]);
        let thawed = Action::thaw(action.text()).unwrap();
        assert_eq!((thawed.digest(), thawed.intent()), (action.digest(), action.intent()));
        assert_eq!(thawed.request.headers().get_all("x-a").iter().count(), 2);
    }
}
