//! Tests goals.

mod chats;
mod crashes;
mod limits;
mod progress;
mod waits;
