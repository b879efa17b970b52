//! A replica's start: its keys, its copy of the journal, and its first turn.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::{Database, Files, Replica, driver::Driver};
use crate::{
    action::Id,
    config::Postgres,
    ledger::{
        Error, Identity, JOURNAL, Ledger, Settings,
        identity::failed,
        journal::{self, Cursor, Mirror, Options},
        state::State,
    },
};

/// The file that says that a `data_dir` holds a copy, and of what.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub generation: String,
    /// The last replica that ran here.
    pub replica: Option<Id>,
}

/// Returns once the replica has caught up and holds a lease.
pub fn join(postgres: Arc<Postgres>, settings: Settings) -> Result<Arc<Ledger>, Error> {
    let unusable = |cause: io::Error| Error::Unusable(format!("cannot start the ledger's thread: {cause}"));
    let (report, joined) = mpsc::channel();
    let drive = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Err(cause) => drop(report.send(Err(unusable(cause)))),
        Ok(runtime) => match runtime.block_on(start(postgres, settings)) {
            Err(error) => drop(report.send(Err(error))),
            Ok((driver, database)) => {
                let _gone = report.send(Ok(driver.ledger.clone()));
                runtime.block_on(driver.run(database));
            }
        },
    };
    let thread = thread::Builder::new().name("ledger".into()).spawn(drive).map_err(unusable)?;
    let ledger = joined.recv().map_err(|cause| unusable(io::Error::other(cause)))??;
    ledger.replica.iter().zip([thread]).for_each(|(replica, thread)| *replica.driver.lock() = Some(thread));
    Ok(ledger)
}

/// A gate that went on alone from a copy would not know what the replicas have sent since.
pub fn refuse_copy(data_dir: &Path) -> Result<(), Error> {
    let advice = "this folder is a copy of a ledger in PostgreSQL. Set `ledger.postgres` again, or leave PostgreSQL by \
                  `holdpoint ledger backup` and `holdpoint ledger restore`";
    Marker::read(data_dir)?.map_or(Ok(()), |_| Err(failed(data_dir, &advice)))
}

pub fn has_records(data_dir: &Path) -> bool {
    let dir = data_dir.join(JOURNAL);
    dir.exists()
        && !matches!(
            Cursor::open(&dir).and_then(|mut it| Ok(it.next()?.is_some())),
            Ok(false) | Err(journal::Error::Empty(_))
        )
}

impl Marker {
    pub const FILE: &str = "replica.json";

    pub fn write(&self, data_dir: &Path) -> Result<(), Error> {
        let path = data_dir.join(Self::FILE);
        let text = serde_json::to_string(self).map_err(|cause| failed(&path, &cause))?;
        Identity::write_private(&path, &text).map_err(|cause| failed(&path, &cause))
    }

    pub fn read(data_dir: &Path) -> Result<Option<Self>, Error> {
        let path = data_dir.join(Self::FILE);
        match fs::read(&path) {
            Ok(text) => serde_json::from_slice(&text).map_err(|cause| failed(&path, &cause)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(failed(&path, &cause)),
        }
    }
}

async fn start(postgres: Arc<Postgres>, settings: Settings) -> Result<(Driver, Database), Error> {
    /// A database that starts or restarts along with the gate is waited for.
    const PATIENCE: Duration = Duration::from_secs(30);
    let Settings { data_dir, journal: options, on_case, .. } = settings;
    let (lock, marker) = (Identity::lock(&data_dir)?, Marker::read(&data_dir)?);
    let mut patience = Patience { until: Instant::now() + PATIENCE, told: false };
    let (identity, generation, now) = loop {
        let lock = lock.try_clone().map_err(|cause| failed(&data_dir, &cause))?;
        match introduce(&postgres, &data_dir, lock, marker.as_ref()).await {
            Ok(introduced) => break introduced,
            Err(error) => patience.bear(error).await?,
        }
    };
    let replica = Arc::new(Replica::new(now));
    let clock = Arc::new({
        let replica = replica.clone();
        move || replica.now()
    });
    let (journal, mirror, state) = open_copy(&data_dir, &identity, Options { clock, ..options })?;
    let (marked, predecessor) = (Marker { generation, replica: Some(replica.id) }, marker.and_then(|it| it.replica));
    Marker { generation: marked.generation.clone(), replica: predecessor }.write(&data_dir)?;
    let ledger = Arc::new(Ledger::new(journal, state, identity, on_case, Some(replica.clone())));
    let mut driver = Driver::new(ledger, replica, mirror, postgres, predecessor);
    loop {
        match driver.connect().await {
            Ok(database) => return marked.write(&data_dir).map(|()| (driver, database)),
            Err(error) => patience.bear(error).await?,
        }
    }
}

/// Makes the folder and the database agree on who the gate is. The first replica's keys become everyone's.
async fn introduce(
    postgres: &Postgres,
    data_dir: &Path,
    lock: File,
    marker: Option<&Marker>,
) -> Result<(Identity, String, jiff::Timestamp), Error> {
    let database = Database::connect(postgres).await?;
    database.begin().await?;
    let (shared, generation) = (Files::download(&database, postgres).await?, database.generation().await?);
    let objection = match marker {
        _ if !has_records(data_dir) => None,
        _ if shared.is_of_another_gate_than(&Files::read(data_dir)?) => {
            Some("its journal is another gate's than the one in PostgreSQL. Give this replica an empty data_dir")
        }
        None => Some("it holds an embedded ledger. Move that into PostgreSQL with `holdpoint ledger migrate`"),
        _ if !shared.has_key() => Some(
            "it holds a copy of a ledger, but the one in PostgreSQL is empty. `holdpoint ledger migrate` puts the copy \
             back; with an empty data_dir, the gate forgets which calls have run",
        ),
        _ => None,
    };
    objection.map_or(Ok(()), |objection| Err(failed(data_dir, &objection)))?;
    if !has_records(data_dir) {
        discard_copy(data_dir)?;
    } else if marker.is_some_and(|marker| marker.generation != generation) {
        // It may be the only record of what ran after the backup.
        let aside = data_dir.join(format!("{JOURNAL}-before-{generation}"));
        fs::rename(data_dir.join(JOURNAL), &aside).map_err(|cause| failed(&aside, &cause))?;
        tracing::warn!(folder = %aside.display(), "the ledger was restored; the old copy of its journal is set aside");
    }
    shared.write(data_dir)?;
    let identity = Identity::open(data_dir, lock)?;
    Files::read(data_dir)?.upload(&database, postgres).await?;
    let now = database.standing().await?.now;
    database.commit(&[]).await.map(|()| (identity, generation, now))
}

/// The copy is not synced as it grows, so a power cut can damage it. It is then fetched again.
fn open_copy(
    data_dir: &Path,
    identity: &Identity,
    options: Options,
) -> Result<(journal::Journal, Mirror, State), Error> {
    let (dir, mut state, mut understood) = (data_dir.join(JOURNAL), State::create(data_dir)?, true);
    let replay = |entry: &journal::Entry, reader: &_| state.replay(entry, reader).inspect_err(|_| understood = false);
    let (journal, mirror) = match Mirror::open(&dir, identity.key(), options.clone(), replay) {
        Err(error @ journal::Error::Damaged { .. }) if understood => {
            tracing::warn!(%error, "the copy of the journal is damaged, and is fetched again");
            discard_copy(data_dir)?;
            state = State::new(state.index.sibling()?);
            Mirror::open(&dir, identity.key(), options, |_, _| Ok(()))
        }
        opened => opened,
    }?;
    Ok((journal, mirror, state))
}

fn discard_copy(data_dir: &Path) -> Result<(), Error> {
    let dir = data_dir.join(JOURNAL);
    if dir.exists() { fs::remove_dir_all(&dir).map_err(|cause| failed(&dir, &cause)) } else { Ok(()) }
}

struct Patience {
    until: Instant,
    told: bool,
}

impl Patience {
    /// Waits a little if the error may pass by itself, and otherwise gives it back.
    async fn bear(&mut self, error: Error) -> Result<(), Error> {
        let restarting = [SqlState::CANNOT_CONNECT_NOW, SqlState::ADMIN_SHUTDOWN, SqlState::CRASH_SHUTDOWN];
        let passing = match &error {
            Error::Postgres(error) => {
                let io = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
                // A certificate that is refused is invalid data.
                error.is_closed()
                    || io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData)
                    || error.code().is_some_and(|code| restarting.contains(code))
            }
            error => matches!(error, Error::Silent),
        };
        if !passing || Instant::now() >= self.until {
            return Err(error);
        }
        if !std::mem::replace(&mut self.told, true) {
            tracing::warn!(%error, "waiting for the database");
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
        Ok(())
    }
}
