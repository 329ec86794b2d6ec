//! Session tokens, which a browser holds instead of the API token. The format is `pass.END.NONCE.SIGNATURE`, signed
//! with the API token.

use secrecy::{ExposeSecret, SecretString};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::signature::{constant_time_eq, hmac},
};

pub const SESSION_LIFETIME: TimeDelta = TimeDelta::days(30);

/// Creates a session token that expires at `until`. The nonce makes it unique, so that it can be revoked on its own.
pub fn issue(api_token: &SecretString, until: Timestamp, nonce: u64) -> String {
    sign(&format!("pass.{}.{nonce:x}", until.millis()), api_token)
}

/// Returns whether the session token is correctly signed and has not expired.
pub fn is_valid(session_token: &str, api_token: &SecretString, now: Timestamp) -> bool {
    !has_expired(session_token, now) && constant_time_eq(session_token, &sign(id(session_token), api_token))
}

/// Returns the session token without its signature. The result identifies the token and is not secret.
pub fn id(session_token: &str) -> &str {
    session_token.rsplit_once('.').map_or("", |(id, _)| id)
}

/// Returns whether a session token, or the id of one, has expired. A malformed one counts as expired.
pub fn has_expired(session_token: &str, now: Timestamp) -> bool {
    session_token
        .split('.')
        .nth(1)
        .and_then(|millis| millis.parse().ok())
        .is_none_or(|until| now >= Timestamp::from_millis(until))
}

fn sign(id: &str, api_token: &SecretString) -> String {
    format!("{id}.{}", hex::encode(hmac(api_token.expose_secret().as_bytes(), id.as_bytes())))
}
