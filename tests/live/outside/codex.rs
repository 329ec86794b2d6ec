//! Tests Codex through its ACP adapter.

use super::{model_of_a_turn, start};
use crate::{node, support::*};

fn model(script: impl Fn(usize) -> Say + Send + Sync + 'static) -> Model {
    model_of_a_turn(|ask| ask.raw.contains("\"json_schema\""), script)
}

/// Starts a gateway whose agent is Codex. Codex does not know the scripted model's name, and prints a warning about it.
fn start_codex(model: &Model, keys: &str) -> Tend {
    let mut tend = Tend::new("");
    let config = format!(
        "model = 'scripted'\nmodel_provider = 'local'\ncheck_for_update_on_startup = false\n\
         analytics = {{ enabled = false }}\nfeatures = {{ plugins = false }}\n\
         [model_providers.local]\nname = 'local'\nbase_url = '{}/v1'\nrequest_max_retries = 0\nstream_max_retries = 1\n",
        model.url.trim_end_matches('/')
    );
    tend.write("home/.codex/config.toml", config);
    start(&mut tend, &node("codex-acp"), keys);
    tend
}

fn command(line: &str) -> Say {
    Say::call(
        "exec_command",
        json!({"cmd": line, "sandbox_permissions": "require_escalated", "justification": "Why not"}),
    )
}

#[test]
fn its_answer_has_neither_its_warnings_nor_a_reply_that_broke_off() {
    let model = model(|number| if number == 0 { Say::Cut } else { Say::text("All is well.") });
    let tend = start_codex(&model, "");
    assert_eq!(tend.json("jobs run work --wait")["output"], "All is well.");
    assert_has(&tend.run("logs"), &["warns", "scripted"]);
}

#[test]
fn an_error_of_its_provider_is_not_delivered_as_its_answer() {
    let model = model(|_| Say::Status(400));
    let tend = start_codex(&model, "");
    assert_has(&tend.fails("jobs run work --wait", 1), &["known to be whole", "scripted trouble"]);
    assert_eq!(tend.results().len(), 0);
}

#[test]
fn it_runs_no_command_unasked_and_goes_on_after_the_refusal() {
    let model = model(|number| if number == 0 { command("touch touched") } else { Say::text("I may not.") });
    let tend = start_codex(&model, "approve = ['exec']");
    let run = tend.json("jobs run work --wait");
    assert_eq!((&run["output"], tend.path("work/touched").exists()), (&json!("I may not."), false));
    assert_eq!(run["steps"][0]["usage"]["tokens"]["output"], 14);
    assert!(model.asks().iter().any(|ask| ask.raw.contains("touch touched was refused")));
}

#[test]
fn what_it_had_announced_before_a_refusal_is_not_its_answer() {
    let model = model(|number| match (number, command("touch touched")) {
        (0, Say::Call { tool, arguments, .. }) => Say::Call { narration: "I am doing it now.", tool, arguments },
        _ => Say::text(""),
    });
    assert_has(&start_codex(&model, "approve = ['exec']").fails("jobs run work --wait", 1), &["empty"]);
}

#[test]
fn one_that_keeps_asking_is_given_up_with_the_reason() {
    let model = model(|_| command("touch touched"));
    let tend = start_codex(&model, "tools = ['read']");
    assert_has(&tend.fails("jobs run work --wait", 1), &["touch touched was refused", "no tool \"exec\""]);
    assert!(!tend.path("work/touched").exists());
}

#[test]
fn it_is_told_what_tends_tools_are_for_and_sets_a_reminder() {
    let model = model(|number| {
        let arguments = json!({"action": "add", "name": "tea", "at": "20m", "say": "Tea."}).to_string();
        let call = json!({
            "type": "function_call", "call_id": "c", "namespace": "mcp__tend", "name": "schedule", "arguments": arguments
        });
        let end = data(json!({"type": "response.completed", "response": {"id": "r"}}));
        match number {
            0 => Say::Raw(data(json!({"type": "response.output_item.done", "item": call})) + &end),
            _ => Say::text("Set."),
        }
    });
    let tend = start_codex(&model, "approve = ['exec']");
    assert_eq!(tend.run("chat 'Remind me.'"), "Set.\n");
    assert_eq!(each(&tend.list("jobs list"), "name"), ["work", "tea"]);
    assert!(model.asks().iter().any(|ask| ask.raw.contains("setting reminders")));
}
