//! Tests the real outside agents, each with a scripted model. Their telemetry and update checks are turned off, so that
//! they contact no other host.

mod claude_code;
mod codex;
mod gemini_cli;

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// Starts a gateway whose main agent is `program`, and whose job `work` gives it a prompt.
fn start(tend: &mut Tend, program: &[String], keys: &str) {
    let agent = format!("[agents.main]\nacp = {}\nworkspace = 'work'\n{keys}\n", json!(program));
    tend.write("config.toml", agent + "[jobs.work]\nevery = '1d'\nprompt = 'Go.'");
    tend.start();
}

/// Returns a model that passes `script` the number of each request within the turn. Agents also make side requests,
/// such as one for a title. `is_aside` selects those, and they are not counted.
fn model_of_a_turn(is_aside: fn(&Ask) -> bool, script: impl Fn(usize) -> Say + Send + Sync + 'static) -> Model {
    let requests = AtomicUsize::new(0);
    Model::scripted(move |ask| match is_aside(ask) {
        true => Say::text("A title"),
        false => script(requests.fetch_add(1, Ordering::Relaxed)),
    })
}
