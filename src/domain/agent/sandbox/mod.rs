//! The rules of the sandbox in which an agent's commands run: what it takes from the owner's home folder, how it is
//! described to the model, and what a failed command lacked.

pub mod briefing;
pub mod lacks;
pub mod places;
pub mod settings;
