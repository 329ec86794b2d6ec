//! Describes a goal to people, in Markdown.

use serde_json::json;

use super::{Goal, GoalBudget, GoalReason, GoalStatus};
use crate::{
    calendar::Timestamp,
    domain::base::text::{code_block, one_line_excerpt, pluralize, start_of},
};

const OBJECTIVE_SHOWN_CHARS: usize = 80;
const GAP_SHOWN_CHARS: usize = 600;

impl Goal {
    /// Returns the goal's id and the start of its objective, for use as the subject of a sentence.
    pub fn subject(&self) -> String {
        format!("Goal {} (\"{}\")", self.id, start_of(&one_line_excerpt(&self.objective), OBJECTIVE_SHOWN_CHARS))
    }

    /// Returns the confirmation that a new goal has been set.
    pub fn confirmation(&self) -> String {
        let (turns, calls) = (pluralize(self.budget.turns, "turn"), pluralize(self.budget.calls, "call"));
        let checks = pluralize(self.checks.len() as i64, "check");
        let place = self.workspace.as_ref().map(|path| format!(" It works in {}, and has {checks}.", path.display()));
        let place = place.unwrap_or_default();
        format!(
            "{} is set, with {turns} and {calls}.{place} You will hear when it ends. `/goal` shows how it stands.",
            self.subject()
        )
    }

    /// Returns a notice with the goal's status, its progress, and the command that continues it.
    pub fn status_report(&self) -> String {
        let Self { id, status, .. } = self;
        let detail = self.detail.as_ref().map(|detail| format!(": {}", detail.trim_end_matches('.')));
        let head = format!("{} is {status}{}.", self.subject(), detail.unwrap_or_default());
        match (status, self.reason) {
            (GoalStatus::Active, _) | (_, Some(GoalReason::Blocked)) => head,
            (GoalStatus::Paused, _) => {
                format!(
                    "{head}\n{}\nTo go on: `tend goals resume {id}`, or `/goal resume {id}`.",
                    self.progress_report()
                )
            }
            (GoalStatus::Exhausted, Some(GoalReason::Turns | GoalReason::Calls)) => {
                format!(
                    "{head}\n{}\nTo go on: `{}`, or `/goal extend {id}`.",
                    self.progress_report(),
                    self.extend_command()
                )
            }
            (GoalStatus::Exhausted, _) => {
                format!("{head}\n{}\nTo go on: `{}`.", self.progress_report(), self.extend_command())
            }
            _ => format!("{head}\n{}", self.progress_report()),
        }
    }

    /// Returns a command that raises the limit that was reached. A token or cost limit is doubled, and a deadline is
    /// set to a day from now.
    pub fn extend_command(&self) -> String {
        let more = match (self.reason, self.budget) {
            (Some(GoalReason::Tokens), GoalBudget { tokens: Some(tokens), .. }) => format!(" --tokens {tokens}"),
            (Some(GoalReason::Cost), GoalBudget { cost: Some(cost), .. }) => format!(" --cost {}", json!(cost)),
            (Some(GoalReason::Deadline), _) => " --until 1d".to_owned(),
            _ => String::new(),
        };
        format!("tend goals extend {}{more}", self.id)
    }

    /// Returns the checklist, what is still missing, and how much of the budget has been used.
    pub fn progress_report(&self) -> String {
        let gap = self.gap.as_ref().filter(|_| self.status != GoalStatus::Completed);
        let gap = gap.map(|gap| format!("Still missing:\n{}", code_block(&start_of(gap, GAP_SHOWN_CHARS))));
        let lines = self.checklist().into_iter().chain(gap).chain([format!("\nUsed: {}.", self.usage_summary())]);
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn checklist(&self) -> Vec<String> {
        let line = |passed, text| format!("- [{}] {text}", if passed { "x" } else { " " });
        let checks = self.checks.iter().map(|check| line(check.passed == Some(true), format!("`{}`", check.command)));
        let criteria = self.criteria.iter().map(|criterion| {
            let evidence = criterion.evidence.as_ref().map(|evidence| format!(" (evidence: {evidence})"));
            line(criterion.passed, format!("{}: {}{}", criterion.id, criterion.text, evidence.unwrap_or_default()))
        });
        checks.chain(criteria).collect()
    }

    pub fn usage_summary(&self) -> String {
        let GoalBudget { turns, calls, tokens, cost, .. } = self.budget;
        let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let (tokens, cost) = (of(tokens.map(|limit| limit.to_string())), of(cost.map(|limit| limit.to_string())));
        format!(
            "{} of {}, {} of {}, {}{tokens} tokens{}",
            self.turns_used,
            pluralize(turns, "turn"),
            self.calls_used,
            pluralize(calls, "call"),
            self.tokens_used,
            self.cost_used.map(|used| format!(", cost {used}{cost}")).unwrap_or_default(),
        )
    }

    /// Summarises the latest evaluation on one line.
    pub(super) fn evaluation_summary(&self) -> String {
        format!(
            "score {:.2}: {}",
            self.score.unwrap_or_default(),
            one_line_excerpt(self.gap.as_deref().unwrap_or("no gap"))
        )
    }

    /// Describes how the goal's completion was verified.
    pub(super) fn verification_summary(&self, has_verdict: bool) -> String {
        let checks = (!self.checks.is_empty()).then(|| "every check passes".to_owned());
        let score = self.score.filter(|_| has_verdict).map(|score| format!("the evaluator scores it {score:.2}"));
        checks.into_iter().chain(score).collect::<Vec<_>>().join(", and ")
    }

    pub(super) fn question_notice(&self, question: &str) -> String {
        let id = &self.id;
        format!(
            "{} waits for your answer:\n{question}\n\nReply to this message, or give it with \
             `/goal resume {id} ANSWER` or `tend goals resume {id} --note ANSWER`.",
            self.subject()
        )
    }

    /// Returns the line for `MEMORY.md`. That file influences every later turn, so the line contains only the objective
    /// and the gateway's own words.
    pub(super) fn memo(&self, now: Timestamp) -> String {
        let (day, how) = (now.utc().date_naive(), self.detail.as_deref().unwrap_or_default());
        let place = self.workspace.as_ref().map(|path| format!(" in {}", path.display())).unwrap_or_default();
        format!("- {day}: completed {}{place} ({how}): {}", self.id, one_line_excerpt(&self.objective))
    }
}
