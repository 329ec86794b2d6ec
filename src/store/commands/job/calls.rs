//! Records the calls to jobs with `expect`, and raises the alarm when a call is overdue.
//!
//! A call or an alarm becomes a run that has already ended, because the work that it reports on ran elsewhere.

use crate::{
    bus::Change,
    calendar::{TimeDelta, Timestamp},
    config::zones,
    domain::{
        base::{id::RunId, problem::Problem},
        effect::Effect,
        job::{
            Job,
            trigger::{
                event::{AdmitOutcome, TriggerEvent},
                expect::{Signal, report, state::Downtime},
                watch,
            },
        },
        run::{Status, end::RunEnd, plan::Plan},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{
            boots, counters, jobs, skips,
            triggers::{backlog, expectations},
        },
    },
};

/// Limits how many jobs one transaction checks, so that other writes do not wait long behind it.
const MAX_CHECKS_PER_PASS: usize = 200;
/// How long the check of a job that cannot be read is put off. A reload may restore the job meanwhile.
const UNREADABLE_JOB_DELAY: TimeDelta = TimeDelta::hours(1);

/// What became of a call that has been counted.
pub enum CallOutcome {
    /// The call reported a start, which has no run.
    Started,
    Event(AdmitOutcome),
    /// The job's payload does not run, because the gateway is in safe mode.
    SafeMode,
}

impl Store {
    /// Records a call to a job with `expect`. The call counts as a sign of life even if the job's payload is refused.
    pub async fn record_call(&self, event: TriggerEvent, signal: Signal) -> Result<CallOutcome> {
        self.write("record_call", move |tx: &Tx| record_call(tx, &event, signal)).await
    }

    /// Records `downtime`, and then raises the alarm for each call that was overdue at `until`. That is the time up to
    /// which the caller has looked for downtime. Returns when the next check is due.
    pub async fn check_expected_calls(
        &self,
        downtime: Option<Downtime>,
        until: Timestamp,
    ) -> Result<Option<Timestamp>> {
        self.write("check_calls", move |tx: &Tx| {
            downtime.map_or(Ok(()), |downtime| expectations::record_downtime(tx, downtime))?;
            let until = until.min(tx.now);
            let due = "SELECT job FROM expectations WHERE check_at <= $1 ORDER BY check_at LIMIT $2";
            for name in tx.column::<String>(due, &[&until, &MAX_CHECKS_PER_PASS])? {
                check(tx, &name, until)?;
            }
            tx.scalar("SELECT min(check_at) FROM expectations WHERE check_at IS NOT NULL", &[])
        })
        .await
    }
}

fn record_call(tx: &Tx, event: &TriggerEvent, signal: Signal) -> Result<CallOutcome> {
    let name = &event.job;
    if let Some(first) = backlog::run_with_key(tx, name, event.key.as_ref())? {
        return Ok(CallOutcome::Event(AdmitOutcome::Duplicate(first)));
    }
    let job = jobs::require(tx, name)?;
    let (Some(expectation), Some(binding)) = (job.awaited_calls(), &job.definition.event_binding) else {
        let problem = Problem::conflict(format!("job {name:?} is disabled, and takes no calls"));
        return Err(problem.hint(format!("See `tend why {name}`.")).into());
    };
    // A sender's test and the echo of the job's own message are no sign of life, and are recorded as skipped.
    let Ok(input) = cascade::input_of_event(tx, event)? else {
        return cascade::admit_event(tx, &job, event).map(CallOutcome::Event);
    };
    let mut state = expectations::find_or_begin(tx, name, expectation)?;
    let started_at = state.started_at;
    state.record_call(expectation, signal, tx.now, zones::find);
    expectations::save(tx, name, &state)?;
    cascade::apply_effects(tx, [&watch::recovered(name, &binding.plan)])?;
    if signal == Signal::Success && job.definition.spec.has_payload() {
        return run_payload(tx, &job, &binding.plan, event);
    }
    let Some(run_end) = report::end_of_call(signal, &input.text) else {
        tx.publish(Change::Job { name: name.clone() });
        return Ok(CallOutcome::Started);
    };
    let run = record_end(tx, name, &binding.plan, started_at.filter(|_| signal != Signal::Log), &run_end)?;
    backlog::record_key(tx, name, event.key.as_ref(), &run)?;
    Ok(CallOutcome::Event(AdmitOutcome::Run(run)))
}

/// Admits the payload for a call that has reported success. The payload's run is then the record of the call.
fn run_payload(tx: &Tx, job: &Job, plan: &Plan, event: &TriggerEvent) -> Result<CallOutcome> {
    let outcome = match boots::is_safe_mode(tx)? {
        true => CallOutcome::SafeMode,
        false => CallOutcome::Event(cascade::admit_event(tx, job, event)?),
    };
    let run = if let CallOutcome::Event(AdmitOutcome::Run(run)) = &outcome { Some(run) } else { None };
    cascade::apply_effects(tx, [&report::recovery(&event.job, run, plan)])?;
    Ok(outcome)
}

/// Handles the job's deadlines up to `until`.
fn check(tx: &Tx, name: &str, until: Timestamp) -> Result<()> {
    let job = jobs::find_readable(tx, name)?;
    let awaited = job.as_ref().and_then(|job| job.awaited_calls().zip(job.definition.event_binding.as_ref()));
    let Some((expectation, binding)) = awaited else {
        let put_off = "UPDATE expectations SET check_at = $2 WHERE job = $1";
        return tx.fenced(put_off, &[&name, &(tx.now + UNREADABLE_JOB_DELAY)]);
    };
    let mut state = expectations::find_or_begin(tx, name, expectation)?;
    let started_at = state.started_at;
    let alarm = state.check(expectation, until, zones::find);
    expectations::save(tx, name, &state)?;
    let Some(alarm) = alarm else { return Ok(()) };
    record_end(tx, name, &binding.plan, started_at, &report::end_of_alarm(alarm, expectation, tx.now)).map(drop)
}

/// Stores a run that has already ended, tells the owner what that end changes, and triggers the jobs that follow.
fn record_end(tx: &Tx, job: &str, plan: &Plan, started_at: Option<Timestamp>, run_end: &RunEnd) -> Result<RunId> {
    let (id, RunEnd { status, reason, output, error, .. }) = (RunId::time_prefixed(tx.now), run_end);
    let started_at = started_at.map(|at| at.min(tx.now));
    tx.fenced(
        "INSERT INTO runs (id, origin, job, due_at, last_due_at, status, reason, created_at, started_at, ended_at, output, error)
         VALUES ($1, 'hook', $2, $3, $3, $4, $5, $6, $7, $3, $8, $9)",
        &[&id, &job, &tx.now, status, reason, &started_at.unwrap_or(tx.now), &started_at, output, error],
    )?;
    skips::end_streak(tx, job)?;
    tx.publish(Change::run(&id, *status, Some(job), None));
    counters::count_ended(tx, *status, 1)?;
    let effects = match status {
        Status::Skipped => return Ok(id),
        Status::Succeeded => vec![
            Effect::AdvanceWatermark { job: job.to_owned(), due_at: tx.now },
            report::recovery(job, Some(&id), plan),
        ],
        _ => vec![report::failure(job, &id, run_end, plan)],
    };
    cascade::apply_effects(tx, &effects)?;
    jobs::record_outcome(tx, job, &id, *status == Status::Succeeded)?;
    cascade::trigger_followers(tx, job, &id, None, run_end, true)?;
    Ok(id)
}
