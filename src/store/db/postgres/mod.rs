//! The PostgreSQL driver, which lets any number of gateways share one database.
//!
//! Writers take turns under one advisory lock. Every rule that holds with SQLite's single writer therefore holds here
//! too, and both `seq` values and timestamps increase in commit order.

mod connect;
pub mod format;
pub mod relay;
mod session;
mod values;

use std::{
    cell::{Cell, Ref, RefCell},
    thread::sleep,
    time::{Duration, Instant},
};

pub use self::connect::Server;
use self::session::Session;
use super::{
    driver::{Access, Driver, RowCallback, TransactionStart},
    incarnation::CurrentIncarnation,
    schema,
    tx::{Params, PendingNotifications, Row, Tx},
};
use crate::{
    calendar::Timestamp,
    clock,
    domain::base::id::GatewayId,
    store::{Result, StoreError},
};

/// Begins a transaction and takes the write lock, whose key is "Tend" in ASCII. With `READ COMMITTED`, each later
/// statement sees everything that was committed before the lock was granted.
pub const BEGIN_WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1415933540)";
const CLOCK: &str = "SELECT CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS BIGINT)";
/// Limits the rows that a scan holds in memory at once.
const ROWS_PER_FETCH: usize = 32;
/// The delay between tries to check a commit that got no answer.
const COMMIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Limits how long a commit that got no answer is checked. A gateway that still holds its lease keeps trying beyond
/// this, because its workers need to know the outcome.
const COMMIT_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// One connection to PostgreSQL. It connects or reconnects only when a transaction begins.
pub struct Postgres {
    server: Server,
    incarnation: CurrentIncarnation,
    /// The timeout for one statement.
    statement_timeout: Duration,
    session: RefCell<Option<Session>>,
    is_open: Cell<bool>,
    changes: Cell<u64>,
    changes_at_begin: Cell<u64>,
    open_cursors: Cell<usize>,
    /// The key of this connection's row in `commits`.
    writer: GatewayId,
}

impl Postgres {
    pub fn new(server: Server, incarnation: CurrentIncarnation, statement_timeout: Duration) -> Self {
        Self {
            server,
            incarnation,
            statement_timeout,
            session: RefCell::default(),
            is_open: Cell::default(),
            changes: Cell::default(),
            changes_at_begin: Cell::default(),
            open_cursors: Cell::default(),
            writer: GatewayId::random(),
        }
    }

    fn session(&self) -> Result<Ref<'_, Session>> {
        Ref::filter_map(self.session.borrow(), Option::as_ref)
            .map_err(|_| StoreError::server_unavailable("the connection to PostgreSQL is lost"))
    }

    /// Runs the first statements of a transaction, and reconnects once if necessary. A connection that was closed while
    /// idle is only detected here, and should not fail the transaction.
    fn start(&self, sql: &str) -> Result<Vec<String>> {
        self.changes_at_begin.set(self.changes.get());
        self.is_open.set(sql.starts_with("BEGIN"));
        self.session.borrow_mut().take_if(|session| session.primary_token.is_cancelled());
        let first_try = self.session().and_then(|session| session.batch(sql));
        if !matches!(first_try, Err(StoreError::Unavailable(_))) {
            return first_try;
        }
        self.session.take();
        self.session.replace(Some(Session::open(&self.server, self.statement_timeout)?));
        self.session()?.batch(sql)
    }

    /// Returns whether the commit with `mark`, which got no answer, was stored. The check takes the write lock, and by
    /// then that transaction has either committed or never will.
    fn was_committed(&self, mark: i64) -> Result<bool> {
        let started = Instant::now();
        self.session.take();
        loop {
            let found = self.start(BEGIN_WRITING).and_then(|_| {
                Tx::without_clock(self).scalar::<i64>("SELECT mark FROM commits WHERE writer = $1", &[&self.writer])
            });
            self.roll_back();
            match found {
                Ok(found) => return Ok(found == Some(mark)),
                Err(_) if started.elapsed() < COMMIT_CHECK_TIMEOUT || self.incarnation.borrow().holds_lease() => {
                    sleep(COMMIT_CHECK_INTERVAL);
                }
                Err(error) => return Err(StoreError::CommitUnknown(error.to_string())),
            }
        }
    }

    fn count_changes(&self, rows: u64) {
        self.changes.set(self.changes.get() + rows);
    }
}

impl Driver for Postgres {
    fn begin(&self, access: Access) -> Result<TransactionStart> {
        let unfenced = |_| TransactionStart { now: clock::now(), live: None };
        match access {
            Access::Read => return self.start("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").map(unfenced),
            Access::Autocommit => return self.start("SELECT 1").map(unfenced),
            Access::Write => {}
        }
        let facts = format!("{BEGIN_WRITING}; {CLOCK}; SELECT version FROM format; SELECT id FROM live_gateways");
        let unreadable = || StoreError::Broken("its table `format` has no row".to_owned());
        let [_, now, version, live @ ..] = &self.start(&facts)?[..] else { return Err(unreadable()) };
        // A newer Tend may have migrated the database while this gateway was frozen.
        schema::require_current(version.parse().map_err(|_| unreadable())?)?;
        let now = clock::apply_test_clock(Timestamp::from_millis(now.parse().map_err(|_| unreadable())?));
        Ok(TransactionStart { now, live: Some(live.iter().flat_map(|id| id.parse()).collect()) })
    }

    fn commit(&self, notifications: &PendingNotifications) -> Result<()> {
        let mark = fastrand::i64(..);
        let has_changed = self.changes.get() > self.changes_at_begin.get();
        if has_changed {
            self.execute(
                "INSERT INTO commits (writer, mark) VALUES ($1, $2) ON CONFLICT (writer) DO UPDATE SET mark = $2, at = now()",
                &[&self.writer, &mark],
            )?;
        }
        for payload in relay::payloads(notifications.for_peers()) {
            self.session()?.execute(relay::NOTIFY, &[&payload])?;
        }
        self.is_open.set(false);
        let answer = self.session()?.batch("COMMIT");
        match answer {
            Err(StoreError::Unavailable(_)) if has_changed && self.was_committed(mark)? => Ok(()),
            answer => answer.map(drop),
        }
    }

    fn roll_back(&self) {
        self.open_cursors.set(0);
        if self.is_open.replace(false) && self.batch("ROLLBACK").is_err() {
            self.session.take();
        }
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.session()?.batch(sql).map(drop)
    }

    fn execute(&self, sql: &str, params: Params) -> Result<bool> {
        let rows = self.session()?.execute(sql, params)?;
        self.count_changes(rows);
        Ok(rows > 0)
    }

    fn query(&self, sql: &str, params: Params, each: RowCallback) -> Result<()> {
        let rows = self.session()?.query(sql, params)?;
        self.count_changes(if sql.starts_with("SELECT") { 0 } else { rows.len() as u64 });
        visit_rows(&rows, each).map(drop)
    }

    fn scan(&self, sql: &str, params: Params, each: RowCallback) -> Result<()> {
        let (session, depth) = (self.session()?, self.open_cursors.get());
        session.execute(&format!("DECLARE rows_{depth} NO SCROLL CURSOR FOR {sql}"), params)?;
        self.open_cursors.set(depth + 1);
        let mut fetch = || {
            let rows = session.query_uncached(&format!("FETCH {ROWS_PER_FETCH} FROM rows_{depth}"))?;
            Ok(visit_rows(&rows, each)? && rows.len() == ROWS_PER_FETCH)
        };
        let ended = std::iter::repeat_with(&mut fetch).find(|has_more| !matches!(has_more, Ok(true)));
        self.open_cursors.set(depth);
        let closed = session.batch(&format!("CLOSE rows_{depth}"));
        ended.transpose().and(closed).map(drop)
    }

    fn changes(&self) -> u64 {
        self.changes.get()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn lease_clock(&self) -> Result<Option<Timestamp>> {
        let asked_at = clock::uptime();
        let now = Tx::without_clock(self).scalar(CLOCK, &[])?;
        Ok(now.inspect(|&now| clock::sync_to_database(now, asked_at)))
    }

    /// Reports no damage, because the server is responsible for its own files.
    fn check_integrity(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn last_seq(&self, table: &str) -> Result<i64> {
        let last = format!("SELECT CASE WHEN is_called THEN last_value ELSE last_value - 1 END FROM {table}_seq_seq");
        let last = Tx::without_clock(self).scalar(&last, &[]);
        last.map(Option::unwrap_or_default)
    }

    fn set_last_seq(&self, table: &str, seq: i64) -> Result<()> {
        self.batch(&format!("SELECT setval('{table}_seq_seq', {seq} + 1, FALSE)"))
    }
}

/// Passes the rows to `each` until it breaks. Returns whether `each` wants more rows.
fn visit_rows(rows: &[tokio_postgres::Row], each: RowCallback) -> Result<bool> {
    for row in rows {
        if each(&Row(row))?.is_break() {
            return Ok(false);
        }
    }
    Ok(true)
}
