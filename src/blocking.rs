//! Runs work that may block on a file, such as a read or a spawn, away from the event loop.
//!
//! A call on a dead mount or a FIFO may never return, and nothing can interrupt it. So each piece of work gets its own
//! thread, which the caller can abandon. There is no shared pool that stuck threads could exhaust, and the process does
//! not wait for them when it exits. Once a few threads are stuck on a path, that path is retried with a growing
//! backoff, and other work on it fails immediately. A path that hangs for a year costs fewer than 80 threads.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::{sync::oneshot, time::timeout};

use crate::probe;

/// The timeout for work on a path. It is long enough for the disks of a sleeping file server to spin up.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The timeout is split into this many steps, so that a freeze of the whole gateway uses up only one of them.
const WAIT_STEPS: u32 = 10;
/// The number of stuck threads at which a path's backoff begins. The path must still be retried, because a thread that
/// is stuck on an old mount stays stuck after a working mount has replaced it.
const BACKOFF_FROM_THREADS: i32 = 4;
/// The first backoff is one second, and each further stuck thread multiplies it by this factor.
const BACKOFF_FACTOR: f64 = 1.25;
/// A thread whose caller was cancelled is most likely about to finish, so it counts as stuck only from this age.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// The threads that were still working when their callers stopped waiting.
static ABANDONED: Mutex<Vec<FileThread>> = Mutex::new(Vec::new());

/// Runs `work`, which touches `path` or what is under it. `path` is one that the config or a job names, such as a
/// workspace, and not one that a model can vary without end.
///
/// The error names the path, and is of the kind `TimedOut` if the path does not answer. After such an error, or if
/// this future is dropped, `work` may still finish later.
pub async fn run<T: Send + 'static>(path: &Path, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    // The simulation's clock would run ahead while a real thread works.
    #[cfg(test)]
    if probe::world().is_some() {
        return Ok(work());
    }
    let (sender, mut result) = oneshot::channel();
    let waiting = ThreadGuard::start(path, move || drop(sender.send(work())))?;
    let limit = max_wait();
    for _ in 0..WAIT_STEPS {
        if let Ok(result) = timeout(limit / WAIT_STEPS, &mut result).await {
            waiting.finish();
            return result.map_err(|_| panicked(path));
        }
    }
    Err(timeout_error(path, limit))
}

/// Like `run`, but blocks the calling thread for at most `limit`. It is for code that is not on the event loop and that
/// must continue if one of its paths hangs.
pub fn wait<T: Send + 'static>(
    path: &Path,
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = mpsc::channel();
    let waiting = ThreadGuard::start(path, move || drop(sender.send(work())))?;
    let result = result.recv_timeout(limit);
    if matches!(result, Err(mpsc::RecvTimeoutError::Timeout)) {
        return Err(timeout_error(path, limit));
    }
    waiting.finish();
    result.map_err(|_| panicked(path))
}

/// Returns the timeout for work on a path.
pub fn max_wait() -> Duration {
    probe::max_file_wait().unwrap_or(MAX_WAIT)
}

struct FileThread {
    path: PathBuf,
    started: Instant,
    thread: JoinHandle<()>,
}

/// A guard for a running thread. Dropping it before `finish` records the thread as abandoned.
struct ThreadGuard(Option<FileThread>);

impl ThreadGuard {
    fn start(path: &Path, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let ages: Vec<_> =
            abandoned().iter().filter(|worker| worker.path == path).map(|worker| worker.started.elapsed()).collect();
        if !may_start_thread(&ages) {
            let message = format!("{} still does not answer; {ADVICE}", path.display());
            return Err(io::Error::new(ErrorKind::TimedOut, message));
        }
        let owned = path.to_owned();
        let work = move || {
            probe::hang_at(&owned);
            work();
        };
        let thread = thread::Builder::new().name("files".to_owned()).spawn(work).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start a thread to reach {}: {error}", path.display()))
        })?;
        Ok(Self(Some(FileThread { path: path.to_owned(), started: Instant::now(), thread })))
    }

    fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        abandoned().extend(self.0.take());
    }
}

/// Returns whether another thread may start on a path, given the ages of the threads that were abandoned on it.
fn may_start_thread(ages: &[Duration]) -> bool {
    let stuck = ages.iter().filter(|&&age| age >= STUCK_AFTER).count() as i32;
    let pause_seconds = BACKOFF_FACTOR.powi(stuck - BACKOFF_FROM_THREADS);
    stuck < BACKOFF_FROM_THREADS || ages.iter().all(|age| age.as_secs_f64() >= pause_seconds)
}

fn abandoned() -> MutexGuard<'static, Vec<FileThread>> {
    let mut workers = ABANDONED.lock().unwrap_or_else(PoisonError::into_inner);
    workers.retain(|worker| !worker.thread.is_finished());
    workers
}

const ADVICE: &str = "check that its disk or server is up, and that it is not a FIFO";

fn timeout_error(path: &Path, limit: Duration) -> io::Error {
    let limit = humantime::format_duration(limit);
    io::Error::new(ErrorKind::TimedOut, format!("{} does not answer within {limit}; {ADVICE}", path.display()))
}

fn panicked(path: &Path) -> io::Error {
    io::Error::other(format!("the work on {} met a bug in Tend; the gateway's log has the details", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_hangs_for_a_year_is_still_tried_and_holds_few_threads() {
        const YEAR_SECONDS: u64 = 365 * 24 * 3600;
        let mut started = Vec::new();
        for now in (0..3600).chain((3600..YEAR_SECONDS).step_by(3600)) {
            let ages: Vec<_> = started.iter().map(|at| Duration::from_secs(now - at)).collect();
            if may_start_thread(&ages) {
                started.push(now);
            }
        }
        assert!(started.len() < 80 && started.last() > Some(&(YEAR_SECONDS / 2)), "{started:?}");
    }

    #[test]
    fn work_that_was_only_just_cancelled_does_not_close_its_path() {
        assert!(may_start_thread(&[Duration::from_millis(5); 50]));
    }

    #[test]
    fn work_that_hangs_or_panics_fails_alone() {
        let (_never_sent, hang) = mpsc::channel::<()>();
        let error = wait(Path::new("/hung"), Duration::ZERO, move || hang.recv()).unwrap_err();
        assert!(error.to_string().starts_with("/hung does not answer"), "{error}");
        assert!(wait(Path::new("/other"), MAX_WAIT, || -> () { panic!("on purpose") }).is_err());
        assert_eq!(wait(Path::new("/other"), MAX_WAIT, || 7).unwrap(), 7);
    }
}
