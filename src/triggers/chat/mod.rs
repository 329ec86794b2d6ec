//! Listens to the chat channels, and admits what people write.

pub mod listener;
pub mod supervisor;
