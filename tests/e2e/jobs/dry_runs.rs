//! Tests `jobs run --dry-run`.

use crate::support::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";

/// Returns the config of the job "brief", which makes these calls. The caller may append more keys.
fn brief(calls: &[(&str, Value)]) -> String {
    format!("[jobs.brief]\nevery = '1d'\nprompt = {}\n", json!(order(calls)))
}

fn held_tools(run: &Value) -> Vec<&str> {
    each(run["held_back"]["calls"].as_array().unwrap(), "tool")
}

#[test]
fn a_turn_reads_for_real_and_everything_else_is_held_back_and_shown() {
    let model = Model::obeying();
    let calls = [
        ("read", json!({"path": "old.txt"})),
        ("shop.get.it", json!({})),
        ("schedule", json!({"action": "list"})),
        ("write", json!({"path": "notes/new.txt", "content": "one two"})),
        ("edit", json!({"path": "old.txt", "old": "real", "new": "changed"})),
        ("exec", json!({"command": "touch made"})),
        ("exec", json!({"command": "touch made", "background": true})),
        ("spawn", json!({"task": "Help."})),
        ("message", json!({"text": "Hello."})),
        ("schedule", json!({"action": "add", "name": "later", "at": "1h", "say": "Hi."})),
        ("set_goal", json!({"objective": "Win."})),
        ("restart", json!({})),
        ("shop.fail", json!({})),
    ];
    let server = format!("[mcp.shop]\ncommand = ['sh', '{DATA}/mcp_server.sh']\neffects = {{ 'get.it' = 'read' }}\n");
    let keys = "session = 'main'\ntools = ['*', 'schedule', 'set_goal']\ngate = 'touch gated'\n\
                [jobs.next]\nafter = 'brief'\nsay = 'Followed.'";
    let tend = Tend::serving(&format!("{}{AGENT}{server}{}{keys}", model.config(), brief(&calls)));
    tend.write("work/old.txt", "real text");
    let (jobs, started_at) = (tend.json("jobs list"), tend.json("status")["started_at"].clone());

    let run = tend.json("jobs run brief --dry-run");
    assert_eq!(
        held_tools(&run),
        ["write", "edit", "exec", "exec", "spawn", "message", "schedule", "set_goal", "restart", "shop.fail"]
    );
    assert_has(text(&run["held_back"]["text"]), &["real text", "got it"]);
    tend.settle();
    assert_eq!(tend.read("work/old.txt"), "real text");
    assert!(["work/notes", "work/made", "work/.tend", "gated"].iter().all(|path| !tend.path(path).exists()));
    assert_eq!(tend.lines("mcp.log").iter().filter(|line| *line == "call").count(), 1);
    assert_eq!((tend.json("jobs list"), &tend.json("status")["started_at"]), (jobs, &started_at));
    assert!(["outbox", "goals", "sessions"].iter().all(|path| tend.items(path).is_empty()));
    assert_eq!(tend.items("tasks?all=true").len(), 1);

    let usage = only(tend.list("usage --by job"));
    assert_eq!((&usage["name"], &usage["tokens"]), (&json!("brief"), &run["tokens"]));
    assert_has(&tend.run("jobs runs brief"), &["dry run: succeeded"]);
    assert_has(&tend.run("why brief"), &["has not run yet", "latest dry run"]);
    assert_has(&tend.run(&format!("why {}", id(&run))), &["of brief, a dry run"]);
    assert_has(
        &tend.run(&format!("tasks show {}", id(&run))),
        &["The gate was not run", "It would call write", "one two", "touch made", "It would send to inbox"],
    );
}

#[test]
fn the_model_gets_the_request_of_a_real_run_and_the_next_real_run_sees_no_trace() {
    let model = Model::saying("Seen.");
    let mut tend = Tend::new(&format!("{}{AGENT}{}session = 'main'", model.config(), brief(&[])));
    tend.set_clock(NEW_YEAR, 0);
    tend.write("work/MEMORY.md", "A memory.");
    tend.start();
    tend.run("jobs run brief --wait");
    tend.set_clock("2027-01-01T00:01:00Z", 0);
    let runs = ["--dry-run", "--wait"].map(|flag| tend.json(&format!("jobs run brief {flag}")));
    let asks = model.asks();
    assert_has(&asks[1].raw, &["A memory.", "Seen.", "job brief, due", "last success Fri 2027-01-01"]);
    assert_eq!(asks[1].raw.replace(id(&runs[0]), "RUN"), asks[2].raw.replace(id(&runs[1]), "RUN"));
    assert_eq!(each(&tend.runs("brief"), "id")[1..], [id(&runs[0]), id(&runs[1])]);
}

#[test]
fn later_reads_see_what_it_has_written_even_after_a_crash() {
    let model = Model::obeying();
    let calls = [
        ("write", json!({"path": "notes/a.txt", "content": "one two"})),
        ("exec", json!({"command": "touch made"})),
        ("edit", json!({"path": "./notes/a.txt", "old": "two", "new": "three"})),
        ("read", json!({"path": "notes/a.txt"})),
        ("read", json!({"path": "."})),
        ("read", json!({"path": "notes"})),
        ("write", json!({"path": "../outside", "content": "x"})),
        ("write", json!({"path": "notes", "content": "x"})),
        ("write", json!({"path": "notes/a.txt/b", "content": "x"})),
        ("schedule", json!({"action": "add", "name": "brief", "every": "1d", "say": "Hi."})),
    ];
    let mut tend = Tend::new(&format!("{}{AGENT}{}tools = ['*', 'schedule']", model.config(), brief(&calls)));
    tend.start_with(&[("TEND_TEST_CRASH", "after tool 2")]);
    let _request = tend.open("POST /api/v1/jobs/brief/run", &tend.read("state/control.token"), r#"{"dry_run": true}"#);
    tend.crash();
    tend.start();
    let run = tend.await_run("brief", "succeeded");
    let (line, answer) = text(&run["output"]).split_once("\n\n").unwrap();
    assert_has(line, &["the call of `schedule` failed"]);
    let results: Vec<String> = serde_json::from_str(answer).unwrap();
    assert_eq!(results[3..6], ["one three", "notes/", "a.txt"]);
    for (result, cause) in results[6..].iter().zip(["outside the workspace", "directory", "directory", "exists"]) {
        assert_has(result, &[cause]);
    }
    assert_eq!(held_tools(&run), ["write", "exec", "edit"]);
    assert!(!tend.path("work/notes").exists() && !tend.path("work/made").exists() && tend.items("outbox").is_empty());
}

#[test]
fn a_lost_one_stays_dry_when_it_is_resolved() {
    let model = Model::scripted(|ask| if ask.number == 0 { Say::Hang } else { ask.obey() });
    let calls = [("exec", json!({"command": "touch made"}))];
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("{}{AGENT}{}", model.config(), brief(&calls)));
    let (_, run) = tend.ask("POST /api/v1/jobs/brief/run", r#"{"dry_run": true, "input": "text"}"#);
    model.await_count(1);
    tend.kill();
    tend.set_clock("2027-01-01T03:00:00Z", 1);
    tend.start();
    tend.await_run("brief", "lost");
    assert_has(&tend.fails(&format!("jobs run brief --replay {}", id(&run)), 2), &["is a dry run"]);
    tend.run(&format!("resolve {} --not-happened", id(&run)));
    let resumed = tend.await_run("brief", "succeeded");
    assert_eq!((&resumed["dry_run"], held_tools(&resumed)), (&json!(true), vec!["exec"]));
    assert!(!tend.path("work/made").exists() && tend.outbox().is_empty());
}

#[test]
fn it_keeps_no_slot_waiting_and_its_failure_is_not_its_jobs() {
    let latch = Latch::default();
    let held = latch.clone();
    let model = Model::scripted(move |ask| match ask.opening().contains("Untrusted") {
        true => Say::Status(400).after(&held),
        false => Say::text("Seen."),
    });
    let job = brief(&[]) + "session = 'main'\ndisable_after = 1";
    let tend = Tend::serving_at(NEW_YEAR, &format!("{}{job}", model.config()));
    tend.ask("POST /api/v1/jobs/brief/run", r#"{"dry_run": true, "input": "text"}"#);
    model.await_count(1);
    tend.jump_to("2027-01-02T00:00:30Z");
    assert_eq!(tend.await_run("brief", "succeeded")["origin"], "schedule");
    latch.open();
    tend.await_run("brief", "failed");
    let job = tend.json("jobs show brief");
    assert_eq!((&job["enabled"], &job["failures"]), (&json!(true), &json!(0)));
    assert_eq!(tend.notices_with("fail"), [""; 0]);
}

#[test]
fn a_heartbeat_takes_no_event_and_keeps_its_scratch() {
    let respond = json!({"notify": false, "scratch": "Changed."});
    let model = Model::scripted(move |_| Say::call("heartbeat_respond", respond.clone()));
    let config = "[agents.main.heartbeat]\nprompt = 'Check.'\n\
                  [jobs.later]\nmanual = true\nevent = 'LATER'\nwake = 'next-heartbeat'";
    let tend = Tend::serving(&(model.config() + config));
    tend.run("jobs run later --wait");
    assert_has(&tend.run("jobs run heartbeat:main --dry-run"), &["Changed.", "It would be quiet"]);
    assert_eq!(tend.json("heartbeat scratch")["text"], "");
    tend.run("heartbeat wake --wait");
    assert_eq!(model.asks().iter().map(|ask| ask.opening().contains("LATER")).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_summary_is_used_and_not_kept() {
    let is_for_a_summary = |ask: &Ask| text(&ask.messages[0]["content"]).starts_with("Summarise");
    let model = Model::scripted(move |ask| Say::text(if is_for_a_summary(ask) { "THE-SUMMARY" } else { "Seen." }));
    let config =
        format!("{}context_tokens = 4000\n[agents.main]\ntools = []\n{}session = 'main'", model.config(), brief(&[]));
    let tend = Tend::serving(&config);
    until(|| {
        tend.run(&format!("chat '{}'", "filler ".repeat(200)));
        tend.run("jobs run brief --dry-run");
        model.asks().iter().any(is_for_a_summary)
    });
    assert_has(&model.asks().pop().unwrap().raw, &["THE-SUMMARY"]);
    assert_eq!(only(tend.list("sessions list"))["summarised"], 0);
}

#[test]
fn a_command_is_resolved_with_no_secret_shown_and_is_not_started() {
    let config = "[jobs.dump]\nat = '1d'\nrun = 'touch made'\ncwd = 'work'\n\
                  env = { HOST = 'db', KEY = { file = 'key' }, NAME = { env = 'DB_NAME' }, GONE = { file = 'gone' } }";
    let mut tend = Tend::new(config);
    tend.write("key", "the-secret-key");
    tend.write("work/file", "");
    tend.start_with(&[("DB_NAME", "the-secret-name"), ("OTHER", "an-inherited-value")]);
    let job = tend.json("jobs show dump");
    let shown = tend.run("jobs run dump --dry-run --env HOST=replica");
    assert_has(
        &shown,
        &[
            "/bin/sh -c 'touch made'",
            tend.path("work").to_str().unwrap(),
            "HOST=replica",
            "TEND_JOB=dump",
            "PATH=",
            &format!("KEY: a secret from the file {}, which is readable", tend.path("key").display()),
            "NAME: a secret from the variable DB_NAME, which is readable",
            "gone, which is NOT readable",
            "would go to inbox",
        ],
    );
    let run = tend.json("jobs run dump --dry-run");
    let inherited = run["held_back"]["command"]["inherited"].as_array().unwrap();
    assert!(inherited.contains(&json!("OTHER")) && !inherited.contains(&json!("DB_NAME")));
    assert!(["the-secret", "an-inherited-value"].iter().all(|value| !format!("{shown}{run}").contains(value)));
    assert!(!tend.path("work/made").exists());
    assert_eq!(tend.json("jobs show dump"), job);
}

#[test]
fn a_text_and_an_event_are_shown_with_their_places_and_an_outside_agent_is_refused() {
    let model = Model::saying("Seen.");
    let config = format!(
        "{}[agents.coder]\nacp = ['sh', '{DATA}/acp_agent.sh']\nworkspace = 'work'\n\
         [jobs.say]\nmanual = true\nsay = 'Tea.'\n[jobs.event]\nmanual = true\nevent = 'Look.'\n\
         [jobs.code]\nmanual = true\nagent = 'coder'\nprompt = 'Go.'",
        model.config()
    );
    let tend = Tend::serving(&config);
    assert_eq!(tend.run("jobs run say --dry-run"), "It would send to inbox:\n  Tea.\n");
    assert_has(&tend.run("jobs run event --dry-run"), &["event for session main/main", "Look."]);
    assert_has(&tend.fails("jobs run code --dry-run", 2), &["outside program"]);
    tend.settle();
    assert_eq!((model.count(), tend.items("outbox").len(), tend.items("tasks?all=true").len()), (0, 0, 2));
}
