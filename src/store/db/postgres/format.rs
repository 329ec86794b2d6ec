//! Creates Tend's tables in PostgreSQL and migrates them.

use std::path::Path;

use super::{BEGIN_WRITING, Postgres};
use crate::{
    calendar::TimeDelta,
    domain::base::{id::GatewayId, problem::Problem},
    probe,
    store::{
        Result,
        db::{driver::Driver, schema, sqlite::file, transfer, tx::Tx},
    },
};

/// Creates the tables that only PostgreSQL needs. `commits` holds the mark of each writer's latest commit, which shows
/// whether a commit that got no answer was stored.
const DRIVER_TABLES: &str = "
    CREATE TABLE format (version BIGINT NOT NULL); INSERT INTO format VALUES (0);
    CREATE TABLE commits (writer TEXT PRIMARY KEY, mark BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL DEFAULT now())";

/// Creates or migrates the tables, after backing up an older format to the state folder. If several gateways boot
/// together, the first to get the write lock does the work. `predecessor` is the gateway that has handed over to this
/// process in a restart, with the length of its lease.
pub fn migrate(postgres: &Postgres, state: &Path, predecessor: Option<(&GatewayId, TimeDelta)>) -> Result<()> {
    let migrations = schema::migrations();
    let version = begin(postgres)?;
    schema::reject_newer_format(version, migrations.len())?;
    if version == 0 {
        // `CREATE SCHEMA` needs a privilege that the owner of the schema may lack, even with `IF NOT EXISTS`.
        if Tx::without_clock(postgres)
            .scalar::<i64>("SELECT 1 FROM pg_namespace WHERE nspname = 'tend'", &[])?
            .is_none()
        {
            postgres.batch("CREATE SCHEMA tend")?;
        }
        postgres.batch(DRIVER_TABLES)?;
    } else if version < migrations.len() {
        require_no_peer(&running_gateways(&Tx::without_clock(postgres), predecessor.map(|(id, _)| id))?)?;
        file::back_up(state, version, |to| transfer::back_up_to_file(postgres, to, &migrations[..version]))?;
    }
    for migration in &migrations[version..] {
        postgres.batch(&format!(
            "{}; UPDATE format SET version = version + 1",
            schema::adapt_to_dialect(migration, schema::POSTGRES_DIALECT)
        ))?;
    }
    // No other gateway can declare the predecessor dead while this transaction holds the write lock, so renewing the
    // lease at its end covers all of it.
    if let Some((id, lease)) = predecessor {
        let until = postgres.lease_clock()?.map(|now| now + lease);
        let renew = "UPDATE gateways SET lease_until = $2 WHERE id = $1 AND heir IS NULL";
        Tx::without_clock(postgres).execute(renew, &[id, &until])?;
    }
    postgres.batch("DELETE FROM commits WHERE at < now() - INTERVAL '7 days'")?;
    let crash_point = |when| (version < migrations.len()).then(|| probe::crash_point(when, "migrate"));
    crash_point("before");
    postgres.batch("COMMIT")?;
    crash_point("after");
    Ok(())
}

pub fn require_current(postgres: &Postgres) -> Result<()> {
    let version = begin(postgres);
    postgres.roll_back();
    match version? {
        0 => Err(Problem::not_found("no gateway has booted on it").into()),
        version => schema::require_current(version),
    }
}

/// Fails unless this build could take the place of the running gateway `old`, under the name `name`.
pub fn check_takeover(postgres: &Postgres, old: &GatewayId, name: &str) -> Result<()> {
    let found = begin(postgres).and_then(|version| match version {
        0 => Ok((version, Vec::new())),
        _ => Ok((version, running_gateways(&Tx::without_clock(postgres), Some(old))?)),
    });
    postgres.roll_back();
    let ((version, peers), known) = (found?, schema::migrations().len());
    schema::reject_newer_format(version, known)?;
    if peers.iter().any(|peer| peer == name) {
        let cause = format!("another gateway named {name:?} is running on it");
        return Err(Problem::failed(cause).hint("Give each its own `name` under [gateway].").into());
    }
    if version < known { require_no_peer(&peers) } else { Ok(()) }
}

pub fn require_current_in(tx: &Tx) -> Result<()> {
    schema::require_current(tx.scalar("SELECT version FROM format", &[])?.unwrap_or_default())
}

/// Returns the names of the gateways that hold an unexpired lease, apart from `except`.
pub fn running_gateways(tx: &Tx, except: Option<&GatewayId>) -> Result<Vec<String>> {
    let running = "SELECT name FROM live_gateways WHERE lease_until > $1 AND id <> coalesce($2, '')";
    tx.column(running, &[&tx.driver.lease_clock()?, &except])
}

/// Begins a write transaction and checks the database's encoding. Returns the format's version, which is 0 if there are
/// no tables yet.
fn begin(postgres: &Postgres) -> Result<usize> {
    let exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'tend' AND tablename = 'format'";
    postgres.start(BEGIN_WRITING)?;
    postgres.lease_clock()?;
    let tx = Tx::without_clock(postgres);
    match tx.scalar::<String>("SELECT current_setting('server_encoding')", &[])?.as_deref() {
        Some("UTF8") => {}
        other => {
            let cause = format!("its encoding is {}, and Tend needs UTF8", other.unwrap_or_default());
            return Err(Problem::failed(cause).hint("Make it with `createdb -E UTF8 -T template0 NAME`.").into());
        }
    }
    if tx.scalar::<i64>(exists, &[])?.is_none() {
        return Ok(0);
    }
    tx.scalar("SELECT version FROM format", &[]).map(Option::unwrap_or_default)
}

/// Fails if there is a peer, because it still uses the format that is about to be migrated.
fn require_no_peer(peers: &[String]) -> Result<()> {
    let Some(name) = peers.first() else { return Ok(()) };
    let cause = format!("this Tend has to migrate it, and gateway {name:?} is running on the old format");
    let hint = "Stop every other gateway first. One that has crashed counts until its `lease` has run out.";
    Err(Problem::failed(cause).hint(hint).into())
}
