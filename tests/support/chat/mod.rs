//! Scripted chat services, written from their providers' docs. Each records what its users would see.

mod discord;
pub(super) mod form;
mod matrix;
mod push;
mod slack;
mod smtp;
mod telegram;

use std::{
    collections::{HashMap, VecDeque},
    net::TcpStream,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Query, State, WebSocketUpgrade, ws},
    http::{HeaderMap, Method, StatusCode, Uri},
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

/// How the service handles a send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendBehavior {
    Take,
    /// The service rate-limits the send, and asks for a wait of 300 s if its protocol can express that.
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

/// A message that a user sends to the bot.
#[derive(Clone, Debug, Default)]
pub struct Said {
    pub who: Who,
    pub text: String,
    pub in_group: bool,
    /// Whether the message is in a thread or a topic under the post with this index.
    pub thread: Option<usize>,
    /// Whether the message is a sticker or the like, which is neither a text nor a file.
    pub has_attachment: bool,
    /// Matrix sends only the first of these.
    pub files: Vec<SentFile>,
    /// The index in `Record::posted` of the message that this one replies to.
    pub reply_to: Option<usize>,
    /// A link that is hidden behind the last word of the text.
    pub link: Option<String>,
    /// The index of the post whose button was pressed. The text is then the button's command.
    pub pressed: Option<usize>,
    /// Whether the text is a command that was picked from the service's menu.
    pub is_from_menu: bool,
    /// Whether the sender forwarded the message from a stranger. Matrix cannot say so.
    pub is_forwarded: bool,
    /// Whether the message is dated long before any test's clock, rather than after all of them. Only Telegram uses
    /// this.
    pub is_old: bool,
    /// How deeply an extra key in the message's content is nested. Only Matrix uses this.
    pub nesting: usize,
}

/// A file that a user sends. On Telegram, an image named `photo.jpg` is a photo, and any other is a document.
#[derive(Clone, Debug, Default)]
pub struct SentFile {
    pub name: String,
    pub media_type: String,
    pub content: Vec<u8>,
    pub is_voice: bool,
}

/// A message that the gateway sent to the service.
#[derive(Clone, Debug, Default)]
pub struct Posted {
    pub address: String,
    /// The text in the service's own format.
    pub text: String,
    /// The key by which the service recognises a repeat, or by which the message can be looked up.
    pub key: Option<String>,
    pub request: Value,
    /// The name and the content of each file.
    pub files: Vec<(String, Vec<u8>)>,
    /// The label and the command of each button.
    pub buttons: Vec<(String, String)>,
}

/// What a scripted service has seen so far, and the settings that control how it responds.
#[derive(Default)]
pub struct Record {
    pub posted: Vec<Posted>,
    pub tries: usize,
    /// How the next sends are handled. Once the queue is empty, every send is accepted.
    pub send_behaviors: VecDeque<SendBehavior>,
    pub said: Vec<Said>,
    /// How many messages in `said` the listener has acknowledged.
    pub confirmed: usize,
    /// How many connections the listener has made.
    pub connections: usize,
    pub typing: Vec<String>,
    /// If this is set, every attempt to listen gets this HTTP status.
    pub listen_status: Option<u16>,
    /// Whether to reject every message with markup, using the service's error for markup that exceeds its limits.
    pub refuses_markup: bool,
    /// The size above which the service refuses a file that the bot sends.
    pub max_file_bytes: Option<usize>,
    /// Whether the bot lacks the scope or the permission for files, or the server has them turned off.
    pub forbids_files: bool,
    /// How many more uploads get the status 500, on a service that takes a file's bytes before its message.
    pub failing_uploads: usize,
    /// How many more downloads get the status 503.
    pub failing_downloads: usize,
    /// Whether a download waits until this is unset with `Chat::release_downloads`.
    pub holds_downloads: bool,
    /// Whether the service leaves out the size of a user's file, both in the message and in the download.
    pub hides_sizes: bool,
    /// How many times a user's file has been downloaded.
    pub downloads: usize,
    /// The names of the commands in the owner's menu.
    pub menu: Vec<String>,
    /// The names of the commands in everyone else's menu.
    pub public_menu: Vec<String>,
    /// How many presses of a button, and commands from the menu, the listener has acknowledged.
    pub acknowledged: usize,
    /// The name that each SMTP client gave in its EHLO.
    pub greetings: Vec<String>,
    /// The name and the content of each file that was uploaded ahead of its message.
    uploads: Vec<(String, Vec<u8>)>,
    /// How many messages in `said` have been pushed to a socket.
    pushed: usize,
    /// A counter that is incremented to cut every open connection.
    outages: usize,
}

struct Service {
    kind: Kind,
    record: Mutex<Record>,
    changed: watch::Sender<()>,
    url: OnceLock<String>,
}

/// A running scripted service of one kind.
pub struct Chat {
    pub kind: Kind,
    pub url: String,
    service: Arc<Service>,
    _stop: DropGuard,
}

struct Call {
    /// The request's path, percent-decoded and split at its slashes.
    path: Vec<String>,
    query: HashMap<String, String>,
    headers: HeaderMap,
    raw: Bytes,
    method: Method,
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
        let service =
            Arc::new(Service { kind, record: Mutex::default(), changed: watch::Sender::new(()), url: OnceLock::new() });
        let (url, stop) = if kind == Kind::Email { smtp::host(service.clone()) } else { host_web(service.clone()) };
        service.url.set(url.clone()).unwrap();
        until(|| TcpStream::connect(url.split_once("//").unwrap().1).is_ok());
        Self { kind, url, service, _stop: stop }
    }

    /// Returns the config of a channel that sends to the owner's direct chat. The caller may append more keys.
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

    /// Returns the same config as `channel`, and also allows messages from the owner and the friend.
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

    /// Presses the button with this label under the post with this index.
    #[track_caller]
    pub fn press(&self, who: Who, post: usize, label: &str) {
        let Posted { buttons, address, .. } = self.record().posted[post].clone();
        let (_, text) = buttons.into_iter().find(|(shown, _)| shown == label).expect("the post has that button");
        let in_group = address.starts_with(self.kind.group());
        self.hear(Said { who, text, in_group, pressed: Some(post), ..Said::default() });
    }

    pub fn release_downloads(&self) {
        self.record().holds_downloads = false;
        self.service.changed.send_replace(());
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

    /// Records a send, and returns how it is handled and its index among the posts. If `drops_repeats` is set, the
    /// service stores only one post for each key.
    fn take(&self, posted: Posted, drops_repeats: bool) -> (SendBehavior, usize) {
        let mut record = self.record();
        record.tries += 1;
        let behavior = record.send_behaviors.pop_front().unwrap_or(SendBehavior::Take);
        let earlier = record.posted.iter().position(|earlier| drops_repeats && earlier.key == posted.key);
        let number = earlier.unwrap_or(record.posted.len());
        if matches!(behavior, SendBehavior::Take | SendBehavior::TakeAndStaySilent) && earlier.is_none() {
            record.posted.push(posted);
        }
        (behavior, number)
    }

    async fn post(
        &self,
        posted: Posted,
        drops_repeats: bool,
        taken: impl FnOnce(usize) -> Value,
        limited: Response,
    ) -> Response {
        match self.take(posted, drops_repeats) {
            (SendBehavior::Take, number) => reply(200, taken(number)),
            (SendBehavior::Limit, _) => limited,
            (SendBehavior::Unavailable, _) => reply(503, Value::Null),
            _ => std::future::pending().await,
        }
    }

    /// Waits for messages from index `from` onwards, and returns each with its index. Returns `None` if the connection
    /// is cut first.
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

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.url.get().unwrap())
    }

    fn posted(&self, number: usize) -> Posted {
        self.record().posted[number].clone()
    }

    fn is_too_large(&self, bytes: usize) -> bool {
        self.record().max_file_bytes.is_some_and(|limit| bytes > limit)
    }

    /// Returns a user's file by its id, which is the message's index and the file's, as in `3-0`.
    fn file(&self, id: &str) -> Option<SentFile> {
        let (message, file) = id.split_once('-')?;
        self.record().said.get(message.parse::<usize>().ok()?)?.files.get(file.parse::<usize>().ok()?).cloned()
    }

    fn stated_size(&self, file: &SentFile) -> Option<usize> {
        (!self.record().hides_sizes).then_some(file.content.len())
    }

    fn fails_upload(&self) -> bool {
        let mut record = self.record();
        record.failing_uploads.checked_sub(1).map(|left| record.failing_uploads = left).is_some()
    }

    /// Keeps a file for a later message, and returns its index.
    fn keep_upload(&self, name: &str, content: &[u8]) -> usize {
        let mut record = self.record();
        record.uploads.push((name.to_owned(), content.to_vec()));
        record.uploads.len() - 1
    }

    async fn serve_file(&self, id: &str) -> Response {
        let Some(file) = self.file(id) else { return reply(404, Value::Null) };
        self.record().downloads += 1;
        let failures_left = self.record().failing_downloads.checked_sub(1);
        if let Some(left) = failures_left {
            self.record().failing_downloads = left;
            return reply(503, Value::Null);
        }
        self.changed.subscribe().wait_for(|()| !self.record().holds_downloads).await.ok();
        let body = match self.stated_size(&file) {
            Some(_) => Body::from(file.content),
            None => Body::from_stream(futures_util::stream::iter([std::io::Result::Ok(file.content)])),
        };
        ([("content-type", file.media_type)], body).into_response()
    }

    fn refusal_to_listen(&self) -> Option<Response> {
        self.record().listen_status.map(|status| reply(status, json!({"ok": false, "description": "Conflict"})))
    }
}

impl Said {
    /// Returns whether this is a press or a command from the menu, which no chat's history has.
    fn is_interaction(&self) -> bool {
        self.pressed.is_some() || self.is_from_menu
    }

    /// Splits the text before its last word, which is where `link` is.
    fn split_at_link(&self) -> (&str, &str) {
        self.text.split_at(self.text.rfind(' ').map_or(0, |space| space + 1))
    }
}

impl Call {
    fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    fn is_authorized(&self, scheme: &str) -> bool {
        self.headers.get("authorization").is_some_and(|value| *value == format!("{scheme} {TOKEN}"))
    }

    fn has_token(&self) -> bool {
        self.headers.contains_key("authorization")
    }

    fn socket_url(&self) -> String {
        format!("ws://{}/socket", self.headers["host"].to_str().unwrap())
    }
}

fn host_web(service: Arc<Service>) -> (String, DropGuard) {
    type Shared = State<Arc<Service>>;
    let answer = async |State(service): Shared, method, uri: Uri, Query(query), headers, raw: Bytes| {
        let path = uri.path().split('/').skip(1).map(|piece| piece.replace("%3A", ":").replace("%24", "$")).collect();
        let call = Call { method, path, query, headers, body: serde_json::from_slice(&raw).unwrap_or_default(), raw };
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
    let routes = Router::new().route("/socket", socket.clone()).route("/socket/", socket).fallback(answer);
    host(routes.layer(DefaultBodyLimit::disable()).with_state(service), listening)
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

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
