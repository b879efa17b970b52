//! The state as it stood at one record, so that a start need only read on from there.
//!
//! It is no second truth and no stored format. Its checksum is keyed by the gate's secret and by the program that
//! wrote it, and on any doubt the state is derived from the whole journal again.

mod saved;
#[cfg(test)]
mod tests;

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::saved::Saved;
pub(super) use self::saved::{is_reread, pairs};
use super::{
    Error, Identity, JOURNAL, Ledger,
    identity::failed,
    index::{Index, RunFile},
    journal::{Bookmark, Journal, Options},
    state::{INDEX, State},
};
use crate::action::Secret;

pub(super) struct Cache {
    data_dir: PathBuf,
    secret: Secret,
    /// Locked for the whole of a save.
    standing: Mutex<Standing>,
}

impl Cache {
    pub fn new(data_dir: &Path, identity: &Identity) -> Arc<Self> {
        let seed = identity.secret().for_purpose("holdpoint cache").hash(program().as_bytes());
        let secret = Secret::derive("holdpoint cache checksum", &seed);
        Arc::new(Self { data_dir: data_dir.into(), secret, standing: Mutex::default() })
    }

    /// Opens the journal, and derives the state from the cache and what follows it, or else from all of it.
    pub fn start(self: &Arc<Self>, identity: &Identity, options: Options) -> Result<(Journal, State), Error> {
        let open = |mut state: State, options: Options| -> Result<_, Error> {
            let (dir, key) = (self.data_dir.join(JOURNAL), identity.key());
            let journal = match options.stepper.clone() {
                None => Journal::open(&dir, key, options, |it, at| state.replay(it, at))?,
                Some(stepper) => stepper.open(&dir, key, options, |it, at| state.replay(it, at))?,
            };
            Ok((journal, state))
        };
        let resume = || {
            let (state, bookmark) = self.load()?;
            open(state, Options { bookmark: Some(bookmark.clone()), ..options.clone() }).map(|it| (it, bookmark))
        };
        match self.path().exists().then(resume) {
            Some(Ok(((journal, state), bookmark))) => {
                let cache = Arc::clone(self);
                journal.check_skipped(&bookmark, move || cache.discard())?;
                tracing::debug!(segment = bookmark.segments().1, "started from the cache");
                self.standing.lock().saved = Some(bookmark);
                return Ok((journal, state));
            }
            Some(Err(cause)) => tracing::info!(%cause, "the cache is of no use; reading the whole journal"),
            None => {}
        }
        open(State::new(Index::create(&self.data_dir.join(INDEX))?.with_copies()), options)
    }

    fn load(&self) -> Result<(State, Bookmark), Error> {
        let path = self.path();
        let bytes = fs::read(&path).map_err(|cause| failed(&path, &cause))?;
        let checked =
            bytes.split_last_chunk().filter(|(body, sum)| blake3::Hash::from(self.secret.hash(body)) == **sum);
        let (body, _) = checked.ok_or_else(|| failed(&path, &"it is damaged, or from another gate or program"))?;
        let mut json = serde_json::Deserializer::from_slice(body).into_iter();
        let contents = json.next().ok_or_else(|| failed(&path, &"it is empty"))?;
        let Contents { mut bookmark, state, runs } = contents.map_err(|cause| failed(&path, &cause))?;
        let reader = bookmark.compare(&self.data_dir.join(JOURNAL))?;
        let names = (&runs[..], &body[json.byte_offset()..]);
        let index = Index::restore(&self.data_dir.join(INDEX), FILE, names, bookmark.segments().0)?;
        Ok((state.restore(index, &reader)?, bookmark))
    }

    fn save(&self, ledger: &Ledger, earlier: Option<&Bookmark>) -> Result<Bookmark, Error> {
        let path = self.path();
        // Every record that changes the state is appended under its lock.
        let (state, began) = (ledger.state.lock(), Instant::now());
        let (mut bookmark, taken) = (ledger.journal.bookmark(), Saved::of(&state));
        drop(state);
        let locked = began.elapsed();
        let (state, index) = taken.ok_or_else(|| failed(&path, &"a record was not wholly applied"))?;
        ledger.journal.secure(&mut bookmark, earlier)?;
        let (runs, recent) = index.write()?;
        let contents = Contents { bookmark, state, runs };
        let mut bytes = serde_json::to_vec(&contents).map_err(|cause| failed(&path, &cause))?;
        bytes.reserve_exact(recent.len() + blake3::OUT_LEN);
        bytes.extend(recent);
        bytes.extend(self.secret.hash(&bytes));
        // It is not synced: one that a power cut has spoiled fails its checksum.
        let next = path.with_extension("next");
        fs::write(&next, bytes).and_then(|()| fs::rename(&next, &path)).map_err(|cause| failed(&path, &cause))?;
        tracing::debug!(?locked, took = ?began.elapsed(), "saved the cache");
        Ok(contents.bookmark)
    }

    /// Has the next start read the whole journal, and so meet its damage.
    fn discard(&self) {
        let mut standing = self.standing.lock();
        standing.discarded = true;
        // If it stays, the next start's own check finds the damage again.
        let _ = fs::remove_file(self.path());
    }

    fn path(&self) -> PathBuf {
        self.data_dir.join(INDEX).join(FILE)
    }
}

impl Ledger {
    /// Saves the cache if a segment has begun or gone since the last time. Blocks.
    pub(super) fn refresh_cache(&self) {
        if self.cache.as_ref().is_some_and(|it| it.standing.lock().tried != self.journal.bookmark().segments()) {
            self.save_cache();
        }
    }

    /// A failure only slows the next start.
    pub(super) fn save_cache(&self) {
        let Some(cache) = &self.cache else { return };
        let mut standing = cache.standing.lock();
        if standing.discarded || self.failure().is_some() {
            return;
        }
        standing.tried = self.journal.bookmark().segments();
        match cache.save(self, standing.saved.as_ref()) {
            Ok(bookmark) => standing.saved = Some(bookmark),
            Err(error) => tracing::warn!(%error, "cannot save the cache, so the next start will be slower"),
        }
    }
}

/// In the index's folder: [`Contents`] as JSON, the index's recent names, and the checksum.
const FILE: &str = "cache";

#[derive(Serialize, Deserialize)]
struct Contents {
    bookmark: Bookmark,
    state: Saved,
    runs: Vec<RunFile>,
}

#[derive(Default)]
struct Standing {
    saved: Option<Bookmark>,
    /// The journal's oldest and newest segment at the last try.
    tried: (u32, u32),
    discarded: bool,
}

/// Tells this program from any other, which may derive another state from the same records.
fn program() -> String {
    let file = env::current_exe().and_then(fs::metadata).and_then(|it| Ok((it.len(), it.modified()?)));
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), file.map_err(|_| crate::action::Id::random()))
}
