//! Tests the dashboard in Chromium. Each test prepares a gateway, and a function in one of the Python files then acts as
//! the user.

use std::{
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
};

use crate::{beside, support::*};

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\napprove = ['exec']\n";

/// Returns the command for a scenario, which is named like `chat.keeps_titled_conversations`.
fn user(tend: &Tend, scenario: &str) -> Command {
    let (file, function) = scenario.split_once('.').unwrap();
    let mut command = beside(tend, &format!("dashboard/{file}.py"));
    command.arg(function);
    command
}

#[track_caller]
fn check(tend: &Tend, scenario: &str) {
    assert!(user(tend, scenario).status().unwrap().success());
}

/// Starts a gateway whose model does as a word in its prompt says, and otherwise obeys. `more` is added to the config,
/// after the key `listen`.
fn with_model(more: &str) -> (Tend, Model) {
    let folder = Arc::new(OnceLock::<PathBuf>::new());
    let known = folder.clone();
    let model = Model::scripted(move |ask| {
        let file = |name| std::fs::read_to_string(known.wait().join(name));
        match ask.opening() {
            opening if opening.contains("STALL") => Say::Stall,
            opening if opening.contains("FLAKY") && file("mended").is_err() => Say::Status(400),
            opening if opening.contains("QUIET") => Say::text("HEARTBEAT_OK"),
            opening if opening.contains("ANSWER") => Say::text(file("answer.md").unwrap()),
            opening if opening.contains("Look") => Say::text("I have looked."),
            _ => ask.obey(),
        }
    });
    let (tend, _) = HttpEndpoint::serving(&format!("{more}\n{}{AGENT}", model.config()));
    tend.write("work/.keep", "");
    folder.set(tend.path("")).unwrap();
    (tend, model)
}

#[track_caller]
fn check_with_model(more: &str, scenario: &str) {
    let (tend, _model) = with_model(more);
    check(&tend, scenario);
}

#[test]
fn markdown_is_rendered_with_no_html_remote_image_or_unsafe_link() {
    check_with_model("", "chat.renders_markdown_and_nothing_else");
}

#[test]
fn a_reminder_arrives_in_its_chat_and_the_inbox_counts_what_is_unread() {
    check_with_model("", "chat.gets_a_reminder_in_its_chat_and_in_the_inbox");
}

#[test]
fn a_stopped_or_failed_turn_stays_and_a_wait_says_what_it_waits_for() {
    check_with_model("", "chat.loses_no_turn_that_was_stopped_or_failed");
}

#[test]
fn every_turn_of_a_chat_of_several_mebibytes_can_be_read() {
    let (mut tend, _model) = with_model("");
    tend.stop();
    let entries = json!([{"user": "Hello"}, {"assistant": {"text": "Some **words**. ".repeat(10) + &"More. ".repeat(500), "calls": []}}]);
    tend.tamper(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000)
         INSERT INTO turns (session, run, created_at, origin, said, follow_up, entries)
         SELECT 'main/main', 'run_' || n, unixepoch() * 1000 - 5000 + n, 'chat', 'Turn ' || n, FALSE, '{entries}' FROM numbers;
         INSERT INTO summaries VALUES ('main/main', 1000, 'Much was said.')"
    ));
    tend.start();
    check(&tend, "chat.reads_a_chat_of_a_thousand_long_turns");
}

#[test]
fn conversations_have_titles_and_none_is_forgotten_without_a_question() {
    check_with_model("", "chat.keeps_titled_conversations");
}

#[test]
fn files_go_both_ways_and_never_run() {
    check_with_model("", "chat.sends_and_gets_files");
}

#[test]
fn a_long_log_is_followed_from_its_tail_searched_and_downloaded() {
    check(&HttpEndpoint::serving("").0, "runs.follows_searches_and_downloads_a_long_log");
}

#[test]
fn runs_are_filtered_in_the_address_and_cancelled_or_replayed_in_the_list() {
    check(&HttpEndpoint::serving("").0, "runs.filters_cancels_and_replays");
}

#[test]
fn a_lost_run_shows_its_command_and_output_and_that_its_job_has_changed() {
    let (mut tend, _) = HttpEndpoint::serving("");
    tend.run(&format!("jobs add pay --manual --run 'echo charging; {UNTIL_GO}'"));
    tend.run("jobs run pay");
    until(|| tend.run("tasks logs pay").contains("charging"));
    tend.kill();
    tend.start();
    tend.await_run("pay", "lost");
    check(&tend, "runs.sees_what_a_lost_run_would_do");
}

#[test]
fn run_now_and_wake_now_say_what_really_happened() {
    let config = format!(
        "budget = {{ daily_tokens = 1 }}
         [jobs.gated]\nmanual = true\ngate = 'false'\nsay = 'hi'
         [jobs.holder]\nmanual = true\nlock = 'db'\nrun = '{UNTIL_GO}'
         [jobs.waiter]\nmanual = true\nlock = 'db'\nrun = 'true'
         [jobs.spender]\nmanual = true\nprompt = 'hi'"
    );
    check_with_model(&config, "runs.is_told_what_became_of_a_run");
}

#[test]
fn quiet_alert_running_and_failed_look_different() {
    check_with_model("", "runs.tells_quiet_alert_running_and_failed_apart");
}

#[test]
fn the_job_form_fits_the_kind_of_job_and_each_time_has_its_zone() {
    check(&HttpEndpoint::serving("").0, "jobs.adds_a_job_with_a_form_for_its_kind");
}

#[test]
fn a_draft_is_marked_outlasts_a_restart_and_overwrites_nothing_newer() {
    let (mut tend, _) = HttpEndpoint::serving("[agents.main]\n[agents.helper]");
    let mut browser = user(&tend, "jobs.keeps_drafts_and_shows_conflicts").spawn().unwrap();
    until(|| tend.path("start-it-again").exists() || browser.try_wait().unwrap().is_some());
    assert!(tend.path("start-it-again").exists());
    tend.exit();
    tend.start();
    assert!(browser.wait().unwrap().success());
}

#[test]
fn the_memory_is_read_edited_and_searched() {
    check_with_model("", "jobs.reads_edits_and_searches_the_memory");
}

#[test]
fn a_job_is_found_among_a_thousand_and_its_page_ignores_the_others() {
    let jobs: String = (0..1000).map(|number| format!("[jobs.job-{number:04}]\nevery = '1h'\nsay = 'hi'\n")).collect();
    check(&HttpEndpoint::serving(&jobs).0, "jobs.finds_a_job_among_many_and_reads_only_what_changed");
}

#[test]
fn a_goal_is_followed_to_its_completion() {
    let fixture = GoalFixture::serving(Model::busy(), Model::satisfied(), &HttpEndpoint::default().config());
    check(&fixture.tend, "goals.follows_a_goal");
    assert_eq!(only(fixture.tend.list("goals list"))["reason"], "verified");
}

#[test]
fn a_goals_request_is_answered_on_its_page_and_todays_spend_names_its_objective() {
    let (agent, judge) = (Model::obeying(), Model::satisfied());
    let more = format!("{}[jobs.brief]\nmanual = true\nprompt = 'hi'", HttpEndpoint::default().config());
    let mut fixture = GoalFixture::new(agent, judge, &more);
    let config = fixture.tend.read("config.toml").replace("tools = ['*']", "tools = ['*']\napprove = ['exec']");
    fixture.tend.write("config.toml", config);
    fixture.tend.start();
    check(&fixture.tend, "goals.answers_a_goal_on_its_page_and_sees_its_spend");
}

#[test]
fn a_link_signs_in_one_browser_and_the_empty_pages_are_accessible() {
    check(&HttpEndpoint::serving("").0, "whole.signs_in_and_out");
}

#[test]
fn every_count_opens_its_rows_and_every_page_is_accessible() {
    let receiver = Server::scripted(|request, _| match request.body.to_string() {
        body if body.contains("refused") => Answer::Status(400),
        _ => Answer::Withhold,
    });
    let config = format!(
        "{}{}timeout = '1s'\n{}timeout = '1h'\n{}expect = '1s'
         [jobs.holder]\nmanual = true\nlock = 'db'\nrun = 'printf \"\\033[33mworking\\n\"; {UNTIL_GO}'
         [jobs.waiter]\nmanual = true\nlock = 'db'\nrun = 'true'
         [jobs.join]\nafter = ['holder', 'waiter']\nsay = 'both'
         [jobs.daily]\nevery = '1d'\nsay = 'hi'
         [jobs.late]\nmanual = true\nrun = 'sleep 600'\ntimeout = '1s'
         [jobs.gated]\nmanual = true\ngate = 'false'\nsay = 'hi'
         [jobs.off]\nevery = '1h'\nsay = 'hi'\nenabled = false
         [agents.main.heartbeat]\nevery = '1d'",
        receiver.channel("refusing"),
        receiver.channel("mute"),
        receiver.channel("slow"),
        hook("nas"),
    );
    let (mut tend, _model) = with_model(&config);
    tend.write("work/MEMORY.md", "# Hello\n\n- A **fact**");
    // More runs are lost, and more messages fail, than the first page lists one by one.
    for number in 0..6 {
        tend.run(&format!("jobs add crash-{number} --manual --run 'touch began-{number}; sleep 600'"));
        tend.run(&format!("jobs run crash-{number}"));
        until(|| tend.path(&format!("began-{number}")).exists());
    }
    tend.kill();
    tend.start();
    (0..7).for_each(|_| drop(tend.send_until("refused --to refusing", "failed")));
    tend.run(&format!("outbox dismiss {}", id(&tend.list("outbox list --status failed")[0])));
    tend.send_until("doubtful --to mute", "unknown");
    tend.send_until("first --to slow", "sending");
    tend.send_until("second --to slow", "pending");
    tend.run("jobs add done --at 0s --keep --say hi");
    tend.run("jobs run holder");
    tend.await_run("holder", "running");
    tend.run(&format!("tasks cancel {}", id(&tend.json("jobs run waiter"))));
    tend.run("jobs run waiter");
    ["late", "gated"].iter().for_each(|job| drop(tend.try_run(&format!("jobs run {job} --wait"))));
    tend.run("chat Hello");
    tend.fails("chat FLAKY", 1);
    let request = json!({"text": order(&[("exec", json!({"command": "true"}))]), "session": "other"});
    tend.ask("POST /api/v1/agents/main/chat", &request.to_string());
    let goal = tend.json("goals set Pass --check false --turns 1");
    until(|| tend.json(&format!("goals show {}", id(&goal)))["status"] == "exhausted");
    tend.await_origin("chat", "waiting");
    tend.await_run("nas", "failed");
    check(&tend, "whole.has_true_counts_and_is_accessible_with_every_status");
    tend.write("go", "");
}

#[test]
fn what_needs_a_person_is_settled_on_a_phone() {
    let receiver = Server::scripted(|_, number| if number < 2 { Answer::Withhold } else { Answer::Status(200) });
    let model = Model::obeying();
    let pay = "[jobs.pay]\nat = '0s'\nrun = 'echo paid >> payments'\n";
    let config =
        HttpEndpoint::default().config() + &model.config() + &receiver.channel("hook") + "timeout = '2s'\n" + pay;
    let mut tend = Tend::new(&config);
    tend.try_start(&[("TEND_TEST_CRASH", "before finish_step 1")]);
    tend.crash();
    let dish = json!({"question": "Which <b>dish</b>?", "options": ["Curry", "Soup"]});
    let dinner = job_calling("dinner", &[("ask", dish), ("ask", json!({"question": "Which wine?"}))]);
    tend.write("config.toml", format!("{config}{dinner}tools = ['ask']"));
    tend.start();
    let sends = ["first", "second"].map(|text| tend.send_until(&format!("{text} --to hook"), "unknown"));
    tend.run("jobs add flaky --every 1s --run 'test -e mended' --disable-after 1");
    until(|| tend.json("jobs show flaky")["enabled"] == false);

    check(&tend, "whole.mends_what_needs_a_person");
    tend.await_message(id(&sends[0]), "delivered");
    tend.await_message(id(&sends[1]), "delivered");
    assert_eq!(receiver.texts().iter().map(|text| text.ends_with("second")).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!((tend.lines("payments").len(), &tend.json("jobs show flaky")["enabled"]), (1, &json!(true)));
    until(|| ["The answer: Soup", "The answer: None"].iter().all(|answer| tend.results().concat().contains(answer)));
}

#[test]
fn a_click_does_not_allow_a_request_that_has_just_taken_anothers_place() {
    let (tend, _model) = with_model("");
    for (count, word) in [(1, "first"), (2, "second")] {
        let chat = json!({"text": order(&[("exec", json!({"command": format!("echo {word}")}))]), "session": word});
        tend.ask("POST /api/v1/agents/main/chat", &chat.to_string());
        until(|| tend.list("approvals list").len() == count);
    }
    check(&tend, "whole.never_allows_a_request_that_has_just_moved_under_the_pointer");
}

#[test]
fn many_messages_are_settled_at_once() {
    let receiver = Server::scripted(|_, number| Answer::Status(if number < 7 { 400 } else { 200 }));
    let (tend, _) = HttpEndpoint::serving(&receiver.channel("hook"));
    (0..7).for_each(|number| drop(tend.send_until(&format!("'text {number}' --to hook"), "failed")));
    check(&tend, "whole.settles_many_messages_at_once");
    receiver.await_count(12);
    let resent: Vec<_> = receiver.texts()[7..].iter().map(|text| text.chars().last().unwrap()).collect();
    assert_eq!(resent, ['0', '3', '4', '5', '6']);
}

#[test]
fn the_openapi_document_and_the_metrics_pass_their_own_validators() {
    let model = Model::saying("hello");
    let (tend, _) = HttpEndpoint::serving(&(model.config() + "[jobs.ask]\nat = '0s'\nprompt = 'hi'"));
    tend.await_run("ask", "succeeded");
    check(&tend, "whole.gives_other_tools_what_they_can_read");
}
