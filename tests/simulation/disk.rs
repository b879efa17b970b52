//! A disk that knows what is durable, and fails when the seed says so.

use std::{
    fs::{self, File},
    io::{self, Write as _},
    os::unix::fs::{FileExt as _, MetadataExt as _},
    panic,
    path::Path,
};

use holdpoint::ledger::journal::stepper::Disk;
use parking_lot::Mutex;
use rand::{RngExt as _, rngs::SmallRng};

pub struct FaultyDisk(Mutex<State>);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The write or sync fails.
    Error,
    /// The process dies in it, which unwinds the stack with this as its payload.
    Death,
}

impl FaultyDisk {
    pub fn new(rng: SmallRng) -> Self {
        Self(Mutex::new(State { rng, durable: Vec::new(), planned: None, struck: Vec::new() }))
    }

    /// Lets that many writes and syncs pass, and strikes the next.
    pub fn plan(&self, fault: Option<(Fault, u8)>) {
        self.0.lock().planned = fault;
    }

    /// The faults since it was last asked.
    pub fn struck(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().struck)
    }

    /// Of what was not synced, any prefix survives, and any parts of that may read as zeros.
    pub fn cut_power(&self, journal: &Path) {
        let State { rng, durable, struck, .. } = &mut *self.0.lock();
        let mut paths: Vec<_> = fs::read_dir(journal).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        for path in paths {
            let (file, bytes) = (File::options().write(true).open(&path).unwrap(), fs::read(&path).unwrap());
            let inode = file.metadata().unwrap().ino();
            let safe = durable.iter().rfind(|(it, _)| *it == inode).map_or(0, |(_, length)| *length as usize);
            let mut kept = bytes.len();
            if safe < kept {
                // Whole lines are the likeliest to pass for a whole journal.
                let mut place = |end: usize| {
                    let place = rng.random_range(safe..=end);
                    let line =
                        bytes[safe..place].iter().rposition(|byte| *byte == b'\n').map_or(safe, |it| safe + it + 1);
                    [place, line, end][rng.random_range(0..3)]
                };
                kept = place(kept);
                file.set_len(kept as u64).unwrap();
                struck.push("stop: power cut leaves a prefix");
                for _ in 0..2 {
                    let (start, end) = (place(kept), place(kept));
                    if start < end {
                        file.write_all_at(&vec![0; end - start], start as u64).unwrap();
                        struck.push("stop: power cut leaves a hole");
                    }
                }
            }
            durable.push((inode, kept as u64));
        }
    }
}

impl Disk for FaultyDisk {
    fn write(&self, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock();
        let Some(fault) = state.due() else { return file.write_all(bytes) };
        let written = [0, bytes.len(), state.rng.random_range(0..=bytes.len())][state.rng.random_range(0..3)];
        file.write_all(&bytes[..written])?;
        Err(state.strike(fault, if written == 0 { "disk: failed write" } else { "disk: short write" }))
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        let mut state = self.0.lock();
        if let Some(fault) = state.due() {
            return Err(state.strike(fault, "disk: failed sync"));
        }
        let metadata = file.metadata()?;
        state.durable.push((metadata.ino(), metadata.len()));
        Ok(())
    }
}

struct State {
    rng: SmallRng,
    /// Inodes and how much of each is synced. The last word counts.
    durable: Vec<(u64, u64)>,
    planned: Option<(Fault, u8)>,
    struck: Vec<&'static str>,
}

impl State {
    fn due(&mut self) -> Option<Fault> {
        let (fault, spared) = self.planned.take()?;
        self.planned = spared.checked_sub(1).map(|spared| (fault, spared));
        self.planned.is_none().then_some(fault)
    }

    fn strike(&mut self, fault: Fault, name: &'static str) -> io::Error {
        if fault == Fault::Death {
            panic::resume_unwind(Box::new(fault));
        }
        self.struck.push(name);
        io::Error::other(name)
    }
}
