//! Authenticates a call to a webhook in two stages: first from its headers, and then against its body.

use crate::{
    calendar::Timestamp,
    domain::base::{
        problem::{Problem, ProblemCode},
        signature::SharedSecret,
    },
};

/// Limits how far a signed timestamp may be from the current time. The Standard Webhooks specification leaves this to
/// the receiver, and its own libraries use this value.
const MAX_TIMESTAMP_SKEW_SECONDS: u64 = 300;
const MAX_KEY_BYTES: usize = 255;
/// The headers that can carry a call's idempotency key, in order of preference.
const KEY_HEADERS: [&str; 3] = ["idempotency-key", "x-github-delivery", "webhook-id"];

/// The credentials and idempotency key from a call's headers. A signature is not verified until `verify` is called.
pub struct HookCredentials {
    proof: Proof,
    key: Option<String>,
}

enum Proof {
    Bearer,
    GitHub { signature: String },
    Standard { signatures: String, id: String, timestamp: i64 },
}

impl HookCredentials {
    /// Reads the headers, and rejects every call that can be rejected without reading its body.
    pub fn from_headers(
        header: impl Fn(&str) -> Option<String>,
        secret: &SharedSecret,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let header = |name| header(name).filter(|value| !value.is_empty());
        let proof = match (header("authorization"), header("webhook-signature"), header("x-hub-signature-256")) {
            (Some(given), ..) if secret.matches_bearer(&given) => Proof::Bearer,
            (_, Some(signatures), _) => {
                let id = header("webhook-id");
                let timestamp = header("webhook-timestamp").and_then(|text| text.parse().ok());
                let (id, timestamp) = id.zip(timestamp).ok_or_else(|| {
                    unauthorized("a signed call needs `webhook-id`, and `webhook-timestamp` in seconds")
                })?;
                if now.seconds().abs_diff(timestamp) > MAX_TIMESTAMP_SKEW_SECONDS {
                    return Err(unauthorized(&format!(
                        "`webhook-timestamp` is over {MAX_TIMESTAMP_SKEW_SECONDS} seconds from now, which is {now}"
                    )));
                }
                Proof::Standard { signatures, id, timestamp }
            }
            (.., Some(signature)) => Proof::GitHub { signature },
            _ => {
                return Err(unauthorized("the hook's secret is missing or wrong").hint(
                    "Send it as `Authorization: Bearer`, or sign with `X-Hub-Signature-256` or `webhook-signature`.",
                ));
            }
        };
        // Someone who replays a call cannot change its signed id, so no unsigned header may override that id.
        let key = if let Proof::Standard { id, .. } = &proof {
            Some(id.clone())
        } else {
            KEY_HEADERS.into_iter().find_map(header)
        };
        if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            return Err(Problem::invalid(format!("the id of a call is at most {MAX_KEY_BYTES} bytes")));
        }
        Ok(Self { proof, key })
    }

    /// Verifies the signature against `body`, and returns the idempotency key that identifies repeats of the call.
    pub fn verify(self, secret: &SharedSecret, body: &[u8]) -> Result<Option<String>, Problem> {
        let is_proven = match &self.proof {
            Proof::Bearer => true,
            Proof::GitHub { signature } => secret.verify_github(signature, body),
            Proof::Standard { signatures, id, timestamp } => secret.verify_standard(signatures, id, *timestamp, body),
        };
        if is_proven {
            Ok(self.key)
        } else {
            Err(unauthorized("the signature is not that of this body with the hook's secret"))
        }
    }
}

fn unauthorized(cause: &str) -> Problem {
    Problem::new(ProblemCode::Unauthorized, cause)
}
