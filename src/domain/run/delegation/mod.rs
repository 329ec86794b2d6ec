//! Delegation: how a turn starts a subagent or a background command as a task, and how the result comes back.

#[cfg(test)]
mod tests;

use super::{
    Status, UpdatePolicy,
    end::{Reason, RunEnd},
    journal::Step,
    open_run::OpenRun,
    system_event::NewSystemEvent,
    task::run_subject,
    turn::{evidence, exposure::has_read_outside_text},
};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::{
            text::start_of,
            untrusted::{OWN_TASK, without_untrusted, wrap_untrusted},
        },
        effect::Effect,
        message::failed_tool,
    },
};

/// Limits the concurrent tasks of one session, or of one isolated turn.
pub const MAX_CONCURRENT_TASKS: i64 = 5;
/// A task's result is marked as blocked if no turn takes it within this time although the session's lane is free.
pub const RESULT_PICKUP_TIMEOUT: TimeDelta = TimeDelta::minutes(30);
/// Limits a chain in which a task's result wakes a turn, which starts another task, whose result wakes the next turn.
pub const MAX_ROUNDS: u32 = 10;
/// Limits how much of a task's result is passed to the agent that asked for it.
const MAX_RESULT_CHARS: usize = 16_000;

/// Returns the delegation effects of a run's end: it reports the result to the turn that started the run, and cancels
/// the run's own tasks if they are no longer needed.
pub fn for_run_end(run: &OpenRun, run_end: &RunEnd, updates: UpdatePolicy) -> Vec<Effect> {
    let is_awaited = run.plan.reports_to.is_none();
    let is_abandoned = matches!(run_end.reason, Some(Reason::ParentEnded | Reason::GoalChanged));
    let is_wanted = !is_abandoned && (is_awaited || updates != UpdatePolicy::Silent);
    let mut effects = Vec::from_iter((run.parent.is_some() && is_wanted).then(|| deliver_result(run, run_end)));
    let ends_its_tasks = match (run.plan.turn(), run_end.status) {
        // The tasks of a lost turn keep running, so that their results are there when the turn is resolved.
        (None, _) | (_, Status::Succeeded | Status::Lost) => false,
        // A new message interrupts only the turn and not its tasks. A goal itself cancels the tasks that it no longer
        // needs.
        (_, Status::Cancelled) => !matches!(run_end.reason, Some(Reason::Interrupted | Reason::GoalChanged)),
        (Some(turn), _) => turn.waits_for_tasks(),
    };
    effects.extend(ends_its_tasks.then(|| Effect::CancelTasks { parent: run.id.clone() }));
    effects
}

/// Returns the effect that delivers a task's result, either as a system event or to the turn that is waiting for it.
pub fn deliver_result(task: &OpenRun, run_end: &RunEnd) -> Effect {
    let text = format_result(task, run_end);
    match &task.plan.reports_to {
        Some(wake) => Effect::QueueEvent(NewSystemEvent {
            task: Some(task.id.clone()),
            ..NewSystemEvent::new(text, format!("task {}", task.id), (**wake).clone())
        }),
        None => Effect::ReportToParent { task: task.id.clone(), text },
    }
}

/// Formats a task's status and result for the agent that asked. The result is marked as untrusted text.
pub fn format_result(task: &OpenRun, RunEnd { status, output, error, .. }: &RunEnd) -> String {
    let source = if has_read_outside_text(&task.steps) { "that task, which has read outside text" } else { OWN_TASK };
    let parts: Vec<_> = [error, output].into_iter().flatten().map(|text| text.trim()).collect();
    let result = start_of(parts.join("\n").trim(), MAX_RESULT_CHARS);
    let result = if result.is_empty() { String::new() } else { wrap_untrusted(source, &result) };
    let failed = failed_tool::names(&evidence::failed_tools(task));
    let but = failed.map(|names| format!(", but all its calls of {names} failed")).unwrap_or_default();
    format!("{} {}{but}.\n{result}", run_subject(task), status.describe()).trim_end().to_owned()
}

/// Returns how a subagent fell short, if `later` steps hold its result and that is no clean success. `receipt` is the
/// result of the call that started it. Only Tend's own line of the result is read, and not what the subagent wrote.
pub fn shortfall(receipt: &str, later: &[Step]) -> Option<String> {
    let (task, _) = receipt.split_once(" has started")?;
    let outcome = |step: &Step| {
        let own_lines = without_untrusted(step.input_text()?);
        let line = own_lines.lines().find(|line| line.starts_with(&format!("{task} ")))?;
        Some(line.rsplit_once(") ")?.1.trim_end_matches('.').to_owned())
    };
    let outcome = later.iter().find_map(outcome).filter(|outcome| outcome != Status::Succeeded.describe())?;
    Some(format!("its task {outcome}"))
}
