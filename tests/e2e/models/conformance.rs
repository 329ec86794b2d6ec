//! Tests what a turn must do with every provider. The scripted providers reject what the real ones reject.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

const AGENT: &str = "[agents.main]\nmodel = 'scripted'\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

fn append_to_done() -> (&'static str, Value) {
    ("exec", json!({"command": "echo >> done"}))
}

/// Returns a tool call that writes to `MEMORY.md`, which changes the system prompt of any new turn.
fn remember() -> (&'static str, Value) {
    ("write", json!({"path": "MEMORY.md", "content": "A-NEW-FACT"}))
}

fn spare(model: &Model, provider: Provider) -> String {
    format!("fallbacks = ['spare']\n{}", model.config_for(provider).replace("models.scripted", "models.spare"))
}

/// Splits a request into its conversation and the rest of its body. Anthropic's cache markers are removed from both,
/// because they move between requests.
fn split(request: &Request) -> (Vec<Value>, Value) {
    let mut body: Value =
        serde_json::from_str(&request.raw.replace(r#","cache_control":{"type":"ephemeral"}"#, "")).unwrap();
    let key = ["messages", "input", "contents"].into_iter().find(|key| body[key].is_array()).unwrap();
    (body[key].take().as_array().unwrap().clone(), body)
}

fn begins_with(request: &Request, earlier: &Request) -> bool {
    let ((conversation, rest), (earlier_conversation, earlier_rest)) = (split(request), split(earlier));
    conversation.starts_with(&earlier_conversation) && rest == earlier_rest
}

/// Asserts that each request begins with the whole of the previous one, and has the reasoning of every reply so far.
#[track_caller]
fn assert_requests_only_grow(model: &Model, replies: &[usize]) {
    model.assert_no_rule_was_broken();
    let requests = model.requests();
    for pair in requests.windows(2) {
        assert!(begins_with(&pair[1], &pair[0]), "{}\n{}", pair[0].raw, pair[1].raw);
    }
    replies.iter().for_each(|number| assert_has(&requests.last().unwrap().raw, &[&format!("THOUGHT-{number}_")]));
}

#[test]
fn a_tool_round_carries_the_call_its_result_the_key_and_the_usage() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| match ask.number {
            0 => Say::Call { narration: "Let me see.", tool: "read".to_owned(), arguments: json!({"path": "note"}) },
            _ => Say::text(format!("It says {}.", ask.results()[0])),
        });
        let tend = Tend::serving(&format!("{}api_key = 'k3y'\n{AGENT}", model.config_for(provider)));
        tend.write("work/note", "日本");
        let run = tend.json("chat 'What is in the note?'");
        assert_eq!(run["output"], "It says 日本.");
        assert_eq!(run["steps"][2]["usage"]["tokens"], json!({"input": 11, "cached": 0, "output": 7}));
        assert_has(&format!("{:?}", model.requests()[1].headers), &["k3y"]);
        assert_requests_only_grow(&model, &[0]);
    });
}

#[test]
fn parallel_calls_are_each_made_once_and_answered_in_order() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(Ask::obey_at_once);
        let tend = Tend::serving(&(model.config_for(provider) + AGENT));
        ["one", "two"].iter().for_each(|name| tend.write(&format!("work/{name}"), name));
        assert_eq!(tend.call(&[read("two"), read("one"), read("one")]), ["two", "one", "one"]);
        assert_eq!(model.count(), 2);
        assert_requests_only_grow(&model, &[0]);
    });
}

#[test]
fn a_turn_that_is_killed_between_two_calls_goes_on_from_the_same_request() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(Ask::obey_at_once);
        let job = job_calling("note", &[remember(), append_to_done(), read("MEMORY.md")]);
        let mut tend = Tend::new(&format!("{}{AGENT}{job}", model.config_for(provider)));
        tend.spawn(&[("TEND_TEST_CRASH", "after finish_step 3")]);
        tend.crash();
        tend.start();
        assert_has(text(&tend.await_run("note", "succeeded")["output"]), &["A-NEW-FACT"]);
        assert_eq!((tend.lines("work/done").len(), model.count()), (1, 2));
        assert_has(&model.requests()[1].raw, &["Tend was restarted"]);
        assert_requests_only_grow(&model, &[0]);
    });
}

#[test]
fn a_turn_that_waits_goes_on_with_the_prompt_and_the_tools_that_it_opened_with() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| match ask.number {
            2 => Say::Refusal(429, "600", json!({"message": "Slow down."})),
            _ if ask.opening().contains("DO ") => ask.obey(),
            _ => Say::Hang,
        });
        let goal = ("set_goal", json!({"objective": "Rest.", "follow_up": false}));
        let job = job_calling("note", &[remember(), goal]) + "session = 'main'\ntools = ['write', 'set_goal']";
        let config = model.config_for(provider).replace("retries = 0\n", "");
        let tend = Tend::serving_at(NEW_YEAR, &format!("{config}{AGENT}{job}"));
        tend.await_run("note", "waiting");
        tend.jump_to("2027-01-01T00:11:00Z");
        tend.await_run("note", "succeeded");
        let requests = model.requests();
        assert!(begins_with(&requests[2], &requests[1]) && begins_with(&requests[1], &requests[0]));
        assert_eq!(requests[3].raw, requests[2].raw);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_trim_drops_only_the_reasoning_that_it_unbinds_and_later_requests_grow_again() {
    for_each(PROVIDERS, |provider| {
        let model = Model::obeying();
        let tend = Tend::serving(&format!("{}context_tokens = 8000\n{AGENT}", model.config_for(provider)));
        tend.write("work/big", "word ".repeat(1400));
        tend.write("work/small", "word");
        let results = tend.call(&[read("big"), read("big"), read("big"), read("small"), read("small")]);
        assert_has(&results[0], &["cut to fit"]);
        let requests = model.requests();
        let grew: Vec<_> = requests.windows(2).map(|pair| begins_with(&pair[1], &pair[0])).collect();
        assert_eq!(grew, [true, true, false, true, true]);
        assert_has(&requests[5].raw, &["THOUGHT-0_", "THOUGHT-3_", "THOUGHT-4_"]);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_fallback_in_mid_turn_takes_over_another_providers_calls_and_hands_its_own_back() {
    for_each(PROVIDERS.into_iter().zip(PROVIDERS.into_iter().cycle().skip(1)), |(provider, fallback)| {
        let first = Model::scripted(|ask| if ask.number == 1 { Say::Status(401) } else { ask.obey() });
        let second = Model::obeying();
        let tend = Tend::serving(&format!("{}{}{AGENT}", first.config_for(provider), spare(&second, fallback)));
        assert_eq!(tend.call(&[append_to_done(), read("done")])[1], "\n");
        assert!(!second.requests()[0].raw.contains("THOUGHT"));
        assert_requests_only_grow(&second, &[0]);

        assert_eq!(tend.call(&[read("done")]), ["\n"]);
        assert_eq!(first.count(), 4);
        assert_requests_only_grow(&first, &[0, 2]);
    });
}

#[test]
fn a_second_turn_begins_with_the_whole_of_the_first_until_a_workspace_file_changes() {
    for_each(PROVIDERS, |provider| {
        let model = Model::obeying();
        let mut tend = Tend::serving(&(model.config_for(provider) + AGENT));
        tend.call(&[read(".")]);
        tend.stop();
        tend.start();
        tend.run("chat hello");
        tend.call(&[remember()]);
        assert_requests_only_grow(&model, &[0, 1, 2, 3]);

        tend.call(&[read(".")]);
        tend.run("chat hello");
        let requests = model.requests();
        assert_has(text(&model.asks()[5].messages[0]["content"]), &["A-NEW-FACT"]);
        assert!(begins_with(&requests[6], &requests[5]) && begins_with(&requests[7], &requests[6]));
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_jobs_result_that_comes_in_the_middle_of_a_chat_turn_goes_behind_it() {
    let (model, other) = (Model::obeying(), Model::saying("THE-RESULT"));
    let job = "[jobs.beside]\nevery = '1d'\nprompt = 'Go.'\nsession = 'current'\nmodel = 'other'";
    let models = other.config().replace("models.scripted", "models.other");
    let tend = Tend::serving(&format!("{}{models}{AGENT}{job}", model.config_for(ANTHROPIC)));
    let (program, state) = (env!("CARGO_BIN_EXE_tend"), tend.path("state"));
    let command = format!("'{program}' --state-dir '{}' jobs run beside --wait > /dev/null", state.display());
    tend.call(&[("exec", json!({"command": command}))]);
    assert_has(&tend.run("chat hello"), &["Heard"]);
    assert_has(&model.requests()[2].raw, &["THE-RESULT"]);
    assert_requests_only_grow(&model, &[0, 1]);
}

#[test]
fn a_secret_in_a_reply_is_neither_stored_nor_sent_back() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| {
            if ask.number == 0 { Say::call("read", json!({"path": "top\"SECRET-KEY"})) } else { ask.obey() }
        });
        let tend = Tend::serving(&format!("{}api_key = 'top\"SECRET-KEY'\n{AGENT}", model.config_for(provider)));
        let run = tend.run("--json chat hello");
        assert!(!run.contains("SECRET-KEY") && !model.requests()[1].raw.contains("SECRET-KEY"));
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn an_output_limit_delivers_its_text_marked_as_cut_and_makes_no_call() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| {
            let (tool, arguments) = append_to_done();
            let narration = if ask.number == 0 { "The disk is fi" } else { "" };
            Say::Call { narration, tool: tool.to_owned(), arguments }.ending(End::OutputLimit)
        });
        let tend = Tend::serving(&(model.config_for(provider) + AGENT));
        assert_eq!(tend.run("chat one"), "The disk is fi\n[cut at the model's output limit]\n");
        assert_has(&tend.fails("chat two", 1), &["output limit", "`max_tokens`"]);
        assert!(!tend.path("work/done").exists());
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn any_other_end_and_a_cut_stream_are_failed_calls_that_are_retried() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| match ask.number {
            0 => Say::text("The disk is fi").ending(End::Failed),
            1 => Say::Cut,
            _ => Say::text("The disk is fine."),
        });
        let config = model.config_for(provider).replace("retries = 0\n", "");
        let mut tend = Tend::new(&format!("{config}[jobs.disk]\nat = '0s'\nprompt = 'Go.'"));
        tend.set_clock(NEW_YEAR, 30);
        tend.start();
        let steps = tend.await_run("disk", "succeeded")["steps"].clone();
        let cause = text(&steps[0]["result"]["busy"]["error"]).to_lowercase();
        assert!(
            ["with: error", "an error occurred", "schema_enf", "malformed", "runner"]
                .iter()
                .any(|word| cause.contains(word)),
            "{cause}"
        );
        assert_has(text(&steps[1]["result"]["busy"]["error"]), &["cut off"]);
        until(|| tend.results() == ["The disk is fine."]);
    });
}

#[test]
fn a_refusal_goes_to_the_fallback_unretried_and_leaves_the_context_of_the_model_that_refused() {
    for_each(PROVIDERS, |provider| {
        let refusals = std::sync::Arc::new(AtomicUsize::new(0));
        let counted = refusals.clone();
        let first = Model::scripted(move |ask| match ask.raw.contains("FORBIDDEN") {
            true => {
                counted.fetch_add(1, Ordering::SeqCst);
                Say::text("I was abou").ending(End::Refused)
            }
            false => ask.obey(),
        });
        let second = Model::obeying();
        let config = first.config_for(provider).replace("retries = 0\n", "");
        let tend = Tend::serving(&(config.clone() + AGENT));
        tend.write("work/page", "FORBIDDEN");
        tend.run("chat EARLIER");
        assert_has(&tend.fails(&format!("chat '{}'", order(&[read("page")])), 1), &["withheld"]);
        assert_has(&tend.run("chat hello"), &["Heard"]);

        tend.write("config.toml", format!("{config}{}{AGENT}", spare(&second, provider)));
        tend.run("reload");
        assert_eq!(tend.call(&[read("page")]), ["FORBIDDEN"]);
        tend.run("chat again");
        assert_has(&first.requests().pop().unwrap().raw, &["EARLIER", "It had called these tools: read"]);
        assert_eq!((refusals.load(Ordering::SeqCst), second.count()), (2, 1));
        first.assert_no_rule_was_broken();
    });
}

#[test]
fn a_model_that_says_nothing_is_asked_once_more() {
    for_each(PROVIDERS, |provider| {
        let model = Model::scripted(|ask| match ask.number {
            2 => Say::call("read", json!({"path": "note"})),
            4 => Say::text("Done."),
            _ => Say::text(""),
        });
        let tend = Tend::serving(&model.config_for(provider));
        assert_has(&tend.fails("chat first", 1), &["empty"]);
        assert_eq!((tend.run("chat second"), model.count()), ("Done.\n".to_owned(), 5));
        model.assert_no_rule_was_broken();
    });
}
