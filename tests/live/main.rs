//! Live tests, which run the real binary against real servers. `tests/live/run` starts the servers and then the tests.

#[path = "../support/mod.rs"]
pub mod support;

mod brief;
mod channels;
mod dashboard;
mod failover;
mod gateways;
mod models;
mod outside;
mod postgres;
mod protocols;
mod restarts;
mod sandbox;
mod sdk_types;
mod server_guide;
mod speech;
mod timers;

use std::process::Command;

fn server(name: &str) -> String {
    std::env::var(format!("TEND_LIVE_{name}_URL")).expect("run these through tests/live/run")
}

/// Returns the command line that runs a Python script in this folder.
fn python(script: &str) -> [String; 2] {
    let python = std::env::var("TEND_LIVE_PYTHON").expect("run these through tests/live/run");
    [python, format!("{}/tests/live/{script}", env!("CARGO_MANIFEST_DIR"))]
}

/// Returns the command line that runs a program installed from npm.
fn node(program: &str) -> [String; 2] {
    let folder = std::env::var("TEND_LIVE_NODE_PROGRAMS").expect("run these through tests/live/run");
    [format!("{folder}/node"), format!("{folder}/{program}")]
}

/// Returns a command that runs a script in this folder, with the environment variables that point to this gateway.
fn beside(tend: &support::Tend, script: &str) -> Command {
    let ([python, script], cli) = (python(script), tend.command(""));
    let mut command = Command::new(python);
    command.args(["-B", &script]).current_dir(tend.path(""));
    command.envs(cli.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}
