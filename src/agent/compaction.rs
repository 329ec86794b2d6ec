//! Summarises a session's older turns before a new turn begins. Each summary is a step of the new turn.

use super::{ModelCall, prompt_context::largest_window_model, turn_context::TurnContext};
use crate::{
    clock,
    domain::{
        base::untrusted::{EXPOSED_MARK, contains_outside_text},
        effect::Effect,
        job::alerts,
        run::{
            journal::{StepAction, StepResult},
            parking::ParkReason,
            turn::{
                conversation::{self, Entry},
                exposure::is_outside_text,
                fallback::{self, FallbackStep},
                history::MAX_HALVINGS,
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

impl TurnContext<'_> {
    /// Makes one summary call if the session needs one, and returns whether it did. If no model produces a summary, the
    /// turn continues without the older turns, and the next turn tries again.
    pub async fn compact(&mut self, journal: &mut Journal) -> Result<bool, Stop> {
        let config = self.run_context.config;
        let (steps, own_steps) = conversation::split_at_prompt(journal.run.payload_steps());
        let summaries = steps.iter().filter(|step| matches!(step.result, Some(StepResult::Reply(_)))).count();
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
        let can_repair = |model: &str| {
            let rejections = fallback::rejections(steps, model);
            rejections.len() <= MAX_HALVINGS && rejections.iter().all(|result| result.is_rejection())
        };
        let name = match fallback::next(
            steps,
            &self.fallback_chain(first_model),
            clock::now(),
            |model| self.fits(model, own_steps),
            can_repair,
        ) {
            FallbackStep::Call(name) => name,
            FallbackStep::Wait(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            FallbackStep::GiveUp(_, error) => {
                return Ok(journal
                    .apply_effects(vec![alerts::turns_dropped(session, &error)])
                    .await
                    .map(|()| false)?);
            }
        };
        let max_bytes = MAX_SUMMARY_BYTES.min(room / 4);
        let earlier = self.prompt_context.past.summary.clone().unwrap_or_default();
        let window = config.models[name].window_bytes();
        let bytes = (window / 4 * 3).saturating_sub(earlier.len()).max(window / 4);
        let oldest_turns = |bytes| journal.store.unsummarised_text(session.clone(), name.to_owned(), last, bytes);
        let (mut turns, mut until) = oldest_turns(bytes).await?;
        for _ in fallback::rejections(steps, name) {
            (turns, until) = oldest_turns(turns.len() / 2).await?;
        }
        // A summary may repeat instructions from the outside text that it replaces, so it is marked as exposed too.
        let summarised = self.prompt_context.past.turns.iter().filter(|turn| turn.number <= until);
        let is_exposed = summarised.flat_map(|turn| &turn.exchange.entries).any(is_outside_text)
            || [&earlier, &turns].into_iter().any(|text| contains_outside_text(text));
        let mark = if is_exposed { format!("\n{EXPOSED_MARK}") } else { String::new() };
        let instruction =
            Preamble::from_system_prompt(INSTRUCTION.replace("WORDS", &(max_bytes / BYTES_PER_WORD).to_string()));
        let asked = Entry::User(format!("{earlier}\n\n{turns}").trim().to_owned());
        let request = Request::new(&config.models[name].source(), &instruction, vec![asked]);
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
}
