//! Gathers the facts for the list of troubles, which are the problems that need a person's attention.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    channels, gateways,
    overview::{self, Overview},
};
use crate::{
    calendar::Day,
    config::Config,
    domain::{
        budget::limits::BudgetUsage,
        gateway::{retention::LOST_RUN_RETENTION, store_fault::StoreFault},
        message::notice::{Audience, FaultKey},
        trouble::{Facts, FailingJob, StuckGoal},
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{faults, jobs, spend, triggers::expectations},
    },
};

/// Limits the blocked results that are listed as troubles to the newest ones, to keep the list bounded.
const MAX_BLOCKED_RESULTS: usize = 100;

impl Store {
    /// Returns the overview and the facts about troubles, both from one snapshot. Without a config, the facts that
    /// depend on it are left out.
    pub async fn trouble_facts(&self, config: Option<Arc<Config>>) -> Result<(Overview, Facts)> {
        let read = self.read(move |tx: &Tx| {
            let overview = overview::read_overview(tx)?;
            gather_facts(tx, &overview, config.as_deref(), &[]).map(|facts| (overview, facts))
        });
        let (overview, facts) = read.await?;
        // The faults are taken afterwards, because this very read may be the one that finds a file deleted.
        Ok((overview, Facts { store_faults: self.faults(), ..facts }))
    }
}

/// Gathers the facts from which the list of troubles is built. Without a config, the facts that depend on it are left
/// out.
pub fn gather_facts(tx: &Tx, overview: &Overview, config: Option<&Config>, faults: &[StoreFault]) -> Result<Facts> {
    let Overview { jobs, runs, messages, lost_runs, .. } = overview;
    let cluster = gateways::cluster_with_awaited(tx)?;
    // A gateway that has left will never clear the faults of its config or its pools, so stale faults are filtered out.
    let is_running = |name: &str| name.is_empty() || cluster.gateways.iter().any(|peer| peer.name == name);
    let config_errors = faults::failing_details(tx, FaultKey::Config)?.into_iter().filter(|(name, _)| is_running(name));
    let full_pools = faults::failing_details(tx, FaultKey::Pool)?.into_iter().filter(|_| runs.queued > 0);
    let blocked = "SELECT id FROM runs WHERE handover = 'blocked' AND status || '' = 'succeeded' AND goal IS NULL
                   ORDER BY seq DESC LIMIT $1";
    let stuck_goals = overview.stuck_goals.iter().map(|view| StuckGoal {
        id: view.goal.id.clone(),
        reason: view.execution.reason.clone(),
        remedy: view.suggested_command(),
    });
    let failing_jobs = overview.failing_jobs.iter().map(|name| failing_job(tx, name, config));
    Ok(Facts {
        store_faults: faults.to_vec(),
        config_errors: config_errors.map(|(_, error)| error).collect(),
        safe_mode_since: overview.safe_mode_since,
        pause: overview.pause.clone(),
        is_scheduler_off: config.is_some_and(|config| !config.scheduler.enabled),
        full_pools: full_pools.map(|(_, description)| description).collect(),
        approvals: overview.approvals,
        lost_runs: lost_runs.iter().map(|run| (run.id.clone(), run.label().to_owned())).collect(),
        more_lost_runs: more_lost_runs(tx, lost_runs.len())?,
        blocked_results: tx.column(blocked, &[&MAX_BLOCKED_RESULTS])?,
        unknown_messages: messages.unknown,
        failed_messages: messages.failed,
        stuck_goals: stuck_goals.collect(),
        stuck_sessions: tx.column("SELECT session FROM tombstones", &[])?,
        failing_jobs: failing_jobs.collect::<Result<_>>()?,
        failing_wakes: still_configured(
            &faults::failing_names(tx, FaultKey::Wakes)?,
            config.map(|config| &config.agents),
        ),
        imported_jobs: jobs.imported,
        failing_models: still_configured(&overview.failing_models, config.map(|config| &config.models)),
        failing_servers: still_configured(&overview.failing_servers, config.map(|config| &config.mcp)),
        signed_out_servers: still_configured(
            &faults::failing_names(tx, FaultKey::SignIn)?,
            config.map(|config| &config.mcp),
        ),
        degraded_channels: config.map_or(Ok(Vec::new()), |config| degraded_channels(tx, config))?,
        used_up_budgets: config.map_or(Ok(Vec::new()), |config| used_up_budgets(tx, config))?,
        cluster,
    })
}

/// Returns the `names` that are still in the config, or all of them if there is no config. A run that began before a
/// reload can report the failure of something that the reload removed.
fn still_configured<T>(names: &[String], configured: Option<&BTreeMap<String, T>>) -> Vec<String> {
    names.iter().filter(|name| configured.is_none_or(|all| all.contains_key(*name))).cloned().collect()
}

/// Counts the unresolved lost runs by job or origin, leaving out the newest `shown`, which are listed individually.
fn more_lost_runs(tx: &Tx, shown: usize) -> Result<Vec<(String, i64)>> {
    tx.all(
        "SELECT coalesce(job, origin) AS label, count(*) AS lost FROM unresolved_runs WHERE coalesce(fades_from, $2) >= $2
           AND seq NOT IN (SELECT seq FROM unresolved_runs WHERE coalesce(fades_from, $2) >= $2 ORDER BY seq DESC LIMIT $1)
         GROUP BY 1 ORDER BY 1",
        &[&shown, &(tx.now - LOST_RUN_RETENTION)],
        |row| Ok((row.get("label")?, row.get("lost")?)),
    )
}

fn failing_job(tx: &Tx, name: &str, config: Option<&Config>) -> Result<FailingJob> {
    let plan = jobs::find_readable(tx, name)?.zip(config).map(|(job, config)| config.catalog.plan(&job.definition));
    Ok(FailingJob {
        name: name.to_owned(),
        disabled: tx.scalar("SELECT disabled FROM jobs WHERE name = $1", &[&name])?,
        is_silent: expectations::find(tx, name)?.is_some_and(|state| state.is_silent),
        audience: plan.map_or(Audience::Owner, |plan| Audience::or_inbox(plan.alert.as_ref())),
    })
}

/// Returns the name and the error of each configured channel that has an error.
fn degraded_channels(tx: &Tx, config: &Config) -> Result<Vec<(String, String)>> {
    let mut degraded = Vec::new();
    for (name, channel) in &config.channels {
        let error = channels::state(tx, name)?.error(channel.listen_policy.is_some());
        degraded.extend(error.map(|error| (name.clone(), error)));
    }
    Ok(degraded)
}

fn used_up_budgets(tx: &Tx, config: &Config) -> Result<Vec<BudgetUsage>> {
    let today = Day::of(tx.now, &config.catalog.zone).date.to_string();
    let usages = config.budgets.iter().map(|budget| spend::budget_usage(tx, budget, &today));
    Ok(usages.collect::<Result<Vec<_>>>()?.into_iter().filter(BudgetUsage::is_used_up).collect())
}
