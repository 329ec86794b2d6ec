//! A gateway's incarnation: the period during which it may act under one id.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    clock,
    domain::base::id::GatewayId,
    store::{Result, StoreError},
};

/// A shared handle to the gateway's current incarnation.
pub type CurrentIncarnation = Arc<watch::Sender<Incarnation>>;

/// One incarnation of a gateway. Losing the lease ends it, and the same process may then begin another.
#[derive(Clone)]
pub struct Incarnation {
    pub id: GatewayId,
    /// The uptime at which the gateway must stop acting unless its lease is renewed. This is `None` without a lease,
    /// and SQLite needs no lease.
    pub(in crate::store) lease_deadline: Option<Duration>,
    /// This token is cancelled when the incarnation ends, which is permanent. The store then refuses every transaction
    /// of the incarnation, and stops waiting for those already submitted.
    pub ended: CancellationToken,
}

impl Incarnation {
    pub(in crate::store) fn new() -> Self {
        Self { id: GatewayId::random(), lease_deadline: None, ended: CancellationToken::new() }
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.lease_deadline.map(|until| until.saturating_sub(clock::uptime()))
    }

    /// Fails if the incarnation has ended. The lease is also checked against the clock, because no timer has fired yet
    /// just after a freeze or a suspend.
    pub(in crate::store) fn check(&self) -> Result<()> {
        if self.time_left() == Some(Duration::ZERO) {
            self.ended.cancel();
        }
        if self.ended.is_cancelled() { Err(StoreError::LeaseExpired) } else { Ok(()) }
    }

    pub(in crate::store) fn holds_lease(&self) -> bool {
        self.lease_deadline.is_some() && self.check().is_ok()
    }
}
