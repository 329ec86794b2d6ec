//! Routes, which say where messages go, and how the `to` key is resolved to one.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::base::text::unknown_name_message;

const INBOX: &str = "inbox";
const OWNER: &str = "owner";
const NONE: &str = "none";
const LAST: &str = "last";
/// These words have a special meaning in `to`, so no channel or named route may use them as its name.
pub const RESERVED: [&str; 4] = [INBOX, OWNER, NONE, LAST];

/// A destination for messages: `CHANNEL` or `CHANNEL:ADDRESS`. Named routes have already been resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Route(String);

impl Route {
    pub fn new(channel: &str, address: &str) -> Self {
        Self(format!("{channel}:{address}"))
    }

    /// Returns whether this is `last`, a placeholder for the most recently used chat. Admission replaces it with that
    /// chat's route.
    pub fn is_last(&self) -> bool {
        self.0 == LAST
    }

    /// Returns the address, or an empty string if the route has none.
    pub fn address(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, address)| address)
    }

    /// Returns the address without its thread or topic.
    pub fn chat(&self) -> &str {
        self.address().split('/').next().unwrap_or_default()
    }

    /// Returns whether a message on this route can be a reply to the one that was `sent_to` and got this receipt. A
    /// thread may have another address than its first message, which a receipt that is unique makes up for.
    pub fn can_reply_to(&self, sent_to: &Self, provider_id: &str) -> bool {
        self.channel() == sent_to.channel() && (self.chat() == sent_to.chat() || is_unique_across_chats(provider_id))
    }

    pub fn inbox() -> Self {
        Self(INBOX.to_owned())
    }

    pub fn is_inbox(&self) -> bool {
        self.0 == INBOX
    }

    pub fn channel(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }
}

/// Returns whether a service's id for a message is long enough to be unique. A short one, such as Telegram's, is unique
/// only within its chat and could match a message in another.
pub fn is_unique_across_chats(provider_id: &str) -> bool {
    const MIN_UNIQUE_ID_LENGTH: usize = 16;
    provider_id.len() >= MIN_UNIQUE_ID_LENGTH
}

impl Default for Route {
    fn default() -> Self {
        Self::inbox()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Route {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl std::str::FromStr for Route {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Owner {
    pub route: Route,
    /// The route for notices about a failure of the owner's own route.
    pub fallback: Option<Route>,
}

/// All the destinations that `to` may name.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    pub owner: Owner,
    pub named: BTreeMap<String, Route>,
    pub channels: BTreeMap<String, ChannelEntry>,
}

impl Routes {
    /// Resolves `to`, which defaults to the owner, and returns `None` for "none". An unknown name is not an error here:
    /// work whose channel has left the config still runs, and its message then reports what is missing.
    pub fn resolve(&self, to: Option<&str>) -> Option<Route> {
        match to.unwrap_or(OWNER) {
            NONE => None,
            OWNER => Some(self.owner.route.clone()),
            name => Some(
                match (
                    self.named.get(name),
                    self.channels.get(name).and_then(|channel| channel.default_address.as_ref()),
                ) {
                    (Some(route), _) => route.clone(),
                    (_, Some(address)) => Route::new(name, address),
                    _ => Route(name.to_owned()),
                },
            )
            .map(|route| self.normalize_thread(route)),
        }
    }

    /// Rewrites a Discord `CHAT/THREAD` address to the thread's id, which is how incoming messages identify the thread.
    /// Outgoing messages need the same route, or the thread's session would not see them.
    fn normalize_thread(&self, route: Route) -> Route {
        let is_discord = self.channels.get(route.channel()).is_some_and(|channel| channel.kind == "discord");
        let is_id = |id: &str| id.parse::<u64>().is_ok();
        match route.address().split_once('/') {
            Some((chat, thread)) if is_discord && is_id(chat) && is_id(thread) => Route::new(route.channel(), thread),
            _ => route,
        }
    }

    /// Resolves `to`, and validates its channel and address.
    pub fn check(&self, to: &str) -> Result<Option<Route>, String> {
        let Some(route) = self.resolve(Some(to)) else { return Ok(None) };
        let (channel, address) = (route.channel(), route.0.contains(':').then(|| route.address()));
        match self.channels.get(channel) {
            Some(entry) => entry.check(channel, address)?,
            None if [INBOX, LAST].contains(&channel) => ChannelEntry::default().check(channel, address)?,
            None => {
                let known = self.channels.keys().chain(self.named.keys()).map(String::as_str);
                return Err(unknown_name_message("channel", channel, known.chain(RESERVED)));
            }
        }
        Ok(Some(route))
    }

    /// Resolves `to` for a message from a turn. A turn may send only to its own route, which is the default, or to the
    /// owner's route.
    pub fn resolve_for_turn(&self, to: Option<&str>, own: Option<&Route>) -> Result<Route, String> {
        let (own, owner) = (own.unwrap_or(&self.owner.route), &self.owner.route);
        let route = to.map_or_else(|| Some(own.clone()), |to| self.resolve(Some(to)));
        route.filter(|route| route == own || route == owner).ok_or_else(|| {
            let to = to.unwrap_or_default();
            format!("{to:?} is out of this turn's reach; leave `to` out for the turn's own route, or give \"owner\"")
        })
    }

    /// Works like `check`, but also rejects "none" and "last", because the caller needs a real destination.
    pub fn require(&self, to: &str) -> Result<Route, String> {
        let route = self.check(to)?.filter(|route| !route.is_last());
        route.ok_or_else(|| format!("{to:?} is no route here; name a channel, or \"inbox\""))
    }
}

/// What routing needs to know about one configured channel.
#[derive(Clone, Debug, Default)]
pub struct ChannelEntry {
    pub kind: &'static str,
    /// The digest of a webhook's `url`, if the config has the URL as plain text.
    pub url_digest: Option<String>,
    pub address_format: Option<AddressFormat>,
    /// The default address, for a route that names only the channel.
    pub default_address: Option<String>,
    /// The channel's listener, or `None` if the channel only sends.
    pub listener: Option<ListenerEntry>,
}

impl ChannelEntry {
    pub fn check(&self, channel: &str, address: Option<&str>) -> Result<(), String> {
        match (self.address_format, address) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err(format!("channel {channel:?} takes no address; write {channel:?} alone")),
            (Some(AddressFormat { is_valid, .. }), Some(address)) if is_valid(address) => Ok(()),
            (Some(AddressFormat { description: like, .. }), Some(address)) => {
                Err(format!("{address:?} is no address of channel {channel:?}; give {like}"))
            }
            (Some(_), None) => Err(format!("channel {channel:?} has no `to`; add one, or write \"{channel}:ADDRESS\"")),
        }
    }
}

/// The address format of one kind of channel.
#[derive(Clone, Copy, Debug)]
pub struct AddressFormat {
    /// A description of the format, for error messages.
    pub description: &'static str,
    pub is_valid: fn(&str) -> bool,
}

/// The settings of a channel that listens for messages.
#[derive(Clone, Debug)]
pub struct ListenerEntry {
    pub agent: String,
    /// Whether the channel allows only one sender, or sends to the direct chat of an allowed sender.
    pub is_personal: bool,
    /// The addresses of the chats that only the owner can read.
    pub private_chats: Vec<String>,
}
