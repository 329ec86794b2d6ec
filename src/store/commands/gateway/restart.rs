//! Stores the request for a restart, takes over the work that the restart carried over, and reports how it ended.

use crate::{
    bus::Worker,
    domain::{
        base::id::{RunId, WatchId},
        gateway::restart::{RestartOutcome, RestartRecord},
        job::trigger::watch::Watch,
        run::{attempt::Attempt, open_run::OpenRun},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{gateways, restart, settings::Setting, triggers::watches},
    },
};

/// What is stored about each run and each watch that was offered for adoption, in the same order. An entry is `None` if
/// the work is no longer this gateway's to continue.
pub struct Adoptions {
    pub runs: Vec<Option<OpenRun>>,
    pub watches: Vec<Option<Watch>>,
}

impl Store {
    /// Saves a restart record for the next boot of `gateway`. That is the name which the current config gives this
    /// gateway.
    pub async fn save_restart_record(&self, gateway: String, record: RestartRecord) -> Result<()> {
        let gateway = self.is_shared().then_some(gateway);
        self.write("leave_sentinel", move |tx: &Tx| {
            restart::replace_record(tx, gateway.clone(), Some(&record)).map(drop)
        })
        .await
    }

    /// Ends the restart of `gateway`, if one was requested: deletes its record, queues the report and admits the
    /// continuation. All three share one commit, so they happen exactly once.
    pub async fn conclude_restart(&self, gateway: String, outcome: RestartOutcome) -> Result<()> {
        let gateway = self.is_shared().then_some(gateway);
        self.write("take_sentinel", move |tx: &Tx| {
            let Some(record) = restart::replace_record(tx, gateway.clone(), None)? else { return Ok(()) };
            Setting::RestartedAt.set(tx, &tx.now)?;
            let own_name = gateways::own_name(tx)?;
            cascade::apply_effects(tx, &record.conclude(&outcome, env!("CARGO_PKG_VERSION"), own_name, tx.now))
        })
        .await
    }

    /// Makes this gateway the owner of these attempts and watches, so that recovery leaves them alone. It gets only
    /// those whose owner it succeeds: if the lease ran out during the restart, another gateway is recovering them.
    pub async fn adopt(&self, attempts: Vec<(RunId, i64)>, watches: Vec<WatchId>) -> Result<Adoptions> {
        self.write("adopt", move |tx: &Tx| {
            Ok(Adoptions {
                runs: attempts.iter().map(|(run, attempt)| adopt_run(tx, run, *attempt)).collect::<Result<_>>()?,
                watches: watches.iter().map(|id| adopt_watch(tx, id)).collect::<Result<_>>()?,
            })
        })
        .await
    }
}

fn adopt_run(tx: &Tx, run: &RunId, attempt: i64) -> Result<Option<OpenRun>> {
    let is_adopted = tx.execute(
        "UPDATE attempts SET owner = $3, lease_until = $4
         WHERE run = $1 AND number = $2 AND ended_at IS NULL AND (SELECT heir FROM gateways WHERE id = owner) = $3",
        &[run, &attempt, &tx.gateway, &(tx.now + Attempt::LEASE)],
    )?;
    if is_adopted { cascade::load_or_write_off_run(tx, run) } else { Ok(None) }
}

fn adopt_watch(tx: &Tx, id: &WatchId) -> Result<Option<Watch>> {
    let inherited = "SELECT job, anchor, intake FROM watches
                     WHERE id = $1 AND (SELECT heir FROM gateways WHERE gateways.id = owner) = $2";
    let Some(watch) = tx.first(inherited, &[id, &tx.gateway], watches::read)?.flatten() else { return Ok(None) };
    tx.fenced("UPDATE watches SET owner = $2 WHERE id = $1", &[id, &tx.gateway])?;
    let keep_assignment = "UPDATE duties SET holder = $3 WHERE kind = $1 AND name = $2";
    tx.execute(keep_assignment, &[&Worker::Watchers.as_str(), &watch.job, &tx.gateway])?;
    Ok(Some(watch))
}
