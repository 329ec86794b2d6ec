//! Tests that a turn cannot claim work that its journal does not show: `must_call`, and the line about failed tools.

use crate::support::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const CLAIM: &str = "I have added the note.";
const REMINDER: &str = "[Tend has not delivered your answer";

/// Returns a config with the MCP server `shop` and the job `note`. The caller may append more of the job's keys.
fn with_a_job(model: &Model) -> String {
    format!(
        "{}[agents.main]\ntools = ['*']\n[mcp.shop]\ncommand = ['sh', '{DATA}/mcp_server.sh']\n\
         effects = {{ fail = 'read' }}\n[jobs.note]\nevery = '30d'\nprompt = 'Add a note.'\n",
        model.config()
    )
}

/// Returns a model that makes one call and then gives `answer`, whatever came of the call.
fn calling(tool: &'static str, arguments: Value, answer: &'static str) -> Model {
    Model::scripted(move |ask| match ask.results()[..] {
        [] => Say::call(tool, arguments.clone()),
        _ => Say::text(answer),
    })
}

/// Returns a model that claims the work at once, and does it only when it is reminded.
fn forgetful() -> Model {
    Model::scripted(|ask| match (ask.opening().starts_with(REMINDER), ask.results().len()) {
        (false, _) => Say::text(CLAIM),
        (true, 0) => Say::call("shop.get.it", json!({})),
        (true, _) => Say::text("Now it is done."),
    })
}

fn run_note(tend: &Tend) -> Value {
    tend.try_run("jobs run note --wait");
    tend.show(tend.runs("note").last().unwrap())
}

#[test]
fn a_turn_that_makes_the_call_once_it_is_reminded_delivers_only_its_second_answer() {
    let model = forgetful();
    let tend = Tend::serving(&(with_a_job(&model) + "must_call = ['shop.get*']"));
    assert_has(&tend.run("jobs run note --dry-run"), &["shop.get.it", "Now it is done."]);
    assert_eq!(run_note(&tend)["status"], "succeeded");
    assert_eq!(tend.results(), ["Now it is done."]);
    model.assert_no_rule_was_broken();
}

#[test]
fn a_turn_that_ends_in_any_way_without_the_call_is_reminded_once_and_fails() {
    for_each([CLAIM, "NO_REPLY", "", "respond"], |ending| {
        let model = Model::scripted(move |_| match ending {
            "respond" => Say::call("heartbeat_respond", json!({"notify": true, "text": CLAIM})),
            text => Say::text(text),
        });
        let quiet = if ending == "respond" { "quiet = 'structured'" } else { "" };
        let tend = Tend::serving(&format!("{}must_call = ['shop.get.it']\n{quiet}", with_a_job(&model)));
        let run = run_note(&tend);
        assert_eq!((&run["status"], &run["reason"]), (&json!("failed"), &json!("missing_call")));
        assert_eq!(model.asks().last().unwrap().raw.matches(REMINDER).count(), 1);
        let notice = only(tend.notices());
        assert!(notice.contains("`shop.get.it` was never called") && !notice.contains(CLAIM), "{notice}");
        assert!(tend.results().is_empty());
        let why = tend.run(&format!("why {}", id(&run))).split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(&why, &["`must_call` is not met", "reminded of that once"]);
        assert_eq!(why.contains("Its answer was not delivered"), !ending.is_empty(), "{why}");
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_call_that_failed_or_was_refused_does_not_meet_must_call() {
    let site = Server::scripted(|_, _| Answer::Status(503));
    let cases = [
        ("shop.fail", "shop__fail", json!({}), "it is locked"),
        ("exec", "exec", json!({"command": "echo no route >&2; exit 7"}), "exit status 7: no route"),
        ("exec", "exec", json!({"command": "true", "background": true}), "only in the background"),
        ("fetch", "fetch", json!({"url": site.url}), "503"),
        ("write", "write", json!({"path": "~/a", "content": "a"}), "outside the workspace"),
    ];
    for_each(cases, |(name, tool, arguments, cause)| {
        let model = Model::scripted(move |ask| match ask.number {
            0 => Say::call(tool, arguments.clone()),
            _ => Say::text(CLAIM),
        });
        let agent = format!("tools = ['*']\nfetchable = ['{}']", site.url.trim_start_matches("http://"));
        let config = with_a_job(&model).replace("tools = ['*']", &agent);
        let tend = Tend::serving(&format!("{config}must_call = ['{name}']"));
        assert_has(text(&run_note(&tend)["error"]), &["`must_call` is not met", cause]);
        assert!(tend.results().is_empty());
    });
}

#[test]
fn a_session_is_told_that_the_claim_in_its_transcript_was_not_delivered() {
    let model = Model::scripted(|ask| match ask.number {
        0 => Say::call("shop__fail", json!({})),
        _ => Say::text(CLAIM),
    });
    let tend = Tend::serving(&(with_a_job(&model) + "must_call = ['shop.fail']\nsession = 'main'"));
    assert_eq!(run_note(&tend)["reason"], "missing_call");
    tend.run("chat 'Is the note there?'");
    assert_has(&model.asks().last().unwrap().raw, &["Tend did not deliver that answer"]);
    assert_eq!(tend.run("recall added note").matches(CLAIM).count(), 1, "only the chat's answer is recalled");
    model.assert_no_rule_was_broken();
}

#[test]
fn a_turn_that_lacks_its_tool_fails_before_any_model_call_and_a_server_that_is_down_disables_no_job() {
    let model = Model::saying(CLAIM);
    let tend = Tend::serving(&(with_a_job(&model) + "must_call = ['shop.fial']"));
    assert_has(text(&run_note(&tend)["error"]), &["`must_call` needs `shop.fial`", "did you mean \"shop.fail\""]);

    let mut tend = Tend::new(&(with_a_job(&model) + "must_call = ['shop.fail']\nstart = '1s'\ndisable_after = 1"));
    tend.write("broken", "");
    tend.start();
    let run = tend.await_run("note", "failed");
    assert_has(text(&run["error"]), &["MCP server \"shop\"", "no such database"]);
    assert_eq!((&run["reason"], model.asks().len()), (&json!("server_down"), 0));
    assert!(tend.notices_with("is disabled").is_empty());
}

#[test]
fn a_must_call_that_cannot_be_met_is_refused_with_its_cause() {
    let model = Model::saying(CLAIM);
    let outside = "[agents.coder]\nacp = ['true']\n[agents.careful]\ntools = ['exec']\napprove = ['exec']";
    let tend = Tend::serving(&(with_a_job(&model) + outside));
    for (flags, cause) in [
        ("--say Hi --must-call read", "applies only with `prompt`"),
        ("--prompt Hi --must-call raed", "did you mean \"read\""),
        ("--prompt Hi --must-call default", "no tool \"default\""),
        ("--prompt Hi --must-call crm.add_note", "no tool \"crm.add_note\""),
        ("--prompt Hi --must-call shop__fail", "spells that tool \"shop.fail\""),
        ("--prompt Hi --must-call read,write --tools read", "add it to the job's `tools`"),
        ("--prompt Hi --must-call schedule", "add it to the job's `tools`"),
        ("--prompt Hi --must-call exec --agent careful", "approvals = \"ask\""),
        ("--prompt Hi --must-call read --agent coder", "outside program"),
    ] {
        let outcome = tend.try_run(&format!("jobs add other --every 1d {flags}"));
        assert_has(&outcome.stderr.split_whitespace().collect::<Vec<_>>().join(" "), &["must_call", cause]);
    }
    tend.run("jobs add other --every 1d --prompt Hi --must-call exec --agent careful --approvals ask");
}

#[test]
fn the_reminder_comes_once_and_the_claim_is_never_sent_after_a_kill_at_each_commit() {
    let points = sweep(3, |nth| {
        let model = Model::saying(CLAIM);
        let mut tend = Tend::new(&format!("{}{}must_call = ['write']", model.config(), job_calling("note", &[])));
        tend.set_clock(NEW_YEAR, 50);
        tend.spawn(&[("TEND_TEST_CRASH", &format!("* * {nth}"))]);
        until(|| tend.has_exited() || model.count() >= 2 && tend.is_settled());
        let has_crashed = tend.end_trial();
        tend.start();
        assert_eq!(tend.await_run("note", "failed")["reason"], "missing_call");
        assert_eq!(model.asks().last().unwrap().raw.matches(REMINDER).count(), 1);
        assert!(tend.results().is_empty());
        has_crashed
    });
    assert!(points > 10, "only {points} crash points were reached");
}

const LINE: &str = "[Tend: in this run, the call of `shop.fail` failed (`it is locked`).]";

#[test]
fn a_result_tells_of_a_tool_that_only_failed_but_a_chat_does_not() {
    let model = Model::scripted(|ask| match ask.messages.iter().any(|message| message["role"] == "tool") {
        true => Say::text(CLAIM),
        false => Say::call("shop__fail", json!({})),
    });
    let tend = Tend::serving(&with_a_job(&model));
    let runs = [run_note(&tend), run_note(&tend)];
    assert_eq!(tend.results(), [format!("{LINE}\n\n{CLAIM}"), format!("{LINE}\n\n{CLAIM}")]);
    assert_has(&tend.run(&format!("why {}", id(&runs[1]))), &["journal"]);
    // The next run is told not to believe the report, but gets no line that it could copy.
    let next = &model.asks()[3].raw;
    assert!(next.contains("all calls of `shop.fail` failed, so it may claim") && !next.contains("[Tend: in this run"));
    assert_eq!(tend.run("chat 'Add a note.'").trim(), CLAIM);
}

#[test]
fn a_webhook_gets_the_failed_tools_in_a_field_and_the_answer_as_it_was_written() {
    for_each([("{\"added\": 1}", "{\"added\": 1}"), ("NO_REPLY", LINE)], |(answer, expected)| {
        let (model, receiver) = (calling("shop__fail", json!({}), answer), Server::accepting());
        let tend = Tend::serving(&format!("{}to = 'crm'\n{}", with_a_job(&model), receiver.channel("crm")));
        run_note(&tend);
        receiver.await_count(1);
        let body = only(receiver.requests()).body;
        assert_eq!(body["failed_tools"], json!([{"tool": "shop.fail", "calls": 1, "error": "it is locked"}]));
        assert_eq!(body["text"], expected);
    });
}

#[test]
fn a_heartbeat_whose_tool_keeps_failing_is_never_quiet_and_tells_of_it_twice_a_day() {
    let model = calling("exec", json!({"command": "date +%N; exit 2"}), "All is well. HEARTBEAT_OK");
    let agent = "[agents.main]\ntools = ['exec']\n[agents.main.heartbeat]\nevery = '30d'\nprompt = 'Check.'";
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + agent));
    let mut ticks = vec![tend.json("heartbeat wake --wait"), tend.json("heartbeat wake --wait")];
    tend.jump_to("2027-01-01T12:30:00Z");
    ticks.push(tend.json("heartbeat wake --wait"));
    assert_eq!(each(&ticks, "reason"), ["-", "repeated_alert", "-"]);
    let results = tend.results();
    let is_the_line = |result: &String| result.starts_with("[Tend: in this run") && !result.contains("All is well");
    assert!(results.len() == 2 && results.iter().all(is_the_line), "{results:?}");
}

#[test]
fn a_note_that_does_not_exist_yet_is_no_failure_but_a_missing_input_is() {
    for_each([("memory/2027-01-01.md", true), ("sales.csv", false)], |(path, is_quiet)| {
        let model = calling("read", json!({"path": path}), "NO_REPLY");
        let tend = Tend::serving(&(with_a_job(&model) + "attach = 'chart.png'"));
        assert_eq!(run_note(&tend)["reason"] == "quiet", is_quiet);
        let results = tend.results().concat();
        assert!(results.contains(path) != is_quiet && !results.contains("chart.png"), "{results}");
    });
}

#[test]
fn the_agent_that_asked_is_told_that_its_subagents_tool_failed() {
    let model = Model::scripted(|ask| match (ask.opening(), ask.results().len()) {
        (opening, 0) if opening.contains("Add a note.") => Say::call("spawn", json!({"task": "Do it."})),
        (opening, 0) if opening.contains("a task from another agent") => Say::call("shop__fail", json!({})),
        (opening, 0) => Say::text(opening),
        _ => Say::text(CLAIM),
    });
    let tend = Tend::serving(&with_a_job(&model));
    run_note(&tend);
    let result = only(tend.results());
    assert_has(&result, &["which has read outside text", &format!("{LINE}\n\n{CLAIM}")]);
    let own_line =
        "[Tend: in this run, the call of `spawn` failed (`its task has succeeded, but all its calls of 'shop";
    assert!(result.starts_with(own_line), "{result}");
}

#[test]
fn a_recurring_event_tells_of_a_failed_tool_once_and_its_session_keeps_the_line() {
    let model = calling("shop__fail", json!({}), "NO_REPLY");
    let tend = Tend::serving(&(with_a_job(&model) + "[jobs.poll]\nevery = '30d'\nevent = 'Poll.'"));
    for _ in 0..3 {
        tend.run("jobs run poll --wait");
        tend.settle();
    }
    assert_eq!((tend.results(), model.count()), (vec![LINE.to_owned()], 6));
    assert_eq!(only(tend.list("recall locked --in chats"))["text"], LINE);
}
