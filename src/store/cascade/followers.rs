//! Fires the jobs that follow another job with `after`.

use super::admit_event;
use crate::{
    calendar::Timestamp,
    config::zones,
    domain::{
        base::id::RunId,
        job::{
            Job,
            trigger::{
                after::{self, EndedRun, UpstreamEnd, join},
                event::TriggerEvent,
            },
        },
        run::{Origin, end::RunEnd},
    },
    store::{
        Result, StoreError,
        db::tx::Tx,
        tables::{
            jobs, runs,
            triggers::{
                inputs,
                upstreams::{self, CountedEnd, UpstreamRow},
            },
        },
    },
};

/// Tells each job that follows `job` of this end, and admits a run of those that now have all that they wait for. `slot`
/// is the run's due time, if its job's schedule started it.
pub fn trigger_followers(
    tx: &Tx,
    job: &str,
    run: &RunId,
    slot: Option<Timestamp>,
    run_end: &RunEnd,
    has_started: bool,
) -> Result<()> {
    for name in upstreams::followers_of(tx, job)? {
        let Some(follower) = jobs::find_readable(tx, &name)? else { continue };
        let Some(on) = follower.definition.after_on() else { continue };
        let end = on.judge(run_end, has_started);
        if end != UpstreamEnd::Revokes && !is_listening(tx, &follower) {
            continue;
        }
        let mut rows = upstreams::of_job(tx, &follower.definition)?;
        let Some(index) = rows.iter().position(|row| row.job == job) else { continue };
        match end {
            UpstreamEnd::Counts => rows[index].end = Some(CountedEnd { run: run.clone(), at: tx.now }),
            UpstreamEnd::Revokes => rows[index].end = None,
            UpstreamEnd::Ignored => {}
        }
        let mut states: Vec<_> = rows.iter().map(|row| row.state).collect();
        join::record_end(&mut states, index, end);
        if let Some(slot) = slot.filter(|_| join::is_completed_by(&states, index)) {
            let next_slots = rows.iter().map(|row| next_two_slots(tx, &row.job)).collect::<Result<Vec<_>>>()?;
            join::expect_rest_of_round(&mut states, index, slot, &next_slots);
        }
        if join::is_ready(&states) {
            fire(tx, &follower, &rows, Some((run, run_end)))?;
            continue;
        }
        for (row, state) in rows.into_iter().zip(states).filter(|(row, state)| row.job == job || row.state != *state) {
            upstreams::save(tx, &name, &UpstreamRow { state, ..row })?;
        }
    }
    Ok(())
}

fn next_two_slots(tx: &Tx, job: &str) -> Result<Vec<Timestamp>> {
    let timed = jobs::find_readable(tx, job)?.filter(|job| job.is_active() && job.definition.spec.is_timed());
    Ok(timed.map(|job| job.upcoming(2, zones::find)).unwrap_or_default())
}

/// Fires a job that has changed if it waits for nothing more, for example because a job has left its list.
pub fn fire_if_ready(tx: &Tx, follower: &Job) -> Result<()> {
    if follower.definition.after_on().is_none() || !is_listening(tx, follower) {
        return Ok(());
    }
    let rows = upstreams::of_job(tx, &follower.definition)?;
    let states: Vec<_> = rows.iter().map(|row| row.state).collect();
    if join::is_ready(&states) { fire(tx, follower, &rows, None) } else { Ok(()) }
}

/// A follower that was only just removed from the config still listens, because the file may have been read while it
/// was half saved.
fn is_listening(tx: &Tx, follower: &Job) -> bool {
    follower.accepts_events() && !follower.is_past_removal_grace(tx.now)
}

/// Admits a run of `follower` for the ends in `rows`. `latest` is the run that has just ended, which need not be read
/// again.
fn fire(tx: &Tx, follower: &Job, rows: &[UpstreamRow], latest: Option<(&RunId, &RunEnd)>) -> Result<()> {
    let mut ended = Vec::new();
    for (job, CountedEnd { run, .. }) in rows.iter().filter_map(|row| Some((&row.job, row.end.as_ref()?))) {
        let end = match latest {
            Some((latest, end)) if latest == run => Some(end.clone()),
            _ => load_end(tx, run)?,
        };
        ended.push(EndedRun { job, run, end, via: inputs::job_chain_of(tx, run)? });
    }
    let job = follower.definition.name.clone();
    upstreams::clear_counted_ends(tx, &job)?;
    let input = Some(after::input_for(follower.definition.after_on().unwrap_or_default(), &ended));
    let event = TriggerEvent { job, origin: Origin::After, key: None, message: None, input, is_ping: false };
    admit_event(tx, follower, &event).map(drop)
}

/// Returns `None` for a run that was pruned or is damaged, which must not fail the end of another run.
fn load_end(tx: &Tx, run: &RunId) -> Result<Option<RunEnd>> {
    match runs::load_end(tx, run) {
        Err(StoreError::Refused(_) | StoreError::Broken(_)) => Ok(None),
        end => end.map(Some),
    }
}
