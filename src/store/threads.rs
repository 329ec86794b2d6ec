//! The store's threads. Each has a connection, and takes from a queue.

use std::{
    iter,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    Result, StoreError,
    commit::{Committer, Transaction},
    engine::Queue,
};
use crate::heap;

/// A thread that has had nothing to do for this long gives its memory back.
const IDLE_AFTER: Duration = Duration::from_millis(700);
/// So that a job which fires each second finds a warm cache.
const GIVES_BACK_EVERY: Duration = Duration::from_secs(30);

type Group = Vec<Box<dyn Transaction>>;

pub fn serve(
    name: &str,
    committers: Vec<Committer>,
    largest_group: usize,
    commit: fn(&Committer, Group),
) -> Result<Queue> {
    let (sender, waiting) = mpsc::channel();
    let waiting = Arc::new(Mutex::new(waiting));
    for committer in committers {
        let (waiting, mut not_before) = (waiting.clone(), Instant::now());
        let mut next_group = move |committer: &Committer| {
            let waiting = waiting.lock().ok()?;
            let patience = IDLE_AFTER.max(not_before.saturating_duration_since(Instant::now()));
            let first = waiting.recv_timeout(patience).or_else(|_| {
                committer.driver.drop_cache();
                heap::give_back();
                not_before = Instant::now() + GIVES_BACK_EVERY;
                waiting.recv()
            });
            Some(iter::once(first.ok()?).chain(waiting.try_iter()).take(largest_group).collect())
        };
        let work = move || iter::from_fn(|| next_group(&committer)).for_each(|group| commit(&committer, group));
        let started = thread::Builder::new().name(name.to_owned()).spawn(work);
        started.map_err(|error| StoreError::Broken(error.to_string()))?;
    }
    // A transaction that cannot be sent is dropped, which its caller notices.
    Ok(Arc::new(move |transaction| drop(sender.send(transaction))))
}
