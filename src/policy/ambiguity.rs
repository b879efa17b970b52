//! Refuses a call in which a field that a rule reads could have another value for the tool.

use super::reads::{Place, Reads};
use crate::action::{Arguments, Draft, Unreadable, differs_only_in_case, excerpt, first_step, json::Json};

pub(super) fn check(call: &Draft, reads: &Reads, rule: &str) -> Result<(), Unreadable> {
    let doubt = reads.root.fields.iter().find_map(|(variable, place)| match variable.as_str() {
        "args" => in_arguments(&call.args, place, reads).or_else(|| shadowed(call, &call.query, place, "query")),
        "query" => in_arguments(&call.query, place, reads).or_else(|| shadowed(call, &call.args, place, "body")),
        "headers" => in_headers(call, place),
        _ => None,
    });
    doubt.map_or(Ok(()), |doubt| Err(Unreadable::Ambiguous(format!("Rule `{rule}` cannot judge this call: {doubt}."))))
}

fn in_arguments(arguments: &Arguments, place: &Place, reads: &Reads) -> Option<String> {
    let json = match arguments {
        Arguments::Empty | Arguments::Opaque { .. } => return None,
        Arguments::FormOrJson(_) => {
            return Some("the body is JSON but is sent as a form; send `Content-Type: application/json`".into());
        }
        Arguments::Json(json) => json.view(),
        Arguments::Fields(fields) => {
            if let Some(steps) = fields.doubtful().iter().find(|steps| place.touches(steps)) {
                let name = excerpt(&steps.join("."));
                return Some(format!("servers differ on {name}, which is repeated or has odd brackets or a raw `;`"));
            }
            fields.json()
        }
    };
    near_miss(json, place).or_else(|| {
        let mut names = reads.anywhere.iter();
        names.find_map(|name| json.possible_keys().find_map(|key| misspelled(key, name)))
    })
}

fn near_miss(json: Json<'_>, place: &Place) -> Option<String> {
    let in_fields = || {
        json.members().find_map(|(key, value)| {
            let misspelling = place.fields.keys().find_map(|name| misspelled(&key, name));
            let is_nested = value.is_object() || value.is_array();
            misspelling.or_else(|| near_miss(value, is_nested.then(|| place.fields.get(&*key))??))
        })
    };
    let in_each = |each| json.children().find_map(|child| near_miss(child, each));
    (!place.fields.is_empty()).then(in_fields).flatten().or_else(|| place.each.as_deref().and_then(in_each))
}

#[inline]
fn misspelled(key: &str, name: &str) -> Option<String> {
    differs_only_in_case(key, name).then(|| format!("some servers read the key {} as `{name}`", excerpt(key)))
}

/// Rails, PHP and others pour the query and the body into one set of parameters.
fn shadowed(call: &Draft, other: &Arguments, place: &Place, other_name: &str) -> Option<String> {
    call.path()?;
    let read = |key: &str| {
        let name = place.fields.keys().find(|name| *name == key || differs_only_in_case(key, name))?;
        Some(format!("some servers take `{name}` from the {other_name}, where the rule does not look for it"))
    };
    match other {
        Arguments::Empty => None,
        Arguments::Fields(fields) => fields.names().map(first_step).find_map(read),
        Arguments::Json(json) | Arguments::FormOrJson(json) => json.view().members().find_map(|(key, _)| read(&key)),
        Arguments::Opaque { .. } if other_name == "query" => Some("the query is not UTF-8".into()),
        Arguments::Opaque { bytes, .. } => {
            // The parts of a multipart form.
            let named = memchr::memmem::find_iter(bytes, b"; name=").map(|at| bytes[at + 7..].iter().take(256));
            let names = named.map(|name| {
                let name = name.skip_while(|&&byte| byte == b'"').take_while(|byte| !b"\";[\r\n".contains(byte));
                String::from_utf8_lossy(&name.copied().collect::<Vec<_>>()).into_owned()
            });
            names.into_iter().find_map(|name| read(&name))
        }
    }
}

fn in_headers(call: &Draft, place: &Place) -> Option<String> {
    // CGI and WSGI servers do not tell `x-env` from `x_env`.
    let plain = |name: &str| name.replace('_', "-");
    place.fields.keys().find_map(|name| {
        let mut alike = call.request.headers().iter().filter(|(sent, _)| plain(sent.as_str()) == plain(name));
        let clear = alike.next().is_none_or(|(sent, _)| sent == name.as_str() && alike.next().is_none());
        (!clear).then(|| format!("the header `{name}` is repeated, or also spelled another way"))
    })
}
