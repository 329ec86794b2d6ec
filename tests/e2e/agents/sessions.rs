//! Tests what a turn sees, how a session is kept within its context window, and messages that arrive in mid-turn.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['read', 'exec']\nsandbox = false\n";

fn is_for_a_summary(ask: &Ask) -> bool {
    text(&ask.messages[0]["content"]).starts_with("Summarise")
}

/// Returns a summary that keeps every word that starts with FACT.
fn summarise(ask: &Ask) -> Say {
    Say::text(ask.opening().split_whitespace().filter(|word| word.starts_with("FACT")).collect::<Vec<_>>().join(" "))
}

fn turn_with_a_tool(tend: &Tend, number: usize) -> Outcome {
    tend.try_run(&format!(
        "chat 'FACT{number} {} \n{}'",
        "filler ".repeat(60),
        order(&[("read", json!({"path": "."}))])
    ))
}

#[test]
fn older_turns_are_summarised_and_every_request_stays_valid_and_within_the_window() {
    let model = Model::scripted(|ask| if is_for_a_summary(ask) { summarise(ask) } else { ask.obey() });
    let tend = Tend::serving(&format!("{}context_tokens = 2000\n{AGENT}", model.config()));
    (0..20).for_each(|number| assert_eq!(turn_with_a_tool(&tend, number).code, 0));
    let asks = model.asks();
    (0..20).for_each(|number| assert_has(&asks.last().unwrap().raw, &[&format!("FACT{number}")]));
    assert!(asks.iter().all(|ask| ask.raw.len() < 2000 * 4));
    assert!((3..8).contains(&asks.iter().filter(|ask| is_for_a_summary(ask)).count()));
    assert_eq!(only(tend.list("usage"))["calls"], asks.len());

    let session = only(tend.list("sessions list"));
    assert_eq!((&session["session"], &session["turns"]), (&json!("main/main"), &json!(20)));
    assert_has(&tend.run("sessions show main --limit 1"), &["FACT0", "Agent calls read", "FACT19"]);
    tend.run("sessions reset");
    assert!(tend.run("chat hello").len() < 200 && !model.asks().pop().unwrap().raw.contains("FACT"));
    assert_has(&tend.fails("sessions show other", 2), &["main/other"]);
}

#[test]
fn a_summary_that_fails_or_is_cut_by_a_crash_costs_the_turn_nothing() {
    let summaries = std::sync::atomic::AtomicUsize::new(0);
    let model = Model::scripted(move |ask| {
        match is_for_a_summary(ask).then(|| summaries.fetch_add(1, std::sync::atomic::Ordering::SeqCst)) {
            Some(0) => Say::Status(500),
            Some(1) => Say::Hang,
            Some(_) => summarise(ask),
            None => ask.obey(),
        }
    });
    let job = "[jobs.next]\nevery = '1d'\nprompt = 'Go.'\nsession = 'main'";
    let mut tend = Tend::serving(&format!("{}context_tokens = 2000\n{AGENT}{job}", model.config()));
    let summaries = || model.asks().iter().filter(|ask| is_for_a_summary(ask)).count();
    (0..).take_while(|_| summaries() == 0).for_each(|number| assert_eq!(turn_with_a_tool(&tend, number).code, 0));
    assert_has(&only(tend.notices()), &["main/main goes on without some of its earlier turns", "500"]);
    tend.run("jobs run next");
    until(|| summaries() == 2);
    tend.kill();
    tend.start();
    tend.await_run("next", "succeeded");
    assert_has(&model.asks().pop().unwrap().raw, &["A summary of the conversation", "FACT0"]);
}

#[test]
fn every_request_is_valid_after_a_crash_or_a_cancel_between_a_call_and_its_result() {
    for_each(["after finish_step 1", "after begin_step 2", "after tool 1", "before finish_step 2"], |point| {
        let model = Model::obeying();
        let job = job_calling("first", &[("exec", json!({"command": "true"}))]);
        let mut tend = Tend::new(&format!("{}{AGENT}{job}session = 'main'", model.config()));
        tend.spawn(&[("TEND_TEST_CRASH", point)]);
        tend.crash();
        tend.start();
        tend.settle();
        assert_has(&tend.run("chat hello"), &["Heard"]);
        assert_has(&model.asks().pop().unwrap().raw, &["tool_call_id"]);
    });
}

#[test]
fn huge_results_give_way_and_leave_the_session_usable() {
    // In one of these two context windows, the truncated results fit to the byte.
    for_each([4000, 4001], |tokens| {
        let model = Model::scripted(|ask| match (is_for_a_summary(ask), ask.results().len()) {
            (true, _) | (_, 4) => Say::text("Done."),
            _ => Say::call("exec", json!({"command": "seq 1000000"})),
        });
        let tend = Tend::serving(&format!("{}context_tokens = {tokens}\n{AGENT}", model.config()));
        assert_eq!([tend.run("chat one"), tend.run("chat two")], ["Done.\n"; 2]);
        assert_has(model.asks()[4].results()[0], &["cut to fit"]);
        assert!(model.asks().iter().all(|ask| ask.raw.len() < 4000 * 4));
    });
}

#[test]
fn skills_are_listed_by_name_and_description_and_not_in_a_light_context() {
    let model = Model::saying("Fine.");
    let tend = Tend::serving(&format!(
        "{}{AGENT}[jobs.light]\nevery = '1d'\nprompt = 'Go.'\nlight_context = true",
        model.config()
    ));
    tend.write("work/skills/tax/SKILL.md", "---\r\nname: tax\r\ndescription: Files the return.\r\n---\r\nTHE-BODY");
    tend.write("work/skills/notes.txt", "");
    tend.run("chat hello");
    tend.run("jobs run light --wait");
    let asks = model.asks();
    assert_has(&asks[0].raw, &["- tax (skills/tax/SKILL.md): Files the return."]);
    assert!(!asks[0].raw.contains("THE-BODY") && !asks[1].raw.contains("SKILL"));
}

/// A token has about 3.75 bytes of this JSON, so dividing by 3.6 overestimates the tokens. The live tests count with a
/// real tokenizer.
#[test]
fn a_light_heartbeat_a_default_job_and_a_default_chat_send_little() {
    let requests = requests_of_a_light_heartbeat_a_job_and_a_chat();
    let sizes: Vec<_> = requests.iter().map(|request| request.raw.len() * 10 / 36).collect();
    assert!(sizes[0] < 1000 && sizes[1] < 1200 && sizes[2] < 2500, "{sizes:?}");
}

#[test]
fn a_message_in_mid_turn_joins_it_waits_or_ends_it() {
    for_each(["steer", "followup", "interrupt"], |mode| {
        let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
        let channel = chat.listening_channel("phone");
        let tend = Tend::serving(&format!("{}{channel}{AGENT}when_busy = '{mode}'", model.config()));
        let in_the_group =
            |who, text: &str| chat.hear(Said { who, text: text.to_owned(), in_group: true, ..Said::default() });
        let command = format!("cd ../..; echo > began; {UNTIL_GO}");
        in_the_group(Who::Owner, &order(&[("exec", json!({"command": command}))]));
        tend.first_line("work/began");
        in_the_group(Who::Friend, "ANOTHER");
        in_the_group(Who::Owner, "SECOND");
        until(|| tend.runs_from("chat").len() == 3);
        if mode != "interrupt" {
            tend.write("work/go", "");
        }
        tend.settle();
        let answers: Vec<_> = chat
            .texts()
            .iter()
            .map(|text| ["exit status", "ANOTHER", "SECOND"].into_iter().find(|word| text.contains(word)).unwrap())
            .collect();
        let (runs, expected): (_, &[_]) = match mode {
            "steer" => (["succeeded", "succeeded", "skipped steered"], &["SECOND", "ANOTHER"]),
            "followup" => (["succeeded"; 3], &["exit status", "ANOTHER", "SECOND"]),
            _ => (["cancelled interrupted", "succeeded", "succeeded"], &["ANOTHER", "SECOND"]),
        };
        assert_eq!((run_outcomes(&tend.runs_from("chat")), &answers[..]), (runs.map(String::from).to_vec(), expected));
        assert_has(&model.asks().pop().unwrap().raw, &["echo > began", "ANOTHER", "SECOND"]);
    });
}

#[test]
fn a_chat_on_the_command_line_that_joined_another_gets_its_answer() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    std::thread::scope(|scope| {
        let first = scope.spawn(|| {
            tend.run(&format!("chat '{}'", order(&[("exec", json!({"command": format!("echo > began; {UNTIL_GO}")}))])))
        });
        tend.first_line("work/began");
        let second = scope.spawn(|| tend.run("chat SECOND"));
        until(|| tend.runs_from("chat").len() == 2);
        tend.write("work/go", "");
        assert_eq!([first, second].map(|chat| chat.join().unwrap()), ["Heard: SECOND\n"; 2]);
    });
}

#[test]
fn neither_a_smaller_model_nor_a_long_message_has_the_session_summarised() {
    let model = Model::saying("Fine.");
    let small = model.config().replace("models.scripted", "models.small") + "context_tokens = 1500\n";
    let job = "[jobs.small]\nevery = '1d'\nprompt = 'Go.'\nsession = 'main'\nmodel = 'small'";
    let tend =
        Tend::serving(&format!("{}context_tokens = 8000\n{small}{AGENT}model = 'scripted'\n{job}", model.config()));
    (0..4).for_each(|_| drop(tend.run(&format!("chat {}", "x".repeat(2000)))));
    tend.run("jobs run small --wait");
    tend.run(&format!("chat {}", "x".repeat(20_000)));
    assert!(!model.asks().iter().any(is_for_a_summary));
}

#[test]
fn a_window_that_is_smaller_than_the_config_says_costs_old_turns_and_a_notice_but_no_answer() {
    let model = Model::scripted(|ask| match ask.raw.len() {
        ..6000 => Say::text("Fine."),
        _ => Say::Refusal(400, "0", json!({"message": "the request exceeds the available context size"})),
    });
    let tend = Tend::serving(&(model.config() + AGENT));
    (0..12).for_each(|_| assert_eq!(tend.run(&format!("chat {}", "x".repeat(1000))), "Fine.\n"));
    assert_has(&only(tend.notices()), &["without some of its earlier turns", "lower `context_tokens`"]);
}
