//! Proves and verifies knowledge of a shared secret: as a bearer token, a GitHub signature or a Standard Webhooks
//! signature.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Clone, Debug)]
pub struct SharedSecret {
    text: SecretString,
    standard_key: SecretSlice<u8>,
}

impl SharedSecret {
    /// Parses a secret. Standard Webhooks writes a key as `whsec_` followed by base64. Any other text is the key
    /// itself.
    pub fn new(text: &str) -> Result<Self, String> {
        let key = text.strip_prefix("whsec_").map_or(Ok(text.into()), |encoded| BASE64_STANDARD.decode(encoded));
        let key = key.ok().filter(|key| !key.is_empty()).ok_or("what follows \"whsec_\" must be base64")?;
        Ok(Self { text: text.into(), standard_key: key.into() })
    }

    /// Returns whether the value of an `Authorization` header has this secret as its bearer token.
    pub fn matches_bearer(&self, authorization: &str) -> bool {
        bearer_token(authorization).is_some_and(|given| self.matches(given))
    }

    /// Returns whether `given` is this secret. The comparison takes constant time.
    pub fn matches(&self, given: &str) -> bool {
        constant_time_eq(given, self.text.expose_secret())
    }

    /// Returns the value for the `webhook-signature` header.
    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let signed = [format!("{id}.{timestamp}.").as_bytes(), body].concat();
        format!("v1,{}", BASE64_STANDARD.encode(hmac(self.standard_key.expose_secret(), &signed)))
    }

    /// Returns whether any of the space-separated `signatures` is valid. A sender that is rotating its key sends one
    /// signature for each key.
    pub fn verify_standard(&self, signatures: &str, id: &str, timestamp: i64, body: &[u8]) -> bool {
        let expected = self.sign(id, timestamp, body);
        signatures.split(' ').any(|signature| constant_time_eq(signature, &expected))
    }

    /// Verifies `signature`, which is the value of GitHub's `X-Hub-Signature-256` header.
    pub fn verify_github(&self, signature: &str, body: &[u8]) -> bool {
        constant_time_eq(
            signature,
            &format!("sha256={}", hex::encode(hmac(self.text.expose_secret().as_bytes(), body))),
        )
    }
}

/// Returns the bearer token in the value of an `Authorization` header.
pub fn bearer_token(authorization: &str) -> Option<&str> {
    authorization
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, given)| given.trim())
}

/// Compares two strings in constant time. Both are hashed first, so that the timing does not reveal even the length.
pub fn constant_time_eq(given: &str, expected: &str) -> bool {
    Sha256::digest(given)[..].ct_eq(&Sha256::digest(expected)[..]).into()
}

pub fn hmac(key: &[u8], text: &[u8]) -> impl AsRef<[u8]> + use<> {
    Hmac::<Sha256>::new_from_slice(key)
        .expect("HMAC takes a key of any length")
        .chain_update(text)
        .finalize()
        .into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_that_standard_webhooks_publishes_is_made_and_accepted() {
        let secret = SharedSecret::new("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let (id, timestamp, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#);
        let signature = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        assert_eq!(secret.sign(id, timestamp, body), signature);
        assert!(secret.verify_standard(&format!("v1,b2xk {signature}"), id, timestamp, body));
        assert!(!secret.verify_standard(signature, id, timestamp + 1, body));
        assert!(!secret.verify_standard(signature, "msg_another", timestamp, body));
        assert!(!secret.verify_standard("", id, timestamp, body));
    }
}
