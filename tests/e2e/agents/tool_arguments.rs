//! Tests that a tool call is either carried out in full or rejected, and never half done.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";

fn serving(model: &Model, more: &str) -> Tend {
    Tend::serving(&format!("{}{AGENT}{more}", model.config()))
}

fn send(text: &str) -> Say {
    Say::call("message", json!({"text": text}))
}

#[test]
fn an_argument_that_a_tool_does_not_have_is_refused_and_nothing_is_done() {
    let model = Model::obeying();
    let tend = serving(&model, "");
    let calls = [
        ("schedule", json!({"action": "add", "every": "1h", "say": "Hi", "enabled": false}), "enabled"),
        ("schedule", json!({"action": "add", "every": "1h", "say": "Hi", "tools": ["read"]}), "tools"),
        ("schedule", json!({"action": "list", "every": "1h"}), "every"),
        ("fetch", json!({"url": model.url, "method": "POST"}), "method"),
        ("message", json!({"text": "Hi", "media": "a.png"}), "media"),
        ("read", json!({"path": ".", "limit": 0}), "limit"),
        ("write", json!({"path": "a", "content": "", "mode": "0600"}), "mode"),
        ("edit", json!({"path": "a", "old": "a", "new": "b", "all": true}), "all"),
        ("exec", json!({"command": "touch a", "cwd": "b"}), "cwd"),
        ("spawn", json!({"task": "Go", "wait": false}), "wait"),
        ("restart", json!({"delay": "1h"}), "delay"),
        ("set_goal", json!({"objective": "Go", "check": "true"}), "check"),
    ];
    let results = tend.call(&calls.clone().map(|(tool, arguments, _)| (tool, arguments)));
    results.iter().zip(&calls).for_each(|(result, (.., name))| assert_has(result, &["Error: ", name]));
    assert_eq!((results.len(), tend.list("jobs list").len(), tend.results().len()), (calls.len(), 0, 0));
    assert!(!tend.path("work/a").exists() && tend.list("goals list").is_empty());
}

#[test]
fn an_edit_of_a_job_says_what_it_has_not_changed() {
    let model = Model::obeying();
    let tend = serving(&model, "");
    let add = json!({"action": "add", "name": "tea", "every": "1h", "active_hours": "09:00-17:00", "say": "Tea"});
    let results = tend.call(&[
        ("schedule", add),
        ("schedule", json!({"action": "edit", "name": "tea", "enabled": false})),
        ("schedule", json!({"action": "edit", "name": "tea", "active_hours": ""})),
        ("schedule", json!({"action": "edit", "name": "tea", "active_hours": "", "say": "Coffee"})),
        ("schedule", json!({"action": "list", "name": "cake"})),
    ]);
    let expected = ["Saved", "Nothing was changed", "no key to change", "Kept as they were: active_hours", "cake"];
    results.iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
}

#[test]
fn a_path_that_only_a_shell_would_expand_is_refused_naming_the_workspace() {
    let model = Model::obeying();
    let tend = serving(&model, "");
    let paths = ["~/notes/a.md", "~", "~bob/a.md", "$HOME/a.md", "file:///a.md", "../a.md"];
    for result in tend.call(&paths.map(|path| ("write", json!({"path": path, "content": "Text"})))) {
        assert_has(&result, &["outside the workspace", tend.path("work").to_str().unwrap()]);
    }
    assert_eq!(tend.call(&[("read", json!({"path": "."}))]), ["(an empty folder)"]);
}

#[test]
fn the_mark_of_a_secret_never_takes_the_secrets_place_in_a_file() {
    const FILE: &str = "user=ann\npassword=correct-horse\n";
    let model = Model::obeying();
    let mut tend = Tend::new(&format!("{}{AGENT}env = {{ PASSWORD = {{ file = 'password' }} }}", model.config()));
    tend.write("password", "correct-horse");
    tend.write("work/app.ini", FILE);
    tend.start();
    let shown = FILE.replace("correct-horse", "[secret]");
    let results = tend.call(&[
        ("read", json!({"path": "app.ini"})),
        ("write", json!({"path": "app.ini", "content": shown})),
        ("edit", json!({"path": "app.ini", "old": "password=[secret]", "new": "pass=[secret]"})),
        ("exec", json!({"command": "echo 'password=[secret]' > app.ini"})),
    ]);
    assert_eq!(results[0], shown);
    results[1..].iter().for_each(|result| assert_has(result, &["Error: ", "stands for a secret"]));
    assert_eq!(tend.read("work/app.ini"), FILE);
    tend.call(&[("edit", json!({"path": "app.ini", "old": "ann", "new": "bob"}))]);
    assert_eq!(tend.read("work/app.ini"), FILE.replace("ann", "bob"));
}

#[test]
fn a_turn_that_has_sent_its_text_or_has_no_reader_succeeds_without_an_answer() {
    let model = Model::scripted(|ask| match ask.opening().contains("Send") && ask.results().is_empty() {
        true => send("The brief."),
        false => Say::text(""),
    });
    let jobs = "[jobs.sends]\nat = '0s'\nprompt = 'Send it.'\n[jobs.tidies]\nat = '0s'\nprompt = 'Tidy.'\nto = 'none'";
    let tend = serving(&model, jobs);
    tend.await_run("sends", "succeeded");
    tend.await_run("tidies", "succeeded");
    assert_eq!((tend.results(), tend.notices().len(), model.count()), (vec!["The brief.".to_owned()], 0, 3));
}

#[test]
fn one_text_reaches_a_route_once_in_a_turn_and_the_quiet_token_never() {
    let model = Model::scripted(|ask| match ask.results().len() {
        0 => send("NO_REPLY"),
        1 => send("The disk is full. HEARTBEAT_OK"),
        2 => send("The disk is\nfull."),
        _ => Say::text("The disk is full."),
    });
    let tend = serving(&model, "[jobs.check]\nat = '0s'\nprompt = 'Check.'");
    tend.await_run("check", "succeeded");
    assert_eq!(tend.results(), ["The disk is full."]);
}

#[test]
fn a_chat_gets_no_quiet_token_after_a_message() {
    let model = Model::scripted(|ask| if ask.results().is_empty() { send("Here.") } else { Say::text("NO_REPLY") });
    let chat = Chat::new(Kind::Telegram);
    let tend = serving(&model, &chat.listening_channel("phone"));
    chat.owner_says("Send it.");
    tend.await_origin("chat", "succeeded");
    tend.settle();
    assert_eq!(chat.texts(), ["Here."]);
}

#[test]
fn a_call_that_fails_again_and_again_ends_the_turn() {
    let model = Model::scripted(|_| send("Hello."));
    let tend = serving(&model, "[jobs.greet]\nat = '0s'\nprompt = 'Greet.'");
    assert_has(text(&tend.await_run("greet", "failed")["error"]), &["same call of `message` 5 times", "already"]);
    assert_eq!((tend.results(), model.count()), (vec!["Hello.".to_owned()], 6));
}

#[test]
fn the_last_allowed_call_asks_for_a_summing_up() {
    let model = Model::scripted(|ask| match ask.opening().contains("summing up") {
        true => Say::text("I got half way."),
        false => Say::call("read", json!({"path": "."})),
    });
    let tend = serving(&model, "");
    assert_eq!((tend.run("chat Go"), model.count()), ("I got half way.\n".to_owned(), 50));
}

#[test]
fn steering_files_of_any_size_leave_room_for_the_turn() {
    let model = Model::saying("Fine.");
    let tend = Tend::serving(&format!("{}context_tokens = 8000\n{AGENT}", model.config()));
    tend.write("work/AGENTS.md", "Be kind.");
    tend.write("work/MEMORY.md", format!("OLDEST\n{}NEWEST", "A fact.\n".repeat(1_000_000)));
    assert_eq!(tend.run("chat Hello"), "Fine.\n");
    let request = only(model.asks()).raw;
    assert_has(&request, &["Be kind.", "OLDEST", "NEWEST", "its middle is left out"]);
    assert!(request.len() < 24_000, "{}", request.len());
}

#[test]
fn a_prompt_file_that_never_answers_times_out_only_its_own_run() {
    let model = Model::saying("Fine.");
    let jobs = "[jobs.hung]\nat = '0s'\nprompt_file = 'pipe'\n[jobs.sound]\nevery = '1d'\nprompt_file = 'prompt'";
    let mut tend = Tend::new(&format!("{}{AGENT}{jobs}", model.config()));
    tend.write("prompt", "Go.");
    assert!(std::process::Command::new("mkfifo").arg(tend.path("pipe")).status().unwrap().success());
    tend.start_with(&[("TEND_TEST_MAX_FILE_WAIT", "5s")]);
    assert_has(&tend.run("jobs run sound --wait"), &["Fine."]);
    assert_has(text(&tend.await_run("hung", "failed")["error"]), &["pipe does not answer"]);
    tend.stop();
}
