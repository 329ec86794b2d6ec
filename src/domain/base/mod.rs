//! Small types and rules that the rest of the domain builds on.

pub mod env_file;
pub mod inheritance;
pub mod start_error;
