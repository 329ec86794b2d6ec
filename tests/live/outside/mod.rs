//! The real outside agents, each behind a scripted model. Their own reporting and updating is turned off, so that they
//! call no other host.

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

/// `script` gets the number of the request within the turn. Agents also ask for such things as a title, which
/// `is_aside` picks out.
fn model_of_a_turn(is_aside: fn(&Ask) -> bool, script: impl Fn(usize) -> Say + Send + Sync + 'static) -> Model {
    let requests = AtomicUsize::new(0);
    Model::scripted(move |ask| match is_aside(ask) {
        true => Say::text("A title"),
        false => script(requests.fetch_add(1, Ordering::Relaxed)),
    })
}
