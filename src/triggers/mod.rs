//! The workers that admit runs.

mod chat;
mod scheduler;
mod watch;

pub use self::{
    chat::supervisor::Listeners,
    scheduler::Scheduler,
    watch::{
        carried::{AdoptedWatch, CarriedWatch},
        supervisor::Watchers,
    },
};
