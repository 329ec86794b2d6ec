//! The tables of the jobs that events start: what has arrived for them, and what they still wait for.

pub mod backlog;
pub mod expectations;
pub mod inputs;
pub mod upstreams;
pub mod watches;
