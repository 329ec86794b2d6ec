//! Limits the requests that stay open (waits and event streams), so that they cannot use up a listener's connections.

use std::sync::Arc;

use axum::Extension;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::openapi::Described;
use crate::domain::base::problem::{Code, Problem};

/// A limit on concurrent long requests. Each listener has its own, so that the dashboard cannot crowd out the CLI.
#[derive(Clone)]
pub struct LongRequests {
    limit: usize,
    places: Arc<Semaphore>,
}

impl LongRequests {
    pub fn new(limit: usize) -> Self {
        Self { limit, places: Arc::new(Semaphore::new(limit)) }
    }

    /// Returns a permit to hold while the request is open, or a `Busy` error if none is free.
    pub(super) fn take_a_place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            Problem::new(Code::Busy, format!("{} streams and waits are open, which is the limit", self.limit))
                .hint("Close some, or try again later.")
        })
    }
}

impl Described for Extension<LongRequests> {}
