//! Listens to the chat channels, and admits what people write.

mod intake;
pub mod listener;
pub mod supervisor;
