//! Session tokens, which a browser holds instead of the API token. The format is `pass.END.NONCE.SIGNATURE`, signed
//! with the API token.

use secrecy::{ExposeSecret, SecretString};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::signature::{constant_time_eq, hmac},
};

pub const SESSION_LIFETIME: TimeDelta = TimeDelta::days(30);

/// Creates a session token that expires at `until`. The nonce makes it unique, so that it can be revoked on its own.
pub fn issue(token: &SecretString, until: Timestamp, nonce: u64) -> String {
    sign(&format!("pass.{}.{nonce:x}", until.millis()), token)
}

/// Returns whether the session token is correctly signed and has not expired.
pub fn is_valid(pass: &str, token: &SecretString, now: Timestamp) -> bool {
    !has_expired(pass, now) && constant_time_eq(pass, &sign(id(pass), token))
}

/// Returns the session token without its signature. The result identifies the token and is not secret.
pub fn id(pass: &str) -> &str {
    pass.rsplit_once('.').map_or("", |(id, _)| id)
}

/// Returns whether a session token, or the id of one, has expired. A malformed one counts as expired.
pub fn has_expired(pass: &str, now: Timestamp) -> bool {
    pass.split('.')
        .nth(1)
        .and_then(|millis| millis.parse().ok())
        .is_none_or(|until| now >= Timestamp::from_millis(until))
}

fn sign(id: &str, token: &SecretString) -> String {
    format!("{id}.{}", hex::encode(hmac(token.expose_secret().as_bytes(), id.as_bytes())))
}
