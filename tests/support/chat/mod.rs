//! Scripted chat services, written from their providers' docs. Each keeps what its users would see.

mod discord;
mod matrix;
mod push;
mod slack;
mod smtp;
mod telegram;

use std::{
    collections::{HashMap, VecDeque},
    net::TcpStream,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    extract::{Query, State, WebSocketUpgrade, ws},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::any,
};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Value, json, server::host, until};

pub const TOKEN: &str = "42:right-token";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Webhook,
    Telegram,
    Slack,
    Discord,
    Matrix,
    Ntfy,
    Email,
}

/// What the service does with a send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Take,
    /// It asks for a wait of 300 s, where its protocol can.
    Limit,
    Unavailable,
    TakeAndStaySilent,
    DropAndStaySilent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Who {
    #[default]
    Owner = 101,
    Friend = 102,
    Stranger = 103,
}

#[derive(Clone, Debug, Default)]
pub struct Said {
    pub who: Who,
    pub text: String,
    pub in_group: bool,
    pub has_attachment: bool,
    /// On Telegram, a stranger wrote it, and its sender has passed it on.
    pub is_forwarded: bool,
    /// On Telegram, it is dated long before any clock of the tests, and otherwise after them all.
    pub is_old: bool,
    /// On Matrix, its content has a key whose value nests this deep.
    pub nesting: usize,
}

#[derive(Clone, Debug)]
pub struct Posted {
    pub address: String,
    /// In the service's own format.
    pub text: String,
    /// What the service knows a repeat by, or can find it by.
    pub key: Option<String>,
    pub request: Value,
}

#[derive(Default)]
pub struct Record {
    pub posted: Vec<Posted>,
    pub tries: usize,
    /// For the next sends. After them, all are taken.
    pub fates: VecDeque<Fate>,
    pub said: Vec<Said>,
    /// How many of those the listener has confirmed, and of connections how many it has made.
    pub confirmed: usize,
    pub connections: usize,
    pub typing: Vec<String>,
    /// Every attempt to listen gets this status.
    pub listen_status: Option<u16>,
    /// Any message with markup is refused, in the way in which the service refuses markup that is beyond its limits.
    pub refuses_markup: bool,
    /// What each SMTP client called itself.
    pub greetings: Vec<String>,
    /// How many a socket has been sent.
    pushed: usize,
    /// Rises to cut every open connection.
    outages: usize,
}

struct Service {
    kind: Kind,
    record: Mutex<Record>,
    changed: watch::Sender<()>,
}

pub struct Chat {
    pub kind: Kind,
    pub url: String,
    service: Arc<Service>,
    _stop: DropGuard,
}

struct Call {
    /// Percent-decoded, and split at its slashes.
    path: Vec<String>,
    query: HashMap<String, String>,
    headers: HeaderMap,
    raw: String,
    body: Value,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Webhook, Self::Telegram, Self::Slack, Self::Discord, Self::Matrix, Self::Ntfy, Self::Email];
    pub const LISTENING: [Self; 4] = [Self::Telegram, Self::Slack, Self::Discord, Self::Matrix];

    pub fn user(self, who: Who) -> String {
        match self {
            Self::Slack => format!("U{}", who as u32),
            Self::Matrix => format!("@{}:x", who as u32),
            _ => (who as u32).to_string(),
        }
    }

    pub fn direct(self, who: Who) -> String {
        match self {
            Self::Webhook => String::new(),
            Self::Discord => format!("9{}", who as u32),
            Self::Matrix => format!("!{}:x", who as u32),
            Self::Email => format!("{}@example.org", who as u32),
            _ => self.user(who),
        }
    }

    pub fn group(self) -> &'static str {
        match self {
            Self::Telegram => "-500",
            Self::Slack => "C500",
            Self::Matrix => "!500:x",
            _ => "500",
        }
    }
}

impl Chat {
    pub fn new(kind: Kind) -> Self {
        let service = Arc::new(Service { kind, record: Mutex::default(), changed: watch::Sender::new(()) });
        let (url, stop) = if kind == Kind::Email { smtp::host(service.clone()) } else { host_web(service.clone()) };
        until(|| TcpStream::connect(url.split_once("//").unwrap().1).is_ok());
        Self { kind, url, service, _stop: stop }
    }

    /// A channel that sends to the owner's direct chat. More keys may follow it.
    pub fn channel(&self, name: &str) -> String {
        let (url, to) = (&self.url, self.kind.direct(Who::Owner));
        let keys = match self.kind {
            Kind::Webhook => format!("url = '{url}/{TOKEN}'"),
            Kind::Email => format!(
                "base_url = '{url}'\nto = '{to}'\nfrom = 'tend@example.org'\nusername = 'tend'\npassword = '{TOKEN}'"
            ),
            Kind::Slack => format!("base_url = '{url}'\nto = '{to}'\ntoken = '{TOKEN}'\napp_token = '{TOKEN}'"),
            _ => format!("base_url = '{url}'\nto = '{to}'\ntoken = '{TOKEN}'"),
        };
        format!("[channels.{name}]\nkind = '{}'\n{keys}\n", format!("{:?}", self.kind).to_lowercase())
    }

    /// As `channel`, and it hears the owner and the friend.
    pub fn listening_channel(&self, name: &str) -> String {
        format!("{}allow = {:?}\n", self.channel(name), [Who::Owner, Who::Friend].map(|who| self.kind.user(who)))
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.service.record()
    }

    pub fn hear(&self, said: Said) {
        self.record().said.push(said);
        self.service.changed.send_replace(());
    }

    pub fn owner_says(&self, text: &str) {
        self.hear(Said { text: text.to_owned(), ..Said::default() });
    }

    pub fn cut_connections(&self) {
        self.record().outages += 1;
        self.service.changed.send_replace(());
    }

    #[track_caller]
    pub fn await_listener(&self) {
        until(|| self.record().connections > 0);
    }

    #[track_caller]
    pub fn await_posts(&self, count: usize) -> Vec<Posted> {
        until(|| self.record().posted.len() >= count);
        self.record().posted.clone()
    }

    pub fn texts(&self) -> Vec<String> {
        self.record().posted.iter().map(|posted| posted.text.clone()).collect()
    }
}

impl Service {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    /// Returns its fate, and its place among the posts. A service that `drops_repeats` takes a key only once.
    fn take(&self, posted: Posted, drops_repeats: bool) -> (Fate, usize) {
        let mut record = self.record();
        record.tries += 1;
        let fate = record.fates.pop_front().unwrap_or(Fate::Take);
        let earlier = record.posted.iter().position(|earlier| drops_repeats && earlier.key == posted.key);
        let number = earlier.unwrap_or(record.posted.len());
        if matches!(fate, Fate::Take | Fate::TakeAndStaySilent) && earlier.is_none() {
            record.posted.push(posted);
        }
        (fate, number)
    }

    async fn post(
        &self,
        posted: Posted,
        drops_repeats: bool,
        taken: impl FnOnce(usize) -> Value,
        limited: Response,
    ) -> Response {
        match self.take(posted, drops_repeats) {
            (Fate::Take, number) => reply(200, taken(number)),
            (Fate::Limit, _) => limited,
            (Fate::Unavailable, _) => reply(503, Value::Null),
            _ => std::future::pending().await,
        }
    }

    /// Waits for what was said from `from` on, each with its number. `None` where the connection is cut first.
    async fn news(&self, from: usize) -> Option<Vec<(usize, Said)>> {
        let (mut changed, outages) = (self.changed.subscribe(), self.record().outages);
        loop {
            match (self.said_from(from), self.record().outages == outages) {
                (_, false) => return None,
                (news, _) if !news.is_empty() => return Some(news),
                _ => {}
            }
            changed.changed().await.ok()?;
        }
    }

    fn said_from(&self, from: usize) -> Vec<(usize, Said)> {
        self.record().said.iter().cloned().enumerate().skip(from).collect()
    }

    fn refusal_to_listen(&self) -> Option<Response> {
        self.record().listen_status.map(|status| reply(status, json!({"ok": false, "description": "Conflict"})))
    }
}

impl Call {
    fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    fn is_authorized(&self, scheme: &str) -> bool {
        self.headers.get("authorization").is_some_and(|value| *value == format!("{scheme} {TOKEN}"))
    }

    fn socket_url(&self) -> String {
        format!("ws://{}/socket", self.headers["host"].to_str().unwrap())
    }
}

fn host_web(service: Arc<Service>) -> (String, DropGuard) {
    type Shared = State<Arc<Service>>;
    let answer = async |State(service): Shared, uri: Uri, Query(query), headers, raw: String| {
        let path = uri.path().split('/').skip(1).map(|piece| piece.replace("%3A", ":").replace("%24", "$")).collect();
        let call = Call { path, query, headers, body: serde_json::from_str(&raw).unwrap_or_default(), raw };
        match service.kind {
            Kind::Telegram => telegram::answer(&service, call).await,
            Kind::Slack => slack::answer(&service, call).await,
            Kind::Discord => discord::answer(&service, call).await,
            Kind::Matrix => matrix::answer(&service, call).await,
            Kind::Ntfy => push::ntfy(&service, call).await,
            _ => push::webhook(&service, call).await,
        }
    };
    let socket = any(async |State(service): Shared, upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async move |socket| match service.kind {
            Kind::Slack => drop(slack::converse(&service, Socket(socket)).await),
            _ => drop(discord::converse(&service, Socket(socket)).await),
        })
    });
    let listening = CancellationToken::new();
    listening.cancel();
    host(
        Router::new().route("/socket", socket.clone()).route("/socket/", socket).fallback(answer).with_state(service),
        listening,
    )
}

struct Socket(ws::WebSocket);

impl Socket {
    async fn send(&mut self, json: Value) -> Option<()> {
        self.0.send(json.to_string().into()).await.ok()
    }

    async fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_slice(&self.0.recv().await?.ok()?.into_data()).unwrap_or_default())
    }
}

fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
}

fn limited_by_header() -> Response {
    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "300")], "{}").into_response()
}

fn string(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
