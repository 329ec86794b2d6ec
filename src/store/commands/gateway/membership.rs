//! Joins a gateway to the database, renews its lease, and takes over from dead peers.
//!
//! A gateway counts as live until it has a successor. The successor recovers its runs, sends and watches, and then
//! deletes its row.

use std::sync::Arc;

use super::{orphans, troubles};
use crate::{
    bus::{Change, Worker},
    calendar::{Moment, Span},
    clock,
    domain::{
        base::id::GatewayId,
        gateway::{
            crash_loop::CrashLoop,
            downtime::{ALWAYS_REPORTED_AFTER, REPORTED_AFTER_A_CRASH},
            peer::{self, Joiner, Peer, PeerState},
        },
    },
    store::{
        Result, Store, StoreError, cascade,
        commands::maintenance::downtime,
        db::{incarnation::Term, postgres::format, tx::Tx},
        tables::{boots, gateways, settings::Setting},
    },
};

/// How long a test message that `doctor` sends without a gateway may stay in `sending` before it is recovered.
const LONGEST_TRIAL: Span = Span::minutes(2);

/// The outcome of an attempt to join the cluster.
pub enum Joined {
    /// The gateway has joined. It or its peers have been admitting slots since this time.
    Since(Moment),
    /// The gateway was refused, because this peer uses its name on another host or in another state folder.
    Taken(Peer),
}

impl Store {
    /// Begins a new incarnation with a new id, which then has to join.
    pub fn begin_term(&self) {
        let last = self.terms.send_replace(Term::new());
        // An incarnation that never held a lease is not cancelled, because its requests cannot have become unsafe.
        if last.held_until.is_some() {
            last.ended.cancel();
        }
    }

    /// Registers this gateway, and makes it the successor of the earlier gateways of its state folder. The lock on that
    /// folder proves that they are dead, whatever their leases say.
    pub async fn join(&self, request: Joiner, crash_loop: CrashLoop) -> Result<Joined> {
        let lease = request.lease;
        let requested_at = clock::uptime();
        let joined = self.write("join", move |tx: &Tx| join(tx, &request, crash_loop)).await?;
        if self.is_shared() && matches!(joined, Joined::Since(_)) {
            self.terms.send_modify(|term| term.held_until = Some(requested_at + peer::acts_for(lease)));
        }
        Ok(joined)
    }

    /// Extends this gateway's lease. Ends the incarnation if the gateway has stopped or already has a successor.
    pub async fn renew_lease(&self, lease: Span) -> Result<()> {
        let Term { id, ended, .. } = self.term();
        let requested_at = clock::uptime();
        let renew = move |tx: &Tx| {
            let until = tx.driver.lease_clock()?.map(|now| now + lease);
            let renew = "UPDATE gateways SET lease_until = $2 WHERE id = $1 AND heir IS NULL AND state <> 'stopped'";
            tx.fenced(renew, &[&tx.gateway, &until])
        };
        let renewed = self.submit(&self.aside, "renew_lease", Arc::new(renew)).await;
        match &renewed {
            Ok(()) => self.terms.send_modify(|term| {
                term.held_until =
                    if term.id == id { Some(requested_at + peer::acts_for(lease)) } else { term.held_until };
            }),
            Err(StoreError::Fenced) => ended.cancel(),
            Err(StoreError::Unavailable(fault)) => self.note_trouble(fault.clone()),
            Err(_) => {}
        }
        renewed
    }

    pub async fn note_state(&self, state: PeerState) -> Result<()> {
        self.write("note_state", move |tx: &Tx| {
            tx.announce(Change::Gateway);
            tx.execute("UPDATE gateways SET state = $2 WHERE id = $1", &[&tx.gateway, &state]).map(drop)
        })
        .await
    }

    /// Makes this gateway the successor of each peer that has stopped or whose lease has expired. Returns whether there
    /// is anything to recover. That includes a send that `doctor` began without a gateway and never finished.
    pub async fn inherit(&self) -> Result<bool> {
        self.write("inherit", |tx: &Tx| {
            inherit_from_the_dead(tx, tx.driver.lease_clock()?)?;
            let left = "SELECT 1 FROM gateways WHERE heir = $1
                        UNION ALL SELECT 1 FROM messages WHERE status = 'sending' AND created_at < $2
                                                           AND sender NOT IN (SELECT id FROM gateways)";
            Ok(tx.scalar::<i64>(left, &[&tx.gateway, &(tx.now - LONGEST_TRIAL)])?.is_some())
        })
        .await
    }

    /// Deletes the gateways whose successor this one is, which frees their assignments. Call this only after all their
    /// work has been recovered.
    pub async fn bury(&self) -> Result<()> {
        self.write("bury", |tx: &Tx| {
            [Worker::Listeners, Worker::Watchers].into_iter().for_each(|worker| tx.hint(worker));
            tx.execute("DELETE FROM gateways WHERE heir = $1", &[&tx.gateway]).map(drop)
        })
        .await
    }
}

fn join(tx: &Tx, request: &Joiner, crash_loop: CrashLoop) -> Result<Joined> {
    let Joiner { name, host, seat, pid, folder, started_at, admits_from, lease } = request;
    let now = tx.driver.lease_clock()?;
    if tx.driver.is_shared() {
        // A newer gateway may have migrated the database while this one was without a lease.
        format::require_current_in(tx)?;
    }
    let earlier = "SELECT id, state <> 'stopped' AND (pid, started_at) <> ($3, $4) AS has_crashed
                   FROM gateways WHERE heir IS NULL AND (seat = $1 OR $2)";
    let earlier = tx.all(earlier, &[seat, &now.is_none(), pid, started_at], |row| {
        Ok((row.get::<GatewayId>("id")?, row.get::<bool>("has_crashed")?))
    })?;
    let is_rival =
        |peer: &Peer| peer.name == *name && peer.lease_until > now && earlier.iter().all(|(id, _)| *id != peer.id);
    if let Some(rival) = gateways::peers(tx)?.into_iter().find(is_rival) {
        return Ok(Joined::Taken(rival));
    }
    earlier.iter().try_for_each(|(id, _)| succeed(tx, id))?;
    inherit_from_the_dead(tx, now)?;
    if earlier.iter().any(|&(_, has_crashed)| has_crashed) {
        boots::note_unclean(tx, Some(name).filter(|_| tx.driver.is_shared()), crash_loop)?;
        // Only a shorter gap is reported here, because every write checks for a longer one.
        let is_reported_here =
            |seen: &Moment| (REPORTED_AFTER_A_CRASH..ALWAYS_REPORTED_AFTER).contains(&(tx.now - *seen));
        Setting::Clock.get(tx)?.filter(is_reported_here).map_or(Ok(()), |seen| downtime::report(tx, seen))?;
    }
    let since = tx.scalar("SELECT min(since) FROM live_gateways WHERE state = 'ready'", &[])?;
    let since = since.unwrap_or(*admits_from);
    tx.fenced(
        "INSERT INTO gateways (id, name, host, seat, pid, version, started_at, since, lease_until, folder, state)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'ready')",
        &[
            &tx.gateway,
            name,
            host,
            seat,
            pid,
            &env!("CARGO_PKG_VERSION"),
            started_at,
            &since,
            &now.map(|now| now + *lease),
            folder,
        ],
    )?;
    tx.announce(Change::Gateway);
    cascade::apply_effects(tx, [&peer::is_back(name)])?;
    // A process boots only with a valid config, so its first incarnation clears the config error. Later incarnations
    // prove nothing about the file.
    if admits_from == started_at {
        troubles::note_config_error(tx, None)?;
    }
    Ok(Joined::Since(since))
}

/// Makes this gateway the successor of each stopped or expired peer. A locked row is skipped, because its lease is
/// being renewed.
fn inherit_from_the_dead(tx: &Tx, now: Option<Moment>) -> Result<()> {
    let dead = "SELECT * FROM gateways WHERE heir IS NULL AND id <> $1 AND (state = 'stopped' OR lease_until < $2)
                FOR UPDATE SKIP LOCKED";
    for dead in tx.all(dead, &[&tx.gateway, &now], gateways::read)? {
        succeed(tx, &dead.id)?;
        orphans::note(tx, &dead.id)?;
        if dead.state != PeerState::Stopped {
            cascade::apply_effects(tx, [&dead.is_gone()])?;
        }
    }
    Ok(())
}

/// Makes this gateway the successor of `dead`, and of the gateways that `dead` was still recovering.
fn succeed(tx: &Tx, dead: &GatewayId) -> Result<()> {
    tx.announce(Change::Gateway);
    tx.fenced("UPDATE gateways SET heir = $2 WHERE id = $1 OR heir = $1", &[dead, &tx.gateway])
}
