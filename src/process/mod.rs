//! Child processes: each in its own group, with bounded output, and never left behind.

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

/// The variable that names a child's run, by which a later gateway knows it.
const RUN_VARIABLE: &str = "TEND_RUN";
