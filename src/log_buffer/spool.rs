//! A thread that writes on behalf of the event loop, which must never wait for a pipe or a disk.

use std::{
    io,
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

/// The capacity of the queue, which holds the lines of the largest burst of runs. Only a stuck destination falls
/// further behind.
const MAX_QUEUED: usize = 4096;

type Task<Sink> = Box<dyn FnOnce(&mut Sink) + Send>;

pub struct Spool<Sink>(SyncSender<Task<Sink>>);

impl<Sink: Send + 'static> Spool<Sink> {
    pub fn start(name: &str, mut sink: Sink) -> io::Result<Self> {
        let (queue, tasks) = mpsc::sync_channel::<Task<Sink>>(MAX_QUEUED);
        thread::Builder::new().name(name.to_owned()).spawn(move || tasks.iter().for_each(|task| task(&mut sink)))?;
        Ok(Self(queue))
    }

    /// Queues a task. Returns false if the queue is full, in which case the task is dropped.
    pub fn push(&self, task: impl FnOnce(&mut Sink) + Send + 'static) -> bool {
        self.0.try_send(Box::new(task)).is_ok()
    }

    /// Blocks until all queued tasks have run, or for at most `limit`.
    pub fn flush(&self, limit: Duration) {
        let (done, is_done) = mpsc::channel::<()>();
        self.push(move |_| drop(done));
        is_done.recv_timeout(limit).ok();
    }
}
