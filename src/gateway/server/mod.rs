//! Serves the API on the control socket and on TCP, each with a limit on its connections.
//!
//! When a listener is full, a new connection evicts the one that has kept the gateway waiting longest. Idle and slow
//! clients therefore cannot lock others out, and a request that is being handled is never interrupted.

mod activity;
mod sockets;

use std::{
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use axum::{Extension, Router, serve::Listener};
use futures_util::{FutureExt, future::poll_fn};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{self, AsyncRead, AsyncWrite},
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::activity::Activity;
pub use self::sockets::{Sockets, TcpSockets, UnixSockets, bind};
use crate::{api::LongRequests, domain::gateway::connection_limits::ConnectionLimits};

/// How long a TCP client has to send a request's headers. The same timeout closes idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// How long a finished connection keeps discarding input before it is closed.
const LINGER: Duration = Duration::from_secs(2);
/// How long a new connection has to send its request before it can be evicted.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long open requests have to finish once the server is closing.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a client then has to read its response. Every other caller waits meanwhile if the gateway is restarting.
const SLOW_CLIENT_TIMEOUT: Duration = Duration::from_millis(200);

struct Connection {
    task: AbortHandle,
    accepted_at: Instant,
    activity: Activity,
}

/// Serves `router` on TCP. Anyone can connect there, so request headers have a timeout and a size limit too.
pub async fn serve_tcp(sockets: TcpSockets, router: Router, closing: CancellationToken) -> TcpSockets {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let limits = ConnectionLimits::for_tcp(max_descriptors());
    serve(sockets, |stream| drop(stream.set_nodelay(true)), http, limits, router, closing).await
}

pub async fn serve_socket(sockets: UnixSockets, router: Router, closing: CancellationToken) -> UnixSockets {
    let mut http = http1::Builder::new();
    http.header_read_timeout(None);
    serve(sockets, |_| {}, http, ConnectionLimits::for_socket(max_descriptors()), router, closing).await
}

fn max_descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Accepts connections until `closing` is cancelled, and then lets the open requests finish. Returns the listener and the
/// connections that were idle, both still open.
async fn serve<L: Listener>(
    Sockets { mut listener, mut connections }: Sockets<L, L::Io>,
    configure: fn(&L::Io),
    http: http1::Builder,
    limits: ConnectionLimits,
    router: Router,
    closing: CancellationToken,
) -> Sockets<L, L::Io> {
    let router = router.layer(Extension(LongRequests::new(limits.long_requests)));
    let (mut tasks, mut open) = (JoinSet::new(), Vec::new());
    let accepting = async {
        loop {
            // A connection stays in `connections` until it has a task, so that closing does not drop it.
            if connections.is_empty() {
                tokio::select! {
                    biased;
                    Some(_) = tasks.join_next() => continue,
                    (stream, _) = listener.accept() => connections.push(stream),
                }
            }
            open.retain(|connection: &Connection| !connection.task.is_finished());
            while tasks.len() >= limits.connections {
                evict_one(&mut open);
                timeout(EVICTION_RETRY_INTERVAL, tasks.join_next()).await.ok();
            }
            let (stream, activity) = (connections.remove(0), Activity::new());
            configure(&stream);
            let task =
                tasks.spawn(serve_connection(stream, http.clone(), router.clone(), activity.clone(), closing.clone()));
            open.push(Connection { task, accepted_at: Instant::now(), activity });
        }
    };
    // Closing comes first, because `accepting` would discard the idle connections that their tasks then return.
    tokio::select! {
        biased;
        () = closing.cancelled() => {}
        () = accepting => {}
    }
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while let Ok(Some(ended)) = timeout_at(deadline, tasks.join_next()).await {
        connections.extend(ended.ok().flatten());
    }
    Sockets { listener, connections }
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

/// Serves HTTP on one connection until the connection ends. Returns the connection if it is idle when the server closes.
async fn serve_connection<Stream: AsyncRead + AsyncWrite + Unpin>(
    mut stream: Stream,
    http: http1::Builder,
    router: Router,
    activity: Activity,
    closing: CancellationToken,
) -> Option<Stream> {
    let requests = AtomicUsize::new(0);
    let service = hyper::service::service_fn(|request| {
        requests.fetch_add(1, Ordering::Relaxed);
        Box::pin(activity.clone().handle(router.clone(), request))
    });
    let mut connection = http.serve_connection(TokioIo::new(&mut stream), service);
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        let (was_handling, earlier_requests) = (activity.is_handling(), requests.load(Ordering::Relaxed));
        Pin::new(&mut connection).graceful_shutdown();
        let has_ended = poll_fn(|context| connection.poll_without_shutdown(context)).now_or_never().is_some();
        if !has_ended {
            // The response says `Connection: close`, so the client sends its next request on a new connection.
            tokio::select! {
                _ = connection => {}
                () = activity.unhandled_for(SLOW_CLIENT_TIMEOUT) => {}
            }
            return None;
        }
        let is_idle = !was_handling
            && requests.load(Ordering::Relaxed) == earlier_requests
            && connection.into_parts().read_buf.is_empty();
        return is_idle.then_some(stream);
    }
    drop(connection);
    activity.mark_waiting();
    // Closing the socket while a body is still arriving would reset the connection, and the client would never see the
    // error response.
    closing.run_until_cancelled(timeout(LINGER, io::copy(&mut stream, &mut io::sink()))).await;
    None
}
