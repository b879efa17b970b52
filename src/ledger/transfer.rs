//! Moving a whole ledger: to a backup, back from one, and into PostgreSQL.
//!
//! A backup is a folder like an embedded gate's `data_dir`, whichever kind of ledger it came from.

use std::{
    fs::{self, DirBuilder, File},
    io::Write as _,
    os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _},
    path::Path,
    time::Duration,
};

use super::{
    Error, Identity, JOURNAL, Ledger, Settings,
    identity::failed,
    journal::{self, Chunk, Summary, chunks_after, segment_path, sync_dir},
    shared::{Database, Files, Marker, has_records, refuse_copy},
};
use crate::{
    authority::{Pause, PauseScope},
    config::Postgres,
};

/// Where a ledger is kept.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub data_dir: &'a Path,
    pub postgres: Option<&'a Postgres>,
}

/// Copies a ledger, which gates may be using, to a folder that does not exist yet.
pub async fn backup(from: Place<'_>, to: &Path) -> Result<Summary, Error> {
    if to.exists() {
        return Err(failed(to, &"it exists already; a backup makes a new folder"));
    }
    let parent = std::path::absolute(to).map_err(|cause| failed(to, &cause))?.with_file_name("");
    let (draft, summary) = copy(from, &parent).await?;
    fs::rename(draft.path(), to).map_err(|cause| failed(to, &cause))?;
    sync_dir(&parent)?;
    Ok(summary)
}

/// Makes a backup the ledger of a place that has none, with every effect paused.
pub async fn restore(from: &Path, to: Place<'_>) -> Result<(Summary, Pause), Error> {
    let _lock = Identity::lock(to.data_dir)?;
    if to.postgres.is_none() && has_records(to.data_dir) {
        return Err(failed(
            to.data_dir,
            &"it holds a journal, which may be newer than the backup. Move it aside first",
        ));
    }
    let (draft, summary) = copy(Place { data_dir: from, postgres: None }, to.data_dir).await?;
    let pause = pause(draft.path(), &summary)?;
    match to.postgres {
        Some(postgres) => drop(upload(draft.path(), postgres, true).await?),
        None => {
            let journal = to.data_dir.join(JOURNAL);
            let _absent = (fs::remove_dir_all(&journal), fs::remove_file(to.data_dir.join(Marker::FILE)));
            Files::read(draft.path())?.write(to.data_dir)?;
            fs::rename(draft.path().join(JOURNAL), &journal).map_err(|cause| failed(&journal, &cause))?;
            sync_dir(to.data_dir)?;
        }
    }
    Ok((summary, pause))
}

/// Adds the records of a stopped gate's folder that the database lacks, and says how many. The folder becomes a copy.
pub async fn migrate(data_dir: &Path, to: &Postgres) -> Result<u64, Error> {
    let lock = Identity::lock(data_dir)?;
    if !has_records(data_dir) {
        return Err(failed(data_dir, &"it holds no journal, so there is nothing to move"));
    }
    let identity = Identity::open(data_dir, lock)?;
    journal::verify(&data_dir.join(JOURNAL), &identity.key().public())?;
    let (generation, added) = upload(data_dir, to, false).await?;
    Marker { generation, replica: None }.write(data_dir).map(|()| added)
}

/// Makes a verified copy in a temporary folder below `parent`.
async fn copy(from: Place<'_>, parent: &Path) -> Result<(tempfile::TempDir, Summary), Error> {
    /// Retention may take a segment from under a copy.
    const TRIES: usize = 3;
    let mut tried = 0;
    loop {
        let draft = tempfile::tempdir_in(parent).map_err(|cause| failed(parent, &cause))?;
        tried += 1;
        match fill(from, draft.path()).await {
            Err(Error::Journal(_)) if tried < TRIES => {}
            filled => return filled.map(|summary| (draft, summary)),
        }
    }
}

async fn fill(from: Place<'_>, dir: &Path) -> Result<Summary, Error> {
    let (journal, mut open) = (dir.join(JOURNAL), None::<(u32, File)>);
    fs::set_permissions(dir, std::os::unix::fs::PermissionsExt::from_mode(0o700)).map_err(|it| failed(dir, &it))?;
    DirBuilder::new().mode(0o700).create(&journal).map_err(|cause| failed(&journal, &cause))?;
    let mut write = |chunk: Chunk<'_>| {
        let path = segment_path(&journal, chunk.segment);
        let mut append = || {
            open.take_if(|(segment, _)| *segment != chunk.segment).map(|(_, file)| file.sync_all()).transpose()?;
            let (_, file) = match &mut open {
                Some(open) => open,
                None => {
                    open.insert((chunk.segment, File::options().append(true).create(true).mode(0o600).open(&path)?))
                }
            };
            file.write_all(chunk.lines)
        };
        append().map_err(|cause| failed(&path, &cause))
    };
    let files = match from.postgres {
        Some(postgres) => {
            let database = Database::connect(postgres).await?;
            database.fetch(0, write).await?;
            Files::download(&database, postgres).await?
        }
        None => {
            refuse_copy(from.data_dir)?;
            chunks_after(&from.data_dir.join(JOURNAL), None, async |chunk| write(chunk)).await?;
            Files::read(from.data_dir)?
        }
    };
    let (Some((_, last)), true) = (open, files.has_key()) else {
        return Err(Error::Unusable("there is no ledger there: it has no records, or no gate.key".into()));
    };
    last.sync_all().map_err(|cause| failed(&journal, &cause))?;
    sync_dir(&journal)?;
    files.write(dir)?;
    Ok(journal::verify(&journal, &Identity::open(dir, Identity::lock(dir)?)?.key().public())?)
}

/// The calls since the backup are forgotten, so a person must look before any can be sent a second time.
fn pause(dir: &Path, summary: &Summary) -> Result<Pause, Error> {
    let ledger = Ledger::open(Settings::embedded(dir, Duration::MAX))?;
    let reason = format!("the ledger was restored from a backup that ends at about {:.0}", summary.checkpoint.at);
    let pause = Pause::new(PauseScope::default(), Some(reason), ledger.now()).map_err(|cause| failed(dir, &cause))?;
    ledger.blocking_turn()?.pause(pause.clone())?;
    ledger.close();
    ledger.failure().map_or(Ok(pause), |cause| Err(failed(dir, &cause)))
}

/// In one transaction. Gives the database's generation, and how many records it got.
async fn upload(dir: &Path, postgres: &Postgres, only_if_empty: bool) -> Result<(String, u64), Error> {
    let (database, mut added) = (Database::connect(postgres).await?, 0);
    database.begin_at_leisure().await?;
    let (head, files) = (database.standing().await?.head, Files::read(dir)?);
    let shared = Files::download(&database, postgres).await?;
    if (only_if_empty && head.is_some()) || shared.is_of_another_gate_than(&files) {
        let advice = "PostgreSQL holds a ledger there already. Name another `ledger.schema`, or drop this one first";
        return Err(Error::Unusable(advice.into()));
    }
    files.upload(&database, postgres).await?;
    let insert = async |chunk: Chunk<'_>| {
        added += chunk.last + 1 - chunk.first;
        database.insert(&chunk).await
    };
    if !chunks_after(&dir.join(JOURNAL), head, insert).await? {
        return Err(failed(dir, &"PostgreSQL has records that this journal lacks, so this one cannot be added to it"));
    }
    if let (None, Some(copied)) = (head, Marker::read(dir)?) {
        // The same ledger goes on, so a replica with a longer copy objects rather than starting afresh.
        database.set_generation(&copied.generation).await?;
    }
    let generation = database.generation().await?;
    database.commit(&[]).await.map(|()| (generation, added))
}
