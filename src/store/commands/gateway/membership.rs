//! Joins a gateway to the database, renews its lease, and takes over from dead peers.
//!
//! A gateway counts as live until it has a successor. The successor recovers its runs, sends and watches, and then
//! deletes its row.

use std::sync::Arc;

use super::{orphans, troubles};
use crate::{
    bus::{Change, Worker},
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::{
        base::id::GatewayId,
        gateway::{
            crash_loop::CrashLoop,
            downtime::{ALWAYS_REPORTED_AFTER, REPORTED_AFTER_CRASH},
            peer::{self, JoinRequest, Peer, PeerState},
        },
        job::trigger::expect::state::Downtime,
    },
    store::{
        Result, Store, StoreError, cascade,
        commands::maintenance::downtime,
        db::{incarnation::Incarnation, postgres::format, tx::Tx},
        tables::{boots, gateways, settings::Setting, triggers::expectations},
    },
};

/// How long a test message that `doctor` sends without a gateway may stay in `sending` before it is recovered.
const TEST_SEND_TIMEOUT: TimeDelta = TimeDelta::minutes(2);

/// The outcome of an attempt to join the cluster.
pub enum JoinOutcome {
    /// The gateway has joined. It or its peers have been admitting slots since this time.
    Accepted(Timestamp),
    /// The gateway was refused, because this peer uses its name on another host or in another state folder.
    NameTaken(Peer),
}

impl Store {
    /// Begins a new incarnation with a new id, which then has to join.
    pub fn begin_incarnation(&self) {
        let last = self.current_incarnation.send_replace(Incarnation::new());
        // An incarnation that never held a lease is not cancelled, because its requests cannot have become unsafe.
        if last.lease_deadline.is_some() {
            last.ended.cancel();
        }
    }

    /// Registers this gateway, and makes it the successor of the earlier gateways of its state folder. The lock on that
    /// folder proves that they are dead, whatever their leases say.
    pub async fn join(&self, request: JoinRequest, crash_loop: CrashLoop) -> Result<JoinOutcome> {
        let lease = request.lease;
        let requested_at = clock::uptime();
        let joined = self.write("join", move |tx: &Tx| join(tx, &request, crash_loop)).await?;
        if self.is_shared() && matches!(joined, JoinOutcome::Accepted(_)) {
            self.current_incarnation.send_modify(|incarnation| {
                incarnation.lease_deadline = Some(requested_at + peer::usable_lease_time(lease))
            });
        }
        Ok(joined)
    }

    /// Extends this gateway's lease. Ends the incarnation if the gateway has stopped or already has a successor.
    pub async fn renew_lease(&self, lease: TimeDelta) -> Result<()> {
        let Incarnation { id, ended, .. } = self.incarnation();
        let requested_at = clock::uptime();
        let renew = move |tx: &Tx| {
            let until = tx.driver.lease_clock()?.map(|now| now + lease);
            let renew = "UPDATE gateways SET lease_until = $2 WHERE id = $1 AND heir IS NULL AND state <> 'stopped'";
            tx.fenced(renew, &[&tx.gateway, &until])
        };
        let renewed = self.submit(&self.lease_queue, "renew_lease", Arc::new(renew)).await;
        match &renewed {
            Ok(()) => self.current_incarnation.send_modify(|incarnation| {
                incarnation.lease_deadline = if incarnation.id == id {
                    Some(requested_at + peer::usable_lease_time(lease))
                } else {
                    incarnation.lease_deadline
                };
            }),
            Err(StoreError::Fenced) => ended.cancel(),
            Err(StoreError::Unavailable(fault)) => self.record_write_fault(fault.clone()),
            Err(_) => {}
        }
        renewed
    }

    pub async fn record_gateway_state(&self, state: PeerState) -> Result<()> {
        self.write("note_state", move |tx: &Tx| {
            tx.publish(Change::Gateway);
            tx.execute("UPDATE gateways SET state = $2 WHERE id = $1", &[&tx.gateway, &state]).map(drop)
        })
        .await
    }

    /// Makes this gateway the successor of each peer that has stopped or whose lease has expired. Returns whether there
    /// is anything to recover. That includes a send that `doctor` began without a gateway and never finished.
    pub async fn claim_dead_peers(&self) -> Result<bool> {
        self.write("inherit", |tx: &Tx| {
            take_over_dead_peers(tx, tx.driver.lease_clock()?)?;
            let left = "SELECT 1 FROM gateways WHERE heir = $1
                        UNION ALL SELECT 1 FROM messages WHERE status = 'sending' AND created_at < $2
                                                           AND sender NOT IN (SELECT id FROM gateways)";
            Ok(tx.scalar::<i64>(left, &[&tx.gateway, &(tx.now - TEST_SEND_TIMEOUT)])?.is_some())
        })
        .await
    }

    /// Deletes the gateways whose successor this one is, which frees their assignments. Call this only after all their
    /// work has been recovered.
    pub async fn delete_recovered_peers(&self) -> Result<()> {
        self.write("bury", |tx: &Tx| {
            [Worker::Listeners, Worker::Watchers].into_iter().for_each(|worker| tx.wake(worker));
            tx.execute("DELETE FROM gateways WHERE heir = $1", &[&tx.gateway]).map(drop)
        })
        .await
    }
}

fn join(tx: &Tx, request: &JoinRequest, crash_loop: CrashLoop) -> Result<JoinOutcome> {
    let JoinRequest { name, host, instance_key, pid, folder, started_at, admits_from, lease, predecessor } = request;
    let now = tx.driver.lease_clock()?;
    if tx.driver.is_shared() {
        // A newer gateway may have migrated the database while this one was without a lease.
        format::require_current_in(tx)?;
    }
    let earlier = "SELECT id, state <> 'stopped' AND (pid, started_at) <> ($3, $4) AS has_crashed
                   FROM gateways WHERE heir IS NULL AND (seat = $1 OR $2)";
    let earlier = tx.all(earlier, &[instance_key, &now.is_none(), pid, started_at], |row| {
        Ok((row.get::<GatewayId>("id")?, row.get::<bool>("has_crashed")?))
    })?;
    let is_rival =
        |peer: &Peer| peer.name == *name && peer.lease_until > now && earlier.iter().all(|(id, _)| *id != peer.id);
    if let Some(rival) = gateways::peers(tx)?.into_iter().find(is_rival) {
        return Ok(JoinOutcome::NameTaken(rival));
    }
    // A restart leaves no gap in which slots were missed.
    let handed_over_since: Option<Timestamp> =
        tx.scalar("SELECT since FROM live_gateways WHERE id = $1", &[predecessor])?;
    if handed_over_since.is_none() {
        // This holds even if other gateways were running, because a caller may know only this one's address.
        let from = Setting::Clock.get(tx)?.unwrap_or(tx.now);
        expectations::record_downtime(tx, Downtime { from, until: tx.now })?;
    }
    earlier.iter().try_for_each(|(id, _)| set_successor(tx, id))?;
    take_over_dead_peers(tx, now)?;
    if earlier.iter().any(|(id, has_crashed)| *has_crashed && Some(id) != predecessor.as_ref()) {
        boots::record_unclean_boot(tx, Some(name).filter(|_| tx.driver.is_shared()), crash_loop)?;
        // Only a shorter gap is reported here, because every write checks for a longer one.
        let is_reported_here =
            |seen: &Timestamp| (REPORTED_AFTER_CRASH..ALWAYS_REPORTED_AFTER).contains(&(tx.now - *seen));
        Setting::Clock.get(tx)?.filter(is_reported_here).map_or(Ok(()), |seen| downtime::report(tx, seen))?;
    }
    let since = tx.scalar("SELECT min(since) FROM live_gateways WHERE state = 'ready'", &[])?;
    let since = since.or(handed_over_since).unwrap_or(*admits_from);
    tx.fenced(
        "INSERT INTO gateways (id, name, host, seat, pid, version, started_at, since, lease_until, folder, state)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'ready')",
        &[
            &tx.gateway,
            name,
            host,
            instance_key,
            pid,
            &env!("CARGO_PKG_VERSION"),
            started_at,
            &since,
            &now.map(|now| now + *lease),
            folder,
        ],
    )?;
    tx.publish(Change::Gateway);
    cascade::apply_effects(tx, [&peer::clear_gateway_fault(name)])?;
    // A process boots only with a valid config, so its first incarnation clears the config error. Later incarnations
    // prove nothing about the file.
    if request.is_first_incarnation() {
        troubles::report_config_error(tx, None)?;
    }
    Ok(JoinOutcome::Accepted(since))
}

/// Makes this gateway the successor of each stopped or expired peer. A locked row is skipped, because its lease is
/// being renewed.
fn take_over_dead_peers(tx: &Tx, now: Option<Timestamp>) -> Result<()> {
    let dead = "SELECT * FROM gateways WHERE heir IS NULL AND id <> $1 AND (state = 'stopped' OR lease_until < $2)
                FOR UPDATE SKIP LOCKED";
    for dead in tx.all(dead, &[&tx.gateway, &now], gateways::read)? {
        set_successor(tx, &dead.id)?;
        orphans::record_orphans(tx, &dead.id)?;
        if dead.state != PeerState::Stopped {
            cascade::apply_effects(tx, [&dead.lease_expired_fault()])?;
        }
    }
    Ok(())
}

/// Makes this gateway the successor of `dead`, and of the gateways that `dead` was still recovering.
fn set_successor(tx: &Tx, dead: &GatewayId) -> Result<()> {
    tx.publish(Change::Gateway);
    tx.fenced("UPDATE gateways SET heir = $2 WHERE id = $1 OR heir = $1", &[dead, &tx.gateway])
}
