//! Makes one call to a goal's evaluator. The evaluator is shown the evidence that the gateway recorded, and has no
//! tools.

use crate::{
    agent::{ModelCall, RunContext},
    domain::{
        base::{
            id::GoalId,
            text::{truncate_middle, unknown_name_message},
            untrusted::wrap_untrusted,
        },
        goal::{Criterion, GoalUpdate},
        run::{
            end::{Reason, RunEnd},
            journal::StepAction,
            turn::{
                conversation::Entry,
                fallback,
                request::{Preamble, Request},
            },
        },
    },
    store::{Journal, Stop},
};

const INSTRUCTION: &str = include_str!("evaluator.md");
/// Limits the evidence even for a model with a large window, because an evaluation is paid for after every turn.
const MAX_EVIDENCE_BYTES: usize = 96 * 1024;

/// Calls the evaluator. After each failure the next fallback model is used, until the last one is reached.
pub(super) async fn ask(
    journal: &mut Journal,
    goal: &GoalId,
    evaluator: &str,
    failures: usize,
    run_context: RunContext<'_>,
) -> Result<(), Stop> {
    let (config, store) = (run_context.config, &journal.store);
    let chain = config.catalog.model_chain(evaluator);
    let unknown_model =
        || RunEnd::failed(Reason::CannotStart, unknown_name_message("model", evaluator, config.models.keys()));
    let name = *chain.get(failures).or(chain.last()).ok_or_else(unknown_model)?;
    // The prompt gets half of the window. The rest is left for reasoning, and as a margin because token counts are only
    // estimates.
    let room = config.models[name].window_bytes() / 2;
    let halvings = fallback::rejections(&journal.run.steps, name).len();
    let case = describe_goal(&store.load_goal_with_state(goal.clone()).await?, (room / 8) >> halvings);
    let evidence_bytes = room.saturating_sub(case.len()).min(MAX_EVIDENCE_BYTES) >> halvings;
    let steps = store.evidence(goal.clone(), evidence_bytes).await?;
    let steps = match &steps[..] {
        [] => "No tool result is recorded.".to_owned(),
        steps => wrap_untrusted("the recorded steps", &steps.iter().map(ToString::to_string).collect::<String>()),
    };
    let asked = Entry::User(journal.redactor.redact_text(&format!("{case}\n\n{steps}")));
    let request = Request::new(&config.models[name].source(), &Preamble::from_system_prompt(INSTRUCTION), vec![asked]);
    let action = StepAction::Model { model: name.clone(), opening: None, layout: None };
    run_context
        .call(journal, ModelCall { model: name, action, request, start_effects: Vec::new() }, |_| Vec::new())
        .await
}

/// Writes the part of the prompt that describes the goal. The last gap and the agent's answer are each cut to
/// `max_bytes`.
fn describe_goal(GoalUpdate { goal, state, .. }: &GoalUpdate, max_bytes: usize) -> String {
    let line = |Criterion { id, text, step, .. }: &Criterion| {
        format!("{id}. {text}{}\n", step.map(|step| format!(" (passed earlier, by step {step})")).unwrap_or_default())
    };
    let gap = goal.gap.as_ref().filter(|_| goal.checks.iter().all(|check| check.passed == Some(true)));
    let parts = [
        Some(format!("<objective>\n{}\n</objective>", goal.objective)),
        Some(format!("<criteria>\n{}</criteria>", goal.criteria.iter().map(line).collect::<String>())),
        (!goal.checks.is_empty()).then(|| "The owner's checks have just been run, and all pass.".to_owned()),
        gap.map(|gap| format!("<last-gap>\n{}\n</last-gap>", truncate_middle(gap, max_bytes))),
        Some(wrap_untrusted("the agent's answer", &truncate_middle(&state.answer, max_bytes))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
