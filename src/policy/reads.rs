//! Which parts of a call an expression reads, worked out from its syntax.

use std::collections::{BTreeMap, BTreeSet};

use cel::{
    IdedExpr,
    common::ast::{EntryExpr, Expr, LiteralValue, operators},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Reads {
    /// Its fields are the variables.
    pub root: Place,
    /// Fields read from a computed value, which may have come from anywhere in the call.
    pub anywhere: BTreeSet<String>,
    pub functions: BTreeSet<String>,
    /// The literal patterns given to `matches`.
    pub patterns: Vec<String>,
    /// Each variable that is compared with a literal text, and that text.
    pub compared: Vec<(String, String)>,
    /// Some field has a dot in its name, so that a [`Place::name`] could stand for two places.
    pub has_dotted_field: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    /// Such as `args.customer.email`.
    pub name: String,
    /// The value itself is used, not only fields of it.
    pub whole: bool,
    pub fields: BTreeMap<String, Place>,
    /// What is read of each item, or of a member chosen at run time.
    pub each: Option<Box<Place>>,
}

impl Reads {
    pub fn of(expression: &IdedExpr) -> Self {
        let mut reads = Self::default();
        reads.uses(expression, &[]);
        reads
    }

    pub fn merge(&mut self, other: &Self) {
        self.root.merge(&other.root);
        self.has_dotted_field |= other.has_dotted_field;
        self.anywhere.extend(other.anywhere.iter().cloned());
    }

    fn uses<'e>(&mut self, expression: &'e IdedExpr, bound: &[Binding<'e>]) {
        if let Some(route) = self.route(expression, bound) {
            self.root.reach(&route).whole = true;
        }
    }

    /// Notes what `expression` reads on the way, and returns the place that it stands for, if it stands for one.
    fn route<'e>(&mut self, expression: &'e IdedExpr, bound: &[Binding<'e>]) -> Option<Route<'e>> {
        match &expression.expr {
            Expr::Ident(name) => {
                let binding = bound.iter().rfind(|(variable, _)| variable == name);
                return binding.map_or_else(|| Some(vec![Some(name.as_str())]), |(_, route)| route.clone());
            }
            Expr::Select(select) => {
                return self.step(&select.operand, Some(&select.field), bound).filter(|_| !select.test);
            }
            Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
                (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                    self.uses(key, bound);
                    return self.step(operand, literal(key), bound);
                }
                (operators::IN, [key, operand]) if literal(key).is_some() => {
                    self.step(operand, literal(key), bound);
                    self.uses(operand, bound);
                }
                (name, args) => {
                    self.functions.insert(name.into());
                    self.patterns.extend(args.last().and_then(literal).filter(|_| name == "matches").map(Into::into));
                    if let (operators::EQUALS | operators::NOT_EQUALS | operators::IN, [a, b]) = (name, args) {
                        self.compares(a, b, bound);
                        self.compares(b, a, bound);
                    }
                    let target = call.target.as_deref();
                    target.into_iter().chain(args).for_each(|arg| self.uses(arg, bound));
                }
            },
            Expr::Comprehension(each) => {
                let item = self.step(&each.iter_range, None, bound);
                self.uses(&each.accu_init, bound);
                let mut inner = bound.to_vec();
                inner.extend([(each.iter_var.as_str(), item.clone()), (each.accu_var.as_str(), None)]);
                inner.extend(each.iter_var2.as_deref().map(|variable| (variable, item)));
                [&each.loop_cond, &each.loop_step, &each.result].into_iter().for_each(|part| self.uses(part, &inner));
            }
            Expr::List(list) => list.elements.iter().for_each(|element| self.uses(element, bound)),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.uses(&entry.key, bound);
                        self.uses(&entry.value, bound);
                    }
                }
            }
            Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
        }
        None
    }

    fn compares(&mut self, variable: &IdedExpr, with: &IdedExpr, bound: &[Binding<'_>]) {
        let values = if let Expr::List(list) = &with.expr { &list.elements } else { std::slice::from_ref(with) };
        if let Expr::Ident(name) = &variable.expr
            && bound.iter().all(|(inner, _)| inner != name)
        {
            self.compared.extend(values.iter().filter_map(literal).map(|text| (name.clone(), text.into())));
        }
    }

    fn step<'e>(&mut self, from: &'e IdedExpr, field: Option<&'e str>, bound: &[Binding<'e>]) -> Option<Route<'e>> {
        let Some(mut route) = self.route(from, bound) else {
            self.anywhere.extend(field.map(Into::into));
            return None;
        };
        self.has_dotted_field |= field.is_some_and(|field| field.contains('.'));
        route.push(field);
        self.root.reach(&route);
        Some(route)
    }
}

/// The variable and the fields that lead to a value, if the expression is no more than that.
pub(super) fn plain_route(expression: &IdedExpr) -> Option<Vec<&str>> {
    let (operand, field) = match &expression.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) if !select.test => (&*select.operand, select.field.as_str()),
        Expr::Call(call) if call.func_name == operators::INDEX => (call.args.first()?, literal(call.args.get(1)?)?),
        _ => return None,
    };
    let mut route = plain_route(operand)?;
    route.push(field);
    Some(route)
}

impl Place {
    /// Whether reading this place may read the one that `steps` lead to, or anything inside it.
    pub fn touches(&self, steps: &[String]) -> bool {
        let [step, rest @ ..] = steps else { return true };
        let field = self.fields.iter().filter(|(name, _)| name.eq_ignore_ascii_case(step)).map(|(_, place)| place);
        self.whole || field.chain(self.each.as_deref()).any(|place| place.touches(rest))
    }

    /// Whether its named fields are all that is read of it.
    pub fn is_only_fields(&self) -> bool {
        !self.whole && self.each.is_none()
    }

    fn reach(&mut self, route: &[Option<&str>]) -> &mut Self {
        route.iter().fold(self, |place, step| match step {
            Some(field) => place.fields.entry((*field).into()).or_insert_with(|| {
                let name = if place.name.is_empty() { (*field).into() } else { format!("{}.{field}", place.name) };
                Self { name, ..Self::default() }
            }),
            None => place.each.get_or_insert_default(),
        })
    }

    fn merge(&mut self, other: &Self) {
        self.name.clone_from(&other.name);
        self.whole |= other.whole;
        if let Some(each) = &other.each {
            self.each.get_or_insert_default().merge(each);
        }
        for (name, place) in &other.fields {
            self.fields.entry(name.clone()).or_default().merge(place);
        }
    }
}

/// Field names from a variable down; `None` stands for any item.
type Route<'e> = Vec<Option<&'e str>>;
type Binding<'e> = (&'e str, Option<Route<'e>>);

fn literal(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr { Some(text.inner()) } else { None }
}
