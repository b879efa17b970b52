//! Fuzz targets for Holdpoint's own parsers, one for each public module. Each panics when its oracle disagrees.
//!
//! No target runs a command, opens a connection, or touches a path that comes from its input.

mod fixture;
pub mod journal;
pub mod json;
pub mod requests;
pub mod secrets;
mod seeds;
pub mod settings;
pub mod signed;
pub mod streams;

use std::{fs, path::Path};

/// A check, and the inputs that it starts from.
pub struct Parser(fn(&[u8]), fn() -> Vec<Vec<u8>>);

/// Makes a binary of a module's `PARSERS`. Linking is slow, so related parsers share one.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::seed(stringify!($name), $crate::$name::PARSERS),
            |input: &[u8]| $crate::run($crate::$name::PARSERS, input)
        );
    };
}

/// The first byte selects the parser.
pub fn run(parsers: &[Parser], input: &[u8]) {
    if let Some((&selector, rest)) = input.split_first() {
        parsers[usize::from(selector) % parsers.len()].0(rest);
    }
}

/// Fills the target's corpus, if it is empty.
pub fn seed(target: &str, parsers: &[Parser]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    if fs::read_dir(&corpus).unwrap().next().is_some() {
        return;
    }
    for (selector, Parser(_, seeds)) in (0..).zip(parsers) {
        for (number, seed) in seeds().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{selector}-{number}")), [&[selector], &seed[..]].concat()).unwrap();
        }
    }
}
