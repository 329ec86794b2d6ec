//! Tests the tasks that agents start, and how their results are returned.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = '.work'\ntools = ['*']\nsandbox = false\n";

fn spawn(task: &str) -> (&'static str, Value) {
    ("spawn", json!({"task": task}))
}

fn until_file(name: &str) -> (&'static str, Value) {
    ("exec", json!({"command": format!("until [ -e ../{name} ]; do sleep 0.05; done")}))
}

fn model() -> Model {
    Model::scripted(|ask| match ask.opening().lines().nth(1) {
        Some("HANG") => Say::Hang,
        Some("FAIL") => Say::Status(400),
        Some("WORK") => Say::text("THE-RESULT"),
        _ => ask.obey(),
    })
}

fn times_told(model: &Model) -> usize {
    model.asks().iter().filter(|ask| ask.opening().contains("THE-RESULT")).count()
}

#[test]
fn a_result_that_comes_during_a_long_turn_reaches_the_session_once_across_a_restart() {
    let model = Model::scripted(|ask| match (ask.opening().lines().nth(1), ask.results().len()) {
        (Some("WORK"), _) => Say::text("THE-RESULT"),
        (_, 1) if !ask.raw.contains("was restarted") => Say::Hang,
        _ => ask.obey(),
    });
    let mut tend =
        Tend::serving(&format!("{}{}session = 'main'", model.config(), job_calling("parent", &[spawn("WORK")])));
    let child = tend.await_origin("subagent", "succeeded");
    assert_eq!((&child["delivery"], &child["parent"]), (&json!("session_queued"), &only(tend.runs("parent"))["id"]));
    model.await_count(3);
    tend.kill();
    tend.start();
    tend.await_origin("wake", "succeeded");
    tend.settle();
    assert_eq!((times_told(&model), &tend.show(&child)["delivery"]), (1, &json!("delivered")));
    assert_has(&tend.results()[1], &["Heard:", id(&child), "THE-RESULT"]);
    assert_eq!(tend.results().len(), 2);
}

#[test]
fn an_isolated_turn_waits_for_its_tasks_without_a_place_in_the_pool_and_gives_the_only_answer() {
    let model = model();
    let (_, mut background) = until_file("go");
    background["background"] = json!(true);
    let job = job_calling("parent", &[spawn("WORK"), spawn("FAIL"), ("exec", background)]);
    let mut tend = Tend::serving(&format!("[gateway]\nmax_runs = 1\n{}{AGENT}{job}", model.config()));
    tend.await_origin("subagent", "failed");
    assert_eq!(tend.await_run("parent", "waiting")["waits_for"], "children");
    assert_has(&tend.run("why parent"), &["waits for the tasks"]);
    tend.write("go", "");
    tend.await_run("parent", "succeeded");
    assert_has(&only(tend.results()), &["THE-RESULT", "(\"FAIL\") has failed", "400", "(`until", "has succeeded"]);
    tend.stop();
    tend.start();
    assert_eq!((each(&tend.list("tasks list"), "delivery"), tend.notices().len()), (vec!["delivered"; 4], 0));
}

#[test]
fn a_subagent_goes_on_after_a_crash_and_one_with_an_unknown_outcome_is_reported_to_both() {
    let was_asked = std::sync::atomic::AtomicBool::new(false);
    let model = Model::scripted(move |ask| match ask.opening().lines().nth(1) {
        Some("WORK") if was_asked.swap(true, std::sync::atomic::Ordering::SeqCst) => Say::text("THE-RESULT"),
        Some("WORK") => Say::Hang,
        _ => ask.obey(),
    });
    let job = job_calling(
        "parent",
        &[spawn("WORK"), spawn(&order(&[("exec", json!({"command": "echo > ../began; sleep 600"}))]))],
    );
    let mut tend = Tend::serving(&format!("{}{AGENT}{job}", model.config()));
    tend.await_run("parent", "waiting");
    tend.first_line("began");
    tend.kill();
    tend.start();
    tend.await_run("parent", "succeeded");
    assert_has(&only(tend.results()), &["THE-RESULT", "is lost", "may or may not"]);
    assert_has(&only(tend.notices()), &["tend resolve"]);
}

#[test]
fn five_run_at_once_and_nest_no_deeper_than_allowed_and_a_cancel_ends_them_all() {
    let model = model();
    let tend = Tend::serving(&format!("{}{AGENT}", model.config()));
    let results = tend.call(&[(); 6].map(|()| spawn("HANG")));
    assert_has(&results[5], &["5 tasks are going already"]);
    model.await_count(12);
    assert!(model.asks().iter().all(|ask| ask.opening().contains("DO ") == ask.tools.contains(&"spawn".to_owned())));
    assert_has(&tend.run("chat /stop"), &["Stopped 5 tasks"]);
    tend.settle();

    let nested = spawn(&order(&[spawn("HANG")]));
    tend.write("config.toml", format!("{}{AGENT}max_depth = 2\n{}", model.config(), job_calling("top", &[nested])));
    until(|| model.asks().iter().filter(|ask| ask.opening().contains("\nHANG")).count() == 6);
    tend.run(&format!("tasks cancel {}", id(&tend.await_run("top", "waiting"))));
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs_from("subagent")), ["cancelled parent_ended"; 7]);
    assert_eq!((tend.runs_from("wake").len(), tend.results().len()), (0, 0));
}

#[test]
fn a_result_that_no_turn_takes_is_blocked_and_is_handed_over_again_without_a_second_run() {
    let model = model();
    let tend = Tend::serving_at(NEW_YEAR, &format!("{}{AGENT}", model.config()));
    let waits = (
        "exec",
        json!({"command": "until [ -e ../go ]; do sleep 0.05; done; echo >> ../ran; echo the-result | tr a-z A-Z", "background": true}),
    );
    tend.call(&[waits.clone(), waits.clone(), waits]);
    until(|| tend.json("status")["runs"]["running"] == 3);
    let [retried, dismissed, silent] = <[Value; 3]>::try_from(tend.runs_from("background")).unwrap();
    tend.run(&format!("tasks notify {} silent", id(&silent)));
    // Postpone the wake for longer than a result may wait to be handed over.
    tend.run("pause --models");
    tend.write("go", "");
    until(|| tend.json("status")["runs"]["running"] == 0);
    tend.tamper("UPDATE runs SET not_before = not_before + 7200000 WHERE origin = 'wake'; DELETE FROM settings WHERE name = 'pause'");
    tend.jump_to("2027-01-01T00:31:00Z");
    until(|| tend.show(&retried)["outcome"] == "blocked");
    assert_has(&only(tend.notices()), &["within 30m", "THE-RESULT"]);
    assert_eq!(each(&tend.list("tasks audit"), "kind").iter().filter(|&&kind| kind == "blocked").count(), 2);
    assert_has(&tend.run(&format!("why {}", id(&retried))), &["tend tasks retry"]);

    tend.run(&format!("tasks dismiss {}", id(&dismissed)));
    tend.run(&format!("tasks retry {}", id(&retried)));
    until(|| tend.show(&retried)["delivery"] == "delivered");
    assert_eq!((times_told(&model), tend.lines("ran").len()), (1, 3));
    assert_eq!([&dismissed, &silent].map(|run| tend.show(run)["delivery"].clone()), ["dismissed", "none"]);
    assert!(each(&tend.list("tasks audit"), "kind").iter().all(|&kind| kind != "blocked"));
}

#[test]
fn results_that_wake_turns_that_start_tasks_come_to_an_end() {
    let model = Model::scripted(|ask| match (ask.opening().lines().nth(1), ask.results().len()) {
        (Some("WORK"), _) | (_, 1) => Say::text("NO_REPLY"),
        _ => Say::call("spawn", json!({"task": "WORK"})),
    });
    let mut tend = Tend::new(&model.config());
    tend.set_clock(NEW_YEAR, 50);
    tend.start();
    tend.run("chat go");
    until(|| model.asks().iter().any(|ask| ask.results().concat().contains("10 rounds")));
    tend.settle();
    assert_eq!(tend.runs_from("subagent").len(), 10);
}

#[test]
fn results_that_are_too_long_for_the_window_are_cut_and_still_arrive() {
    for_each(["main", "isolated"], |session| {
        let model = Model::scripted(|ask| match ask.opening().lines().nth(1) {
            Some("WORK") => Say::text("x".repeat(15_000) + "THE-RESULT"),
            _ if ask.opening().contains("THE-RESULT") => Say::text("Read."),
            _ => ask.obey(),
        });
        let job = job_calling("parent", &[spawn("WORK"), spawn("WORK")]);
        let tend = Tend::serving(&format!(
            "[gateway]\nmax_runs = 1\n{}context_tokens = 4096\n{job}session = '{session}'",
            model.config()
        ));
        until(|| each(&tend.runs_from("subagent"), "delivery") == ["delivered"; 2] && tend.is_settled());
        assert_eq!((tend.results().pop().unwrap(), tend.notices().len()), ("Read.".to_owned(), 0));
    });
}

#[test]
fn a_pause_holds_the_wake_that_stop_then_ends_but_not_the_task_of_a_run_by_hand() {
    let model = model();
    let job = job_calling("parent", &[spawn("WORK")]).replace("at = '0s'", "every = '1d'");
    let tend = Tend::serving(&format!("{}{AGENT}{job}", model.config()));
    let (_, mut background) = until_file("go");
    background["background"] = json!(true);
    tend.call(&[("exec", background)]);
    tend.await_origin("background", "running");
    tend.run("pause");
    tend.write("go", "");
    assert_has(&tend.run("jobs run parent --wait"), &["THE-RESULT"]);
    tend.await_origin("wake", "queued");
    assert_has(&tend.run("chat /stop"), &["Stopped 1 turn"]);
}

#[test]
fn abandoning_a_lost_turn_ends_its_tasks() {
    let model = model();
    let job = job_calling("parent", &[spawn("HANG"), ("exec", json!({"command": "echo > ../began; sleep 600"}))]);
    let mut tend = Tend::serving(&format!("{}{AGENT}{job}", model.config()));
    tend.first_line("began");
    tend.kill();
    tend.start();
    tend.run(&format!("resolve {} --abandon", id(&tend.await_run("parent", "lost"))));
    assert_eq!(tend.await_origin("subagent", "cancelled")["reason"], "parent_ended");
}

#[test]
fn a_task_that_is_lost_with_the_turn_that_asked_has_one_notice() {
    let (model, hang) = (Model::obeying(), ("exec", json!({"command": "echo >> started; sleep 600"})));
    let job = job_calling("both", &[("spawn", json!({"task": order(std::slice::from_ref(&hang))})), hang]);
    let mut tend = Tend::serving(&format!("{}[agents.main]\nworkspace = 'work'\ntools = ['*']\n{job}", model.config()));
    until(|| tend.lines("work/started").len() == 2);
    tend.kill();
    tend.start();
    let runs = tend.list("tasks list");
    assert_eq!(each(&runs, "status"), ["lost"; 2]);
    assert_eq!(each(&tend.list("inbox"), "run"), each(&runs, "id"));
}

#[test]
fn the_result_of_a_task_goes_to_the_owner_when_the_isolated_turn_that_asked_fails() {
    let model = Model::scripted(|ask| match ask.opening().lines().nth(1) {
        Some("WORK") => Say::text("THE-RESULT"),
        _ if ask.raw.contains("THE-RESULT") => Say::Status(400),
        _ => ask.obey(),
    });
    let tend = Tend::serving(&format!("{}{AGENT}{}", model.config(), job_calling("parent", &[spawn("WORK")])));
    tend.await_run("parent", "failed");
    assert_eq!(tend.await_origin("subagent", "succeeded")["outcome"], "blocked");
    assert_eq!(tend.notices().iter().filter(|notice| notice.contains("THE-RESULT")).count(), 1);
}

#[test]
fn abandoning_a_lost_turn_gives_the_owner_the_results_that_it_had_not_read() {
    let (model, hang) = (model(), ("exec", json!({"command": "echo > ../began; sleep 600"})));
    let task = spawn(&order(&[(
        "exec",
        json!({"command": "until [ -e ../began ]; do sleep 0.05; done; echo the-result | tr a-z A-Z"}),
    )]));
    let mut tend = Tend::serving(&format!("{}{AGENT}{}", model.config(), job_calling("parent", &[task, hang])));
    tend.await_origin("subagent", "succeeded");
    tend.kill();
    tend.start();
    tend.run(&format!("resolve {} --abandon", id(&tend.await_run("parent", "lost"))));
    assert_eq!(tend.notices().iter().filter(|notice| notice.contains("THE-RESULT")).count(), 1);
}
