//! The globs of `match.file`.

use std::path;

use super::Source;
use crate::{action::normalised, policy::Pattern};

/// Stands for the configuration, every file that it names, and `data_dir`.
const OWN: &str = "$holdpoint";

/// The patterns for one glob: as written and with its links followed, and for `folder/**` the folder too.
pub(super) fn patterns(text: &str, source: &Source, data_dir: &path::Path) -> Result<Vec<Pattern>, String> {
    if text == OWN {
        let files = source.files().0.into_iter().map(|file| below(&file, ""));
        return files
            .chain([below(data_dir, "**")])
            .collect::<Result<Vec<_>, _>>()
            .map(|all| all.into_iter().flatten().collect());
    }
    if text.is_empty() || text.starts_with('$') {
        return Err(format!("write a path, which may start with `~/` or `**/`, or `{OWN}` for Holdpoint's own files"));
    }
    if text.starts_with("**") {
        return with_folder(text);
    }
    let plain = &text[..text.find(['*', '?', '[', '{', '\\']).unwrap_or(text.len())];
    let (folder, glob) =
        text.split_at(if plain == text { text.len() } else { plain.rfind('/').map_or(0, |at| at + 1) });
    below(&source.expand(folder)?, glob)
}

fn below(folder: &path::Path, glob: &str) -> Result<Vec<Pattern>, String> {
    let folder = path::absolute(path::Path::new(".").join(folder)).map_err(|error| error.to_string())?;
    let real =
        folder.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(folder.strip_prefix(above).ok()?)));
    let spell = |folder: &path::Path| normalised(&format!("{}/{glob}", globset::escape(&folder.to_string_lossy())));
    let mut globs: Vec<_> = [&folder].into_iter().chain(&real).map(|folder| spell(folder)).collect();
    globs.dedup();
    globs
        .iter()
        .map(|glob| with_folder(glob))
        .collect::<Result<Vec<_>, _>>()
        .map(|all| all.into_iter().flatten().collect())
}

fn with_folder(glob: &str) -> Result<Vec<Pattern>, String> {
    [glob].into_iter().chain(glob.strip_suffix("/**").filter(|folder| !folder.is_empty())).map(Pattern::path).collect()
}
