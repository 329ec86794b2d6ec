//! Lets the agent save notes from the turns that are about to be summarised.
//!
//! The model answers with the notes, and Tend appends them to the day's note. The model gets no tools for that, so old
//! text cannot make it act, and no failure here ends the turn.

use super::{ModelCall, compaction::OldTurns, turn_context::TurnContext};
use crate::{
    calendar::Day,
    clock,
    domain::{
        agent::{prompt_files::daily_note, tool::EffectClass},
        run::{
            journal::{Step, StepAction, StepResult},
            parking::ParkReason,
            turn::{
                fallback::{self, FallbackStep},
                notes::{self, NotesStep},
                request::Preamble,
            },
        },
    },
    models, probe,
    store::{Journal, Stop},
    tools::{Workspace, append_note},
};

const INSTRUCTION: &str = include_str!("prompts/notes.md");
/// A busy model is asked again only once, because the turn waits meanwhile.
const MAX_RETRIES: usize = 1;

impl TurnContext<'_> {
    /// Takes the next step towards saving notes from `old_turns`, and returns whether there was one to take.
    /// `round` holds the steps taken for these turns so far.
    pub(super) async fn take_notes(
        &self,
        journal: &mut Journal,
        old_turns: &OldTurns<'_>,
        round: &[Step],
    ) -> Result<bool, Stop> {
        if journal.run.is_dry() || !notes::may_save(self.turn) {
            return Ok(false);
        }
        match notes::next(round) {
            NotesStep::Ask => self.ask_for_notes(journal, old_turns, round).await,
            NotesStep::Save(text) => self.save_notes(journal, old_turns, round, text).await.map(|()| true),
            NotesStep::Done => Ok(false),
        }
    }

    async fn ask_for_notes(
        &self,
        journal: &mut Journal,
        old_turns: &OldTurns<'_>,
        round: &[Step],
    ) -> Result<bool, Stop> {
        let mut chain = self.fallback_chain(old_turns.first_model);
        chain.iter_mut().for_each(|(_, retries)| *retries = MAX_RETRIES.min(*retries));
        let name = match self.next_model(round, &chain) {
            FallbackStep::Call(name) => name,
            FallbackStep::Wait(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            FallbackStep::GiveUp(_, error) => {
                tracing::warn!("no notes are saved before the summary of {}: {error}", old_turns.session);
                return Ok(false);
            }
        };
        let model = &self.run_context.config.models[name];
        let part = self.oldest_part(journal, old_turns, name, fallback::rejections(round, name).len()).await?;
        let request = part.request(model, &Preamble::from_system_prompt(INSTRUCTION));
        if !notes::is_affordable(self.turn, &journal.run.steps, models::estimate_spend(model, &request)) {
            return Ok(false);
        }
        let action = StepAction::Notes { model: name.to_owned() };
        let call = ModelCall { model: name, action, request, start_effects: Vec::new() };
        self.run_context.call(journal, call, |_| Vec::new()).await.map(|()| true)
    }

    async fn save_notes(
        &self,
        journal: &mut Journal,
        old_turns: &OldTurns<'_>,
        round: &[Step],
        text: &str,
    ) -> Result<(), Stop> {
        let (config, turn) = (self.run_context.config, self.turn);
        // A write that a crash has cut is repeated in the same file, even on another day.
        let begun = round.iter().find_map(|step| match &step.action {
            StepAction::SaveNotes { path } => Some(path.clone()),
            _ => None,
        });
        let is_repeat = begun.is_some();
        // The notes were taken from these turns or from the oldest of them.
        let is_exposed = self.is_exposed_up_to(old_turns.last)
            || self.oldest_part(journal, old_turns, old_turns.first_model, 0).await?.is_exposed;
        // A mark covers a whole file, so marked notes are kept out of the one that has the day's other notes.
        let (day, topic) = (Day::of(clock::now(), &config.catalog.zone).date, if is_exposed { "-outside" } else { "" });
        let path = begun.unwrap_or_else(|| daily_note(format_args!("{day}{topic}")));
        let note = format!("## From the conversation {}\n\n{text}", old_turns.session);
        journal.begin_step(StepAction::SaveNotes { path: path.clone() }, EffectClass::Idempotent).await?;
        let save = move |workspace: &Workspace| {
            let saved = append_note(workspace, &path, &note, is_exposed, is_repeat);
            saved.map(|()| format!("Added to {path}.")).map_err(|error| format!("{path}: {error}"))
        };
        // The notes go to the agent's own folder, even if the turn works in a project.
        let workspace = Workspace::for_agent(config, &turn.agent, None, turn.shared_chat.as_ref());
        let saved = async { workspace.await?.run(save).await? }.await;
        probe::crash_point("after", "tool");
        if let Err(error) = &saved {
            tracing::warn!("no notes are saved before the summary of {}: {error}", old_turns.session);
        }
        Ok(journal.finish_step(saved.map_or_else(StepResult::Error, StepResult::Output), Vec::new()).await?)
    }
}
