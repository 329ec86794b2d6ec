//! Tests that a history that a provider rejects is repaired, so that no session stays broken.

use std::collections::HashSet;

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['read']\n";

/// Returns a model that rejects the requests that `is_bad` selects, with an error message that Tend does not recognise.
fn rejecting(is_bad: impl Fn(&str) -> bool + Send + Sync + 'static) -> Model {
    Model::scripted(move |ask| match is_bad(&ask.raw) {
        true => Say::Refusal(400, "0", json!({"message": "Das geht so nicht."})),
        false if ask.opening().contains("DO ") => ask.obey(),
        false => Say::text("Fine."),
    })
}

/// Sends a chat message, and returns the model requests that it caused.
#[track_caller]
fn chat(tend: &Tend, model: &Model, message: &str) -> Vec<String> {
    let before = model.count();
    tend.try_run(&format!("chat '{message}'"));
    let requests: Vec<_> = model.requests()[before..].iter().map(|request| request.raw.clone()).collect();
    assert_eq!(requests.iter().collect::<HashSet<_>>().len(), requests.len(), "a request was sent again unchanged");
    requests
}

fn last_status(tend: &Tend) -> String {
    run_outcomes(&tend.runs_from("chat")).pop().unwrap()
}

#[test]
fn reasoning_that_is_rejected_is_left_out_from_then_on_and_no_turn_is_lost() {
    for_each([OPENAI, ANTHROPIC, GEMINI, OLLAMA, GROQ, OPENROUTER], |provider| {
        let model = rejecting(|request| request.contains("THOUGHT-0_"));
        let tend = Tend::serving(&(model.config_for(provider) + AGENT));
        let counts = ["FIRST", "SECOND", "THIRD"].map(|message| chat(&tend, &model, message).len());
        assert_eq!((counts, last_status(&tend), tend.notices().len()), ([1, 2, 1], "succeeded".to_owned(), 0));
        assert_has(&model.requests()[3].raw, &["FIRST", "SECOND"]);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_history_that_is_too_long_is_halved_whatever_the_wording_and_stays_so() {
    let model = rejecting(|request| request.len() > 10_000);
    let tend = Tend::serving(&(model.config() + AGENT));
    let counts: Vec<_> =
        (0..11).map(|turn| chat(&tend, &model, &format!("TURN{turn}. {}", "x".repeat(1000))).len()).collect();
    assert_eq!(counts, [1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 1]);
    let last = model.requests().pop().unwrap().raw;
    assert!(!last.contains("TURN0.") && last.contains("TURN7."));
    assert_has(&only(tend.notices()), &["without some of its earlier turns", "Das geht so nicht."]);
}

#[test]
fn a_previous_turn_that_is_rejected_is_all_that_the_session_loses() {
    let model = rejecting(|request| request.contains("POISON") && request.contains("LATER"));
    let tend = Tend::serving(&(model.config() + AGENT));
    ["FIRST", "SECOND", "THIRD", "POISON"].iter().for_each(|message| drop(chat(&tend, &model, message)));
    assert!(chat(&tend, &model, "LATER").len() > 2);
    assert_has(&only(chat(&tend, &model, "AGAIN")), &["FIRST", "SECOND", "THIRD", "LATER"]);
    assert_eq!(tend.json("sessions show")["transcript"][3]["omitted"], json!({"scripted": "whole"}));
}

#[test]
fn a_repair_that_did_not_work_is_not_kept() {
    let model = rejecting(|request| request.contains("BAD"));
    let tend = Tend::serving(&(model.config_for(ANTHROPIC) + AGENT));
    let earlier: Vec<_> = (0..8).flat_map(|turn| chat(&tend, &model, &format!("TURN{turn}."))).collect();
    assert!((4..=10).contains(&chat(&tend, &model, "BAD").len()));
    assert_eq!((earlier.len(), last_status(&tend)), (8, "failed model_error".to_owned()));
    assert_has(&only(chat(&tend, &model, "hello")), &["TURN0.", "THOUGHT-0_", "TURN7."]);
    model.assert_no_rule_was_broken();
}

#[test]
fn a_turns_own_results_are_cut_but_its_calls_are_never_dropped() {
    let model = rejecting(|request| request.len() > 12_000);
    let tend = Tend::serving(&(model.config_for(DEEPSEEK) + AGENT));
    tend.write("work/big", "word ".repeat(6000));
    let results = tend.call(&[("read", json!({"path": "."})), ("read", json!({"path": "big"}))]);
    assert!(results.len() == 2 && results[1].contains("cut to fit"), "{results:?}");
    model.assert_no_rule_was_broken();
}

#[test]
fn with_no_history_to_cut_a_turn_fails_at_once_and_names_its_largest_part() {
    let model =
        Model::scripted(|_| Say::Refusal(400, "0", json!({"message": "Input is too long for requested model."})));
    let tend = Tend::serving(&(model.config() + AGENT));
    tend.write("work/MEMORY.md", "fact ".repeat(5000));
    assert_has(&tend.fails("chat hello", 1), &["Input is too long", "largest part is MEMORY.md"]);
    assert_eq!((model.count(), last_status(&tend)), (1, "failed prompt_too_large".to_owned()));
}

#[test]
fn a_second_refusal_in_a_row_has_the_history_repaired() {
    let model = Model::scripted(|ask| match (ask.raw.contains("FORBIDDEN"), ask.opening().contains("Tell")) {
        (true, _) => Say::text("").ending(End::Refused),
        (_, true) => Say::text("FORBIDDEN"),
        _ => Say::text("Fine."),
    });
    let tend = Tend::serving(&(model.config() + AGENT));
    let counts = ["FIRST", "Tell me.", "hello", "hello again"].map(|message| chat(&tend, &model, message).len());
    assert!(counts[2] == 1 && counts[3] > 1, "{counts:?}");
    assert_has(&only(chat(&tend, &model, "LAST")), &["FIRST", "hello again"]);
    assert_eq!(run_outcomes(&tend.runs_from("chat"))[2..], ["failed model_error", "succeeded", "succeeded"]);
}

#[test]
fn a_window_that_fills_before_the_first_word_is_repaired_like_any_other() {
    let full = data(json!({"choices": [{"delta": {}, "finish_reason": "length"}]}));
    let model =
        Model::scripted(move |ask| if ask.raw.len() > 5000 { Say::Raw(full.clone()) } else { Say::text("Fine.") });
    let tend = Tend::serving(&(model.config() + AGENT));
    (0..8).for_each(|_| assert_eq!(tend.run(&format!("chat {}", "x".repeat(1000))), "Fine.\n"));
}

#[test]
fn neither_a_servers_own_output_limit_nor_a_refused_tool_result_costs_an_earlier_turn() {
    let usage = json!({"prompt_tokens": 5000, "completion_tokens": 2048});
    let limit = data(json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage}));
    let model = Model::scripted(move |ask| match (ask.opening().contains("THINK"), ask.raw.contains("FORBIDDEN")) {
        (true, _) => Say::Raw(limit.clone()),
        (_, true) => Say::text("").ending(End::Refused),
        _ => ask.obey(),
    });
    let tend = Tend::serving(&(model.config() + AGENT));
    tend.write("work/page", format!("{0}FORBIDDEN{0}", "word ".repeat(1000)));
    let read = order(&[("read", json!({"path": "page"}))]);
    let counts = ["FIRST", "SECOND", "THINK", &read, &read].map(|message| chat(&tend, &model, message).len());
    assert_eq!(counts, [1, 1, 1, 2, 2]);
    assert_has(&only(chat(&tend, &model, "hello")), &["FIRST", "SECOND"]);
}

#[test]
fn a_job_that_only_reads_a_conversation_takes_no_turn_out_of_it() {
    let model = rejecting(|request| request.contains("FIRST") && request.contains("THE-JOB"));
    let job = "[jobs.beside]\nevery = '1d'\nprompt = 'THE-JOB'\nsession = 'current'";
    let tend = Tend::serving(&(model.config() + AGENT + job));
    chat(&tend, &model, "FIRST");
    tend.run("jobs run beside --wait");
    assert_eq!(tend.json("sessions show")["transcript"][0]["omitted"], Value::Null);
}

#[test]
fn a_call_that_a_provider_does_not_take_back_is_sent_in_the_portable_form() {
    let model = Model::scripted(|ask| match ask.results().len() {
        0 => Say::call("functions.read", json!({})),
        _ if ask.messages[2].to_string().contains("functions.read") => Say::Status(400),
        _ => Say::text("Fine."),
    });
    assert_eq!(Tend::serving(&(model.config() + AGENT)).run("chat hello"), "Fine.\n");
}

#[test]
fn a_jobs_message_that_has_a_chat_refused_is_not_shown_to_the_next() {
    let model = Model::scripted(|ask| {
        Say::text("Fine.").ending(if ask.raw.contains("FORBIDDEN") { End::Refused } else { End::Good })
    });
    let phone = Chat::new(Kind::Telegram);
    let tend = Tend::serving(&format!("owner = 'phone'\n{}{}", model.config(), phone.listening_channel("phone")));
    let say = |text: &str, turns| {
        phone.hear(Said { text: text.to_owned(), ..Said::default() });
        until(|| tend.runs_from("chat").len() == turns);
        tend.settle();
    };
    say("hello", 1);
    tend.run("jobs add news --at 0s --say FORBIDDEN");
    until(|| phone.texts().contains(&"FORBIDDEN".to_owned()));
    tend.settle();
    say("What is that?", 2);
    say("hello", 3);
    assert_eq!(run_outcomes(&tend.runs_from("chat")), ["succeeded", "failed model_error", "succeeded"]);
}

#[test]
fn a_system_prompt_is_stored_once_and_goes_with_the_last_run_that_had_it() {
    let model = Model::saying("Fine.");
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + AGENT));
    let stored = |tend: &Tend| -> i64 {
        let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
        database.query_row("SELECT count(*) FROM preambles", [], |row| row.get(0)).unwrap()
    };
    ["one", "two"].iter().for_each(|message| drop(chat(&tend, &model, message)));
    tend.write("work/MEMORY.md", "A fact.");
    chat(&tend, &model, "three");
    assert_eq!(stored(&tend), 2);
    tend.come_back_at("2027-01-06T00:00:00Z");
    chat(&tend, &model, "four");
    tend.come_back_at("2027-01-10T00:00:00Z");
    until(|| stored(&tend) == 1);
}
