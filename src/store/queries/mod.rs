//! The `Store` methods that only read.

pub mod approvals;
pub mod audit;
pub mod baseline;
pub mod channels;
pub mod chats;
pub mod conversation_list;
pub mod conversations;
pub mod events;
pub mod files;
pub mod gateways;
pub mod goals;
pub mod job_scan;
pub mod jobs;
pub mod ledger;
pub mod locks;
pub mod messages;
pub mod outputs;
pub mod overview;
pub mod recall;
pub mod runs;
pub mod sessions;
pub mod timeline;
pub mod transcripts;
pub mod troubles;
pub mod usage;
