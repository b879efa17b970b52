//! Noticing that the configuration's files have changed, and reading them once they are whole.

use std::{fs, path::PathBuf, thread, time::Duration};

use super::Gate;
use crate::{
    action::Digest,
    config::{Config, Error},
};

/// Compares contents, which holds up where events do not: under editors that rename, and Kubernetes' symlink swaps.
#[derive(Default)]
pub(super) struct Watch {
    /// Nothing at first, so that a change since the start is noticed too.
    acted_on: Option<Digest>,
    /// The fault may lie in a file that only the refused configuration names, so it is tried again.
    refused: bool,
}

impl Watch {
    pub fn poll(&mut self, gate: &Gate) {
        let old = gate.loaded();
        let now = contents(&old.config.files);
        if self.acted_on == Some(now) && !(self.refused && old.config.reload().is_ok()) {
            return;
        }
        self.acted_on = None;
        if let Some(config) = settled(&old.config).filter(|_| contents(&old.config.files) == now) {
            (self.acted_on, self.refused) = (Some(now), !gate.adopt(config));
        }
        // Reading the rules leaves much garbage, which an idle gate would never give back.
        mimalloc::collect(true);
    }
}

impl Gate {
    /// Reads the configuration again, which blocks for a moment. A bad one leaves the old in force, and one that is
    /// still changing is left to the watch.
    pub fn reload(&self) {
        if let Some(config) = settled(&self.loaded().config) {
            self.adopt(config);
        }
    }
}

/// What two readings a moment apart agree on. A file that is still being written may be valid and yet lack its last
/// rules. Comparing whole readings also covers files that only the new configuration names.
fn settled(old: &Config) -> Option<Result<Config, Error>> {
    const MOMENT: Duration = Duration::from_millis(200);
    let gist = |reading: &Result<Config, Error>| reading.as_ref().map(|it| it.digest).map_err(Error::to_string);
    let first = match old.reload() {
        Ok(same) if same.digest == old.digest => return Some(Ok(same)),
        reading => gist(&reading),
    };
    thread::sleep(MOMENT);
    Some(old.reload()).filter(|second| gist(second) == first)
}

fn contents(files: &[PathBuf]) -> Digest {
    let contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap_or_default()).collect();
    Digest::of_parts(contents.iter().map(Vec::as_slice))
}
