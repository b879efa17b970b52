//! Working out what `init` would change, without changing anything.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    env,
    path::PathBuf,
    thread,
};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::{
    Args, draft, inquire,
    sections::{Additions, Section, scalar},
};
use crate::{
    cli::{
        KeyArg,
        agents::{self, Document, Entry, Hooked, Place, Rewired, Way, Wiring, real, short, spelled},
        say, visible,
    },
    config::Config,
    protocol::hook::AGENTS,
};

pub struct Plan {
    pub wiring: Wiring,
    /// The configuration as it is, and as it will be.
    pub config: [Document; 2],
    /// Held credentials, by their files.
    pub secrets: BTreeMap<PathBuf, String>,
    pub needs_key: bool,
    pub edits: Vec<Edit>,
    /// Files that could not be read.
    pub faults: Vec<String>,
    findings: Vec<String>,
    additions: Additions,
    binary: String,
    /// The configuration's upstreams and rules.
    taken: BTreeSet<String>,
}

pub struct Edit {
    pub place: Place,
    /// Each entry as it is now, and the patch for it.
    pub servers: Vec<(Entry, Rewired)>,
    pub hook: Option<Hooked>,
}

impl Plan {
    pub fn make(places: &[Place], path: PathBuf, mut wiring: Wiring, args: &Args) -> anyhow::Result<Self> {
        let document = Document::read(&path).with_context(|| format!("cannot use {}", path.display()))?;
        let loaded = document.text.as_ref().map(|_| Config::load(&path)).transpose()?;
        let mut taken = BTreeSet::new();
        if let Some(config) = &loaded {
            let rules = config.every_rule().rules().iter().map(|rule| &rule.name);
            taken.extend(config.upstreams.keys().chain(rules).map(|name| name.to_string()));
        }
        let is_first = loaded.is_none() || (wiring.config != path && !taken.contains("own-names"));
        if is_first {
            wiring.left.clear();
        }
        wiring.upstreams.retain(|_, name| wiring.config == path && taken.contains(name));
        wiring.config = path;
        let (secrets, edits, faults, findings, additions) = Default::default();
        let (config, binary, needs_key) = ([document.clone(), document], binary()?, !KeyArg::own_path()?.exists());
        let mut plan = Self { wiring, config, secrets, needs_key, edits, faults, findings, additions, binary, taken };

        let mut fresh = Vec::new();
        for place in places {
            match plan.survey(place) {
                Ok(entries) => fresh.extend(entries),
                Err(why) => {
                    plan.faults.push(format!("{} is left alone: {}", short(&place.path), visible(&format!("{why:#}"))))
                }
            }
        }
        if is_first {
            plan.begin(loaded.as_ref())?;
        }
        plan.open_model_hosts(is_first);
        plan.adopt(fresh, args)?;
        plan.edits.retain(|edit| edit.hook.is_some() || !edit.servers.is_empty());
        let [before, after] = &mut plan.config;
        if !plan.additions.is_empty() {
            after.edit(|text| Ok(plan.additions.applied_to(if before.text.is_some() { text } else { draft::HEAD })))?;
        }
        Ok(plan)
    }

    pub fn changes_anything(&self) -> bool {
        !self.edits.is_empty() || !self.additions.is_empty()
    }

    /// Entries are shown by what they mean, since a line of an agent's file may hold any number of secrets.
    pub fn shown(&self) -> String {
        let [before, after] = self.config.each_ref().map(|it| it.text.as_deref().unwrap_or_default());
        let mut lines = vec![String::new()];
        if before != after {
            lines.push(short(&self.wiring.config));
            let added = if before.is_empty() { after.into() } else { self.additions.applied_to("") };
            lines.extend(added.lines().filter(|line| !line.is_empty()).map(|line| format!("  + {}", visible(line))));
        }
        lines.extend(
            self.secrets
                .keys()
                .map(|path| format!("{}\n  + the server's credential, for you alone to read", short(path))),
        );
        for Edit { place, servers, hook } in &self.edits {
            let shared =
                if place.workspace.is_some() { "; do not commit it, since it will name your own paths" } else { "" };
            lines.push(format!("{} ({}{shared})", short(&place.path), place.agent.title()));
            for (entry, Rewired { patch, .. }) in servers {
                let (name, rewired) = (visible(entry.name()), Entry { value: patch.clone(), ..entry.clone() });
                lines.extend([format!("  - {name}: {}", entry.shown()), format!("  + {name}: {}", rewired.shown())]);
            }
            lines.extend(hook.iter().map(|hook| format!("  + {} hook: {}", hook.event, visible(&hook.command))));
        }
        lines.push(String::new());
        lines.extend(self.findings.iter().chain(&self.faults).cloned());
        lines.dedup();
        lines.join("\n")
    }

    /// Plans the hook, and gives each entry that needs an upstream: as it is now, and as it was before any rewiring.
    fn survey(&mut self, place: &Place) -> anyhow::Result<Vec<[Entry; 2]>> {
        let document = Document::read(&place.path)?;
        let (settings, mut fresh) = (document.value()?, Vec::new());
        let mut edit = Edit { place: place.clone(), servers: Vec::new(), hook: None };
        if let Some(hook) = place.hook(&self.binary, spelled(&self.wiring.config)?) {
            let ours = self.wiring.files.get(&place.path).and_then(|file| file.hook.as_ref());
            let is_outdated = |line: &str| line != hook.command && ours.is_some_and(|ours| ours.command == line);
            if place.installed_hooks(&settings).iter().all(|(line, _)| is_outdated(line)) {
                document.clone().add_hook(&hook.event, &hook.item)?;
                edit.hook = Some(hook);
            }
        }
        for entry in place.entries(&settings) {
            match (self.wiring.of(&entry), entry.upstream()) {
                (Some(rewired), _) if !self.taken.contains(rewired.patch["args"][1].as_str().unwrap_or_default()) => {
                    fresh.push([entry.clone(), Entry { value: rewired.before.clone(), ..entry }]);
                }
                (Some(rewired), _) if entry.value["command"] != self.binary => {
                    let mut rewired = rewired.clone();
                    rewired.patch["command"] = json!(self.binary);
                    edit.servers.push((entry, rewired));
                }
                (None, None) => fresh.push([entry.clone(), entry]),
                _ => {}
            }
        }
        let has_work = edit.hook.is_some() || !edit.servers.is_empty() || !fresh.is_empty();
        let is_read_only = place.path.metadata().is_ok_and(|file| file.permissions().readonly());
        anyhow::ensure!(!(has_work && is_read_only), "it is read-only");
        self.edits.push(edit);
        Ok(fresh)
    }

    fn begin(&mut self, loaded: Option<&Config>) -> anyhow::Result<()> {
        let (public, config) = (KeyArg::own_path()?.with_extension("pub"), &self.wiring.config);
        if !loaded.is_some_and(|config| config.files.iter().any(|file| real(file) == real(&public))) {
            self.additions.approver(spelled(public.strip_prefix(config.with_file_name("")).unwrap_or(&public))?);
        }
        if config.starts_with(env::current_dir()?) && !config.starts_with(public.with_file_name("")) {
            self.findings.push(
                "The configuration is in this workspace, where commands such as `git clean` reach it unnamed.".into(),
            );
        }
        let has_shell = self.taken.iter().any(|rule| rule.starts_with("shell/"));
        self.additions.basics(&self.binary, config, has_shell)
    }

    /// Only for agents that are new to the gate, so that a host which the user has removed stays removed.
    fn open_model_hosts(&mut self, is_first: bool) {
        let is_new =
            |edit: &&Edit| is_first || (edit.hook.is_some() && !self.wiring.files.contains_key(&edit.place.path));
        let hosts: BTreeSet<_> =
            self.edits.iter().filter(is_new).flat_map(|edit| draft::model_hosts(edit.place.agent)).collect();
        let text = self.config[0].text.as_deref().unwrap_or_default();
        for host in hosts.iter().filter(|host| !text.contains(*host)) {
            self.additions.add(Section::Passthrough, [scalar(host)]);
        }
    }

    fn adopt(&mut self, fresh: Vec<[Entry; 2]>, args: &Args) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        let is_new = |entry: &&Entry| !self.wiring.upstreams.contains_key(&key(entry)) && seen.insert(key(entry));
        let new: Vec<_> = fresh.iter().map(|[_, entry]| entry).filter(is_new).collect();
        let mut asking = Vec::new();
        for from_workspace in [false, true] {
            let mut group = Vec::new();
            for &entry in new.iter().filter(|entry| entry.place.workspace.is_some() == from_workspace) {
                match entry.way() {
                    Ok(way) => group.push((entry, way)),
                    Err(why) => self.leave(entry, &why),
                }
            }
            if group.is_empty() || may_ask(&group, from_workspace, args)? {
                asking.extend(group);
            } else {
                group.iter().for_each(|(entry, _)| self.leave(entry, &anyhow!("you chose not to start it")));
            }
        }
        for batch in asking.chunks(8) {
            let answers: Vec<_> = thread::scope(|scope| {
                let asked = batch.iter().map(|(entry, way)| scope.spawn(|| inquire::tools(entry, way, args.timeout)));
                asked
                    .collect::<Vec<_>>()
                    .into_iter()
                    .map(|it| it.join().unwrap_or_else(|_| Err(anyhow!("asking it failed"))))
                    .collect()
            });
            for ((entry, way), answer) in batch.iter().zip(answers) {
                match (answer, way) {
                    // The agent may have a sign-in or a transport that the gate lacks.
                    (Err(why), _) | (Ok(Err(why)), Way::Remote { .. }) => self.leave(entry, &why),
                    (Ok(tools), _) => self.draft(entry, way, tools)?,
                }
            }
        }
        for [now, entry] in fresh {
            let (Some(name), Ok(way)) = (self.wiring.upstreams.get(&key(&entry)), entry.way()) else { continue };
            let patch = entry.rewiring(&way, &self.binary, name, spelled(&self.wiring.config)?);
            if let Some(edit) = self.edits.iter_mut().find(|edit| edit.place.path == entry.place.path) {
                edit.servers.push((now, Rewired { at: entry.at, before: entry.value, patch }));
            }
        }
        Ok(())
    }

    fn draft(&mut self, entry: &Entry, way: &Way, tools: anyhow::Result<Vec<Value>>) -> anyhow::Result<()> {
        let name = self.free_name(entry.name());
        let secret = agents::own("secrets")?.join(format!("{name}-{}", &key(entry)[7..15]));
        let upstream = draft::upstream(&name, way, &format!("token_file: {}", scalar(spelled(&secret)?)));
        self.additions.add(Section::Upstreams, [upstream]);
        if let Way::Remote { credential: Some(credential), .. } = way {
            self.secrets.insert(secret, credential.token.clone());
        }
        let held = self.additions.server(&name, entry, tools.as_deref().ok());
        let why = tools.err().map(|why| visible(&format!("{why:#}, so "))).unwrap_or_default();
        self.findings.push(format!("{}: {why}{held}.", entry.title()));
        self.wiring.left.remove(&key(entry));
        self.wiring.upstreams.insert(key(entry), name);
        Ok(())
    }

    fn leave(&mut self, entry: &Entry, why: &anyhow::Error) {
        let (why, mut cover) = (visible(&format!("{why:#}")), "");
        if !self.wiring.left.contains_key(&key(entry)) {
            let rule = self.free_name(&format!("{}-by-hook", entry.name()));
            if self.additions.by_hook(&rule, entry) {
                cover = " The agent's hook will hold its tools that have risky names.";
            }
        }
        self.findings.push(format!("{} is left alone: {why}.{cover}", entry.title()));
        self.wiring.left.insert(key(entry), why);
    }

    fn free_name(&mut self, wanted: &str) -> String {
        let plain: String =
            wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-").chars().take(64).collect();
        let stem = Some(plain.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("server");
        let is_free = |name: &String| {
            let rules = ["", "-reads", "-others", "-risky", "-resources"].map(|ending| format!("{name}{ending}"));
            !AGENTS.contains(&name.as_str()) && name != "shell" && !rules.iter().any(|name| self.taken.contains(name))
        };
        let name =
            [stem.into()].into_iter().chain((2..).map(|nth| format!("{stem}-{nth}"))).find(is_free).unwrap_or_default();
        self.taken.insert(name.clone());
        name
    }
}

fn key(entry: &Entry) -> String {
    entry.fingerprint().to_string()
}

fn may_ask(group: &[(&Entry, Way)], from_workspace: bool, args: &Args) -> anyhow::Result<bool> {
    say(if from_workspace {
        "\nThese MCP servers came with this workspace. Whoever wrote it chose what they run and call:"
    } else {
        "\nTo learn their tools, Holdpoint starts or calls your MCP servers:"
    })?;
    group.iter().try_for_each(|(entry, _)| say(format_args!("  {}\n      {}", entry.title(), entry.shown())))?;
    args.confirm(if from_workspace { "Do you trust them?" } else { "Go ahead?" }, !from_workspace)
}

/// This program by its name on the PATH if it has one there, since a package manager's link outlives an upgrade.
fn binary() -> anyhow::Result<String> {
    let own = env::current_exe().context("cannot find this program's own file")?;
    let on_path: Vec<_> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).map(|folder| folder.join("holdpoint")).collect();
    Ok(spelled(on_path.iter().find(|path| path.is_absolute() && real(path) == real(&own)).unwrap_or(&own))?.into())
}
