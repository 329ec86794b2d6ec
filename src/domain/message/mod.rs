//! Messages: their routes, how a long text is split, notices, and what follows from each try to send.

pub mod attachment;
pub mod button;
pub mod failed_tool;
pub mod notice;
pub mod outbox;
pub mod route;
pub mod sending;
pub mod split;
