//! Short random ids whose prefix shows their type. Their sort order has no meaning.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::calendar::Timestamp;

/// The alphabet leaves out `i`, `l`, `o` and `u`, which people misread.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const CHARS: u32 = 12;
const BITS_PER_CHAR: u32 = ALPHABET.len().ilog2();
/// The number of random bits in a time-prefixed id. Its first three characters come from the time, and change every 16
/// ms.
const RANDOM_BITS: u32 = 9 * BITS_PER_CHAR;

fn encode(prefix: &str, bits: u64) -> String {
    let letter = |place: u32| char::from(ALPHABET[(bits >> (place * BITS_PER_CHAR)) as usize % ALPHABET.len()]);
    prefix.chars().chain((0..CHARS).rev().map(letter)).collect()
}

/// Returns the bits of a time-prefixed id. Ids that are created together are then adjacent in an index, so a commit
/// writes a few index pages instead of one for each id.
fn time_prefixed_bits(now: Timestamp) -> u64 {
    (now.millis().cast_unsigned() / 16) << RANDOM_BITS | fastrand::u64(..1 << RANDOM_BITS)
}

macro_rules! ids {
    ($($(#[$meta:meta])* $name:ident = $prefix:literal;)+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(String);

        impl $name {
            const PREFIX: &str = $prefix;

            pub fn random() -> Self {
                Self(encode(Self::PREFIX, fastrand::u64(..)))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.strip_prefix($prefix) {
                    Some(rest) if rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) => Ok(Self(text.to_owned())),
                    _ => Err(format!("{text:?} is not such an id; they start with {:?}", $prefix)),
                }
            }
        }
    )+};
}

ids! {
    RunId = "run_";
    MessageId = "msg_";
    ApprovalId = "apr_";
    GoalId = "goal_";
    /// Identifies one execution of a watched command.
    WatchId = "watch_";
    /// Identifies one incarnation of a gateway, which lasts from its boot until it exits or loses its lease.
    #[derive(Default)]
    GatewayId = "gw_";
}

impl RunId {
    pub fn time_prefixed(now: Timestamp) -> Self {
        Self(encode(Self::PREFIX, time_prefixed_bits(now)))
    }
}

impl MessageId {
    pub fn time_prefixed(now: Timestamp) -> Self {
        Self(encode(Self::PREFIX, time_prefixed_bits(now)))
    }

    /// Extracts the message id from the key by which a receiver identifies a message or one of its parts.
    pub fn from_key(key: &str) -> Option<Self> {
        key.split(['-', '@']).next()?.parse().ok()
    }
}
