//! Logs refused calls to jobs with `expect`. Their callers usually discard the answer, so the owner would otherwise see
//! only a silence.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::domain::base::problem::Problem;

/// Anyone can make a call that is refused, so each job gets at most one line in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(600);

/// When each job's last refusal was logged. The calls that name no hook share one entry.
#[derive(Default)]
pub struct RefusalLog(Mutex<HashMap<Option<String>, Instant>>);

impl RefusalLog {
    /// Logs a refusal, unless one was logged lately. `job` must be the name of a job, because any other text in its
    /// place may be a secret.
    pub fn log(&self, job: Option<&str>, problem: &Problem) {
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        logged.retain(|_, at| at.elapsed() < LOG_INTERVAL);
        let key = job.map(str::to_owned);
        if logged.contains_key(&key) {
            return;
        }
        logged.insert(key, Instant::now());
        let to = job.map(|job| format!(" to job \"{job}\"")).unwrap_or_default();
        tracing::warn!(job, "a call{to} was refused: {}", problem.message);
    }
}
