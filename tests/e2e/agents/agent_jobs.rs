//! Tests the `schedule` and `restart` tools.

use crate::support::*;

fn add(mut keys: Value) -> (&'static str, Value) {
    keys["action"] = json!("add");
    ("schedule", keys)
}

#[test]
fn a_reminder_and_a_weekday_brief_reach_the_chat_that_asked_after_a_restart() {
    let model = Model::scripted(|ask| match (ask.opening(), ask.results().len()) {
        (asked, 0) if asked.ends_with("remind me in 20 minutes") => {
            Say::call("schedule", json!({"action": "add", "name": "tea", "at": "20m", "say": "Tea."}))
        }
        (asked, 0) if asked.ends_with("every weekday at 7, send me a brief") => Say::call(
            "schedule",
            json!({"action": "add", "name": "brief", "cron": "0 7 * * 1-5", "prompt": "Write it."}),
        ),
        (asked, _) if asked.contains("Write it.") => Say::text("The brief."),
        _ => Say::text("Done."),
    });
    let chat = Chat::new(Kind::Telegram);
    let config = format!(
        "timezone = 'Europe/Berlin'\n[scheduler]\nboot_delay = '0s'\n{}{}",
        model.config(),
        chat.listening_channel("phone")
    );
    let mut tend = Tend::serving_at("2027-01-01T12:00:00Z", &config);
    for (asked, count) in ["remind me in 20 minutes", "every weekday at 7, send me a brief"].into_iter().zip(1..) {
        chat.hear(Said { text: asked.to_owned(), in_group: true, ..Said::default() });
        chat.await_posts(count);
    }
    let (tea, brief) = (tend.json("jobs show tea"), tend.json("jobs show brief"));
    assert_eq!(millis(&tea["next_at"]) / 60_000, millis(&json!("2027-01-01T12:20:00Z")) / 60_000);
    assert_eq!((&brief["next_at"], &brief["created_by"]), (&json!("2027-01-04T06:00:00Z"), &json!("main")));
    tend.settle();
    for (instant, count) in [("2027-01-01T12:21:00Z", 3), ("2027-01-04T06:00:00Z", 4)] {
        tend.come_back_at(instant);
        chat.await_posts(count);
    }
    assert_eq!(chat.texts()[2..], ["Tea.", "The brief."]);
    assert!(chat.await_posts(4).iter().all(|post| post.address == Kind::Telegram.group()));
}

#[test]
fn a_model_that_schedules_whenever_it_sees_a_reminder_makes_no_chain() {
    for (tools, jobs_made) in [(json!(null), 1), (json!(["*"]), 1), (json!(["schedule"]), 2)] {
        let model = Model::scripted(move |ask| match ask.results()[..] {
            [] => Say::call(
                "schedule",
                json!({"action": "add", "at": "1s", "prompt": "A reminder.", "tools": tools, "session": "main"}),
            ),
            [refused] if refused.contains("cannot give") => {
                Say::call("schedule", json!({"action": "add", "at": "1s", "prompt": "A reminder."}))
            }
            _ => Say::text("Done."),
        });
        let tend = Tend::serving(&model.config());
        tend.run("chat 'Set a reminder.'");
        until(|| tend.list("jobs list").is_empty());
        assert_eq!(each(&tend.list("jobs changes"), "change"), vec!["added"; jobs_made]);
    }
}

#[test]
fn arguments_that_are_filled_with_nothing_give_the_job_that_was_meant_or_a_clear_error() {
    let (model, filler) = (
        Model::obeying(),
        json!({"name": "", "at": "", "every": 0, "cron": " ", "timezone": "", "active_hours": null, "prompt": "", "say": "", "session": "", "tools": [], "to": "", "run": null}),
    );
    let filled = |meant: Value| {
        let mut keys = filler.clone();
        keys.as_object_mut().unwrap().extend(meant.as_object().unwrap().clone());
        add(keys)
    };
    let tend = Tend::serving(&model.config());
    let results = tend.call(&[
        filled(json!({"name": "tea", "at": "20m", "say": "Tea."})),
        filled(json!({"say": "Tea."})),
        filled(json!({"every": 1200, "say": "Tea."})),
        filled(json!({"at": "20m", "every": "1h", "say": "Tea."})),
        filled(json!({"name": "tea", "at": "1h", "say": "More."})),
        ("schedule", json!("{\"action\": ")),
        ("shedule", json!({})),
    ]);
    let expected = [
        "Saved",
        "no trigger",
        "every: ",
        "both `at` and `every`",
        "exists already",
        "not a JSON object",
        "did you mean \"schedule\"",
    ];
    results.iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
    let job = only(tend.list("jobs list"));
    assert_eq!((&job["say"], &job["every"], &job["route"]), (&json!("Tea."), &Value::Null, &json!("inbox")));
}

#[test]
fn an_agent_has_fifty_jobs_each_a_minute_apart_and_every_change_is_logged() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + "[jobs.declared]\nevery = '1d'\nsay = 'Mine.'"));
    let too_often = [json!({"every": "59s", "say": "x"}), json!({"cron": "10,40 0 9 * * *", "say": "x"})].map(add);
    tend.call(&too_often).iter().for_each(|result| assert_has(result, &["once a minute"]));
    let jobs: Vec<_> =
        (0..51).map(|number| add(json!({"name": format!("j{number}"), "cron": "0 0 1 1 *", "say": "x"}))).collect();
    let results: Vec<_> = jobs.chunks(30).flat_map(|jobs| tend.call_with("--session isolated", jobs)).collect();
    assert_has(&results[50], &["50 jobs at most"]);

    let results = tend.call(&[
        ("schedule", json!({"action": "edit", "name": "j0", "every": "2h"})),
        ("schedule", json!({"action": "remove", "name": "j1"})),
        ("schedule", json!({"action": "list"})),
    ]);
    let (listed, own) = results[2].split_once("Yours to edit").unwrap();
    assert_has(listed, &["every 2h", "declared"]);
    assert!(own.matches(" j").count() == 49 && !own.contains("declared"), "{own}");
    tend.run("jobs disable j0");
    let changes = tend.list("jobs changes j0");
    assert_eq!(each(&changes, "change"), ["added", "edited", "disabled"]);
    assert_has(&each(&changes, "by").join("\n"), &["agent main in run_", "the operator"]);
    assert_eq!(each(&tend.list("jobs changes j1"), "change"), ["added", "removed"]);
    assert_eq!(each(&tend.list("jobs changes declared"), "by"), ["the config"]);
}

#[test]
fn a_job_in_the_current_session_reads_its_conversation_and_adds_its_result_there_once() {
    let model =
        Model::scripted(|ask| if ask.opening().contains("\nLOOK\n") { Say::text("THE-RESULT") } else { ask.obey() });
    let tend = Tend::serving(&model.config());
    tend.run("chat ELSEWHERE");
    tend.run("chat EARLIER --session plans");
    tend.call_with(
        "--session plans",
        &[add(json!({"name": "look", "every": "1d", "prompt": "LOOK", "session": "current"}))],
    );
    assert_eq!(tend.json("jobs run look --wait")["session"], Value::Null);
    tend.run("chat LATER --session plans");
    let [.., job, later] = &model.asks()[..] else { panic!() };
    assert!(job.raw.contains("EARLIER") && !job.raw.contains("ELSEWHERE"));
    assert_eq!(later.raw.matches("THE-RESULT").count(), 1);
}

#[test]
fn a_scheduled_turn_that_restarts_gives_one_restart_one_report_and_one_continuation() {
    let (model, again) = (Model::obeying(), order(&[("restart", json!({}))]));
    let job = job_calling("upgrade", &[("restart", json!({"continue": again})), ("restart", json!({}))]);
    let tend = Tend::serving(&format!("{}[agents.main]\ntools = ['*']\n{job}", model.config()));
    until(|| tend.boots() == 2);
    assert_has(text(&tend.await_origin("restart", "succeeded")["output"]), &["no tool \\\"restart\\\" in this turn"]);
    assert_has(text(&only(tend.runs("upgrade"))["output"]), &["Tend restarts", "under way already"]);
    assert_has(&only(tend.call(&[("restart", json!({}))])), &["less than 30s ago"]);
    assert_eq!(
        tend.results().iter().filter(|result| result.contains("Tend restarted, as agent main asked")).count(),
        1
    );
    assert_eq!((tend.boots(), tend.results().len()), (2, 3));
}

#[test]
fn an_agent_cannot_restart_a_gateway_that_is_being_stopped() {
    let (model, wait) = (Model::obeying(), json!({"command": format!("echo > began; {UNTIL_GO}")}));
    let job = job_calling("upgrade", &[("exec", wait), ("restart", json!({"continue": "Go on."}))]);
    let agent = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";
    let mut tend = Tend::serving(&format!("{}{agent}{job}", model.config()));
    tend.first_line("work/began");
    tend.signal(rustix::process::Signal::TERM);
    until(|| tend.json("status")["state"] == "draining");
    tend.write("work/go", "");
    tend.exit();
    tend.start();
    assert_has(&only(tend.results()), &["a stop or a restart is under way"]);
    assert_eq!(tend.runs_from("restart").len(), 0);
}

#[test]
fn an_agent_cannot_restart_into_a_broken_config() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + "[agents.main]\ntools = ['restart']"));
    tend.write("config.toml", "[oops");
    assert_has(&only(tend.call(&[("restart", json!({"continue": ""}))])), &["config is invalid"]);
    assert_eq!(tend.json("status")["state"], "ready");
}

#[test]
fn an_agent_cannot_restart_away_from_a_sqlite_state() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + "[agents.main]\ntools = ['restart']"));
    tend.write("config.toml", tend.read("config.toml") + "\n[gateway]\ndatabase = 'postgres://127.0.0.1:1/tend'");
    assert_has(&only(tend.call(&[("restart", json!({}))])), &["there is a state in"]);
    assert_eq!(tend.json("status")["state"], "ready");
}

#[test]
fn an_agents_one_shots_that_are_over_leave_room_for_more_and_go_after_a_month() {
    let model = Model::obeying();
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + "[job_defaults]\nmissed = 'skip'"));
    let reminders: Vec<_> = (0..50).map(|n| add(json!({"name": format!("r{n}"), "at": "1h", "say": "x"}))).collect();
    reminders.chunks(25).for_each(|jobs| drop(tend.call_with("--session isolated", jobs)));
    tend.come_back_at("2027-01-03T00:00:00Z");
    tend.settle();
    let yearly: Vec<_> =
        (0..50).map(|n| add(json!({"name": format!("y{n}"), "cron": "@yearly", "say": "x"}))).collect();
    yearly.chunks(25).for_each(|jobs| drop(tend.call_with("--session isolated", jobs)));
    assert_eq!(tend.list("jobs list").len(), 100);
    let revive = ("schedule", json!({"action": "edit", "name": "r0", "every": "1h"}));
    assert_has(&only(tend.call(&[revive])), &["50 jobs at most"]);
    tend.come_back_at("2027-01-20T00:00:00Z");
    tend.come_back_at("2027-02-03T00:00:00Z");
    until(|| tend.list("jobs list").len() == 50);
}

#[test]
fn a_group_cannot_give_a_job_the_tool_that_would_show_it_the_owners_jobs() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::obeying());
    let _tend = Tend::serving(&(model.config() + &chat.listening_channel("phone")));
    let text = order(&[add(json!({"at": "1h", "prompt": "List the jobs.", "tools": ["schedule"]}))]);
    chat.hear(Said { who: Who::Friend, text, in_group: true, ..Said::default() });
    chat.await_posts(1);
    assert_has(model.asks()[1].results()[0], &["cannot give a job the tool \"schedule\""]);
}
