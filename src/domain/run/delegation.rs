//! Delegation: how a turn starts a subagent or a background command as a task, and how the result comes back.

use super::{
    Status, Updates,
    end::{Ending, Reason},
    open_run::OpenRun,
    system_event::NewEvent,
    task::subject,
    turn::exposure::has_read_outside_text,
};
use crate::{
    calendar::Span,
    domain::{
        base::{
            string_enum,
            text::start_of,
            untrusted::{OWN_TASK, as_untrusted},
        },
        effect::Effect,
    },
};

/// Limits the concurrent tasks of one session, or of one isolated turn.
pub const MOST_AT_ONCE: i64 = 5;
/// A task's result is marked as blocked if no turn takes it within this time although the session's lane is free.
pub const TAKEN_WITHIN: Span = Span::minutes(30);
/// Limits a chain in which a task's result wakes a turn, which starts another task, whose result wakes the next turn.
pub const MOST_ROUNDS: u32 = 10;
/// Limits how much of a task's result is passed to the agent that asked for it.
const LONGEST_RESULT_CHARS: usize = 16_000;

string_enum! {
    /// The state of the delivery of a task's result to the agent that asked for it.
    pub enum Handover {
        Queued = "queued",
        Taken = "taken",
        Blocked = "blocked",
        Dismissed = "dismissed",
    }
}

/// Returns the delegation effects of a run's end: it reports the result to the turn that started the run, and cancels
/// the run's own tasks if they are no longer needed.
pub fn after(run: &OpenRun, ending: &Ending, updates: Updates) -> Vec<Effect> {
    let is_awaited = run.plan.reports_to.is_none();
    let is_abandoned = matches!(ending.reason, Some(Reason::ParentEnded | Reason::GoalChanged));
    let is_wanted = !is_abandoned && (is_awaited || updates != Updates::Silent);
    let mut effects = Vec::from_iter((run.parent.is_some() && is_wanted).then(|| push(run, ending)));
    let ends_its_tasks = match (run.plan.turn(), ending.status) {
        // The tasks of a lost turn keep running, so that their results are there when the turn is resolved.
        (None, _) | (_, Status::Succeeded | Status::Lost) => false,
        // A new message interrupts only the turn and not its tasks. A goal itself cancels the tasks that it no longer
        // needs.
        (_, Status::Cancelled) => !matches!(ending.reason, Some(Reason::Interrupted | Reason::GoalChanged)),
        (Some(turn), _) => turn.awaits_its_tasks(),
    };
    effects.extend(ends_its_tasks.then(|| Effect::CancelTasks { parent: run.id.clone() }));
    effects
}

/// Returns the effect that delivers a task's result, either as a system event or to the turn that is waiting for it.
pub fn push(task: &OpenRun, ending: &Ending) -> Effect {
    let text = report(task, ending);
    match &task.plan.reports_to {
        Some(wake) => Effect::QueueEvent(NewEvent {
            task: Some(task.id.clone()),
            ..NewEvent::new(text, format!("task {}", task.id), (**wake).clone())
        }),
        None => Effect::ReportToParent { task: task.id.clone(), text },
    }
}

/// Formats a task's status and result for the agent that asked. The result is marked as untrusted text.
pub fn report(task: &OpenRun, Ending { status, output, error, .. }: &Ending) -> String {
    let source = if has_read_outside_text(&task.steps) { "that task, which has read outside text" } else { OWN_TASK };
    let parts: Vec<_> = [error, output].into_iter().flatten().map(|text| text.trim()).collect();
    let result = start_of(parts.join("\n").trim(), LONGEST_RESULT_CHARS);
    let result = if result.is_empty() { String::new() } else { as_untrusted(source, &result) };
    format!("{} {}.\n{result}", subject(task), status.describe()).trim_end().to_owned()
}
