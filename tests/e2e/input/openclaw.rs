//! Tests `import openclaw` with each of OpenClaw's three stores.

use std::fs;

use crate::support::*;

const MODEL: &str = "[models.local]\napi = 'ollama'\nname = 'qwen3'\n";

fn import(tend: &Tend, path: &str) -> Vec<Value> {
    tend.json(&format!("import openclaw {path}"))["jobs"].as_array().unwrap().clone()
}

fn at(instant: &str) -> i64 {
    millis(&json!(instant))
}

fn job(id: &str, schedule: Value, more: Value) -> Value {
    let mut job = json!({"id": id, "name": id, "enabled": true, "createdAtMs": 1, "schedule": schedule,
        "sessionTarget": "isolated", "wakeMode": "now", "payload": {"kind": "agentTurn", "message": "Look."}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

fn daily() -> Value {
    json!({"kind": "cron", "expr": "0 7 * * *"})
}

#[test]
fn each_job_keeps_its_next_time() {
    let tend = Tend::serving_at(NEW_YEAR, &format!("timezone = 'Asia/Tokyo'\n{MODEL}"));
    let every = |anchor| json!({"kind": "every", "everyMs": 21_600_000, "anchorMs": at(anchor)});
    let cases = [
        (every("2026-12-01T01:02:03.456Z"), json!({}), "2027-01-01T01:02:03.456Z"),
        (every("2027-03-01T00:00:00Z"), json!({}), "2027-03-01T00:00:00Z"),
        (
            every("2026-12-01T00:00:00Z"),
            json!({"state": {"lastRunAtMs": at("2026-12-31T23:00:00Z")}}),
            "2027-01-01T05:00:00Z",
        ),
        (daily(), json!({}), "2027-01-01T07:00:00Z"),
        (json!({"kind": "cron", "expr": "0 7 * * 1-5", "tz": "Asia/Shanghai"}), json!({}), "2027-01-03T23:00:00Z"),
        (json!({"kind": "cron", "expr": "0 * * * *", "staggerMs": 0}), json!({}), "2027-01-01T01:00:00Z"),
        // The SHA-256 of "abc" begins with ba7816bf, which is 32,319 modulo 300,000.
        (json!({"kind": "cron", "expr": "0 * * * *"}), json!({"id": "abc"}), "2027-01-01T00:00:32.319Z"),
        (json!({"kind": "cron", "expr": "0 9 */10 * 1"}), json!({}), "2027-01-01T09:00:00Z"),
        (json!({"kind": "at", "at": "2027-01-15T09:00:00"}), json!({}), "2027-01-15T09:00:00Z"),
    ];
    let jobs =
        cases.iter().zip(0..).map(|((schedule, more, _), n)| job(&format!("j{n}"), schedule.clone(), more.clone()));
    tend.write("jobs.json", json!({"jobs": jobs.collect::<Vec<_>>(), "hasMore": true}).to_string());
    assert_has(&tend.try_run("import openclaw jobs.json").stderr, &["only one page"]);
    tend.run("jobs enable --imported");
    assert_eq!(each(tend.json("jobs list").as_array().unwrap(), "next_at"), cases.map(|(.., time)| time));
}

#[test]
fn what_is_dropped_or_missing_is_named_and_the_config_that_is_given_supplies_it() {
    let mut tend = Tend::serving(MODEL);
    let payload = json!({"kind": "agentTurn", "message": "Look.", "model": "anthropic/claude-x", "thinking": "xhigh",
        "timeoutSeconds": 90, "toolsAllow": ["read", "web_fetch", "exec", "browser"]});
    let telegram = json!({"mode": "announce", "channel": "telegram", "to": "telegram:-100123:topic:42"});
    let jobs = json!([
        job(
            "Morning brief!",
            daily(),
            json!({"payload": payload, "delivery": telegram, "agentId": "ops", "sessionTarget": "session:News Desk"})
        ),
        job("hook", daily(), json!({"delivery": {"mode": "webhook", "to": "https://example.org/in"}})),
        job("app", daily(), json!({"delivery": {"mode": "announce", "channel": "whatsapp", "to": "+1555"}})),
        job("script", daily(), json!({"payload": {"kind": "script", "script": "1"}})),
        job("watch", daily(), json!({"trigger": {"script": "1"}})),
        job("own", daily(), json!({"declarationKey": "memory-core:x"})),
        job("both", json!({"kind": "cron", "expr": "0 9 15 * +1"}), json!({})),
        job("odd", json!({"kind": "every", "everyMs": "often"}), json!({})),
        7,
    ]);
    tend.write("jobs.json", jobs.to_string());
    let report = import(&tend, "jobs.json");
    let notes: [&[&str]; 9] = [
        &["its `reasoning` is high", "the tool browser", "no agent", "no model", "-100123/42"],
        &["webhook"],
        &["whatsapp", "+1555"],
        &["JavaScript"],
        &["`gate`"],
        &["housekeeping"],
        &["both day fields"],
        &["everyMs"],
        &["not an object"],
    ];
    for ((one, notes), number) in report.iter().zip(notes).zip(1..) {
        assert_eq!((text(&one["place"]), &one["imported"]), (&*format!("job {number}"), &json!(number <= 3)));
        assert_has(&one["notes"].to_string(), notes);
    }

    let printed = tend.run("import openclaw jobs.json");
    let tables = &printed[printed.find("\n[").unwrap()..printed.find("They are disabled").unwrap()];
    assert_eq!(
        tables.split("[agents.").filter(|table| table.contains("exec")).map(|table| &table[..3]).collect::<Vec<_>>(),
        ["ops"]
    );
    tend.stop();
    tend.write("config.toml", format!("{MODEL}{tables}"));
    tend.start_with(&[("TELEGRAM_TOKEN", "1:abc")]);
    let report = import(&tend, "jobs.json");
    assert_eq!(each(&report[..3], "fate"), ["updated", "updated", "kept"]);
    let brief = tend.json("jobs show morning-brief");
    let keys = ["route", "agent", "model", "session", "timeout", "tools"].map(|key| brief[key].clone());
    assert_eq!(
        json!(keys),
        json!(["telegram:-100123/42", "ops", "claude-x", "news-desk", "1m 30s", ["read", "fetch", "exec"]])
    );
    assert_has(text(&tend.json("jobs show hook")["route"]), &["webhook-"]);
    assert_eq!(tend.json("jobs show hook")["warnings"], json!([]));
}

#[test]
fn a_live_database_wins_over_a_file_gives_its_scratch_and_is_not_changed() {
    let tend = Tend::serving(&format!("{MODEL}[agents.main.heartbeat]"));
    tend.write("claw/cron/jobs.json", json!([job("stale", daily(), json!({}))]).to_string());
    tend.write("claw/state/.keep", "");
    let database = rusqlite::Connection::open(tend.path("claw/state/openclaw.sqlite")).unwrap();
    let tables = "PRAGMA journal_mode = WAL;
        CREATE TABLE cron_jobs (store_key, job_id, name, enabled, job_json, state_json);
        CREATE TABLE cron_job_scratch (store_key, job_id, content, revision);
        INSERT INTO cron_job_scratch VALUES ('s', 'beat', '- Water the plants', 3)";
    database.execute_batch(tables).unwrap();
    let beat = json!({"declarationKey": "heartbeat:main", "payload": {"kind": "heartbeat"}});
    let command =
        json!({"payload": {"kind": "command", "argv": ["sh", "-c", "echo $A; cat"], "env": {"A": "a"}, "input": "in"}});
    for (id, enabled, job) in [
        ("beat", true, job("beat", json!({"kind": "every", "everyMs": 60_000}), beat).to_string()),
        ("broken", true, "{".to_owned()),
        ("cmd", true, job("cmd", daily(), command).to_string()),
        ("off", false, job("off", daily(), json!({})).to_string()),
    ] {
        database.execute("INSERT INTO cron_jobs VALUES ('s', ?1, ?1, ?2, ?3, '{}')", (id, enabled, job)).unwrap();
    }
    let files = || ["", "-wal"].map(|end| fs::read(tend.path(&format!("claw/state/openclaw.sqlite{end}"))).ok());

    let before = files();
    let report = import(&tend, "claw");
    assert_eq!(
        (each(&report, "fate"), &report[1]["place"]),
        (vec!["added", "refused", "added", "added"], &json!("row broken"))
    );
    assert!(files() == before);
    assert_eq!(tend.json("heartbeat scratch")["text"], "- Water the plants");
    assert_eq!(tend.run("jobs run cmd --wait").trim(), "a\nin");

    // The report asks the user to disable the jobs in OpenClaw. `jobs enable --imported` must still enable them here.
    database.execute("UPDATE cron_jobs SET enabled = FALSE", []).unwrap();
    let aside = json!({"reason": "invalid-schedule", "job": {"name": "odd"}});
    database
        .execute(
            "CREATE TABLE diagnostic_events AS SELECT 'cron.quarantine:s' AS scope, ?1 AS payload_json",
            [aside.to_string()],
        )
        .unwrap();
    drop(database);
    tend.run("heartbeat scratch --set mine");
    assert_eq!(each(&import(&tend, "claw"), "fate"), ["kept", "refused", "kept", "kept", "refused"]);
    assert_eq!(fs::read_dir(tend.path("claw/state")).unwrap().count(), 2);
    assert_eq!(tend.json("heartbeat scratch")["text"], "mine");
    assert_eq!(tend.json("jobs enable --imported")["jobs"], json!(["cmd"]));
}

#[test]
fn the_older_spellings_and_heartbeat_are_read() {
    let tend = Tend::serving_at(NEW_YEAR, MODEL);
    let older = r#"// by hand
    { version: 1, jobs: [
      { jobId: 'a', schedule: '30 8 * * *', payload: { message: 'Look.', deliver: false } },
      { jobId: 'b', schedule: { atMs: 1800003600000 }, wakeMode: 'next-heartbeat', payload: { kind: 'SystemEvent', message: 'Renew.' }, },
      { jobId: 'c', schedule: { kind: 'CRON', cron: '0 9 * * *' }, payload: { kind: 'agentturn', message: 'Hi.', deliver: true, channel: 'last' } },
      { jobId: 'd', schedule: { kind: 'stream', command: ['tail', '-F', 'log'], match: 'ERR' }, payload: { text: 'Trouble.' } },
      { jobId: 'e', schedule: { kind: 'on-exit', command: 'touch started' }, payload: { text: 'Done.' } },
    ] }"#;
    tend.write("claw/cron/jobs.json", format!("\u{feff}{}", older.replace('\n', "\r\n")));
    tend.write("claw/workspace/HEARTBEAT.md", "- Check the mail\r\n");
    let settings = "{ agents: { defaults: { heartbeat: { every: '2h', activeHours: { start: '08:00', end: '22:00' }, accountId: 'x' } } } }";
    tend.write("claw/openclaw.json", settings);
    let report = import(&tend, "claw");
    let keys = [
        ("to", "none"),
        ("at", "2027-01-15T09:00:00Z"),
        ("to", "last"),
        ("match", "ERR"),
        ("on_exit", "touch started"),
    ];
    for (one, (key, value)) in report.iter().zip(keys) {
        assert_eq!(one["job"][key], value, "{one}");
    }
    assert_has(&report[1].to_string(), &["Renew.", "no heartbeat to wait for"]);
    assert_has(text(&report[5]["config"][0]), &["enabled = false"]);
    assert_has(&report[5]["notes"].to_string(), &["heartbeat.accountId"]);
    assert_eq!(tend.json("heartbeat scratch")["text"], "- Check the mail\n");
    tend.write(
        "config.toml",
        format!("{MODEL}{}", text(&report[5]["config"][0]).replace("enabled = false", "enabled = true")),
    );
    tend.run("reload");
    assert_eq!(tend.json("jobs show heartbeat:main")["active_hours"], "08:00-22:00");
    assert_eq!(import(&tend, "claw")[1]["job"]["wake"], "next-heartbeat");
    assert!(!tend.path("started").exists());
}

#[test]
fn a_one_shot_whose_time_passes_while_it_waits_is_not_run_a_second_time() {
    let tend = Tend::serving_at(NEW_YEAR, MODEL);
    tend.write(
        "jobs.json",
        json!([job("once", json!({"kind": "at", "at": "2027-01-01T01:00:00Z"}), json!({}))]).to_string(),
    );
    import(&tend, "jobs.json");
    tend.jump_to("2027-01-01T02:00:00Z");
    assert_has(&tend.run("jobs enable --imported"), &["tend jobs enable once"]);
    tend.run("jobs remove once");
    assert_has(&tend.run("import openclaw jobs.json"), &["added as once", "its time has passed"]);
    assert_eq!((&tend.json("jobs show once")["enabled"], &tend.json("status")["troubles"]), (&json!(false), &json!(0)));
}

#[test]
fn a_heartbeat_reasons_as_it_says_or_else_as_its_agent_usually_does() {
    let tend = Tend::serving(MODEL);
    let agents = json!({
        "defaults": {"thinkingDefault": "low"},
        "list": [
            {"id": "a", "heartbeat": {}},
            {"id": "b", "heartbeat": {}, "thinkingDefault": "High"},
            {"id": "c", "heartbeat": {"thinking": "off"}, "thinkingDefault": "high"},
        ],
    });
    tend.write("claw/cron/jobs.json", "[]");
    tend.write("claw/openclaw.json", json!({"agents": agents}).to_string());
    let report = import(&tend, "claw");
    assert_eq!(report.len(), 3);
    for (heartbeat, level) in report.iter().zip(["low", "high", "off"]) {
        let tables: String = heartbeat["config"].as_array().unwrap().iter().map(text).collect();
        assert_has(&tables, &[&format!("reasoning = \"{level}\"")]);
    }
}

#[test]
fn a_value_that_is_not_known_is_refused_by_name_and_housekeeping_is_left_out_without_its_key() {
    let tend = Tend::serving(MODEL);
    let dream = json!({"kind": "systemEvent", "text": "__openclaw_memory_core_short_term_promotion_dream__"});
    let cases = [
        (json!({"delivery": {"mode": "silent"}}), "delivery.mode is \"silent\""),
        (json!({"wakeMode": "later"}), "wakeMode is \"later\""),
        (json!({"sessionTarget": "shared"}), "sessionTarget is \"shared\""),
        (json!({"schedule": {"kind": "stream", "command": ["cat"], "mode": "json"}}), "schedule.mode is \"json\""),
        (json!({"payload": {"kind": "agentTurn", "message": {"file": "a.md"}}}), "payload.message is not text"),
        (json!({"payload": dream}), "housekeeping"),
        (json!({"description": "[managed-by=memory-core.dreaming.light] Sort the notes."}), "housekeeping"),
        (json!({"name": "Memory Dreaming Promotion"}), "housekeeping"),
    ];
    let jobs: Vec<_> =
        cases.iter().zip(0..).map(|((more, _), n)| job(&format!("j{n}"), daily(), more.clone())).collect();
    tend.write("jobs.json", json!(jobs).to_string());
    let report = import(&tend, "jobs.json");
    assert_eq!(each(&report, "fate"), ["refused"; 8]);
    report.iter().zip(cases).for_each(|(one, (_, cause))| assert_has(text(&one["notes"][0]), &[cause]));
}

#[test]
fn the_report_names_each_tool_that_a_job_will_lack() {
    let tend = Tend::serving(MODEL);
    let turn = |message: &str, tools: Value| json!({"payload": {"message": message, "toolsAllow": tools}});
    let stream = json!({"kind": "stream", "command": ["cat"]});
    let jobs = json!([
        job("web", daily(), turn("Look.", json!(["group:web", "sessions_*", "group:mine"]))),
        job("script", daily(), turn("Run ~/bin/digest.py and sum it up.", Value::Null)),
        job("event", daily(), json!({"payload": {"text": "Run ./check.sh now."}, "sessionTarget": "main"})),
        job("lines", stream, turn("Look.", json!(["*"]))),
    ]);
    tend.write("jobs.json", jobs.to_string());
    let report = import(&tend, "jobs.json");
    let notes: [&[&str]; 4] = [
        &["the tool web_search", "the tool sessions_history", "the tool group:mine"],
        &["digest.py", "lacks the tool exec", "lacks the tool schedule", "web_search", "browser", "`readable`"],
        &["check.sh", "lacks the tool exec"],
        &["lacks the tool fetch", "lacks the tool message"],
    ];
    report.iter().zip(notes).for_each(|(one, notes)| assert_has(&one["notes"].to_string(), notes));
    assert_eq!(report[0]["job"]["tools"], json!(["fetch", "spawn"]));

    tend.write("config.toml", format!("{MODEL}{}", text(&report[1]["config"][0])));
    tend.run("reload");
    assert!(!json!(import(&tend, "jobs.json")[..3]).to_string().contains("the tool exec"));

    let tend = Tend::serving(&format!("{MODEL}\n[search]\nkind = 'searxng'\nurl = 'http://search.invalid'"));
    tend.write("jobs.json", jobs.to_string());
    assert_eq!(import(&tend, "jobs.json")[0]["job"]["tools"], json!(["fetch", "web_search", "spawn"]));
}

#[test]
fn the_report_says_how_to_keep_the_workspace_and_the_shared_skills() {
    let tend = Tend::serving(MODEL);
    tend.write("claw/cron/jobs.json", json!({"jobs": [job("brief", daily(), json!({}))]}).to_string());
    tend.write("claw/workspace/SOUL.md", "Be kind.");
    tend.write("claw/skills/tea/SKILL.md", "Steep it.");
    let report = tend.try_run("import openclaw claw");
    assert_has(
        &report.stderr,
        &["claw/workspace\" under [agents.main]", "tend doctor", "claw/skills are found only if"],
    );
}
