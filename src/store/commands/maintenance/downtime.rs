//! Notifies the owner of a long period in which no gateway wrote anything.

use crate::{
    calendar::Timestamp,
    config::zones,
    domain::gateway::downtime::{self, MAX_JOBS_NAMED},
    store::{
        Result,
        db::tx::Tx,
        tables::{jobs, outbox, settings::Setting},
    },
};

/// Notifies the owner of the downtime since the last write at `since`, and of the slots that were missed. This must run
/// before those slots are admitted.
pub fn report(tx: &Tx, since: Timestamp) -> Result<()> {
    let due = "SELECT * FROM jobs WHERE next_at <= $1 AND removed_at IS NULL ORDER BY next_at LIMIT $2";
    let due = tx.all(due, &[&tx.now, &MAX_JOBS_NAMED], |row| Ok(jobs::read(row).ok()))?;
    let mut missed = Vec::new();
    for job in due.iter().flatten() {
        let (Some(cursor), Ok(schedule)) = (job.next_at, job.schedule(zones::find)) else { continue };
        let active = schedule.split_by_active_hours(cursor, tx.now).into_iter().filter(|(is_active, _)| *is_active);
        let slots: i64 = active.map(|(_, slots)| slots.count).sum();
        missed.extend((slots > 0).then(|| (job.definition.name.clone(), slots)));
    }
    let all = tx.scalar::<i64>("SELECT count(*) FROM jobs WHERE next_at <= $1 AND removed_at IS NULL", &[&tx.now])?;
    Setting::DowntimeEnd.set(tx, &tx.now)?;
    outbox::notify(tx, &downtime::notice(since, tx.now, &missed, all.unwrap_or_default() - due.len() as i64))
}

/// Returns whether a downtime notice has covered this missed slot, in which case its job needs no separate notice.
pub fn has_reported(tx: &Tx, slot: Timestamp) -> Result<bool> {
    Ok(Setting::DowntimeEnd.get::<Timestamp>(tx)?.is_some_and(|end| slot <= end && end <= tx.now))
}
