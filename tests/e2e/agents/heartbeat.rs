//! Tests heartbeat ticks, the scratch, the quiet protocol, wakes and system events.

use crate::support::*;

fn with_heartbeat(model: &Model, keys: &str) -> Tend {
    Tend::new(&format!("{}[agents.main.heartbeat]\n{keys}", model.config()))
}

fn serving_a_checklist(model: &Model, keys: &str) -> Tend {
    let mut tend = with_heartbeat(model, keys);
    tend.start();
    tend.run("heartbeat scratch --set '- look at the disk'");
    tend
}

#[test]
fn an_event_that_is_due_with_a_tick_reaches_the_model_exactly_once() {
    let model = Model::saying("HEARTBEAT_OK");
    let mut tend =
        with_heartbeat(&model, "every = '20s'\nprompt = 'Check.'\n[jobs.ping]\nevery = '20s'\nevent = 'PING'");
    tend.set_clock("2027-01-01T00:00:00Z", 150);
    tend.start();
    let queued = || tend.runs("ping").iter().filter(|run| run["status"] == "succeeded").count();
    (1..=10).for_each(|tens| until(|| queued() >= tens * 10));
    tend.run("jobs disable ping");
    tend.run("heartbeat wake --wait");
    tend.settle();
    assert_eq!(tend.runs("ping")[0]["due_at"], tend.runs("heartbeat:main")[0]["due_at"]);
    assert_eq!(model.asks().iter().map(|ask| ask.opening().matches("PING").count()).sum::<usize>(), queued());
}

#[test]
fn only_the_final_answer_is_judged_and_a_token_in_bold_is_silence() {
    let model = Model::scripted(|ask| match ask.results()[..] {
        [] => Say::Call { narration: "Let me look at the disk.", tool: "read".into(), arguments: json!({"path": "."}) },
        _ => Say::text("All is well. **HEARTBEAT_OK**"),
    });
    let tend = serving_a_checklist(&model, "every = '1s'");
    let tick = tend.await_run("heartbeat:main", "succeeded");
    assert_eq!((&tick["reason"], &tick["output"]), (&json!("quiet"), &json!("All is well. **HEARTBEAT_OK**")));
    assert_eq!(tend.list("outbox list").len(), 0);
    assert_eq!(tend.list("tasks list").len(), 0, "a tick is no task");
}

#[test]
fn a_token_in_mid_sentence_is_delivered_but_the_same_alert_is_not_repeated() {
    let alert = "I cannot say HEARTBEAT_OK because the disk is full.";
    let model = Model::saying(alert);
    let tend = serving_a_checklist(&model, "");
    assert_eq!(tend.json("heartbeat wake --wait")["delivery"], "delivered");
    assert_eq!(tend.json("heartbeat wake --wait")["reason"], "repeated_alert");
    assert_eq!(tend.results(), [alert]);
    assert_eq!(tend.json("heartbeat last")["output"], alert);
}

#[test]
fn quiet_ticks_leave_nothing_in_later_requests() {
    let model = Model::saying("HEARTBEAT_OK");
    let mut tend = with_heartbeat(&model, "every = '1s'\nprompt = 'Check.'");
    tend.set_clock("2027-01-01T00:00:00Z", 40);
    tend.start();
    model.await_count(500);
    let asks = model.asks();
    assert_eq!(asks[499].raw.len(), asks[0].raw.len());
}

#[test]
fn reloads_keep_the_heartbeats_phase_and_add_no_tick() {
    let model = Model::saying("HEARTBEAT_OK");
    let tend = serving_a_checklist(&model, "");
    let before = tend.json("jobs show heartbeat:main");
    (0..10).for_each(|_| drop(tend.run("reload")));
    assert_eq!(tend.json("jobs show heartbeat:main"), before);
    assert_eq!((model.count(), tend.runs("heartbeat:main").len()), (0, 0));
}

#[test]
fn a_daily_heartbeat_set_up_at_night_ticks_inside_its_window_every_day() {
    let model = Model::saying("HEARTBEAT_OK");
    let mut tend = with_heartbeat(&model, "every = '24h'\nactive_hours = '09:00-22:00'\nprompt = 'Check.'");
    tend.set_clock("2027-01-01T03:00:00Z", 1);
    tend.start();
    for day in 1..=3 {
        tend.set_clock(&format!("2027-01-0{day}T09:00:00Z"), 1);
        tend.run("reload");
        model.await_count(day);
        tend.settle();
    }
    let expected = ["2027-01-01T09:00:00Z", "2027-01-02T09:00:00Z", "2027-01-03T09:00:00Z"];
    assert_eq!(each(&tend.runs("heartbeat:main"), "due_at"), expected);
}

#[test]
fn a_blank_scratch_calls_no_model() {
    let model = Model::saying("HEARTBEAT_OK");
    let mut tend = with_heartbeat(&model, "every = '1s'");
    tend.start();
    tend.run("heartbeat scratch --set '# Checklist\n- [ ]'");
    until(|| run_outcomes(&tend.runs("heartbeat:main")).iter().any(|run| run.starts_with("skipped nothing_to_check")));
    assert_eq!(tend.json("heartbeat wake --wait")["reason"], "nothing_to_check");
    assert_eq!(model.count(), 0);
}

#[test]
fn the_respond_tool_decides_over_text_and_replaces_the_scratch() {
    let arguments = json!({"notify": true, "text": "The disk is full.", "scratch": "- wait for the owner"});
    let model = Model::scripted(move |_| Say::Call {
        narration: "HEARTBEAT_OK",
        tool: "heartbeat_respond".into(),
        arguments: arguments.clone(),
    });
    let tend = serving_a_checklist(&model, "");
    tend.run("heartbeat wake --wait");
    assert_eq!(tend.results(), ["The disk is full."]);
    assert_eq!(tend.json("heartbeat scratch"), json!({"text": "- wait for the owner", "revision": 2}));
    assert_has(&tend.fails("heartbeat scratch --set stale --revision 1", 2), &["has changed"]);
}

#[test]
fn turning_the_heartbeat_off_keeps_its_row_and_scratch() {
    let model = Model::saying("HEARTBEAT_OK");
    let tend = serving_a_checklist(&model, "");
    assert_has(&tend.fails("jobs edit heartbeat:main --every 1h", 2), &["belongs to the config"]);
    tend.write("config.toml", model.config());
    tend.run("reload");
    assert_eq!((tend.list("jobs list").len(), &only(tend.list("jobs list --all"))["enabled"]), (0, &json!(false)));
    assert_eq!(tend.run("heartbeat scratch"), "- look at the disk\n");
}

#[test]
fn a_tick_gives_way_to_a_chat_and_those_behind_it_are_skipped_as_busy() {
    let model =
        Model::scripted(|ask| if ask.opening().contains("long chat") { Say::Hang } else { Say::text("HEARTBEAT_OK") });
    let tend = serving_a_checklist(&model, "every = '1s'");
    let mut chat = tend.command("chat 'long chat'").stderr(std::process::Stdio::null()).spawn().unwrap();
    let is_chat_last = || model.asks().last().is_some_and(|ask| ask.opening().contains("long chat"));
    until(is_chat_last);
    until(|| tend.runs("heartbeat:main").last().is_some_and(|run| run["reason"] == "busy"));
    assert!(is_chat_last());
    let waiting = tend.await_run("heartbeat:main", "queued");
    tend.run(&format!("tasks cancel {}", text(&only(tend.list("tasks list --all --status running"))["id"])));
    assert_eq!(chat.wait().unwrap().code(), Some(1));
    until(|| tend.show(&waiting)["status"] == "succeeded");
    assert_accounted(&tend.runs("heartbeat:main"), 1000);
}

#[test]
fn events_that_come_together_share_a_turn_that_has_no_checklist() {
    let model = Model::saying("Noted.");
    let events = (1..=3).map(|n| format!("[jobs.e{n}]\nat = '0s'\nevent = 'EVENT-{n}'\n")).collect::<String>();
    let mut tend = with_heartbeat(&model, &events);
    // With the clock stopped, the events fall within one merge window however slowly they are queued.
    tend.set_clock(NEW_YEAR, 0);
    tend.start();
    tend.run("heartbeat scratch --set '- look at the disk'");
    ["e1", "e2", "e3"].iter().for_each(|job| drop(tend.await_run(job, "succeeded")));
    tend.jump_to("2027-01-01T00:00:01Z");
    model.await_count(1);
    tend.settle();
    let ask = only(model.asks());
    assert_has(ask.opening(), &["EVENT-1", "EVENT-2", "EVENT-3"]);
    assert!(!ask.raw.contains("look at the disk"));
    tend.run("chat hello");
    assert_has(&model.asks()[1].raw, &["EVENT-1", "Noted."]);
}

#[test]
fn a_sixth_wake_in_a_minute_waits() {
    let model = Model::saying("NO_REPLY");
    let tend = Tend::serving(&model.config());
    (0..5).for_each(|_| drop(tend.run("heartbeat wake --text again --wait")));
    let (sixth, first) = (tend.json("heartbeat wake --text again"), &tend.runs("heartbeat:main")[0]);
    until(|| {
        tend.show(&sixth)["not_before"]
            .as_str()
            .is_some_and(|at| millis(&json!(at)) == millis(&first["started_at"]) + 60_000)
    });
    assert_eq!(tend.json("heartbeat wake --text more")["id"], sixth["id"]);
    assert_eq!(model.count(), 5);
}

#[test]
fn an_event_for_the_next_heartbeat_waits_for_it() {
    let model = Model::saying("HEARTBEAT_OK");
    let tend = serving_a_checklist(&model, "[jobs.later]\nat = '0s'\nevent = 'LATER'\nwake = 'next-heartbeat'");
    tend.await_run("later", "succeeded");
    assert_eq!(tend.runs("heartbeat:main").len(), 0);
    tend.run("heartbeat wake --wait");
    assert_has(only(model.asks()).opening(), &["LATER", "look at the disk"]);
}

#[test]
fn after_three_failed_turns_the_owner_gets_the_event() {
    let model = Model::saying("");
    let mut tend = Tend::new(&model.config());
    tend.set_clock("2027-01-01T00:00:00Z", 60);
    tend.start();
    tend.run("heartbeat wake --text 'water the plants'");
    until(|| tend.notices().iter().any(|notice| notice.contains("water the plants")));
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs_from("wake")), ["failed empty_answer"; 3]);
    // Each turn calls the model a second time after the empty answer.
    assert_eq!(model.count(), 6);
}

#[test]
fn a_new_event_does_not_hurry_the_retry_of_a_failed_one_and_a_cancel_hands_that_over() {
    let model = Model::scripted(|ask| Say::text(if ask.number < 2 { "" } else { "NO_REPLY" }));
    let tend = Tend::serving(&model.config());
    tend.fails("heartbeat wake --text FIRST --wait", 1);
    tend.run("heartbeat wake --text SECOND --wait");
    assert!(!model.asks()[2].opening().contains("FIRST"));
    tend.run(&format!("tasks cancel {}", text(&tend.await_run("heartbeat:main", "queued")["id"])));
    tend.settle();
    assert_has(tend.notices().last().unwrap(), &["FIRST", "cancelled"]);
}

#[test]
fn a_turn_for_an_event_says_nothing_of_whether_the_heartbeat_works() {
    let model =
        Model::scripted(|ask| if ask.opening().contains("POISON") { Say::Status(400) } else { Say::text("NO_REPLY") });
    let tend = serving_a_checklist(&model, "every = '1s'\ngate = 'exit 2'\n[jobs.ping]\nevery = '1d'\nevent = 'PING'");
    tend.await_run("heartbeat:main", "failed");
    tend.run("jobs run ping --wait");
    tend.await_origin("wake", "succeeded");
    assert_eq!(tend.json("status")["failing_jobs"], json!(["heartbeat:main"]));
    tend.run("jobs add poison --at 0s --event POISON");
    tend.await_origin("wake", "failed");
    let notices = tend.notices();
    assert!(notices.len() == 2 && notices[1].starts_with("The wake of agent \"main\" failed"), "{notices:?}");
}

#[test]
fn a_heartbeat_whose_zone_cannot_be_found_waits_for_it_and_is_not_disabled() {
    let model = Model::saying("HEARTBEAT_OK");
    let mut tend = with_heartbeat(&model, "every = '1m'\nactive_hours = '00:00-23:00'\nprompt = 'Check.'");
    tend.set_clock(NEW_YEAR, 30);
    tend.start();
    tend.tamper("UPDATE jobs SET timing = replace(timing, 'UTC', 'Mars/Base')");
    until(|| !tend.notices().is_empty());
    assert_has(&only(tend.notices()), &["heartbeat:main", "waits until", "Mars/Base"]);
    assert_eq!(tend.json("status")["failing_jobs"], json!(["heartbeat:main"]));
    let ticks = model.count();
    tend.run("reload");
    assert_eq!(tend.json("status")["failing_jobs"], json!([]));
    until(|| model.count() > ticks);
    assert_has(&tend.notices()[1], &["schedule", "heartbeat:main", "works again"]);

    // The heartbeat recovers without a reload once its time zone is valid again.
    tend.tamper("UPDATE jobs SET timing = replace(timing, 'UTC', 'Mars/Base')");
    until(|| tend.json("status")["failing_jobs"] == json!(["heartbeat:main"]));
    tend.tamper("UPDATE jobs SET timing = replace(timing, 'Mars/Base', 'UTC')");
    until(|| tend.json("status")["failing_jobs"] == json!([]));
}

#[test]
fn a_scratch_of_comments_in_a_code_fence_costs_no_call() {
    let model = Model::saying("HEARTBEAT_OK");
    let tend = Tend::serving_at(NEW_YEAR, &format!("{}[agents.main.heartbeat]", model.config()));
    tend.run("heartbeat scratch --set '```markdown\n# Add tasks below.\n```'");
    tend.jump_to("2027-01-01T00:31:00Z");
    until(|| !tend.runs("heartbeat:main").is_empty());
    tend.settle();
    assert_eq!(
        (model.count(), run_outcomes(&tend.runs("heartbeat:main"))),
        (0, vec!["skipped nothing_to_check".to_owned()])
    );
}
