//! Kills the gateway with SIGKILL at chosen points, and tests the four decisions that recovery can make.

use crate::support::*;

fn crashed_at(point: &str, config: &str) -> Tend {
    let mut tend = Tend::new(config);
    tend.try_start(&[("TEND_TEST_CRASH", point)]);
    tend.crash();
    tend
}

fn decisions(run: &Value) -> Vec<&str> {
    each(run["attempts"].as_array().unwrap(), "decision")
}

/// Returns a model that makes one tool call and then answers.
fn calling(tool: &'static str, arguments: Value) -> Model {
    Model::scripted(
        move |ask| if ask.results().is_empty() { Say::call(tool, arguments.clone()) } else { Say::text("Done.") },
    )
}

fn one_turn(model: &Model) -> String {
    model.config()
        + "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n[jobs.turn]\nat = '0s'\nprompt = 'Work.'\n"
}

#[test]
fn a_command_that_was_claimed_but_not_begun_runs_once_after_the_boot() {
    let mut tend = crashed_at("before begin_step 1", "[jobs.once]\nat = '0s'\nrun = 'echo >> starts'");
    assert_eq!(tend.lines("starts").len(), 0);
    tend.start();
    assert_eq!(decisions(&tend.await_run("once", "succeeded")), ["retry_safe", "-"]);
    assert_eq!((tend.lines("starts").len(), tend.notices().len()), (1, 0));
}

#[test]
fn a_command_that_was_cut_is_ended_reported_once_and_not_repeated() {
    let plain = "run = 'sleep 600 & echo $! >> pids; echo $$ >> pids; sleep 600'";
    let without_its_environment =
        "run = ['env', '-i', 'sh', '-c', 'sleep 600 & echo $! >> pids; echo $$ >> pids; wait']";
    for (point, run) in [("after spawn 1", plain), ("after note_child 1", without_its_environment)] {
        let mut tend = crashed_at(point, &format!("[jobs.once]\nat = '0s'\n{run}"));
        until(|| tend.lines("pids").len() == 2);
        assert!(tend.lines("pids").iter().all(|pid| is_alive(pid)));
        tend.start();
        assert!(!tend.lines("pids").iter().any(|pid| is_alive(pid)), "{point}");
        tend.kill();
        tend.start();
        let run = tend.show(&only(tend.runs("once")));
        assert_eq!((&run["status"], &run["reason"]), (&json!("lost"), &json!("uncertain_effect")));
        assert_eq!(decisions(&run), ["block_uncertain_side_effect"]);
        assert_has(&only(tend.notices()), &["\"once\"", text(&run["id"])]);
        assert_eq!(tend.lines("pids").len(), 2);
    }
}

#[test]
fn an_idempotent_command_that_was_cut_runs_again_with_the_same_key() {
    let job = "[jobs.once]\nat = '0s'\nidempotent = true\nrun = 'echo $TEND_IDEMPOTENCY_KEY >> keys'";
    let mut tend = crashed_at("before finish_step 1", job);
    tend.start();
    assert_eq!(decisions(&tend.await_run("once", "succeeded")), ["retry_safe", "-"]);
    let keys = tend.lines("keys");
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
}

#[test]
fn a_kill_in_the_model_call_after_a_tool_repeats_neither_the_tool_nor_the_answer() {
    let model = Model::scripted(|ask| match ask.number {
        0 => Say::call("exec", json!({"command": "echo >> effects; echo evidence"})),
        1 => Say::Hang,
        _ => Say::text("Done."),
    });
    let receiver = Server::accepting();
    let mut tend = Tend::serving(&format!("{}to = 'ops'\n{}", one_turn(&model), receiver.channel("ops")));
    model.await_count(2);
    tend.kill();
    tend.start();
    assert_eq!(decisions(&tend.await_run("turn", "succeeded")), ["retry_safe", "-"]);
    tend.settle();
    assert_eq!((tend.lines("work/effects").len(), receiver.texts()), (1, vec!["Done.".to_owned()]));
    assert_has(&model.asks()[2].raw, &["evidence", "restarted"]);
}

#[test]
fn the_last_journal_entry_decides_how_a_turn_goes_on() {
    let exec = ("exec", json!({"command": "echo >> effects"}));
    let write = ("write", json!({"path": "effects", "content": "\n"}));
    for ((tool, arguments), point, decision, status, model_calls) in [
        (exec.clone(), "after model_call 1", "retry_safe", "succeeded", 3),
        (exec.clone(), "after finish_step 1", "resume_from_evidence", "succeeded", 2),
        (exec.clone(), "after finish_step 2", "resume_from_evidence", "succeeded", 2),
        (exec.clone(), "after finish_step 3", "reconcile_message", "succeeded", 2),
        (write, "after tool 1", "retry_safe", "succeeded", 2),
        (exec, "after tool 1", "block_uncertain_side_effect", "lost", 1),
    ] {
        let model = calling(tool, arguments);
        let mut tend = crashed_at(point, &one_turn(&model));
        tend.start();
        assert_eq!(decisions(&tend.await_run("turn", status))[0], decision, "{point}");
        assert_eq!((model.count(), tend.lines("work/effects").len()), (model_calls, 1), "{point}");
        let told = (tend.results().len(), tend.notices().len());
        assert_eq!(told, if status == "lost" { (0, 1) } else { (1, 0) }, "{point}");
    }
}

#[test]
fn a_send_that_was_cut_is_unknown_and_is_never_repeated_by_a_boot() {
    let receiver = Server::scripted(|_, number| if number == 0 { Answer::Withhold } else { Answer::Status(200) });
    let mut tend = Tend::serving(&(receiver.channel("ops") + "[jobs.once]\nat = '0s'\nsay = 'hello'\nto = 'ops'"));
    receiver.await_count(1);
    for _ in 0..3 {
        tend.kill();
        tend.start();
        tend.settle();
    }
    let id = only(tend.list("outbox list --status unknown"))["id"].clone();
    assert_eq!((receiver.count(), &only(tend.runs("once"))["delivery"]), (1, &json!("unknown")));
    assert_has(&tend.notices()[0], &["unknown", &format!("tend outbox retry {}", text(&id))]);
    assert_eq!(tend.notices().iter().filter(|notice| notice.contains(text(&id))).count(), 1);

    tend.run(&format!("outbox retry {}", text(&id)));
    until(|| only(tend.runs("once"))["delivery"] == "delivered");
    assert_eq!(receiver.requests()[1].body["id"], id);
}

#[test]
fn a_crash_around_a_restart_record_gives_one_report_and_one_continuation() {
    for point in ["before take_sentinel 1", "after take_sentinel 1"] {
        let model = Model::saying("Carried on.");
        let mut tend = Tend::new(&model.config());
        tend.start_with(&[("TEND_TEST_CRASH", point)]);
        tend.run("restart --continue 'Carry on.' --no-wait");
        tend.crash();
        tend.start();
        tend.settle();
        let results = tend.results();
        assert!(results.len() == 2 && results[0].contains("restarted") && results[1] == "Carried on.", "{results:?}");
        assert_eq!(model.count(), 1);
    }
}

#[test]
fn the_answer_to_a_chat_that_a_crash_cut_is_in_the_inbox() {
    let model = Model::saying("Here it is.");
    let mut tend = Tend::new(&model.config());
    tend.start_with(&[("TEND_TEST_CRASH", "after model_call 1")]);
    let mut chat = tend.command("chat hello").stderr(std::process::Stdio::null()).spawn().unwrap();
    tend.crash();
    chat.kill().and_then(|()| chat.wait()).unwrap();
    tend.start();
    tend.settle();
    assert_eq!(tend.results(), ["Here it is."]);
}
