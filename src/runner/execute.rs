//! Executes one attempt at a run: does its work within its timeout, and records how it ended.

use std::{convert::Infallible, future::pending, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use tokio::time::sleep;

use super::{
    attach,
    carried::{AdoptedStep, CarriedRun},
    command::Commands,
};
use crate::{
    agent::{self, RunContext},
    calendar::TimeDelta,
    channels::TYPING_INTERVAL,
    clock::{self, Stopwatch},
    config::Config,
    domain::{
        gateway::panic,
        job::{alerts, occurrence},
        message::route::Route,
        run::{
            Status,
            end::{Reason, RunEnd},
            journal::HaltReason,
            open_run::OpenRun,
            parking::ParkReason,
            plan::Work,
            turn::evidence,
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

/// Executes the attempt. `adopted` is the step that a restart has carried over, with the time that the run had worked
/// until then. Returns the run if another restart suspends its command.
pub async fn execute(
    mut journal: Journal,
    adopted: Option<(AdoptedStep, Duration)>,
    run_context: RunContext<'_>,
) -> Option<CarriedRun> {
    let timeout = journal.run.plan.timeout;
    // Each try of a command gets the whole timeout, whereas the attempts at a turn share it.
    let worked_before = journal.run.time_worked.to_std();
    let used = if journal.run.plan.turn().is_some() { worked_before } else { Duration::ZERO };
    let (adopted_step, carried_time) = adopted.unzip();
    let stopwatch = Stopwatch::from(carried_time.unwrap_or(used));
    // Time spent waiting for the store, such as on a full disk, does not count against the run.
    let write_time = journal.write_time.clone();
    let worked = || stopwatch.elapsed().saturating_sub(write_time.total());
    let worked_in_all = || worked() + (worked_before - used);
    let reports_slowness = report_slowness(&journal, worked_in_all);
    let time_is_up = async {
        wait_until_worked(timeout, worked).await;
        run_context.halt.raise(HaltReason::Timeout);
        pending().await
    };
    let working = run_context.halt.catch_suspended(work(&mut journal, adopted_step, run_context));
    let outcome = tokio::select! {
        biased;
        outcome = panic::catch_async(working) => outcome,
        never = time_is_up => never,
        never = reports_slowness => match never {},
    };
    let outcome = match outcome {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(command)) => {
            return Some(CarriedRun { id: journal.run.id, attempt: journal.run.attempt, worked: worked(), command });
        }
        Err(panic::Panicked) => {
            // After a panic, nothing else would terminate the children that the run had started.
            let marks = [journal.run.id.to_string()];
            orphans::terminate(&marks, &[]).await;
            temporary::remove_by_marks(&marks).await;
            tools::undo_interrupted_work(&journal.store, run_context.config, |_| true).await.ok();
            Ok(panic::run_end(&journal.run))
        }
    };
    let Journal { store, run, redactor, .. } = journal;
    let (id, attempt) = (run.id.clone(), run.attempt);
    let subject = run.describe();
    let finish = |run, run_end: RunEnd| {
        let [output, error] = [run_end.output, run_end.error].map(|text| text.map(|text| redactor.redact_text(&text)));
        let run_end = RunEnd { output, error, ..run_end };
        log(&subject, &run_end, stopwatch.elapsed().saturating_sub(used));
        store.finish_run(run, run_end)
    };
    let recorded = match outcome {
        Ok(run_end) | Err(Stop::Ended(run_end)) => finish(run, run_end).await,
        Err(Stop::Parked(wait)) => {
            match &wait {
                ParkReason::Retry(wait) => tracing::warn!("{subject} failed, and is tried again in {}", wait.rounded()),
                wait => tracing::info!(waits_for = %wait.kind(), "{subject} waits for: {}", wait.kind()),
            }
            let time_worked = TimeDelta::from_millis(worked_in_all().as_millis() as i64);
            store.park_run(OpenRun { time_worked, ..run }, wait).await
        }
        Err(Stop::Halted(why)) if let Some(run_end) = RunEnd::halted(why, timeout) => finish(run, run_end).await,
        Err(Stop::Halted(_)) => {
            tracing::warn!("{subject} is interrupted; whoever takes over decides what becomes of it");
            // If this write fails, the interruption just counts as a crash, so the error is ignored.
            store.interrupt_run(run.id, attempt).await.or(Ok(()))
        }
        Err(Stop::Store(error)) => Err(error),
    };
    // The sweeper recovers an abandoned run as it would after a crash, using the journal to decide what is safe.
    if let Err(error) = recorded {
        tracing::error!(%error, "cannot record how {subject} went on: {error}");
        store.abandon_run(id, attempt).await.ok();
    }
    None
}

async fn wait_until_worked(limit: TimeDelta, worked: impl Fn() -> Duration) {
    while let Some(left) = limit.to_std().checked_sub(worked()).filter(|left| !left.is_zero()) {
        sleep(left.max(MIN_TIMER)).await;
    }
}

/// Returns a future that reports the run once it has `worked` for its `warn_after`, and that never ends.
fn report_slowness<Worked: Fn() -> Duration>(
    Journal { store, run, .. }: &Journal,
    worked: Worked,
) -> impl Future<Output = Infallible> + use<Worked> {
    let reporting = run.plan.warn_after.map(|warn_after| {
        let (store, id, attempt, report) = (store.clone(), run.id.clone(), run.attempt, alerts::run_is_slow(run));
        // The box keeps the task of a run without `warn_after` small.
        Box::pin(async move {
            wait_until_worked(warn_after, worked).await;
            if let Err(error) = store.mark_run_slow(id, attempt, report).await {
                tracing::error!(%error, "cannot report that the run is slow: {error}");
            }
        })
    });
    OptionFuture::from(reporting).then(|_| pending())
}

async fn work(
    journal: &mut Journal,
    adopted: Option<AdoptedStep>,
    run_context: RunContext<'_>,
) -> Result<RunEnd, Stop> {
    if let Some(step) = adopted {
        step.finish(journal, run_context.halt).await?;
    }
    if let Some(run_end) = occurrence::too_late_to_start(&journal.run, clock::now()) {
        return Ok(run_end);
    }
    let (plan, commands) = (journal.run.plan.clone(), Commands(run_context));
    if let Some(gate) = &plan.gate {
        commands.run_gate(journal, gate).await?;
    }
    let run_end = match &plan.work {
        Work::Command(command) => commands.run(journal, command).await,
        Work::Turn(turn) => tokio::select! {
            biased;
            ended = Box::pin(agent::run_turn(journal, turn, run_context)) => ended,
            never = show_typing(plan.route.as_ref().filter(|_| turn.is_chat()), run_context.config) => never,
        },
        Work::Evaluation(evaluation) => Box::pin(goals::evaluate(journal, evaluation, run_context)).await,
        Work::Memo(memo) => Box::pin(goals::write_memo(journal, memo, run_context.config)).await,
        // These two kinds do no work here. Their effects are committed together with the end of the run.
        Work::Say(text) => Ok(RunEnd::succeeded(Some(text.clone()))),
        Work::Event { wake, .. } => Ok(match wake.turn().filter(|turn| turn.lacks_model()) {
            Some(turn) => RunEnd::skipped(Reason::NoModel, Some(turn.no_model_message())),
            None => RunEnd::succeeded(None),
        }),
    }?;
    if plan.attach.is_empty() || evidence::has_only_failures(&journal.run, &run_end) {
        return Ok(run_end);
    }
    Ok(Box::pin(run_context.in_flight(attach::with_files(run_end, &plan, run_context.config, &journal.redactor))).await)
}

/// Shows a typing indicator in the chat, and never returns. The indicator is only a courtesy, so it is not journalled
/// and its failure does not affect the run.
async fn show_typing<Never>(chat: Option<&Route>, config: &Config) -> Never {
    if let Some((chat, channel)) = chat.and_then(|chat| Some((chat, config.channels.get(chat.channel())?))) {
        while channel.service.show_typing(chat.address()).await.is_ok() {
            sleep(TYPING_INTERVAL).await;
        }
    }
    pending().await
}

fn log(subject: &str, run_end: &RunEnd, took: Duration) {
    let status = run_end.status;
    match (&run_end.error, run_end.reason) {
        (Some(error), _) => {
            let error = error.lines().next().unwrap_or_default();
            tracing::warn!(%status, error, "{subject} {status}: {error}");
        }
        (_, Some(reason)) if status == Status::Skipped => {
            tracing::debug!(%status, %reason, "{subject} {status}: {reason}")
        }
        _ => {
            tracing::info!(%status, duration_ms = (took.as_secs_f64() * 1000.0).round() as u64, "{subject} {status} in {took:.0?}")
        }
    }
}
