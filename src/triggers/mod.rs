//! The workers that admit runs.

mod chat;
mod scheduler;
mod watch;

pub use self::{chat::supervisor::Listeners, scheduler::Scheduler, watch::supervisor::Watchers};
