//! Queues system events, and sends the owner those that no turn has taken in time.

use crate::{
    calendar::Timestamp,
    domain::{
        base::id::RunId,
        run::{
            NewRun,
            delegation::RESULT_PICKUP_TIMEOUT,
            system_event::{EVENT_TIMEOUT, MAX_EVENTS_PER_TURN, NewSystemEvent},
        },
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{chats, pause, runs, system_events},
    },
};

impl Store {
    /// Queues a system event, and returns the id of the wake that will take it.
    pub async fn queue_event_and_wake(&self, event: NewSystemEvent) -> Result<RunId> {
        self.write("queue_event", move |tx: &Tx| {
            let event =
                NewSystemEvent { wake: chats::resolve_last_route(tx, &event.wake)?.into_owned(), ..event.clone() };
            system_events::queue(tx, &event)?;
            runs::admit(tx, &NewRun::wake(event.wake, tx.now))
        })
        .await
    }

    /// Forwards the events that have waited too long to the owner, and returns when the next event expires. Nothing
    /// expires during a pause.
    pub async fn expire_events(&self) -> Result<Option<Timestamp>> {
        self.write("expire_events", |tx: &Tx| {
            if pause::active_after_lifting_expired(tx)?.is_some() {
                return Ok(None);
            }
            // A task's result does not expire while its session is busy.
            tx.execute(
                "UPDATE events SET expires_at = $1 + $2 WHERE run IS NULL AND task IS NOT NULL AND expires_at <= $1
                   AND EXISTS (SELECT 1 FROM runs JOIN lane_holders ON lane_holders.session = requester WHERE runs.id = task)",
                &[&tx.now, &RESULT_PICKUP_TIMEOUT.millis()],
            )?;
            for (is_result, wait) in [(false, EVENT_TIMEOUT), (true, RESULT_PICKUP_TIMEOUT)] {
                let expired = "SELECT * FROM events WHERE run IS NULL AND expires_at <= $1 AND (task IS NOT NULL) = $3
                               ORDER BY seq LIMIT $2";
                let expired = tx.all(expired, &[&tx.now, &MAX_EVENTS_PER_TURN, &is_result], system_events::read)?;
                cascade::give_events_to_owner(tx, &expired, &format!("no turn took it within {wait}"))?;
            }
            tx.scalar("SELECT min(expires_at) FROM events WHERE run IS NULL", &[])
        })
        .await
    }
}
