//! The rules for pausing, resuming and running a job on request, whether from a shell, a chat or the owner's agent.

use super::{DisabledReason, Job, JobDefinition, JobSource, timing::FindZone};
use crate::{
    calendar::Timestamp,
    domain::{
        base::problem::Problem,
        run::{NewRun, Origin, plan::Plan},
    },
};

impl Job {
    /// Returns the job, enabled or disabled. Fails for a heartbeat, and for a one-shot that has already had its run.
    pub fn switch(self, is_enabled: bool, now: Timestamp, find_zone: FindZone) -> Result<Self, Problem> {
        let JobDefinition { name, source, event_binding, .. } = &self.definition;
        if *source == JobSource::Heartbeat {
            source.check_editable(name, None)?;
        }
        match (is_enabled, self.disabled) {
            (false, _) => Ok(self.disable(DisabledReason::Operator)),
            (true, None) => Ok(self),
            (true, Some(_)) if self.has_fired() && event_binding.is_none() => {
                Err(Problem::conflict(format!("job {name:?} has had its one run"))
                    .hint(format!("Give it a new `at`, or run it now with `tend jobs run {name}`.")))
            }
            (true, Some(_)) => self.enable(now, find_zone).map_err(Problem::invalid),
        }
    }
}

impl JobDefinition {
    /// Returns a run of the job that starts now, whatever its schedule says.
    pub fn run_now(&self, plan: Plan, asked_by: Option<String>, now: Timestamp) -> NewRun {
        NewRun { job: Some(self.name.clone()), due_at: Some(now), asked_by, ..NewRun::new(Origin::Manual, plan) }
    }

    /// Works like `run_now`, but wakes the agent if the job is a heartbeat.
    pub fn run_or_wake_now(&self, plan: Plan, asked_by: Option<String>, now: Timestamp) -> NewRun {
        if self.source == JobSource::Heartbeat { NewRun::wake(plan, now) } else { self.run_now(plan, asked_by, now) }
    }

    pub fn check_runnable(&self) -> Result<(), Problem> {
        let name = &self.name;
        if self.spec.only_expects_calls() {
            return Err(Problem::conflict(format!("job {name:?} only expects calls, and has nothing to run"))
                .hint(format!("To count as a call, send a request to /hooks/{name}.")));
        }
        Ok(())
    }

    /// Returns whether running or enabling the job starts a command of its own. `plan` has the defaults' gate too.
    pub fn starts_command(&self, plan: &Plan) -> bool {
        plan.gate.is_some() || [&self.spec.run, &self.spec.stream, &self.spec.on_exit].into_iter().any(Option::is_some)
    }
}
