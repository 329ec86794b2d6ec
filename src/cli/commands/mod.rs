//! One module for each command, or for a few that belong together.

pub mod approvals;
pub mod backup;
pub mod channels;
pub mod chat;
pub mod control;
pub mod diagnosis;
pub mod export;
pub mod gmail;
pub mod goals;
pub mod heartbeat;
pub mod import;
pub mod init;
pub mod jobs;
pub mod log_follower;
pub mod manuals;
pub mod mcp;
pub mod offline;
pub mod outbox;
pub mod output;
pub mod runs;
pub mod service;
pub mod sessions;
pub mod status;
pub mod tasks;
pub mod turn_progress;
pub mod usage;
