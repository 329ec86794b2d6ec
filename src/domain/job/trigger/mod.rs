//! The events that start a job without a schedule: hooks, streams, process exits, mail and other jobs.

pub mod admission;
pub mod after;
pub mod event;
pub mod expect;
pub mod hook;
pub mod source;
pub mod watch;
