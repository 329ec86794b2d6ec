//! Executes one attempt at a run: does its work within its timeout, and records how it ended.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep};

use super::command::Commands;
use crate::{
    agent::{self, Means},
    calendar::Span,
    channels::TYPING_EVERY,
    clock,
    config::Config,
    domain::{
        base::text::printable,
        gateway::panic,
        job::occurrence,
        message::route::Route,
        run::{
            Status,
            end::{Ending, Reason},
            journal::Halt,
            open_run::OpenRun,
            parking::Wait,
            plan::Work,
        },
    },
    goals,
    process::{orphans, temporary},
    store::{Journal, Stop},
    tools,
};

/// The shortest sleep of the timeout's timer. The remaining time does not shrink while a write is waiting, so a tiny
/// remainder would otherwise make the timer spin.
const MIN_TIMER: Duration = Duration::from_millis(20);

pub async fn execute(mut journal: Journal, means: Means<'_>) {
    let started = Instant::now();
    let timeout = journal.run.plan.timeout;
    // Each try of a command gets the whole timeout, whereas the attempts at a turn share it.
    let used = if journal.run.plan.turn().is_some() { journal.run.worked.to_std() } else { Duration::ZERO };
    // Time spent waiting for the store, such as on a full disk, does not count against the run.
    let write_time = journal.write_time.clone();
    let worked = || used + started.elapsed().saturating_sub(write_time.total());
    let time_is_up = async {
        while let Some(left) = timeout.to_std().checked_sub(worked()).filter(|left| !left.is_zero()) {
            sleep(left.max(MIN_TIMER)).await;
        }
        means.halt.raise(Halt::Timeout);
        pending().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = panic::catch_async(work(&mut journal, means)) => outcome,
        never = time_is_up => never,
    };
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(panic::Panicked) => {
            // After a panic, nothing else would terminate the children that the run had started.
            let marks = [journal.run.id.to_string()];
            orphans::end(&marks, &[]).await;
            temporary::remove_those_of(&marks).await;
            tools::undo_interrupted_work(&journal.store, means.config, |_| true).await.ok();
            Ok(panic::ending(&journal.run))
        }
    };
    let Journal { store, run, redactor, .. } = journal;
    let (id, attempt) = (run.id.clone(), run.attempt);
    let subject = format!("{} ({id})", run.job.as_deref().unwrap_or(run.origin.word()));
    let finish = |run, ending: Ending| {
        let [output, error] = [ending.output, ending.error].map(|text| text.map(|text| redactor.text(&text)));
        let ending = Ending { output, error, ..ending };
        log(&subject, &ending, started);
        store.finish_run(run, ending)
    };
    let recorded = match outcome {
        Ok(ending) | Err(Stop::Ended(ending)) => finish(run, ending).await,
        Err(Stop::Parked(wait)) => {
            match &wait {
                Wait::Retry(wait) => tracing::warn!("{subject} failed, and is tried again in {}", wait.rough()),
                wait => tracing::info!("{subject} waits for: {}", wait.kind()),
            }
            store.park_run(OpenRun { worked: Span::from_millis(worked().as_millis() as i64), ..run }, wait).await
        }
        Err(Stop::Halted(why)) if let Some(ending) = Ending::halted(why, timeout) => finish(run, ending).await,
        Err(Stop::Halted(_)) => {
            tracing::warn!("{subject} is interrupted; whoever takes over decides what becomes of it");
            // If this write fails, the interruption just counts as a crash, so the error is ignored.
            store.interrupt_run(run.id, attempt).await.or(Ok(()))
        }
        Err(Stop::Store(error)) => Err(error),
    };
    // The sweeper recovers an abandoned run as it would after a crash, using the journal to decide what is safe.
    if let Err(error) = recorded {
        tracing::error!("cannot record how {subject} went on: {error}");
        store.abandon_run(id, attempt).await.ok();
    }
}

async fn work(journal: &mut Journal, means: Means<'_>) -> Result<Ending, Stop> {
    if let Some(ending) = occurrence::too_late_to_start(&journal.run, clock::now()) {
        return Ok(ending);
    }
    let (plan, commands) = (journal.run.plan.clone(), Commands(means));
    if let Some(gate) = &plan.gate {
        commands.pass_gate(journal, gate).await?;
    }
    match plan.work {
        Work::Command(command) => commands.run(journal, &command).await,
        Work::Turn(turn) => tokio::select! {
            biased;
            ended = Box::pin(agent::take_turn(journal, &turn, means)) => ended,
            never = show_typing(plan.route.as_ref().filter(|_| turn.is_chat()), means.config) => never,
        },
        Work::Evaluation(evaluation) => Box::pin(goals::evaluate(journal, &evaluation, means)).await,
        Work::Memo(memo) => Box::pin(goals::write_memo(journal, &memo, means.config)).await,
        // These two kinds do no work here. Their effects are committed together with the end of the run.
        Work::Say(text) => Ok(Ending::succeeded(Some(text))),
        Work::Event { wake, .. } => Ok(match wake.turn().filter(|turn| turn.lacks_a_model()) {
            Some(turn) => Ending::skipped(Reason::NoModel, Some(turn.no_model())),
            None => Ending::succeeded(None),
        }),
    }
}

/// Shows a typing indicator in the chat, and never returns. The indicator is only a courtesy, so it is not journalled
/// and its failure does not affect the run.
async fn show_typing<Never>(chat: Option<&Route>, config: &Config) -> Never {
    if let Some((chat, channel)) = chat.and_then(|chat| Some((chat, config.channels.get(chat.channel())?))) {
        while channel.service.show_typing(chat.address()).await.is_ok() {
            sleep(TYPING_EVERY).await;
        }
    }
    pending().await
}

fn log(subject: &str, ending: &Ending, started: Instant) {
    let (status, took) = (ending.status, started.elapsed());
    match (&ending.error, ending.reason) {
        (Some(error), _) => {
            tracing::warn!("{subject} {status}: {}", printable(error.lines().next().unwrap_or_default()))
        }
        (_, Some(reason)) if status == Status::Skipped => tracing::debug!("{subject} {status}: {reason}"),
        _ => tracing::info!("{subject} {status} in {took:.0?}"),
    }
}
