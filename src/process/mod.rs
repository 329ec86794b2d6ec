//! Runs child processes. Each child gets its own process group and bounded output, and is never left behind.

mod child;
mod escapes;
mod halt;
mod leader;
pub mod orphans;
mod output;
mod peer;
mod program;
pub mod reaper;
mod sandbox;
mod table;
pub mod temporary;

pub use child::{Launch, halted_before_start};
pub use halt::HaltSignal;
pub use peer::Peer;
pub use program::Program;
pub use sandbox::Sandbox;

/// The environment variable that holds the id of a child's run, so that a later gateway can identify the child.
const RUN_VARIABLE: &str = "TEND_RUN";
