//! From a turn's last word to its ending: sent, suppressed, or a failure.

use crate::{
    clock,
    domain::{
        agent::repetition::{has_written_to, sent_messages, without_token},
        ending::{Ending, Reason},
        open_run::OpenRun,
        plan::{Ask, Turn},
        quiet,
    },
    store::{Journal, Stop},
};

/// Whether someone still waits for the turn's answer: it has a reader, and has not written to that reader already.
pub fn is_owed(run: &OpenRun, turn: &Turn) -> bool {
    match (&turn.ask, &run.plan.route) {
        (Ask::Task(_) | Ask::Goal, _) | (Ask::Chat(_), None) => true,
        (_, Some(route)) => !has_written_to(&run.steps, route),
        (_, None) => false,
    }
}

pub async fn from_text(journal: &Journal, turn: &Turn, text: &str) -> Result<Ending, Stop> {
    let run = &journal.run;
    if text.trim().is_empty() {
        return Ok(match is_owed(run, turn) && sent_messages(&run.steps).next().is_none() {
            true => Ending::failed(Reason::EmptyAnswer, "the model's answer was empty"),
            false => Ending::suppressed(Reason::Quiet, String::new()),
        });
    }
    let alert = match &turn.ask {
        // A chat shares its session with heartbeats, from which a model picks up the token. A person who asks about
        // the token gets it, as does one at a terminal, who would otherwise see nothing.
        Ask::Chat(said) if run.plan.route.is_some() && !mentions_a_token(said) => without_token(text),
        Ask::Chat(_) | Ask::Task(_) | Ask::Goal => Some(text),
        _ => turn.quiet.alert_in(text),
    };
    // A model that remarks on every quiet run would otherwise send the same words each time.
    let job = journal.run.job.clone().filter(|_| !turn.is_checklist() && quiet::remark_in(text).is_some());
    if let (Some(remark), Some(job)) = (alert, job)
        && journal.store.last_remark(job).await?.is_some_and(|last| last.is_repeated_by(remark, clock::now()))
    {
        return Ok(Ending::suppressed(Reason::RepeatedAlert, remark.to_owned()));
    }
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

fn mentions_a_token(text: &str) -> bool {
    text.split_whitespace().any(|word| without_token(word) != Some(word))
}
