//! Connects to PostgreSQL, and classifies its errors as transient or permanent.

use std::{sync::Arc, time::Duration};

use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::watch;
use tokio_postgres::{
    Client, Config, Socket,
    config::{SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;

use crate::{
    config::Database,
    domain::base::text::root_cause,
    store::{Result, StoreError},
};

/// The default timeout for connecting to each host.
const PG_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TCP detects an unreachable server after about this long.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of every session. A gateway that freezes in a transaction blocks all the others, until one of the first
/// two timeouts ends its session. The planner settings force the use of indexes, because each statement is written for
/// its indexes and is planned only once, when its tables may still be empty.
pub const SESSION_SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '10s'; SET tcp_keepalives_idle = '10s';
    SET lock_timeout = '20s'; SET search_path = tend; SET client_min_messages = error;
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'";

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// The hosts and TLS settings that are needed to connect to the database.
#[derive(Clone)]
pub struct Server {
    hosts: Vec<Config>,
    tls: MakeRustlsConnect,
    /// This token is cancelled and replaced when the primary host stops accepting writes.
    primary_token: Arc<watch::Sender<CancellationToken>>,
}

impl Server {
    pub fn new(Database { hosts, ca_certificates }: &Database) -> Result<Self> {
        let tls_error = |error: rustls::Error| StoreError::Broken(format!("cannot set up TLS: {error}"));
        let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().map_err(tls_error)?;
        let tls = if ca_certificates.is_empty() && hosts.iter().any(|host| host.get_ssl_mode() != SslMode::Disable) {
            tls.with_platform_verifier().map_err(tls_error)?
        } else {
            let mut roots = RootCertStore::empty();
            ca_certificates.iter().try_for_each(|certificate| roots.add(certificate.clone())).map_err(tls_error)?;
            tls.with_root_certificates(roots)
        };
        let mut hosts = hosts.clone();
        for host in &mut hosts {
            host.connect_timeout(host.get_connect_timeout().copied().unwrap_or(PG_CONNECT_TIMEOUT));
            host.application_name(host.get_application_name().unwrap_or("tend").to_owned());
            host.tcp_user_timeout(TCP_TIMEOUT).keepalives_idle(TCP_TIMEOUT).keepalives_interval(TCP_TIMEOUT / 5);
            host.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { hosts, tls: MakeRustlsConnect::new(tls.with_no_client_auth()), primary_token: Arc::default() })
    }

    /// Connects to the first host that accepts writes. The client works only while the connection is polled.
    pub async fn connect(&self) -> Result<(Client, Connection)> {
        let mut causes = Vec::new();
        for host in &self.hosts {
            // The client's connect timeout covers only the socket, and a hung server still accepts a socket.
            let timeout = host.get_connect_timeout().copied().unwrap_or_default() * 2;
            match tokio::time::timeout(timeout, host.connect(self.tls.clone())).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => causes.push(describe_error(&error)),
                Err(_) => causes.push(timeout_message(timeout)),
            }
        }
        Err(StoreError::server_unavailable(causes.join("; ")))
    }

    /// Returns a token that is cancelled when the current primary host stops accepting writes.
    pub fn primary_token(&self) -> CancellationToken {
        self.primary_token.borrow().clone()
    }

    /// Makes every connection reconnect, so that none keeps reading from a former primary that has fallen behind.
    pub fn record_switchover(&self) {
        self.primary_token.send_replace(CancellationToken::new()).cancel();
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // These SQLSTATE classes are, in order: connection errors, invalid transaction state, rollback after a
        // conflict, lack of resources, unavailable locks, operator intervention, system errors and internal errors such
        // as corruption.
        const TRANSIENT_CLASSES: [&str; 8] = ["08", "25", "40", "53", "55", "57", "58", "XX"];
        let is_socket_error = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
        let is_transient = error.code().map_or(error.is_closed() || is_socket_error, |state| {
            TRANSIENT_CLASSES.contains(&&state.code()[..2])
                && *state != tokio_postgres::error::SqlState::IN_FAILED_SQL_TRANSACTION
        });
        if is_transient {
            Self::server_unavailable(describe_error(&error))
        } else {
            Self::Broken(describe_error(&error))
        }
    }
}

pub fn timeout_message(timeout: Duration) -> String {
    format!("PostgreSQL gave no answer within {timeout:?}")
}

fn describe_error(error: &tokio_postgres::Error) -> String {
    format!("PostgreSQL: {}", error.as_db_error().map_or_else(|| root_cause(error), |db| db.message().to_owned()))
}
