//! Registers this gateway in the database and, if the database is shared, keeps its lease renewed.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::problem::Problem,
        gateway::{
            crash_loop::CrashLoop,
            peer::{self, JoinRequest, Peer},
        },
    },
    store::{self, JoinOutcome, Store},
};

const LEASE_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Joins the database's gateways, and returns the time since which slots have been admitted. On a shared store, a
/// background task then renews the lease until the incarnation ends.
pub async fn join(store: &Store, request: &JoinRequest, crash_loop: CrashLoop) -> store::Result<Timestamp> {
    let mut first_seen: Option<Peer> = None;
    loop {
        match (store.join(request.clone(), crash_loop).await?, &first_seen) {
            (JoinOutcome::Accepted(since), _) => {
                store.is_shared().then(|| tokio::spawn(keep_renewed(store.clone(), request.lease)));
                return Ok(since);
            }
            // Another gateway has this name, but its host may have been rebooted. The only way to find out is to wait
            // and see whether its lease expires.
            (JoinOutcome::NameTaken(rival), None) => {
                tracing::warn!(
                    gateway = %rival.name,
                    host = %rival.host,
                    "waiting to see whether gateway {:?} on {} renews its lease",
                    rival.name,
                    rival.host
                );
                first_seen = Some(rival);
            }
            (JoinOutcome::NameTaken(rival), Some(first)) if rival.lease_until == first.lease_until => {
                sleep(LEASE_RETRY_DELAY).await
            }
            (JoinOutcome::NameTaken(Peer { name, host, pid, .. }), _) => {
                let cause = format!("a gateway named {name:?} is running on this database, as process {pid} on {host}");
                return Err(Problem::failed(cause).hint("Give each its own `name` under [gateway].").into());
            }
        }
    }
}

/// Renews the lease periodically, and ends the incarnation if the lease expires.
async fn keep_renewed(store: Store, lease: TimeDelta) {
    let ended = store.incarnation().ended;
    let renewing = async {
        let mut wait = peer::renewal_interval(lease).to_std();
        loop {
            sleep(wait).await;
            let is_renewed = store.renew_lease(lease).await.is_ok();
            wait = if is_renewed { peer::renewal_interval(lease).to_std() } else { LEASE_RETRY_DELAY };
        }
    };
    let running_out = async {
        while let Some(left) = store.incarnation().time_left().filter(|left| !left.is_zero()) {
            sleep(left).await;
        }
    };
    tokio::select! {
        biased;
        () = ended.cancelled() => {}
        () = running_out => ended.cancel(),
        () = renewing => {}
    }
}
