//! A dry run does its job's reads and model calls, and holds back everything else. This file has its plan, and reads
//! from its journal what it has held back.
//!
//! Each guard lets through only what it names, so a setting, a tool or an effect that is added later is held back too:
//!
//! - `Plan::into_dry_run` copies only what a turn needs, and no command.
//! - `stored_job_name` keeps the run out of every rule and query about its job.
//! - `OpenRun::permitted_effects` drops the effects of its steps, and its end has none.
//! - `tools/held_back.rs` takes each tool call whose class is not `Read`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    end::RunEnd,
    journal::{Step, StepAction, StepResult},
    open_run::OpenRun,
    plan::{Plan, Work},
    turn::repetition::has_sent,
};
use crate::{
    calendar::Timestamp,
    domain::{
        agent::tool::{EffectClass, Tool},
        base::{problem::Problem, session_key::SessionKey},
        effect::Effect,
    },
};

/// No job's name can have a colon at this place.
const JOB_PREFIX: &str = "dry-run:";

/// What was found out about the job when its dry run was admitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DryRun {
    pub last_success_due_at: Option<Timestamp>,
    pub gate: Option<ResolvedCommand>,
    pub command: Option<ResolvedCommand>,
    /// The session for which an `event` job would queue its text.
    pub session: Option<SessionKey>,
    pub warnings: Vec<String>,
}

/// A command as the gateway would start it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ResolvedCommand {
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<ResolvedVariable>,
    /// The names of the other variables that the command gets from the gateway and its `env` file.
    pub inherited: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ResolvedVariable {
    pub name: String,
    /// A secret has no value here, only the file or variable that it is read from.
    pub value: Option<String>,
    pub secret_from: Option<String>,
    /// Why the secret cannot be read.
    pub error: Option<String>,
}

/// Everything that a dry run has held back so far.
#[derive(Clone, Debug)]
pub struct HeldBack {
    pub gate: Option<ResolvedCommand>,
    pub command: Option<ResolvedCommand>,
    pub calls: Vec<HeldCall>,
    /// The text that would be delivered, or queued for `session`.
    pub text: Option<String>,
    pub session: Option<SessionKey>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct HeldCall {
    pub tool: String,
    pub arguments: Value,
    /// What the model was told instead.
    pub result: String,
}

/// Returns the name under which the dry runs of `job` are stored. No job has that name, so they are no overlap, trigger
/// no follower, and count neither as the job's latest run nor towards its health.
pub fn stored_job_name(job: &str) -> String {
    format!("{JOB_PREFIX}{job}")
}

/// Returns the job's own name if `stored` is the name under which its dry runs are stored.
pub fn rehearsed_job(stored: &str) -> Option<&str> {
    stored.strip_prefix(JOB_PREFIX)
}

impl Plan {
    /// Returns the plan of a dry run of this plan. Only a turn remains work to do. The new plan has no gate, no lock
    /// and nobody to alert.
    pub fn into_dry_run(self, mut dry_run: DryRun) -> Result<Self, Problem> {
        let work = match self.work {
            Work::Turn(turn) if turn.is_acp => {
                let cause = format!(
                    "agent {:?} is an outside program, which writes files and runs commands by itself, so Tend cannot \
                     hold them back",
                    turn.agent
                );
                return Err(Problem::conflict(cause).hint("Try its prompt with an agent that has a `model`."));
            }
            work @ (Work::Turn(_) | Work::Say(_)) => work,
            Work::Event { text, wake, .. } => {
                dry_run.session = wake.turn().and_then(|turn| turn.session.clone());
                Work::Say(text)
            }
            _ => Work::Say(String::new()),
        };
        Ok(Self {
            gateway: self.gateway.filter(|_| matches!(work, Work::Turn(_))),
            env_by_hand: self.env_by_hand,
            must_call: self.must_call,
            shows_last_report: self.shows_last_report,
            alert: None,
            dry_run: Some(dry_run.into()),
            ..Self::new(work, self.route, self.timeout)
        })
    }

    /// Returns what a run of this plan has held back, or `None` if it is no dry run. `run_end` is `None` until it ends.
    pub fn held_back(&self, steps: &[Step], run_end: Option<&RunEnd>) -> Option<HeldBack> {
        let DryRun { gate, command, session, warnings, .. } = *self.dry_run.clone()?;
        let is_new = |text: &&str| !self.route.as_ref().is_some_and(|route| has_sent(steps, route, text));
        let text = run_end.and_then(RunEnd::deliverable_output).filter(is_new).map(str::to_owned);
        Some(HeldBack { gate, command, calls: steps.iter().filter_map(held_call).collect(), text, session, warnings })
    }
}

/// Returns the step's tool call if that would have changed something.
fn held_call(step: &Step) -> Option<HeldCall> {
    let StepAction::Tool(call) = &step.action else { return None };
    let only_reads =
        step.effect == EffectClass::Read || call.name == Tool::Schedule.as_str() && call.arguments["action"] == "list";
    let sets_scratch = call.arguments["scratch"].as_str().is_some_and(|scratch| !scratch.trim().is_empty());
    let result = match step.result.as_ref()? {
        StepResult::Output(text) if !only_reads => text.clone(),
        StepResult::Response { .. } if sets_scratch => String::new(),
        _ => return None,
    };
    Some(HeldCall { tool: call.name.clone(), arguments: call.arguments.clone(), result })
}

impl OpenRun {
    pub fn is_dry(&self) -> bool {
        self.plan.dry_run.is_some()
    }

    /// Returns the name of the run's job as a person or a model knows it, even for a dry run.
    pub fn job_name(&self) -> Option<&str> {
        self.job.as_deref().map(|job| rehearsed_job(job).unwrap_or(job))
    }

    /// Returns those of a step's effects that may be applied. A dry run stores only what it needs to be resumed.
    pub fn permitted_effects(&self, mut effects: Vec<Effect>) -> Vec<Effect> {
        effects
            .retain(|effect| !self.is_dry() || matches!(effect, Effect::StorePreamble(_) | Effect::KeepImage { .. }));
        effects
    }
}
