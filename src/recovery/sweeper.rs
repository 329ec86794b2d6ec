//! Sees to what only time brings about: held notices, the daily reminder, stale events, the end of a pause, goals' deadlines, runs with no
//! worker, and old history.

use tokio_util::sync::CancellationToken;

use super::abandoned;
use crate::{
    bus::{Bus, Worker},
    calendar::{Moment, Span},
    clock, config,
    store::{self, Leavings, Store},
};

/// Whatever kept a worker from recording its run gets this long to pass.
const OWNERLESS_FOR: Span = Span::minutes(5);
/// What a boot resumes goes first.
const FIRST_PRUNED_AFTER: Span = Span::from_millis(200);
const PRUNED_EVERY: Span = Span::hours(1);
/// While a job has as many runs as are kept.
const CROWDED_PRUNED_EVERY: Span = Span::minutes(10);

pub struct Sweeper {
    store: Store,
    config: config::Current,
    prune_at: Moment,
}

impl Sweeper {
    pub fn new(store: Store, config: config::Current) -> Self {
        Self { store, config, prune_at: clock::now() + FIRST_PRUNED_AFTER }
    }

    pub async fn work(mut self, bus: &Bus, stop: &CancellationToken) {
        let sweeping = async {
            loop {
                bus.rest(Worker::Sweeper, self.pass().await).await;
            }
        };
        stop.run_until_cancelled(sweeping).await;
    }

    async fn pass(&mut self) -> store::Result<Option<Moment>> {
        let (store, config) = (&self.store, self.config.borrow().clone());
        let (pause, notices, events, goals, reminder) = tokio::try_join!(
            biased;
            store.watch_pause(),
            store.release_notices(),
            store.expire_events(),
            store.expire_goals(),
            store.remind(config),
        )?;
        let ownerless = self.recover_ownerless().await?;
        let now = clock::now();
        if self.prune_at <= now || self.prune_at - now > PRUNED_EVERY {
            self.prune_at = now + self.prune().await?;
        }
        Ok([pause, notices, events, goals, Some(reminder), ownerless, Some(self.prune_at)].into_iter().flatten().min())
    }

    /// Returns when the next of those that are left has waited long enough.
    async fn recover_ownerless(&self) -> store::Result<Option<Moment>> {
        let (runs, now) = (self.store.abandoned_runs(Leavings::Stray).await?, clock::now());
        let (overdue, recent): (_, Vec<_>) =
            runs.into_iter().partition(|run| (now - run.last_seen).abs() >= OWNERLESS_FOR);
        abandoned::end_children(&overdue).await;
        abandoned::recover(&self.store, overdue).await?;
        Ok(recent.iter().map(|run| run.last_seen + OWNERLESS_FOR).min())
    }

    /// It also finds a job that cannot be read long before that falls due. Returns the wait for the next time.
    async fn prune(&self) -> store::Result<Span> {
        while self.store.prune_by_age().await? {}
        let (mut session, mut chat) = (Some(String::new()), Some(String::new()));
        while let Some(after) = session {
            session = self.store.prune_transcripts(after).await?;
        }
        while let Some(after) = chat {
            chat = self.store.prune_chats(after).await?;
        }
        let (mut after, mut wait) = (Some(String::new()), PRUNED_EVERY);
        while let Some(name) = after {
            let patrol = self.store.patrol_jobs(name).await?;
            for job in patrol.crowded {
                while self.store.prune_by_count(job.clone()).await? {}
                wait = CROWDED_PRUNED_EVERY;
            }
            for (job, cause) in patrol.unreadable {
                self.store.set_job_aside(job, cause).await?;
            }
            after = patrol.next;
        }
        Ok(wait)
    }
}
