//! The tool calls and results that the gateway recorded in a goal's runs. The evaluator judges the goal by them, and
//! must cite one of these steps to pass a criterion.

use std::fmt;

use crate::domain::{
    agent::tool::Tool,
    base::{
        id::RunId,
        text::{digest, truncate_middle},
    },
    run::journal::{Reply, Step, StepAction, StepResult, ToolRecord},
};

const MAX_CALL_BYTES: usize = 1500;
const MAX_RESULT_BYTES: usize = 2500;

#[derive(Clone, Debug)]
pub struct Evidence {
    /// The number of the step, counted across all of the goal's runs.
    pub step: i64,
    pub run: RunId,
    pub record: ToolRecord,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "step {}: {}\n  {}",
            self.step,
            self.record.call.replace('\n', " "),
            self.record.result.replace('\n', "\n  ")
        )
    }
}

impl ToolRecord {
    /// Returns a digest that stays the same when a call is repeated with the same result.
    pub fn digest(&self) -> String {
        digest(format!("{}\n{}", self.call, normalize(&self.result)))
    }

    pub fn clipped(&self) -> Self {
        Self {
            call: truncate_middle(&self.call, MAX_CALL_BYTES),
            result: truncate_middle(&self.result, MAX_RESULT_BYTES),
        }
    }
}

/// Returns the calls and commands in `steps`, with their results. Calls of the goal tools are left out, because what an
/// agent says about its goal proves nothing.
pub fn tool_records(steps: &[Step]) -> Vec<ToolRecord> {
    let of_step = |step: &Step| {
        let (call, result) = match (&step.action, step.result.as_ref()?) {
            (StepAction::Tool(call), _) if call.name.parse().is_ok_and(Tool::is_goal_tool) => return None,
            (StepAction::Tool(call), result) => (format!("{} {}", call.name, call.arguments), result),
            (StepAction::Command { arguments }, result) => (arguments.join(" "), result),
            (
                StepAction::Acp { .. },
                StepResult::Reply(Reply { tool_records, .. }) | StepResult::Cut { tool_records, .. },
            ) => {
                return Some(tool_records.clone());
            }
            _ => return None,
        };
        Some(vec![ToolRecord { call, result: result_text(result) }])
    };
    steps.iter().filter_map(of_step).flatten().collect()
}

pub fn result_text(result: &StepResult) -> String {
    match result {
        StepResult::Output(text) => text.clone(),
        StepResult::Exit(exit) => exit.with_stderr(&format!("[{}]\n{}", exit.status(), exit.stdout.trim_end())),
        other => format!("Error: {}", other.error().unwrap_or_default()),
    }
}

/// Normalises `text` for comparison. Durations, times and ids are removed, since they differ even when nothing has
/// changed.
pub(super) fn normalize(text: &str) -> String {
    let is_volatile = |word: &str| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric());
        let is_duration = ["ms", "µs", "s"].iter().any(|unit| bare.strip_suffix(unit).is_some_and(is_numeric_token));
        is_duration
            || bare.contains(':') && is_numeric_token(bare)
            || bare.starts_with("run_")
            || word.contains("tend-exec-")
    };
    text.split_whitespace().filter(|word| !is_volatile(word)).collect::<Vec<_>>().join(" ").to_lowercase()
}

fn is_numeric_token(text: &str) -> bool {
    text.starts_with(char::is_numeric) && text.chars().all(|c| c.is_ascii_digit() || ".:-+mTZ".contains(c))
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn timings_are_no_progress_but_counts_are() {
        assert_eq!(
            normalize("[2027-01-01T10:00:01Z] 2 failed in 0.31s (12ms)"),
            normalize("[2027-01-01T10:00:09Z] 2 failed in 1m2.5s (9ms)")
        );
        assert_ne!(normalize("2 failed"), normalize("1 failed"));
        assert_ne!(normalize("at lib.rs:10"), normalize("at lib.rs:20"));
    }
}
