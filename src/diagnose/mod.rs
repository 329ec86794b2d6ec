//! Explains why things happened as they did, and what is currently wrong. Each answer ends with the command to run
//! next.

mod audit;
mod channels;
mod doctor;
mod dry_run;
mod why;

pub use self::{
    audit::{Finding, audit},
    channels::{ChannelHealth, ChannelStatus, channel_statuses},
    doctor::{
        Doctor, DoctorOptions,
        live::send_test_message,
        live_model::check_model,
        report::{Level, Report},
    },
    dry_run::into_dry_run,
    why::{Explanation, why},
};
