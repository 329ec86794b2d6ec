//! The actions that people can take on a goal, and the parser of `/goal`. An agent can only add a criterion.

use super::{Criterion, GoalBudget, GoalEventKind, GoalReason, GoalStatus, GoalUpdate, request::validate_text};
use crate::domain::{
    base::{
        id::{GoalId, RunId},
        problem::{Problem, ProblemCode},
    },
    run::{end::Reason, resolution::how_to_resolve},
};

const MAX_CRITERIA: usize = 50;
const MAX_CRITERION_CHARS: usize = 1000;
const MAX_NOTE_CHARS: usize = 8000;
/// Words that suggest a mistyped `/goal` command rather than the start of an objective.
const COMMAND_WORDS: [&str; 14] = [
    "?", "abandon", "cancel", "clear", "complete", "continue", "done", "extend", "help", "list", "pause", "set",
    "status", "stop",
];

/// An action that changes an existing goal.
#[derive(Clone, Debug)]
pub enum GoalAction {
    AddCriterion(String),
    Pause,
    Stop,
    /// Resumes a paused goal. If the goal is already active, this ends its wait.
    Resume {
        note: Option<String>,
    },
    Extend(GoalBudget),
    Complete,
    Abandon,
}

/// The parsed arguments of the `/goal` chat command.
#[derive(Clone, Debug, PartialEq)]
pub enum GoalCommand {
    Set(String),
    Show(Option<GoalId>),
    Pause(Option<GoalId>),
    Resume(Option<GoalId>, Option<String>),
    Extend(Option<GoalId>),
    Clear(Option<GoalId>),
    /// The text looks too much like a mistyped command to spend a budget on it as an objective.
    Ambiguous,
}

impl GoalCommand {
    /// Parses the text after `/goal`. A verb other than `resume` that is followed by two or more words starts an
    /// objective, as in "clear out the old logs".
    pub fn parse(text: &str) -> Self {
        let (verb, rest) = first_word(text);
        let (id, rest) = first_word(rest).0.parse().map_or((None, rest), |id| (Some(id), first_word(rest).1));
        match (verb.to_lowercase().as_str(), rest) {
            ("resume", note) => Self::Resume(id, (!note.is_empty()).then(|| note.to_owned())),
            ("" | "status" | "show", "") => Self::Show(id),
            ("pause" | "stop", "") => Self::Pause(id),
            ("extend", "") => Self::Extend(id),
            ("clear" | "abandon" | "cancel", "") => Self::Clear(id),
            (_, "") if let Ok(id) = verb.parse() => Self::Show(Some(id)),
            ("set", objective) if !objective.is_empty() => Self::Set(objective.to_owned()),
            (verb, rest) if COMMAND_WORDS.contains(&verb) && !rest.contains(char::is_whitespace) => Self::Ambiguous,
            _ => Self::Set(text.to_owned()),
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).map_or((text.trim(), ""), |(word, rest)| (word, rest.trim_start()))
}

impl GoalUpdate {
    /// Applies `action` on behalf of `by`. `uncertain_run` is a lost run whose unknown outcome nobody has resolved yet.
    pub fn apply_action(
        &mut self,
        action: &GoalAction,
        by: &str,
        uncertain_run: Option<&RunId>,
    ) -> Result<(), Problem> {
        let (id, status, by_whom) = (self.goal.id.clone(), self.goal.status, format!("by {by}"));
        match (action, status) {
            (_, GoalStatus::Completed | GoalStatus::Abandoned) => {
                return Err(Problem::conflict(format!("{id} is {status} already")).hint("Set a new goal."));
            }
            (GoalAction::Pause | GoalAction::Stop | GoalAction::Resume { .. }, GoalStatus::Exhausted) => {
                let hint = format!("`{}` reopens it.", self.goal.extend_command());
                return Err(Problem::conflict(format!("{id} is exhausted")).hint(hint));
            }
            (GoalAction::Resume { .. }, _) if let Some(run) = uncertain_run => {
                let hint = how_to_resolve(run, Some(Reason::UncertainEffect));
                return Err(Problem::conflict(format!("{id} is blocked, as {run} may have taken effect")).hint(hint));
            }
            (GoalAction::Resume { .. }, _) if let Some(error) = &self.state.config_error => {
                return Err(Problem::conflict(format!("{id} cannot go on: {error}")).hint("Mend the config first."));
            }
            (GoalAction::AddCriterion(text), _) => {
                self.require_evaluator().and_then(|()| self.add_criterion(text, by))?
            }
            (GoalAction::Stop, GoalStatus::Active) => {
                self.pause(GoalReason::Stopped, format!("it was stopped {by_whom}"))
            }
            (GoalAction::Pause, GoalStatus::Active) => self.pause(GoalReason::Requested, format!("as asked {by_whom}")),
            // The goal becomes paused at a person's request, so `tend resolve` alone will not resume it.
            (GoalAction::Pause | GoalAction::Stop, _) if self.goal.reason == Some(GoalReason::Blocked) => {
                self.pause(GoalReason::Requested, format!("as asked {by_whom}"));
            }
            (GoalAction::Pause | GoalAction::Stop, _) => {}
            (GoalAction::Resume { note }, _) => self.resume(note.as_deref(), by)?,
            (GoalAction::Extend(more), _) => self.extend(*more, by)?,
            (GoalAction::Complete, _) => self.complete(GoalReason::Requested, format!("on the word of {by}")),
            (GoalAction::Abandon, _) => {
                let detail = format!("as asked {by_whom}");
                self.set_status(GoalStatus::Abandoned, Some(GoalReason::Requested), GoalEventKind::Abandoned, detail);
            }
        }
        Ok(())
    }

    /// Adds a criterion, unless the goal already has one with the same text.
    pub(super) fn add_criterion(&mut self, text: &str, by: &str) -> Result<(), Problem> {
        let text = validate_text("criterion", text, MAX_CRITERION_CHARS).map_err(|bad| bad.with_key("text"))?;
        let criteria = &mut self.goal.criteria;
        if criteria.iter().any(|criterion| criterion.text == text) {
            return Ok(());
        } else if criteria.len() >= MAX_CRITERIA {
            return Err(Problem::new(ProblemCode::TooLarge, format!("a goal has {MAX_CRITERIA} criteria at most")));
        }
        self.log.push((GoalEventKind::CriterionAdded, format!("by {by}: {text}")));
        let (id, added_by) = (criteria.len() + 1, by.to_owned());
        criteria.push(Criterion { id, text, added_by, passed: false, step: None, evidence: None });
        Ok(())
    }

    fn resume(&mut self, note: Option<&str>, by: &str) -> Result<(), Problem> {
        let note = note.map(|note| validate_text("note", note, MAX_NOTE_CHARS)).transpose()?;
        let (state, detail) = (&mut self.state, format!("as asked by {by}"));
        state.note = [state.note.take(), note].into_iter().flatten().reduce(|earlier, note| earlier + "\n" + &note);
        (state.is_asked, state.awaited, state.resumes) = (true, None, state.resumes + 1);
        if self.is_active() {
            self.state.reset_backoff();
            self.log.push((GoalEventKind::Resumed, detail));
        } else {
            self.reopen(GoalEventKind::Resumed, detail);
        }
        Ok(())
    }

    fn extend(&mut self, more: GoalBudget, by: &str) -> Result<(), Problem> {
        self.goal.raise_budget(more);
        let detail = format!("{by} raised its budget, and it has used {}", self.goal.usage_summary());
        match (self.goal.status, self.goal.exhausted_limit(self.now)) {
            (GoalStatus::Exhausted, Some(budget)) => {
                let hint = format!("Raise that too: `tend goals extend {} --{} …`.", self.goal.id, budget.flag());
                return Err(Problem::conflict(format!("its limit on {budget} would still be reached")).hint(hint));
            }
            (GoalStatus::Exhausted, None) => {
                self.state.is_asked = true;
                self.reopen(GoalEventKind::Extended, detail);
            }
            _ => self.log.push((GoalEventKind::Extended, detail)),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::goal::actions::GoalCommand::*;

    #[test]
    fn a_verb_is_an_order_only_where_it_stands_alone_or_with_an_id() {
        let id = || Some("goal_a1".parse().unwrap());
        for (text, meant) in [
            ("", Show(None)),
            ("goal_a1", Show(id())),
            (" Pause ", Pause(None)),
            ("clear goal_a1", Clear(id())),
            ("resume goal_a1  use\nport 80", Resume(id(), Some("use\nport 80".into()))),
            ("resume the blue one", Resume(None, Some("the blue one".into()))),
            ("clear out the logs", Set("clear out the logs".into())),
            ("extend 10", Ambiguous),
            ("Help", Ambiguous),
            ("set clear cache", Set("clear cache".into())),
            ("tidy", Set("tidy".into())),
        ] {
            assert_eq!(GoalCommand::parse(text), meant);
        }
    }
}
