//! Runs a test once for each crash point.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use super::Tend;

const AT_ONCE: usize = 3;

/// Calls `trial` with 1, 2, … until it returns false, which means that there is no such crash point. Returns the number
/// of crash points.
pub fn sweep(trial: impl Fn(usize) -> bool + Sync) -> usize {
    let (next, end) = (AtomicUsize::new(1), AtomicUsize::new(usize::MAX));
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let nth = next.fetch_add(1, Ordering::SeqCst)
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
    end.into_inner() - 1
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
