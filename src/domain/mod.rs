//! Plain data, and the rules as pure functions of facts and a `now` passed in.

pub mod account;
pub mod agent;
pub mod base;
pub mod budget;
pub mod chat;
pub mod effect;
#[cfg(test)]
mod fixtures;
pub mod gateway;
pub mod goal;
pub mod job;
pub mod message;
pub mod run;
pub mod run_effects;
pub mod trouble;
