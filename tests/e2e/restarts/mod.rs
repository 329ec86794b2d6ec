//! Tests what lives through a restart, and how a stop ends the work that is running.

mod agents;
mod callers;
mod calls_in_flight;
mod commands;
mod crashes;
mod stops;
mod systemd;
mod upgrades;

use crate::support::*;

/// An agent that has every tool, and no sandbox.
const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";

/// Returns a script that prints a line, writes its process id to `file`, and prints another line once `go` exists.
fn two_lines(file: &str) -> String {
    format!("echo before; echo $$ >> {file}; {UNTIL_GO}; echo after")
}

fn exec(command: &str) -> (&'static str, Value) {
    ("exec", json!({"command": command}))
}

fn attempts(run: &Value) -> &[Value] {
    run["attempts"].as_array().unwrap()
}

/// Returns whether the process has ended and has been reaped.
fn is_reaped(pid: &str) -> bool {
    !std::fs::exists(format!("/proc/{pid}")).unwrap()
}

#[track_caller]
fn await_state(tend: &Tend, state: &str) {
    until(|| tend.get("status")["state"] == state);
}

#[track_caller]
fn assert_carried_over(status: &Value, names: &[&str]) {
    assert_has(&status["carried_over"].to_string(), names);
}
