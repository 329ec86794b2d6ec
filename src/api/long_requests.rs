//! The limit on requests that stay open, which keeps them from taking all of a listener's connections.

use std::sync::Arc;

use axum::Extension;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::openapi::Described;
use crate::domain::problem::{Code, Problem};

/// Each listener gives its requests one of its own, so the dashboard cannot crowd out the command line.
#[derive(Clone)]
pub struct LongRequests {
    limit: usize,
    places: Arc<Semaphore>,
}

impl LongRequests {
    pub fn new(limit: usize) -> Self {
        Self { limit, places: Arc::new(Semaphore::new(limit)) }
    }

    pub(super) fn take_a_place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            Problem::new(Code::Busy, format!("{} streams and waits are open, which is the limit", self.limit))
                .hint("Close some, or try again later.")
        })
    }
}

impl Described for Extension<LongRequests> {}
