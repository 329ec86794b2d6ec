//! The API, over the control socket.

use std::{fs, io::ErrorKind, path::PathBuf, time::Duration};

use reqwest::{Method, RequestBuilder, Response, Url};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{
    api::wire::{Page, RunDetail},
    config::Places,
    domain::{
        id::RunId,
        problem::{Code, Problem},
        text::root_cause,
    },
};

/// How long a gateway that has gone is given to come back, as it does after a restart.
pub const RETURNS_WITHIN: Duration = Duration::from_secs(15);
/// Nothing can tell a client that a gateway has come or gone, so it asks this often.
pub const ASK_EVERY: Duration = Duration::from_millis(25);
/// While the gateway has no place for one more wait.
const ASK_WHILE_BUSY_EVERY: Duration = Duration::from_secs(1);

pub struct Client {
    http: reqwest::Client,
    token: String,
    state: PathBuf,
}

/// Server-sent events.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

impl Events {
    /// The next that is a `T`, or `None` at the end. Nothing is lost if this is dropped before it returns.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Problem> {
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                if let Some(event) = line.strip_prefix(b"data:").and_then(|json| serde_json::from_slice(json).ok()) {
                    return Ok(Some(event));
                }
            }
            match self.response.chunk().await.map_err(|_| Problem::new(Code::NoGateway, "the gateway has stopped"))? {
                Some(bytes) => self.unread.extend(bytes),
                None => return Ok(None),
            }
        }
    }
}

impl Client {
    pub fn new(places: &Places) -> Result<Self, Problem> {
        let state = places.state.clone();
        let token = fs::read_to_string(places.token()).map_err(|error| match error.kind() {
            ErrorKind::NotFound => no_gateway(&state),
            _ => Problem::failed(format!("cannot read {}: {error}", places.token().display()))
                .hint("Run this as the user that the gateway runs as."),
        })?;
        // No TLS is spoken here, and reading the system's certificates would take longer than the whole command.
        let http = reqwest::Client::builder().unix_socket(places.socket()).tls_certs_only([]).no_proxy();
        // The gateway may close an idle connection to make room, just as a request is sent on it.
        let http = http.pool_max_idle_per_host(0).build().map_err(|error| Problem::failed(root_cause(&error)))?;
        Ok(Self { http, token: token.trim().to_owned(), state })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Problem> {
        self.exchange(self.request(Method::GET, path)).await
    }

    pub async fn get_with<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Problem> {
        self.exchange(self.request(Method::GET, path).query(query)).await
    }

    pub async fn download(
        &self,
        path: &[&str],
        mut write: impl FnMut(&[u8]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut response = self.open(self.request(Method::GET, path)).await?;
        while let Some(bytes) = response.chunk().await.map_err(|error| self.lost(&error))? {
            write(&bytes)?;
        }
        Ok(())
    }

    pub async fn events(&self, path: &[&str], query: &impl Serialize) -> Result<Events, Problem> {
        Ok(Events { response: self.open(self.request(Method::GET, path).query(query)).await?, unread: Vec::new() })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Problem> {
        self.exchange(self.request(Method::POST, path)).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.exchange(self.request(method, path).json(body)).await
    }

    pub async fn send_with<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.exchange(self.request(method, path).query(query).json(body)).await
    }

    /// Follows the pages up to `limit` items, and says whether there are more.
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
            let page: Page<T> = self.exchange(self.request(Method::GET, path).query(&query)).await?;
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
        let has_lasted = |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > RETURNS_WITHIN);
        loop {
            let asked = Instant::now();
            let request = self.request(Method::GET, &["tasks", &run.to_string()]).query(&[("wait", true)]);
            match self.exchange::<RunDetail>(request).await {
                Ok(detail) if !detail.run.status.is_open() => return Ok(detail),
                Err(problem) if problem.code == Code::Busy => {
                    gone_since = None;
                    sleep(ASK_WHILE_BUSY_EVERY).await;
                    continue;
                }
                Err(problem) if !may_pass(&problem) => return Err(problem),
                Err(problem) if problem.code == Code::StoreFailed && has_lasted(gone_since) => return Err(problem),
                _ if asked.elapsed() > RETURNS_WITHIN => gone_since = None,
                _ => {}
            }
            if has_lasted(Some(*gone_since.get_or_insert_with(Instant::now))) {
                let hint = format!("The next boot takes it up. See it then with `tend tasks show {run} --wait`.");
                return Err(Problem::new(Code::NoGateway, format!("the gateway stopped before {run} ended")).hint(hint));
            }
            sleep(ASK_EVERY).await;
        }
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        // These would vanish from an address. With a space, the gateway can say that there is no such thing.
        let visible =
            |name: &&str| if matches!(*name, "" | "." | "..") { format!("{name} ") } else { (*name).to_owned() };
        let mut url = Url::parse("http://tend/api/v1").expect("a constant address");
        url.path_segments_mut().expect("an HTTP address has a path").extend(path.iter().map(visible));
        self.http.request(method, url).bearer_auth(&self.token)
    }

    async fn exchange<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        self.read(self.open(request).await?).await
    }

    async fn open(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let response = request.send().await.map_err(|error| self.lost(&error))?;
        if response.status().is_success() { Ok(response) } else { Err(self.read(response).await?) }
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Problem> {
        serde_json::from_slice(&response.bytes().await.map_err(|error| self.lost(&error))?).map_err(|error| {
            Problem::failed(format!("cannot read the gateway's answer: {error}"))
                .hint("If it runs another version, `tend restart` starts this one.")
        })
    }

    fn lost(&self, error: &reqwest::Error) -> Problem {
        match error {
            _ if error.is_connect() => no_gateway(&self.state),
            _ if error.is_builder() => Problem::invalid(root_cause(error)),
            _ => Problem::new(Code::NoGateway, "the gateway stopped before it answered")
                .hint("The command may have taken effect. Once the gateway is back, look before you repeat it."),
        }
    }
}

fn no_gateway(state: &std::path::Path) -> Problem {
    Problem::new(Code::NoGateway, format!("no gateway is running on {}", state.display()))
        .hint("Start one with `tend serve`, or name its folder with --state-dir.")
}

/// The gateway or its database may only be restarting.
pub fn may_pass(problem: &Problem) -> bool {
    matches!(problem.code, Code::NoGateway | Code::StoreFailed)
}
