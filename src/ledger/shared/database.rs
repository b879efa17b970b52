//! All that is said to PostgreSQL about the journal and its replicas.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    TryStreamExt as _,
    future::{try_join, try_join_all, try_join4},
};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_postgres::{AsyncMessage, Client, Row, Statement, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::schema;
use crate::{
    action::{Digest, Id},
    config::Postgres,
    ledger::{Error, journal::Chunk},
};

pub struct Database {
    pub client: Client,
    /// Told when another replica has written, and when the connection ends.
    pub news: Arc<Notify>,
    /// Begins a transaction that holds the ledger's lock.
    begin: String,
    fetch: Statement,
    standing: Statement,
    renew: Statement,
    insert: Statement,
    _connection: AbortOnDropHandle<()>,
}

/// How the ledger stands.
pub struct Standing {
    pub now: Timestamp,
    /// The number and hash of the last record.
    pub head: Option<(u64, Digest)>,
    pub replicas: Vec<Id>,
    /// The oldest of those whose lease has not run out.
    pub steward: Option<Id>,
}

/// A replica's renewal of its lease.
pub struct Renewal {
    pub replica: Id,
    pub lease: Duration,
    /// The last replica in the same folder, which is known to have stopped.
    pub predecessor: Option<Id>,
    /// Whether to strike off those whose leases have run out.
    pub reap: bool,
}

impl Database {
    /// Brings the schema up to date, too.
    pub async fn connect(postgres: &Postgres) -> Result<Self, Error> {
        let (config, tls) = postgres.connection().map_err(Error::Unusable)?;
        let (client, mut connection) = promptly(config.connect(MakeRustlsConnect::new(tls))).await?;
        let news = Arc::new(Notify::new());
        let (tell, own) = (news.clone(), Id::random().to_string());
        let insert = INSERT.replace("{own}", &own);
        let _connection = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notification(it) if it.payload() != own) {
                    tell.notify_one();
                }
            }
            tell.notify_one();
        }));
        let name = postgres.schema().map_err(Error::Unusable)?;
        let key = i64::from_be_bytes(std::array::from_fn(|at| Digest::of(name.as_bytes()).as_bytes()[at]));
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({key})");
        promptly(client.batch_execute(&SESSION.replace("{schema}", &name))).await?;
        promptly(client.batch_execute(&begin)).await?;
        schema::bring_up_to_date(&client, &name).await?;
        promptly(client.batch_execute("COMMIT")).await?;
        let prepare = |text| client.prepare(text);
        let (fetch, standing, renew, insert) =
            promptly(try_join4(prepare(FETCH), prepare(STANDING), prepare(RENEW), prepare(&insert))).await?;
        Ok(Self { client, news, begin, fetch, standing, renew, insert, _connection })
    }

    /// Takes the ledger's lock. What is asked after this, even before it is ready, is answered under the lock.
    pub async fn begin(&self) -> Result<(), Error> {
        promptly(self.client.batch_execute(&self.begin)).await
    }

    /// The same, for one who may be slow between requests.
    pub async fn begin_at_leisure(&self) -> Result<(), Error> {
        self.begin().await?;
        promptly(self.client.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")).await
    }

    pub async fn renew(&self, renewal: Option<Renewal>) -> Result<(), Error> {
        let Some(Renewal { replica, lease, predecessor, reap }) = renewal else { return Ok(()) };
        let (replica, predecessor) = (replica.to_string(), predecessor.map(|id| id.to_string()));
        promptly(self.client.execute(&self.renew, &[&replica, &lease.as_secs_f64(), &predecessor, &reap]))
            .await
            .map(drop)
    }

    /// Shows `visit` the chunks that go beyond record `seq`, as they were at one moment.
    pub async fn fetch(&self, seq: u64, mut visit: impl FnMut(Chunk<'_>) -> Result<(), Error>) -> Result<(), Error> {
        let mut rows = pin!(promptly(self.client.query_raw(&self.fetch, [seq.cast_signed()])).await?);
        while let Some(row) = promptly(rows.try_next()).await? {
            let ((last, hash), first) =
                (head(&row)?.unwrap_or((0, Digest::of(b""))), row.try_get::<_, i64>("first_seq")?);
            let (segment, lines) = (row.try_get::<_, i32>("segment")?.cast_unsigned(), row.try_get("lines")?);
            visit(Chunk { first: first.cast_unsigned(), last, hash, segment, lines })?;
        }
        Ok(())
    }

    pub async fn standing(&self) -> Result<Standing, Error> {
        let row = promptly(self.client.query_one(&self.standing, &[])).await?;
        let now = Timestamp::try_from(row.try_get::<_, std::time::SystemTime>("now")?).map_err(malformed)?;
        let id = |text: &str| text.parse::<Id>().map_err(malformed);
        let replicas = row.try_get::<_, Vec<&str>>("replicas")?.into_iter().map(id).collect::<Result<_, _>>()?;
        let steward = row.try_get::<_, Option<&str>>("steward")?.map(id).transpose()?;
        Ok(Standing { now, head: head(&row)?, replicas, steward })
    }

    pub async fn insert(&self, chunk: &Chunk<'_>) -> Result<(), Error> {
        let (first, last, segment) = (chunk.first.cast_signed(), chunk.last.cast_signed(), chunk.segment.cast_signed());
        let row: [&(dyn ToSql + Sync); 5] = [&first, &last, &chunk.hash.to_string(), &segment, &chunk.lines];
        promptly(self.client.execute(&self.insert, &row)).await.map(drop)
    }

    /// Adds the chunks and gives up the lock, in one exchange.
    pub async fn commit(&self, chunks: &[Chunk<'_>]) -> Result<(), Error> {
        let inserts = try_join_all(chunks.iter().map(|chunk| self.insert(chunk)));
        try_join(inserts, promptly(self.client.batch_execute("COMMIT"))).await.map(drop)
    }

    /// Whether a commit that got no answer went through. The lock makes it wait for one that is still under way.
    pub async fn holds(&self, chunk: &Chunk<'_>) -> Result<bool, Error> {
        self.begin().await?;
        let query = "SELECT last_seq, hash FROM journal WHERE first_seq = $1";
        let row = promptly(self.client.query_opt(query, &[&chunk.first.cast_signed()])).await?;
        self.commit(&[]).await?;
        Ok(row.as_ref().map(head).transpose()?.flatten() == Some((chunk.last, chunk.hash)))
    }

    /// The number and segment of the oldest record.
    pub async fn oldest(&self) -> Result<Option<(u64, u32)>, Error> {
        let query = "SELECT first_seq, segment FROM journal ORDER BY first_seq LIMIT 1";
        let Some(row) = promptly(self.client.query_opt(query, &[])).await? else { return Ok(None) };
        Ok(Some((row.try_get::<_, i64>(0)?.cast_unsigned(), row.try_get::<_, i32>(1)?.cast_unsigned())))
    }

    /// Changes when the ledger is restored.
    pub async fn generation(&self) -> Result<String, Error> {
        Ok(promptly(self.client.query_one("SELECT generation FROM ledger", &[])).await?.try_get(0)?)
    }

    pub async fn set_generation(&self, generation: &str) -> Result<(), Error> {
        promptly(self.client.execute("UPDATE ledger SET generation = $1", &[&generation])).await.map(drop)
    }

    pub async fn strike_off(&self, replica: Id) -> Result<(), Error> {
        promptly(self.client.execute("DELETE FROM replicas WHERE id = $1", &[&replica.to_string()])).await.map(drop)
    }

    /// Deletes the segments before this one, which can take a while.
    pub async fn drop_before(&self, segment: u32) -> Result<(), Error> {
        let query = "DELETE FROM journal
                     WHERE first_seq < (SELECT first_seq FROM journal WHERE segment >= $1 ORDER BY first_seq LIMIT 1)";
        Ok(self.client.execute(query, &[&segment.cast_signed()]).await.map(drop)?)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

/// A database that does not answer is as good as away.
pub async fn promptly<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
    /// Longer than a frozen replica can keep the lock.
    const PATIENCE: Duration = Duration::from_secs(8);
    Ok(tokio::time::timeout(PATIENCE, request).await.map_err(|_| Error::Silent)??)
}

/// The driver's own text leaves out the cause.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(said), _) => said.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn head(row: &Row) -> Result<Option<(u64, Digest)>, Error> {
    let (seq, hash) = (row.try_get::<_, Option<i64>>("last_seq")?, row.try_get::<_, Option<&str>>("hash")?);
    seq.zip(hash).map(|(seq, hash)| Ok((seq.cast_unsigned(), hash.parse().map_err(malformed)?))).transpose()
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("the ledger's tables were changed by something else: {cause}"))
}

/// A commit must reach the disk, and a replica that freezes or vanishes must lose the lock. Plans are made while the
/// tables are small, and must stay good.
const SESSION: &str = r#"
    SET search_path = "{schema}";
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '8s';
    SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    LISTEN "{schema}""#;

const FETCH: &str = "
    SELECT * FROM journal
    WHERE first_seq >= coalesce((SELECT max(first_seq) FROM journal WHERE first_seq <= $1::bigint + 1), 0)
      AND last_seq > $1
    ORDER BY first_seq";

const STANDING: &str = "
    SELECT clock_timestamp() AS now, last_seq, hash, ARRAY(SELECT id FROM replicas ORDER BY id) AS replicas,
           (SELECT id FROM replicas WHERE expires > clock_timestamp() ORDER BY since, id LIMIT 1) AS steward
    FROM ledger LEFT JOIN (SELECT last_seq, hash FROM journal ORDER BY first_seq DESC LIMIT 1) AS head ON true";

/// One who could not renew in time strikes nobody off: whatever held it up may have held up the others.
const RENEW: &str = "
    WITH gone AS (
        DELETE FROM replicas WHERE id <> $1 AND (id = $3 OR ($4 AND expires < clock_timestamp()
            AND (SELECT expires FROM replicas WHERE id = $1) > clock_timestamp())))
    INSERT INTO replicas AS old VALUES ($1, clock_timestamp(), clock_timestamp() + make_interval(secs => $2))
    ON CONFLICT (id) DO UPDATE
    SET expires = excluded.expires, since = CASE WHEN old.expires < excluded.since THEN excluded.since ELSE old.since END";

/// A notification makes a whole server commit in single file, so a lone replica sends none.
const INSERT: &str = "
    WITH added AS (INSERT INTO journal VALUES ($1, $2, $3, $4, $5))
    SELECT pg_notify(current_schema(), '{own}') WHERE (SELECT count(*) FROM replicas) > 1";
