//! Runs child processes. Each child gets its own process group and bounded output, and is never left behind.

mod child;
pub mod descriptor;
mod escapes;
mod halt;
mod launch;
mod leader;
mod long_lived;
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
    child::RunningCommand,
    halt::HaltSignal,
    launch::{Confinement, Launch, LaunchOptions, halted_before_start},
    long_lived::LongLivedChild,
    program::{GATEWAY_VARIABLES, Program},
    recorder::Recorder,
    sandbox::{GrantRequest, Grants, Sandbox},
    stdio_child::StdioChild,
};

/// The environment variable that holds the id of a child's run, so that a later gateway can identify the child.
pub const RUN_VARIABLE: &str = "TEND_RUN";
/// The variable that tells the binary after a restart which descriptor holds the record of the binary before it.
pub const CARRYOVER_VARIABLE: &str = "TEND_CARRYOVER";
/// The variable that tells a binary why a restart failed and came back to it.
pub const RESTART_ERROR_VARIABLE: &str = "TEND_RESTART_ERROR";
