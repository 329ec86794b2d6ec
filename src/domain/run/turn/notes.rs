//! Decides what a turn does next to save notes from the turns that are about to be summarised.
//!
//! Each summary has a round of steps: the calls that ask for notes, the write that saves them, and the summary's calls.

use crate::domain::{
    agent::tool::Tool,
    budget::{limits::Used, spend::Spend},
    run::{
        journal::{Step, StepAction, StepResult},
        plan::Turn,
    },
};

/// The answer of a model that finds nothing worth a note.
pub const NO_NOTES: &str = "NO_REPLY";
/// The limit on the notes from one summary, so that a day's note stays short enough to read.
pub const MAX_NOTES_BYTES: usize = 8 * 1024;
/// A run's own budget must have room for this many calls like the one for notes: that call, the summary's, and two for
/// the turn itself.
const CALLS_TO_AFFORD: usize = 4;

#[derive(Debug, PartialEq)]
pub enum NotesStep<'a> {
    Ask,
    Save(&'a str),
    Done,
}

/// Returns whether the turn may write a note without anyone's approval, and without telling one chat's words to others.
pub fn may_save(turn: &Turn) -> bool {
    let shares_its_folder = turn.works_for_chat.is_some() && turn.shared_chat.is_none();
    turn.tools.has(Tool::Write.as_str()) && !turn.approve.has(Tool::Write.as_str()) && !shares_its_folder
}

/// Returns whether a call that costs about `estimate` leaves enough of the run's own budget for the turn's work.
pub fn is_affordable(turn: &Turn, steps: &[Step], estimate: Spend) -> bool {
    let spends = steps.iter().filter_map(|step| step.usage).chain([estimate; CALLS_TO_AFFORD]);
    turn.budget.is_none_or(|limit| limit.fraction_used(spends.fold(Used::default(), Used::plus)).0 <= 1.0)
}

/// Returns those of the steps before a turn's prompt that follow its latest summary.
pub fn current_round(steps: &[Step]) -> &[Step] {
    let has_summary = |step: &Step| match (&step.action, &step.result) {
        (StepAction::Summary { .. }, Some(StepResult::Reply(reply))) => !reply.text.is_empty(),
        _ => false,
    };
    steps.rsplit(has_summary).next().unwrap_or_default()
}

pub fn next(round: &[Step]) -> NotesStep<'_> {
    let ends_notes = |step: &Step| match step.action {
        StepAction::SaveNotes { .. } => step.result.is_some(),
        _ => matches!(step.action, StepAction::Summary { .. }),
    };
    let reply = round.iter().find_map(|step| match &step.result {
        Some(StepResult::Reply(reply)) => Some(reply.text.trim()),
        _ => None,
    });
    let is_nothing = |text: &str| {
        let bare = text.trim_matches(|c: char| !c.is_alphanumeric());
        bare.is_empty() || bare.eq_ignore_ascii_case(NO_NOTES)
    };
    match reply {
        _ if round.iter().any(ends_notes) => NotesStep::Done,
        None => NotesStep::Ask,
        Some(text) if is_nothing(text) => NotesStep::Done,
        Some(text) => NotesStep::Save(&text[..text.floor_char_boundary(MAX_NOTES_BYTES)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        agent::tool::{EffectClass, ToolSet},
        base::session_key::MAIN,
        fixtures::catalog,
        run::{journal::Reply, plan::TurnRequest},
    };

    #[test]
    fn a_chat_with_others_saves_notes_only_in_a_folder_of_its_own() {
        let turn = Turn { tools: ToolSet::all([]), ..catalog().session_turn(MAIN, MAIN, TurnRequest::Events) };
        let chat = Some("team:7".into());
        let of_a_team = Turn { works_for_chat: chat.clone(), ..turn.clone() };
        let shared = Turn { shared_chat: chat, ..of_a_team.clone() };
        assert_eq!([turn, of_a_team, shared].each_ref().map(may_save), [true, false, true]);
    }

    #[test]
    fn notes_are_asked_for_and_saved_once_before_each_summary() {
        let step =
            |action, result| Step { result, ..Step::started(1, 1, action, EffectClass::Read, Default::default()) };
        let reply = |text: &str| Some(StepResult::Reply(Reply { text: text.to_owned(), ..Reply::default() }));
        let failure = || Some(StepResult::Error("no".to_owned()));
        let ask = |result| step(StepAction::Notes { model: String::new() }, result);
        let save = |result| step(StepAction::SaveNotes { path: String::new() }, result);
        let summary = |result| step(StepAction::Summary { model: String::new() }, result);
        for (steps, expected) in [
            (vec![], NotesStep::Ask),
            (vec![ask(None), ask(failure())], NotesStep::Ask),
            (vec![ask(reply("Tea.\n"))], NotesStep::Save("Tea.")),
            (vec![ask(reply("Tea.")), save(None)], NotesStep::Save("Tea.")),
            (vec![ask(reply("Tea.")), save(failure())], NotesStep::Done),
            (vec![ask(reply("**no_reply**."))], NotesStep::Done),
            (vec![ask(failure()), summary(None)], NotesStep::Done),
            (vec![ask(reply("")), summary(reply(""))], NotesStep::Done),
            (vec![ask(reply("")), summary(reply("All."))], NotesStep::Ask),
        ] {
            assert_eq!(next(current_round(&steps)), expected, "{steps:?}");
        }
    }
}
