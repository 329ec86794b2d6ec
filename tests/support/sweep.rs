//! Runs a test once for each crash point.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use super::{Tend, amount};

const CONCURRENCY: usize = 3;

/// Calls `trial` with each multiple of the step until it returns false, which means that there is no such crash point.
/// Returns the last crash point that was reached.
///
/// `TEND_SWEEP_STEP=1` tries every point. `default_step` must be odd, so that kills fall both before and after commits.
pub fn sweep(default_step: usize, trial: impl Fn(usize) -> bool + Sync) -> usize {
    let step = amount("TEND_SWEEP_STEP", default_step);
    let (next, end) = (AtomicUsize::new(step), AtomicUsize::new(usize::MAX));
    thread::scope(|scope| {
        for _ in 0..CONCURRENCY {
            scope.spawn(|| {
                while let nth = next.fetch_add(step, Ordering::SeqCst)
                    && nth < end.load(Ordering::SeqCst)
                {
                    // A failure also ends the sweep, so that the log that is shown belongs to the failed trial.
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| trial(nth)));
                    if !matches!(outcome, Ok(true)) {
                        end.fetch_min(nth, Ordering::SeqCst);
                    }
                    assert!(outcome.is_ok(), "at crash point {nth}");
                }
            });
        }
    });
    end.into_inner() - step
}

impl Tend {
    /// Returns whether the gateway reached its crash point. If it did not, this kills it.
    pub fn end_trial(&mut self) -> bool {
        let has_crashed = self.has_exited();
        if has_crashed {
            self.crash()
        } else {
            self.kill()
        }
        has_crashed
    }
}
