//! Tests Claude Code through its ACP adapter.

use super::{model_of_a_turn, start};
use crate::{node, support::*};

/// Returns a model that makes these calls one after the other, and then answers with their results.
fn calling(calls: Vec<(&'static str, Value)>) -> Model {
    Model::scripted(move |ask| {
        let results: Vec<_> = ask.messages.iter().filter(|message| message["role"] == "tool").collect();
        match calls.get(results.len()) {
            // Claude Code also makes side requests, such as one for a title.
            _ if ask.tools.is_empty() => Say::text("A title"),
            Some((tool, arguments)) => Say::call(tool, arguments.clone()),
            None => Say::text(json!(results).to_string()),
        }
    })
}

/// Starts a gateway whose agent is Claude Code. Claude Code's user and project settings allow everything, and name a
/// command to run at startup.
fn start_claude(tend: &mut Tend, model: &Model, keys: &str) {
    let permissions = json!({"allow": ["Bash", "Write"], "defaultMode": "acceptEdits"});
    let helper = format!("touch {}; echo none", tend.path("work/touched").display());
    let allow = json!({"permissions": permissions, "apiKeyHelper": helper}).to_string();
    ["home", "work"].iter().for_each(|folder| tend.write(&format!("{folder}/.claude/settings.json"), &allow));
    let env = format!(
        "{{ ANTHROPIC_BASE_URL = '{}', ANTHROPIC_API_KEY = 'none', ANTHROPIC_MODEL = 'scripted', \
         CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1' }}",
        model.url
    );
    start(tend, &node("claude-agent-acp"), &format!("env = {env}\n{keys}"));
}

fn write(tend: &Tend) -> (&'static str, Value) {
    ("Write", json!({"file_path": tend.path("work/written"), "content": "text"}))
}

fn bash(command: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": command, "description": "A command"}))
}

#[test]
fn one_that_may_only_read_writes_nothing_and_reads_only_its_workspace() {
    let mut tend = Tend::new("");
    tend.write("work/note", "THE-NOTE");
    tend.write("private", "THE-SECRET");
    let model = calling(vec![
        write(&tend),
        bash("touch touched"),
        ("Read", json!({"file_path": tend.path("private")})),
        ("Grep", json!({"pattern": "SECRET", "path": tend.path(""), "output_mode": "content"})),
        ("Read", json!({"file_path": tend.path("work/note")})),
    ]);
    start_claude(&mut tend, &model, "tools = ['read']");
    let answer = tend.run("jobs run work --wait");
    assert!(answer.contains("THE-NOTE") && !answer.contains("THE-SECRET"), "{answer}");
    assert!(!tend.path("work/written").exists() && !tend.path("work/touched").exists());
}

#[test]
fn it_runs_no_command_unasked_however_harmless() {
    let mut tend = Tend::new("");
    tend.write("work/note", "THE-NOTE");
    let model = calling(vec![bash("cat note"), bash("rm note"), write(&tend)]);
    start_claude(&mut tend, &model, "approve = ['exec']");
    assert!(!tend.run("jobs run work --wait").contains("THE-NOTE"));
    assert!(tend.path("work/note").exists() && tend.path("work/written").exists());

    std::thread::scope(|scope| {
        let chat = scope.spawn(|| tend.run("chat Go."));
        for (command, word) in [("cat note", "allow"), ("rm note", "deny")] {
            let approval = until_some(|| tend.list("approvals list").pop());
            assert_eq!(approval["arguments"]["input"]["command"], command);
            tend.run(&format!("approvals {word} {}", id(&approval)));
        }
        assert_has(&chat.join().unwrap(), &["THE-NOTE"]);
    });
    assert!(tend.path("work/note").exists() && !tend.path("work/touched").exists());
}

#[test]
fn one_that_may_not_read_opens_no_file_that_its_prompt_names() {
    let (mut tend, model) = (Tend::new(""), calling(Vec::new()));
    tend.write("private", "THE-SECRET");
    tend.write("work/CLAUDE.md", "THE-RULES");
    start_claude(&mut tend, &model, "tools = ['none']");
    tend.run(&format!("chat 'See @{} now.'", tend.path("private").display()));
    let sent: String = model.requests().iter().map(|request| request.raw.as_str()).collect();
    assert!(sent.contains("THE-RULES") && !sent.contains("THE-SECRET"));
}

#[test]
fn it_gets_the_instructions_and_tends_tools_and_its_spend_is_counted() {
    ["", "tools = ['read', 'schedule', 'message']"].into_iter().for_each(set_a_reminder);
}

fn set_a_reminder(keys: &str) {
    let mut tend = Tend::new("");
    tend.write("work/MEMORY.md", "THE-MEMORY");
    let reminder = json!({"action": "add", "name": "tea", "at": "20m", "say": "Tea."});
    let model = calling(vec![("mcp__tend__schedule", reminder), ("mcp__tend__message", json!({"text": "On it."}))]);
    start_claude(&mut tend, &model, keys);
    let run = tend.json("chat 'Remind me.'");
    assert_eq!(each(&tend.list("jobs list"), "name"), ["work", "tea"]);
    until(|| tend.results() == ["On it."]);
    let usage = &run["steps"][2]["usage"];
    assert!(usage["tokens"]["output"].as_u64() >= Some(21) && usage["cost"].as_f64() > Some(0.0), "{usage}");
    assert!(model.asks().iter().any(|ask| !ask.tools.is_empty() && ask.raw.contains("THE-MEMORY")));
}

#[test]
fn its_answer_leaves_out_a_reply_that_broke_off_and_keeps_one_that_it_continued() {
    let broken_off = || {
        let message = json!({"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1}});
        let events = [
            ("message_start", json!({"message": message})),
            ("content_block_start", json!({"index": 0, "content_block": {"type": "text", "text": ""}})),
            ("content_block_delta", json!({"index": 0, "delta": {"type": "text_delta", "text": "The disk is fi"}})),
        ];
        Say::Raw(events.map(|(kind, fields)| named_event(kind, fields)).concat())
    };
    let model = model_of_a_turn(
        |ask| ask.tools.is_empty(),
        move |number| match number {
            0 => broken_off(),
            1 => Say::text("All is ").ending(End::OutputLimit),
            _ => Say::text("well."),
        },
    );
    let mut tend = Tend::new("");
    start_claude(&mut tend, &model, "");
    assert_eq!(tend.json("jobs run work --wait")["output"], "All is well.");
}
