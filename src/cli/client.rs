//! The CLI's client for the API, over the control socket.

use std::{fs, io::ErrorKind, mem::take, time::Duration};

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{
    api::{
        PREFIX,
        wire::{Page, RunDetail},
    },
    config::Paths,
    domain::base::{
        id::RunId,
        problem::{Problem, ProblemCode},
        text::root_cause,
    },
};

/// How long to wait for a stopped gateway to come back, as it does after a restart.
pub const RESTART_TIMEOUT: Duration = Duration::from_secs(15);
/// How often to poll for a gateway starting or stopping, since nothing notifies a client of either.
pub const GATEWAY_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How often to retry a wait while the gateway is at its limit of long requests.
pub const BUSY_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Client {
    http: reqwest::Client,
    token: String,
    paths: Paths,
}

/// An open stream of server-sent events.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line break.
    searched: usize,
}

impl Events {
    /// Returns the next event that parses as a `T`, or `None` at the end of the stream. The future is cancel safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Problem> {
        loop {
            while let Some(end) = self.unread[self.searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=take(&mut self.searched) + end).collect();
                if let Some(event) = line.strip_prefix(b"data:").and_then(|json| serde_json::from_slice(json).ok()) {
                    return Ok(Some(event));
                }
            }
            self.searched = self.unread.len();
            match self
                .response
                .chunk()
                .await
                .map_err(|_| Problem::new(ProblemCode::NoGateway, "the gateway has stopped"))?
            {
                Some(bytes) => self.unread.extend(bytes),
                None => return Ok(None),
            }
        }
    }
}

impl Client {
    pub fn new(paths: &Paths) -> Result<Self, Problem> {
        let token = fs::read_to_string(paths.token()).map_err(|error| match error.kind() {
            ErrorKind::NotFound => no_gateway(paths),
            _ => Problem::failed(format!("cannot read {}: {error}", paths.token().display()))
                .hint("Run this as the user that the gateway runs as."),
        })?;
        // The socket uses no TLS, and loading the system's certificates would take longer than the whole command.
        let http = reqwest::Client::builder().unix_socket(paths.socket()).tls_certs_only([]).no_proxy();
        // Connections are not reused, because the gateway may evict an idle one just as a request is sent on it.
        let http = http.pool_max_idle_per_host(0).build().map_err(|error| Problem::failed(root_cause(&error)))?;
        Ok(Self { http, token: token.trim().to_owned(), paths: paths.clone() })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Problem> {
        self.fetch_json(self.request(Method::GET, path)).await
    }

    pub async fn get_with<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Problem> {
        self.fetch_json(self.request(Method::GET, path).query(query)).await
    }

    pub async fn download(
        &self,
        path: &[&str],
        mut write: impl FnMut(&[u8]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut response = self.open(self.request(Method::GET, path)).await?;
        while let Some(bytes) = response.chunk().await.map_err(|error| self.transport_error(&error))? {
            write(&bytes)?;
        }
        Ok(())
    }

    pub async fn events(&self, path: &[&str], query: &impl Serialize) -> Result<Events, Problem> {
        Ok(Events {
            response: self.open(self.request(Method::GET, path).query(query)).await?,
            unread: Vec::new(),
            searched: 0,
        })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Problem> {
        self.fetch_json(self.request(Method::POST, path)).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.fetch_json(self.request(method, path).json(body)).await
    }

    pub async fn upload<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        content: Bytes,
    ) -> Result<T, Problem> {
        self.fetch_json(self.request(Method::POST, path).query(query).body(content)).await
    }

    pub async fn send_with<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.fetch_json(self.request(method, path).query(query).json(body)).await
    }

    /// Fetches pages until it has `limit` items. Returns the items, and whether there are more.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
        limit: usize,
    ) -> Result<(Vec<T>, bool), Problem> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let paging = [("limit", Some((limit - items.len()).to_string())), ("cursor", cursor)];
            let query: Vec<_> = query.iter().chain(&paging).filter(|(_, value)| value.is_some()).collect();
            let page: Page<T> = self.fetch_json(self.request(Method::GET, path).query(&query)).await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() || items.len() >= limit {
                return Ok((items, cursor.is_some()));
            }
        }
    }

    /// Waits for a run to end, across a restart of the gateway.
    pub async fn wait_for(&self, run: &RunId) -> Result<RunDetail, Problem> {
        let mut gone_since = None;
        let timed_out = |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > RESTART_TIMEOUT);
        loop {
            let asked = Instant::now();
            let request = self.request(Method::GET, &["tasks", &run.to_string()]).query(&[("wait", true)]);
            match self.fetch_json::<RunDetail>(request).await {
                Ok(detail) if !detail.run.status.is_open() => return Ok(detail),
                Err(problem) if problem.code == ProblemCode::Busy => {
                    gone_since = None;
                    sleep(BUSY_RETRY_INTERVAL).await;
                    continue;
                }
                Err(problem) if !is_transient(&problem) => return Err(problem),
                Err(problem) if problem.code == ProblemCode::StoreFailed && timed_out(gone_since) => {
                    return Err(problem);
                }
                _ if asked.elapsed() > RESTART_TIMEOUT => gone_since = None,
                _ => {}
            }
            if timed_out(Some(*gone_since.get_or_insert_with(Instant::now))) {
                return Err(stopped_before_end(run));
            }
            sleep(GATEWAY_POLL_INTERVAL).await;
        }
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        // URL normalisation would drop these segments. With a space appended they reach the gateway, which reports that
        // the name does not exist.
        let visible =
            |name: &&str| if matches!(*name, "" | "." | "..") { format!("{name} ") } else { (*name).to_owned() };
        let mut url = Url::parse(&format!("http://tend{PREFIX}")).expect("a constant address");
        url.path_segments_mut().expect("an HTTP address has a path").extend(path.iter().map(visible));
        self.http.request(method, url).bearer_auth(&self.token)
    }

    async fn fetch_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        self.read(self.open(request).await?).await
    }

    /// Sends a request. An error response is returned as the `Problem` in its body.
    async fn open(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = request.send().await.map_err(|error| self.transport_error(&error))?;
        if response.status().is_success() { Ok(response) } else { Err(self.read(response).await?) }
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Problem> {
        serde_json::from_slice(&response.bytes().await.map_err(|error| self.transport_error(&error))?).map_err(
            |error| {
                Problem::failed(format!("cannot read the gateway's answer: {error}"))
                    .hint("If it runs another version, `tend restart` starts this one.")
            },
        )
    }

    /// Converts a transport error to a `Problem`.
    fn transport_error(&self, error: &reqwest::Error) -> Problem {
        match error {
            _ if error.is_connect() => no_gateway(&self.paths),
            _ if error.is_builder() => Problem::invalid(root_cause(error)),
            _ => Problem::new(ProblemCode::NoGateway, "the gateway stopped before it answered")
                .hint("The command may have taken effect. Once the gateway is back, look before you repeat it."),
        }
    }
}

fn no_gateway(paths: &Paths) -> Problem {
    let hint = match paths.is_system_service() {
        true => "That is the system service. Start it with `sudo systemctl start tend`, or your own with `tend serve`.",
        false => "Start one with `tend serve`, or name its folder with --state-dir.",
    };
    Problem::new(ProblemCode::NoGateway, format!("no gateway is running on {}", paths.state.display())).hint(hint)
}

pub fn stopped_before_end(run: &RunId) -> Problem {
    Problem::new(ProblemCode::NoGateway, format!("the gateway stopped before {run} ended"))
        .hint(format!("The next boot takes it up. See it then with `tend tasks show {run} --wait`."))
}

/// Returns whether the error may be temporary, because the gateway or its database may only be restarting.
pub fn is_transient(problem: &Problem) -> bool {
    matches!(problem.code, ProblemCode::NoGateway | ProblemCode::StoreFailed)
}
