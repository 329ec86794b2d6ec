//! How a browser gets in: the operator asks for a link, and the page trades the link's code for a pass.

use std::{
    collections::VecDeque,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Mutex, MutexGuard, PoisonError},
};

use axum::{Json, http::HeaderMap};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Serialize;

use super::{
    Answer, State, guard,
    wire::{Pass, SignInLink},
};
use crate::{
    calendar::{Moment, Span},
    clock,
    domain::{
        pass,
        problem::{Code, Problem},
        secret,
        signature::are_equal,
    },
};

const LINK_LASTS: Span = Span::minutes(10);
const MOST_LINKS: usize = 100;

/// The codes that are not used yet, newest first, each with its end. Kept in memory, so that a person can sign in
/// while the disk is full.
#[derive(Default)]
pub struct Links(Mutex<VecDeque<(String, Moment)>>);

impl Links {
    fn codes(&self) -> MutexGuard<'_, VecDeque<(String, Moment)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn link(api: State, headers: HeaderMap) -> Answer<SignInLink> {
    if !are_equal(guard::bearer_in(&headers), api.token.expose_secret()) {
        return Err(Problem::new(Code::Forbidden, "a pass cannot renew itself").hint("Run `tend dashboard`."));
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
        .map_or_else(|| format!("http://{}/", from_here(listen)), ToString::to_string);
    let (code, expires_at) =
        (secret::random().map_err(|error| Problem::failed(error.to_string()))?, clock::now() + LINK_LASTS);
    // In the fragment, it reaches the log of no proxy, and no preview of a link uses it up.
    let url = format!("{page}#/sign-in/{code}");
    let mut codes = api.links.codes();
    codes.push_front((code, expires_at));
    codes.truncate(MOST_LINKS);
    Ok(Json(SignInLink { url, expires_at }))
}

/// The code is the bearer token, so that no body is read from a stranger.
pub async fn redeem(api: State, headers: HeaderMap) -> Answer<Pass> {
    let (given, mut codes, now) = (guard::bearer_in(&headers), api.links.codes(), clock::now());
    let place = codes.iter().position(|(code, until)| are_equal(given, code) && now < *until);
    place.and_then(|place| codes.remove(place)).ok_or_else(|| {
        Problem::new(Code::Unauthorized, "this link has been used, or is too old")
            .hint("`tend dashboard` prints a new one.")
    })?;
    let expires_at = now + pass::LASTS;
    Ok(Json(Pass { pass: pass::issue(&api.token, expires_at, fastrand::u64(..)), expires_at }))
}

/// Revokes the pass that the request carries, and ends its streams.
pub async fn sign_out(api: State, headers: HeaderMap) -> Answer<Revoked> {
    let given = guard::bearer_in(&headers);
    if !pass::is_good(given, &api.token, clock::now()) {
        return Err(Problem::invalid("only a pass can sign out").hint("Send the pass as the bearer token."));
    }
    api.signed_out.add(given).await.map_err(|error| {
        Problem::failed(format!("the pass is revoked only until the gateway stops, as that cannot be saved: {error}"))
            .hint("To revoke every pass, delete control.token in the state folder, and restart the gateway.")
    })?;
    Ok(Json(Revoked { revoked: true }))
}

#[derive(Serialize, JsonSchema)]
pub struct Revoked {
    revoked: bool,
}

fn from_here(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}
