//! Waits for the work that a restart cannot carry over, while the gateway goes on serving.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::check::{self, Question};
use crate::{
    bus::Bus,
    config::Config,
    domain::{base::problem::Problem, gateway::phase::Phase},
    store::Store,
    tools::McpServers,
};

/// A send that began just before the deadline still gets this long.
const MIN_TIME_FOR_SENDS: Duration = Duration::from_secs(2);

/// Returns when the workers can be stopped, or at about `deadline`. An error means that the restart has to be given up.
pub async fn settle(
    store: Store,
    bus: Bus,
    config: Arc<Config>,
    question: Question,
    deadline: Instant,
) -> Result<(), Problem> {
    if timeout_at(deadline, bus.wait_for_in_flight()).await.is_ok() {
        // Every turn is parked or in a command, so none needs a server. One that is slow to end delays nothing here.
        McpServers::terminate_all(&config).await;
    } else {
        tracing::warn!("the drain's time is up: the restart interrupts the calls that are still in flight");
    }
    bus.set_phase(Phase::RestartImminent);
    timeout_at(deadline.max(Instant::now() + MIN_TIME_FOR_SENDS), bus.wait_for_sends()).await.ok();
    // The new binary, the config or the gateway's incarnation may have changed during the wait.
    check::ask(&config, &Question { gateway: store.incarnation().id, ..question }).await?;
    // Results that are waiting to be stored exist only in this process.
    match store.unavailable_reason() {
        Some(cause) => Err(Problem::failed(format!("the store takes no writes: {cause}"))),
        None => Ok(()),
    }
}
