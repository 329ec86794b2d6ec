//! Limits the requests that stay open (waits and event streams), so that they cannot use up a listener's connections.

use std::sync::Arc;

use axum::Extension;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::openapi::DescribeOperation;
use crate::domain::base::problem::{Problem, ProblemCode};

/// A limit on concurrent long requests. Each listener has its own, so that the dashboard cannot crowd out the CLI.
#[derive(Clone)]
pub struct LongRequests {
    limit: usize,
    permits: Arc<Semaphore>,
}

impl LongRequests {
    pub fn new(limit: usize) -> Self {
        Self { limit, permits: Arc::new(Semaphore::new(limit)) }
    }

    /// Returns a permit to hold while the request is open, or a `Busy` error if none is free.
    pub(super) fn try_acquire(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            Problem::new(ProblemCode::Busy, format!("{} streams and waits are open, which is the limit", self.limit))
                .hint("Close some, or try again later.")
        })
    }
}

impl DescribeOperation for Extension<LongRequests> {}
