//! A YAML file's text, and the files that it names.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::de::DeserializeOwned;
use serde_saphyr::Location;

use super::{Error, Problem, yaml::At};
use crate::action::{Digest, excerpt};

#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    text: Rc<str>,
    /// Every file read so far, with the digest of its contents.
    files: Rc<RefCell<Vec<(PathBuf, Digest)>>>,
    /// Every variable named so far as the place of a credential.
    pub(super) secret_variables: Rc<RefCell<BTreeSet<String>>>,
    /// What is valid, but probably not meant.
    pub(super) notes: Rc<RefCell<Vec<String>>>,
}

/// Reads a file as editors save it: UTF-8, or whatever its byte order mark says.
pub fn read_text(path: &Path) -> io::Result<String> {
    const MAX_MIB: u64 = 64;
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_MIB << 20).read_to_end(&mut bytes)? as u64 == MAX_MIB << 20 {
        return Err(io::Error::other(format!("it is not under {MAX_MIB} MiB")));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(io::Error::other(format!("line {line} is not UTF-8: save the file as UTF-8")));
    }
    Ok(text.into())
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable =
            |error| Error { file: path.into(), position: None, message: format!("cannot read it: {error}") };
        let text = read_text(path).map_err(unreadable)?;
        let files = vec![(path.into(), Digest::of(text.as_bytes()))].into();
        Ok(Self {
            path: path.into(),
            text: text.into(),
            files: Rc::new(files),
            secret_variables: Rc::default(),
            notes: Rc::default(),
        })
    }

    /// An included text, whose files count as this one's.
    pub(super) fn beside(&self, path: PathBuf, text: &str) -> Self {
        Self { path, text: text.into(), ..self.clone() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            emit_comments: false,
            // An ignored tag would drop the `!` from `when: !args.dry_run`.
            reject_unsupported_tags: true,
            // `no` and `0123` are text wherever text may stand.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| self.blame(error.into()))
    }

    pub fn blame(&self, Problem { at, message }: Problem) -> Error {
        Error { file: self.path.clone(), position: (at.line() > 0).then(|| (at.line(), at.column())), message }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn note(&self, doubt: Problem) {
        self.notes.borrow_mut().push(self.blame(doubt).to_string());
    }

    /// Whether it has nothing but comments.
    pub(super) fn is_blank(&self) -> bool {
        self.text.lines().map(str::trim).all(|line| matches!(line, "" | "---") || line.starts_with('#'))
    }

    /// A path in the file is relative to the file, or starts with `~/`. No message quotes it, since it may be a secret.
    pub(super) fn resolve(&self, path: &At<String>) -> Result<PathBuf, Problem> {
        // Passing over a journal that is kept there would forget which calls have run.
        if path.starts_with("~/") && self.relative(path).exists() {
            return path.refuse(
                "this is also in a folder named `~` beside the file: move it to the home folder, or write `./~/`",
            );
        }
        self.expand(path).map_err(|why| path.problem(why))
    }

    pub(super) fn resolve_or(&self, path: Option<&At<String>>, default: &str) -> Result<PathBuf, Problem> {
        path.map_or_else(|| Ok(self.relative(default)), |path| self.resolve(path))
    }

    pub(super) fn expand(&self, path: &str) -> Result<PathBuf, &'static str> {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        if first == "~" {
            let home = env::home_dir().ok_or("`~` needs $HOME: write the whole path")?;
            return Ok(home.join(rest.trim_start_matches('/')));
        }
        if first.starts_with('$') || (first.starts_with('~') && first != path) {
            return Err("variables and `~user` are not expanded: write the whole path, or start it with `~/` or `./`");
        }
        Ok(self.relative(path))
    }

    pub(super) fn relative(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    /// Reads a file that this one names.
    pub(super) fn read(&self, name: &At<String>) -> Result<String, Problem> {
        if name.contains("-----BEGIN") {
            return name.refuse("expected the path of a PEM file, not its contents: move them to a file");
        }
        let path = self.resolve(name)?;
        let text = read_text(&path).map_err(|error| {
            let path = excerpt(&path.to_string_lossy());
            name.problem(format!("cannot read {path}: {error}; paths are relative to the configuration file"))
        })?;
        self.files.borrow_mut().push((path, Digest::of(text.as_bytes())));
        Ok(text)
    }

    /// The files read so far, and one digest of them all.
    pub(super) fn files(&self) -> (Vec<PathBuf>, Digest) {
        let files = self.files.borrow();
        let mut paths: Vec<_> = files.iter().map(|(path, _)| path.clone()).collect();
        paths.sort();
        paths.dedup();
        (paths, Digest::of_parts(files.iter().map(|(_, digest)| digest.as_bytes().as_slice())))
    }

    /// The text before a value, and the value as it was typed.
    pub(super) fn spelling(&self, at: Location) -> Option<(&str, &str)> {
        let (before, rest) = self.text.split_at_checked(at.span().byte_offset()? as usize)?;
        Some((before, rest.get(..at.span().byte_len()? as usize)?))
    }
}
