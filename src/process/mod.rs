//! Runs child processes. Each child gets its own process group and bounded output, and is never left behind.

mod child;
mod escapes;
mod halt;
mod leader;
pub mod orphans;
mod output;
mod program;
pub mod reaper;
mod recorder;
mod sandbox;
pub mod stdio_child;
mod table;
pub mod temporary;

pub use self::{
    child::{Launch, halted_before_start},
    halt::HaltSignal,
    program::Program,
    recorder::Recorder,
    sandbox::Sandbox,
    stdio_child::StdioChild,
};

/// The environment variable that holds the id of a child's run, so that a later gateway can identify the child.
const RUN_VARIABLE: &str = "TEND_RUN";
