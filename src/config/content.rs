//! The `project` section, and a rule's `secrets` and `writes`.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use regex::bytes::RegexBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Mode, Problem, Source,
    cel::expression,
    suggest,
    yaml::{At, List, Optional, section},
};
use crate::{
    action::{excerpt, secrets},
    policy::content::{self, Language, Paths, Severity},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Project {
    /// The project's folder, to which globs are relative. Default: this file's.
    root: Optional<String>,
    /// Default: the file's mode.
    pub mode: Optional<Mode>,
    #[serde(deserialize_with = "section")]
    languages: Languages,
    /// Files that may be written only beside another.
    #[serde(deserialize_with = "section")]
    toolchains: Vec<Toolchain>,
    /// Text that must not be written.
    #[serde(deserialize_with = "section")]
    patterns: Vec<Pattern>,
    /// Paths where some of this does not hold.
    #[serde(deserialize_with = "section")]
    exceptions: Vec<Exception>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Secrets {
    /// Kinds of secret that these calls may carry, or `all`. They are still masked.
    allow: Optional<List>,
    /// More kinds to look for: `credential-field`, `hard-coded-password`, `jwt`, or `all`.
    find: Optional<List>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Writes {
    /// CEL for the file's path, or for a list of paths.
    path: At<String>,
    /// CEL for the text that is written, or for a list of texts.
    #[serde(default)]
    content: Optional<String>,
}

/// Each is a language's name, or an extension with its dot.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Languages {
    /// What the agent is told to use.
    preferred: Optional<List>,
    /// A soft concern.
    discouraged: Optional<List>,
    /// A violation.
    forbidden: Optional<List>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Toolchain {
    name: At<String>,
    /// Globs for the files that belong to it.
    files: At<List>,
    /// The names of files, one of which must be in the same folder.
    only_beside: At<List>,
    /// Default: deny.
    #[serde(default)]
    then: Optional<Severity>,
    /// What the agent is told.
    #[serde(default)]
    reason: Optional<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pattern {
    name: At<String>,
    /// A regular expression, in which `^` and `$` match at each line.
    regex: At<String>,
    /// Globs. Default: every file.
    #[serde(default)]
    paths: Optional<List>,
    /// Default: deny.
    #[serde(default)]
    then: Optional<Severity>,
    /// What the agent is told.
    #[serde(default)]
    reason: Optional<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exception {
    /// Globs.
    paths: At<List>,
    /// Languages, toolchains, patterns and kinds of secret. Default: all but the secrets.
    #[serde(default)]
    allow: Optional<List>,
}

impl Project {
    pub fn check(&self, source: &Source) -> Result<content::Project, Problem> {
        let mut project = content::Project {
            root: self.root(source)?,
            preferred: Vec::new(),
            languages: Vec::new(),
            extensions: Vec::new(),
            toolchains: self.toolchains.iter().map(|it| it.check(source)).collect::<Result<_, _>>()?,
            patterns: self.patterns.iter().map(|it| it.check(source)).collect::<Result<_, _>>()?,
            exceptions: Vec::new(),
            is_file: |path| Path::new(path).is_file(),
        };
        let mut names = self.languages.check(&mut project, source)?;
        names.extend(all_kinds().map(String::from));
        for name in self.toolchains.iter().map(|it| &it.name).chain(self.patterns.iter().map(|it| &it.name)) {
            if names.contains(name) {
                return name.refuse(format!("{} names something else here already: rename it", excerpt(name)));
            }
            names.push(name.as_name()?.into());
        }
        for Exception { paths, allow } in &self.exceptions {
            let allow = allow.some_items(source)?;
            let allow =
                allow.iter().map(|name| one_of(name, "name", names.iter().map(String::as_str)).map(String::from));
            let (paths, allow) = (globs(&paths.some_items(source)?, false)?, allow.collect::<Result<_, _>>()?);
            project.exceptions.push(content::Exception { paths, allow });
        }
        Ok(project)
    }

    /// A root that the gate cannot see is fine: its tools may be elsewhere.
    fn root(&self, source: &Source) -> Result<String, Problem> {
        let root = source.resolve_or(self.root.as_ref(), ".")?;
        let root = root.canonicalize().or_else(|_| std::path::absolute(&root)).map_err(|error| Problem {
            at: serde_saphyr::Location::UNKNOWN,
            message: format!("cannot tell where the project's root is: {error}"),
        })?;
        Ok(crate::action::normalised(&root.to_string_lossy()))
    }
}

impl Languages {
    /// Gives the names that were listed.
    fn check(&self, project: &mut content::Project, source: &Source) -> Result<Vec<String>, Problem> {
        let mut listed = Vec::new();
        let stances = [None, Some(Severity::Concern), Some(Severity::Violation)];
        for (list, severity) in [&self.preferred, &self.discouraged, &self.forbidden].into_iter().zip(stances) {
            for item in list.items(source) {
                let name = item.to_lowercase();
                if listed.contains(&name) {
                    return item.refuse(format!("{} is listed twice: keep one", excerpt(&item)));
                }
                match (severity, Language::all().iter().find(|language| language.name == name)) {
                    (None, _) => project.preferred.push(item.value.clone()),
                    (Some(severity), Some(language)) => project.languages.push((language, severity)),
                    (Some(severity), None) if name.starts_with('.') => {
                        project.extensions.push((name.clone(), severity))
                    }
                    (Some(_), None) => {
                        let advice = suggest(&name, Language::all().iter().map(|language| language.name));
                        let other = "give any other by its extension, as in `.zig`";
                        return item.refuse(format!("unknown language {}: {advice} ({other})", excerpt(&item)));
                    }
                }
                listed.push(name);
            }
        }
        Ok(listed)
    }
}

impl Toolchain {
    fn check(&self, source: &Source) -> Result<content::Toolchain, Problem> {
        let beside = self.only_beside.some_items(source)?;
        if let Some(name) = beside.iter().find(|name| name.contains(['/', '\\', '*', '{'])) {
            return name
                .refuse("`only_beside` takes the plain names of files: list each, without a folder or wildcard");
        }
        Ok(content::Toolchain {
            name: self.name.value.clone(),
            files: globs(&self.files.some_items(source)?, true)?,
            beside: beside.into_iter().map(|name| name.value).collect(),
            severity: self.then.or(Severity::Violation),
            reason: self.reason.as_ref().map(|reason| reason.value.clone()),
        })
    }
}

impl Pattern {
    fn check(&self, source: &Source) -> Result<content::Pattern, Problem> {
        let regex = RegexBuilder::new(&self.regex).multi_line(true).crlf(true).build();
        let regex =
            regex.map_err(|error| self.regex.problem(format!("this regular expression is not valid: {error}")))?;
        if regex.is_match(b"") {
            return self.regex.refuse("this regular expression matches even empty text: make it ask for something");
        }
        Ok(content::Pattern {
            name: self.name.value.clone(),
            regex,
            paths: self.paths.as_ref().map(|paths| globs(&paths.some_items(source)?, true)).transpose()?,
            severity: self.then.or(Severity::Violation),
            reason: self.reason.as_ref().map(|reason| reason.value.clone()),
        })
    }
}

impl Secrets {
    pub fn check(&self, source: &Source) -> Result<content::Secrets, Problem> {
        let kinds = |list: &Optional<List>, known: Vec<&'static str>| {
            let mut kinds = Vec::new();
            for name in list.items(source) {
                match one_of(&name, "kind of secret", known.iter().copied().chain(["all"]))? {
                    "all" => kinds.extend(&known),
                    kind => kinds.push(kind),
                }
            }
            Ok::<_, Problem>(kinds)
        };
        let (allow, find) = (kinds(&self.allow, all_kinds().collect())?, kinds(&self.find, secrets::OPTIONAL.into())?);
        Ok(content::Secrets { allow, find })
    }
}

impl Writes {
    pub fn check(&self, source: &Source) -> Result<content::Writes, Problem> {
        let content = self.content.as_ref().map(|content| expression(content, source)).transpose()?;
        Ok(content::Writes { path: expression(&self.path, source)?, content })
    }
}

fn all_kinds() -> impl Iterator<Item = &'static str> {
    secrets::kinds().chain(secrets::OPTIONAL)
}

fn one_of<'a>(name: &At<String>, what: &str, known: impl Iterator<Item = &'a str>) -> Result<&'a str, Problem> {
    let known: Vec<_> = known.collect();
    let found = known.iter().find(|known| known.eq_ignore_ascii_case(name)).copied();
    found.ok_or_else(|| {
        name.problem(format!("unknown {what} {}: {}", excerpt(name), suggest(name, known.iter().copied())))
    })
}

/// As in an ignore file: a glob without a slash fits at any depth, and a folder stands for all that is in it. What
/// forbids ignores letter case, as some file systems do; what excepts does not.
fn globs(texts: &[At<String>], any_case: bool) -> Result<Paths, Problem> {
    let mut set = GlobSet::builder();
    for text in texts {
        let (stem, anywhere) = (text.trim_end_matches('/'), !text.trim_end_matches('/').contains('/'));
        let stem = [if anywhere { "**/" } else { "" }, stem.trim_start_matches("./").trim_start_matches('/')].concat();
        if text.is_empty() || stem.split('/').any(|step| step == "..") {
            return text.refuse("a glob names paths below the project's root: write one such as `scripts/**`");
        }
        for glob in [format!("{stem}/**"), stem].iter().skip(usize::from(text.ends_with('*'))) {
            let glob = GlobBuilder::new(glob).literal_separator(true).case_insensitive(any_case).build();
            set.add(glob.map_err(|error| text.problem(format!("this is not a glob: {}", error.kind())))?);
        }
    }
    set.build().map(Paths).map_err(|error| texts[0].problem(error.to_string()))
}
