//! From a turn's last word to its ending: sent, suppressed, or a failure.

use crate::{
    clock,
    domain::{
        ending::{Ending, Reason},
        plan::{Ask, Turn},
    },
    store::{Journal, Stop},
};

pub async fn from_text(journal: &Journal, turn: &Turn, text: &str) -> Result<Ending, Stop> {
    if text.trim().is_empty() {
        return Ok(Ending::failed(Reason::EmptyAnswer, "the model's answer was empty"));
    }
    let alert = if matches!(turn.ask, Ask::Chat(_) | Ask::Task(_) | Ask::Goal) {
        Some(text)
    } else {
        turn.quiet.alert_in(text)
    };
    from_response(journal, turn, alert.is_some(), alert.unwrap_or(text)).await
}

pub async fn from_response(journal: &Journal, turn: &Turn, notify: bool, text: &str) -> Result<Ending, Stop> {
    if !notify {
        return Ok(Ending::suppressed(Reason::Quiet, text.to_owned()));
    }
    // An answer to an event is news even in old words.
    if turn.is_checklist() && journal.run.events.is_empty() {
        let last = journal.store.last_alert(turn.agent.clone()).await?;
        if last.is_some_and(|last| last.is_repeated_by(text, clock::now())) {
            return Ok(Ending::suppressed(Reason::RepeatedAlert, text.to_owned()));
        }
    }
    Ok(Ending::succeeded(Some(text.to_owned())))
}
