//! Parses and validates the `[channels.NAME]` tables.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::secret::{STAND_IN, Secret, Secrets};
use crate::{
    calendar::TimeDelta,
    channels::{self, ChannelSettings, KINDS, Kind, Service},
    domain::{
        base::{
            problem::BadKey,
            session_key::MAIN,
            string_enum,
            text::{digest, unknown_name_message},
        },
        chat::ListenPolicy,
        job::catalog::Catalog,
        message::{
            route::{AddressFormat, ChannelEntry, ListenerEntry},
            sending::UnknownPolicy,
        },
    },
};

const DEFAULT_TIMEOUT: TimeDelta = TimeDelta::seconds(30);
const COMMON_KEYS: [&str; 7] = ["kind", "to", "allow", "agent", "private_chats", "timeout", "on_unknown"];
pub const SECRET_KEYS: [&str; 5] = ["token", "app_token", "secret", "password", "url"];

string_enum! {
    pub enum OnUnknown {
        Hold = "hold",
        Resend = "resend",
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a [channels.NAME] table")]
pub struct ChannelConfig {
    kind: String,
    to: Option<Id>,
    allow: Option<Vec<Id>>,
    agent: Option<String>,
    #[serde(default)]
    private_chats: Vec<Id>,
    timeout: Option<TimeDelta>,
    on_unknown: Option<OnUnknown>,
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, Secret>")]
    own: BTreeMap<String, toml::Value>,
}

/// An id. A numeric id may be written with or without quotes.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an id in quotes")]
enum Id {
    Text(String),
    Number(i64),
}

/// A configured channel, ready to send and listen.
pub struct Channel {
    pub kind: &'static Kind,
    pub service: Box<dyn Service>,
    pub unknown_policy: UnknownPolicy,
    /// Whose messages the channel accepts and which agent answers them, or `None` if the channel only sends.
    pub listen_policy: Option<ListenPolicy>,
    /// A hash of the settings. When it changes, the channel's listener has to reconnect.
    pub fingerprint: [u8; 32],
}

impl ChannelConfig {
    pub fn entry(&self, name: &str) -> Result<ChannelEntry, BadKey> {
        let kind = self.kind()?;
        let url_digest = self.own.get("url").and_then(toml::Value::as_str).map(|url| digest(url.trim()));
        let to = self.to.as_ref().map(Id::text);
        let private_chats: Vec<_> = self.private_chats.iter().map(Id::text).collect();
        let listener = self.allow.as_ref().map(|allow| ListenerEntry {
            agent: self.agent.as_deref().unwrap_or(MAIN).to_owned(),
            is_personal: allow.len() == 1 || allow.iter().any(|sender| Some(sender.text()) == to),
            private_chats: private_chats.clone(),
        });
        let entry = ChannelEntry {
            kind: kind.name,
            url_digest,
            address_format: kind.addressing,
            default_address: to,
            listener,
        };
        private_chats.iter().try_for_each(|chat| entry.check(name, Some(chat))).map_err(BadKey::at("private_chats"))?;
        entry.default_address.iter().try_for_each(|to| entry.check(name, Some(to))).map_err(BadKey::at("to"))?;
        Ok(entry)
    }

    pub fn resolve(self, secrets: &mut Secrets, catalog: &Catalog) -> Result<Channel, BadKey> {
        let kind = self.kind()?;
        let listen_policy = self.listen_policy(catalog)?;
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout == TimeDelta::ZERO {
            return BadKey::refuse("timeout", "`timeout` must be more than 0s");
        }
        let mut keys =
            ChannelSettings { values: BTreeMap::new(), timeout: timeout.to_std(), listens: listen_policy.is_some() };
        let mut fingerprint = Sha256::new_with_prefix(format!("{} {timeout} {listen_policy:?}", kind.name));
        for (key, value) in self.own {
            if key.starts_with("owner") {
                return BadKey::refuse(&key, format!("`{key}` belongs at the top of the file, above the first table"));
            }
            if !kind.keys.contains(&key.as_str()) {
                return BadKey::refuse(&key, unknown_name_message("key", &key, kind.keys.iter().chain(&COMMON_KEYS)));
            }
            let secret = value.try_into::<Secret>().map_err(|error| format!("`{key}`: {}", error.message()));
            let read = if SECRET_KEYS.contains(&key.as_str()) { Secrets::read } else { Secrets::read_setting };
            let value = secret.and_then(|secret| read(secrets, secret, &catalog.folders)).map_err(BadKey::at(&key))?;
            // The addresses of a mail channel are not web addresses, so they need stand-ins of their own.
            let value = match (kind.name, key.as_str(), value.expose_secret() == STAND_IN) {
                ("email", "base_url", true) => "smtps://unread.invalid".into(),
                ("email", "from", true) => "tend@unread.invalid".into(),
                _ => value,
            };
            fingerprint.update(format!("\n{key}={}", value.expose_secret()));
            keys.values.insert(key, value);
        }
        let unknown_policy = UnknownPolicy {
            can_check_delivery: kind.can_check_delivery,
            resends: self.on_unknown == Some(OnUnknown::Resend),
        };
        Ok(Channel {
            kind,
            service: (kind.open)(&keys)?,
            unknown_policy,
            listen_policy,
            fingerprint: fingerprint.finalize().into(),
        })
    }

    fn kind(&self) -> Result<&'static Kind, BadKey> {
        let unknown = || unknown_name_message("kind", &self.kind, KINDS.map(|kind| kind.name));
        channels::kind(&self.kind).ok_or_else(unknown).map_err(BadKey::at("kind"))
    }

    fn listen_policy(&self, catalog: &Catalog) -> Result<Option<ListenPolicy>, BadKey> {
        let (allow, AddressFormat { description, is_valid }) = match (&self.allow, self.kind()?.senders) {
            (Some(allow), Some(senders)) => (allow.iter().map(Id::text).collect::<Vec<_>>(), senders),
            (Some(_), None) => {
                return BadKey::refuse(
                    "allow",
                    format!("a channel of kind {:?} only sends; take `allow` out", self.kind),
                );
            }
            _ if self.agent.is_some() => {
                return BadKey::refuse("agent", "`agent` applies only to a channel that listens; add `allow`");
            }
            _ if !self.private_chats.is_empty() => {
                let cause = "`private_chats` applies only to a channel that listens; add `allow`";
                return BadKey::refuse("private_chats", cause);
            }
            _ => return Ok(None),
        };
        if let Some(invalid) = allow.iter().find(|sender| !is_valid(sender)) {
            let advice = "`tend channels status` shows the id of whoever was refused";
            return BadKey::refuse(
                "allow",
                format!("{invalid:?} in `allow` is no sender's id; give {description}. {advice}"),
            );
        }
        let agent = self.agent.as_deref().unwrap_or(MAIN);
        catalog.agent(agent).map_err(BadKey::at("agent"))?;
        let owner = self.to.as_ref().map(Id::text).filter(|to| allow.contains(to)).or_else(|| allow.first().cloned());
        Ok(Some(ListenPolicy { agent: agent.to_owned(), allow, owner }))
    }
}

impl Id {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.trim().to_owned(),
            Self::Number(number) => number.to_string(),
        }
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.kind.name)
    }
}
