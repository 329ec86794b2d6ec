//! All SQL. Each public method is one whole transaction, named for the event, and returns only after the commit.

mod cascade;
mod commands;
mod db;
mod error;
mod open;
mod page;
mod queries;
mod tables;

#[cfg(test)]
pub mod simulated;
#[cfg(test)]
mod tests;

pub use self::{
    commands::{
        gateway::{assignments::Duties, config_sync::Occasion, membership::Joined},
        job::backfills::Backfill,
        maintenance::{backup, restore},
        message::manual::Settle,
        run::{claims::QueueWatches, journal::Journal, stop::Stop},
    },
    db::{handle::Store, sqlite::file::DRAFT_PREFIX},
    error::{Result, StoreError},
    open::Opening,
    page::{Page, Paging},
    queries::{
        channels::ChannelState,
        goals::{GoalDetail, GoalFilter, GoalView},
        jobs::{DueJob, JobFilter, ListedJob},
        ledger::{RunDetail, RunFilter},
        messages::MessageFilter,
        overview::Overview,
        sessions::{Session, SessionDetail},
        usage::Usage,
    },
    tables::{attempts::Abandoned, gateways::Leavings, watches::Watching},
};
