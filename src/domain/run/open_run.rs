//! A run that has not ended, with everything that is needed to continue it or to end it.

use super::{
    Origin, UpdatePolicy,
    input::Input,
    journal::{Step, StepAction, StepResult},
    plan::Plan,
    system_event::SystemEvent,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{agent::tool::EffectClass, base::id::RunId, budget::lineage::Lineage},
};

#[derive(Clone, Debug)]
pub struct OpenRun {
    pub id: RunId,
    /// The number of the run's latest attempt, which fences every write.
    pub attempt: i64,
    /// Whether a gateway has stopped while executing this run.
    pub was_interrupted: bool,
    /// How long the run had executed when it was last parked.
    pub time_worked: TimeDelta,
    pub origin: Origin,
    pub parent: Option<RunId>,
    pub job: Option<String>,
    pub due_at: Option<Timestamp>,
    /// Whether the run is the only slot of a one-shot job.
    pub is_one_shot: bool,
    pub plan: Plan,
    /// The idempotency key that the run inherited from the run that it continues.
    pub inherited_key: Option<String>,
    pub updates: UpdatePolicy,
    pub cancel_requested: bool,
    /// The due time of the job's last success before this run's own due time.
    pub last_success_due_at: Option<Timestamp>,
    /// The hash of what the gate printed for that last success.
    pub gate_hash: Option<String>,
    pub input: Option<Input>,
    pub steps: Vec<Step>,
    pub events: Vec<SystemEvent>,
}

impl OpenRun {
    /// Returns a key that is the same for every attempt at one slot.
    pub fn idempotency_key(&self) -> String {
        match (&self.inherited_key, &self.job, self.due_at, self.origin) {
            (Some(key), ..) => key.clone(),
            (_, Some(job), Some(due_at), Origin::Schedule | Origin::Backfill) => format!("{job}@{due_at}"),
            _ => self.id.to_string(),
        }
    }

    /// Names the run by its job or its origin, and its id.
    pub fn describe(&self) -> String {
        format!("{} ({})", self.job.as_deref().unwrap_or(self.origin.as_str()), self.id)
    }

    /// Returns whether a person is waiting for this chat turn on the command line. After a crash, they may have left.
    pub fn has_waiting_client(&self) -> bool {
        self.origin == Origin::Chat && self.plan.route.is_none() && !self.was_interrupted
    }

    /// Returns the lineage that the run inherited, or starts a new one. A goal's id takes the place of a job name.
    pub fn lineage(&self) -> Lineage {
        let first = || Lineage {
            root: self.id.clone(),
            job: self.job_name().map(str::to_owned).or_else(|| self.plan.goal.as_ref().map(ToString::to_string)),
            agent: self.plan.agent().unwrap_or_default().to_owned(),
            depth: 0,
            rounds: 0,
        };
        self.plan.turn().and_then(|turn| turn.lineage.as_deref()).cloned().unwrap_or_else(first)
    }

    /// Returns whether this is a turn that has had a side effect, which another turn could not safely repeat.
    pub fn has_side_effects(&self) -> bool {
        self.steps.iter().any(|step| match (&step.action, &step.result) {
            (_, Some(StepResult::Error(_))) => false,
            (StepAction::Tool(_) | StepAction::Acp { .. }, _) => {
                matches!(step.effect, EffectClass::External | EffectClass::Internal)
            }
            _ => false,
        })
    }

    /// Returns the agent that this run wakes to handle events. Such a run is listed in the heartbeat's history, but it
    /// is not the heartbeat's work.
    pub fn woken_agent(&self) -> Option<&String> {
        self.plan.turn().filter(|turn| self.origin == Origin::Wake && !turn.is_checklist()).map(|turn| &turn.agent)
    }

    /// Returns the number of finished steps. This identifies the next step, however many times that step is restarted.
    pub fn finished_step_count(&self) -> usize {
        self.steps.iter().filter(|step| step.result.is_some()).count()
    }

    /// Returns the steps that follow those of the gate, or those that transcribe the run's message.
    pub fn payload_steps(&self) -> &[Step] {
        let prepares = |step: &&Step| matches!(step.action, StepAction::Gate { .. } | StepAction::Transcription { .. });
        &self.steps[self.steps.iter().take_while(prepares).count()..]
    }

    pub fn gate_result(&self) -> Option<&StepResult> {
        self.steps[..self.gate_step_count()].last()?.result.as_ref()
    }

    pub fn gate_output(&self) -> Option<&str> {
        if let StepResult::Exit(exit) = self.gate_result()? { Some(&exit.stdout) } else { None }
    }

    /// Returns the run's input: the gate's output, or the event if the gate printed nothing or has not finished.
    pub fn current_input(&self) -> Option<Input> {
        let Some(text) = self.gate_output().filter(|text| self.input.is_none() || !text.trim().is_empty()) else {
            return self.input.clone();
        };
        let gate = format!("the gate of job {}", self.job.as_deref().unwrap_or_default());
        let source = self.input.iter().fold(gate, |gate, event| format!("{gate}, which read it from {}", event.source));
        Some(Input { source, text: text.to_owned(), via: Vec::new(), result_of: None })
    }

    fn gate_step_count(&self) -> usize {
        self.steps.iter().take_while(|step| matches!(step.action, StepAction::Gate { .. })).count()
    }
}
