//! One gateway among those that share a database: how it joins, and how long it may act on its lease.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::GatewayId, string_enum},
        effect::Effect,
        message::notice::{Audience, FaultKey, Notice},
        run::attempt::Attempt,
    },
};

/// A gateway stops its work this long before its lease expires, because a child gets 5 s between TERM and KILL.
const LEASE_STOP_MARGIN: TimeDelta = TimeDelta::seconds(6);
pub const MIN_LEASE: TimeDelta = TimeDelta::seconds(10);
pub const MAX_LEASE: TimeDelta = TimeDelta::hours(1);
const RENEWALS_PER_LEASE: i64 = 12;

string_enum! {
    pub enum PeerState {
        Ready = "ready",
        Draining = "draining",
        Stopped = "stopped",
    }
}

/// The details that a gateway registers when it begins a new incarnation.
#[derive(Clone, Debug)]
pub struct JoinRequest {
    pub name: String,
    pub host: String,
    /// Identifies the gateway's instance. Two gateways have the same key only if they locked the same state folder.
    pub instance_key: String,
    pub pid: i64,
    /// The folder of the gateway's config, from which relative paths are resolved.
    pub folder: String,
    pub started_at: Timestamp,
    /// Slots before this time count as missed, unless another gateway was running then.
    pub admits_from: Timestamp,
    pub lease: TimeDelta,
    /// The incarnation that has just handed over to this one in a restart.
    pub predecessor: Option<GatewayId>,
}

impl JoinRequest {
    /// Returns whether the process has just booted, and has not merely regained its lease.
    pub fn is_first_incarnation(&self) -> bool {
        self.admits_from == self.started_at
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    pub id: GatewayId,
    pub name: String,
    pub host: String,
    pub pid: i64,
    /// The folder of the gateway's config, from which relative paths are resolved.
    pub folder: String,
    pub version: String,
    pub state: PeerState,
    pub started_at: Timestamp,
    pub lease_until: Option<Timestamp>,
    /// A digest of the settings that must be the same in every gateway's config.
    pub config: Option<String>,
}

/// Returns how often a lease of this length is renewed.
pub fn renewal_interval(lease: TimeDelta) -> TimeDelta {
    TimeDelta::from_millis(lease.millis() / RENEWALS_PER_LEASE).min(Attempt::LEASE_RENEWAL_INTERVAL)
}

/// Returns how long a gateway may keep working, counted from the time when it requested the lease.
pub fn usable_lease_time(lease: TimeDelta) -> Duration {
    lease.to_std().saturating_sub(LEASE_STOP_MARGIN.to_std())
}

#[cfg(test)]
impl JoinRequest {
    /// Builds the request of a new process whose host and state folder are also called `name`.
    pub fn named(name: &str, now: Timestamp) -> Self {
        let [name, host, instance_key, folder] = [name; 4].map(str::to_owned);
        Self {
            name,
            host,
            instance_key,
            folder,
            pid: fastrand::i64(1..),
            started_at: now,
            admits_from: now,
            lease: TimeDelta::minutes(1),
            predecessor: None,
        }
    }
}

impl Peer {
    /// Returns whether the peer's lease has expired or is about to, so that the peer has stopped its work or is dead.
    pub fn is_silent(&self, lease_clock: Timestamp) -> bool {
        self.lease_until.is_some_and(|until| until - LEASE_STOP_MARGIN < lease_clock)
    }

    pub fn describe(&self, now: Timestamp, lease_clock: Timestamp) -> String {
        let Self { name, host, pid, version, state, started_at, .. } = self;
        let state = if self.is_silent(lease_clock) { "silent" } else { state.as_str() };
        format!(
            "{name} is {state}, version {version}, process {pid} on {host}, started {}",
            started_at.relative_to(now)
        )
    }

    /// Returns the message that work is pinned to a gateway that is not running.
    pub fn pinned_work_message(name: &str) -> String {
        format!("work is pinned to gateway \"{name}\", which is not running; start it, or change the `gateway` key")
    }

    /// Returns the effect that reports this peer's expired lease to the owner.
    pub fn lease_expired_fault(&self) -> Effect {
        let Self { name, host, .. } = self;
        let text = format!(
            "Gateway \"{name}\" on {host} has let its lease run out. Its work is taken over, but for what is pinned to \
             it.\nSee `tend status`."
        );
        Effect::ReportFault(FaultKey::Gateway(name.clone()), Notice::new(Audience::Owner, text))
    }
}

/// Returns the effect that clears a gateway's fault when it is running again.
pub fn clear_gateway_fault(name: &str) -> Effect {
    Effect::ClearFault(
        FaultKey::Gateway(name.to_owned()),
        Notice::new(Audience::Owner, format!("Gateway \"{name}\" is running.")),
    )
}
