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
        gateway::{assignments::Assignments, config_sync::ApplyMode, membership::JoinOutcome},
        job::backfills::{Backfill, BackfillRun},
        maintenance::{backup, restore},
        message::manual::ManualAction,
        run::{claims::QueueMonitors, journal::Journal, stop::Stop},
    },
    db::{handle::Store, sqlite::file::TEMP_COPY_PREFIX},
    error::{Result, StoreError},
    open::OpenMode,
    page::{Page, Paging},
    queries::{
        channels::ChannelState,
        goals::{GoalDetail, GoalFilter, GoalView},
        jobs::{DueJob, JobFilter, ListedJob},
        ledger::{RunDetail, RunFilter},
        messages::MessageFilter,
        overview::{JobCounts, MessageCounts, NextSlot, Overview, RunCounts},
        sessions::{Session, SessionDetail, UnfinishedTurn},
        usage::Usage,
    },
    tables::{attempts::AbandonedRun, gateways::RecoveryScope, watches::WatchedCommand},
};
