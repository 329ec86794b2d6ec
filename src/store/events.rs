//! Stores system events from when they are queued until they are consumed, and admits the wakes that take them.

use super::{
    Result, Store, StoreError, backlog, chats, delegation, notices, pause, runs,
    tx::{Row, Tx},
    value::Json,
};
use crate::{
    bus::Worker,
    calendar::{Moment, Span},
    domain::{
        delegation::{Handover, TAKEN_WITHIN},
        event::{self, Event, LONGEST_WAIT, MOST_IN_A_TURN, NewEvent},
        id::RunId,
        open_run::OpenRun,
        run::NewRun,
    },
};

impl Store {
    /// Queues a system event, and returns the id of the wake that will take it.
    pub async fn queue_event_and_wake(&self, event: NewEvent) -> Result<RunId> {
        self.write("queue_event", move |tx: &Tx| {
            let event = NewEvent { wake: chats::fix_route(tx, &event.wake)?.into_owned(), ..event.clone() };
            queue(tx, &event)?;
            runs::admit(tx, &NewRun::wake(event.wake, tx.now))
        })
        .await
    }

    /// Forwards the events that have waited too long to the owner, and returns when the next event expires. Nothing
    /// expires during a pause.
    pub async fn expire_events(&self) -> Result<Option<Moment>> {
        self.write("expire_events", |tx: &Tx| {
            if pause::current(tx)?.is_some() {
                return Ok(None);
            }
            // A task's result does not expire while its session is busy.
            tx.execute(
                "UPDATE events SET expires_at = $1 + $2 WHERE run IS NULL AND task IS NOT NULL AND expires_at <= $1
                   AND EXISTS (SELECT 1 FROM runs JOIN lane_holders ON lane_holders.session = requester WHERE runs.id = task)",
                &[&tx.now, &TAKEN_WITHIN.millis()],
            )?;
            for (is_a_result, wait) in [(false, LONGEST_WAIT), (true, TAKEN_WITHIN)] {
                let expired = "SELECT * FROM events WHERE run IS NULL AND expires_at <= $1 AND (task IS NOT NULL) = $3
                               ORDER BY seq LIMIT $2";
                let expired = tx.all(expired, &[&tx.now, &MOST_IN_A_TURN, &is_a_result], read)?;
                hand_over(tx, &expired, &format!("no turn took it within {wait}"))?;
            }
            tx.scalar("SELECT min(expires_at) FROM events WHERE run IS NULL", &[])
        })
        .await
    }
}

/// Stores a system event and, unless it is deferred, admits a wake for it.
pub(super) fn queue(tx: &Tx, event: &NewEvent) -> Result<()> {
    let NewEvent { text, source, input, deferred, wake, task } = event;
    task.iter().try_for_each(|task| delegation::set_handover(tx, task, Handover::Queued))?;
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
            &if task.is_some() { TAKEN_WITHIN } else { LONGEST_WAIT }.millis(),
            task,
            &input.as_ref().map(Json),
        ],
    )?;
    tx.hint(Worker::Sweeper);
    if *deferred { Ok(()) } else { runs::admit(tx, &NewRun::wake(wake.clone(), tx.now)).map(drop) }
}

/// Assigns waiting events to a turn that is starting, and returns them. A heartbeat also ends the deferral of all its
/// agent's events, and admits wakes for those that it cannot take itself.
pub(super) fn take(tx: &Tx, run: &OpenRun, ready_by: Moment) -> Result<Vec<Event>> {
    let heartbeat_agent = run.plan.turn().filter(|turn| turn.is_checklist()).map(|turn| &turn.agent);
    if let Some(agent) = heartbeat_agent {
        tx.execute("UPDATE events SET deferred = FALSE WHERE run IS NULL AND agent = $1 AND deferred", &[agent])?;
    }
    if let Some(key) = run.plan.event_key() {
        tx.execute(
            "UPDATE events SET run = $1 WHERE seq IN
                (SELECT seq FROM events WHERE run IS NULL AND event_key = $2 AND NOT deferred AND not_before <= $4
                 ORDER BY seq LIMIT $3)",
            &[&run.id, &key, &MOST_IN_A_TURN, &ready_by],
        )?;
    }
    heartbeat_agent.map_or(Ok(()), |agent| wake(tx, agent))?;
    taken_by(tx, &run.id)
}

/// Admits one wake for each event key under which the agent has waiting events that are not deferred.
pub(super) fn wake(tx: &Tx, agent: &str) -> Result<()> {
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

pub(super) fn taken_by(tx: &Tx, run: &RunId) -> Result<Vec<Event>> {
    tx.all("SELECT * FROM events WHERE run = $1 ORDER BY seq", &[run], read)
}

/// Requeues an event whose turn has failed. Another turn can take it after `wait`.
pub(super) fn give_back(tx: &Tx, seq: i64, wait: Span) -> Result<()> {
    tx.hint(Worker::Sweeper);
    tx.fenced(
        "UPDATE events SET run = NULL, failed_turns = failed_turns + 1, not_before = $2 WHERE seq = $1",
        &[&seq, &(tx.now + wait)],
    )
}

/// Deletes events that the agent will not handle, and sends their text to the owner.
pub(super) fn hand_over(tx: &Tx, events: &[Event], why: &str) -> Result<()> {
    events.iter().try_for_each(|event| delete(tx, event.seq, false))?;
    event::hand_over(events, why).map_or(Ok(()), |notice| notices::send(tx, &notice))
}

pub(super) fn untaken(tx: &Tx) -> Result<Vec<Event>> {
    tx.all("SELECT * FROM events WHERE run IS NULL ORDER BY seq", &[], read)
}

/// Deletes an event. If it carried a task's result, that result is marked as taken or blocked. If it came from a job,
/// that job's backlog advances.
pub(super) fn delete(tx: &Tx, seq: i64, is_consumed: bool) -> Result<()> {
    let handover = if is_consumed { Handover::Taken } else { Handover::Blocked };
    tx.execute(
        "UPDATE runs SET handover = $2 WHERE id = (SELECT task FROM events WHERE seq = $1)",
        &[&seq, &handover],
    )?;
    let source: String =
        tx.scalar("DELETE FROM events WHERE seq = $1 RETURNING source", &[&seq])?.ok_or(StoreError::Fenced)?;
    event::job_in(&source).map_or(Ok(()), |job| backlog::look_again(tx, job))
}

fn read(row: &Row) -> Result<Event> {
    Ok(Event {
        seq: row.get("seq")?,
        text: row.get("text")?,
        source: row.get("source")?,
        input: row.json("input").ok(),
        is_a_result: row.get::<Option<RunId>>("task")?.is_some(),
        failed_turns: row.get("failed_turns")?,
        created_at: row.get("created_at")?,
    })
}
