//! The parts of a `match` that look into a call: its shell command and its files.

use std::{borrow::Cow, collections::BTreeSet, ops::Deref, sync::OnceLock};

use super::{CommandPattern, Pattern, Rule, Then, selector::folded};
use crate::action::{
    Draft,
    shell::{Command, MANY, SOME, Script, quoted, shown},
};

/// Read when a rule first needs them.
pub(super) struct Contents<'a> {
    call: &'a Draft,
    script: OnceLock<Script>,
    files: OnceLock<BTreeSet<String>>,
    /// In the order of `files`.
    folded: OnceLock<Vec<String>>,
}

pub(super) enum Fit {
    Yes,
    /// With the part that does not match.
    No(&'static str),
    /// It fits for some value of what is unknown, which this says.
    Maybe(String),
}

impl<'a> Contents<'a> {
    pub fn new(call: &'a Draft) -> Self {
        Self { call, script: OnceLock::new(), files: OnceLock::new(), folded: OnceLock::new() }
    }

    /// A `deny` or `hold` needs one command and one file to match. An `allow` needs one command and every file.
    pub fn fit(&self, rule: &Rule) -> Fit {
        let command = if rule.selector.command.is_empty() { Fit::Yes } else { self.fit_command(rule) };
        if rule.selector.file.is_empty() || matches!(command, Fit::No(_)) {
            return command;
        }
        match self.fit_files(rule) {
            Fit::Yes => command,
            file => file,
        }
    }

    /// A command of the call that none of these rules lets run, so that `ls; rm x` does not pass as `ls`.
    pub fn unruled<'r>(&self, rules: impl Iterator<Item = &'r Rule> + Clone) -> Option<String> {
        // An approver sees the whole call.
        let covers_all =
            |rule: &Rule| matches!(rule.then, Then::Hold { approvals: 1.., .. }) || !rule.selector.looks_inside();
        if rules.clone().any(covers_all) {
            return None;
        }
        let arguments: BTreeSet<_> = rules.clone().map(|rule| rule.selector.argument.as_deref()).collect();
        arguments.into_iter().find_map(|argument| {
            let rules = rules.clone().filter(|rule| rule.selector.argument.as_deref() == argument);
            let script = self.script(argument);
            let mut commands = script.commands.iter().filter(|command| command.needs_rule);
            let command = commands.find(|command| !rules.clone().any(|rule| names(rule, command)))?;
            Some(match script.unread {
                Some(why) => format!("No rule allows a command that cannot be read: {why}."),
                None => format!("No rule allows the command {}.", quoted(&command.spellings[0])),
            })
        })
    }

    fn fit_command(&self, rule: &Rule) -> Fit {
        let script = self.script(rule.selector.argument.as_deref());
        if script.commands.iter().any(|command| names(rule, command)) {
            return Fit::Yes;
        }
        let could_match = |command: &&Command| any_spelling(rule, command, CommandPattern::may_match);
        match (script.commands.iter().find(could_match), script.unread) {
            (None, _) => Fit::No("command"),
            (Some(_), Some(why)) => Fit::Maybe(format!("the command could not be evaluated ({why})")),
            (Some(command), None) => Fit::Maybe(match shown(&command.spellings[0]).as_str() {
                "…" => "the command could not be evaluated (it runs text that only the shell will know)".into(),
                _ => {
                    let text = quoted(&command.spellings[0]);
                    format!("the command {text} could not be evaluated (only the shell will know all of it)")
                }
            }),
        }
    }

    fn fit_files(&self, rule: &Rule) -> Fit {
        let (script, patterns) = (self.script(None), &rule.selector.file);
        let files = self.files.get_or_init(|| self.call.files(&script));
        let matches = |path: &String| patterns.iter().any(|pattern| pattern.matches(path));
        let unread = script.unread.or(self.call.has_more_files().then_some("its wildcards match too many"));
        let fits = match rule.then {
            Then::Allow if files.is_empty() || !files.iter().all(matches) => return Fit::No("file"),
            Then::Allow => {
                unread.is_none() && files.iter().all(|path| path.starts_with('/') && !path.contains([SOME, MANY]))
            }
            _ => files.iter().any(matches),
        };
        let placed = |pattern: &Pattern| !pattern.as_str().starts_with("**");
        let adrift = files.iter().find(|path| !path.starts_with('/') && patterns.iter().any(placed));
        let why = match (unread, adrift, &rule.then) {
            _ if fits => return Fit::Yes,
            (Some(why), ..) => why.into(),
            (_, Some(path), _) => format!("{} is not an absolute path", quoted(path)),
            (.., Then::Allow) => "only the shell or the tool will know them".into(),
            _ => return self.fit_respelled(files, patterns),
        };
        Fit::Maybe(format!("its files could not be evaluated ({why})"))
    }

    /// The gate cannot tell whether the tool's file system ignores letter case and Unicode form.
    fn fit_respelled(&self, files: &BTreeSet<String>, patterns: &[Pattern]) -> Fit {
        let folded = self.folded.get_or_init(|| files.iter().map(|path| folded(path)).collect());
        let found = files.iter().zip(folded).find(|(_, path)| patterns.iter().any(|it| it.matches_folded(path)));
        found.map_or(Fit::No("file"), |(path, _)| {
            Fit::Maybe(format!("{} matches where letter case and Unicode form are ignored", quoted(path)))
        })
    }

    fn script(&self, argument: Option<&str>) -> impl Deref<Target = Script> {
        match argument {
            None => Cow::Borrowed(self.script.get_or_init(|| self.call.script(None))),
            argument => Cow::Owned(self.call.script(argument)),
        }
    }
}

/// Whether the rule certainly matches. An `allow` takes a command only as it stands.
fn names(rule: &Rule, command: &Command) -> bool {
    match rule.then {
        Then::Allow => rule.selector.command.iter().any(|pattern| pattern.must_match(&command.spellings[0])),
        _ => any_spelling(rule, command, CommandPattern::must_match),
    }
}

fn any_spelling(rule: &Rule, command: &Command, matches: fn(&CommandPattern, &str) -> bool) -> bool {
    command.spellings.iter().any(|spelling| rule.selector.command.iter().any(|pattern| matches(pattern, spelling)))
}
