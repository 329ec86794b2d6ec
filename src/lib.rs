//! Tend keeps AI agents and scripts on duty. This crate is the `tend` program and has no Rust API.
//!
//! `docs/architecture.md` is the map. Each module imports only from those in the groups below its own.

#[cfg(test)]
mod simulation;

mod cli;

mod gateway;

mod import;
mod web;

mod api;

mod diagnose;

mod delivery;
mod recovery;
mod runner;
mod triggers;

mod goals;

mod agent;

mod tools;

mod explain;

mod models;
mod process;
mod store;

mod bus;
mod config;
mod log_buffer;

mod channels;
mod gmail;

mod http;

mod blocking;
mod clock;
mod heap;

mod probe;

mod domain;

mod calendar;

#[doc(hidden)]
pub use cli::main;
