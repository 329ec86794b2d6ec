//! Writes to the user's screen, and reads from their terminal.

pub mod consent;
pub mod countdown;
pub mod screen;
pub mod terminal;
