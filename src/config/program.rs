//! The keys of an upstream that is a program.

use std::{collections::BTreeMap, path, path::PathBuf, time::Duration};

use super::{
    Credential, Problem, Source,
    credential::{Text, variable_name},
    yaml::{At, Optional, Span},
};

/// An MCP server that speaks on its standard input and output.
#[derive(PartialEq)]
pub struct Program {
    /// An absolute path, or a name to look up in the server's `PATH`.
    pub file: PathBuf,
    pub arguments: Vec<String>,
    pub env: Vec<(String, Credential)>,
    pub cwd: PathBuf,
    /// No `cwd` is configured, so a client that has a working directory gets that one.
    pub follows_client: bool,
    pub max_processes: usize,
    pub idle: Duration,
}

pub(super) struct Keys<'a> {
    pub env: &'a Optional<BTreeMap<At<String>, At<Text>>>,
    pub cwd: &'a Optional<String>,
    pub max_processes: &'a Optional<usize>,
    pub idle: &'a Optional<Span>,
}

impl Keys<'_> {
    pub fn check(&self, command: &At<Vec<At<String>>>, source: &Source) -> Result<Program, Problem> {
        let Some((file, arguments)) = command.split_first().filter(|(file, _)| !file.trim().is_empty()) else {
            return command.refuse("give the program and its arguments, such as `[npx, -y, some-server]`");
        };
        if file.contains(' ') && !file.contains('/') {
            return file.refuse("no shell reads this: give each argument as an item of its own");
        }
        let absolute = |path| path::absolute(path).map_err(|why| command.problem(why.to_string()));
        let env = self.env.iter().flat_map(|env| env.iter());
        let env = env.map(|(name, value)| Ok((variable_name(name)?, value.locate(source)?)));
        Ok(Program {
            file: if file.contains('/') { absolute(source.resolve(file)?)? } else { file.as_str().into() },
            arguments: arguments.iter().map(|argument| argument.value.clone()).collect(),
            env: env.collect::<Result<_, Problem>>()?,
            cwd: absolute(source.resolve_or(self.cwd.as_ref(), ".")?)?,
            follows_client: self.cwd.is_none(),
            max_processes: self.max_processes.within(1..=10_000, 64)?,
            idle: self.idle.above_zero()?.unwrap_or(Duration::from_mins(10)),
        })
    }

    pub fn check_absent(&self) -> Result<(), Problem> {
        let given = [needless(self.env), needless(self.cwd), needless(self.max_processes), needless(self.idle)];
        given.into_iter().flatten().next().map_or(Ok(()), Err)
    }
}

fn needless<T>(key: &Optional<T>) -> Option<Problem> {
    key.as_ref().map(|key| key.problem("this key goes with `command`, and has no effect beside `url`"))
}
