//! A blocking connection to PostgreSQL, for use on a thread that may block.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::Duration,
};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Row, SimpleQueryMessage, Statement, error::SqlState};
use tokio_util::sync::CancellationToken;

use super::{
    connect::{SESSION_SETTINGS, Server, timeout_message},
    values,
};
use crate::store::{Result, StoreError, db::tx::Params};

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    statement_timeout: Duration,
    /// Whether a statement timed out. Its answer is still outstanding, so the connection cannot be used again.
    is_stuck: Cell<bool>,
    server: Server,
    /// This token is cancelled when the connected host stops being the primary.
    pub primary_token: CancellationToken,
    runtime: Runtime,
}

impl Session {
    pub fn open(server: &Server, statement_timeout: Duration) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(StoreError::server_unavailable)?;
        let (server, primary_token) = (server.clone(), server.primary_token());
        let (client, connection) = runtime.block_on(server.connect())?;
        runtime.spawn(connection);
        let session = Self {
            client,
            statements: RefCell::default(),
            statement_timeout,
            is_stuck: Cell::new(false),
            server,
            primary_token,
            runtime,
        };
        session.batch(SESSION_SETTINGS).map(|_| session)
    }

    /// Runs any number of statements without parameters, and returns the first column of all their rows.
    pub fn batch(&self, sql: &str) -> Result<Vec<String>> {
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        Ok(self.wait(self.client.simple_query(sql))?.into_iter().filter_map(first).collect())
    }

    pub fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        self.wait(self.client.execute_raw(&self.prepare(sql, params)?, values::param_values(params)))
    }

    pub fn query(&self, sql: &str, params: Params) -> Result<Vec<Row>> {
        let values: Vec<_> = values::param_values(params).collect();
        let values: Vec<_> = values.iter().map(|value| value as _).collect();
        self.wait(self.client.query(&self.prepare(sql, params)?, &values))
    }

    /// Runs a query without caching its prepared statement. Use this for a statement whose columns vary, such as
    /// `FETCH`.
    pub fn query_uncached(&self, sql: &str) -> Result<Vec<Row>> {
        self.wait(self.client.query_typed(sql, &[]))
    }

    fn prepare(&self, sql: &str, params: Params) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.client.prepare_typed(sql, &values::param_types(params))).map_err(|error| {
            if let StoreError::Broken(cause) = error {
                StoreError::Broken(format!("{cause}, in: {sql}"))
            } else {
                error
            }
        })?;
        self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Blocks until `request` finishes or times out. A read-only error means that the host is no longer the primary, so
    /// it makes every connection reconnect.
    fn wait<T>(&self, request: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> Result<T> {
        if !self.is_stuck.get()
            && let Ok(answer) =
                self.runtime.block_on(async { tokio::time::timeout(self.statement_timeout, request).await })
        {
            if answer.as_ref().is_err_and(|error| error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)) {
                self.server.record_switchover();
            }
            return Ok(answer?);
        }
        self.is_stuck.set(true);
        Err(StoreError::server_unavailable(timeout_message(self.statement_timeout)))
    }
}
