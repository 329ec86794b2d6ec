//! Describes a session's goal to a turn. The text is rebuilt from the store each time, so summaries cannot degrade it.

use crate::{
    domain::{
        base::{
            text::truncate_middle,
            untrusted::{OWN_EVALUATION, wrap_untrusted},
        },
        goal::{Goal, GoalUpdate},
        run::{journal::Awaited, plan::Turn},
    },
    store::Journal,
};

const SEGMENT: &str = include_str!("prompts/segment.md");
const SEGMENT_TOOLS: &str = include_str!("prompts/segment_tools.md");
/// Limits how much of the results of earlier tasks goes into a segment's prompt.
const MAX_TASK_RESULTS_BYTES: usize = 16 * 1024;

/// Returns the prompt for a segment, which is one turn of work on a goal.
pub async fn segment_prompt(GoalUpdate { goal, state, .. }: &GoalUpdate, journal: &Journal, turn: &Turn) -> String {
    let list =
        |heading: &str, items: Vec<String>| (!items.is_empty()).then(|| format!("{heading}\n- {}", items.join("\n- ")));
    let open = goal.criteria.iter().filter(|criterion| !criterion.passed).map(|criterion| criterion.text.clone());
    let task = match &state.awaited {
        Some(Awaited::Task(task)) => journal.store.run(task.clone()).await.ok().map(|detail| detail.run),
        _ => None,
    };
    let results = journal.store.unread_task_results(goal.id.clone()).await.unwrap_or_default().join("\n\n");
    let parts = [
        Some(format!("<objective>\n{}\n</objective>", goal.objective)),
        list("These checks must pass:", goal.checks.iter().map(|check| check.command.clone()).collect()),
        list("These criteria are still open:", open.collect()),
        goal.gap.as_ref().map(|gap| format!("What is still missing. {}", wrap_untrusted(OWN_EVALUATION, gap))),
        task.map(|task| format!("The task that you waited for, {}, {}.", task.id, task.status.describe())),
        (!results.is_empty()).then(|| {
            format!("From tasks that you started earlier:\n{}", truncate_middle(&results, MAX_TASK_RESULTS_BYTES))
        }),
        state.note.as_ref().map(|note| format!("The person says:\n{note}")),
        Some(format!("This is turn {} of {}. {}", goal.turns_used + 1, goal.budget.turns, SEGMENT.trim())),
        (!turn.is_acp).then(|| SEGMENT_TOOLS.to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// Returns a one-line reminder of the goal for a chat turn, where the person's message takes priority.
pub fn reminder(goal: &Goal) -> String {
    format!("({} is {} in this conversation.)", goal.subject(), goal.status)
}
