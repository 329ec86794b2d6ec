//! Tests the jobs that events start.

mod backlogs;
mod chains;
mod exits;
mod gmail;
mod hook_crashes;
mod hooks;
mod joins;
mod recipes;
mod silence;
mod streams;
