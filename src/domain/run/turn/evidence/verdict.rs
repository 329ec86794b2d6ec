//! Decides from the journal whether each of a turn's tool calls did its work.

use crate::domain::{
    agent::{
        prompt_files::{NOTES_FOLDER, PROMPT_FILES},
        tool::Tool,
    },
    run::{
        delegation,
        journal::{Step, StepAction, StepResult, ToolCall},
        turn::{repetition::without_quiet_token, seen_files::NO_SUCH_FILE},
    },
};

/// The end of the system's error for a file that does not exist.
const NOT_FOUND: &str = "(os error 2)";

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Succeeded,
    /// The call was accepted, but proves no work: it started a command in the background, or it ended the turn.
    Accepted,
    /// The call did no work, but nothing is amiss: a search found nothing, or a note has not been written yet.
    Harmless,
    Failed(String),
}

impl Verdict {
    pub fn error(&self) -> Option<&str> {
        if let Self::Failed(error) = self { Some(error) } else { None }
    }
}

pub struct JudgedCall<'a> {
    pub call: &'a ToolCall,
    pub verdict: Verdict,
}

/// Judges each finished call. A call that a crash has cut has no result, and its repeat is a step of its own.
pub fn judge_calls(steps: &[Step]) -> Vec<JudgedCall<'_>> {
    let judged = steps.iter().enumerate().filter_map(|(index, step)| {
        let StepAction::Tool(call) = &step.action else { return None };
        let result = step.result.as_ref()?;
        let verdict = match (result, result.error()) {
            (StepResult::Output(receipt), _) if call.name == Tool::Spawn.as_str() => {
                delegation::shortfall(receipt, &steps[index..]).map_or(Verdict::Succeeded, Verdict::Failed)
            }
            (StepResult::Output(text), _) => judge_output(call, text),
            (_, Some(error)) if is_harmless(call, error, &steps[index..]) => Verdict::Harmless,
            (_, Some(error)) => Verdict::Failed(error.to_owned()),
            (_, None) => Verdict::Accepted,
        };
        Some(JudgedCall { call, verdict })
    });
    judged.collect()
}

/// `exec` and `fetch` return a failure as ordinary output, which Tend begins with the status in brackets.
pub fn judge_output(call: &ToolCall, output: &str) -> Verdict {
    let status = output.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    match (call.name.parse(), status) {
        _ if call.is_background_exec() => Verdict::Accepted,
        (Ok(Tool::Read), _) if output.starts_with(NO_SUCH_FILE) => Verdict::Harmless,
        (Ok(Tool::Exec), Some((status, printed))) => match (status, printed.trim().lines().last()) {
            ("exit status 0", _) => Verdict::Succeeded,
            // This is how `grep` and `test` say no, and a gate is read in the same way.
            ("exit status 1", None) => Verdict::Harmless,
            (_, None) => Verdict::Failed(status.to_owned()),
            (_, Some(last_line)) => Verdict::Failed(format!("{status}: {last_line}")),
        },
        (Ok(Tool::Fetch), Some((status, _))) if status.starts_with(['4', '5']) => Verdict::Failed(status.to_owned()),
        _ => Verdict::Succeeded,
    }
}

/// Returns whether an error is part of ordinary work. `later` holds the steps from the call onwards.
fn is_harmless(call: &ToolCall, error: &str, later: &[Step]) -> bool {
    let path = path_of(call);
    let writes_the_file = |step: &Step| match (&step.action, &step.result) {
        (StepAction::Tool(other), Some(StepResult::Output(_))) => {
            matches!(other.name.parse(), Ok(Tool::Write | Tool::Edit)) && path_of(other) == path
        }
        _ => false,
    };
    match call.name.parse() {
        Ok(Tool::Read) => error.ends_with(NOT_FOUND) && (is_optional_file(path) || later.iter().any(writes_the_file)),
        Ok(Tool::Write | Tool::Edit) => later.iter().any(writes_the_file),
        // The model tried to send the quiet token, so there was nothing to send.
        Ok(Tool::Message) => {
            call.arguments["text"].as_str().is_some_and(|text| without_quiet_token(text).is_none())
                && call.arguments["files"].get(0).is_none()
        }
        _ => false,
    }
}

fn path_of(call: &ToolCall) -> &str {
    call.arguments["path"].as_str().unwrap_or_default().trim_start_matches("./")
}

/// Returns whether instructions commonly say to read this file "if it exists".
fn is_optional_file(path: &str) -> bool {
    let mut names = path.trim_end_matches('/').rsplit('/');
    names.clone().any(|name| name == NOTES_FOLDER) || names.next().is_some_and(|name| PROMPT_FILES.contains(&name))
}
