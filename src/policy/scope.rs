//! The variables that CEL sees, converted when first used and only as far as rules read them.

use std::{borrow::Cow, collections::HashMap, sync::OnceLock};

use cel::{
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use super::{
    Response,
    contents::Contents,
    reads::{Place, Reads},
};
use crate::action::{
    Arguments, Draft,
    json::{Json, Value},
};

pub(super) const VARIABLES: [&str; 11] =
    ["args", "query", "headers", "method", "path", "tool", "upstream", "caller", "caller_type", "tenant", "cwd"];

pub(super) const WITH_RESPONSE: [&str; VARIABLES.len() + 1] = {
    let mut all = ["response"; VARIABLES.len() + 1];
    all.split_at_mut(VARIABLES.len()).0.copy_from_slice(&VARIABLES);
    all
};

pub struct Scope<'a> {
    call: &'a Draft,
    pub(super) contents: Contents<'a>,
    reads: &'a Reads,
    args: OnceLock<Option<Boxed<'a>>>,
    /// The scalars in `args` that rules read, by their dotted names.
    leaves: OnceLock<Vec<(&'a str, Boxed<'a>)>>,
    query: OnceLock<Option<Boxed<'a>>>,
    headers: OnceLock<Option<Boxed<'a>>>,
    response: Option<Boxed<'a>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(call: &'a Draft, reads: &'a Reads) -> Self {
        Self {
            call,
            contents: Contents::new(call),
            reads,
            args: OnceLock::new(),
            leaves: OnceLock::new(),
            query: OnceLock::new(),
            headers: OnceLock::new(),
            response: None,
        }
    }

    pub(super) fn with(mut self, response: &'a Response) -> Self {
        let read =
            |field: &str| self.reads.root.fields.get("response").filter(|it| it.is_only_fields())?.fields.get(field);
        let body =
            response.json.as_ref().map_or_else(|| text(response.text()), |json| convert(json.view(), read("body")));
        let status: Boxed<'a> = Box::new(CelInt::from(i64::from(response.status)));
        let result = response.result.as_ref().map(|result| ("result".into(), convert(result.view(), read("result"))));
        let fields = [("status".into(), status), ("body".into(), body), ("text".into(), text(response.text()))];
        self.response = Some(map(fields.into_iter().chain(result)));
        self
    }

    /// Why a variable has no value for this call.
    pub(super) fn unreadable(&self, variable: &str) -> Option<String> {
        match (variable, &self.call.args, &self.call.query) {
            ("args", Arguments::Opaque { why, .. }, _) => Some(format!("the body cannot be read: {why}")),
            ("query", _, Arguments::Opaque { why, .. }) => Some(format!("the query cannot be read: {why}")),
            _ => None,
        }
    }

    /// A number in the arguments as it was sent, which CEL would round to a double.
    pub(super) fn digits(&self, route: &[&str]) -> Option<&'a str> {
        let (["args", fields @ ..], Arguments::Json(args)) = (route, &self.call.args) else { return None };
        let value = fields.iter().try_fold(args.view(), |json, field| json.get(field))?.value();
        if let Value::Number(digits) = value { Some(digits) } else { None }
    }

    fn arguments(&self, variable: &str, arguments: &'a Arguments) -> Option<Boxed<'a>> {
        let place = self.reads.root.fields.get(variable);
        match arguments {
            Arguments::Empty => Some(map(std::iter::empty())),
            Arguments::Json(json) => Some(convert(json.view(), place)),
            Arguments::Fields(fields) => Some(convert(fields.json(), place)),
            Arguments::Opaque { .. } | Arguments::FormOrJson(_) => None,
        }
    }

    /// CEL asks for `args.a.b` before `args.a` and `args`. An answer spares the maps on the way; without one, they
    /// give the value or the error.
    fn leaf(&self, name: &str) -> Option<&Boxed<'a>> {
        let (true, Arguments::Json(args)) = (name.starts_with("args."), &self.call.args) else { return None };
        let leaves = self.leaves.get_or_init(|| {
            let mut leaves = Vec::new();
            if let Some(place) = self.reads.root.fields.get("args").filter(|_| !self.reads.has_dotted_field) {
                push_leaves(&mut leaves, args.view(), place);
            }
            leaves
        });
        leaves.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    fn headers(&self) -> Boxed<'a> {
        let headers = self.call.request.headers().iter();
        map(headers.map(|(name, value)| (name.as_str().into(), text(String::from_utf8_lossy(value.as_bytes())))))
    }
}

impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let call = self.call;
        let string = |value: &'b str| Some(CowVal::owned(CelString::from(value)));
        let converted = match variable {
            "args" => self.args.get_or_init(|| self.arguments(variable, &call.args)),
            "query" => self.query.get_or_init(|| self.arguments(variable, &call.query)),
            "headers" => self.headers.get_or_init(|| Some(self.headers())),
            "response" => &self.response,
            "method" => return string(&call.method),
            "path" => return string(call.path().map_or("", |path| path.as_str())),
            "tool" => return string(call.tool().unwrap_or_default()),
            "cwd" => return Some(CowVal::owned(CelString::from(call.cwd().unwrap_or_default()))),
            "upstream" => return string(&call.upstream),
            "caller" => return string(call.caller.name()),
            "caller_type" => return string(call.caller.kind()),
            "tenant" => return string(call.caller.tenant()),
            _ => return Some(CowVal::Borrowed(&**self.leaf(variable)?)),
        };
        Some(CowVal::Borrowed(converted.as_deref()?))
    }
}

type Boxed<'a> = Box<dyn Val + 'a>;

/// Converts the fields under `place`, or everything if there is none.
fn convert<'a>(json: Json<'a>, place: Option<&Place>) -> Boxed<'a> {
    let place = place.filter(|place| place.is_only_fields());
    match json.value() {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(value)),
        Value::String(value) => text(value),
        Value::Number(digits) => match (digits.parse::<i64>(), digits.parse::<u64>()) {
            (Ok(int), _) => Box::new(CelInt::from(int)),
            (_, Ok(uint)) => Box::new(CelUInt::from(uint)),
            _ => Box::new(CelDouble::from(digits.parse().unwrap_or(f64::NAN))),
        },
        Value::Array(items) => Box::new(CelList::from(items.map(|item| convert(item, None)).collect::<Vec<_>>())),
        Value::Object(members) => map(members.filter_map(|(key, value)| {
            let inner = if let Some(place) = place { Some(place.fields.get(&*key)?) } else { None };
            Some((key, convert(value, inner)))
        })),
    }
}

fn push_leaves<'a>(leaves: &mut Vec<(&'a str, Boxed<'a>)>, json: Json<'a>, place: &'a Place) {
    let read = json.members().filter_map(|(key, value)| Some((place.fields.get(&*key)?, value)));
    for (place, value) in read.take(place.fields.len()) {
        if value.is_object() {
            push_leaves(leaves, value, place);
        } else if !value.is_array() {
            leaves.push((&place.name, convert(value, None)));
        }
    }
}

fn text(value: Cow<'_, str>) -> Boxed<'_> {
    Box::new(CelString::from(value))
}

fn map<'a>(members: impl Iterator<Item = (Cow<'a, str>, Boxed<'a>)>) -> Boxed<'a> {
    let members: HashMap<_, _> = members.map(|(key, value)| (CelMapKey::String(key.into()), value)).collect();
    Box::new(CelMap::from(members))
}

#[cfg(test)]
mod tests {
    use crate::{action::Action, policy::Expression};

    #[test]
    fn a_field_with_a_dot_in_its_name_is_not_a_nested_one() {
        let call = r#"{"caller":"a","upstream":"u","method":"m","args":{"a":{"b":1},"a.b":2},"headers":{}}"#;
        let call = Action::thaw(call).unwrap();
        let value = |source| Expression::compile(source).unwrap().value(&call, None).unwrap();
        assert_eq!(value("args.a.b"), 1);
        assert_eq!(value("[args.a.b, args['a.b']]"), serde_json::json!([1, 2]));
        assert_eq!(value("[{'a': {'b': 3}}].map(args, args.a.b)[0] + args.a.b"), 4);
    }
}
