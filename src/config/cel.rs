//! Compiling the CEL expressions that keys hold, with errors at their place in the file.

use super::{Problem, Source, error::TAG, suggest, yaml::At};
use crate::{
    action::excerpt,
    policy::{Expression, ExpressionError},
};

pub(super) fn expression(text: &At<String>, source: &Source) -> Result<Expression, Problem> {
    Expression::compile(untagged(text, source)?).map_err(|error| blame_expression(text, error))
}

/// An expression that also sees `response`.
pub(super) fn response_expression(text: &At<String>, source: &Source) -> Result<Expression, Problem> {
    Expression::compile_with_response(untagged(text, source)?).map_err(|error| blame_expression(text, error))
}

pub(super) fn blame_expression(text: &At<String>, error: ExpressionError) -> Problem {
    text.problem(match error {
        ExpressionError::Invalid(why) => format!("the CEL expression {} is not valid: {why}", excerpt(text)),
        ExpressionError::UnknownVariable { name, known } => {
            let advice = suggest(&name, known.iter().copied());
            format!("unknown variable `{name}`: {advice} (an argument is `args.{name}`, and text is \"{name}\")")
        }
    })
}

/// YAML reads `! has(args.x)` as `has(args.x)` with an empty tag.
fn untagged<'a>(text: &'a At<String>, source: &Source) -> Result<&'a str, Problem> {
    if text.spelling(source).0.trim_end_matches([' ', '\t']).ends_with('!') { text.refuse(TAG) } else { Ok(text) }
}
