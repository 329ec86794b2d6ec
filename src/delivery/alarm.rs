//! Reports faults of the store to the owner. If the store is unwritable or damaged, the notice is sent directly. This
//! is the only kind of notice that is not stored before it is sent.

use std::{future::pending, time::Duration};

use tokio::time::sleep;

use super::deliver;
use crate::{
    clock,
    config::{self, Config},
    domain::{
        base::backoff::{self, RETRY_BACKOFF},
        gateway::store_fault::{StoreFault, StoreFaultKind},
        message::{
            notice::{Audience, FaultState, Notice},
            route::Route,
            sending::{SendAttempt, SendOutcome},
        },
    },
    store::Store,
};

const WRITE_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a database server may be down before the owner is alerted, so that an ordinary restart wakes nobody.
const SERVER_RESTART_GRACE: Duration = Duration::from_secs(15);

/// Alerts the owner whenever the store stops accepting writes, and reports the outage once it is over. Never returns.
pub async fn report_write_outages(store: &Store, config: &config::CurrentConfig, name: &str) {
    let mut write_errors = store.write_fault();
    let mut fault = FaultState::default();
    let stops_work = |fault: &Option<StoreFault>| fault.as_ref().is_some_and(StoreFault::stops_work);
    while let Ok(Some(cause)) = write_errors.wait_for(stops_work).await.map(|cause| cause.clone()) {
        let (config, since, remedy) = (config.borrow().clone(), clock::now(), cause.remedy());
        let (subject, place, there) = match &config.database {
            Some(database) => (format!("Gateway \"{name}\""), database.to_string(), " there"),
            None => ("Tend".to_owned(), config.paths.state.display().to_string(), ""),
        };
        let what = format!("{subject} cannot write to its store in {place} ({cause})");
        tracing::error!(error = %cause, "{what}; no work starts until it can. {remedy}");
        let text = format!("{what}. No work starts{there} until it can.\n{remedy}");
        let (mut alarm, mut owner_knows) = (None, false);
        let alerting = async {
            if store.is_shared() {
                sleep(SERVER_RESTART_GRACE).await;
            }
            alarm = fault.record_failure(Notice::new(Audience::Owner, text), since);
            // Repeats are rate-limited like any notice: an alarm soon after the last one is delayed, but not dropped.
            while alarm.is_none() {
                sleep(WRITE_PROBE_INTERVAL).await;
                alarm = fault.release_held(clock::now());
            }
            send_directly_to_owner(&config, alarm.as_ref(), &mut owner_knows).await;
        };
        tokio::select! {
            biased;
            () = wait_until_writable(store) => {}
            () = alerting => {}
        }
        let lasted = (clock::now() - since).rounded();
        tracing::info!("the store takes writes again, after {lasted}");
        if alarm.is_some() {
            let audience = if owner_knows { Audience::Route(Route::inbox()) } else { Audience::Owner };
            let text = format!(
                "For {lasted} from {since}, {subject} could not write to its store ({cause}). Work has gone on since."
            );
            store.send_notice(Notice::new(audience, text)).await.ok();
        }
    }
    pending().await
}

/// Reports faults of the database file that do not stop all work, such as damage. Never returns.
pub async fn report_file_faults(store: &Store, config: &config::CurrentConfig) {
    let mut faults = store.file_fault();
    faults.mark_changed();
    while faults.changed().await.is_ok() {
        let Some(fault) = faults.borrow_and_update().clone() else { continue };
        let config = config.borrow().clone();
        let is_damage = fault.kind == StoreFaultKind::Damaged;
        let consequence =
            if is_damage { "Work that needs the damaged part cannot go on." } else { "It will fill the disk." };
        let text = format!("Tend's store in {} needs you: {fault}. {consequence}", config.paths.state.display());
        tracing::error!(error = %fault, "{text} {}", fault.remedy());
        let text = format!("{text}\n{}", fault.remedy());
        if is_damage {
            // The outbox may be the damaged part, so the notice is also sent directly. Damage is permanent, so no
            // recovery notice follows.
            let notice = Notice::new(Audience::Route(Route::inbox()), text);
            let mut owner_knows = false;
            let _ = tokio::join!(
                store.send_notice(notice.clone()),
                send_directly_to_owner(&config, Some(&notice), &mut owner_knows)
            );
        } else {
            store.send_notice(Notice::new(Audience::Owner, text)).await.ok();
        }
    }
    pending().await
}

async fn wait_until_writable(store: &Store) {
    loop {
        sleep(WRITE_PROBE_INTERVAL).await;
        if store.try_writing().await.is_ok() {
            return;
        }
    }
}

/// Sends `alarm` directly, trying the owner's routes in turn until one may have received it. Never returns.
async fn send_directly_to_owner(config: &Config, alarm: Option<&Notice>, owner_knows: &mut bool) {
    let owner = &config.catalog.routes.owner;
    let routes: Vec<_> = [&owner.route].into_iter().chain(&owner.fallback).filter(|route| !route.is_inbox()).collect();
    let sends: Vec<_> = alarm
        .iter()
        .flat_map(|alarm| routes.iter().map(|&route| SendAttempt::unrecorded(route, &alarm.text)))
        .collect();
    for (send, failures) in sends.iter().cycle().zip(0..) {
        *owner_knows = true;
        match deliver(config, send).await {
            SendOutcome::Delivered { .. } | SendOutcome::Unknown { .. } => break,
            SendOutcome::NotSent { .. } | SendOutcome::Rejected { .. } => *owner_knows = false,
        }
        sleep(backoff::nth(&RETRY_BACKOFF, failures).to_std()).await;
    }
    pending().await
}
