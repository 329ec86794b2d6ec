//! Tests the delivery of messages, and chats on each channel.

mod channels;
mod chats;
mod delivery;
mod group_chats;
