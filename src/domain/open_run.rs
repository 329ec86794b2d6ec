//! A run that has not ended, with all that is needed to go on with it or to end it.

use super::{
    event::Event,
    id::RunId,
    input::Input,
    journal::{Action, Step, StepResult},
    lineage::Lineage,
    plan::Plan,
    run::{Origin, Updates},
    tool::EffectClass,
};
use crate::calendar::{Moment, Span};

#[derive(Clone, Debug)]
pub struct OpenRun {
    pub id: RunId,
    /// The number of its latest attempt, which fences every write.
    pub attempt: i64,
    /// A gateway has stopped since it began.
    pub was_interrupted: bool,
    /// How long it ran before it was last parked.
    pub worked: Span,
    pub origin: Origin,
    pub parent: Option<RunId>,
    pub job: Option<String>,
    pub due_at: Option<Moment>,
    pub once: bool,
    pub plan: Plan,
    pub key: Option<String>,
    pub updates: Updates,
    pub cancel_requested: bool,
    /// The due time of its job's last success before its own.
    pub watermark: Option<Moment>,
    /// Of what the gate printed before that success.
    pub gate_hash: Option<String>,
    pub input: Option<Input>,
    pub steps: Vec<Step>,
    pub events: Vec<Event>,
}

impl OpenRun {
    /// The same for every attempt at one slot.
    pub fn idempotency_key(&self) -> String {
        match (&self.key, &self.job, self.due_at, self.origin) {
            (Some(key), ..) => key.clone(),
            (_, Some(job), Some(due_at), Origin::Schedule | Origin::Backfill) => format!("{job}@{due_at}"),
            _ => self.id.to_string(),
        }
    }

    /// Whoever chats on the command line is there to see the end, but after a crash may no longer be.
    pub fn has_a_listener(&self) -> bool {
        self.origin == Origin::Chat && self.plan.route.is_none() && !self.was_interrupted
    }

    /// A goal stands in the place of a job.
    pub fn lineage(&self) -> Lineage {
        let first = || Lineage {
            root: self.id.clone(),
            job: self.job.clone().or_else(|| self.plan.goal.as_ref().map(ToString::to_string)),
            agent: self.plan.agent().unwrap_or_default().to_owned(),
            depth: 0,
            rounds: 0,
        };
        self.plan.turn().and_then(|turn| turn.lineage.as_deref()).cloned().unwrap_or_else(first)
    }

    /// Whether it is a turn that has done something which another could not simply do again.
    pub fn has_acted(&self) -> bool {
        self.steps.iter().any(|step| match (&step.action, &step.result) {
            (_, Some(StepResult::Error(_))) => false,
            (Action::Tool(_) | Action::Acp { .. }, _) => {
                matches!(step.effect, EffectClass::External | EffectClass::Internal)
            }
            _ => false,
        })
    }

    /// The agent that it wakes for events. Such a run shows among the heartbeat's, but is not its work.
    pub fn woken_agent(&self) -> Option<&String> {
        self.plan.turn().filter(|turn| self.origin == Origin::Wake && !turn.is_checklist()).map(|turn| &turn.agent)
    }

    /// How many of its steps have finished. That names the place of the next, however often it is begun.
    pub fn place(&self) -> usize {
        self.steps.iter().filter(|step| step.result.is_some()).count()
    }

    /// The steps after the gate's.
    pub fn payload_steps(&self) -> &[Step] {
        &self.steps[self.gate_steps()..]
    }

    pub fn gate_result(&self) -> Option<&StepResult> {
        self.steps[..self.gate_steps()].last()?.result.as_ref()
    }

    pub fn gate_output(&self) -> Option<&str> {
        if let StepResult::Exit(exit) = self.gate_result()? { Some(&exit.stdout) } else { None }
    }

    /// What the gate printed, or else the event. While the gate runs, that is the event.
    pub fn current_input(&self) -> Option<Input> {
        let Some(text) = self.gate_output().filter(|text| self.input.is_none() || !text.trim().is_empty()) else {
            return self.input.clone();
        };
        let gate = format!("the gate of job {}", self.job.as_deref().unwrap_or_default());
        let source = self.input.iter().fold(gate, |gate, event| format!("{gate}, which read it from {}", event.source));
        Some(Input { source, text: text.to_owned(), via: Vec::new() })
    }

    fn gate_steps(&self) -> usize {
        self.steps.iter().take_while(|step| matches!(step.action, Action::Gate { .. })).count()
    }
}
