//! The rules that limit what an agent may do.

pub mod addresses;
pub mod approval;
pub mod prompt_budget;
pub mod quiet;
pub mod skill;
pub mod tool;
