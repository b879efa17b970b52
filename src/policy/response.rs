//! What a probe or a witnessed call answered, as CEL sees it under `response`.

use bytes::Bytes;

use crate::action::{
    Privacy, Secret,
    json::{Canonical, push_object},
};

#[derive(Clone, Debug)]
pub struct Response {
    /// The HTTP status, or a program's exit status.
    pub status: u16,
    /// An HTTP body, the text that a tool returned, or a program's standard output.
    pub bytes: Bytes,
    /// The same as JSON, if it is that and repeats no key.
    pub json: Option<Canonical>,
    /// An MCP result. Its `isError` is always there.
    pub result: Option<Canonical>,
}

impl Response {
    pub(super) const FIELDS: [&str; 4] = ["status", "body", "text", "result"];

    pub fn new(status: u16, bytes: Bytes) -> Self {
        let json = Canonical::parse(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes), MAX_DEPTH).ok();
        Self { status, bytes, json, result: None }
    }

    /// From a JSON-RPC response. `body` and `text` become what the tool returned: its structured content, or else its
    /// text. An error response has no `result`.
    pub fn mcp(status: u16, message: Bytes) -> Self {
        let whole = Self::new(status, message);
        let result = whole.json.as_ref().and_then(|json| json.view().get("result")).filter(|it| it.is_object());
        let Some(result) = result else { return whole };
        let unflagged = result.get("isError").is_none().then_some(("isError".into(), "false"));
        let mut members: Vec<_> = result.members().map(|(key, value)| (key, value.text())).chain(unflagged).collect();
        members.sort();
        let mut flagged = String::new();
        push_object(&mut flagged, members, |out, _, value| out.push_str(value));
        let items = result.get("content").into_iter().flat_map(|content| content.items());
        let text = items.filter_map(|item| item.get("text")?.as_str()).collect::<Vec<_>>().join("\n");
        let said = Self::new(status, text.into());
        let json = result.get("structuredContent").filter(|it| !it.is_null()).map(Into::into).or(said.json);
        Self { json, result: Some(Canonical::assembled(flagged)), ..said }
    }

    /// With the credentials in its JSON masked, as they are in an action.
    #[must_use]
    pub fn masked(&self, privacy: &Privacy, secret: &Secret) -> Self {
        let mask = |json: &Canonical| Canonical::parse(privacy.mask(Ok(json), secret).as_bytes(), MAX_DEPTH).ok();
        Self { json: self.json.as_ref().and_then(mask), result: self.result.as_ref().and_then(mask), ..self.clone() }
    }

    /// Whether it is an MCP result with `isError`.
    pub fn is_tool_error(&self) -> bool {
        let flag = self.result.as_ref().and_then(|result| result.view().get("isError"));
        flag.is_some_and(|flag| !matches!(flag.text(), "false" | "null"))
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

const MAX_DEPTH: usize = 128;
