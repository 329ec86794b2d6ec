//! The status updates that are sent to the person who waits for a task, in addition to its result.

use super::{
    Origin, Status, UpdatePolicy,
    open_run::OpenRun,
    plan::{Turn, TurnRequest, Work},
};
use crate::domain::{base::text::start_of, effect::Effect, message::outbox::NewMessage};

const COMMAND_SHOWN_CHARS: usize = 80;

impl UpdatePolicy {
    /// Returns the effect that sends an update about `status`, if this setting asks for one.
    pub fn report(self, run: &OpenRun, status: Status) -> Option<Effect> {
        let is_wanted = self == Self::StateChanges || self == Self::DoneOnly && !status.is_open();
        is_wanted.then(|| {
            let message = NewMessage::new(
                run.plan.route.clone().unwrap_or_default(),
                format!("{} {}.", run_subject(run), status.describe()),
            );
            Effect::Send(NewMessage {
                job: run.job.clone(),
                run: Some(run.id.clone()),
                notice: status.is_open() || run.parent.is_some(),
                ..message
            })
        })
    }
}

/// Returns whether the run is a command that a person started directly, without a job.
pub fn is_background_command(run: &OpenRun) -> bool {
    run.job.is_none() && run.parent.is_none() && matches!(run.plan.work, Work::Command(_))
}

/// Returns a phrase that names the run, for use at the start of a sentence.
pub fn run_subject(run: &OpenRun) -> String {
    match (&run.job, &run.plan.work) {
        _ if let Some(agent) = run.woken_agent() => format!("The wake of agent \"{agent}\""),
        (Some(job), _) => format!("Job \"{job}\""),
        (_, Work::Command(command)) => {
            let line = command.arguments.join(" ");
            format!("Task {} (`{}`)", run.id, start_of(line.trim_start_matches("/bin/sh -c "), COMMAND_SHOWN_CHARS))
        }
        (_, Work::Turn(Turn { ask: TurnRequest::Task(task), .. })) => {
            format!("Task {} ({:?})", run.id, start_of(task.trim(), COMMAND_SHOWN_CHARS))
        }
        (_, Work::Memo(_)) => format!("The note of a completed goal in the agent's memory ({})", run.id),
        _ if run.origin == Origin::Chat => "A chat turn".to_owned(),
        _ => format!("Run {}", run.id),
    }
}
