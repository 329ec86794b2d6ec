//! Admits the runs of the jobs with `at = "boot"`, in one commit with the record of the boot that they are for.

use std::sync::Arc;

use crate::{
    calendar::SlotRange,
    config::Config,
    domain::{
        job::{
            JobDefinition,
            boot::{BootDecision, GatewayStart, KnownBoots},
        },
        run::{NewRun, Origin, end::Reason, plan::Plan},
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{
            gateways, jobs, pause, runs,
            settings::Setting,
            skips::{self, SkipCause},
        },
    },
};

/// Beyond this many names, only the boots of live gateways are remembered. Containers may get a new name at each start.
const MAX_KNOWN_BOOTS: usize = 1000;

impl Store {
    /// Admits the runs that are due for the boot of this host. A later start in the same boot writes nothing.
    pub async fn admit_boot_runs(&self, start: GatewayStart, config: Arc<Config>) -> Result<()> {
        if !start.is_first_in_boot(&self.read(known_boots).await?) {
            return Ok(());
        }
        self.write("admit_boot_runs", move |tx: &Tx| {
            let known = known_boots(tx)?;
            let restored_at = pause::active(tx)?.filter(|pause| pause.restored).map(|pause| pause.since);
            let without_slots = "SELECT * FROM jobs WHERE removed_at IS NULL
                                   AND (timing LIKE '__trigger_:_boot_%' OR timing LIKE '__trigger_:_manual_%')";
            let mut jobs: Vec<_> =
                tx.all(without_slots, &[], |row| Ok(jobs::read(row).ok()))?.into_iter().flatten().collect();
            jobs.sort_by(|one, other| one.definition.name.cmp(&other.definition.name));
            for job in &jobs {
                match start.decide(job, &known, restored_at) {
                    BootDecision::Run => admit(tx, &job.definition, &start.gateway, &config)?,
                    BootDecision::Skip(why) => {
                        let (cause, slot) = (SkipCause::missed(why), SlotRange::one(tx.now));
                        skips::record(tx, &job.definition.name, Origin::Boot, cause, slot)?;
                    }
                    BootDecision::NotDue => {}
                }
            }
            record_boot(tx, known, &start)
        })
        .await
    }
}

fn known_boots(tx: &Tx) -> Result<KnownBoots> {
    Ok(Setting::HostBoots.get(tx)?.unwrap_or_default())
}

fn record_boot(tx: &Tx, mut known: KnownBoots, start: &GatewayStart) -> Result<()> {
    if known.len() >= MAX_KNOWN_BOOTS {
        let live = gateways::peers(tx)?;
        known.retain(|name, _| live.iter().any(|peer| peer.name == *name));
    }
    known.insert(start.gateway.clone(), start.boot_id.clone());
    Setting::HostBoots.set(tx, &known).map(drop)
}

/// Queues the job's run on `gateway`. It takes the place of a run for an earlier boot that has not ended.
fn admit(tx: &Tx, job: &JobDefinition, gateway: &str, config: &Config) -> Result<()> {
    let name = &job.name;
    let unfinished =
        "SELECT id FROM runs WHERE job = $1 AND ended_at IS NULL AND origin = 'boot' AND (pin = $2 OR NOT $3)";
    for earlier in tx.column(unfinished, &[name, &gateway, &tx.driver.is_shared()])? {
        cascade::displace_run(tx, &earlier, Reason::Missed)?;
    }
    let plan = Plan { gateway: Some(gateway.to_owned()), ..config.catalog.plan(job) };
    let mut run = NewRun { job: Some(name.clone()), due_at: Some(tx.now), ..NewRun::new(Origin::Boot, plan) };
    if run.plan.turn().is_some() {
        run.not_before = tx.now + config.scheduler.boot_delay;
    }
    skips::end_streak(tx, name)?;
    runs::pin_to(tx, &runs::admit(tx, &run)?, gateway)
}
