//! The gateways that share one database: which config is active, who disagrees with it, and which gateways are missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::peer::{Peer, PeerState};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        effect::Effect,
        message::notice::{Audience, FaultKey, Notice},
    },
};

/// Limits how many digests the config history keeps.
const MAX_CONFIG_HISTORY: usize = 100;
/// How long a gateway must be missing before that is reported, so that a restart does not count as an absence.
const ABSENCE_REPORTED_AFTER: TimeDelta = TimeDelta::minutes(1);
/// How long configs must differ before that is reported. It leaves time to copy a new config to every host.
const DISAGREEMENT_REPORTED_AFTER: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub gateways: Vec<Peer>,
    /// The digest of the config whose jobs are stored.
    pub config_in_force: Option<String>,
    /// The gateways that are not running although work pinned to them is waiting.
    pub awaited_gateways: Vec<String>,
}

impl Cluster {
    /// Returns an issue for each missing gateway, and one more if the gateways' configs differ.
    pub fn issues(&self) -> Vec<ClusterIssue> {
        let dispute = |cause, text, reported_after| ClusterIssue {
            cause,
            notice: Notice::new(Audience::Owner, text),
            reported_after,
        };
        let absences = self.awaited_gateways.iter().map(|name| {
            dispute(
                FaultKey::Gateway(name.clone()),
                format!("Some {}.", Peer::pinned_work_message(name)),
                ABSENCE_REPORTED_AFTER,
            )
        });
        let configs = self.disagreement().map(|text| {
            let text = format!(
                "The gateways disagree: {text}.\nThe declared jobs stay as they are until each has the same file, and \
                 has had `tend reload`."
            );
            dispute(FaultKey::Configs, text, DISAGREEMENT_REPORTED_AFTER)
        });
        absences.chain(configs).collect()
    }

    /// Returns whether the active config differs from `config` and some ready gateway still uses it.
    pub fn uses_other_config_than(&self, config: Option<&String>) -> bool {
        self.is_active_config_in_use() && self.config_in_force.as_ref() != config
    }

    /// Returns whether all ready gateways have `config` although it is not active yet. That happens when the last
    /// gateway with the old config has left.
    pub fn should_activate(&self, config: Option<&String>) -> bool {
        let mut ready = self.gateways.iter().filter(|peer| peer.state == PeerState::Ready).peekable();
        self.config_in_force.as_ref() != config
            && ready.peek().is_some()
            && ready.all(|peer| peer.config.as_ref() == config)
    }

    /// Returns whether any ready gateway uses the active config.
    pub fn is_active_config_in_use(&self) -> bool {
        let uses_active_config = |peer: &Peer| peer.state == PeerState::Ready && peer.config == self.config_in_force;
        self.config_in_force.is_some() && self.gateways.iter().any(uses_active_config)
    }

    /// Describes which ready gateways have a config other than the active one, or returns `None` if none has.
    pub fn disagreement(&self) -> Option<String> {
        let with_config = self.gateways.iter().filter(|peer| peer.state == PeerState::Ready && peer.config.is_some());
        let (holders, others): (Vec<_>, Vec<_>) = with_config.partition(|peer| peer.config == self.config_in_force);
        let names = |peers: &[&Peer]| peers.iter().map(|peer| peer.name.as_str()).collect::<Vec<_>>().join(", ");
        let in_force = match &holders[..] {
            [] => "which no gateway has any more".to_owned(),
            holders => format!("which is that of {}", names(holders)),
        };
        let zone_of = |config: &Option<String>| Some(config.as_ref()?.split_once(' ')?.1.to_owned());
        let zones_differ = others.iter().any(|peer| zone_of(&peer.config) != zone_of(&self.config_in_force));
        let cause = if zones_differ { " (the time zones differ, so set `timezone`)" } else { "" };
        (!others.is_empty())
            .then(|| format!("the config of {} differs from the one in force, {in_force}{cause}", names(&others)))
    }
}

/// The history of the configs that have been active, identified by their digests.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ConfigHistory {
    /// The digests, newest first. The first is that of the active config.
    digests: Vec<String>,
    /// When the active config was activated.
    since: Timestamp,
}

impl ConfigHistory {
    pub fn active(&self) -> Option<&String> {
        self.digests.first()
    }

    /// Returns whether this config was active once, was replaced, and has not been saved again since the latest
    /// activation. That means that its host has missed an update.
    pub fn is_stale(&self, digest: &String, saved_at: Timestamp) -> bool {
        self.active() != Some(digest) && self.digests.contains(digest) && saved_at < self.since
    }

    /// Records that the config with this digest is active from `now` on.
    pub fn activate(&mut self, digest: &String, now: Timestamp) {
        self.digests.retain(|earlier| earlier != digest);
        self.digests.insert(0, digest.clone());
        self.digests.truncate(MAX_CONFIG_HISTORY);
        self.since = now;
    }
}

/// A problem in the cluster that is reported to the owner if it lasts for `reported_after`.
pub struct ClusterIssue {
    pub cause: FaultKey,
    pub notice: Notice,
    pub reported_after: TimeDelta,
}

pub fn configs_agree_again() -> Effect {
    Effect::ClearFault(
        FaultKey::Configs,
        Notice::new(Audience::Owner, "The gateways have the same config again.".to_owned()),
    )
}
