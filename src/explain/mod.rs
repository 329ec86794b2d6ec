//! Answers questions about jobs, runs and spending. It only reads, and serves the API, the chat and the agent alike.

mod job_paths;
mod reports;
mod why;

pub use self::{
    job_paths::JobPathChecker,
    reports::{list_jobs, reply_to},
    why::{Explanation, why},
};
