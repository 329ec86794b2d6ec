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

use super::GmailError;
use crate::{
    domain::base::text::{digest, one_line_excerpt, root_cause},
    http,
};

/// The timeout of a request. It is long because Pub/Sub holds a pull open for an undocumented time.
const GOOGLE_TIMEOUT: Duration = Duration::from_secs(90);
const SIGN_IN_HINT: &str = "sign in with `tend gmail login`";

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
    pub fn load(folder: &Path, account: &str) -> Result<Self, GmailError> {
        let read = fs::read(credentials_path(folder, account)).and_then(|json| Ok(serde_json::from_slice(&json)?));
        read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => GmailError::Refused(format!("{account} is not signed in; {SIGN_IN_HINT}")),
            _ => GmailError::Refused(format!("the sign-in of {account} cannot be read ({error}); {SIGN_IN_HINT}")),
        })
    }

    /// Saves the credentials atomically, in a file that no other user can read.
    pub fn save(&self, folder: &Path, account: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(credentials_path(folder, account))?;
        File::open(folder)?.sync_all()
    }

    pub fn check(&self) -> Result<(), String> {
        [&self.token_uri].into_iter().chain(&self.base_url).try_for_each(|url| http::parse_http_url(url).map(drop))
    }

    pub(super) async fn request_tokens(&self, grant: &[(&str, &str)]) -> Result<Tokens, GmailError> {
        let client = [("client_id", self.client_id.as_str()), ("client_secret", &self.client_secret)];
        execute(
            http::client().await.map_err(GmailError::Transient)?.post(&self.token_uri).form(&[&client, grant].concat()),
        )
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

    pub fn url(&self, default_url: &str, path: &[&str]) -> Result<Url, GmailError> {
        let base = http::parse_http_url(self.credentials.base_url.as_deref().unwrap_or(default_url))
            .map_err(GmailError::Refused)?;
        Ok(http::with_path(base, path))
    }

    /// Makes a POST request if there is a body, and otherwise a GET. Refreshes the access token when it is missing or
    /// rejected.
    pub async fn call<T: DeserializeOwned>(&mut self, url: Url, body: Option<Value>) -> Result<T, GmailError> {
        let client = http::client().await.map_err(GmailError::Transient)?;
        let request = |token: &str| {
            let request = client.request(if body.is_some() { Method::POST } else { Method::GET }, url.clone());
            body.iter().fold(request.bearer_auth(token), RequestBuilder::json)
        };
        if let Some(token) = &self.access_token {
            match execute(request(token)).await {
                Err(GmailError::Refused(_)) => {}
                answer => return answer,
            }
        }
        let grant = [("grant_type", "refresh_token"), ("refresh_token", &self.credentials.refresh_token)];
        let tokens = self.credentials.request_tokens(&grant).await.map_err(|error| match error {
            GmailError::Refused(cause) | GmailError::NotFound(cause) => {
                GmailError::Refused(format!("{cause}; {SIGN_IN_HINT}"))
            }
            transient => GmailError::Transient(transient.to_string()),
        })?;
        execute(request(self.access_token.insert(tokens.access_token))).await
    }
}

async fn execute<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, GmailError> {
    let no_answer = |error: reqwest::Error| {
        let kind = if error.is_timeout() && !error.is_connect() { GmailError::Timeout } else { GmailError::Transient };
        kind(format!("no answer from Google: {}", root_cause(&error.without_url())))
    };
    let response = request.timeout(GOOGLE_TIMEOUT).send().await.map_err(no_answer)?;
    let status = response.status().as_u16();
    let body = response.bytes().await.map_err(no_answer)?;
    if (200..300).contains(&status) {
        return serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
            .map_err(|error| GmailError::Malformed(error.to_string()));
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    // The second and third fields are where OAuth puts its errors.
    let said = [&body["error"]["message"], &body["error"], &body["error_description"]].map(Value::as_str);
    let cause = said.into_iter().flatten().fold(format!("Google answered {status}"), |cause, said| {
        format!("{cause}: {}", one_line_excerpt(said).trim_end_matches('.'))
    });
    let reason = body["error"]["errors"][0]["reason"].as_str();
    // Gmail occasionally returns `failedPrecondition` for a call that works a moment later.
    let is_transient = matches!(reason, Some("rateLimitExceeded" | "userRateLimitExceeded" | "failedPrecondition"));
    Err(match status {
        404 => GmailError::NotFound(cause),
        504 => GmailError::Timeout(cause),
        400..=403 if !is_transient => GmailError::Refused(cause),
        _ => GmailError::Transient(cause),
    })
}

fn credentials_path(folder: &Path, account: &str) -> PathBuf {
    folder.join(digest(account.trim().to_lowercase())).with_extension("json")
}
