//! Finds out when the host booted, and has the jobs with `at = "boot"` admitted once for that boot.

use std::sync::Arc;

use crate::{
    calendar::TimeDelta,
    clock,
    config::Config,
    domain::{gateway::peer::JoinRequest, job::boot::GatewayStart},
    probe,
    process::orphans::BOOT_ID,
    store::{self, Store},
};

/// Admits the runs for this boot of the host, unless an earlier start has. Call this once the config's jobs are stored.
pub async fn admit_boot_runs(store: &Store, config: Arc<Config>, gateway: &JoinRequest) -> store::Result<()> {
    let (boot_id, uptime) = probe::host_boot().unwrap_or_else(|| (BOOT_ID.clone(), clock::uptime()));
    if boot_id.is_empty() {
        tracing::warn!("cannot read /proc/sys/kernel/random/boot_id, so no job with at = \"boot\" runs");
        return Ok(());
    }
    let start = GatewayStart {
        gateway: gateway.name.clone(),
        boot_id,
        booted_at: clock::now() - TimeDelta::from_millis(uptime.as_millis() as i64),
        is_shared: store.is_shared(),
        is_scheduler_on: config.scheduler.enabled,
    };
    store.admit_boot_runs(start, config).await
}
