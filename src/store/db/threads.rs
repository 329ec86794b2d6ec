//! The store's threads. Each owns a connection and takes transactions from a queue.

use std::{
    iter,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    commit::{Committer, Transaction},
    handle::Queue,
};
use crate::{
    heap,
    store::{Result, StoreError},
};

/// A thread that has been idle for this long releases its cache and free memory.
const IDLE_AFTER: Duration = Duration::from_millis(700);
/// A thread releases its memory at most this often, so that a job which fires every second finds a warm cache.
const MEMORY_RELEASE_INTERVAL: Duration = Duration::from_secs(30);

type Group = Vec<Box<dyn Transaction>>;

/// Starts one thread for each committer, and returns the queue that they share. A thread takes up to `max_group_size`
/// waiting transactions at a time and passes them to `commit`.
pub fn spawn_pool(
    name: &str,
    committers: Vec<Committer>,
    max_group_size: usize,
    commit: fn(&Committer, Group),
) -> Result<Queue> {
    let (sender, waiting) = mpsc::channel();
    let waiting = Arc::new(Mutex::new(waiting));
    for committer in committers {
        let (waiting, mut next_release_at) = (waiting.clone(), Instant::now());
        let mut next_group = move |committer: &Committer| {
            let waiting = waiting.lock().ok()?;
            let idle_timeout = IDLE_AFTER.max(next_release_at.saturating_duration_since(Instant::now()));
            let first = waiting.recv_timeout(idle_timeout).or_else(|_| {
                committer.driver.drop_cache();
                heap::release_free_memory();
                next_release_at = Instant::now() + MEMORY_RELEASE_INTERVAL;
                waiting.recv()
            });
            Some(iter::once(first.ok()?).chain(waiting.try_iter()).take(max_group_size).collect())
        };
        let work = move || iter::from_fn(|| next_group(&committer)).for_each(|group| commit(&committer, group));
        let started = thread::Builder::new().name(name.to_owned()).spawn(work);
        started.map_err(|error| StoreError::Broken(error.to_string()))?;
    }
    // A transaction that cannot be sent is dropped, and its caller sees the reply channel close.
    Ok(Arc::new(move |transaction| drop(sender.send(transaction))))
}
