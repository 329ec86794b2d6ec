//! Tests that work resumes after an outage, and that the owner is notified.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use crate::support::*;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

fn new_year_and(millis_later: i64) -> String {
    instant(millis(&json!(NEW_YEAR)) + millis_later)
}

/// Returns two handles to one flag, for a test and a scripted server to share. The flag is initially true.
fn switch() -> (Arc<AtomicBool>, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(true));
    (switch.clone(), switch)
}

#[track_caller]
fn await_notice(tend: &Tend, piece: &str) -> String {
    until_some(|| tend.notices().into_iter().find(|notice| notice.contains(piece)))
}

fn count_runs(tend: &Tend, job: &str, status: &str) -> usize {
    tend.runs(job).iter().filter(|run| run["status"] == status).count()
}

#[test]
fn a_command_keeps_its_schedule_through_any_number_of_failures() {
    let tend = Tend::serving_at(NEW_YEAR, "[jobs.sync]\nevery = '1h'\nrun = 'test -e up'");
    for hour in 1..=12 {
        tend.jump_to(&new_year_and(hour * HOUR + MINUTE / 2));
        until(|| count_runs(&tend, "sync", "failed") == hour as usize);
    }
    tend.write("up", "");
    tend.jump_to(&new_year_and(13 * HOUR + MINUTE / 2));
    await_notice(&tend, "Job \"sync\" has recovered.");
    assert_eq!(tend.json("jobs show sync")["enabled"], true);
}

#[test]
fn a_turn_is_disabled_after_ten_failed_slots_and_runs_by_hand_never_count() {
    let model = Model::scripted(|_| Say::Status(400));
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + "[jobs.brief]\nevery = '2h'\nprompt = 'Brief me.'"));
    for _ in 0..11 {
        tend.fails("jobs run brief --wait", 1);
    }
    let job = tend.json("jobs show brief");
    assert_eq!((&job["enabled"], &job["failures"], &job["backoff_until"]), (&json!(true), &json!(0), &Value::Null));
    for slot in 1..=10 {
        assert_eq!(tend.json("jobs show brief")["enabled"], true);
        tend.jump_to(&new_year_and(slot * 2 * HOUR + MINUTE / 2));
        until(|| count_runs(&tend, "brief", "failed") == 11 + slot as usize);
    }
    await_notice(&tend, "Job \"brief\" is disabled, after 10 failures in a row.");
}

#[test]
fn a_backlog_backs_off_while_its_target_is_down_and_one_command_replays_what_failed() {
    let endpoint = HttpEndpoint::default();
    let job = hook("deploy") + "run = 'test -e up && cat >> done'";
    let tend = Tend::serving_at(NEW_YEAR, &(endpoint.config() + &job));
    for number in 0..15 {
        endpoint.call("deploy", "", format!("{number}\n"));
    }
    until(|| count_runs(&tend, "deploy", "failed") >= 3);
    tend.run("pause");
    until(|| tend.json("status")["runs"]["running"] == 0);
    let failed: Vec<_> = tend.runs("deploy").into_iter().filter(|run| run["status"] == "failed").collect();
    let wait_after = |place: usize| millis(&failed[place + 1]["started_at"]) - millis(&failed[place]["ended_at"]);
    assert!(wait_after(0) >= 1000 && wait_after(1) >= 5000, "{failed:#?}");
    assert_has(&tend.run("why deploy"), &[&format!("`tend jobs replay deploy` gives it its {} failed", failed.len())]);

    tend.write("up", "");
    tend.run(&format!("jobs run deploy --replay {} --wait", id(&failed[0])));
    await_notice(
        &tend,
        &format!("since the last notice.\n`tend jobs replay deploy` gives it its {} failed", failed.len() - 1),
    );
    tend.run("resume");
    assert_eq!(tend.json("jobs replay deploy")["runs"].as_array().unwrap().len(), failed.len() - 1);
    assert_has(&tend.run("jobs replay deploy"), &["Queued 0 failed events"]);
    tend.settle();
    let mut done: Vec<i32> = tend.lines("done").iter().map(|line| line.parse().unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, (0..15).collect::<Vec<_>>());
}

#[test]
fn a_job_that_hangs_at_every_slot_leaves_half_of_the_pool_to_the_others() {
    let tend = Tend::serving(&format!("[jobs.hung]\nevery = '1s'\noverlap = 'allow'\nrun = '{UNTIL_GO}'"));
    until(|| count_runs(&tend, "hung", "queued") >= 2);
    tend.run("jobs add backup --at 1s --run 'echo saved'");
    until(|| tend.results() == ["saved\n"]);
    assert_eq!(count_runs(&tend, "hung", "running"), 4);
}

#[test]
fn work_that_has_waited_ten_minutes_for_a_place_raises_a_notice_that_names_the_holders() {
    let hung: String = (0..8).map(|number| format!("[jobs.hung-{number}]\nat = '0s'\nrun = '{UNTIL_GO}'\n")).collect();
    let tend = Tend::serving_at(NEW_YEAR, &(hung + "[jobs.backup]\nevery = '1d'\nrun = 'echo saved'"));
    until(|| tend.json("status")["runs"]["running"] == 8);
    let backup = tend.json("jobs run backup");
    assert_has(&tend.run(&format!("why {}", id(&backup))), &["a place in its pool of 8", "Running now: hung-"]);
    tend.jump_to(&new_year_and(15 * MINUTE));
    let notice = await_notice(&tend, "has waited over 10m");
    assert_has(&notice, &[&format!("\"backup\" ({}", id(&backup)), "\"hung-0\" (run_", "\"hung-7\" (run_"]);
    assert_eq!(tend.json("status")["trouble_list"][0]["kind"], "full_pools");
    tend.write("go", "");
    await_notice(&tend, "no longer waits");
    assert_eq!(tend.json("status")["troubles"], 0);
}

#[test]
fn a_one_shot_and_an_event_wait_out_an_outage_of_the_model_and_leave_their_session_free() {
    let (is_down, seen) = switch();
    let model =
        Model::scripted(move |_| if seen.load(Ordering::SeqCst) { Say::Status(503) } else { Say::text("Done.") });
    let (endpoint, jobs) =
        (HttpEndpoint::default(), "[jobs.remind]\nat = '0s'\nprompt = 'Call Sam.'\nsession = 'main'\n");
    let config = endpoint.config() + &model.config() + jobs + &hook("triage") + "prompt = 'Sort it.'";
    let tend = Tend::serving_at(NEW_YEAR, &config);
    endpoint.call("triage", "", "a mail");
    let waits = |job| until_some(|| tend.runs(job).into_iter().find(|run| run["waits_for"] == "outage"));
    let [_, _] = [waits("remind"), waits("triage")];
    assert_has(&tend.fails("chat hello", 1), &["503"]);
    assert_eq!(tend.json("status")["trouble_list"][0]["kind"], "failing_models");
    assert_eq!(tend.notices(), [""; 0]);

    tend.jump_to(&new_year_and(HOUR));
    await_notice(&tend, "waits for its model");
    is_down.store(false, Ordering::SeqCst);
    tend.jump_to(&new_year_and(2 * HOUR));
    until(|| tend.results() == ["Done.", "Done."]);
    await_notice(&tend, "answers again");
    assert_eq!(tend.json("status")["troubles"], 0);
}

#[test]
fn a_one_shot_that_waits_for_a_model_goes_on_with_the_one_that_replaces_it() {
    let (old, new) = (Model::scripted(|_| Say::Status(401)), Model::saying("Done."));
    let job = "[jobs.remind]\nat = '0s'\nprompt = 'Call Sam.'";
    let tend = Tend::serving(&(old.config() + job));
    await_notice(&tend, "waits for its model");
    tend.write("config.toml", new.config().replace("models.scripted", "models.new") + job);
    tend.run("reload");
    until(|| tend.results() == ["Done."]);
}

#[test]
fn a_system_event_outlasts_an_outage_of_the_model() {
    let (is_down, seen) = switch();
    let model =
        Model::scripted(move |_| if seen.load(Ordering::SeqCst) { Say::Status(503) } else { Say::text("Done.") });
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + "[jobs.remind]\nat = '0s'\nevent = 'Call Sam.'"));
    let failed_turns = || tend.runs_from("wake").iter().filter(|run| run["status"] == "failed").count();
    for turns in 1..=4 {
        until(|| failed_turns() >= turns);
        is_down.store(turns < 4, Ordering::SeqCst);
        tend.jump_to(&new_year_and(turns as i64 * HOUR));
    }
    until(|| tend.results() == ["Done."]);
    assert_has(model.asks().pop().unwrap().opening(), &["Call Sam."]);
}

#[test]
fn a_one_shot_that_is_given_up_has_its_words_in_the_notice_until_a_run_by_hand_clears_it() {
    let (is_down, seen) = switch();
    let model =
        Model::scripted(move |_| if seen.load(Ordering::SeqCst) { Say::Status(503) } else { Say::text("Done.") });
    let jobs = "[jobs.remind]\nat = '0s'\nprompt = 'Call Sam.'\n\
                [jobs.missed]\nat = '3h'\nsay = 'Water the plants.'\nmissed = 'skip'";
    let tend = Tend::serving_at(NEW_YEAR, &(model.config() + jobs));
    until(|| tend.runs("remind").iter().any(|run| run["waits_for"] == "outage"));
    tend.jump_to(&new_year_and(7 * HOUR));
    assert_has(&await_notice(&tend, "Job \"remind\" failed"), &["503", "Its prompt:\n```\nCall Sam.\n```"]);
    assert_has(&await_notice(&tend, "skipped as missed"), &["Water the plants."]);
    assert_eq!(tend.json("status")["failing_jobs"], json!(["remind"]));
    is_down.store(false, Ordering::SeqCst);
    tend.run("jobs run remind --wait");
    assert_eq!(tend.json("status")["trouble_list"], json!([]));
}

#[test]
fn words_beside_the_quiet_token_are_sent_once_a_day_unless_the_job_allows_for_them() {
    let model = Model::scripted(|ask| Say::text(format!("{} NO_REPLY", ask.opening().lines().nth(1).unwrap())));
    let tend = Tend::serving_at(NEW_YEAR, &model.config());
    tend.run("jobs add trains --every 30d --prompt 'Your train is cancelled.'");
    tend.run("jobs add chatty --every 30d --prompt 'Nothing new.' --ack-max-chars 20");
    let reason = |job: &str| tend.json(&format!("jobs run {job} --wait"))["reason"].clone();
    assert_eq!(
        [reason("trains"), reason("trains"), reason("chatty")],
        [json!(null), json!("repeated_alert"), json!("quiet")]
    );
    assert_has(&tend.run("why chatty"), &["`ack_max_chars` held back", "Nothing new."]);
    tend.jump_to(&new_year_and(23 * HOUR));
    assert_eq!(reason("trains"), "repeated_alert");
    tend.jump_to(&new_year_and(25 * HOUR));
    assert_eq!(reason("trains"), Value::Null);
    tend.run("jobs edit trains --prompt 'It runs after all.'");
    assert_eq!(reason("trains"), Value::Null);
    assert_eq!(tend.results(), ["Your train is cancelled.", "Your train is cancelled.", "It runs after all."]);
}

#[test]
fn days_of_downtime_give_one_notice_with_the_span_and_what_was_missed_and_so_do_hours_after_a_crash() {
    let jobs =
        "[jobs.backup]\ncron = '0 3 * * *'\nmissed = 'skip'\nrun = 'true'\n[jobs.sync]\nevery = '1h'\nrun = 'true'";
    let mut tend = Tend::serving_at(NEW_YEAR, jobs);
    tend.come_back_at(&new_year_and(10 * HOUR + 30 * MINUTE));
    tend.settle();
    assert_eq!(tend.notices(), [""; 0]);

    tend.come_back_at(&new_year_and(82 * HOUR + 35 * MINUTE));
    tend.settle();
    assert_has(&only(tend.notices()), &["down or asleep for about 3d", "\"backup\": 3 slots", "\"sync\": 72 slots"]);

    tend.kill();
    tend.set_clock(&new_year_and(85 * HOUR + 40 * MINUTE), 1);
    tend.start();
    assert_has(&await_notice(&tend, "for about 3h"), &["\"sync\": 3 slots"]);
}

#[test]
fn what_a_failing_check_or_gate_printed_is_in_the_notice_and_in_why() {
    let check = "echo CRITICAL: lag $((900))s; exit 2";
    let jobs =
        format!("[jobs.check]\nat = '0s'\nrun = '{check}'\n[jobs.gated]\nat = '0s'\nsay = 'hi'\ngate = '{check}'");
    let tend = Tend::serving(&jobs);
    for job in ["check", "gated"] {
        assert_has(&await_notice(&tend, &format!("\"{job}\"")), &["exit status 2", "CRITICAL: lag 900s"]);
        assert_has(&tend.run(&format!("why {job}")), &["exit status 2", "CRITICAL: lag 900s"]);
    }
}

#[test]
fn a_result_that_cannot_be_delivered_wakes_the_session_that_asked_for_its_task() {
    let (model, receiver) =
        (Model::saying("The report could not be sent."), Server::scripted(|_, _| Answer::Status(404)));
    let job = "[jobs.own]\nat = '0s'\nsay = 'No session asked for this.'\nto = 'ops'";
    let tend = Tend::serving(&(model.config() + &receiver.channel("ops") + job));
    await_notice(&tend, "Delivery of");
    let task = tend.json("run --to ops -- echo 42 files");
    until(|| tend.results() == ["The report could not be sent."]);
    let request = only(model.requests());
    assert_has(&request.raw, &[&format!("The result of task {} could not be delivered to ops", id(&task)), "42 files"]);
    assert_eq!(request.body["tools"], Value::Null);
}

#[test]
fn an_agents_job_whose_results_keep_failing_wakes_its_session_only_as_often_as_the_owner_is_told() {
    let (model, receiver) = (Model::obeying(), Server::scripted(|_, _| Answer::Status(404)));
    let tend = Tend::serving(&format!("owner = 'ops'\n{}{}", model.config(), receiver.channel("ops")));
    tend.call(&[("schedule", json!({"action": "add", "name": "tea", "every": "1h", "say": "Tea.", "to": "ops"}))]);
    for _ in 0..3 {
        tend.run("jobs run tea --wait");
        tend.settle();
    }
    assert_eq!(tend.runs_from("wake").len(), 1);
}

#[test]
fn the_age_of_a_restored_backup_is_no_downtime() {
    let mut tend = Tend::serving_at(NEW_YEAR, "[jobs.sync]\nevery = '1h'\nrun = 'true'");
    tend.run("backup old.db");
    tend.stop();
    tend.set_clock(&new_year_and(72 * HOUR), 1);
    tend.run("restore old.db");
    tend.start();
    assert_eq!((tend.notices_with("A backup was restored").len(), tend.notices_with("was down").len()), (1, 0));
}

#[test]
fn what_still_needs_the_owner_is_said_again_daily_and_when_their_route_is_back() {
    let (is_down, seen) = switch();
    let phone = Server::scripted(move |_, _| Answer::Status(if seen.load(Ordering::SeqCst) { 401 } else { 200 }));
    let job = "[jobs.sync]\nevery = '1h'\nrun = 'false'\ndisable_after = 1";
    let tend = Tend::serving_at(NEW_YEAR, &format!("owner = 'phone'\n{}{job}", phone.channel("phone")));
    let reminders = || tend.notices().into_iter().filter(|text| text.starts_with("This still needs you")).count();
    until(|| tend.json("status")["jobs"]["enabled"] == 1);
    tend.jump_to(&new_year_and(HOUR + MINUTE / 2));
    await_notice(&tend, "is disabled");
    for (hours, count) in [(20, 0), (26, 1), (45, 1), (51, 2)] {
        tend.jump_to(&new_year_and(hours * HOUR));
        until(|| reminders() == count);
        tend.settle();
    }

    is_down.store(false, Ordering::SeqCst);
    let refused = phone.count();
    tend.run("send hello");
    phone.await_count(refused + 2);
    tend.settle();
    assert_has(&only(phone.texts().split_off(refused + 1)), &["Job \"sync\" was disabled", "`tend why sync`"]);
}
