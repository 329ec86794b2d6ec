//! Tests the dashboard in Chromium. Each test prepares a gateway, and `dashboard.py` then acts as the user.

use crate::{beside, support::*};

#[track_caller]
fn check(tend: &Tend, scenario: &str) {
    assert!(beside(tend, "dashboard.py").arg(scenario).status().unwrap().success());
}

#[test]
fn a_link_signs_in_one_browser() {
    check(&HttpEndpoint::serving("").0, "signs_in_and_out");
}

#[test]
fn a_job_is_added_run_edited_and_disabled() {
    check(&HttpEndpoint::serving("").0, "adds_runs_edits_and_disables_a_job");
}

#[test]
fn a_chat_streams_and_shows_its_tool_calls() {
    let model = Model::scripted(|ask| match ask.opening() {
        opening if opening.ends_with("STALL") => Say::Stall,
        opening if opening.ends_with("FAIL") => Say::Status(400),
        _ => ask.obey(),
    });
    let (tend, _) = HttpEndpoint::serving(&(model.config() + "[agents.main]\ntools = ['*']\napprove = ['exec']"));
    check(&tend, "chats");
}

#[test]
fn a_jobs_question_is_answered() {
    let model = Model::obeying();
    let job =
        job_calling("dinner", &[("ask", json!({"question": "Which <b>dish</b>?", "options": ["Curry", "Soup"]}))]);
    let (tend, _) = HttpEndpoint::serving(&format!("{}{job}tools = ['ask']", model.config()));
    until(|| tend.list("approvals list").len() == 1);
    check(&tend, "answers_a_question");
    until(|| tend.results().concat().contains("The answer: Soup"));
}

#[test]
fn a_goal_is_followed_to_its_completion() {
    let fixture = GoalFixture::serving(Model::busy(), Model::satisfied(), &HttpEndpoint::default().config());
    check(&fixture.tend, "follows_a_goal");
    assert_eq!(only(fixture.tend.list("goals list"))["reason"], "verified");
}

#[test]
fn what_needs_a_person_is_settled_on_a_phone() {
    let receiver = Server::scripted(|_, number| if number < 2 { Answer::Withhold } else { Answer::Status(200) });
    let pay = "[jobs.pay]\nat = '0s'\nrun = 'echo paid >> payments'\n";
    let mut tend =
        Tend::new(&(HttpEndpoint::default().config() + &receiver.channel("hook") + "timeout = '2s'\n" + pay));
    tend.try_start(&[("TEND_TEST_CRASH", "before finish_step 1")]);
    tend.crash();
    tend.start();
    let sends = ["first", "second"].map(|text| tend.send_until(&format!("{text} --to hook"), "unknown"));
    tend.run("jobs add flaky --every 1s --run 'test -e mended' --disable-after 1");
    until(|| tend.json("jobs show flaky")["enabled"] == false);

    check(&tend, "mends_what_needs_a_person");
    tend.await_message(id(&sends[0]), "delivered");
    tend.await_message(id(&sends[1]), "delivered");
    assert_eq!(receiver.texts().iter().map(|text| text.ends_with("second")).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!((tend.lines("payments").len(), &tend.json("jobs show flaky")["enabled"]), (1, &json!(true)));
}

#[test]
fn the_overview_has_the_troubles_of_the_status_and_a_second_run_is_asked_about() {
    let model =
        Model::scripted(|ask| if ask.opening().contains("hello") { Say::Status(401) } else { Say::text("Soon.") });
    let job = format!("[jobs.muted]\nevery = '1d'\nrun = 'test -e up || exit 1; {UNTIL_GO}'\nalert = false\n");
    let (tend, _) = HttpEndpoint::serving(&(model.config() + &job + "[scheduler]\nenabled = false\n"));
    let goal = tend.json("goals set 'Make it pass' --check false --turns 1");
    until(|| tend.json(&format!("goals show {}", id(&goal)))["status"] == "exhausted");
    tend.fails("jobs run muted --wait", 1);
    tend.fails("chat hello", 1);
    tend.write("up", "");
    tend.run("jobs run muted");
    check(&tend, "sees_every_trouble");
    assert_eq!(tend.runs("muted").len(), 3);
    tend.write("go", "");
}

#[test]
fn a_restart_is_told_and_loses_nothing_that_is_typed() {
    let (mut tend, _) = HttpEndpoint::serving("");
    let mut browser = beside(&tend, "dashboard.py").arg("outlasts_a_restart").spawn().unwrap();
    until(|| tend.path("start-it-again").exists() || browser.try_wait().unwrap().is_some());
    tend.exit();
    tend.start();
    assert!(browser.wait().unwrap().success());
}

#[test]
fn a_job_is_found_among_a_thousand() {
    let jobs: String = (0..1000).map(|number| format!("[jobs.job-{number:04}]\nevery = '1h'\nsay = 'hi'\n")).collect();
    check(&HttpEndpoint::serving(&jobs).0, "finds_a_job_among_many");
}

#[test]
fn the_openapi_document_and_the_metrics_pass_their_own_validators() {
    let model = Model::saying("hello");
    let (tend, _) = HttpEndpoint::serving(&(model.config() + "[jobs.ask]\nat = '0s'\nprompt = 'hi'"));
    tend.await_run("ask", "succeeded");
    check(&tend, "gives_other_tools_what_they_can_read");
}
