//! Queues system events, and sends the owner those that no turn has taken in time.

use crate::{
    calendar::Moment,
    domain::{
        base::id::RunId,
        run::{
            NewRun,
            delegation::TAKEN_WITHIN,
            system_event::{LONGEST_WAIT, MOST_IN_A_TURN, NewEvent},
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
    pub async fn queue_event_and_wake(&self, event: NewEvent) -> Result<RunId> {
        self.write("queue_event", move |tx: &Tx| {
            let event = NewEvent { wake: chats::fix_route(tx, &event.wake)?.into_owned(), ..event.clone() };
            system_events::queue(tx, &event)?;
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
                let expired = tx.all(expired, &[&tx.now, &MOST_IN_A_TURN, &is_a_result], system_events::read)?;
                cascade::give_events_to_owner(tx, &expired, &format!("no turn took it within {wait}"))?;
            }
            tx.scalar("SELECT min(expires_at) FROM events WHERE run IS NULL", &[])
        })
        .await
    }
}
