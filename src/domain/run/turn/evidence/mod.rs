//! Checks a turn's work against its journal: whether the calls in `must_call` succeeded, and which tools only failed.

#[cfg(test)]
mod tests;
mod verdict;

pub use self::verdict::judge_output;
use self::verdict::{JudgedCall, Verdict, judge_calls};
use super::{
    conversation::{self, LAST_CALL_NOTE, TurnStep},
    schema::{name_for_models, sanitize_name},
};
use crate::domain::{
    agent::tool::{Tool, matches_pattern},
    base::text::{printable, start_of},
    message::failed_tool::{self, FailedTool},
    run::{
        end::{Reason, RunEnd},
        journal::Step,
        open_run::OpenRun,
        system_event::job_from_source,
    },
};

const REMINDER_START: &str = "[Tend has not delivered your answer, because this job needs a successful call of ";
/// The note that follows a failed turn in its session, so that later turns do not believe its answer.
pub const WITHHELD_NOTE: &str =
    "[Tend did not deliver that answer, because a call that the job needs never succeeded.]";
/// Limits how much of an error is quoted. The journal has the rest.
const MAX_ERROR_CHARS: usize = 200;

/// Returns whether `called`, which is a tool's name as a model spells it, matches a name or pattern from the config.
pub fn is_call_of(pattern: &str, called: &str) -> bool {
    let as_offered = match pattern.strip_suffix('*').map(|start| start.split_once('.')) {
        None => offered_name(pattern),
        Some(Some((server, start))) => name_for_models(server, &start.replace('.', "_")) + "*",
        Some(None) => pattern.to_owned(),
    };
    matches_pattern(pattern, called) || matches_pattern(&as_offered, called)
}

/// Returns the entries of `must_call` that no successful call has matched yet.
fn missing_calls(run: &OpenRun) -> Vec<&str> {
    let calls = judge_calls(&run.steps);
    let is_met = |pattern: &&String| {
        calls.iter().any(|judged| judged.verdict == Verdict::Succeeded && is_call_of(pattern, &judged.call.name))
    };
    run.plan.must_call.iter().filter(|pattern| !is_met(pattern)).map(String::as_str).collect()
}

/// Returns the note for a model that has answered without a call that it must make, unless it has had that note. An
/// outside agent gets none, because it would start afresh and repeat its work.
pub fn due_reminder(run: &OpenRun) -> Option<String> {
    let steps = run.payload_steps();
    let can_be_reminded = !run.plan.must_call.is_empty()
        && run.plan.turn().is_some_and(|turn| !turn.is_acp)
        && matches!(conversation::next(steps), TurnStep::Answered(_) | TurnStep::Responded { .. })
        && !was_reminded(steps)
        && !conversation::has_note(steps, LAST_CALL_NOTE);
    let missing = can_be_reminded.then(|| missing_calls(run)).filter(|missing| !missing.is_empty())?;
    let describe = |pattern: &&str| match pattern.split_once('.') {
        Some((server, tool)) if !tool.ends_with('*') => {
            format!("{pattern} (the tool {})", name_for_models(server, tool))
        }
        _ if *pattern == Tool::Exec.as_str() => format!("{pattern} (in the foreground, with exit status 0)"),
        _ => (*pattern).to_owned(),
    };
    let missing = missing.iter().map(describe).collect::<Vec<_>>().join(" and of ");
    Some(format!(
        "{REMINDER_START}{missing}, and there has been none. Make it now, without repeating what has worked, and then \
         give your whole answer again. If you cannot, say why.]"
    ))
}

pub fn was_reminded(steps: &[Step]) -> bool {
    steps.iter().filter_map(Step::input_text).any(|note| note.starts_with(REMINDER_START))
}

/// Returns the failure of a turn that ends without a call that it must make. The failure has no output, so that
/// neither a notice nor a job that follows gets the model's claim.
pub fn missing_call_failure(run: &OpenRun) -> Option<RunEnd> {
    let calls = judge_calls(&run.steps);
    let describe = |pattern: &str| {
        let matching: Vec<_> = calls.iter().filter(|judged| is_call_of(pattern, &judged.call.name)).collect();
        match summarise_failures(pattern.to_owned(), &matching) {
            Some(failed) => failed.describe(),
            None if matching.is_empty() => format!("`{pattern}` was never called"),
            None if matching.iter().any(|judged| judged.call.is_background_exec()) => {
                format!("`{pattern}` ran only in the background, which does not count")
            }
            None => format!("no call of `{pattern}` succeeded"),
        }
    };
    let causes: Vec<_> = missing_calls(run).into_iter().map(describe).collect();
    let error = format!("`must_call` is not met, as {}", causes.join(", and "));
    (!causes.is_empty()).then(|| RunEnd::failed(Reason::MissingCall, error))
}

/// Returns the tools whose calls all failed, in the order of their first calls. A turn that a person or a goal's
/// evaluator watches has none.
pub fn failed_tools(run: &OpenRun) -> Vec<FailedTool> {
    if run.plan.turn().is_some_and(|turn| !turn.is_attended()) { failed_tools_in(&run.steps) } else { Vec::new() }
}

/// Returns the tool and the error of each call that failed.
pub fn failed_calls(steps: &[Step]) -> Vec<(&str, String)> {
    let calls = judge_calls(steps).into_iter();
    calls.filter_map(|JudgedCall { call, verdict }| Some((call.name.as_str(), verdict.error()?.to_owned()))).collect()
}

pub fn failed_tools_in(steps: &[Step]) -> Vec<FailedTool> {
    let calls = judge_calls(steps);
    let mut by_tool: Vec<(String, Vec<&JudgedCall>)> = Vec::new();
    for judged in &calls {
        let name = offered_name(&judged.call.name);
        match by_tool.iter_mut().find(|(known, _)| *known == name) {
            Some((_, calls)) => calls.push(judged),
            None => by_tool.push((name, vec![judged])),
        }
    }
    let has_worked = |judged: &&JudgedCall| matches!(judged.verdict, Verdict::Succeeded | Verdict::Accepted);
    by_tool.retain(|(_, calls)| !calls.iter().any(has_worked));
    by_tool.iter().filter_map(|(name, calls)| summarise_failures(config_name(name), calls)).collect()
}

/// Returns the job that remembers which failed tools this run has told of. For a wake, that is the job of its event.
pub fn reporting_job(run: &OpenRun) -> Option<&str> {
    let of_event = run.events.iter().find_map(|event| job_from_source(&event.source));
    of_event.filter(|_| run.woken_agent().is_some()).or(run.job_name())
}

/// Returns the model's own part of the result to deliver, or `None` if it has written none.
pub fn own_answer<'a>(run: &OpenRun, run_end: &'a RunEnd) -> Option<&'a str> {
    Some(failed_tool::without_line(&failed_tools(run), run_end.deliverable_output()?)).filter(|text| !text.is_empty())
}

/// Returns the note that follows the turn in its session, if the journal does not bear out its answer.
pub fn correction(run: &OpenRun, run_end: &RunEnd) -> Option<String> {
    match run_end.reason {
        Some(Reason::MissingCall) => Some(WITHHELD_NOTE.to_owned()),
        _ => run_end.deliverable_output().and_then(|_| failed_tool::line(&failed_tools(run))),
    }
}

/// Returns whether the model was quiet, and the run has a result only because a tool failed.
pub fn has_only_failures(run: &OpenRun, run_end: &RunEnd) -> bool {
    run_end.deliverable_output().is_some() && own_answer(run, run_end).is_none()
}

fn summarise_failures(tool: String, calls: &[&JudgedCall]) -> Option<FailedTool> {
    let errors: Vec<_> = calls.iter().filter_map(|judged| judged.verdict.error()).collect();
    let words: Vec<_> = errors.last()?.split_whitespace().take(MAX_ERROR_CHARS).collect();
    let error = if words.is_empty() { "no reason given".to_owned() } else { words.join(" ") };
    Some(FailedTool { tool, calls: errors.len(), error: printable(&start_of(&error, MAX_ERROR_CHARS)) })
}

/// Returns the name under which a tool is offered. A model may also call an MCP tool as `SERVER.TOOL`, or make up a
/// name with any characters in it.
fn offered_name(called: &str) -> String {
    called.split_once('.').map_or_else(|| sanitize_name(called), |(server, tool)| name_for_models(server, tool))
}

/// Returns an offered name as the config spells it, as far as the name shows that.
fn config_name(offered: &str) -> String {
    let unprefixed = offered.strip_prefix("mcp_").filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    unprefixed.unwrap_or(offered).replacen("__", ".", 1)
}
