//! A CEL expression over a call, checked when it is loaded.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, DeclarationError, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::types::{CelBool, CelString},
    extensions,
    objects::Key,
};
use quick_cache::sync::Cache;
use regex::Regex;

use super::{
    Amount, HTTP_METHODS, Response, ambiguity,
    comparison::{self, Comparisons, UNLIKE, Variables},
    reads::{Place, Reads, plain_route},
    scope::{Scope, VARIABLES, WITH_RESPONSE},
};
use crate::action::{Action, Arguments, Draft, MASK, excerpt, json::Json};

#[derive(Debug)]
pub struct Expression {
    source: String,
    syntax: IdedExpr,
    comparisons: Comparisons,
    reads: Box<Reads>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    #[error("{0}")]
    Invalid(String),
    #[error("unknown variable `{name}`")]
    UnknownVariable { name: String, known: &'static [&'static str] },
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, ExpressionError> {
        Self::over(source, &VARIABLES)
    }

    /// An expression that also sees `response`.
    pub fn compile_with_response(source: &str) -> Result<Self, ExpressionError> {
        let expression = Self::over(source, &WITH_RESPONSE)?;
        let mut fields = expression.reads.root.fields.get("response").into_iter().flat_map(|place| place.fields.keys());
        if let Some(name) = fields.find(|name| !Response::FIELDS.contains(&name.as_str())) {
            return Err(ExpressionError::Invalid(format!(
                "`response` has `{}`, but no `{name}`",
                Response::FIELDS.join("`, `")
            )));
        }
        Ok(expression)
    }

    /// Evaluates a condition outside a policy.
    pub fn holds(&self, call: &Draft, response: &Response) -> Result<bool, String> {
        self.test(&self.scope(call, Some(response))?)
    }

    /// Evaluates to JSON, outside a policy. Equal values print alike.
    pub fn value(&self, call: &Draft, response: Option<&Response>) -> Result<serde_json::Value, String> {
        to_json(&self.evaluate(&self.scope(call, response)?)?).ok_or_else(|| "JSON cannot hold its value".into())
    }

    pub fn reads_response(&self) -> bool {
        self.reads.root.fields.contains_key("response")
    }

    pub fn reads_response_field(&self, field: &str) -> bool {
        self.reads.root.fields.get("response").is_some_and(|place| place.fields.contains_key(field))
    }

    /// Whether it reads a value that a thawed action has only as a hash.
    pub fn reads_masked(&self, thawed: &Action) -> bool {
        let in_arguments = |arguments: &Arguments, place| match arguments {
            Arguments::Json(json) | Arguments::FormOrJson(json) => has_mask(json.view(), place),
            Arguments::Fields(fields) => has_mask(fields.json(), place),
            Arguments::Empty | Arguments::Opaque { .. } => false,
        };
        self.reads.root.fields.iter().any(|(variable, place)| match variable.as_str() {
            "args" => in_arguments(&thawed.args, place),
            "query" => in_arguments(&thawed.query, place),
            "headers" => thawed.request.headers().iter().any(|(name, value)| {
                value.as_bytes().starts_with(MASK.as_bytes()) && place.touches(&[name.to_string()])
            }),
            _ => false,
        })
    }

    pub(super) fn scope<'a>(&'a self, call: &'a Draft, response: Option<&'a Response>) -> Result<Scope<'a>, String> {
        if ambiguity::check(call, &self.reads, "").is_err() {
            return Err("servers could read that part of the call in more than one way".into());
        }
        Ok(response.into_iter().fold(Scope::new(call, &self.reads), Scope::with))
    }

    fn over(source: &str, variables: &'static [&'static str]) -> Result<Self, ExpressionError> {
        let invalid = |text: String| Err(ExpressionError::Invalid(text));
        let mut syntax = match ENV.parser().parse(source) {
            Ok(syntax) => syntax,
            Err(failure) => {
                let first = failure.errors.first().map(|error| format!("{} at column {}", error.msg, error.pos.1));
                return invalid(first.unwrap_or_else(|| "it is not CEL".into()));
            }
        };
        let reads = Reads::of(&syntax);
        let known = |name: &str| variables.contains(&name) || ENV.types().find_type(name).is_some();
        if let Some(name) = reads.root.fields.keys().find(|name| !known(name)) {
            return Err(ExpressionError::UnknownVariable { name: name.clone(), known: variables });
        }
        let named = |name: &&String| name.starts_with(char::is_alphabetic);
        if let Some(name) = reads.functions.iter().filter(named).find(|name| ENV.function(name).is_none()) {
            return invalid(format!("unknown function `{name}`"));
        }
        let mut headers = reads.root.fields.get("headers").into_iter().flat_map(|place| place.fields.keys());
        if let Some(name) = headers.find(|name| **name != name.to_lowercase()) {
            return invalid(format!("header names are lower case: write `{}`", name.to_lowercase()));
        }
        if let Some(error) = reads.patterns.iter().find_map(|pattern| Regex::new(pattern).err()) {
            return invalid(error.to_string());
        }
        if let Some(why) = reads.compared.iter().find_map(|(variable, text)| never_equal(variable, text)) {
            return invalid(why);
        }
        let comparisons = Comparisons::taken_from(&mut syntax);
        Ok(Self { source: source.trim().into(), syntax, comparisons, reads: Box::new(reads) })
    }

    pub fn test(&self, scope: &Scope<'_>) -> Result<bool, String> {
        match self.evaluate(scope)? {
            Value::Bool(holds) => Ok(holds),
            _ => Err("it is neither true nor false".into()),
        }
    }

    /// Evaluates to a string or a list of strings.
    pub fn strings(&self, scope: &Scope<'_>) -> Result<Vec<String>, String> {
        let string = |value: &Value| match value {
            Value::String(text) => Ok(text.to_string()),
            _ => Err("it is neither a string nor a list of strings".to_owned()),
        };
        match self.evaluate(scope)? {
            Value::List(values) => values.iter().map(string).collect(),
            value => Ok(vec![string(&value)?]),
        }
    }

    /// Evaluates to a number or a decimal string, or to a list of them, which is added up.
    pub fn amount(&self, scope: &Scope<'_>) -> Result<Amount, String> {
        if let Some(digits) = plain_route(&self.syntax).and_then(|route| scope.digits(&route)) {
            return Ok(Amount::parse(digits)?);
        }
        let amount = |value: &Value| match value {
            Value::String(text) => Amount::parse(text),
            Value::Int(number) => Ok(u64::try_from(*number).unwrap_or_default().into()),
            Value::UInt(number) => Ok((*number).into()),
            Value::Float(number) => Amount::parse(&number.to_string()),
            _ => Err("it is not a number"),
        };
        Ok(match self.evaluate(scope)? {
            Value::List(items) => items.iter().try_fold(Amount::default(), |sum, it| amount(it).map(|it| &sum + &it)),
            value => amount(&value),
        }?)
    }

    /// A text that is equal for equal values, and for `5` and `"5"`, since a form has only strings.
    pub fn identity(&self, scope: &Scope<'_>) -> Result<String, String> {
        self.evaluate(scope).map(|value| identity(&value))
    }

    pub(super) fn reads(&self) -> &Reads {
        &self.reads
    }

    fn evaluate(&self, scope: &Scope<'_>) -> Result<Value, String> {
        if let Some(holds) = self.comparisons.shortcut(scope) {
            return Ok(Value::Bool(holds));
        }
        let variables = Variables(scope, &self.comparisons);
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(&variables);
        // Most of the library's messages quote values, which may be credentials.
        context.resolve(&self.syntax).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(&**key) => format!("there is no {}", excerpt(&key)),
            ExecutionError::NoSuchKey(_) => "a key that it looks up is not there".into(),
            ExecutionError::UndeclaredReference(name) => scope.unreadable(&name).unwrap_or(format!("no `{name}`")),
            ExecutionError::FunctionError { function, message } if function == UNLIKE => message,
            ExecutionError::FunctionError { function, .. } => format!("`{function}` cannot take that value"),
            ExecutionError::NoSuchOverload(mismatch) => mismatch.to_string(),
            ExecutionError::IterationBudgetExceeded { limit } => format!("it takes more than {limit} steps"),
            ExecutionError::IndexOutOfBounds(_) => "a list is too short".into(),
            ExecutionError::Overflow(..) | ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "a number is out of range".into()
            }
            _ => "a value has the wrong type".into(),
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

/// Bounds the time that a long list in a call can cost.
const MAX_ITERATIONS: u64 = 1_000_000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(environment().expect("the declarations do not clash")));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    env.add_library(extensions::Strings::default())?;
    cel::add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    cel::add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>, id = "matches")?;
    comparison::declare(&mut env)?;
    Ok(env)
}

/// Why no call has this text in that variable.
fn never_equal(variable: &str, text: &str) -> Option<String> {
    let upper = text.to_ascii_uppercase();
    match variable {
        "method" if upper != text && HTTP_METHODS.contains(&upper.as_str()) => {
            Some(format!("an HTTP method is in capitals: write `{upper:?}`"))
        }
        "path" if !text.is_empty() && !text.starts_with('/') => Some(format!(
            "`path` starts with `/`: write `\"/{}\"`, or `args.path` for an argument",
            text.escape_debug()
        )),
        _ => None,
    }
}

/// Stands in for the library's `matches`, which compiles its pattern on every call.
fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    static COMPILED: LazyLock<Cache<String, Arc<Regex>>> = LazyLock::new(|| Cache::new(4096));
    let regex = COMPILED.get_or_insert_with(pattern.inner(), || Regex::new(pattern.inner()).map(Arc::new));
    Ok(regex.map_err(|error| ExecutionError::function_error("matches", error))?.is_match(text.inner()).into())
}

fn identity(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::Int(number) => format!("\"{number}\""),
        Value::UInt(number) => format!("\"{number}\""),
        Value::Float(number) => format!("\"{number}\""),
        Value::Bool(holds) => format!("\"{holds}\""),
        Value::List(values) => format!("[{}]", values.iter().map(identity).collect::<Vec<_>>().join(",")),
        Value::Map(map) => {
            let member = |(key, value): (&Key, &Value)| format!("{}:{}", identity(&key.into()), identity(value));
            let mut members: Vec<_> = map.map.iter().map(member).collect();
            members.sort();
            format!("{{{}}}", members.join(","))
        }
        other => format!("{other:?}"),
    }
}

fn to_json(value: &Value) -> Option<serde_json::Value> {
    Some(match value {
        Value::Null => serde_json::Value::Null,
        Value::String(text) => text.as_str().into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        Value::Bool(holds) => (*holds).into(),
        Value::Timestamp(time) => time.to_rfc3339().into(),
        Value::List(values) => values.iter().map(to_json).collect::<Option<_>>()?,
        Value::Map(map) => {
            let member = |(key, value): (&Key, &Value)| Some((key.to_string(), to_json(value)?));
            let members: std::collections::BTreeMap<_, _> = map.map.iter().map(member).collect::<Option<_>>()?;
            members.into_iter().collect()
        }
        _ => return None,
    })
}

fn has_mask(json: Json<'_>, place: &Place) -> bool {
    if !place.is_only_fields() {
        return json.text().contains(MASK);
    }
    place.fields.iter().any(|(name, inner)| json.get(name).is_some_and(|value| has_mask(value, inner)))
}
