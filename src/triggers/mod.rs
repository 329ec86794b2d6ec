//! The workers that admit runs.

mod boot;
mod chat;
mod scheduler;
mod watch;

pub use self::{
    boot::admit_boot_runs,
    chat::supervisor::Listeners,
    scheduler::Scheduler,
    watch::{
        carried::{AdoptedWatch, CarriedWatch},
        supervisor::Watchers,
    },
};
