//! Signs in to an MCP server by OAuth. `rmcp` finds the authorisation server, registers Tend with it, and redeems the
//! code. The gateway does this rather than the command, so no token passes through the API.

use std::time::Duration;

use oauth2::TokenResponse;
use reqwest::{Client, Url};
use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, AuthorizationMetadata, OAuthClientConfig,
};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::runtime::Handle;

use super::{CallError, Server, refresh::tokens_in};
use crate::{
    config::{Config, OAuthSettings, Transport},
    domain::{
        agent::sign_in::{OAuthClient, SignIn},
        base::{
            problem::Problem,
            text::{one_line_excerpt, root_cause, unknown_name_message},
        },
    },
    http,
};

/// The timeout of each request to the authorisation server.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The description of an authorisation server takes a few KiB.
const MAX_METADATA_BYTES: usize = 1024 * 1024;
/// The name that the consent page shows.
const CLIENT_NAME: &str = "Tend";
/// The scope with which many services are asked for a refresh token.
const OFFLINE_SCOPE: &str = "offline_access";

/// A sign-in that waits for a person's consent.
pub struct Login {
    /// The consent page.
    pub link: Url,
    manager: AuthorizationManager,
    /// What is known of the sign-in before its tokens have come.
    draft: SignIn,
}

impl Login {
    /// Starts a sign-in whose browser is redirected to `port` on loopback, unless the config has a `redirect_uri`.
    pub async fn begin(name: &str, config: &Config, port: u16, previous: Option<SignIn>) -> Result<Self, Problem> {
        let unknown = || Problem::not_found(unknown_name_message("MCP server", name, config.mcp.keys()));
        let keys = config.mcp.get(name).ok_or_else(unknown)?;
        let Transport::Http { url, oauth: Some(settings), .. } = &keys.transport else {
            return Err(Problem::invalid(format!("MCP server {name:?} has a `command` or a `token`"))
                .hint("Only a server with a `url` and no `token` is signed in to."));
        };
        let fail = |cause: String| Problem::failed(format!("cannot sign in to MCP server {name:?}: {cause}"));
        // The answer to a request without a token says where to sign in, and for which scopes.
        let denial = match Server::new(name, keys, config, None).list_tools().await {
            Err(CallError::Denied(denial)) => Some(denial),
            _ => None,
        };
        let url = http::parse_http_url(url.expose_secret()).map_err(fail)?;
        let (mut manager, client) = manager_for(url.clone()).await.map_err(fail)?;
        let challenge = denial.as_ref().and_then(|denial| denial.challenge.as_deref());
        let (metadata, is_guessed) = discover(&manager, &client, &url, challenge).await.map_err(fail)?;
        if denial.is_none() && is_guessed {
            return Err(fail("it asks for no sign-in, and offers none".to_owned()).hint("See `tend doctor --live`."));
        }
        check_endpoints(&metadata, &url).map_err(fail)?;
        manager.set_metadata(metadata.clone());

        let previous = previous.filter(|previous| previous.address == settings.address);
        let scopes = choose_scopes(&manager, &metadata, settings, previous).await;
        let scope_names: Vec<_> = scopes.iter().map(String::as_str).collect();
        let redirect = settings.redirect_uri.clone().unwrap_or_else(|| format!("http://127.0.0.1:{port}/callback"));
        let (id, secret) = match &settings.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, redirect);
                client.client_secret = settings.client_secret.as_ref().map(|secret| secret.expose_secret().to_owned());
                manager.configure_client(client).map_err(explain).map_err(fail)?;
                (id.clone(), None)
            }
            None => {
                let hint = match is_guessed {
                    true => {
                        format!("It may not use OAuth. If the service gives out keys, set `token` in [mcp.{name}].")
                    }
                    false => format!("Register an app with the service, and set `client_id` in [mcp.{name}]."),
                };
                let registered = manager.register_client(CLIENT_NAME, &redirect, &scope_names).await;
                let client = registered.map_err(|error| fail(explain(error)).hint(hint))?;
                (client.client_id, client.client_secret)
            }
        };
        let link = manager.get_authorization_url(&scope_names).await.map_err(explain).map_err(fail)?;
        let link = http::parse_http_url(&link).map_err(fail)?;
        let client = OAuthClient {
            id,
            secret,
            sends_secret_in_body: takes_secret_only_in_body(&metadata),
            token_url: metadata.token_endpoint,
            resource: http::query_value(&link, "resource").unwrap_or_default(),
        };
        let draft = SignIn { address: settings.address.clone(), client, scopes, ..SignIn::default() };
        Ok(Self { link, manager, draft })
    }

    /// Returns whether the browser's redirect to `address` belongs to this sign-in.
    pub fn ends_at(&self, address: &Url) -> bool {
        http::query_value(address, "state") == http::query_value(&self.link, "state")
    }

    /// Redeems the code in the address that the browser was redirected to.
    pub async fn finish(self, address: &Url) -> Result<SignIn, String> {
        if let Some(error) = http::query_value(address, "error") {
            let said = format!("{error} {}", http::query_value(address, "error_description").unwrap_or_default());
            return Err(format!("no consent was given: {}", one_line_excerpt(&said)));
        }
        let AuthorizationCallback { code, csrf_token, issuer, .. } =
            AuthorizationCallback::from_redirect_url(address.as_str()).map_err(explain)?;
        let answer = self.manager.exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref()).await;
        let answer = answer.map_err(explain)?;
        let granted = answer.scopes().map(|scopes| scopes.iter().map(|scope| scope.to_string()).collect());
        let scopes = granted.unwrap_or_else(|| self.draft.scopes.clone());
        Ok(SignIn { tokens: tokens_in(&answer), scopes, ..self.draft })
    }
}

/// The owner has named the server, so its authorisation server may be on their private network too.
async fn manager_for(url: Url) -> Result<(AuthorizationManager, Client), String> {
    let runtime = Handle::current();
    // These constructors read the system's certificates, so they must not run on the event loop.
    let build = move || {
        let mut manager = runtime.block_on(AuthorizationManager::new_allowing_private_addresses(url))?;
        let client = http::builder().timeout(REQUEST_TIMEOUT).build()?;
        manager.with_client(client.clone()).map(|()| (manager, client))
    };
    tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())?.map_err(explain)
}

/// Returns the endpoints of the sign-in, and whether they are only MCP's defaults for a server that publishes none.
async fn discover(
    manager: &AuthorizationManager,
    client: &Client,
    url: &Url,
    challenge: Option<&str>,
) -> Result<(AuthorizationMetadata, bool), String> {
    let is_own = |issuer: &str| Url::parse(issuer).is_ok_and(|issuer| issuer.origin() == url.origin());
    match manager.resolve_metadata_from_challenge(challenge).await {
        Ok(found) => Ok((found.metadata, !found.source.is_discovered())),
        // Under MCP's version of 2025-03-26, a server describes its sign-in at its root even if the issuer has a path.
        // `rmcp` refuses that. It is accepted as long as the server names no host but its own as the issuer.
        Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
            if is_own(&expected_issuer) && is_own(&received_issuer) =>
        {
            let address = url.join("/.well-known/oauth-authorization-server").map_err(|error| error.to_string())?;
            let read = async { http::read_body(client.get(address).send().await?, MAX_METADATA_BYTES).await };
            let body = read.await.map_err(|error| root_cause(&error))?;
            let metadata = serde_json::from_slice::<AuthorizationMetadata>(&body).ok();
            let metadata = metadata.filter(|metadata| metadata.issuer.as_ref() == Some(&received_issuer));
            let mismatch = || explain(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer });
            Ok((metadata.ok_or_else(mismatch)?, false))
        }
        Err(error) => Err(explain(error)),
    }
}

/// Refuses to send the secrets of a server that uses TLS over a connection that does not.
fn check_endpoints(metadata: &AuthorizationMetadata, server: &Url) -> Result<(), String> {
    let is_encrypted = |url: &str| Url::parse(url).is_ok_and(|url| url.scheme() == "https");
    let mut endpoints = metadata.registration_endpoint.iter().chain([&metadata.token_endpoint]);
    match endpoints.find(|endpoint| is_encrypted(server.as_str()) && !is_encrypted(endpoint)) {
        Some(endpoint) => Err(format!("its sign-in would use {endpoint}, which is not encrypted")),
        None => Ok(()),
    }
}

/// Returns the scopes that the config names, or else those that the server asks for. Whatever the server has demanded
/// since the `previous` sign-in is added, without giving up what that one had.
async fn choose_scopes(
    manager: &AuthorizationManager,
    metadata: &AuthorizationMetadata,
    settings: &OAuthSettings,
    previous: Option<SignIn>,
) -> Vec<String> {
    let mut scopes = settings.scopes.clone();
    if scopes.is_empty() {
        scopes = manager.select_initial_scopes(&[]).await;
        scopes.extend(previous.iter().flat_map(|previous| previous.scopes.clone()));
    }
    scopes.extend(previous.into_iter().flat_map(|previous| previous.missing_scopes));
    // Asking for this scope alone would replace the scopes that the service grants by default.
    if !scopes.is_empty() && metadata.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE_SCOPE) {
        scopes.push(OFFLINE_SCOPE.to_owned());
    }
    scopes.sort();
    scopes.dedup();
    scopes
}

/// Makes the choice that `rmcp` makes for the code, so that a refresh authenticates in the same way.
fn takes_secret_only_in_body(metadata: &AuthorizationMetadata) -> bool {
    let methods = metadata.additional_fields.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let offers = |method: &str| methods.into_iter().flatten().any(|offered| offered == method);
    offers("client_secret_post") && !offers("client_secret_basic")
}

fn explain(error: AuthError) -> String {
    let (summary, cause) = (error.to_string(), root_cause(&error));
    one_line_excerpt(&if summary.contains(&cause) { summary } else { format!("{summary}: {cause}") })
}
