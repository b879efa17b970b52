//! A call's grants, the autonomy that it asks for and the confidence that it states, in headers or in MCP's `_meta`.

use std::{borrow::Cow, sync::Arc};

use http::{HeaderMap, HeaderName};

use super::ambiguous;
use crate::{
    action::{Confidence, Unreadable, excerpt, json::Json},
    authority::{Autonomy, GrantError, Shown, SignedGrant},
};

pub const HOLDPOINT_GRANT: HeaderName = HeaderName::from_static("holdpoint-grant");
const HOLDPOINT_AUTONOMY: HeaderName = HeaderName::from_static("holdpoint-autonomy");
const HOLDPOINT_CONFIDENCE: HeaderName = HeaderName::from_static("holdpoint-confidence");
pub(super) const META: [&str; 3] = ["holdpoint/grant", "holdpoint/autonomy", "holdpoint/confidence"];

/// Nothing in it is checked yet. It has no `Debug`, so that no log can show a ticket.
#[derive(Clone, Default)]
pub struct Presented {
    /// Each holds one grant or several.
    grants: Vec<String>,
    levels: Vec<String>,
    confidences: Vec<String>,
}

impl Presented {
    /// Removes its headers, which are neither judged, journaled nor forwarded.
    pub fn take(headers: &mut HeaderMap) -> Self {
        if !headers.keys().any(|name| name.as_str().starts_with("holdpoint-")) {
            return Self::default();
        }
        let mut take = |name: HeaderName| {
            let values = headers.get_all(&name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into());
            let values: Vec<String> = values.collect();
            if !values.is_empty() {
                headers.remove(name);
            }
            values
        };
        Self {
            grants: take(HOLDPOINT_GRANT),
            levels: take(HOLDPOINT_AUTONOMY),
            confidences: take(HOLDPOINT_CONFIDENCE),
        }
    }

    /// Has `verify` check each text. A call whose grants cannot be checked is not judged as if it had none.
    pub fn show(
        &self,
        verify: impl Fn(&str) -> Result<Vec<Arc<SignedGrant>>, GrantError>,
    ) -> Result<Shown, Unreadable> {
        let refused = |why| Unreadable::Unauthorised(format!("A grant that it shows is refused: {why}."));
        Shown::read(&self.grants, self.autonomy()?, verify).map_err(refused)
    }

    pub(super) fn confidence(&self) -> Option<Confidence> {
        Confidence::lowest(self.confidences.iter().map(|text| Confidence::read(text)))
    }

    /// The lowest that it asks for. A level that cannot be read may have been meant to hold the call back.
    fn autonomy(&self) -> Result<Option<Autonomy>, Unreadable> {
        let read = |word: &str| {
            word.parse::<Autonomy>().or_else(|why| ambiguous(format!("{} is no autonomy: {why}.", excerpt(word))))
        };
        let levels = self.levels.iter().flat_map(|text| text.split(',')).map(read);
        Ok(levels.collect::<Result<Vec<_>, _>>()?.into_iter().min())
    }

    /// `members` are those that [`META`] names.
    pub(super) fn add_meta(&mut self, members: [Option<Json<'_>>; 3]) -> Result<(), Unreadable> {
        let [.., confidence] = members;
        self.confidences.extend(confidence.filter(|it| !it.is_null()).map(|it| it.text().into()));
        for ((list, name), member) in [&mut self.grants, &mut self.levels].into_iter().zip(META).zip(members) {
            let Some(member) = member.filter(|member| !member.is_null()) else { continue };
            let items = if member.is_array() { member.items().collect() } else { vec![member] };
            let texts = items.into_iter().map(|item| item.as_str().map(Cow::into_owned)).collect::<Option<Vec<_>>>();
            list.extend(texts.map_or_else(|| ambiguous(format!("`{name}` is a string, or a list of them.")), Ok)?);
        }
        Ok(())
    }
}
