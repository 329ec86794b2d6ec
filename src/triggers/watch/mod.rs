//! Watches the event sources that Tend runs or polls itself: streams, process exits and mailboxes.

pub mod carried;
pub mod exit;
pub mod mail;
pub mod stream;
pub mod supervisor;
pub mod watcher;
