//! Transactions on an agent's sessions: chat messages, chat commands, approvals and system events.

pub mod approvals;
pub mod chat_commands;
pub mod chats;
pub mod mid_turn;
pub mod owner_commands;
pub mod sessions;
pub mod system_events;
