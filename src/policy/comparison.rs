//! `==`, `!=` and `in` that fail on values of unlike types. CEL calls those unequal, but many servers read `"5"` as `5`
//! and `["prod"]` as `"prod"`, so a call could slip past a `deny` by its spelling.
//!
//! The interpreter has these operators built in, so they are replaced in the syntax. A comparison with literals becomes
//! `x in @0`, where the variable `@0` is a container made once, which allocates nothing. Any other becomes a function.

use std::sync::Arc;

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        functions::Function,
        traits::Container,
        types::{CelBool, CelList, CelMap, CelOptional, DYN_TYPE, Kind, LIST_TYPE, Type},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use super::{Scope, reads::plain_route};

/// The function that a failed comparison blames. Its message names only types, so it may be shown.
pub(super) const UNLIKE: &str = "@unlike";

/// The literals that an expression compares with.
#[derive(Debug, Default)]
pub(super) struct Comparisons {
    literals: Vec<Literals>,
    /// If the expression only compares one value with literals: the value's dotted name, and whether a `!` leads.
    sole: Option<(String, bool)>,
}

/// A call's variables, and those that stand for literals.
pub(super) struct Variables<'a, 's>(pub &'a Scope<'s>, pub &'a Comparisons);

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let functions: [(_, Function); 3] = [
        (EQUALS, |args| answer(equal(&*args[0], &*args[1]))),
        (DIFFERS, |args| answer(equal(&*args[0], &*args[1]).map(|equal| !equal))),
        (WITHIN, |args| answer(within(&*args[0], &*args[1]))),
    ];
    functions.into_iter().try_for_each(|(name, it)| env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], it))
}

impl Comparisons {
    /// Replaces every comparison in `syntax`.
    pub fn taken_from(syntax: &mut IdedExpr) -> Self {
        let mut comparisons = Self::default();
        comparisons.take_over(syntax);
        Self { sole: sole(syntax), ..comparisons }
    }

    /// Spares the commonest conditions the interpreter, which is still the one to explain a failure.
    pub fn shortcut(&self, scope: &Scope<'_>) -> Option<bool> {
        let (name, negated) = self.sole.as_ref()?;
        Some(self.literals.first()?.contains(&*scope.resolve(name)?).ok()? != *negated)
    }

    fn take_over(&mut self, syntax: &mut IdedExpr) {
        match &mut syntax.expr {
            Expr::Call(call) => {
                call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(|part| self.take_over(part));
                self.replace(call);
            }
            Expr::Comprehension(each) => {
                [&mut each.iter_range, &mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
                    .into_iter()
                    .for_each(|part| self.take_over(part));
            }
            Expr::Select(select) => self.take_over(&mut select.operand),
            Expr::List(list) => list.elements.iter_mut().for_each(|element| self.take_over(element)),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.take_over(&mut entry.key);
                        self.take_over(&mut entry.value);
                    }
                }
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
        }
    }

    fn replace(&mut self, call: &mut CallExpr) {
        let [left, right] = &mut call.args[..] else { return };
        let function = match call.func_name.as_str() {
            operators::EQUALS => EQUALS,
            operators::NOT_EQUALS => DIFFERS,
            operators::IN => WITHIN,
            _ => return,
        };
        if function != WITHIN && literal(left).is_some() {
            std::mem::swap(left, right);
        }
        let values = match &right.expr {
            _ if function != WITHIN => literal(right).map(|value| [value].into()),
            Expr::List(list) if list.optional_indices.is_empty() => list.elements.iter().map(literal).collect(),
            _ => None,
        };
        call.func_name = if values.is_some() { operators::IN } else { function }.into();
        if let Some(values) = values {
            right.expr = Expr::Ident(format!("@{}", self.literals.len()));
            self.literals.push(Literals { values, negated: function == DIFFERS });
        }
    }
}

impl VariableResolver for Variables<'_, '_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let Self(scope, Comparisons { literals, .. }) = self;
        match variable.strip_prefix('@').and_then(|index| index.parse::<usize>().ok()) {
            Some(index) => Some(CowVal::Borrowed(literals.get(index)?)),
            None => scope.resolve(variable),
        }
    }
}

const EQUALS: &str = "@equals";
const DIFFERS: &str = "@differs";
const WITHIN: &str = "@within";

#[derive(Clone, Debug)]
struct Literals {
    values: Arc<[LiteralValue]>,
    /// It holds everything but its values.
    negated: bool,
}

impl Val for Literals {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: Type = LIST_TYPE;
        &TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Container for Literals {
    fn contains(&self, value: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(decided_by(true, self.values.iter().map(|literal| equal(value, &*literal.to_val())))? != self.negated)
    }
}

/// The names of two types that cannot be compared.
struct Unlike(&'static str, &'static str);

impl From<Unlike> for ExecutionError {
    fn from(Unlike(a, b): Unlike) -> Self {
        let either = |name| a == name || b == name;
        let advice = if either(LIST) || either(MAP) {
            "compare its items, as in `x.exists(item, item == …)`, or test `type(x)` first"
        } else if either(BOOL) && either(STRING) {
            "write `bool(x)` to take both `true` and `\"true\"`"
        } else if either(NUMBER) && either(STRING) {
            "write `int(x)`, `double(x)` or `string(x)` to take both `5` and `\"5\"`"
        } else {
            "convert one side, or test `type(x)` first"
        };
        Self::function_error(UNLIKE, format!("it compares {a} with {b}: {advice}"))
    }
}

const BOOL: &str = "a boolean";
const NUMBER: &str = "a number";
const STRING: &str = "a string";
const LIST: &str = "a list";
const MAP: &str = "a map";

fn equal(a: &dyn Val, b: &dyn Val) -> Result<bool, Unlike> {
    let kind = common_kind(a, b)?;
    if kind == Kind::List
        && let (Some(a), Some(b)) = (a.downcast_ref::<CelList>(), b.downcast_ref::<CelList>())
    {
        return Ok(a.len() == b.len() && decided_by(false, a.iter().zip(b.iter()).map(|(a, b)| equal(&**a, &**b)))?);
    }
    if kind == Kind::Map
        && let (Some(members), Some(others)) = (a.downcast_ref::<CelMap>(), b.downcast_ref::<CelMap>())
    {
        let alike = members.iter().map(|(key, value)| match b.as_indexer().map(|map| map.get(key.inner())) {
            Some(Ok(other)) => equal(&**value, &*other),
            _ => within(key.inner(), b),
        });
        return Ok(members.len() == others.len() && decided_by(false, alike)?);
    }
    if kind == Kind::Opaque
        && let (Some(a), Some(b)) = (a.downcast_ref::<CelOptional>(), b.downcast_ref::<CelOptional>())
        && let (Some(a), Some(b)) = (a.inner(), b.inner())
    {
        return equal(a, b);
    }
    Ok(a.equals(b))
}

fn within(value: &dyn Val, container: &dyn Val) -> Result<bool, Unlike> {
    /// Only a rule's own maps mix types of key, and a miss in a call's large map must stay cheap.
    const KEYS_TRIED: usize = 64;
    if let Some(list) = container.downcast_ref::<CelList>() {
        return decided_by(true, list.iter().map(|item| equal(value, &**item)));
    }
    let map = container.downcast_ref::<CelMap>().ok_or_else(|| Unlike(type_name(container), "a list or a map"))?;
    if map.contains(value).is_ok_and(|found| found) {
        return Ok(true);
    }
    map.keys().take(KEYS_TRIED).try_for_each(|key| common_kind(value, key.inner()).map(drop)).map(|()| false)
}

/// As `||` for `true` and `&&` for `false`: one such result decides, even beside a failure.
fn decided_by(decisive: bool, results: impl Iterator<Item = Result<bool, Unlike>>) -> Result<bool, Unlike> {
    let mut otherwise = Ok(!decisive);
    for result in results {
        match result {
            Ok(result) if result == decisive => return Ok(decisive),
            Ok(_) => {}
            Err(_) => otherwise = result,
        }
    }
    otherwise
}

/// Numbers compare with each other, and null with anything.
fn common_kind(a: &dyn Val, b: &dyn Val) -> Result<Kind, Unlike> {
    match (a.get_type().kind(), b.get_type().kind()) {
        (kind, other) if kind == other => Ok(kind),
        (Kind::NullType, _) | (_, Kind::NullType) => Ok(Kind::NullType),
        (Kind::Int | Kind::UInt | Kind::Double, Kind::Int | Kind::UInt | Kind::Double) => Ok(Kind::Double),
        _ => Err(Unlike(type_name(a), type_name(b))),
    }
}

fn type_name(value: &dyn Val) -> &'static str {
    match value.get_type().kind() {
        Kind::Boolean => BOOL,
        Kind::Int | Kind::UInt | Kind::Double => NUMBER,
        Kind::String => STRING,
        Kind::List => LIST,
        Kind::Map => MAP,
        Kind::NullType => "null",
        Kind::Bytes => "bytes",
        Kind::Timestamp => "a timestamp",
        Kind::Duration => "a duration",
        Kind::Type => "a type",
        _ => "an optional value",
    }
}

fn sole(syntax: &IdedExpr) -> Option<(String, bool)> {
    let Expr::Call(call) = &syntax.expr else { return None };
    match (call.func_name.as_str(), &call.args[..]) {
        (operators::LOGICAL_NOT, [inner]) => sole(inner).map(|(name, negated)| (name, !negated)),
        (operators::IN, [value, _]) => Some((plain_route(value)?.join("."), false)),
        _ => None,
    }
}

fn literal(syntax: &IdedExpr) -> Option<LiteralValue> {
    if let Expr::Literal(value) = &syntax.expr { Some(value.clone()) } else { None }
}

fn answer<'b, 'v>(result: Result<bool, Unlike>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    Ok(CowVal::Borrowed(if result? { &CelBool::TRUE } else { &CelBool::FALSE }))
}
