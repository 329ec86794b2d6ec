//! The OAuth flow for an installed application. A person consents in a browser, which is then redirected to a loopback
//! address with a code.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Credentials, Mailbox};
use crate::{domain::base::secret, http};

const SCOPES: [&str; 2] = ["https://www.googleapis.com/auth/gmail.readonly", "https://www.googleapis.com/auth/pubsub"];

#[derive(Deserialize)]
struct ClientFile {
    installed: Client,
}

#[derive(Deserialize)]
struct Client {
    client_id: String,
    client_secret: String,
    auth_uri: String,
    token_uri: String,
}

pub struct SignIn {
    /// The consent page for the person to open.
    pub link: Url,
    credentials: Credentials,
    redirect: String,
    state: String,
    verifier: String,
}

impl SignIn {
    /// Starts a sign-in. `client` is the JSON that Google's console provides for a desktop app.
    pub fn begin(client: &str, port: u16, base_url: Option<String>) -> Result<Self, String> {
        let ClientFile { installed: Client { client_id, client_secret, auth_uri, token_uri } } =
            serde_json::from_str(client.trim_start_matches('\u{feff}')).map_err(|error| {
                format!("that is not the JSON of an OAuth client of the type \"Desktop app\": {error}")
            })?;
        let random = || secret::random().map_err(|error| error.to_string());
        let state = random()?;
        let verifier = random()?;
        let redirect = format!("http://127.0.0.1:{port}");
        let mut link = http::parse_http_url(&auth_uri)?;
        link.query_pairs_mut().extend_pairs([
            ("client_id", client_id.as_str()),
            ("redirect_uri", &redirect),
            ("response_type", "code"),
            ("scope", &SCOPES.join(" ")),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
            // Without these two parameters, a second sign-in returns no refresh token.
            ("access_type", "offline"),
            ("prompt", "consent"),
        ]);
        let credentials = Credentials { client_id, client_secret, token_uri, base_url, refresh_token: String::new() };
        credentials.check().map(|()| Self { link, credentials, redirect, state, verifier })
    }

    /// Extracts the authorisation code from the address that the browser was redirected to. Returns `None` if the
    /// address does not belong to this sign-in.
    pub fn extract_code(&self, address: &str) -> Option<Result<String, String>> {
        let address = Url::parse(&self.redirect).ok()?.join(&format!("?{}", address.trim().split_once('?')?.1)).ok()?;
        let value = |key| http::query_value(&address, key);
        value("state").filter(|state| *state == self.state)?;
        Some(value("code").ok_or_else(|| format!("Google gave no consent: {}", value("error").unwrap_or_default())))
    }

    /// Exchanges the code for tokens, and returns the mailbox's address and the credentials.
    pub async fn finish(&self, code: &str) -> Result<(String, Credentials), String> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect),
        ];
        let tokens = self.credentials.request_tokens(&grant).await.map_err(|error| error.to_string())?;
        if let Some(scope) = SCOPES.iter().find(|scope| !tokens.scope.split(' ').any(|granted| granted == **scope)) {
            return Err(format!("{scope} was not granted; tick both boxes on Google's page"));
        }
        let refresh_token = tokens.refresh_token.ok_or("Google gave no refresh token")?;
        let credentials = Credentials { refresh_token, ..self.credentials.clone() };
        let profile = Mailbox::new(credentials.clone()).profile().await.map_err(|error| error.to_string())?;
        Ok((profile.email_address, credentials))
    }
}
