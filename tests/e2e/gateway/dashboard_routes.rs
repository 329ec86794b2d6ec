//! Tests the routes with which the dashboard shows conversations, notes, the inbox and the jobs' keys.

use crate::support::*;

fn conversation(tend: &Tend, name: &str, query: &str) -> Value {
    tend.get(&format!("conversations/main%2F{name}?{query}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn the_pages_of_a_conversation_have_each_turn_once_whether_it_failed_or_not() {
    let model = Model::scripted(|ask| if ask.opening().ends_with("x") { Say::Status(400) } else { Say::text("Yes.") });
    let tend = Tend::serving(&model.config());
    let said = ["1x", "2", "3", "4x", "5", "6", "7x", "8", "9x"];
    said.iter().for_each(|text| drop(tend.try_run(&format!("chat {text}"))));
    let (mut found, mut query) = (Vec::new(), Some("limit=2".to_owned()));
    while let Some(page) = query.map(|query| conversation(&tend, "main", &query)) {
        found.splice(..0, each(list(&page["turns"]), "said").into_iter().map(str::to_owned));
        query = page["next"].as_str().map(|cursor| format!("limit=2&cursor={cursor}"));
    }
    assert_eq!(found, said);
}

#[test]
fn any_number_of_reminders_is_reached_page_by_page_and_a_failure_shows_too() {
    let model = Model::scripted(|ask| if ask.opening().contains("job broken") { Say::Status(400) } else { ask.obey() });
    let tend = Tend::serving(&model.config());
    let add = |name, key: &str, text| ("schedule", json!({"action": "add", "name": name, "every": "1h", key: text}));
    tend.call(&[add("often", "say", "Drink"), add("broken", "prompt", "Fail")]);
    (0..105).for_each(|_| drop(tend.ask("POST /api/v1/jobs/often/run", "")));
    tend.settle();
    tend.fails("jobs run broken --wait", 1);
    let (mut messages, mut turns, mut query) = (Vec::new(), 0, Some(String::new()));
    while let Some(page) = query.map(|query| conversation(&tend, "main", &query)) {
        messages.splice(..0, list(&page["messages"]).to_vec());
        turns += list(&page["turns"]).len();
        query = page["next"].as_str().map(|cursor| format!("cursor={cursor}"));
    }
    assert_eq!((turns, messages.len(), &messages[105]["notice"]), (1, 106, &json!(true)));

    tend.call(&[("schedule", json!({"action": "add", "at": "1s", "say": "Über den Fluß"}))]);
    let found = |text| list(&tend.get(&format!("conversations?search={text}"))["items"]).len();
    until(|| found("%C3%BCber%20d") == 1);
    assert_eq!(found("walrus"), 0);
}

#[test]
fn a_call_is_shown_as_failed_by_what_happened_and_not_by_its_words() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + "[agents.main]\nworkspace = 'work'\ntools = ['*']"));
    tend.write("work/log.txt", "Error: only a line in a log");
    let read = |path| ("read", json!({"path": path}));
    tend.call(&[read("log.txt"), read("gone.txt"), ("exec", json!({"command": "echo oh; exit 7"}))]);
    let parts = &conversation(&tend, "main", "")["turns"][0]["parts"];
    assert_eq!((&parts[0]["error"], text(&parts[2]["error"])), (&Value::Null, "exit status 7: oh"));
    assert_has(text(&parts[1]["error"]), &["gone.txt"]);
}

#[test]
fn a_reply_that_breaks_off_is_kept_for_the_person_and_never_sent_to_the_model() {
    let model = Model::scripted(|ask| if ask.opening().ends_with("First") { Say::Cut } else { Say::text("Yes.") });
    let tend = Tend::serving(&model.config());
    tend.fails("chat First", 1);
    tend.run("chat Second");
    let page = conversation(&tend, "main", "");
    let kept = text(&page["turns"][0]["partial_text"]);
    assert!(!kept.is_empty() && page["turns"][1]["partial_text"].is_null());
    assert!(!json!(model.asks().last().unwrap().messages).to_string().contains(kept));
}

#[test]
fn a_reminder_goes_to_the_owners_channel_and_shows_in_its_chat_until_that_is_reset() {
    let (model, phone) = (Model::obeying(), Server::accepting());
    let tend = Tend::serving(&format!("owner = 'phone'\n{}{}", model.config(), phone.channel("phone")));
    tend.call_with("--session trip", &[("schedule", json!({"action": "add", "at": "1s", "say": "Pack"}))]);
    phone.await_count(1);
    let shown = only(list(&conversation(&tend, "trip", "")["messages"]).to_vec());
    assert_eq!((text(&shown["text"]), text(&shown["route"]), &shown["unread"]), ("Pack", "phone", &json!(false)));
    assert_eq!(conversation(&tend, "main", "")["messages"], json!([]));

    assert_eq!(tend.ask("PUT /api/v1/conversations/main%2Ftrip/title", r#"{"title": " The\ntrip "}"#).0, 200);
    assert_eq!(each(&tend.items("conversations?search=TRIP"), "title"), ["The trip"]);
    let long = json!({"title": "x".repeat(81)}).to_string();
    assert_eq!(tend.ask("PUT /api/v1/conversations/main%2Ftrip/title", &long).1["key"], "title");
    tend.run("sessions reset trip");
    assert_eq!(tend.items("conversations"), [] as [Value; 0]);
    assert_eq!(conversation(&tend, "trip", "")["title"], "trip");
}

#[test]
fn marking_the_inbox_as_read_leaves_a_later_message_unread_and_repeats_none_in_the_terminal() {
    let tend = Tend::serving("");
    let sent = ["one", "two", "three"].map(|text| tend.json(&format!("send {text}")));
    let mark = |body: Value| tend.ask("POST /api/v1/inbox/marks", &body.to_string()).1["count"].clone();
    assert_eq!(mark(json!({"read_until": sent[1]["id"]})), 2);
    assert_eq!(each(&tend.items("inbox?unread=true"), "text"), ["three"]);
    assert_eq!(mark(json!({"unread": [sent[0]["id"], sent[2]["id"]]})), 1);
    assert_eq!(tend.json("status")["messages"]["unread"], 2);
}

#[test]
fn only_a_note_inside_the_workspace_is_read_or_written() {
    let tend = Tend::serving(&format!("[agents.main]\nworkspace = 'work'\n{}say = 'hi'", hook("a")));
    tend.write("outside.md", "private");
    tend.write("work/run.sh", "true");
    tend.write("work/wide.md", b"\xff\xfeh\0i\0");
    tend.write("work/secret.md", SECRET);
    std::os::unix::fs::symlink("../outside.md", tend.path("work/out.md")).unwrap();
    std::os::unix::fs::symlink("run.sh", tend.path("work/script.md")).unwrap();
    let save = |path: &str, text: &str, version: &Value| {
        let body = json!({"text": text, "version": version.as_str().unwrap_or_default()});
        tend.ask(&format!("PUT /api/v1/agents/main/note?path={path}"), &body.to_string())
    };
    let absolute = tend.path("outside.md").display().to_string();
    for path in ["../outside.md", &absolute, "out.md", "script.md", "run.sh", ".tend/a.md", "wide.md", "memory", ""] {
        assert_eq!(tend.ask(&format!("GET /api/v1/agents/main/note?path={path}"), "").0, 400, "{path}");
        assert_eq!(save(path, "x", &Value::Null).0, 400, "{path}");
    }
    let secret = tend.get("agents/main/note?path=secret.md");
    assert_eq!((text(&secret["text"]), save("secret.md", "[secret]!", &secret["version"]).0), ("[secret]", 400));

    let new = tend.get("agents/main/note?path=memory/new.md");
    assert_eq!([0, 1].map(|_| save("memory/new.md", "A fact", &new["version"]).0), [200, 409]);
    assert_eq!(tend.read("work/memory/new.md"), "A fact");
}

#[test]
fn a_note_with_outside_text_stays_untrusted_until_the_owner_says_otherwise() {
    let tend = Tend::serving("[agents.main]\nworkspace = 'work'");
    let route = "agents/main/note?path=web.md";
    tend.write("work/web.md", "From the web");
    // A mark is named by the digest of the note's path.
    tend.write("work/.tend/untrusted/10407ed9e93f8ce7", "");
    for (trust, stays_untrusted) in [(false, true), (true, false)] {
        let body = json!({"text": "Checked", "version": tend.get(route)["version"], "trust": trust});
        assert_eq!(tend.ask(&format!("PUT /api/v1/{route}"), &body.to_string()).1["untrusted"], stays_untrusted);
    }
}

#[test]
fn the_owners_edit_and_trust_outlast_guarded_work_that_runs_meanwhile() {
    let model = Model::obeying();
    let job = job_calling(
        "guarded",
        &[("read", json!({"path": "MEMORY.md"})), ("exec", json!({"command": format!("touch began; {UNTIL_GO}")}))],
    );
    let mut tend = Tend::new(&format!("{}[agents.main]\nworkspace = 'work'\ntools = ['*']\n{job}", model.config()));
    tend.write("work/MEMORY.md", "From the web");
    tend.write("work/.tend/untrusted/fe1ee8635685c90c", "");
    tend.start();
    until(|| tend.path("work/began").exists());
    let route = "agents/main/note?path=MEMORY.md";
    let body = json!({"text": "Checked", "version": tend.get(route)["version"], "trust": true});
    assert_eq!(tend.ask(&format!("PUT /api/v1/{route}"), &body.to_string()).0, 200);
    tend.write("work/go", "");
    tend.await_run("guarded", "succeeded");
    let note = tend.get(route);
    assert_eq!((text(&note["text"]), &note["untrusted"], tend.notices()), ("Checked", &json!(false), Vec::new()));
}

#[test]
fn an_edit_with_an_old_version_is_refused_but_a_run_does_not_make_it_old() {
    let tend = Tend::serving("");
    let version = tend.json("jobs add a --every 1h --say old")["version"].clone();
    tend.run("jobs run a --wait");
    let edit = |text: &str| {
        tend.ask(
            &format!("PATCH /api/v1/jobs/a?version={}", version.as_str().unwrap()),
            &json!({"say": text}).to_string(),
        )
        .0
    };
    assert_eq!([edit("first"), edit("second")], [200, 409]);
    assert_eq!(tend.json("jobs show a")["say"], "first");
}

#[test]
fn a_brief_list_has_a_summary_in_place_of_each_long_output() {
    let tend = Tend::serving("[jobs.a]\nmanual = true\nrun = 'seq 200000; test -e good'");
    tend.fails("jobs run a --wait", 1);
    tend.write("good", "");
    (0..3).for_each(|_| drop(tend.run("jobs run a --wait")));
    let runs = tend.items("tasks?brief=true");
    assert_eq!(each(&runs, "summary"), ["exit status 1: 200000", "1", "1", "1"]);
    assert!(runs.iter().all(|run| run["output"].is_null()));
}
