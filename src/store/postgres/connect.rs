//! Connecting to PostgreSQL, and what its errors mean for a caller.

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
    domain::text::root_cause,
    store::{Result, StoreError},
};

/// For each of its hosts.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// A peer that has vanished is noticed after this long.
const SILENCE: Duration = Duration::from_secs(10);

/// A gateway that freezes in a transaction holds up all the others, until the first two of these end it. Statements are
/// written for their indexes, and planned once, when their tables may still be empty.
pub const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '10s'; SET tcp_keepalives_idle = '10s';
    SET lock_timeout = '20s'; SET search_path = tend; SET client_min_messages = error;
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'";

pub type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub struct Server {
    hosts: Vec<Config>,
    tls: MakeRustlsConnect,
    /// Cancelled, and replaced, when the host that took the writes no longer does.
    primacy: Arc<watch::Sender<CancellationToken>>,
}

impl Server {
    pub fn new(Database { hosts, authorities }: &Database) -> Result<Self> {
        let no_tls = |error: rustls::Error| StoreError::Broken(format!("cannot set up TLS: {error}"));
        let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().map_err(no_tls)?;
        let tls = if authorities.is_empty() && hosts.iter().any(|host| host.get_ssl_mode() != SslMode::Disable) {
            tls.with_platform_verifier().map_err(no_tls)?
        } else {
            let mut roots = RootCertStore::empty();
            authorities.iter().try_for_each(|authority| roots.add(authority.clone())).map_err(no_tls)?;
            tls.with_root_certificates(roots)
        };
        let mut hosts = hosts.clone();
        for host in &mut hosts {
            host.connect_timeout(host.get_connect_timeout().copied().unwrap_or(CONNECT_WITHIN));
            host.application_name(host.get_application_name().unwrap_or("tend").to_owned());
            host.tcp_user_timeout(SILENCE).keepalives_idle(SILENCE).keepalives_interval(SILENCE / 5);
            host.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { hosts, tls: MakeRustlsConnect::new(tls.with_no_client_auth()), primacy: Arc::default() })
    }

    /// To the first host that takes writes. The client works only while the connection is polled.
    pub async fn connect(&self) -> Result<(Client, Connection)> {
        let mut causes = Vec::new();
        for host in &self.hosts {
            // Its own timeout is for the socket alone, and a server that hangs accepts that all the same.
            let within = host.get_connect_timeout().copied().unwrap_or_default() * 2;
            match tokio::time::timeout(within, host.connect(self.tls.clone())).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => causes.push(cause(&error)),
                Err(_) => causes.push(no_answer(within)),
            }
        }
        Err(StoreError::of_the_server(causes.join("; ")))
    }

    pub fn primacy(&self) -> CancellationToken {
        self.primacy.borrow().clone()
    }

    /// Every connection is made anew, so that none goes on reading from a host that has fallen behind.
    pub fn note_a_switchover(&self) {
        self.primacy.send_replace(CancellationToken::new()).cancel();
    }
}

pub fn no_answer(within: Duration) -> String {
    format!("PostgreSQL gave no answer within {within:?}")
}

fn cause(error: &tokio_postgres::Error) -> String {
    format!("PostgreSQL: {}", error.as_db_error().map_or_else(|| root_cause(error), |said| said.message().to_owned()))
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // Of the connection, the transaction's state, a conflict, resources, a lock, the operator, the system, damage.
        const PASSING_CLASSES: [&str; 8] = ["08", "25", "40", "53", "55", "57", "58", "XX"];
        let is_of_the_socket = std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
        let is_passing = error.code().map_or(error.is_closed() || is_of_the_socket, |state| {
            PASSING_CLASSES.contains(&&state.code()[..2])
                && *state != tokio_postgres::error::SqlState::IN_FAILED_SQL_TRANSACTION
        });
        if is_passing { Self::of_the_server(cause(&error)) } else { Self::Broken(cause(&error)) }
    }
}
