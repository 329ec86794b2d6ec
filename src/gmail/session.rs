//! Stores an account's OAuth credentials, and makes authenticated requests with them.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, RequestBuilder, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::Trouble;
use crate::{
    domain::base::text::{digest, quoted, root_cause},
    http,
};

/// The timeout of a request. It is long because Pub/Sub holds a pull open for an undocumented time.
const ANSWER_WITHIN: Duration = Duration::from_secs(90);
const SIGN_IN: &str = "sign in with `tend gmail login`";

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub client_id: String,
    pub client_secret: String,
    pub refresh_token: String,
    pub token_uri: String,
    /// A base URL that replaces the hosts of both Gmail and Pub/Sub.
    pub base_url: Option<String>,
}

impl Credentials {
    pub fn load(folder: &Path, account: &str) -> Result<Self, Trouble> {
        let read = fs::read(file_of(folder, account)).and_then(|json| Ok(serde_json::from_slice(&json)?));
        read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Trouble::Refused(format!("{account} is not signed in; {SIGN_IN}")),
            _ => Trouble::Refused(format!("the sign-in of {account} cannot be read ({error}); {SIGN_IN}")),
        })
    }

    /// Saves the credentials atomically, in a file that no other user can read.
    pub fn save(&self, folder: &Path, account: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(file_of(folder, account))?;
        File::open(folder)?.sync_all()
    }

    pub fn check(&self) -> Result<(), String> {
        [&self.token_uri].into_iter().chain(&self.base_url).try_for_each(|url| http::web_address(url).map(drop))
    }

    pub(super) async fn ask_for_tokens(&self, grant: &[(&str, &str)]) -> Result<Tokens, Trouble> {
        let client = [("client_id", self.client_id.as_str()), ("client_secret", &self.client_secret)];
        exchange(http::client().await.map_err(Trouble::Passing)?.post(&self.token_uri).form(&[&client, grant].concat()))
            .await
    }
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    access_token: String,
    pub refresh_token: Option<String>,
    #[serde(default)]
    pub scope: String,
}

pub(super) struct Session {
    credentials: Credentials,
    /// The cached token. It is used until Google rejects it, so a wrong clock or a suspend cannot confuse its expiry.
    access_token: Option<String>,
}

impl Session {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, access_token: None }
    }

    pub fn url(&self, default_url: &str, path: &[&str]) -> Result<Url, Trouble> {
        let base =
            http::web_address(self.credentials.base_url.as_deref().unwrap_or(default_url)).map_err(Trouble::Refused)?;
        Ok(http::with_path(base, path))
    }

    /// Makes a POST request if there is a body, and otherwise a GET. Refreshes the access token when it is missing or
    /// rejected.
    pub async fn call<T: DeserializeOwned>(&mut self, url: Url, body: Option<Value>) -> Result<T, Trouble> {
        let client = http::client().await.map_err(Trouble::Passing)?;
        let request = |token: &str| {
            let request = client.request(if body.is_some() { Method::POST } else { Method::GET }, url.clone());
            body.iter().fold(request.bearer_auth(token), RequestBuilder::json)
        };
        if let Some(token) = &self.access_token {
            match exchange(request(token)).await {
                Err(Trouble::Refused(_)) => {}
                answer => return answer,
            }
        }
        let grant = [("grant_type", "refresh_token"), ("refresh_token", &self.credentials.refresh_token)];
        let tokens = self.credentials.ask_for_tokens(&grant).await.map_err(|error| match error {
            Trouble::Refused(cause) | Trouble::NotFound(cause) => Trouble::Refused(format!("{cause}; {SIGN_IN}")),
            transient => Trouble::Passing(transient.to_string()),
        })?;
        exchange(request(self.access_token.insert(tokens.access_token))).await
    }
}

async fn exchange<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Trouble> {
    let no_answer = |error: reqwest::Error| {
        let kind = if error.is_timeout() && !error.is_connect() { Trouble::Silence } else { Trouble::Passing };
        kind(format!("no answer from Google: {}", root_cause(&error.without_url())))
    };
    let response = request.timeout(ANSWER_WITHIN).send().await.map_err(no_answer)?;
    let status = response.status().as_u16();
    let body = response.bytes().await.map_err(no_answer)?;
    if (200..300).contains(&status) {
        return serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
            .map_err(|error| Trouble::Garbled(error.to_string()));
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    // The second and third fields are where OAuth puts its errors.
    let said = [&body["error"]["message"], &body["error"], &body["error_description"]].map(Value::as_str);
    let cause = said.into_iter().flatten().fold(format!("Google answered {status}"), |cause, said| {
        format!("{cause}: {}", quoted(said).trim_end_matches('.'))
    });
    let reason = body["error"]["errors"][0]["reason"].as_str();
    // Gmail occasionally returns `failedPrecondition` for a call that works a moment later.
    let is_transient = matches!(reason, Some("rateLimitExceeded" | "userRateLimitExceeded" | "failedPrecondition"));
    Err(match status {
        404 => Trouble::NotFound(cause),
        504 => Trouble::Silence(cause),
        400..=403 if !is_transient => Trouble::Refused(cause),
        _ => Trouble::Passing(cause),
    })
}

fn file_of(folder: &Path, account: &str) -> PathBuf {
    folder.join(digest(account.trim().to_lowercase())).with_extension("json")
}
