//! Tests the delivery of messages, and chats on each channel.

mod buttons;
mod channels;
mod chats;
mod delivery;
mod files_in;
mod files_out;
mod group_chats;
mod quotes;

pub use files_out::png;
