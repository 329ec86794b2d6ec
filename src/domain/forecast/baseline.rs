//! The state of the running gateway that a forecast starts from, read in one transaction.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    changes::{self, Settings},
    history::History,
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::redaction::Redactor,
        budget::limits::Used,
        gateway::pause::Pause,
        job::{
            DisabledReason, Job, JobDefinition, JobSource,
            catalog::Catalog,
            health::Health,
            spec::JobSpec,
            timing::{Timing, Trigger},
        },
        run::Origin,
    },
};

/// The spend of this many past days predicts what work without a schedule will spend. A week evens out the weekend.
pub const PAST_SPEND_DAYS: u64 = 7;

/// What `tend plan` reads from the gateway. Its fields may change between versions.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    pub now: Timestamp,
    /// The time zone that a config without `timezone` would get on the gateway's host.
    pub host_zone: Option<String>,
    /// The keys of every table of the running config except the jobs.
    pub settings: Settings,
    pub is_scheduler_on: bool,
    pub is_safe_mode: bool,
    /// The number of live gateways.
    pub gateways: usize,
    #[schemars(with = "Value")]
    pub pause: Option<Pause>,
    pub jobs: Vec<RunningJob>,
    /// The jobs' runs that have not ended, oldest first.
    pub open_runs: Vec<UnfinishedRun>,
    /// The upstreams that have already ended in a way that counts, by the name of the job that follows them.
    pub ended_upstreams: BTreeMap<String, Vec<String>>,
    pub spend_today: Vec<PastSpend>,
    /// The spend of the `earlier_days` whole days before today.
    pub spend_earlier: Vec<PastSpend>,
    pub earlier_days: i64,
}

/// A stored job, with its cursor and its history.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningJob {
    pub name: String,
    pub source: JobSource,
    #[schemars(with = "Value")]
    pub spec: JobSpec,
    /// A digest of the spec as it was before the API removed any secret from it.
    pub spec_digest: String,
    /// The keys that apply to the job, including those from the defaults.
    pub keys: Settings,
    #[schemars(with = "Value")]
    pub timing: Timing,
    pub enabled: bool,
    pub anchor: Timestamp,
    pub next_at: Option<Timestamp>,
    pub last_due_at: Option<Timestamp>,
    pub disabled: Option<DisabledReason>,
    pub removed_at: Option<Timestamp>,
    #[schemars(with = "Value")]
    pub health: Health,
    pub calls_model: bool,
    /// The model that takes the job's turns.
    pub model: Option<String>,
    pub history: History,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnfinishedRun {
    pub job: String,
    pub origin: Origin,
    /// The number of the run's `Rank`.
    pub rank: i64,
    pub due_at: Timestamp,
    pub not_before: Timestamp,
    pub waits_for_earlier_runs: bool,
    /// When the run started, if it is running now.
    pub running_since: Option<Timestamp>,
}

/// The model calls that were charged to one agent and job. `job` is empty for work that has none.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PastSpend {
    pub agent: String,
    /// The agent for which `agent` worked as a subagent, or else `agent` itself.
    pub for_agent: String,
    pub job: String,
    pub is_chat: bool,
    pub calls: i64,
    pub used: Used,
}

impl RunningJob {
    pub fn new(job: Job, health: Health, history: History, catalog: &Catalog, redactor: &Redactor) -> Self {
        let Job { definition, anchor, next_at, last_due_at, disabled, removed_at, .. } = job;
        let calls_model = definition.calls_model();
        Self {
            spec_digest: digest_of(&definition.spec),
            keys: changes::keys_of_job(&definition, catalog, redactor),
            model: calls_model.then(|| catalog.plan(&definition)).and_then(|plan| plan.turn()?.model.clone()),
            name: definition.name,
            source: definition.source,
            spec: definition.spec,
            timing: definition.timing,
            enabled: definition.enabled,
            anchor,
            next_at,
            last_due_at,
            disabled,
            removed_at,
            health,
            calls_model,
            history,
        }
    }

    /// Returns whether `new` has the keys that this job was written with, apart from its description.
    pub fn has_spec_of(&self, new: &JobDefinition) -> bool {
        new.source.is_stored() || self.spec_digest == digest_of(&new.spec)
    }

    /// Rebuilds the stored job, so that `Job::define` can compare it with `new`. The text of an unchanged spec is taken
    /// from `new`, because this copy may have `[secret]` in it.
    pub fn to_job(&self, new: &JobDefinition) -> Job {
        let mut definition =
            JobDefinition { source: self.source, timing: self.timing.clone(), enabled: self.enabled, ..new.clone() };
        if !self.has_spec_of(new) {
            definition.spec = self.spec.clone();
        } else if matches!(self.timing.trigger, Trigger::OnExit(_)) {
            definition.timing.trigger = new.timing.trigger.clone();
        }
        let Self { anchor, next_at, last_due_at, disabled, removed_at, .. } = *self;
        Job { definition, anchor, next_at, last_due_at, disabled, removed_at, revision: 0 }
    }
}

fn digest_of(spec: &JobSpec) -> String {
    changes::digest_of(&json!(JobSpec { description: None, ..spec.clone() }))
}
