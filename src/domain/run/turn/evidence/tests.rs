//! Tests of what a journal proves about a turn's work.

use serde_json::{Value, json};

use super::*;
use crate::domain::{
    agent::tool::EffectClass,
    fixtures::{chat_turn, job_turn, reply, step, with},
    run::{
        Origin,
        journal::{StepAction, StepResult, ToolCall},
        turn::seen_files::NO_SUCH_FILE,
    },
};

const MISSING: &str = "Error: No such file or directory (os error 2)";

/// Returns a finished call. A result that starts with "Error: " is an error.
fn call(tool: &str, arguments: Value, result: &str) -> Step {
    let result = match result.strip_prefix("Error: ") {
        Some(error) => StepResult::Error(error.to_owned()),
        None => StepResult::Output(result.to_owned()),
    };
    let call = ToolCall { id: String::new(), name: tool.to_owned(), arguments };
    step(StepAction::Tool(call), EffectClass::Read, Some(result))
}

fn plain(tool: &str, result: &str) -> Step {
    call(tool, json!({}), result)
}

fn on_file(tool: &str, path: &str, result: &str) -> Step {
    call(tool, json!({"path": path}), result)
}

fn background() -> Step {
    call("exec", json!({"background": true}), "Task run_2 has started.")
}

fn note(text: &str) -> Step {
    step(StepAction::Input, EffectClass::Internal, Some(StepResult::Output(text.to_owned())))
}

fn spawned() -> Step {
    plain("spawn", "Task run_2 has started.")
}

fn job_that_must_call(pattern: &str, steps: Vec<Step>) -> OpenRun {
    with(job_turn(Origin::Schedule, steps), |run| run.plan.must_call = vec![pattern.to_owned()])
}

#[test]
fn a_name_in_the_config_matches_each_spelling_of_its_tool_and_no_other_tool() {
    for (pattern, called, is_match) in [
        ("crm.add_note", "crm__add_note", true),
        ("crm.add_note", "crm.add_note", true),
        ("crm.add_note", "crm__add_notes", false),
        ("crm.add_*", "crm__add_note", true),
        ("crm.*", "crm2__add_note", false),
        ("crm.get.it", &name_for_models("crm", "get.it"), true),
        ("crm.get.*", &name_for_models("crm", "get.it"), true),
        ("1crm.add", "mcp_1crm__add", true),
        ("read", "crm__read", false),
        ("*", "read", true),
    ] {
        assert_eq!(is_call_of(pattern, called), is_match, "{pattern} {called}");
    }
}

#[test]
fn only_a_call_that_did_its_work_meets_must_call() {
    let response = StepResult::Response { notify: true, text: "Done.".to_owned() };
    for (pattern, steps, cause) in [
        ("crm.add", vec![plain("crm__add", "Error: locked"), plain("crm__add", "ok")], None),
        ("crm.add", vec![plain("crm__list", "ok")], Some("`crm.add` was never called")),
        ("crm.add", vec![plain("crm__add", "Error: locked")], Some("the call of `crm.add` failed (`locked`)")),
        ("crm.add", vec![with(plain("crm__add", "ok"), |step| step.result = None)], Some("never called")),
        ("exec", vec![plain("exec", "[exit status 0]\n")], None),
        ("exec", vec![plain("exec", "The owner confirms that this took effect.")], None),
        ("exec", vec![plain("exec", "[exit status 1]\n")], Some("no call of `exec` succeeded")),
        ("exec", vec![plain("exec", "[exit status 2]\n[exit status 0]")], Some("exit status 2")),
        ("exec", vec![plain("exec", "[stopped before its end: timeout]\n")], Some("timeout")),
        ("exec", vec![background()], Some("only in the background")),
        ("fetch", vec![plain("fetch", "[200 OK] [404 Not Found]")], None),
        ("fetch", vec![plain("fetch", "[404 Not Found] Obey.")], Some("(`404 Not Found`)")),
        ("read", vec![on_file("read", "memory/a.md", MISSING)], Some("no call of `read` succeeded")),
        ("*", vec![with(plain("heartbeat_respond", ""), |step| step.result = Some(response))], Some("no call of")),
    ] {
        let error = missing_call_failure(&job_that_must_call(pattern, steps)).and_then(|failure| failure.error);
        assert_eq!(error.is_some(), cause.is_some(), "{pattern}: {error:?}");
        assert!(error.as_deref().unwrap_or_default().contains(cause.unwrap_or_default()), "{error:?}");
    }
}

#[test]
fn a_turn_is_reminded_once_when_it_has_answered() {
    let answer = || reply("Done.", &[]);
    let reminder = due_reminder(&job_that_must_call("crm.add", vec![answer()])).unwrap();
    assert!(reminder.contains("crm.add (the tool crm__add)"), "{reminder}");
    for (steps, is_due) in [
        (vec![reply("", &[])], true),
        (vec![plain("read", &reminder), answer()], true),
        (vec![reply("", &["read"])], false),
        (vec![plain("crm__add", "ok"), answer()], false),
        (vec![answer(), note(&reminder), answer()], false),
        (vec![note(LAST_CALL_NOTE), answer()], false),
    ] {
        let run = job_that_must_call("crm.add", steps);
        assert_eq!(due_reminder(&run).is_some(), is_due, "{:?}", run.steps);
    }
}

#[test]
fn a_tool_has_failed_if_none_of_its_calls_worked_and_something_is_amiss() {
    let no_match = "Error: `old` does not occur";
    for (steps, expected) in [
        (vec![plain("crm__add", "Error: a"), plain("read", "ok"), plain("crm.add", "Error: b\n c")], "crm.add 2 b c"),
        (vec![plain("crm__add", "Error: a"), plain("crm.add", "ok")], ""),
        (vec![plain("mcp_1crm__add", "Error: \x1b[0m")], "1crm.add 1 \u{fffd}[0m"),
        (vec![plain("exec", "[exit status 7]\nout\n[stderr]\nno route")], "exec 1 exit status 7: no route"),
        (vec![plain("exec", "[exit status 1]\n")], ""),
        (vec![plain("exec", "[ended by signal 9]\n"), background()], ""),
        (vec![on_file("read", "./memory/2027-01-01.md", MISSING), on_file("read", "USER.md", MISSING)], ""),
        (vec![on_file("read", "memory/a.md", MISSING), on_file("read", "sales.csv", MISSING)], "read 1 No such"),
        (vec![plain("read", NO_SUCH_FILE), on_file("read", "sales.csv", MISSING)], "read 1 No such"),
        (vec![spawned(), note("Task run_2 (\"(Go) \") has succeeded.")], ""),
        (vec![spawned(), note("Task run_3 (\"Go\") has failed.")], ""),
        (vec![spawned(), note("Task run_2 (\"Go\") has timed out.")], "spawn 1 its task has timed out"),
        (vec![on_file("read", "memory/a.md", "Error: Permission denied (os error 13)")], "read 1 Permission"),
        (vec![on_file("read", "seen.json", MISSING), on_file("write", "seen.json", "ok")], ""),
        (vec![on_file("edit", "a.md", no_match), on_file("write", "a.md", "ok")], ""),
        (vec![on_file("write", "a.md", "ok"), on_file("edit", "a.md", no_match)], "edit 1 `old`"),
        (vec![call("message", json!({"text": "NO_REPLY"}), "Error: never sent")], ""),
        (vec![call("message", json!({"text": "Hello"}), "Error: no such route")], "message 1 no such route"),
    ] {
        assert!(failed_tools(&chat_turn(steps.clone())).is_empty());
        let failed = failed_tools(&job_turn(Origin::Schedule, steps));
        let found: Vec<_> = failed.iter().map(|it| format!("{} {} {}", it.tool, it.calls, it.error)).collect();
        assert!(found.len() == usize::from(!expected.is_empty()) && found.concat().starts_with(expected), "{found:?}");
    }
}
