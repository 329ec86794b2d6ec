//! What a browser holds in place of the token: `pass.END.NONCE.SIGNATURE`, signed with the token.

use secrecy::{ExposeSecret, SecretString};

use super::signature::{are_equal, hmac};
use crate::calendar::{Moment, Span};

pub const LASTS: Span = Span::days(30);

/// The nonce sets this pass apart from any other, so that it can be revoked alone.
pub fn issue(token: &SecretString, until: Moment, nonce: u64) -> String {
    sign(&format!("pass.{}.{nonce:x}", until.millis()), token)
}

pub fn is_good(pass: &str, token: &SecretString, now: Moment) -> bool {
    !has_expired(pass, now) && are_equal(pass, &sign(id(pass), token))
}

/// The pass without its signature. That names it, and is no secret.
pub fn id(pass: &str) -> &str {
    pass.rsplit_once('.').map_or("", |(id, _)| id)
}

/// Takes a pass, or its id.
pub fn has_expired(pass: &str, now: Moment) -> bool {
    pass.split('.').nth(1).and_then(|millis| millis.parse().ok()).is_none_or(|until| now >= Moment::from_millis(until))
}

fn sign(id: &str, token: &SecretString) -> String {
    format!("{id}.{}", hex::encode(hmac(token.expose_secret().as_bytes(), id.as_bytes())))
}
