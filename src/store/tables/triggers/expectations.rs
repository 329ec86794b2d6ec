//! The state of each job with `expect`, and the time at which the sweeper next has to check it.

use crate::{
    bus::Worker,
    calendar::{TimeDelta, Timestamp},
    config::zones,
    domain::{
        job::{
            Job,
            trigger::expect::{
                Expectation,
                state::{CallState, Downtime},
            },
        },
        message::notice::FaultKey,
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
        tables::{faults, jobs},
    },
};

/// Returns the job's state, or `None` if it is missing or unreadable.
pub fn find(tx: &Tx, job: &str) -> Result<Option<CallState>> {
    Ok(tx.first("SELECT state FROM expectations WHERE job = $1", &[&job], |row| Ok(row.json("state").ok()))?.flatten())
}

/// Returns the job's state. If that is missing or unreadable, the wait for a call begins now.
pub fn find_or_begin(tx: &Tx, job: &str, expectation: &Expectation) -> Result<CallState> {
    Ok(find(tx, job)?.unwrap_or_else(|| {
        let mut state = CallState::default();
        state.begin(expectation, tx.now, zones::find);
        state
    }))
}

/// Stores the job's state. The sweeper is woken only if it has to look sooner, which most calls do not ask of it.
pub fn save(tx: &Tx, job: &str, state: &CallState) -> Result<()> {
    let before: Option<Timestamp> = tx.scalar("SELECT check_at FROM expectations WHERE job = $1", &[&job])?;
    let check_at = state.next_check_at(tx.now);
    if check_at.is_some_and(|at| before.is_none_or(|before| at < before)) {
        tx.wake(Worker::Sweeper);
    }
    tx.fenced(
        "INSERT INTO expectations (job, check_at, state) VALUES ($1, $2, $3)
         ON CONFLICT (job) DO UPDATE SET check_at = $2, state = $3",
        &[&job, &check_at, &Json(state)],
    )
}

/// Begins or stops the wait for a call after a job was added or changed. Any other change keeps the deadline.
pub fn sync_with_job(tx: &Tx, old: Option<&Job>, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let has_expectation = |job: &Job| job.definition.expectation().is_some();
    if !has_expectation(job) && !old.is_some_and(has_expectation) {
        return Ok(());
    }
    let mut state = find(tx, name)?.unwrap_or_default();
    match job.awaited_calls() {
        Some(expectation) if old.and_then(Job::awaited_calls) == Some(expectation) => return Ok(()),
        Some(expectation) => state.begin(expectation, tx.now, zones::find),
        // The job may be missing only because the config was half saved, so its recovery is still reported.
        None if job.removed_at.is_some() => state.stop(),
        None => {
            state.stop();
            state.is_silent = false;
            faults::delete(tx, &FaultKey::Calls(name.clone()))?;
        }
    }
    if has_expectation(job) {
        save(tx, name, &state)
    } else {
        tx.execute("DELETE FROM expectations WHERE job = $1", &[name]).map(drop)
    }
}

/// Records for every job that its calls may have been lost during `downtime`.
pub fn record_downtime(tx: &Tx, downtime: Downtime) -> Result<()> {
    // The clock may have stepped back since the downtime was measured.
    let downtime = Downtime { until: downtime.until.min(tx.now), ..downtime };
    change_all(tx, |state, _| state.record_downtime(downtime))
}

/// Adjusts every wait after the clock has stepped back by `step`.
pub fn shift_back(tx: &Tx, step: TimeDelta) -> Result<()> {
    change_all(tx, |state, expectation| state.shift_back(expectation, step))
}

/// Begins every wait anew, after the clock has stepped back so far that schedules restart.
pub fn restart_waits(tx: &Tx) -> Result<()> {
    change_all(tx, |state, expectation| {
        if state.is_waiting() {
            state.begin(expectation, tx.now, zones::find);
        }
    })
}

/// Begins to wait for every job's call after a restore, which has lost the calls and the alarms since the backup.
pub fn reset_after_restore(tx: &Tx) -> Result<()> {
    change_all(tx, |state, expectation| {
        state.is_silent = false;
        state.begin(expectation, tx.now, zones::find);
    })
}

/// Applies `change` to the state of each job whose calls are awaited.
fn change_all(tx: &Tx, change: impl Fn(&mut CallState, &Expectation)) -> Result<()> {
    for name in tx.column::<String>("SELECT job FROM expectations", &[])? {
        let job = jobs::find_readable(tx, &name)?;
        let Some(expectation) = job.as_ref().and_then(Job::awaited_calls) else { continue };
        let mut state = find_or_begin(tx, &name, expectation)?;
        change(&mut state, expectation);
        save(tx, &name, &state)?;
    }
    Ok(())
}
