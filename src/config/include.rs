//! The `include` section: rules from other files and from the built-in packs.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{
    Mode, Problem, Source,
    rules::Rule,
    suggest,
    upstreams::Upstreams,
    yaml::{At, List, Optional, section},
};
use crate::{action::excerpt, protocol::hook::AGENTS};

/// The built-in packs, by name. All but `shell` are written for an upstream of their own name.
pub const PACKS: [(&str, &str); 5] = [
    ("shell", include_str!("../../config/packs/shell.yaml")),
    ("filesystem", include_str!("../../config/packs/filesystem.yaml")),
    ("github", include_str!("../../config/packs/github.yaml")),
    ("stripe", include_str!("../../config/packs/stripe.yaml")),
    ("kubernetes", include_str!("../../config/packs/kubernetes.yaml")),
];

/// A pack's name or a file's path, alone or with options.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(super) enum Include {
    Name(String),
    Detailed(Box<Detailed>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Detailed {
    /// A built-in pack: shell, filesystem, github, stripe or kubernetes.
    pack: Optional<String>,
    /// A YAML file with `rules`, and perhaps an `include` of its own.
    file: Optional<String>,
    /// The upstream that its rules are for, in place of any that they name.
    upstream: Optional<String>,
    /// Rules of it to leave out, by name.
    except: Optional<List>,
    /// The mode of its rules.
    mode: Optional<Mode>,
}

/// The rules of one file.
pub(super) struct Sheet {
    pub source: Source,
    pub rules: Vec<Rule>,
    /// The entry of the configuration file that led here.
    entry: Option<At<()>>,
}

impl Sheet {
    pub fn each_rule(sheets: &[Self]) -> impl Iterator<Item = (&Self, &Rule)> {
        sheets.iter().flat_map(|sheet| sheet.rules.iter().map(move |rule| (sheet, rule)))
    }

    /// Places a problem at the entry that includes it, with its own file and line.
    pub fn blame(&self, problem: Problem) -> Problem {
        match &self.entry {
            Some(entry) => entry.problem(format!("in {}", self.source.blame(problem))),
            None => problem,
        }
    }
}

/// The configuration's own rules, then those of all that it includes.
pub(super) fn gather(
    rules: Vec<Rule>,
    include: &[At<Include>],
    source: &Source,
    upstreams: &Upstreams,
) -> Result<Vec<Sheet>, Problem> {
    let mut sheets = vec![Sheet { source: source.clone(), rules, entry: None }];
    let mut reader = Reader { upstreams, within: source.path().canonicalize().into_iter().collect(), files: 0 };
    for entry in include {
        sheets.extend(
            reader.include(entry, source)?.into_iter().map(|sheet| Sheet { entry: Some(entry.with(())), ..sheet }),
        );
    }
    Ok(sheets)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Included {
    #[serde(deserialize_with = "given")]
    include: Option<Vec<At<Include>>>,
    #[serde(deserialize_with = "given")]
    rules: Option<Vec<Rule>>,
}

/// Tells a section without entries from no section.
fn given<'de, T: Default + Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    section(deserializer).map(Some)
}

struct Reader<'a> {
    upstreams: &'a Upstreams,
    /// The files that are being read, outermost first.
    within: Vec<PathBuf>,
    files: usize,
}

impl Reader<'_> {
    const MAX_FILES: usize = 1000;
    const MAX_DEPTH: usize = 16;

    fn include(&mut self, entry: &At<Include>, parent: &Source) -> Result<Vec<Sheet>, Problem> {
        let plain;
        let options = match &entry.value {
            Include::Detailed(options) => &**options,
            Include::Name(name) => {
                let (given, none) = (entry.with(name.clone()).into(), Optional::default());
                let (file, pack) = if name.contains(['/', '.']) { (given, none) } else { (none, given) };
                plain = Detailed { file, pack, ..Detailed::default() };
                &plain
            }
        };
        let source = match (&*options.pack, &*options.file) {
            (Some(pack), None) => parent.beside(format!("pack {}", pack.value).into(), text_of(pack)?),
            (None, Some(file)) => parent.beside(parent.resolve(file)?, &parent.read(file)?),
            _ => return entry.refuse("give one of `pack` and `file`"),
        };
        let mut sheets = self.read(entry, source)?;
        for name in options.except.items(parent) {
            let names: Vec<_> = sheets.iter().flat_map(|sheet| &sheet.rules).map(Rule::name).collect();
            if !names.contains(&name.as_str()) {
                return name.refuse(format!("it has no rule {}: {}", excerpt(&name), suggest(&name, names)));
            }
            sheets.iter_mut().for_each(|sheet| sheet.rules.retain(|rule| rule.name() != name.value));
        }
        self.adapt(&mut sheets, options)?;
        Ok(sheets)
    }

    fn read(&mut self, entry: &At<Include>, source: Source) -> Result<Vec<Sheet>, Problem> {
        let path = source.path().canonicalize().unwrap_or_else(|_| source.path().into());
        self.files += 1;
        if self.within.contains(&path) {
            return entry.refuse(format!("{} would include itself: remove this entry", source.path().display()));
        } else if self.files > Self::MAX_FILES || self.within.len() > Self::MAX_DEPTH {
            return entry.refuse(format!(
                "at most {} files can be included, {} deep",
                Self::MAX_FILES,
                Self::MAX_DEPTH
            ));
        }
        let Included { include, rules } = source.parse().map_err(|error| entry.problem(format!("in {error}")))?;
        // Editors empty a file before they write it.
        if include.is_none() && rules.is_none() {
            let file = source.path().display();
            return entry
                .refuse(format!("{file} has neither `rules` nor `include`: write `rules: []` if that is meant"));
        }
        let (include, rules) = (include.unwrap_or_default(), rules.unwrap_or_default());
        self.within.push(path);
        let inner = include.iter().map(|inner| self.include(inner, &source)).collect::<Result<Vec<_>, _>>();
        let inner = inner.map_err(|problem| entry.problem(format!("in {}", source.blame(problem))))?;
        self.within.pop();
        Ok([Sheet { source, rules, entry: None }].into_iter().chain(inner.into_iter().flatten()).collect())
    }

    fn adapt(&self, sheets: &mut [Sheet], options: &Detailed) -> Result<(), Problem> {
        let (pack, bound) = (options.pack.as_ref(), options.upstream.as_ref());
        let upstream = bound.or(pack.filter(|pack| pack.value != "shell"));
        let protocol = upstream.and_then(|name| self.upstreams.get(name.as_str())).map(|upstream| upstream.protocol);
        if let Some(name) = upstream.filter(|name| protocol.is_none() && !AGENTS.contains(&name.as_str())) {
            let advice = match bound {
                Some(_) => suggest(name, self.upstreams.keys().map(|name| &**name)),
                None => format!("add it, or name yours as in `{{ pack: {}, upstream: NAME }}`", name.value),
            };
            return name.refuse(format!("there is no upstream {}: {advice}", excerpt(name)));
        }
        let prefix: Vec<_> = pack.into_iter().chain(bound).map(|name| name.as_str()).collect();
        for Sheet { rules, .. } in sheets {
            // A pack has rules for a service's HTTP API and for its MCP server.
            rules.retain(|rule| pack.and(protocol).is_none_or(|protocol| rule.suits(protocol)));
            rules.iter_mut().for_each(|rule| {
                rule.adapt(
                    &prefix.join(":"),
                    bound.map(|name| name.as_str()),
                    options.mode.as_ref().map(|mode| mode.value),
                )
            });
            if let Some(pack) = pack.filter(|_| rules.is_empty()) {
                return pack.refuse("none of this pack's rules is for that upstream's protocol");
            }
        }
        Ok(())
    }
}

fn text_of(pack: &At<String>) -> Result<&'static str, Problem> {
    PACKS.iter().find(|(name, _)| *name == pack.value).map(|(_, text)| *text).ok_or_else(|| {
        let advice = suggest(pack, PACKS.map(|(name, _)| name));
        pack.problem(format!("there is no pack {}: {advice} (a file's path has a `.` or a `/`)", excerpt(pack)))
    })
}

impl<'de> Deserialize<'de> for Include {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IncludeVisitor)
    }
}

/// An untagged enum would lose the lines of the options.
struct IncludeVisitor;

impl<'de> de::Visitor<'de> for IncludeVisitor {
    type Value = Include;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pack's name, a file's path, or `{ pack: NAME, upstream: NAME }`")
    }

    fn visit_str<E>(self, name: &str) -> Result<Include, E> {
        Ok(Include::Name(name.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, options: A) -> Result<Include, A::Error> {
        Deserialize::deserialize(de::value::MapAccessDeserializer::new(options)).map(Include::Detailed)
    }
}
