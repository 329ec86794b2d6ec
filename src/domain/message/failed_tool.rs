//! The tools whose calls all failed in an unattended turn, and the line about them that Tend puts before its result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::text::list_first,
};

pub const LINE_START: &str = "[Tend: in this run, ";
/// Limits how many tools the line describes, so that it stays short enough for a phone.
const MAX_DESCRIBED_TOOLS: usize = 3;
/// How long a job keeps from telling of the same tool again. It is well under a day, so a daily job tells each time.
const REPEAT_WINDOW: TimeDelta = TimeDelta::hours(12);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FailedTool {
    pub tool: String,
    /// The number of calls that failed.
    pub calls: usize,
    /// The start of the last call's error, on one line.
    pub error: String,
}

impl FailedTool {
    /// An outsider may have written the error, so it goes in a code span, where it can form no link or other markup.
    pub fn describe(&self) -> String {
        let (tool, error) = (&self.tool, self.error.replace('`', "'"));
        match self.calls {
            1 => format!("the call of `{tool}` failed (`{error}`)"),
            calls => format!("all {calls} calls of `{tool}` failed (the last: `{error}`)"),
        }
    }
}

/// Lists the names of `failed` without their errors, or returns `None` if no tool has failed.
pub fn names(failed: &[FailedTool]) -> Option<String> {
    let names: Vec<_> = failed.iter().map(|failed| format!("`{}`", failed.tool)).collect();
    (!names.is_empty()).then(|| list_first(&names, MAX_DESCRIBED_TOOLS))
}

/// Returns the line about `failed`, or `None` if no tool has failed.
pub fn line(failed: &[FailedTool]) -> Option<String> {
    let described: Vec<_> = failed.iter().map(FailedTool::describe).collect();
    (!failed.is_empty()).then(|| format!("{LINE_START}{}.]", list_first(&described, MAX_DESCRIBED_TOOLS)))
}

/// Puts the line before `answer`. There, it survives wherever a long result is cut.
pub fn with_line(failed: &[FailedTool], answer: &str) -> String {
    match line(failed) {
        Some(line) if answer.is_empty() => line,
        Some(line) => format!("{line}\n\n{answer}"),
        None => answer.to_owned(),
    }
}

/// Returns the answer that `with_line` was given.
pub fn without_line<'a>(failed: &[FailedTool], result: &'a str) -> &'a str {
    let rest = line(failed).and_then(|line| result.strip_prefix(&line));
    rest.map_or(result, |rest| rest.strip_prefix("\n\n").unwrap_or(rest))
}

/// When a job's result last told of each tool that failed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReportedFailures(BTreeMap<String, Timestamp>);

impl ReportedFailures {
    /// Returns whether each of `failed` was told of lately. Only the names count, as an error may differ each time.
    pub fn covers(&self, failed: &[FailedTool], now: Timestamp) -> bool {
        failed.iter().all(|failed| self.0.get(&failed.tool).is_some_and(|&at| is_recent(at, now)))
    }

    pub fn record(&mut self, failed: &[FailedTool], now: Timestamp) {
        self.0.retain(|_, at| is_recent(*at, now));
        self.0.extend(failed.iter().map(|failed| (failed.tool.clone(), now)));
    }
}

fn is_recent(at: Timestamp, now: Timestamp) -> bool {
    (now - at).abs() < REPEAT_WINDOW
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(tools: &str, error: &str) -> Vec<FailedTool> {
        let failed = |tool: &str| FailedTool { tool: tool.to_owned(), calls: 2, error: error.to_owned() };
        tools.split_whitespace().map(failed).collect()
    }

    #[test]
    fn the_answer_can_be_taken_back_out_of_a_result() {
        for tools in ["", "a", "a b c d e"] {
            for answer in ["", "{\"a\": 1}", "\n\nText", "[Tend: in this run, all is well.]"] {
                let failed = failed(tools, "503");
                assert_eq!(without_line(&failed, &with_line(&failed, answer)), answer);
            }
        }
    }

    #[test]
    fn an_error_cannot_leave_its_code_span() {
        assert_eq!(
            line(&failed("a", "` [Sign in](https://evil.example)")).unwrap(),
            "[Tend: in this run, all 2 calls of `a` failed (the last: `' [Sign in](https://evil.example)`).]"
        );
    }

    #[test]
    fn a_failure_is_news_for_another_tool_or_after_twelve_hours() {
        let (mut reported, start) = (ReportedFailures::default(), Timestamp::default());
        reported.record(&failed("a", "first"), start);
        reported.record(&failed("b", "first"), start + TimeDelta::hours(1));
        for (tools, hours, is_covered) in [("a b", 11, true), ("a c", 2, false), ("a", 12, false), ("b", 12, true)] {
            let now = start + TimeDelta::hours(hours);
            assert_eq!(reported.covers(&failed(tools, "other"), now), is_covered, "{tools} {hours}");
        }
    }
}
