//! Summarises a session's older turns before a new turn begins. Each summary is a step of the new turn.

use super::{ModelCall, prompt_context::largest_window_model, turn_context::TurnContext};
use crate::{
    clock,
    config::Model,
    domain::{
        base::{
            session_key::SessionKey,
            untrusted::{EXPOSED_MARK, contains_outside_text},
        },
        effect::Effect,
        job::alerts,
        run::{
            journal::{Step, StepAction, StepResult},
            parking::ParkReason,
            turn::{
                conversation::{self, Entry},
                exposure::is_outside_text,
                fallback::{self, ChainEntry, FallbackStep},
                history::MAX_HALVINGS,
                notes,
                request::{Preamble, Request},
            },
        },
    },
    store::{Journal, Stop},
};

const INSTRUCTION: &str = include_str!("prompts/summary.md");
/// The maximum number of summaries that one turn makes. Later turns summarise whatever is left.
const MAX_SUMMARIES_PER_TURN: usize = 3;
const MAX_SUMMARY_BYTES: usize = 16 * 1024;
/// Converts the summary's limit in bytes into the limit in words that the model is given.
const BYTES_PER_WORD: usize = 8;

/// The turns of a session that have to be summarised.
pub(super) struct OldTurns<'a> {
    pub session: &'a SessionKey,
    /// The number of the newest of them.
    pub last: i64,
    /// The model that is asked first.
    pub first_model: &'a str,
}

/// The earlier summary, and as many of the old turns as one request can hold.
pub(super) struct OldestPart {
    text: String,
    /// The number of the newest turn in `text`.
    until: i64,
    /// Whether the part has outside text. What a model writes about it may repeat that text's instructions.
    pub is_exposed: bool,
}

impl OldestPart {
    pub fn request(&self, model: &Model, instruction: &Preamble) -> Request {
        Request::new(&model.source(), instruction, vec![Entry::User(self.text.clone())])
    }
}

impl TurnContext<'_> {
    /// Takes one step towards a summary if the session needs one, and returns whether it did. If no model produces a
    /// summary, the turn continues without the older turns, and the next turn tries again.
    pub async fn compact(&mut self, journal: &mut Journal) -> Result<bool, Stop> {
        let config = self.run_context.config;
        let (steps, own_steps) = conversation::split_at_prompt(journal.run.payload_steps());
        let is_summary = |step: &&Step| matches!(step.action, StepAction::Summary { .. });
        let calls = Vec::from_iter(steps.iter().filter(is_summary).cloned());
        let summaries = calls.iter().filter(|step| matches!(step.result, Some(StepResult::Reply(_)))).count();
        let (Some(session), Some((first_model, model))) =
            (self.turn.persistent_session(), largest_window_model(&self.toolbox))
        else {
            return Ok(false);
        };
        // A summary is permanent, so it must not depend on this turn's prompt, nor on this turn using a smaller model.
        let room = self.prompt_context.free_bytes(model);
        // A further summary would start from the stored one, and a dry run stores none.
        let max_summaries = if journal.run.is_dry() { 1 } else { MAX_SUMMARIES_PER_TURN };
        let Some(last) = self
            .prompt_context
            .past
            .last_turn_to_summarise(room)
            .filter(|_| own_steps.is_empty() && summaries < max_summaries)
        else {
            return Ok(false);
        };
        let round = notes::current_round(steps).to_vec();
        let old_turns = OldTurns { session, last, first_model };
        if self.take_notes(journal, &old_turns, &round).await? {
            return Ok(true);
        }
        let name = match self.next_model(&calls, &self.fallback_chain(first_model)) {
            FallbackStep::Call(name) => name,
            FallbackStep::Wait(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            FallbackStep::GiveUp(_, error) => {
                return Ok(journal
                    .apply_effects(vec![alerts::turns_dropped(session, &error)])
                    .await
                    .map(|()| false)?);
            }
        };
        // If the model has taken notes from fewer turns than it was first sent, the summary covers no more than those.
        let notes_reply = round.iter().position(|step| matches!(step.result, Some(StepResult::Reply(_))));
        let halvings = fallback::rejections(&round[..notes_reply.unwrap_or(0)], name).len()
            + fallback::rejections(&calls, name).len();
        let part = self.oldest_part(journal, &old_turns, name, halvings).await?;
        let (max_bytes, until) = (MAX_SUMMARY_BYTES.min(room / 4), part.until);
        let mark = if part.is_exposed { format!("\n{EXPOSED_MARK}") } else { String::new() };
        let instruction =
            Preamble::from_system_prompt(INSTRUCTION.replace("WORDS", &(max_bytes / BYTES_PER_WORD).to_string()));
        let request = part.request(&config.models[name], &instruction);
        let summary_in = |result: &StepResult| match result {
            StepResult::Reply(reply) if !reply.text.is_empty() => {
                Some(reply.text[..reply.text.floor_char_boundary(max_bytes)].to_owned() + &mark)
            }
            _ => None,
        };
        let keep = |result: &StepResult| {
            Vec::from_iter(summary_in(result).map(|text| Effect::Summarise { session: session.clone(), until, text }))
        };
        let action = StepAction::Summary { model: name.to_owned() };
        self.run_context
            .call(journal, ModelCall { model: name, action, request, start_effects: Vec::new() }, keep)
            .await?;
        if !journal.run.is_dry() {
            self.prompt_context.load_history(journal, &self.toolbox).await?;
        } else if let Some(text) = journal.run.steps.last().and_then(|step| summary_in(step.result.as_ref()?)) {
            self.prompt_context.past.summary = Some(text);
            self.prompt_context.past.turns.retain(|turn| turn.number > until);
        }
        Ok(true)
    }

    /// Decides which model is asked about the old turns next, after the earlier `calls` for the same purpose.
    pub(super) fn next_model<'a>(&self, calls: &[Step], chain: &[ChainEntry<'a>]) -> FallbackStep<'a> {
        let can_repair = |model: &str| {
            let rejections = fallback::rejections(calls, model);
            rejections.len() <= MAX_HALVINGS && rejections.iter().all(|result| result.is_rejection())
        };
        fallback::next(calls, chain, clock::now(), |model| self.fits(model, &[]), can_repair)
    }

    /// Loads the part of `old_turns` that fits the window of `model`, and then halves it `halvings` times.
    pub(super) async fn oldest_part(
        &self,
        journal: &Journal,
        &OldTurns { session, last, .. }: &OldTurns<'_>,
        model: &str,
        halvings: usize,
    ) -> Result<OldestPart, Stop> {
        let earlier = self.prompt_context.past.summary.as_deref().unwrap_or_default();
        let window = self.run_context.config.models[model].window_bytes();
        let bytes = (window / 4 * 3).saturating_sub(earlier.len()).max(window / 4);
        let oldest_turns = |bytes| journal.store.unsummarised_text(session.clone(), model.to_owned(), last, bytes);
        let (mut turns, mut until) = oldest_turns(bytes).await?;
        for _ in 0..halvings {
            (turns, until) = oldest_turns(turns.len() / 2).await?;
        }
        let text = format!("{earlier}\n\n{turns}").trim().to_owned();
        Ok(OldestPart { is_exposed: self.is_exposed_up_to(until) || contains_outside_text(&text), text, until })
    }

    /// Returns whether one of the loaded turns, up to number `until`, has outside text.
    pub(super) fn is_exposed_up_to(&self, until: i64) -> bool {
        let turns = self.prompt_context.past.turns.iter().filter(|turn| turn.number <= until);
        turns.flat_map(|turn| &turn.exchange.entries).any(is_outside_text)
    }
}
