//! Serves the API on the control socket and on TCP, each with a limit on its connections.
//!
//! When a listener is full, a new connection evicts the one that has kept the gateway waiting longest. Idle and slow
//! clients therefore cannot lock others out, and a request that is being handled is never interrupted.

mod activity;

use std::{net::SocketAddr, pin::pin, time::Duration};

use axum::{
    Extension, Router,
    serve::{Listener, ListenerExt},
};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{self, AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use self::activity::Activity;
use crate::{
    api::LongRequests,
    domain::{base::problem::Problem, gateway::connection_limits::ConnectionLimits},
};

/// How long a TCP client has to send a request's headers. The same timeout closes idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// How long a finished connection keeps discarding input before it is closed.
const LINGER: Duration = Duration::from_secs(2);
/// How long a new connection has to send its request before it can be evicted.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(100);

struct Connection {
    task: AbortHandle,
    accepted_at: Instant,
    activity: Activity,
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, Problem> {
    TcpListener::bind(address).await.map_err(|error| {
        Problem::failed(format!("cannot listen on {address}: {error}")).hint("Change `listen` under [gateway].")
    })
}

/// Serves `router` on TCP. Anyone can connect there, so request headers have a timeout and a size limit too.
pub async fn serve_tcp(listener: TcpListener, router: Router, closing: CancellationToken) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    serve(listener, http, ConnectionLimits::for_tcp(max_descriptors()), router, closing).await;
}

pub async fn serve_socket(listener: UnixListener, router: Router, closing: CancellationToken) {
    let mut http = http1::Builder::new();
    http.header_read_timeout(None);
    serve(listener, http, ConnectionLimits::for_socket(max_descriptors()), router, closing).await;
}

fn max_descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Accepts connections until `closing` is cancelled, then waits for the open ones to finish.
async fn serve(
    mut listener: impl Listener,
    http: http1::Builder,
    limits: ConnectionLimits,
    router: Router,
    closing: CancellationToken,
) {
    let router = router.layer(Extension(LongRequests::new(limits.long_requests)));
    let (mut tasks, mut open) = (JoinSet::new(), Vec::new());
    let accepting = async {
        loop {
            let stream = tokio::select! {
                biased;
                Some(_) = tasks.join_next() => continue,
                (stream, _) = listener.accept() => stream,
            };
            open.retain(|connection: &Connection| !connection.task.is_finished());
            while tasks.len() >= limits.connections {
                evict_one(&mut open);
                timeout(EVICTION_RETRY_INTERVAL, tasks.join_next()).await.ok();
            }
            let activity = Activity::new();
            let task =
                tasks.spawn(serve_connection(stream, http.clone(), router.clone(), activity.clone(), closing.clone()));
            open.push(Connection { task, accepted_at: Instant::now(), activity });
        }
    };
    closing.run_until_cancelled(accepting).await;
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

/// Closes the connection that has waited longest for its client, if there is one that is past its grace period.
fn evict_one(open: &mut Vec<Connection>) {
    let evictable =
        open.iter().enumerate().filter(|(_, connection)| connection.accepted_at.elapsed() >= EVICTION_GRACE);
    let waiting = evictable.filter_map(|(index, connection)| Some((connection.activity.waiting_since()?, index)));
    if let Some((_, index)) = waiting.min() {
        open.swap_remove(index).task.abort();
    }
}

/// Serves HTTP on one connection until the connection ends.
async fn serve_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    http: http1::Builder,
    router: Router,
    activity: Activity,
    closing: CancellationToken,
) {
    {
        let service = hyper::service::service_fn(|request| activity.clone().handle(router.clone(), request));
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
    activity.mark_waiting();
    // Closing the socket while a body is still arriving would reset the connection, and the client would never see the
    // error response.
    closing.run_until_cancelled(timeout(LINGER, io::copy(&mut stream, &mut io::sink()))).await;
}
