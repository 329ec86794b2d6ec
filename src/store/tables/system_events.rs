//! The rows of system events, from being queued to being taken by a turn.

use super::runs;
use crate::{
    bus::Worker,
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        run::{
            NewRun,
            delegation::RESULT_PICKUP_TIMEOUT,
            handover::HandoverEvent,
            open_run::OpenRun,
            system_event::{EVENT_TIMEOUT, MAX_EVENTS_PER_TURN, NewSystemEvent, SystemEvent},
        },
    },
    store::{
        Result,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
    },
};

/// Stores a system event and, unless it is deferred, admits a wake for it.
pub fn queue(tx: &Tx, event: &NewSystemEvent) -> Result<()> {
    let NewSystemEvent { text, source, input, deferred, wake, task } = event;
    task.iter().try_for_each(|task| runs::advance_handover(tx, task, HandoverEvent::Offered).map(drop))?;
    tx.execute(
        "INSERT INTO events (agent, event_key, source, deferred, created_at, wake, text, expires_at, task, input)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $5 + $8, $9, $10)",
        &[
            &wake.turn().map(|turn| &turn.agent),
            &wake.event_key(),
            source,
            deferred,
            &tx.now,
            &Json(wake),
            text,
            &if task.is_some() { RESULT_PICKUP_TIMEOUT } else { EVENT_TIMEOUT }.millis(),
            task,
            &input.as_ref().map(Json),
        ],
    )?;
    tx.wake(Worker::Sweeper);
    if *deferred { Ok(()) } else { runs::admit(tx, &NewRun::wake(wake.clone(), tx.now)).map(drop) }
}

/// Assigns waiting events to a turn that is starting, and returns them. A heartbeat also ends the deferral of all its
/// agent's events, and admits wakes for those that it cannot take itself.
pub fn take(tx: &Tx, run: &OpenRun, ready_by: Timestamp) -> Result<Vec<SystemEvent>> {
    if run.is_dry() {
        return Ok(Vec::new());
    }
    let heartbeat_agent = run.plan.turn().filter(|turn| turn.is_checklist()).map(|turn| &turn.agent);
    if let Some(agent) = heartbeat_agent {
        tx.execute("UPDATE events SET deferred = FALSE WHERE run IS NULL AND agent = $1 AND deferred", &[agent])?;
    }
    if let Some(key) = run.plan.event_key() {
        tx.execute(
            "UPDATE events SET run = $1 WHERE seq IN
                (SELECT seq FROM events WHERE run IS NULL AND event_key = $2 AND NOT deferred AND not_before <= $4
                 ORDER BY seq LIMIT $3)",
            &[&run.id, &key, &MAX_EVENTS_PER_TURN, &ready_by],
        )?;
    }
    heartbeat_agent.map_or(Ok(()), |agent| wake(tx, agent))?;
    taken_by(tx, &run.id)
}

/// Admits one wake for each event key under which the agent has waiting events that are not deferred.
pub fn wake(tx: &Tx, agent: &str) -> Result<()> {
    let first_of_each_key = tx.all(
        "SELECT wake, (SELECT min(not_before) FROM events WHERE run IS NULL AND agent = $1 AND NOT deferred
                                                             AND event_key = oldest.event_key) AS not_before
         FROM events AS oldest WHERE seq IN
            (SELECT min(seq) FROM events WHERE run IS NULL AND agent = $1 AND NOT deferred GROUP BY event_key)
         ORDER BY seq",
        &[&agent],
        |row| {
            let wake = NewRun::wake(row.json("wake")?, tx.now);
            Ok(NewRun { not_before: wake.not_before.max(row.get("not_before")?), ..wake })
        },
    )?;
    first_of_each_key.iter().try_for_each(|wake| runs::admit(tx, wake).map(drop))
}

pub fn taken_by(tx: &Tx, run: &RunId) -> Result<Vec<SystemEvent>> {
    tx.all("SELECT * FROM events WHERE run = $1 ORDER BY seq", &[run], read)
}

/// Requeues an event whose turn has failed. Another turn can take it after `wait`.
pub fn requeue(tx: &Tx, seq: i64, wait: TimeDelta) -> Result<()> {
    tx.wake(Worker::Sweeper);
    tx.fenced(
        "UPDATE events SET run = NULL, failed_turns = failed_turns + 1, not_before = $2 WHERE seq = $1",
        &[&seq, &(tx.now + wait)],
    )
}

/// Records whether a turn has consumed the task's result that the event carries, if it carries one.
pub fn finish_handover(tx: &Tx, seq: i64, is_consumed: bool) -> Result<()> {
    let Some(task) = tx.scalar("SELECT task FROM events WHERE seq = $1", &[&seq])? else { return Ok(()) };
    let event = if is_consumed { HandoverEvent::Taken } else { HandoverEvent::Missed };
    runs::advance_handover(tx, &task, event).map(drop)
}

pub fn untaken(tx: &Tx) -> Result<Vec<SystemEvent>> {
    tx.all("SELECT * FROM events WHERE run IS NULL ORDER BY seq", &[], read)
}

pub fn read(row: &Row) -> Result<SystemEvent> {
    Ok(SystemEvent {
        seq: row.get("seq")?,
        text: row.get("text")?,
        source: row.get("source")?,
        input: row.json("input").ok(),
        is_task_result: row.get::<Option<RunId>>("task")?.is_some(),
        failed_turns: row.get("failed_turns")?,
        created_at: row.get("created_at")?,
    })
}
