//! The gateways of one database together: whose config is in force, and what they are missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    effect::Effect,
    notice::{Audience, Cause, Notice},
    peer::{Peer, PeerState},
};
use crate::calendar::{Moment, Span};

const CONFIGS_REMEMBERED: usize = 100;
/// A restart must not count as an absence.
const ABSENCE_REPORTED_AFTER: Span = Span::minutes(1);
/// Time to bring a new config to every host.
const DISAGREEMENT_REPORTED_AFTER: Span = Span::minutes(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub gateways: Vec<Peer>,
    /// The digest of the config whose jobs are stored.
    pub config_in_force: Option<String>,
    /// The gateways that pinned work waits for, and that are not running.
    pub awaited_gateways: Vec<String>,
}

impl Cluster {
    pub fn disputes(&self) -> Vec<Dispute> {
        let dispute =
            |cause, text, reported_after| Dispute { cause, notice: Notice::new(Audience::Owner, text), reported_after };
        let absences = self.awaited_gateways.iter().map(|name| {
            dispute(Cause::Gateway(name.clone()), format!("Some {}.", Peer::is_awaited(name)), ABSENCE_REPORTED_AFTER)
        });
        let configs = self.disagreement().map(|text| {
            let text = format!(
                "The gateways disagree: {text}.\nThe declared jobs stay as they are until each has the same file, and \
                 has had `tend reload`."
            );
            dispute(Cause::Configs, text, DISAGREEMENT_REPORTED_AFTER)
        });
        absences.chain(configs).collect()
    }

    /// Whether a gateway still has the config in force, and that is not `config`.
    pub fn is_held_against(&self, config: Option<&String>) -> bool {
        self.is_held() && self.config_in_force.as_ref() != config
    }

    /// Whether all gateways have this config, and yet it is not in force: the last that had the old one has left.
    pub fn waits_for(&self, config: Option<&String>) -> bool {
        let mut ready = self.gateways.iter().filter(|peer| peer.state == PeerState::Ready).peekable();
        self.config_in_force.as_ref() != config
            && ready.peek().is_some()
            && ready.all(|peer| peer.config.as_ref() == config)
    }

    pub fn is_held(&self) -> bool {
        let holds_it = |peer: &Peer| peer.state == PeerState::Ready && peer.config == self.config_in_force;
        self.config_in_force.is_some() && self.gateways.iter().any(holds_it)
    }

    pub fn disagreement(&self) -> Option<String> {
        let with_a_config = self.gateways.iter().filter(|peer| peer.state == PeerState::Ready && peer.config.is_some());
        let (holders, others): (Vec<_>, Vec<_>) = with_a_config.partition(|peer| peer.config == self.config_in_force);
        let names = |peers: &[&Peer]| peers.iter().map(|peer| peer.name.as_str()).collect::<Vec<_>>().join(", ");
        let in_force = match &holders[..] {
            [] => "which no gateway has any more".to_owned(),
            holders => format!("which is that of {}", names(holders)),
        };
        let zone_of = |config: &Option<String>| Some(config.as_ref()?.split_once(' ')?.1.to_owned());
        let is_the_zone = others.iter().any(|peer| zone_of(&peer.config) != zone_of(&self.config_in_force));
        let cause = if is_the_zone { " (the time zones differ, so set `timezone`)" } else { "" };
        (!others.is_empty())
            .then(|| format!("the config of {} differs from the one in force, {in_force}{cause}", names(&others)))
    }
}

/// The configs that have been in force, by their digests.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reigns {
    /// Newest first.
    digests: Vec<String>,
    since: Moment,
}

impl Reigns {
    pub fn in_force(&self) -> Option<&String> {
        self.digests.first()
    }

    /// Whether it has had its day, and its file has not been saved since: its host has missed an update.
    pub fn is_stale(&self, digest: &String, saved_at: Moment) -> bool {
        self.in_force() != Some(digest) && self.digests.contains(digest) && saved_at < self.since
    }

    pub fn begin(&mut self, digest: &String, now: Moment) {
        self.digests.retain(|earlier| earlier != digest);
        self.digests.insert(0, digest.clone());
        self.digests.truncate(CONFIGS_REMEMBERED);
        self.since = now;
    }
}

/// What the owner is told of, if it lasts.
pub struct Dispute {
    pub cause: Cause,
    pub notice: Notice,
    pub reported_after: Span,
}

pub fn agree_again() -> Effect {
    Effect::Mend(Cause::Configs, Notice::new(Audience::Owner, "The gateways have the same config again.".to_owned()))
}
