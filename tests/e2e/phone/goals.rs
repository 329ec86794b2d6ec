//! Tests goals that are set, asked about and unblocked from the phone.

use super::*;

const PROJECT: &str = "[projects.site]\ncwd = 'site'\nchecks = ['test -s built']\n";

/// Starts a gateway whose evaluator is always satisfied, and returns that too.
fn with_project(script: fn(&Ask) -> Say, agent_keys: &str) -> (Phone, Model) {
    let judge = Model::satisfied();
    let goals = judge.config().replace("models.scripted", "models.judge") + "[goals]\nevaluator = 'judge'\n";
    let mut phone = Phone::new(Model::scripted(script), &format!("{agent_keys}\n{PROJECT}{goals}"));
    phone.tend.write("site/.keep", "");
    phone.tend.start();
    (phone, judge)
}

fn ask_then_build(ask: &Ask) -> Say {
    match (ask.turn(), ask.results().len()) {
        (0, _) => Say::text("Chatting."),
        (1, 0) => Say::call("wait", json!({"question": "Which port?"})),
        (_, 0) if ask.opening().contains("8080") => Say::call("write", json!({"path": "built", "content": "8080"})),
        _ => Say::text("That is all."),
    }
}

#[test]
fn a_goal_works_in_its_project_and_a_reply_answers_its_question() {
    let (phone, _judge) = with_project(ask_then_build, "");
    phone.says("/goal site Build it.", "is set");
    let question = phone.await_post("Which port?");
    phone.says("What does it want?", "Chatting.");
    assert_has(phone.model.asks().last().unwrap().opening(), &["Which port?"]);

    phone.hears(reply_to(question, "Use 8080."), "is complete");
    assert_eq!(phone.tend.read("site/built"), "8080");
    phone.hears(reply_to(question, "Or 9090."), "Chatting.");
}

#[test]
fn only_the_owner_in_private_can_name_a_project() {
    let (phone, _judge) = with_project(|_| Say::Hang, "");
    phone.hears(in_group(Who::Owner, "/goal site Build it."), "That cannot be done");
    phone.hears(from(Who::Friend, "/goal site Build it."), "");
    assert!(phone.tend.list("goals list").iter().all(|goal| !goal.to_string().contains("test -s built")));
}

#[test]
fn with_inspect_a_cut_call_is_shown_to_the_model_and_the_goal_goes_on() {
    let script = |ask: &Ask| match ask.results()[..] {
        [] => Say::call("exec", json!({"command": "echo >> built; sleep 600"})),
        [_] => Say::call("read", json!({"path": "built"})),
        _ => Say::text("It was built."),
    };
    let (mut phone, _judge) = with_project(script, "on_uncertain = 'inspect'");
    phone.says("/goal site Build it.", "is set");
    phone.tend.first_line("site/built");
    phone.tend.kill();
    phone.tend.start();
    phone.await_post("looks before it goes on");
    phone.await_post("is complete");
    assert_has(phone.model.asks()[1].results()[0], &["may have taken effect"]);
    assert_eq!((phone.tend.lines("site/built").len(), phone.tend.json("tasks audit")), (1, json!([])));
}

#[test]
fn inspect_leaves_a_jobs_cut_call_to_the_owner() {
    let job = job_calling("build", &[("exec", json!({"command": "echo >> built; sleep 600"}))]);
    let mut phone = Phone::serving(Model::obeying(), &format!("on_uncertain = 'inspect'\n{job}"));
    phone.tend.first_line("work/built");
    phone.tend.kill();
    phone.tend.start();
    assert_eq!(phone.tend.await_run("build", "lost")["reason"], "uncertain_effect");
}

#[test]
fn a_goal_goes_on_while_a_job_in_its_session_waits_for_a_person() {
    let script = |ask: &Ask| if ask.turn() > 0 { ask.write_a_file() } else { ask.obey() };
    let job = job_calling("pay", &[pay()]) + "session = 'main'\napprovals = 'ask'";
    let (phone, _judge) = with_project(script, &format!("approve = ['exec']\n{job}"));
    phone.await_post("May I call");
    phone.says("/goal Write a file.", "is complete");
    only(phone.tend.list("approvals list"));
}

#[test]
fn the_report_of_a_goal_counts_as_outside_text_only_if_the_goal_has_read_some() {
    for_each([false, true], |has_read| {
        let script = |ask: &Ask| match (ask.turn(), ask.results().len()) {
            (0, _) => ask.obey(),
            (_, 0) => Say::call("read", json!({"path": "page"})),
            (_, 1) if ask.results()[0].contains("http") => Say::call("fetch", json!({"url": ask.results()[0].trim()})),
            (_, 1 | 2) => Say::call("write", json!({"path": "built", "content": "yes"})),
            _ => Say::text("Built."),
        };
        let site = Server::scripted(|_, _| Answer::With {
            status: 200,
            header: ("content-type", "text/plain"),
            body: "News".into(),
        });
        let (phone, _judge) =
            with_project(script, "fetchable = ['127.0.0.1']\n[jobs.deploy]\nmanual = true\nrun = 'true'");
        phone.tend.write("site/page", if has_read { &site.url } else { "Nothing." });
        phone.says("/goal site Build it.", "is complete");
        let run = order(&[("schedule", json!({"action": "run", "name": "deploy"}))]);
        phone.says(&run, if has_read { "May I call" } else { "deploy is queued" });
    });
}

#[test]
fn stop_pauses_a_projects_goal_and_a_mistyped_project_is_pointed_out() {
    let (phone, _judge) = with_project(|_| Say::Hang, "");
    phone.says("/goal site Build it.", "is set");
    phone.model.await_count(1);
    phone.says("/stop", "is paused");
    phone.says("/goal stie Build it.", "It is in no project");
    std::fs::remove_dir_all(phone.tend.path("site")).unwrap();
    let checked = phone.tend.try_run("config check");
    assert_has(&(checked.stdout + &checked.stderr), &["project \"site\": there is no folder"]);
}
