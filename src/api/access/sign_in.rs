//! Signs a browser in and out. The operator asks for a link, and the dashboard exchanges the one-time code in that link
//! for a session token.

use std::{
    collections::VecDeque,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Mutex, MutexGuard, PoisonError},
};

use axum::{Json, http::HeaderMap};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Serialize;

use super::{guard, session_token};
use crate::{
    api::{
        ApiResult, State,
        wire::{SessionToken, SignInLink},
    },
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::base::{
        problem::{Problem, ProblemCode},
        secret,
        signature::constant_time_eq,
    },
};

const LINK_LIFETIME: TimeDelta = TimeDelta::minutes(10);
/// The limit on unused links. Beyond it, the oldest are forgotten.
const MAX_LINKS: usize = 100;

/// The unused sign-in codes, newest first, each with its expiry time. They are kept in memory, so that a person can
/// sign in while the disk is full.
#[derive(Default)]
pub struct SignInCodes(Mutex<VecDeque<(String, Timestamp)>>);

impl SignInCodes {
    fn codes(&self) -> MutexGuard<'_, VecDeque<(String, Timestamp)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Creates a sign-in link. This needs the control token itself, so that a session token cannot renew itself.
pub async fn create_link(api: State, headers: HeaderMap) -> ApiResult<SignInLink> {
    if !constant_time_eq(guard::bearer_token_in(&headers), api.token.expose_secret()) {
        return Err(Problem::new(ProblemCode::Forbidden, "a pass cannot renew itself").hint("Run `tend dashboard`."));
    }
    let listen = api.listen.ok_or_else(|| {
        Problem::conflict("the dashboard is off, as the gateway listens on no address")
            .hint("Put `listen = \"127.0.0.1:7433\"` under [gateway] in the config, and then `tend restart`.")
    })?;
    let page = api
        .config()
        .gateway
        .public_urls
        .first()
        .map_or_else(|| format!("http://{}/", local_address(listen)), ToString::to_string);
    let code = secret::random().map_err(|error| Problem::failed(error.to_string()))?;
    let expires_at = clock::now() + LINK_LIFETIME;
    // The code is in the URL's fragment, so no proxy logs it and no link preview uses it up.
    let url = format!("{page}#/sign-in/{code}");
    let mut codes = api.sign_in_codes.codes();
    codes.push_front((code, expires_at));
    codes.truncate(MAX_LINKS);
    Ok(Json(SignInLink { url, expires_at }))
}

/// Exchanges a sign-in code for a session token. The code is sent as the bearer token, so that no body is read from an
/// unauthenticated client.
pub async fn redeem(api: State, headers: HeaderMap) -> ApiResult<SessionToken> {
    let given = guard::bearer_token_in(&headers);
    let mut codes = api.sign_in_codes.codes();
    let now = clock::now();
    let index = codes.iter().position(|(code, until)| constant_time_eq(given, code) && now < *until);
    index.and_then(|index| codes.remove(index)).ok_or_else(|| {
        Problem::new(ProblemCode::Unauthorized, "this link has been used, or is too old")
            .hint("`tend dashboard` prints a new one.")
    })?;
    let expires_at = now + session_token::SESSION_LIFETIME;
    Ok(Json(SessionToken { pass: session_token::issue(&api.token, expires_at, fastrand::u64(..)), expires_at }))
}

/// Revokes the session token that the request carries, and closes the event streams that use it.
pub async fn sign_out(api: State, headers: HeaderMap) -> ApiResult<Revoked> {
    let given = guard::bearer_token_in(&headers);
    if !session_token::is_valid(given, &api.token, clock::now()) {
        return Err(Problem::invalid("only a pass can sign out").hint("Send the pass as the bearer token."));
    }
    api.revoked_tokens.revoke(given).await.map_err(|error| {
        Problem::failed(format!("the pass is revoked only until the gateway stops, as that cannot be saved: {error}"))
            .hint("To revoke every pass, delete control.token in the state folder, and restart the gateway.")
    })?;
    Ok(Json(Revoked { revoked: true }))
}

#[derive(Serialize, JsonSchema)]
pub struct Revoked {
    revoked: bool,
}

/// Returns an address at which this host can reach `listen`, replacing a wildcard address with loopback.
fn local_address(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}
