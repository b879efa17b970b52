//! Finding the gate of a configuration, and starting it if none is running.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File, TryLockError},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};

use super::{
    ConfigArg,
    args::PASSPHRASE,
    client::{Client, TlsArg},
    files,
    operator::Operator,
};
use crate::admin::Addresses;

/// A gate on this machine that was ready a moment ago.
pub struct LocalGate {
    pub addresses: Addresses,
    pub data_dir: PathBuf,
}

impl LocalGate {
    /// In `data_dir`: what a gate that was started this way logs.
    pub const LOG_FILE: &str = "gate.log";
    /// Enough to rebuild the index of a large ledger.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// Reads no rules and no keys.
    pub fn find(config: &ConfigArg) -> anyhow::Result<Option<Self>> {
        let data_dir = config.data_dir()?;
        Ok(Addresses::of_live_gate(&data_dir)?.map(|addresses| Self { addresses, data_dir }))
    }

    /// A start that takes longer than `patience` is an error here, but goes on.
    pub fn find_or_start(config: &ConfigArg, patience: Duration) -> anyhow::Result<Self> {
        if let Some(gate) = Self::find(config)? {
            return Ok(gate);
        }
        let mut launcher = Command::new(env::current_exe().context("cannot find this program's own file")?);
        launcher.args(["start", "--launch", "--config"]).arg(path::absolute(config.existing()?)?);
        for (name, before) in outside_run() {
            match before {
                Some(value) => launcher.env(name, value),
                None => launcher.env_remove(name),
            };
        }
        launcher.env_remove(OUTSIDE_RUN).env_remove(PASSPHRASE).env_remove(super::TokenArg::VARIABLE);
        let launcher = launcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let (launcher, (done, ended)) = (launcher.context("cannot start the gate")?, mpsc::channel());
        thread::spawn(move || done.send(launcher.wait_with_output()));
        let late = || format!("the gate is still starting after {}", humantime::format_duration(patience));
        let output = ended.recv_timeout(patience).ok().with_context(late)??;
        ensure!(output.status.success(), "the gate did not start: {}", own_words(&output.stderr));
        Self::find(config)?.context("the gate stopped as soon as it had started")
    }

    /// The bearer token for the API at `addresses.control`.
    pub fn token(&self) -> anyhow::Result<String> {
        Ok(files::read(&self.data_dir.join(Addresses::TOKEN_FILE))?.trim().into())
    }

    pub fn operator(&self) -> anyhow::Result<Operator> {
        Operator::new(Client::new(&self.addresses.control, &TlsArg::default())?, &self.token()?)
    }
}

/// Sets variables that send a program through the gate, or with `None` removes them. A gate that the program starts
/// gets their earlier values, so that it neither calls itself nor trusts its own authority.
pub fn set_for_agent<'a>(command: &mut Command, variables: impl IntoIterator<Item = (&'a str, Option<&'a OsStr>)>) {
    let mut before = outside_run();
    for (name, value) in variables {
        before.entry(name.into()).or_insert_with(|| env::var_os(name));
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env(OUTSIDE_RUN, serde_json::json!(before).to_string());
}

/// The job of a short-lived process between the caller and the gate, which leaves the gate nobody's child.
pub(super) fn launch(config: &ConfigArg) -> anyhow::Result<()> {
    rustix::process::setsid().context("cannot leave the terminal")?;
    // Whoever waits for the end of a pipe that the caller inherited must not wait for the gate.
    close_fds::set_fds_cloexec(3, &[]);
    let (path, data_dir, start) = (config.existing()?, config.data_dir()?, Instant::now());
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&data_dir);
    let turn = made.and_then(|()| private_file(&data_dir.join("start.lock")));
    let turn = turn.with_context(|| format!("cannot write in {}", data_dir.display()))?;
    turn.lock()?;
    let mut started = None;
    while Addresses::of_live_gate(&data_dir)?.is_none() {
        match &mut started {
            // Another gate is starting or stopping.
            None if is_in_use(&data_dir)? => {
                ensure!(
                    start.elapsed() < LocalGate::PATIENCE,
                    "{} is in use by a gate that is not ready",
                    data_dir.display()
                );
            }
            None => {
                let mut log = open_log(&data_dir)?;
                let from = log.seek(SeekFrom::End(0))?;
                let mut serve = Command::new(env::current_exe()?);
                serve.args(["serve", "--config"]).arg(&path).current_dir(path.parent().unwrap_or(&path));
                started = Some((serve.stderr(log.try_clone()?).spawn()?, log, from));
            }
            Some((gate, log, from)) => match gate.try_wait()? {
                None => {}
                Some(_) if is_in_use(&data_dir)? => started = None,
                Some(status) => {
                    let mut said = Vec::new();
                    log.seek(SeekFrom::Start(*from))?;
                    log.read_to_end(&mut said)?;
                    bail!(if said.is_empty() { status.to_string() } else { own_words(&said) });
                }
            },
        }
        thread::sleep(POLL);
    }
    Ok(())
}

/// A gate holds the folder's lock until its process ends.
pub(super) fn is_in_use(data_dir: &Path) -> anyhow::Result<bool> {
    match File::open(data_dir)?.try_lock_shared() {
        Err(TryLockError::WouldBlock) => Ok(true),
        unlocked => Ok(unlocked.map(|()| false)?),
    }
}

pub(super) const POLL: Duration = Duration::from_millis(3);
const OUTSIDE_RUN: &str = "HOLDPOINT_OUTSIDE_RUN";

fn outside_run() -> BTreeMap<String, Option<OsString>> {
    env::var(OUTSIDE_RUN).ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

fn open_log(data_dir: &Path) -> anyhow::Result<File> {
    const KEPT: u64 = 8 << 20;
    let path = data_dir.join(LocalGate::LOG_FILE);
    if path.metadata().is_ok_and(|log| log.len() > KEPT) {
        fs::rename(&path, path.with_extension("log.old"))?;
    }
    private_file(&path).with_context(|| format!("cannot write {}", path.display()))
}

fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).read(true).append(true).mode(0o600).open(path)
}

/// The error that ended another `holdpoint` process, without what it logged before.
fn own_words(stderr: &[u8]) -> String {
    let text = format!("\n{}", String::from_utf8_lossy(stderr));
    text.rsplit("\nerror: ").next().unwrap_or_default().trim().replace("\n  ", "\n")
}
