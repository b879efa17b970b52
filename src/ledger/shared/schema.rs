//! The tables, and the steps that lead from each version of them to the next.

use tokio_postgres::Client;

use super::database::promptly;
use crate::ledger::Error;

/// Step N makes version N. A released step never changes.
const STEPS: [&str; 1] = ["
    CREATE TABLE ledger (version integer NOT NULL, generation text NOT NULL);
    INSERT INTO ledger VALUES (0, gen_random_uuid());
    CREATE TABLE journal (
        first_seq bigint PRIMARY KEY, last_seq bigint NOT NULL, hash text NOT NULL, segment integer NOT NULL,
        lines bytea NOT NULL);
    ALTER TABLE journal ALTER lines SET STORAGE EXTERNAL;
    CREATE TABLE replicas (id text PRIMARY KEY, since timestamptz NOT NULL, expires timestamptz NOT NULL);
    CREATE TABLE files (name text PRIMARY KEY, sealed boolean NOT NULL, content bytea NOT NULL)"];

/// Under the ledger's lock, so that replicas can start together.
pub async fn bring_up_to_date(client: &Client, schema: &str) -> Result<(), Error> {
    let query = "SELECT current_schema() IS NOT NULL, to_regclass('ledger') IS NOT NULL";
    let found = promptly(client.query_one(query, &[])).await?;
    // Even with IF NOT EXISTS this takes a privilege that a user who was given a schema need not have.
    if !found.try_get::<_, bool>(0)? {
        promptly(client.batch_execute(&format!(r#"CREATE SCHEMA "{schema}""#))).await?;
    }
    let version = match found.try_get(1)? {
        true => promptly(client.query_one("SELECT version FROM ledger", &[])).await?.try_get::<_, i32>(0)?,
        false => 0,
    };
    let Some(steps) = usize::try_from(version).ok().and_then(|done| STEPS.get(done..)) else {
        let known = STEPS.len();
        return Err(Error::Unusable(format!(
            "the ledger in PostgreSQL has version {version}, and this Holdpoint knows version {known}: upgrade it"
        )));
    };
    for step in steps {
        client.batch_execute(&format!("{step}; UPDATE ledger SET version = version + 1")).await?;
    }
    Ok(())
}
