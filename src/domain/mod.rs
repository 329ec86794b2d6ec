//! Plain data, and the rules as pure functions of facts and a `now` passed in.
//!
//! The folders are listed in import order. Outside its tests, each imports only from the folders above it.
//!
//! - `base`: ids, errors, secrets and text helpers.
//! - `message`: routes, notices and the outbox.
//! - `budget`: what model calls cost, and the limits on spending.
//! - `agent`: tools, approvals and the quiet protocol.
//! - `run`: one piece of work, with its plan, its journal, its place in the queue and its recovery.
//! - `job`: what to run and when, on a schedule or after an event.
//! - `goal`: objectives that an agent works on until they are verified.
//! - `gateway`: the process itself, its peers and the upkeep of its store.
//!
//! The remaining modules build on those folders.
//!
//! - `account`: the budgets that apply to one model call.
//! - `chat`: incoming chat messages and commands.
//! - `forecast`: what a config would do in the days to come.
//! - `recall`: the search of notes, transcripts and results.
//! - `run_effects`: everything that follows from the end of a run.
//! - `trouble`: the list of what needs a person's attention.
//!
//! `effect` is the exception to the order. It names types from several folders, and their rules return its `Effect`.

pub mod account;
pub mod agent;
pub mod base;
pub mod budget;
pub mod chat;
pub mod effect;
#[cfg(test)]
mod fixtures;
pub mod forecast;
pub mod gateway;
pub mod goal;
pub mod job;
pub mod message;
pub mod recall;
pub mod run;
pub mod run_effects;
pub mod trouble;
