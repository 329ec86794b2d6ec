//! Authenticates a call to a webhook in two stages: first from its headers, and then against its body.

use crate::{
    calendar::Moment,
    domain::base::{
        problem::{Code, Problem},
        signature::SharedSecret,
    },
};

/// Limits how far a signed timestamp may be from the current time. The Standard Webhooks specification leaves this to
/// the receiver, and its own libraries use this value.
const MOST_SECONDS_OFF: u64 = 300;
const LONGEST_KEY_BYTES: usize = 255;
/// The headers that can carry a call's idempotency key, in order of preference.
const KEY_HEADERS: [&str; 3] = ["idempotency-key", "x-github-delivery", "webhook-id"];

/// The credentials and idempotency key from a call's headers. A signature is not verified until `verify` is called.
pub struct Claim {
    proof: Proof,
    key: Option<String>,
}

enum Proof {
    Bearer,
    GitHub { signature: String },
    Standard { signatures: String, id: String, timestamp: i64 },
}

impl Claim {
    /// Reads the headers, and rejects every call that can be rejected without reading its body.
    pub fn of(header: impl Fn(&str) -> Option<String>, secret: &SharedSecret, now: Moment) -> Result<Self, Problem> {
        let header = |name| header(name).filter(|value| !value.is_empty());
        let proof = match (header("authorization"), header("webhook-signature"), header("x-hub-signature-256")) {
            (Some(given), ..) if secret.is_borne_in(&given) => Proof::Bearer,
            (_, Some(signatures), _) => {
                let id = header("webhook-id");
                let timestamp = header("webhook-timestamp").and_then(|text| text.parse().ok());
                let (id, timestamp) = id
                    .zip(timestamp)
                    .ok_or_else(|| refuse("a signed call needs `webhook-id`, and `webhook-timestamp` in seconds"))?;
                if now.seconds().abs_diff(timestamp) > MOST_SECONDS_OFF {
                    return Err(refuse(&format!(
                        "`webhook-timestamp` is over {MOST_SECONDS_OFF} seconds from now, which is {now}"
                    )));
                }
                Proof::Standard { signatures, id, timestamp }
            }
            (.., Some(signature)) => Proof::GitHub { signature },
            _ => {
                return Err(refuse("the hook's secret is missing or wrong").hint(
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
        if key.as_ref().is_some_and(|key| key.len() > LONGEST_KEY_BYTES) {
            return Err(Problem::invalid(format!("the id of a call is at most {LONGEST_KEY_BYTES} bytes")));
        }
        Ok(Self { proof, key })
    }

    /// Verifies the signature against `body`, and returns the idempotency key that identifies repeats of the call.
    pub fn verify(self, secret: &SharedSecret, body: &[u8]) -> Result<Option<String>, Problem> {
        let is_proven = match &self.proof {
            Proof::Bearer => true,
            Proof::GitHub { signature } => secret.has_signed_like_github(signature, body),
            Proof::Standard { signatures, id, timestamp } => secret.has_signed(signatures, id, *timestamp, body),
        };
        if is_proven {
            Ok(self.key)
        } else {
            Err(refuse("the signature is not that of this body with the hook's secret"))
        }
    }
}

fn refuse(cause: &str) -> Problem {
    Problem::new(Code::Unauthorized, cause)
}
