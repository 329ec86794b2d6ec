//! Creates Tend's tables in PostgreSQL and migrates them.

use std::path::Path;

use super::{BEGIN_WRITING, Postgres};
use crate::{
    domain::base::problem::Problem,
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
/// together, the first to get the write lock does the work.
pub fn migrate(postgres: &Postgres, state: &Path) -> Result<()> {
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
        require_no_running_gateway(postgres)?;
        file::back_up(state, version, |to| transfer::back_up_to_file(postgres, to, &migrations[..version]))?;
    }
    for migration in &migrations[version..] {
        postgres.batch(&format!(
            "{}; UPDATE format SET version = version + 1",
            schema::adapt_to_dialect(migration, schema::POSTGRES_DIALECT)
        ))?;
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

pub fn require_current_in(tx: &Tx) -> Result<()> {
    schema::require_current(tx.scalar("SELECT version FROM format", &[])?.unwrap_or_default())
}

/// Returns the name of any one gateway that holds an unexpired lease.
pub fn any_running(tx: &Tx) -> Result<Option<String>> {
    tx.scalar("SELECT name FROM live_gateways WHERE lease_until > $1", &[&tx.driver.lease_clock()?])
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

/// Fails if any gateway is running, because it still uses the format that is about to be migrated.
fn require_no_running_gateway(postgres: &Postgres) -> Result<()> {
    let Some(name) = any_running(&Tx::without_clock(postgres))? else {
        return Ok(());
    };
    let cause = format!("this Tend has to migrate it, and gateway {name:?} is running on the old format");
    let hint =
        "Stop every gateway, and then start the new ones. One that has crashed counts until its `lease` has run out.";
    Err(Problem::failed(cause).hint(hint).into())
}
