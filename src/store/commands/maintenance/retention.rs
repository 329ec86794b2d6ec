//! Deletes history that is too old, apart from runs and their output. Each transaction deletes one batch, so that no
//! job waits long behind it.

use crate::{
    bus::Worker,
    calendar::Timestamp,
    domain::{
        base::session_key::SessionKey,
        gateway::retention::{LONG_RETENTION, RememberedRetention, Retention, RetentionConfig},
        job::{REMOVAL_GRACE_PERIOD, trigger::event::EVENT_KEY_RETENTION},
        message::{notice::FaultKey, route::Route},
    },
    store::{
        Result, Store, cascade,
        db::tx::{Row, Tx},
        tables::{
            faults, sessions,
            settings::{self, Setting},
            steps, transcripts,
        },
    },
};

/// How many rows one pruning statement deletes, so that other writes do not wait long behind it.
pub const ROWS_PER_BATCH: usize = 500;
/// How many turns one transaction rewrites. Each may have megabytes.
const TURNS_PER_BATCH: usize = 20;

impl Store {
    pub async fn retention(&self) -> Result<Retention> {
        self.read(settings::retention).await
    }

    /// Deletes the old messages whose runs are gone. A run's delivery status is derived from its messages, so they are
    /// kept as long as the run is. An open goal's question is kept, so that a reply can still find it. The search
    /// passes each of those once, and holds up no write.
    pub async fn prune_old_messages(&self, limits: Retention) -> Result<()> {
        let mut from = Timestamp::from_millis(i64::MIN);
        loop {
            let find = move |tx: &Tx| {
                tx.all(
                    "SELECT seq, queued_at FROM messages WHERE queued_at >= $1 AND queued_at < $2
                        AND status NOT IN ('pending', 'sending')
                        AND NOT EXISTS (SELECT 1 FROM goals WHERE id = asking_goal AND ended_at IS NULL)
                       AND NOT EXISTS (SELECT 1 FROM runs WHERE id = messages.run) ORDER BY queued_at LIMIT $3",
                    &[&from, &(tx.now - limits.long_age()), &ROWS_PER_BATCH],
                    |row: &Row| Ok((row.get::<i64>("seq")?, row.get::<Timestamp>("queued_at")?)),
                )
            };
            let old = self.read(find).await?;
            let Some(&(_, last)) = old.last() else { return Ok(()) };
            let delete = move |tx: &Tx| {
                if !may_prune(tx, limits)? {
                    return Ok(false);
                }
                // A message that has been retried since it was found has a new `queued_at`.
                for (seq, queued_at) in &old {
                    tx.execute("DELETE FROM messages WHERE seq = $1 AND queued_at = $2", &[seq, queued_at])?;
                }
                Ok(true)
            };
            if !self.write("prune", delete).await? {
                return Ok(());
            }
            from = last;
        }
    }

    /// Deletes one batch of each other kind of row that is past its retention period. Returns whether there may be more
    /// to delete.
    pub async fn prune_by_age(&self) -> Result<bool> {
        self.write("prune", |tx: &Tx| {
            if is_pruning_on_hold(tx)? {
                return Ok(false);
            }
            let limits = settings::retention(tx)?;
            let (history_cutoff, cutoff) = (tx.now - limits.long_age(), tx.now - LONG_RETENTION);
            let mut has_more = tx.execute(
                "DELETE FROM job_changes WHERE seq IN (SELECT seq FROM job_changes WHERE at < $1 LIMIT $2)",
                &[&history_cutoff, &ROWS_PER_BATCH],
            )?;
            has_more |= transcripts::delete_summarised(tx, tx.now - limits.transcript_age, ROWS_PER_BATCH)?;
            has_more |= transcripts::condense_summarised(tx, cutoff, TURNS_PER_BATCH)?;
            // The keys of mail from after `read_until` are kept however old they are, since it may be listed again.
            has_more |= tx.execute(
                "DELETE FROM event_keys WHERE at < $1 AND (job, key) IN (SELECT job, key FROM event_keys WHERE at < $1
                    AND NOT EXISTS (SELECT 1 FROM jobs WHERE name = job AND read_until <= at) LIMIT $2)",
                &[&(tx.now - EVENT_KEY_RETENTION), &ROWS_PER_BATCH],
            )?;
            has_more |= steps::prune_preambles(tx, ROWS_PER_BATCH)?;
            has_more |= delete_one_old_goal(tx, history_cutoff)?;
            let first_day = (tx.now - limits.spend_age()).utc().date_naive().to_string();
            tx.execute("DELETE FROM spend WHERE day < $1", &[&first_day])?;
            tx.execute("DELETE FROM budget_notices WHERE day < $1", &[&first_day])?;
            // A chat service redelivers a message for days at most, but a chat's history can be read further back, so
            // the ids of handled messages are kept for a long time.
            tx.execute("DELETE FROM heard WHERE at < $1", &[&cutoff])?;
            tx.execute("DELETE FROM leftovers WHERE at < $1", &[&cutoff])?;
            withdraw_abandoned_backlogs(tx)?;
            let gone = "SELECT name FROM jobs WHERE removed_at < $1 UNION ALL SELECT name FROM jobs
                        WHERE source = 'agent' AND disabled || '' IN ('done', 'failed', 'skipped') AND anchor < $1
                          AND NOT EXISTS (SELECT 1 FROM runs WHERE job = name AND ended_at + 0 >= $1) AND NOT keep";
            for name in tx.column::<String>(gone, &[&cutoff])? {
                cascade::delete_job(tx, &name)?;
            }
            if !has_more {
                delete_unused_route_faults(tx)?;
            }
            Ok(has_more)
        })
        .await
    }
}

/// Stores the `[retention]` table of a config that is being applied.
pub fn sync_with_config(tx: &Tx, declared: RetentionConfig) -> Result<()> {
    let remembered: RememberedRetention = Setting::Retention.get(tx)?.unwrap_or_default();
    if Setting::Retention.set(tx, &remembered.with(declared, tx.now))? {
        tx.wake(Worker::Sweeper);
    }
    Ok(())
}

/// Returns whether rows that were chosen by `limits` may still be deleted. A reload may have changed the limits since.
pub fn may_prune(tx: &Tx, limits: Retention) -> Result<bool> {
    Ok(!is_pruning_on_hold(tx)? && settings::retention(tx)? == limits)
}

/// Returns whether pruning is suspended, as it is for a while after the clock jumps far forward.
pub fn is_pruning_on_hold(tx: &Tx) -> Result<bool> {
    Ok(Setting::NoPruningBefore.get::<Timestamp>(tx)?.is_some_and(|at| tx.now < at))
}

pub fn has_messages(tx: &Tx, route: &Route) -> Result<bool> {
    Ok(tx.scalar::<i64>("SELECT seq FROM messages WHERE route = $1 ORDER BY seq DESC LIMIT 1", &[route])?.is_some())
}

/// Deletes the fault state of routes that have no messages left. Each chat thread is a route of its own, so these rows
/// would otherwise grow without limit.
fn delete_unused_route_faults(tx: &Tx) -> Result<()> {
    for stored_key in tx.column::<String>("SELECT cause FROM faults WHERE release_at IS NULL", &[])? {
        let Ok(route) = stored_key.rsplit(' ').next().unwrap_or_default().parse::<Route>();
        let route_keys = [FaultKey::RouteStuck, FaultKey::SendFailed, FaultKey::SendUnknown, FaultKey::NoticeLost]
            .map(|kind| kind(route.clone()));
        if let Some(key) = route_keys.iter().find(|key| key.to_string() == stored_key)
            && !has_messages(tx, &route)?
        {
            faults::delete(tx, key)?;
        }
    }
    Ok(())
}

/// Deletes one goal that ended before `ended_before` and has no runs left, with its events and evidence. A session that
/// was created for the goal is deleted too, unless it has had a turn since that time. Returns whether a goal was
/// deleted.
fn delete_one_old_goal(tx: &Tx, ended_before: Timestamp) -> Result<bool> {
    let old = "SELECT id FROM goals WHERE ended_at < $1 AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.goal = goals.id)";
    let Some(id) = tx.scalar::<String>(old, &[&ended_before])? else { return Ok(false) };
    let session: Option<SessionKey> = tx.scalar("DELETE FROM goals WHERE id = $1 RETURNING session", &[&id])?;
    let is_in_use = "SELECT 1 FROM turns WHERE session = $1 AND created_at >= $2";
    if let Some(session) = session.filter(|session| session.parts().1 == id)
        && tx.scalar::<i64>(is_in_use, &[&session, &ended_before])?.is_none()
    {
        sessions::delete_history(tx, &session)?;
    }
    Ok(true)
}

/// Withdraws the backlogs of the jobs that were removed from the config and did not return within the grace period.
fn withdraw_abandoned_backlogs(tx: &Tx) -> Result<()> {
    let gone = "SELECT name FROM jobs WHERE fed_by IS NOT NULL AND removed_at < $1
                  AND EXISTS (SELECT 1 FROM backlog WHERE job = name)";
    tx.column::<String>(gone, &[&(tx.now - REMOVAL_GRACE_PERIOD)])?
        .iter()
        .try_for_each(|job| cascade::withdraw_backlog(tx, job))
}
