//! The catalog holds what the config makes available to jobs: agents, models, routes and defaults. It turns a `JobSpec`
//! into a `JobDefinition`.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    JobDefinition, JobSource,
    heartbeat::{self, HeartbeatSpec},
    occurrence::SlotPolicy,
    spec::JobSpec,
    timing::{FindZone, Timing},
    trigger::{
        expect::Expectation,
        source::{DEFAULT_MIN_GAP, EventBinding, EventSource},
    },
};
use crate::{
    calendar::{At, JobAt, TimeDelta, Timestamp, Zone},
    domain::{
        agent::{
            approval::ApprovalMode,
            tool::{Tool, ToolSet},
        },
        base::{
            problem::{BadKey, Problem},
            session_key::MAIN,
            text::unknown_name_message,
        },
        budget::limits::Limit,
        message::route::Routes,
        run::recovery::OnUncertain,
        run::{
            command::Command,
            plan::{Plan, WhenBusy},
        },
    },
};

/// The warning for a `gateway` key that has no effect because there is no shared database.
pub const PIN_IGNORED_WARNING: &str =
    "its `gateway` counts only with `database` under [gateway]; until then it runs here";

/// The parts of the config that jobs are validated and resolved against.
#[derive(Debug)]
pub struct Catalog {
    pub zone: Zone,
    pub find_zone: FindZone,
    pub folders: Folders,
    pub routes: Routes,
    pub models: BTreeMap<String, ModelEntry>,
    /// All the tools that exist.
    pub tools: ToolSet,
    pub agents: BTreeMap<String, AgentEntry>,
    pub defaults: JobSpec,
    pub goals: GoalConfig,
    pub projects: BTreeMap<String, Project>,
    /// Whether the config names a service that turns speech into text.
    pub can_transcribe: bool,
    /// Whether the gateway listens on TCP.
    pub listens_on_tcp: bool,
    /// Whether the database is shared, so that there may be other gateways.
    pub has_shared_database: bool,
}

#[derive(Debug)]
pub struct ModelEntry {
    /// The provider's name for the model.
    pub name: String,
    pub fallbacks: Vec<String>,
    pub is_priced: bool,
}

#[derive(Debug, Default)]
pub struct AgentEntry {
    pub model: Option<String>,
    pub is_acp: bool,
    pub tools: ToolSet,
    pub approve: ToolSet,
    /// The default of `approvals` for the agent's jobs. The same goes for `approval_timeout`.
    pub approvals: Option<ApprovalMode>,
    pub approval_timeout: Option<TimeDelta>,
    pub on_uncertain: OnUncertain,
    pub when_busy: WhenBusy,
    pub max_depth: u32,
    /// The agent's daily budget.
    pub budget: Option<Limit>,
    pub heartbeat: Option<HeartbeatSpec>,
    /// The only gateway that may run this agent's work, if the agent is pinned to one.
    pub gateway: Option<String>,
}

/// The `[goals]` table of the config.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [goals] table")]
pub struct GoalConfig {
    pub evaluator: Option<String>,
    pub allow_follow_up: bool,
    pub cooldown: TimeDelta,
    /// The default number of turns for a goal, which is also the most that an agent can give one. `calls` is the
    /// default number of model calls.
    pub turns: NonZeroU32,
    pub calls: NonZeroU32,
}

/// A `[projects.NAME]` table, which lets a chat set a goal with a folder and checks that it could not name itself.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [projects.NAME] table")]
pub struct Project {
    /// The folder that the project's goals work in.
    pub cwd: PathBuf,
    /// The commands that must pass before a goal is complete.
    #[serde(default)]
    pub checks: Vec<String>,
    /// The agent that works on the project. The default is the chat's agent.
    pub agent: Option<String>,
}

/// The folders against which the paths in a config or a job are resolved.
#[derive(Clone, Debug)]
pub struct Folders {
    /// The folder that relative paths start from.
    pub base: PathBuf,
    pub home: Option<PathBuf>,
}

impl Folders {
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.base.join(path),
        }
    }
}

impl Catalog {
    pub fn agent(&self, name: &str) -> Result<&AgentEntry, String> {
        self.agents.get(name).ok_or_else(|| unknown_name_message("agent", name, self.agents.keys()))
    }

    /// Builds a job's definition from its spec and the defaults. It does not validate the spec.
    pub fn define(&self, name: &str, source: JobSource, spec: JobSpec) -> JobDefinition {
        let effective = self.effective_spec(source, &spec);
        let agent = self
            .agents
            .get(effective.agent.as_deref().unwrap_or(MAIN))
            .filter(|_| source == JobSource::Heartbeat || effective.is_turn());
        let definition = JobDefinition {
            pinned_gateway: spec.gateway.clone().or_else(|| agent?.gateway.clone()),
            name: name.to_owned(),
            source,
            timing: Timing::of(name, &effective, &self.zone),
            enabled: effective.enabled != Some(false),
            keep: !source.is_stored() || effective.keep == Some(true),
            creator: None,
            event_binding: None,
            spec,
        };
        let expectation = Expectation::of(&effective, &self.zone);
        let event_binding = self
            .event_source(&effective)
            .map(|source| EventBinding { source, plan: self.plan(&definition), expectation }.into());
        JobDefinition { event_binding, ..definition }
    }

    /// Rebuilds `old` from `spec` and the current defaults, and keeps its creator. The spec may be unchanged.
    pub fn redefine(&self, old: &JobDefinition, spec: JobSpec) -> JobDefinition {
        let mut creator = old.creator.clone();
        // The sites inherited from the author of the old prompt do not apply to a new prompt.
        if let Some(creator) = creator.as_mut().filter(|_| spec.prompt != old.spec.prompt) {
            creator.handed_down = None;
        }
        JobDefinition { creator, ..self.define(&old.name, old.source, spec) }
    }

    /// Validates a spec that does not come from the config file, and builds its definition.
    pub fn validate_and_define(
        &self,
        name: &str,
        spec: JobSpec,
        old: Option<&JobDefinition>,
        now: Timestamp,
    ) -> Result<JobDefinition, Problem> {
        self.check_job(&spec).map_err(|bad| bad.into_job_problem(name))?;
        self.define_resolving_at(name, spec, old, now)
    }

    /// Builds a definition and resolves a new or changed `at` to a fixed instant. Fails if that instant is in the past.
    pub fn define_resolving_at(
        &self,
        name: &str,
        spec: JobSpec,
        old: Option<&JobDefinition>,
        now: Timestamp,
    ) -> Result<JobDefinition, Problem> {
        let refuse = |cause| BadKey::at("at")(cause).into_job_problem(name);
        let definition =
            old.map_or_else(|| self.define(name, JobSource::Cli, spec.clone()), |old| self.redefine(old, spec.clone()));
        let Some(written) = spec.one_shot_time().filter(|_| spec.at != old.and_then(|old| old.spec.at)) else {
            return Ok(definition);
        };
        let at = definition.timing.anchor(now, self.find_zone).map_err(refuse)?;
        if at < now {
            let cause = format!("`at` {written} was {} ago", (now - at).rounded());
            return Err(refuse(cause).hint("Give a time to come, or a delay such as 20m."));
        }
        Ok(self.redefine(&definition, JobSpec { at: Some(JobAt::Time(At::Instant(at))), ..spec }))
    }

    /// Returns a model followed by its fallbacks. The fallbacks' own fallbacks are not included.
    pub fn model_chain<'a>(&'a self, model: &str) -> Vec<&'a String> {
        self.models
            .get_key_value(model)
            .into_iter()
            .flat_map(|(name, entry)| [name].into_iter().chain(&entry.fallbacks))
            .collect()
    }

    /// Returns the time zone in which a job's times are read and shown, even if its slots do not depend on a zone.
    pub fn zone_of(&self, job: &JobDefinition) -> Result<Zone, String> {
        let name = job.timing.zone.as_ref().or(job.spec.timezone.as_ref());
        name.map_or_else(|| Ok(self.zone.clone()), |name| (self.find_zone)(name))
    }

    pub fn policy(&self, job: &JobDefinition) -> SlotPolicy {
        let JobSpec { missed, max_late, overlap, .. } = self.effective_spec(job.source, &job.spec);
        SlotPolicy { missed: missed.unwrap_or_default(), max_late, overlap: overlap.unwrap_or_default() }
    }

    pub fn heartbeat(&self, agent: &str) -> HeartbeatSpec {
        self.agents.get(agent).and_then(|agent| agent.heartbeat.clone()).unwrap_or_default()
    }

    pub fn has_heartbeat(&self, agent: &str) -> bool {
        self.agents.get(agent).and_then(|agent| agent.heartbeat.as_ref()).is_some_and(|heartbeat| heartbeat.enabled)
    }

    pub fn heartbeat_jobs(&self) -> impl Iterator<Item = JobDefinition> {
        self.agents.iter().filter_map(|(name, agent)| {
            let spec = agent.heartbeat.as_ref()?.as_job(name);
            Some(self.define(&heartbeat::job_name(name), JobSource::Heartbeat, spec))
        })
    }

    /// Returns warnings about job settings that are valid but probably unintended.
    pub fn warnings(&self, job: &JobDefinition, now: Timestamp) -> Vec<String> {
        let mut warnings = job.timing.warnings(now, self.find_zone);
        let plan = (job.enabled && job.calls_model()).then(|| self.plan(job));
        if let Some(turn) = plan.as_ref().and_then(Plan::eventual_turn).filter(|turn| turn.lacks_model()) {
            warnings.push(format!("{}; until then its turns are skipped", turn.no_model_message()));
        }
        if job.spec.gateway.is_some() && !self.has_shared_database {
            warnings.push(PIN_IGNORED_WARNING.to_owned());
        }
        if job.spec.gmail.is_some() && job.pinned_gateway.is_none() && self.has_shared_database {
            warnings.push("its sign-in is in one state folder; give it a `gateway`, or sign in on each".to_owned());
        }
        if job.spec.hook.is_some() && !self.listens_on_tcp {
            warnings.push("its hook is only on the control socket; set `listen` under [gateway]".to_owned());
        }
        warnings
    }

    /// Fills in a spec from the defaults. An event's text is written by outsiders, so an event-triggered job gets no
    /// tool except `read` unless the job itself lists more.
    pub(super) fn with_defaults(&self, own: &JobSpec) -> JobSpec {
        let mut spec = own.or_defaults(&self.defaults);
        let agent = self.agents.get(spec.agent.as_deref().unwrap_or(MAIN));
        if let Some(agent) = agent.filter(|_| own.is_turn()) {
            spec.approvals = own.approvals.or(agent.approvals).or(spec.approvals);
            spec.approval_timeout = own.approval_timeout.or(agent.approval_timeout).or(spec.approval_timeout);
        }
        if own.takes_events() && own.tools.is_none() {
            let usual = agent.map(|agent| agent.tools.unattended(spec.tools.as_deref())).unwrap_or_default();
            spec.tools = Some(usual.narrow(&[Tool::Read.as_str()]).names());
        }
        spec
    }

    /// Returns the spec with the defaults applied. The defaults do not apply to heartbeats.
    pub fn effective_spec(&self, source: JobSource, spec: &JobSpec) -> JobSpec {
        if source == JobSource::Heartbeat { spec.clone() } else { self.with_defaults(spec) }
    }

    /// Returns the job's event source, or `None` if it is not triggered by events.
    fn event_source(&self, spec: &JobSpec) -> Option<EventSource> {
        let watched = |line| Command { retries: 0, ..self.command(line, spec) };
        Some(match spec {
            JobSpec { hook: Some(_), .. } => EventSource::Hook,
            JobSpec { stream: Some(line), .. } => EventSource::Stream {
                command: Command { idempotent: true, ..watched(line) },
                filter: spec.r#match.clone(),
                min_gap: spec.min_gap.unwrap_or(DEFAULT_MIN_GAP),
            },
            JobSpec { on_exit: Some(line), .. } => EventSource::Exit(watched(line)),
            JobSpec { after: Some(jobs), .. } => {
                EventSource::After { jobs: jobs.clone(), on: spec.after_on.unwrap_or_default() }
            }
            JobSpec { gmail: Some(keys), .. } => EventSource::Gmail((**keys).clone()),
            _ => return None,
        })
    }
}
