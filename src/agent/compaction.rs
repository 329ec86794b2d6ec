//! Summarises a session's older turns before a new one begins, as a step of that one.

use super::{AtWork, ModelCall, context::roomiest_model};
use crate::{
    clock,
    domain::{
        agent::exposure::is_outside_text,
        alerts,
        conversation::{self, Entry},
        effect::Effect,
        fallback::{self, Next},
        journal::{Action, StepResult},
        parking::Wait,
        turn::{
            history::MAX_HALVINGS,
            request::{Preamble, Request},
        },
        untrusted::{EXPOSED_MARK, holds_outside_text},
    },
    store::{Journal, Stop},
};

const INSTRUCTION: &str = include_str!("prompts/summary.md");
/// What is left after that many is summarised before later turns.
const MOST_IN_A_TURN: usize = 3;
const LONGEST_SUMMARY_BYTES: usize = 16 * 1024;
const BYTES_A_WORD: usize = 8;

impl AtWork<'_> {
    /// Returns whether it took a step. If no model gives a summary, the turn goes on without the older turns, and the
    /// next tries again.
    pub async fn compact(&mut self, journal: &mut Journal) -> Result<bool, Stop> {
        let (config, (steps, own)) = (self.means.config, conversation::split_at_opening(journal.run.payload_steps()));
        let summaries = steps.iter().filter(|step| matches!(step.result, Some(StepResult::Reply(_)))).count();
        let (Some(session), Some((keeper, model))) = (self.turn.lasting_session(), roomiest_model(&self.toolbox))
        else {
            return Ok(false);
        };
        // A summary is for good, so this turn's opening and a smaller model of its own have no say in it.
        let room = self.context.room(model);
        let Some(last) = self.context.past.to_summarise(room).filter(|_| own.is_empty() && summaries < MOST_IN_A_TURN)
        else {
            return Ok(false);
        };
        let can_repair = |model: &str| {
            let rejections = fallback::rejections(steps, model);
            rejections.len() <= MAX_HALVINGS && rejections.iter().all(|result| result.is_a_rejection())
        };
        let name =
            match fallback::next(steps, &self.chain(keeper), clock::now(), |model| self.fits(model, own), can_repair) {
                Next::Call(name) => name,
                Next::Wait(wait) => return Err(Stop::Parked(Wait::Retry(wait))),
                Next::GiveUp(_, error) => {
                    return Ok(journal.note(vec![alerts::forgetting(session, &error)]).await.map(|()| false)?);
                }
            };
        let (longest, earlier) =
            (LONGEST_SUMMARY_BYTES.min(room / 4), self.context.past.summary.clone().unwrap_or_default());
        let window = config.models[name].window_bytes();
        let bytes = (window / 4 * 3).saturating_sub(earlier.len()).max(window / 4);
        let oldest_turns = |bytes| journal.store.unsummarised(session.clone(), name.to_owned(), last, bytes);
        let (mut turns, mut until) = oldest_turns(bytes).await?;
        for _ in fallback::rejections(steps, name) {
            (turns, until) = oldest_turns(turns.len() / 2).await?;
        }
        // A summary may carry the orders of the outside text that it stands for.
        let summarised = self.context.past.turns.iter().filter(|turn| turn.number <= until);
        let is_exposed = summarised.flat_map(|turn| &turn.exchange.entries).any(is_outside_text)
            || [&earlier, &turns].into_iter().any(|text| holds_outside_text(text));
        let mark = if is_exposed { format!("\n{EXPOSED_MARK}") } else { String::new() };
        let instruction = Preamble::of(INSTRUCTION.replace("WORDS", &(longest / BYTES_A_WORD).to_string()));
        let asked = Entry::User(format!("{earlier}\n\n{turns}").trim().to_owned());
        let request = Request::new(&config.models[name].source(), &instruction, vec![asked]);
        let keep = |result: &StepResult| match result {
            StepResult::Reply(reply) if !reply.text.is_empty() => {
                let text = reply.text[..reply.text.floor_char_boundary(longest)].to_owned() + &mark;
                vec![Effect::Summarise { session: session.clone(), until, text }]
            }
            _ => Vec::new(),
        };
        let action = Action::Summary { model: name.to_owned() };
        self.means.call(journal, ModelCall { model: name, action, request, at_its_start: Vec::new() }, keep).await?;
        self.context.read_past(journal, &self.toolbox).await?;
        Ok(true)
    }
}
