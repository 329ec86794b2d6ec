//! Decides whether, and when, the text that came with a tool call is sent to the chat as progress.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::tool::Tool,
        message::outbox::NewMessage,
        run::{
            journal::{StepAction, StepResult},
            open_run::OpenRun,
            plan::Turn,
        },
    },
};

use super::repetition::without_quiet_token;

/// A turn counts as long from this age. A shorter one sends only its answer.
const LONG_TURN: TimeDelta = TimeDelta::seconds(5);
/// A turn sends no progress this soon after another of its messages.
pub const MIN_PROGRESS_GAP: TimeDelta = TimeDelta::seconds(30);

/// The text of one reply, which is sent if its calls are still being made at `due_at`.
#[derive(Debug)]
pub struct Narration {
    /// The number of the reply's step, which identifies the text.
    pub step: i64,
    pub due_at: Timestamp,
    pub message: NewMessage,
}

/// Returns the text of the reply whose calls a chat turn is making. A reply that sends a message says enough by that.
pub fn narration(run: &OpenRun) -> Option<Narration> {
    let route = run.plan.route.clone().filter(|_| run.plan.turn().is_some_and(Turn::is_chat))?;
    let step = run.steps.iter().rfind(|step| matches!(step.action, StepAction::Model { .. }))?;
    let Some(StepResult::Reply(reply)) = &step.result else { return None };
    let sends_message = reply.calls.iter().any(|call| call.name == Tool::Message.as_str());
    let text = without_quiet_token(&reply.text).filter(|text| !text.trim().is_empty() && !sends_message)?;
    // As a notice, it does not count towards the delivery of the turn's answer.
    let message = NewMessage { run: Some(run.id.clone()), notice: true, ..NewMessage::new(route, text) };
    Some(Narration { step: step.number, due_at: run.steps.first()?.started_at + LONG_TURN, message })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixtures::{OWNER_CHAT, chat_turn, job_turn, reply, with},
        run::Origin,
    };

    #[test]
    fn only_a_chat_is_sent_the_text_that_comes_with_a_call() {
        let routed = |run: OpenRun| with(run, |run| run.plan.route = Some(OWNER_CHAT.into()));
        for (run, expected) in [
            (routed(chat_turn(vec![reply("Looking.", &["exec"])])), Some("Looking.")),
            (routed(chat_turn(vec![reply("Looking.", &["exec"]), reply("", &["exec"])])), None),
            (routed(chat_turn(vec![reply("Sending.", &["message"])])), None),
            (routed(job_turn(Origin::Schedule, vec![reply("Looking.", &["exec"])])), None),
            (with(chat_turn(vec![reply("Looking.", &["exec"])]), |run| run.plan.route = None), None),
        ] {
            assert_eq!(narration(&run).map(|narration| narration.message.text).as_deref(), expected, "{run:?}");
        }
    }
}
