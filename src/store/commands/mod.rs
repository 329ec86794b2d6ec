//! The `Store` methods that write. Each is one transaction, and returns only after its commit.

pub mod effects;
pub mod gateway;
pub mod goal;
pub mod job;
pub mod maintenance;
pub mod message;
pub mod run;
pub mod session;
pub mod sign_ins;
