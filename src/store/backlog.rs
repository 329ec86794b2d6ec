//! Manages a job's backlog, which is the open runs of its trigger events. Only the first of them has a rank that can be
//! claimed, so a claim never has to examine the rest.

use super::{Result, Store, chats, effects, jobs, runs, tx::Tx, value::Json};
use crate::{
    bus::Worker,
    calendar::Moment,
    domain::{
        arrival::{self, BACKLOG},
        ending::Ending,
        event,
        id::RunId,
        intake::Feed,
        job::{BRIEF_ABSENCE, Disabled, Job},
        plan::Plan,
        run::Rank,
    },
};

impl Store {
    /// Returns whether the job's backlog has room for another event.
    pub async fn has_room(&self, job: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(length(tx, &job)? < BACKLOG)).await
    }
}

/// Returns the length of the job's backlog. The system events that the job's `event` payload has queued count too,
/// until a turn has consumed them.
pub(super) fn length(tx: &Tx, job: &str) -> Result<i64> {
    let length =
        "SELECT (SELECT count(*) FROM backlog WHERE job = $1) + (SELECT count(*) FROM events WHERE source = $2)";
    tx.scalar(length, &[&job, &event::source_of(job)]).map(Option::unwrap_or_default)
}

/// Makes the first event in the backlog claimable once the job's backoff and its `min_gap` have passed. If the job is
/// not active, all its events are held instead.
pub(super) fn move_up(tx: &Tx, job: &Job) -> Result<()> {
    let (name, Some(binding)) = (&job.definition.name, &job.definition.intake) else { return Ok(()) };
    if !job.is_on() {
        return hold(tx, name);
    }
    let first = "SELECT seq, rank FROM backlog WHERE job = $1 ORDER BY seq LIMIT 1";
    let seq: i64 = match tx.first(first, &[name], |row| Ok((row.get("seq")?, row.get("rank")?)))? {
        None if length(tx, name)? > BACKLOG / 2 => return Ok(()),
        None => return effects::apply(tx, [&arrival::backlog_cleared(name, &binding.plan)]),
        Some((seq, Rank::Held)) => seq,
        Some(_) => return Ok(()),
    };
    let mut not_before = jobs::health(tx, name)?.backs_off_until(tx.now).unwrap_or(Moment::AT_ONCE);
    if let Feed::Stream { min_gap, .. } = binding.feed {
        let last_start = "SELECT attempts.started_at FROM runs CROSS JOIN attempts
                          WHERE job = $1 AND seq < $2 AND origin = 'stream' AND run = id AND number = 1
                          ORDER BY seq DESC LIMIT 1";
        let last_start: Option<Moment> = tx.scalar(last_start, &[name, &seq])?;
        not_before = last_start.map_or(not_before, |at| not_before.max(at.min(tx.now) + min_gap));
    }
    tx.hint(Worker::Runner);
    let release =
        "UPDATE runs SET rank = $2, not_before = CASE WHEN attempt = 0 THEN $3 ELSE not_before END WHERE seq = $1";
    tx.fenced(release, &[&seq, &Rank::Behind, &not_before])
}

/// Clears the job's backoff and recomputes when the first event in its backlog may start.
pub(super) fn end_backoff(tx: &Tx, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let mut health = jobs::health(tx, name)?;
    health.end_backoff();
    jobs::set_health(tx, name, &health)?;
    hold(tx, name)?;
    move_up(tx, job)
}

/// Advances the backlog of the named job, after one of its events has been dealt with.
pub(super) fn look_again(tx: &Tx, job: &str) -> Result<()> {
    jobs::readable(tx, job)?.map_or(Ok(()), |job| move_up(tx, &job))
}

/// Rechecks the backlog after one of its runs has parked, because the job may have changed while the run was running.
pub(super) fn note_parked(tx: &Tx, job: &str) -> Result<()> {
    match tx.scalar::<String>("SELECT fed_by FROM jobs WHERE name = $1", &[&job])? {
        Some(_) => look_again(tx, job),
        None => withdraw(tx, job),
    }
}

/// Updates the backlog after its job has changed. Events that have not started are held while the job is inactive, and
/// they run the job's latest plan.
pub(super) fn follow_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let Some(binding) = &job.definition.intake else { return withdraw(tx, name) };
    if job.definition.intake != old.definition.intake {
        replan(tx, name, &*chats::fix_route(tx, &binding.plan)?)?;
    }
    hold(tx, name)?;
    move_up(tx, job)
}

/// Ends the idle runs in the backlog of a job that was removed or no longer has an event trigger. The keys of events
/// that never started are deleted, so that such an event is not a duplicate if it is sent again.
pub(super) fn withdraw(tx: &Tx, job: &str) -> Result<()> {
    let delete_unstarted_keys =
        "DELETE FROM event_keys WHERE job = $1 AND run IN (SELECT id FROM backlog WHERE job = $1 AND attempt = 0)";
    tx.execute(delete_unstarted_keys, &[&job])?;
    let waiting: Vec<RunId> = tx.column("SELECT id FROM backlog WHERE job = $1 AND is_idle", &[&job])?;
    let mut notice = None;
    for id in &waiting {
        let Some(run) = runs::open_or_write_off(tx, id)? else { continue };
        runs::end_unowned(tx, &run, &if run.attempt == 0 { Ending::withdrawn() } else { Ending::retry_withdrawn() })?;
        run.due_at.filter(|_| run.once).map_or(Ok(()), |due_at| jobs::retire(tx, job, due_at, Disabled::Failed))?;
        notice.get_or_insert_with(|| arrival::withdrawn(job, waiting.len(), &run.plan));
    }
    effects::apply(tx, &notice)
}

/// Withdraws the backlogs of the jobs that were removed from the config and did not return within the grace period.
pub(super) fn withdraw_abandoned(tx: &Tx) -> Result<()> {
    let gone = "SELECT name FROM jobs WHERE fed_by IS NOT NULL AND removed_at < $1
                  AND EXISTS (SELECT 1 FROM backlog WHERE job = name)";
    tx.column::<String>(gone, &[&(tx.now - BRIEF_ABSENCE)])?.iter().try_for_each(|job| withdraw(tx, job))
}

/// Gives the idle runs in the job's backlog a rank that cannot be claimed.
fn hold(tx: &Tx, job: &str) -> Result<()> {
    let hold =
        "UPDATE runs SET rank = $2 WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle AND rank < $2)";
    tx.execute(hold, &[&job, &Rank::Held]).map(drop)
}

/// Replaces the plan of each idle run in the job's backlog that has no steps yet.
fn replan(tx: &Tx, job: &str, plan: &Plan) -> Result<()> {
    let session = plan.turn().and_then(|turn| turn.session.as_ref());
    tx.execute(
        "UPDATE runs SET plan = $2, route = $3, agent = $4, session = $5, pool = $6, home = $7
         WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle) AND NOT EXISTS (SELECT 1 FROM steps WHERE run = id)",
        &[&job, &Json(plan), &plan.route, &plan.agent(), &session, &plan.pool(), &plan.home()],
    )
    .map(drop)
}
