//! `holdpoint mcp`

use std::{
    collections::VecDeque,
    env,
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    process::{self, ExitCode},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use super::{ConfigArg, LocalGate, TokenArg, note};
use crate::{
    admin::Addresses,
    protocol::{Code, Dialect, Refusal, wire::Glance},
    proxy::Hello,
    upstream::stdio::{self, Frame, Surroundings},
};

/// Serve an MCP upstream on standard input and output
///
/// Give this command to an MCP client in place of the server's own. It hands every message to the gate, which it starts
/// if none is running. If the upstream is a program, this client gets a process of its own, in this working directory
/// and with this environment.
#[derive(clap::Args)]
pub struct Args {
    /// A name under `upstreams`, with `protocol: mcp`
    #[arg(value_name = "NAME")]
    upstream: String,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    token: TokenArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cwd = env::current_dir().context("cannot tell the working directory")?;
    let mut token = args.token.read()?;
    let for_server = env::vars_os().filter(|(name, _)| name != TokenArg::VARIABLE && name != TokenArg::FILE_VARIABLE);
    let surroundings = Surroundings::new(cwd, for_server);
    let mut hello = Hello { upstream: args.upstream, surroundings, handshake: None };
    let mut gate = Connection::open(&args.config, &hello)?;
    for line in io::stdin().lock().split(b'\n') {
        let line = line.context("cannot read standard input")?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.trim_ascii().is_empty() {
            continue;
        }
        let message = Glance::at(line).unwrap_or_default();
        // A file that is being rotated may be missing for a moment.
        token = args.token.read().unwrap_or(token);
        // Only a request is worth starting the gate again for.
        if !gate.send(&message, line, &token) && message.asks().is_some() {
            let failure = match Connection::open(&args.config, &hello) {
                Ok(again) => {
                    gate = again;
                    (!gate.send(&message, line, &token)).then(|| "it stopped again".into())
                }
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(why) = failure {
                refuse(&message.dialect(), Code::Unavailable, format!("The gate is not running: {why}."));
            }
        }
        if message.is("initialize") {
            hello.handshake = String::from_utf8(line.into()).ok();
        }
    }
    gate.finish();
    Ok(ExitCode::SUCCESS)
}

/// The gate runs this beside each server process.
pub fn keep_server() -> anyhow::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(stdio::keep())?;
    Ok(ExitCode::SUCCESS)
}

struct Connection {
    socket: TcpStream,
    open: Open,
    reader: JoinHandle<()>,
    /// The one that the gate has.
    token: Option<String>,
}

/// The requests that the gate owes an answer, by id; `None` once it has gone.
type Open = Arc<Mutex<Option<VecDeque<(String, Dialect)>>>>;

impl Connection {
    fn open(config: &ConfigArg, hello: &Hello) -> anyhow::Result<Self> {
        let LocalGate { addresses, data_dir } = LocalGate::find_or_start(config, LocalGate::PATIENCE)?;
        let token = super::files::read(&data_dir.join(Addresses::BRIDGE_TOKEN_FILE))?;
        let mut socket = TcpStream::connect(&addresses.bridge).context("cannot reach the gate")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        write_parts(
            &mut socket,
            [token.trim().as_bytes(), &[b'\n', Frame::READY], &serde_json::to_vec(hello)?, b"\n"],
        )?;
        let mut input = BufReader::with_capacity(64 << 10, socket.try_clone()?);
        match next_frame(&mut input).as_deref() {
            Some([Frame::READY, ..]) => socket.set_read_timeout(None)?,
            Some([_, why @ ..]) => bail!("{}", String::from_utf8_lossy(why).trim()),
            _ => bail!("the gate did not take this connection; after an upgrade, `holdpoint stop` ends the old one"),
        }
        let open = Arc::new(Mutex::new(Some(VecDeque::new())));
        let owed = open.clone();
        Ok(Self { socket, open, token: None, reader: thread::spawn(move || pass_back(input, &owed)) })
    }

    /// False if the gate had gone already.
    fn send(&mut self, message: &Glance<'_>, line: &[u8], token: &Option<String>) -> bool {
        let id = message.asks().map_or("", |id| id.get());
        match self.open.lock().as_mut() {
            Some(open) => open.extend(message.asks().map(|_| (id.into(), message.dialect()))),
            None => return false,
        }
        // If a write fails, the reader is about to answer for the gate.
        if let Some(new) = token.as_ref().filter(|_| *token != self.token) {
            let _gone = write_parts(&mut self.socket, [&[Frame::TOKEN], new.as_bytes(), b"\n"]);
            self.token = Some(new.clone());
        }
        let _gone = write_parts(&mut self.socket, [&[Frame::ID], id.as_bytes(), &[b'\n', Frame::MESSAGE], line, b"\n"]);
        true
    }

    /// Waits for the answers that are under way, unless the client is no longer there to read them.
    fn finish(mut self) {
        thread::spawn(|| {
            if poll(&mut [PollFd::new(&io::stdout(), PollFlags::HUP)], None).is_ok() {
                process::exit(0);
            }
        });
        let _gone = self.socket.write_all(&[Frame::ENDED, b'\n']);
        let _ended = self.reader.join();
    }
}

fn pass_back(mut input: impl BufRead, open: &Open) {
    while let Some(frame) = next_frame(&mut input) {
        match &frame[..] {
            [Frame::MESSAGE, line @ ..] => print(line),
            [Frame::STDERR, line @ ..] => drop(io::stderr().write_all(line)),
            [Frame::ID, id @ .., _] => {
                let mut open = open.lock();
                open.as_mut().and_then(|open| open.remove(open.iter().position(|(own, _)| own.as_bytes() == id)?));
            }
            _ => break,
        }
    }
    let unanswered = open.lock().take().unwrap_or_default();
    if !unanswered.is_empty() {
        note("holdpoint: the connection to the gate ended before every request was answered");
    }
    for (_, dialect) in unanswered {
        refuse(&dialect, Code::OutcomeUnknown, "The connection to the gate ended before the answer came.".into());
    }
}

/// With its line feed. Half a frame is none.
fn next_frame(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut frame = Vec::new();
    input.read_until(b'\n', &mut frame).ok()?;
    frame.ends_with(b"\n").then_some(frame)
}

fn refuse(dialect: &Dialect, code: Code, cause: String) {
    print(&[dialect.refuse(&Refusal::new(code, cause)).body(), &b"\n"[..]].concat());
}

/// A client that no longer reads has gone, and the gate must hear of that at once.
fn print(line: &[u8]) {
    if io::stdout().write_all(line).is_err() {
        process::exit(0);
    }
}

/// In one system call where possible, so that the gate wakes once.
fn write_parts<const N: usize>(socket: &mut TcpStream, parts: [&[u8]; N]) -> io::Result<()> {
    socket.write_all(&parts.concat())
}
