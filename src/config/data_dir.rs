//! Finding `data_dir` in a file that may not load.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Config, Error, Source, read_text, yaml::At};

impl Config {
    /// Reads `data_dir` alone, so that a fault elsewhere in the file does not lock operators out of a running gate.
    pub fn read_data_dir(path: &Path) -> Result<PathBuf, Error> {
        let source = Source::open(path)?;
        let Only { data_dir } = source.parse().or_else(|error| from_its_line(path).ok_or(error))?;
        source.resolve_or(data_dir.as_ref(), "data").map_err(|problem| source.blame(problem))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Only {
    data_dir: Option<At<String>>,
}

/// For a file that is not even YAML at the moment.
fn from_its_line(path: &Path) -> Option<Only> {
    let text = read_text(path).ok()?;
    let mut lines = text.lines().filter(|line| line.contains("data_dir") && !line.trim_start().starts_with('#'));
    match (lines.next(), lines.next()) {
        (None, _) => Some(Only::default()),
        (Some(line), None) => serde_saphyr::from_str::<Only>(line).ok().filter(|only| only.data_dir.is_some()),
        _ => None,
    }
}
