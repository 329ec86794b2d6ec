//! Formats runs for every command that shows them.

use comfy_table::Cell;

use super::{dry_run, output};
use crate::{
    api::wire::{GatewayStatus, Reply, RunDetail, Spend, Step, StepAction, StepResult},
    calendar::Timestamp,
    cli::{
        CliResult, Context,
        ui::screen::{self, cell, excerpt, fields, message_status, or_dash, relative, run_status, verbatim},
    },
    domain::{
        base::{
            StringEnum,
            problem::Problem,
            text::{one_line_excerpt, pluralize, printable, start_of},
        },
        budget::spend::Cost,
        gateway::pause::Pause,
        run::{Status, attempt::Attempt, journal::Exit, ledger::Run},
        trouble::TroubleKind,
    },
};

/// How much of a run's input is shown as text. `--json` prints all of it.
const INPUT_SHOWN_CHARS: usize = 2000;

/// Prints a new run's id. With `wait`, waits for the run instead, prints its output as it comes, and fails if the
/// run did.
pub async fn follow(context: &Context, admitted: RunDetail, wait: bool) -> CliResult {
    if !admitted.run.origin.is_attended() {
        warn_of_delays(context, admitted.run.agent.is_some()).await?;
    }
    if !wait {
        context.screen.note(format!("See it with `tend tasks show {}`.", admitted.run.id));
        return context.screen.show(&admitted, |admitted| admitted.run.id.to_string());
    }
    match output::wait(context, &admitted.run.id).await? {
        (detail, true) if detail.run.status == Status::Succeeded => Ok(()),
        (detail, _) => report(context, &detail),
    }
}

/// Prints a finished run's output. Returns an error unless the run succeeded or was skipped.
pub fn report(context: &Context, detail: &RunDetail) -> CliResult {
    context.screen.show(detail, |detail| match &detail.held_back {
        Some(held) => dry_run::describe(&detail.run, held),
        None => verbatim(detail.run.output.as_deref().unwrap_or_default()),
    })?;
    let Run { id, status, error, output, tokens, cost, .. } = &detail.run;
    match (status, error) {
        (Status::Succeeded, _) if detail.run.dry_run => {
            let spent = (*tokens > 0).then(|| format!(" It really spent {tokens} tokens{}.", cost_suffix(*cost)));
            context.screen.note(format!("{id} was a dry run, so none of this was done.{}", spent.unwrap_or_default()));
            Ok(())
        }
        (Status::Succeeded, _) if output.as_ref().is_some_and(|output| !output.is_empty()) => Ok(()),
        (Status::Succeeded | Status::Skipped, None) => {
            context.screen.note(format!("{id} {}, with no output.", status_with_reason(&detail.run)));
            Ok(())
        }
        _ => {
            let cause = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            Err(Problem::failed(format!("{id} {}{cause}", status.describe())).hint(format!("See `tend why {id}`.")))
        }
    }
}

/// Warns of a pause or a used-up budget that may delay unattended work which was just queued.
pub async fn warn_of_delays(context: &Context, calls_model: bool) -> CliResult {
    let status: GatewayStatus = context.client()?.get(&["status"]).await?;
    if status.overview.pause.map(Pause::from).is_some_and(|pause| pause.applies_to(calls_model)) {
        context.screen.note("Tend is paused, so this waits for `tend resume`.");
    }
    for trouble in &status.trouble_list {
        if calls_model && trouble.kind == TroubleKind::UsedUpBudgets {
            context.screen.note(format!("{}. Work that it covers waits until midnight.", trouble.text));
        }
    }
    Ok(())
}

pub fn table(context: &Context, runs: &Vec<Run>) -> CliResult {
    context.screen.list(runs, "No runs.", ["ID", "JOB", "STATUS", "DUE", "TOOK", "DELIVERY", "RESULT"], |run| {
        [
            cell(&run.id),
            cell(run.label()),
            run_status(run.status, status_with_reason(run)),
            cell(relative(run.due_at.unwrap_or(run.created_at))),
            duration_cell(run.started_at, run.ended_at),
            cell(run.delivery.spaced()),
            cell(excerpt(run.error.as_deref().or(run.output.as_deref()).unwrap_or_default())),
        ]
    })
}

pub fn summary(run: &Run) -> String {
    let time = |at: Option<Timestamp>| at.map(|at| cell(format!("{at} ({})", relative(at))));
    let head = fields([
        ("run", Some(cell(format!("{} ({})", run.id, run.origin)))),
        ("job", run.job.as_ref().map(cell)),
        ("goal", run.goal.as_ref().map(cell)),
        ("asked by", run.asked_by.as_ref().map(cell)),
        ("asked in", run.parent.as_ref().map(cell)),
        ("session", run.session.as_ref().map(cell)),
        ("status", Some(run_status(run.status, status_with_reason(run)))),
        ("resolved", run.resolution.map(StringEnum::spaced).map(cell)),
        ("went on in", run.continued_by.as_ref().map(cell)),
        ("due", time(run.due_at)),
        ("last due", time(run.last_due_at.filter(|_| run.count > 1))),
        ("waits for", run.waits_for.map(cell)),
        ("waits until", time(run.not_before)),
        ("started", time(run.started_at)),
        ("ended", time(run.ended_at)),
        ("delivery", run.route.as_ref().map(|route| cell(format!("{} (route {route})", run.delivery.spaced())))),
        ("spent", (run.tokens > 0).then(|| cell(format!("{} tokens{}", run.tokens, cost_suffix(run.cost))))),
        ("error", run.error.as_ref().map(cell)),
    ]);
    paragraphs([head, run.output.as_deref().map(verbatim).unwrap_or_default()])
}

pub fn describe(detail: &RunDetail) -> String {
    let attempts = screen::table(Some(["ATTEMPT", "STARTED", "TOOK", "END"]), detail.attempts.iter().map(attempt));
    let steps = screen::table(Some(["STEP", "ATTEMPT", "TOOK", "DID", "RESULT"]), detail.steps.iter().map(step));
    let messages = detail.messages.iter().map(|message| {
        [cell(&message.id), cell(&message.route), message_status(message.status), cell(excerpt(&message.text))]
    });
    let input = detail.input.as_ref().map(|input| {
        format!("Its input, from {}:\n{}", input.source, printable(&start_of(&input.text, INPUT_SHOWN_CHARS)))
    });
    let env = (!detail.env.is_empty()).then(|| format!("It was given {} with --env.", detail.env.join(", ")));
    paragraphs([
        summary(&detail.run),
        env.unwrap_or_default(),
        input.unwrap_or_default(),
        detail.held_back.as_ref().map(|held| dry_run::describe(&detail.run, held)).unwrap_or_default(),
        attempts,
        steps,
        detail.steps.iter().filter_map(outside_agent_calls).collect(),
        screen::table(Some(["MESSAGE", "ROUTE", "STATUS", "TEXT"]), messages),
    ])
}

/// Lists the calls that an outside agent reported making to its own tools, and those that Tend refused.
fn outside_agent_calls(step: &Step) -> Option<String> {
    let (StepResult::Reply(Reply { tool_records, .. }) | StepResult::Cut { tool_records, .. }) =
        step.result.as_ref()?
    else {
        return None;
    };
    let lines: String =
        tool_records.iter().map(|record| format!("\n  {}", printable(&one_line_excerpt(&record.call)))).collect();
    (!lines.is_empty()).then(|| format!("Its outside agent's own calls:{lines}"))
}

fn attempt(attempt: &Attempt) -> [Cell; 4] {
    let recovery = attempt.checkpoint.zip(attempt.decision);
    let recovery = recovery.map(|(at, decision)| format!(" {}, {}", at.describe(), decision.describe()));
    let end = attempt.finish_reason.map(|end| format!("{end}{}", recovery.unwrap_or_default()));
    [
        cell(attempt.number),
        cell(relative(attempt.started_at)),
        duration_cell(Some(attempt.started_at), attempt.ended_at),
        or_dash(end),
    ]
}

fn step(step: &Step) -> [Cell; 5] {
    let did = match &step.action {
        StepAction::Model { model, .. } => format!("asked {model}"),
        StepAction::Summary { model } => format!("asked {model} for a summary"),
        StepAction::Notes { model } => format!("asked {model} for notes"),
        StepAction::SaveNotes { path } => format!("added the notes to {path}"),
        StepAction::Transcription { model, .. } => format!("asked {model} for the words of a voice note"),
        StepAction::Acp { .. } => "asked its outside agent".to_owned(),
        StepAction::Input => "was told".to_owned(),
        StepAction::Tool(call) => format!("{} {}", call.name, call.arguments),
        StepAction::Command { arguments } => arguments.join(" "),
        StepAction::Gate { arguments } => format!("gate: {}", arguments.join(" ")),
        StepAction::Check { command } => format!("check: {command}"),
        StepAction::Memo => "added to the agent's memory".to_owned(),
    };
    let result = match &step.result {
        None => "unfinished".to_owned(),
        Some(StepResult::Reply(reply)) => reply.text.clone(),
        Some(StepResult::Exit(exit)) => {
            let exit = Exit::from(exit.clone());
            exit.with_stderr(&exit.status())
        }
        Some(StepResult::Response { notify, .. }) => format!("notify: {notify}"),
        Some(StepResult::Output(text) | StepResult::Wait { text, .. }) => text.clone(),
        Some(
            StepResult::Error(error)
            | StepResult::Outage(error)
            | StepResult::Overflow(error)
            | StepResult::Invalid(error)
            | StepResult::Refusal(error)
            | StepResult::Cut { error, .. }
            | StepResult::Busy { error, .. },
        ) => error.clone(),
    };
    let usage = step.usage.filter(|usage| usage.tokens.total() > 0).map(|Spend { tokens, cost, estimated }| {
        format!(
            "[{}{} in, {} out{}] ",
            if estimated { "about " } else { "" },
            tokens.input,
            tokens.output,
            cost_suffix(cost)
        )
    });
    [
        cell(step.number),
        cell(step.attempt),
        duration_cell(Some(step.started_at), step.ended_at),
        cell(excerpt(&did)),
        cell(usage.unwrap_or_default() + &excerpt(&result)),
    ]
}

fn cost_suffix(cost: Option<Cost>) -> String {
    cost.map(|cost| format!(", cost {cost}")).unwrap_or_default()
}

/// Formats a run's status with its reason, such as `skipped (overlap, 3 slots)`.
fn status_with_reason(run: &Run) -> String {
    let slots = if run.count > 1 { format!(", {}", pluralize(run.count, run.origin.noun())) } else { String::new() };
    let status = format!("{}{}", if run.dry_run { "dry run: " } else { "" }, run.status.spaced());
    run.reason.map_or_else(|| status.clone(), |reason| format!("{status} ({}{slots})", reason.spaced()))
}

fn duration_cell(from: Option<Timestamp>, until: Option<Timestamp>) -> Cell {
    or_dash(from.zip(until).map(|(from, until)| (until - from).rounded()))
}

/// Joins the parts that are not empty, with a blank line between them.
pub fn paragraphs<const N: usize>(parts: [String; N]) -> String {
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
