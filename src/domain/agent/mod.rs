//! The rules for what an agent is given and may do: its tools, approvals, skills and system prompt, the web addresses
//! that a text names, and when its answer is not sent.

pub mod addresses;
pub mod approval;
pub mod prompt_budget;
pub mod prompt_files;
pub mod question;
pub mod quiet;
pub mod sandbox;
pub mod sign_in;
pub mod skill;
pub mod tool;
