//! Finds out what is currently wrong. Each finding ends with the command to run next.

mod audit;
mod channels;
mod doctor;
mod dry_run;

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
};
