//! The rules that limit what an agent may do.

pub mod addresses;
pub mod exposure;
pub mod prompt_budget;
pub mod repetition;
pub mod shared_chat;
