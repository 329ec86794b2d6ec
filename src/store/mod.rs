//! The store holds all the SQL for Tend's database. A `Store` method that writes returns only after its transaction has
//! committed.
//!
//! - `commands` has the `Store` methods that write, and `queries` has those that only read.
//! - `cascade` has the changes that cause other changes in the same transaction, such as the end of a run.
//! - `tables` reads and writes rows inside a transaction.
//! - `db` has the drivers, the threads and the stored format.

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
        gateway::{assignments::Assignments, config_sync::ApplyMode, membership::JoinOutcome, restart::Adoptions},
        job::{
            backfills::{Backfill, BackfillRun},
            calls::CallOutcome,
        },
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
        conversation_list::ListedConversation,
        conversations::{Conversation, ConversationTurn},
        goals::{GoalDetail, GoalFilter, GoalView},
        jobs::{DueJob, JobFilter, ListedJob},
        ledger::{RunCriteria, RunDetail, RunFilter},
        locks::LockWait,
        messages::MessageFilter,
        outputs::OutputBatch,
        overview::{JobCounts, MessageCounts, NextSlot, Overview, RunCounts},
        recall::NewHistory,
        sessions::{Session, SessionDetail, UnfinishedTurn},
        usage::{JobOutcome, Usage},
    },
    tables::{attempts::AbandonedRun, gateways::RecoveryScope, triggers::watches::WatchedCommand},
};
