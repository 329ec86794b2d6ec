//! Where messages go.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{agent::shared_chat::ListenerEntry, text::unknown};

const INBOX: &str = "inbox";
const OWNER: &str = "owner";
const NONE: &str = "none";
const LAST: &str = "last";
/// Words with a meaning of their own in `to`, which no channel or named route may take.
pub const RESERVED: [&str; 4] = [INBOX, OWNER, NONE, LAST];

/// `CHANNEL` or `CHANNEL:ADDRESS`, with names already resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Route(String);

impl Route {
    pub fn new(channel: &str, address: &str) -> Self {
        Self(format!("{channel}:{address}"))
    }

    /// It stands for the chat that was last spoken in, and admission puts that in its place.
    pub fn is_last(&self) -> bool {
        self.0 == LAST
    }

    /// Empty where it has none.
    pub fn address(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, address)| address)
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
    /// For notices about the owner's own route.
    pub fallback: Option<Route>,
}

/// Everything that `to` may name.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    pub owner: Owner,
    pub named: BTreeMap<String, Route>,
    pub channels: BTreeMap<String, ChannelEntry>,
}

#[derive(Clone, Debug, Default)]
pub struct ChannelEntry {
    pub kind: &'static str,
    /// The digest of a webhook's `url`, where that is written out.
    pub url: Option<String>,
    pub addressing: Option<Addressing>,
    /// The address of a route that names only the channel.
    pub to: Option<String>,
    /// `None` where it only sends.
    pub listener: Option<ListenerEntry>,
}

/// What the addresses of a kind of channel look like.
#[derive(Clone, Copy, Debug)]
pub struct Addressing {
    pub like: &'static str,
    pub is_valid: fn(&str) -> bool,
}

impl ChannelEntry {
    pub fn check(&self, channel: &str, address: Option<&str>) -> Result<(), String> {
        match (self.addressing, address) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err(format!("channel {channel:?} takes no address; write {channel:?} alone")),
            (Some(Addressing { is_valid, .. }), Some(address)) if is_valid(address) => Ok(()),
            (Some(Addressing { like, .. }), Some(address)) => {
                Err(format!("{address:?} is no address of channel {channel:?}; give {like}"))
            }
            (Some(_), None) => Err(format!("channel {channel:?} has no `to`; add one, or write \"{channel}:ADDRESS\"")),
        }
    }
}

impl Routes {
    /// Never fails: work whose channel has left the config still runs, and its message then says what is missing.
    pub fn resolve(&self, to: Option<&str>) -> Option<Route> {
        match to.unwrap_or(OWNER) {
            NONE => None,
            OWNER => Some(self.owner.route.clone()),
            name => {
                Some(match (self.named.get(name), self.channels.get(name).and_then(|channel| channel.to.as_ref())) {
                    (Some(route), _) => route.clone(),
                    (_, Some(address)) => Route::new(name, address),
                    _ => Route(name.to_owned()),
                })
                .map(|route| self.as_it_is_heard(route))
            }
        }
    }

    /// On Discord a thread is a chat of its own, and is heard by its id alone. What is sent there needs the same route,
    /// or the thread's session would not be shown it.
    fn as_it_is_heard(&self, route: Route) -> Route {
        let is_discord = self.channels.get(route.channel()).is_some_and(|channel| channel.kind == "discord");
        let is_an_id = |id: &str| id.parse::<u64>().is_ok();
        match route.address().split_once('/') {
            Some((chat, thread)) if is_discord && is_an_id(chat) && is_an_id(thread) => {
                Route::new(route.channel(), thread)
            }
            _ => route,
        }
    }

    pub fn check(&self, to: &str) -> Result<Option<Route>, String> {
        let Some(route) = self.resolve(Some(to)) else { return Ok(None) };
        let (channel, address) = (route.channel(), route.0.contains(':').then(|| route.address()));
        match self.channels.get(channel) {
            Some(entry) => entry.check(channel, address)?,
            None if [INBOX, LAST].contains(&channel) => ChannelEntry::default().check(channel, address)?,
            None => {
                let known = self.channels.keys().chain(self.named.keys()).map(String::as_str);
                return Err(unknown("channel", channel, known.chain(RESERVED)));
            }
        }
        Ok(Some(route))
    }

    /// Where a turn may send: to its own route, which is the default, or to the owner's.
    pub fn within_reach(&self, to: Option<&str>, own: Option<&Route>) -> Result<Route, String> {
        let (own, owner) = (own.unwrap_or(&self.owner.route), &self.owner.route);
        let route = to.map_or_else(|| Some(own.clone()), |to| self.resolve(Some(to)));
        route.filter(|route| route == own || route == owner).ok_or_else(|| {
            let to = to.unwrap_or_default();
            format!("{to:?} is out of this turn's reach; leave `to` out for the turn's own route, or give \"owner\"")
        })
    }

    /// As `check`, where a message has to go somewhere.
    pub fn require(&self, to: &str) -> Result<Route, String> {
        let route = self.check(to)?.filter(|route| !route.is_last());
        route.ok_or_else(|| format!("{to:?} is no route here; name a channel, or \"inbox\""))
    }
}
