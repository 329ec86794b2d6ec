//! End-to-end tests, which run the real binary and check what the outside world saw. The tests that set its clock or a
//! crash point need the probes of a debug build.
#![cfg(debug_assertions)]

#[path = "../support/mod.rs"]
pub mod support;

mod agents;
mod durability;
mod events;
mod gateway;
mod goals;
mod input;
mod jobs;
mod messages;
mod models;
mod phone;
mod project;
mod restarts;
mod security;
