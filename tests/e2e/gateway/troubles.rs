//! Tests that every view shows the same list of what needs a person's attention, and that its wording is accurate.

use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::support::*;

/// Asserts that every view of the troubles shows exactly these kinds, in this order.
#[track_caller]
fn assert_all_views_show(tend: &Tend, endpoint: HttpEndpoint, kinds: &[&str]) {
    let status = tend.json("status");
    let troubles = status["trouble_list"].as_array().unwrap();
    assert_eq!((each(troubles, "kind"), &status["troubles"]), (kinds.to_vec(), &json!(kinds.len())));
    let (screen, chat) = (tend.run("status"), tend.run("chat /status"));
    let doctor: Value = serde_json::from_str(&tend.try_run("--json doctor").stdout).unwrap();
    let checks = each(doctor["checks"].as_array().unwrap(), "text");
    for sentence in each(troubles, "text") {
        assert!(screen.contains(sentence) && chat.contains(sentence) && checks.contains(&sentence), "{sentence}");
    }
    assert_eq!(chat.contains("All is well"), kinds.is_empty());

    let token = format!("Authorization: Bearer {}", tend.read("state/control.token").trim());
    let metrics = std::io::read_to_string(endpoint.open("GET /metrics", &[&token]).unwrap()).unwrap();
    let raised = metrics.lines().filter(|line| !line.ends_with(" 0"));
    let raised: Vec<_> =
        raised.filter_map(|line| line.strip_prefix("tend_troubles{kind=\"")?.split('"').next()).collect();
    assert_eq!(raised, kinds);
}

#[test]
fn every_view_has_the_same_troubles_and_none_says_that_all_is_well_meanwhile() {
    let model =
        Model::scripted(|ask| if ask.opening().contains("hello") { Say::Status(401) } else { Say::text("Soon.") });
    let config = model.config() + "[jobs.muted]\nevery = '1d'\nrun = 'test -e up'\nalert = false\n";
    let (tend, endpoint) = HttpEndpoint::serving(&config);
    assert_all_views_show(&tend, endpoint, &[]);

    let goal = tend.json("goals set 'Make it pass' --check false --turns 1");
    until(|| tend.json(&format!("goals show {}", id(&goal)))["status"] == "exhausted");
    tend.fails("jobs run muted --wait", 1);
    tend.fails("chat hello", 1);
    tend.write("config.toml", endpoint.config() + &config + "[scheduler]\nenabled = false\n");
    tend.run("reload");
    assert_all_views_show(&tend, endpoint, &["scheduler_off", "stuck_goals", "failing_jobs", "failing_models"]);
    assert!(tend.notices().iter().all(|notice| !notice.contains("muted")));

    tend.write("up", "");
    tend.write("config.toml", endpoint.config() + &config);
    for line in ["reload", "jobs run muted --wait", "chat again", &format!("goals abandon {}", id(&goal))] {
        tend.run(line);
    }
    assert_all_views_show(&tend, endpoint, &[]);
}

#[test]
fn a_typo_in_the_saved_config_raises_one_notice_and_its_fix_another_even_after_a_stop() {
    let (good, bad) = ("[jobs.sync]\nevery = '1h'\nrun = 'true'\n", "[jobs.sync]\nevry = '1h'\nrun = 'true'\n");
    let mut tend = Tend::serving(good);
    tend.write("config.toml", bad);
    until(|| !tend.notices().is_empty());
    tend.fails("reload", 78);
    assert_has(&only(tend.notices()), &["line 2", "did you mean \"every\"", "would not start again"]);
    assert_has(&tend.run("chat /status"), &["The saved config is refused", "line 2"]);
    assert_eq!(tend.json("status")["troubles"], 1);

    tend.stop();
    tend.write("config.toml", good);
    tend.start();
    assert_eq!(tend.notices()[1..], ["The saved config is good again, and in force."]);
    assert_eq!(tend.json("status")["troubles"], 0);
    tend.write("config.toml", bad);
    until(|| tend.notices_with("The saved config is refused").len() == 2);
}

#[test]
fn failing_wakes_are_a_trouble_and_a_live_check_clears_the_mark_of_a_model_that_works_again() {
    let model = Model::scripted(|ask| match ask.number {
        0 => Say::Status(401),
        _ if ask.raw.contains("News") => Say::Status(422),
        _ => Say::text("Fine."),
    });
    let (tend, endpoint) = HttpEndpoint::serving(&model.config());
    tend.fails("chat hello", 1);
    assert_all_views_show(&tend, endpoint, &["failing_models"]);
    tend.try_run("doctor --live");
    tend.try_run("heartbeat wake --text News --wait");
    assert_all_views_show(&tend, endpoint, &["failing_wakes"]);
}

#[test]
fn a_model_that_was_removed_while_its_call_was_open_is_no_trouble() {
    static IS_ASKED: AtomicBool = AtomicBool::new(false);
    static IS_REMOVED: AtomicBool = AtomicBool::new(false);
    let model = Model::scripted(|_| {
        IS_ASKED.store(true, Ordering::SeqCst);
        until(|| IS_REMOVED.load(Ordering::SeqCst));
        Say::Status(401)
    });
    let tend = Tend::serving(&model.config());
    let mut chat = tend.command("chat hello").stderr(Stdio::null()).spawn().unwrap();
    until(|| IS_ASKED.load(Ordering::SeqCst));
    tend.write("config.toml", model.config().replace("models.scripted", "models.renamed"));
    tend.run("reload");
    IS_REMOVED.store(true, Ordering::SeqCst);
    assert!(!chat.wait().unwrap().success());
    assert_eq!(tend.json("status")["trouble_list"], json!([]));
}

#[test]
fn a_job_that_a_pause_or_the_scheduler_keeps_from_firing_says_so_wherever_it_is_added_or_listed() {
    let model = Model::obeying();
    for (scheduler, remedy) in [("true", "until `tend resume`"), ("false", "set `enabled = true` under [scheduler]")] {
        let tend = Tend::serving(&format!("{}[scheduler]\nenabled = {scheduler}", model.config()));
        if scheduler == "true" {
            tend.run("pause");
        }
        for line in ["jobs add sync --every 1h --run true", "jobs show sync", "jobs list"] {
            assert_has(&tend.try_run(line).stderr, &["will not fire", remedy]);
        }
        assert_has(text(&tend.list("jobs list")[0]["warnings"][0]), &["will not fire", remedy]);
        let add = json!({"action": "add", "name": "tea", "every": "1h", "say": "Tea."});
        for result in tend.call(&[("schedule", add), ("schedule", json!({"action": "list"}))]) {
            assert_has(&result, &["will not fire", remedy]);
        }
    }
}

#[test]
fn why_points_at_an_open_run_and_jobs_run_says_that_there_is_one() {
    let tend = Tend::serving(&format!("[jobs.backup]\nevery = '1d'\nrun = 'test -e up || exit 1; {UNTIL_GO}'"));
    tend.fails("jobs run backup --wait", 1);
    let failed = only(tend.runs("backup"));
    assert_eq!(tend.json("why backup")["next"], "tend jobs run backup --wait");
    tend.write("up", "");
    let open = tend.json("jobs run backup");
    for subject in ["backup", id(&failed)] {
        assert_eq!(tend.json(&format!("why {subject}"))["next"], format!("tend tasks show {}", id(&open)));
    }

    let mut person = Person::at(tend.command("jobs run backup"));
    person.answers(&[("Start another beside it?", "n")]);
    person.sees("no run was started");
    assert_eq!(tend.runs("backup").len(), 2);
    assert_has(&tend.try_run("jobs run backup").stderr, &[&format!("has an open run, {}", id(&open))]);
    assert_eq!(tend.runs("backup").len(), 3);
}

#[test]
fn a_message_that_the_owner_says_has_arrived_is_delivered_and_one_that_they_give_up_is_dismissed() {
    let receiver = Server::scripted(|_, _| Answer::Status(504));
    let tend = Tend::serving(&(receiver.channel("ops") + "[jobs.report]\nevery = '1d'\nsay = 'Done.'\nto = 'ops'"));
    for (verb, delivery, outcome) in [("confirm", "delivered", "succeeded"), ("dismiss", "dismissed", "dismissed")] {
        let run = tend.json("jobs run report --wait");
        let message = tend.await_message(id(&run["messages"][0]), "unknown");
        assert_has(&tend.run(&format!("why {}", id(&run))), &[&format!("`tend outbox confirm {}`", id(&message))]);
        tend.run(&format!("outbox {verb} {}", id(&message)));
        let run = tend.show(&run);
        assert_eq!((text(&run["delivery"]), text(&run["outcome"])), (delivery, outcome));
        assert_eq!(tend.run(&format!("why {}", id(&run))).contains("as the owner confirmed"), verb == "confirm");
        assert_ne!(tend.try_run(&format!("outbox confirm {}", id(&message))).code, 0);
    }
    assert_eq!(receiver.count(), 2);
}

#[test]
fn confirming_an_old_message_does_not_hide_that_its_channel_refuses_now() {
    let receiver = Server::scripted(|_, earlier| Answer::Status(if earlier == 0 { 504 } else { 401 }));
    let tend = Tend::serving(&receiver.channel("ops"));
    let unknown = tend.send_until("first --to ops", "unknown");
    tend.send_until("second --to ops", "failed");
    tend.run(&format!("outbox confirm {}", id(&unknown)));
    let status = tend.json("status");
    assert_eq!(each(status["trouble_list"].as_array().unwrap(), "kind"), ["failed_messages", "degraded_channels"]);
}

#[test]
fn failed_messages_are_retried_or_dismissed_all_at_once_or_by_route() {
    let ops = Server::scripted(|_, earlier| Answer::Status([404, 404, 404, 504, 200][earlier.min(4)]));
    let dead = Server::scripted(|_, _| Answer::Status(404));
    let tend = Tend::serving(&(ops.channel("ops") + &dead.channel("ops2")));
    for (arguments, status) in [("a", "failed"), ("b", "failed"), ("c", "failed"), ("d", "unknown")] {
        tend.send_until(&format!("{arguments} --to ops"), status);
    }
    let copied = tend.send_until("e --to ops2", "failed");
    // Copy the message until there are more failed messages than fit in one batch.
    tend.tamper(&format!(
        "INSERT INTO messages (id, route, notice, status, is_markdown, created_at, queued_at)
         WITH RECURSIVE numbers (number) AS (SELECT 100000000000 UNION ALL SELECT number + 1 FROM numbers WHERE number < 100000001199)
         SELECT 'msg_' || number, route, notice, status, is_markdown, created_at, queued_at FROM numbers, messages WHERE id = '{}'",
        id(&copied)
    ));
    assert_has(&tend.fails("outbox retry --route opps", 2), &["did you mean \"ops\""]);
    assert_eq!(tend.run("outbox retry --route ops"), "Queued 3 messages.\n");
    tend.settle();
    assert_eq!(ops.texts()[4..], ["a", "b", "c"]);
    let counts =
        || json!(["pending", "failed", "unknown"].map(|status| tend.json("status")["messages"][status].clone()));
    assert_eq!(counts(), json!([0, 1201, 1]));
    assert_eq!(tend.run("outbox dismiss --all"), "Dismissed 1202 messages.\n");
    assert_eq!(counts(), json!([0, 0, 0]));
}

#[test]
fn the_end_of_a_task_is_told_in_a_sentence_and_no_screen_shows_a_stored_word() {
    let mut tend = Tend::serving("");
    let slow = tend.json("run --timeout 1s --notify state_changes -- sleep 600");
    until(|| tend.show(&slow)["status"] == "timed_out");
    let cut = tend.json(&format!("run -- sh -c 'echo > begun; {UNTIL_GO}'"));
    tend.first_line("begun");
    tend.kill();
    tend.start();
    let screens = ["inbox", "status", "tasks list", &format!("tasks show {}", id(&cut)), &format!("why {}", id(&cut))];
    let screens = screens.map(|line| tend.run(line)).concat() + &tend.fails(&format!("tasks cancel {}", id(&slow)), 2);
    assert_has(&screens, &["is running.", "timed out", "which may have taken effect, and was not repeated"]);
    for word in ["timed_out", "uncertain_effect", "block_uncertain_side_effect", "in_command"] {
        assert!(!screens.contains(word), "{word} is in:\n{screens}");
    }
}
