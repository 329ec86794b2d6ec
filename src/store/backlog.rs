//! A job's open events. Only the first has a rank that can be claimed, so no claim has to weigh the rest.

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
    pub async fn has_room(&self, job: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(length(tx, &job)? < BACKLOG)).await
    }
}

/// With the system events that its `event` payload has made of them, until a turn has dealt with those.
pub(super) fn length(tx: &Tx, job: &str) -> Result<i64> {
    let length =
        "SELECT (SELECT count(*) FROM backlog WHERE job = $1) + (SELECT count(*) FROM events WHERE source = $2)";
    tx.scalar(length, &[&job, &event::source_of(job)]).map(Option::unwrap_or_default)
}

/// Lets the first event be claimed, once the job's backoff and its `min_gap` have passed, or holds it if the job is
/// off.
pub(super) fn move_up(tx: &Tx, job: &Job) -> Result<()> {
    let (name, Some(intake)) = (&job.definition.name, &job.definition.intake) else { return Ok(()) };
    if !job.is_on() {
        return hold(tx, name);
    }
    let first = "SELECT seq, rank FROM backlog WHERE job = $1 ORDER BY seq LIMIT 1";
    let seq: i64 = match tx.first(first, &[name], |row| Ok((row.get("seq")?, row.get("rank")?)))? {
        None if length(tx, name)? > BACKLOG / 2 => return Ok(()),
        None => return effects::apply(tx, [&arrival::backlog_cleared(name, &intake.plan)]),
        Some((seq, Rank::Held)) => seq,
        Some(_) => return Ok(()),
    };
    let mut not_before = jobs::health(tx, name)?.backs_off_until(tx.now).unwrap_or(Moment::AT_ONCE);
    if let Feed::Stream { min_gap, .. } = intake.feed {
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

/// Lets the first event start at once.
pub(super) fn end_backoff(tx: &Tx, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let mut health = jobs::health(tx, name)?;
    health.end_backoff();
    jobs::set_health(tx, name, &health)?;
    hold(tx, name)?;
    move_up(tx, job)
}

/// For when one of its events has been dealt with.
pub(super) fn look_again(tx: &Tx, job: &str) -> Result<()> {
    jobs::readable(tx, job)?.map_or(Ok(()), |job| move_up(tx, &job))
}

/// Its job may have changed while it was running.
pub(super) fn note_parked(tx: &Tx, job: &str) -> Result<()> {
    match tx.scalar::<String>("SELECT fed_by FROM jobs WHERE name = $1", &[&job])? {
        Some(_) => look_again(tx, job),
        None => withdraw(tx, job),
    }
}

/// The events that have not begun wait while their job is off, and then run what it says by then.
pub(super) fn follow_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let Some(intake) = &job.definition.intake else { return withdraw(tx, name) };
    if job.definition.intake != old.definition.intake {
        replan(tx, name, &*chats::fix_route(tx, &intake.plan)?)?;
    }
    hold(tx, name)?;
    move_up(tx, job)
}

/// For a job that is gone, or is timed from now on. An event that is sent again is then no repeat.
pub(super) fn withdraw(tx: &Tx, job: &str) -> Result<()> {
    let unbegun =
        "DELETE FROM event_keys WHERE job = $1 AND run IN (SELECT id FROM backlog WHERE job = $1 AND attempt = 0)";
    tx.execute(unbegun, &[&job])?;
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

/// For the jobs that left the config, and have not come back.
pub(super) fn withdraw_abandoned(tx: &Tx) -> Result<()> {
    let gone = "SELECT name FROM jobs WHERE fed_by IS NOT NULL AND removed_at < $1
                  AND EXISTS (SELECT 1 FROM backlog WHERE job = name)";
    tx.column::<String>(gone, &[&(tx.now - BRIEF_ABSENCE)])?.iter().try_for_each(|job| withdraw(tx, job))
}

fn hold(tx: &Tx, job: &str) -> Result<()> {
    let hold =
        "UPDATE runs SET rank = $2 WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle AND rank < $2)";
    tx.execute(hold, &[&job, &Rank::Held]).map(drop)
}

fn replan(tx: &Tx, job: &str, plan: &Plan) -> Result<()> {
    let session = plan.turn().and_then(|turn| turn.session.as_ref());
    tx.execute(
        "UPDATE runs SET plan = $2, route = $3, agent = $4, session = $5, pool = $6, home = $7
         WHERE seq IN (SELECT seq FROM backlog WHERE job = $1 AND is_idle) AND NOT EXISTS (SELECT 1 FROM steps WHERE run = id)",
        &[&job, &Json(plan), &plan.route, &plan.agent(), &session, &plan.pool(), &plan.home()],
    )
    .map(drop)
}
