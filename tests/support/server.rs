//! An HTTP server on loopback that records each request, and responds according to a script.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    http::{HeaderMap, Uri},
    response::Response,
};
use futures_util::{StreamExt, stream};
use tokio::net::TcpSocket;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Value, text, until};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    /// The body as text.
    pub raw: String,
    pub body: Value,
}

impl Request {
    /// Returns the decoded value of a parameter in the query string.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.path.split_once('?')?.1.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}

pub enum Answer {
    Status(u16),
    With {
        status: u16,
        header: (&'static str, &'static str),
        body: String,
    },
    /// A body of any bytes, with its `Content-Type`.
    File(&'static str, Vec<u8>),
    /// An event stream that begins with this text and never ends.
    Begin(String),
    /// The server reads the request and never responds.
    Withhold,
    /// The server reads the request, and gives this answer once the latch is open.
    After(Latch, Box<Answer>),
}

/// Holds back an answer until the test opens it.
#[derive(Clone, Default)]
pub struct Latch(CancellationToken);

impl Latch {
    pub fn open(&self) {
        self.0.cancel();
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    listening: CancellationToken,
    _stop: DropGuard,
}

impl Server {
    pub fn accepting() -> Self {
        Self::scripted(|_, _| Answer::Status(200))
    }

    /// Starts a server. The script receives each request, and the number of requests that came before it.
    pub fn scripted(script: impl Fn(&Request, usize) -> Answer + Send + Sync + 'static) -> Self {
        let server = Self::down(script);
        server.come_up();
        server
    }

    /// Returns a server that reserves its port, but refuses connections until `come_up` is called.
    pub fn down(script: impl Fn(&Request, usize) -> Answer + Send + Sync + 'static) -> Self {
        let (requests, script) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(script));
        let seen = requests.clone();
        let handler = move |uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let raw = String::from_utf8_lossy(&bytes).into_owned();
            let body = serde_json::from_str(&raw).unwrap_or_default();
            let request = Request { path: uri.to_string(), headers, bytes, raw, body };
            let mut seen = seen.lock().unwrap();
            let answer = script(&request, seen.len());
            seen.push(request);
            respond(answer)
        };
        let listening = CancellationToken::new();
        let (url, stop) = host(Router::new().fallback(handler).layer(DefaultBodyLimit::disable()), listening.clone());
        Self { url, requests, listening, _stop: stop }
    }

    pub fn come_up(&self) {
        self.listening.cancel();
        until(|| std::net::TcpStream::connect(self.url.trim_start_matches("http://")).is_ok());
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// Waits until `count` requests have arrived. The timeout restarts after each request.
    #[track_caller]
    pub fn await_count(&self, count: usize) {
        for so_far in 1..=count {
            until(|| self.count() >= so_far);
        }
    }

    /// Returns the config of a webhook channel that posts to this server. The caller may append more keys.
    pub fn channel(&self, name: &str) -> String {
        format!("[channels.{name}]\nkind = 'webhook'\nurl = '{}'\n", self.url)
    }

    /// Returns the text of each message that was posted.
    pub fn texts(&self) -> Vec<String> {
        self.requests().iter().map(|request| text(&request.body["text"]).to_owned()).collect()
    }
}

/// Serves `router` on a free port, from when `listening` is cancelled until the guard is dropped. Returns the server's
/// URL and the guard.
pub(super) fn host(router: Router, listening: CancellationToken) -> (String, DropGuard) {
    let (socket, stop) = (TcpSocket::new_v4().unwrap(), CancellationToken::new());
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, stopped) = (format!("http://{}", socket.local_addr().unwrap()), stop.clone());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(stopped.run_until_cancelled(async {
            listening.cancelled().await;
            axum::serve(socket.listen(128).unwrap(), router).await
        }));
    });
    (url, stop.drop_guard())
}

async fn respond(answer: Answer) -> Response {
    match answer {
        Answer::Status(status) => Response::builder().status(status).body(Body::empty()).unwrap(),
        Answer::With { status, header, body } => {
            Response::builder().status(status).header(header.0, header.1).body(body.into()).unwrap()
        }
        Answer::File(kind, body) => Response::builder().header("content-type", kind).body(body.into()).unwrap(),
        Answer::Begin(start) => {
            let body = Body::from_stream(stream::iter([Ok::<_, Infallible>(start)]).chain(stream::pending()));
            Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
        }
        Answer::Withhold => std::future::pending().await,
        Answer::After(latch, answer) => {
            latch.0.cancelled().await;
            Box::pin(respond(*answer)).await
        }
    }
}
