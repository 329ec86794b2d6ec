//! Tests an agent's turn: providers, tools, context, sessions and the sandbox.

use crate::support::*;

#[test]
fn a_refused_key_is_named_and_never_shown() {
    let provider = Server::scripted(|_, _| Answer::With {
        status: 401,
        header: ("content-type", "application/json"),
        body: json!({"error": {"message": "Incorrect key: sk-private"}}).to_string(),
    });
    let tend = Tend::serving(&format!(
        "[models.m]\napi = 'openai'\nname = 'm'\nbase_url = '{}'\napi_key = 'sk-private'",
        provider.url
    ));
    let error = tend.fails("chat hello", 1);
    assert_has(&error, &["401", "check `api_key`"]);
    assert!(!(error + &tend.read("log") + &tend.run("tasks list --all --json")).contains("sk-private"));
}

#[test]
fn file_tools_work_in_the_workspace_and_their_errors_go_back_to_the_model() {
    let (model, calls) = (
        Model::obeying(),
        [
            ("write", json!({"path": "notes/a.md", "content": "one two"})),
            ("edit", json!({"path": "notes/a.md", "old": "two", "new": "three"})),
            ("read", json!({"path": "../config.toml"})),
            ("read", json!({"file": "notes/a.md"})),
            ("exec", json!({"command": "touch made"})),
        ],
    );
    let tend = Tend::serving(&(model.config() + "[agents.main]\nworkspace = 'work'"));
    let results = tend.call(&calls);
    assert_eq!(tend.read("work/notes/a.md"), "one three");
    for (result, cause) in
        results[2..].iter().zip(["outside the workspace", "no argument \"file\"", "no tool \"exec\""])
    {
        assert_has(result, &["Error", cause]);
    }
    assert_eq!(
        model.asks()[0].tools,
        ["read", "fetch", "write", "edit", "recall", "message", "schedule", "spawn", "set_goal", "scratch"]
    );
}

#[test]
fn exec_reaches_the_workspace_and_what_is_listed_and_nothing_private() {
    let allowed = ["echo > here", "echo > $TMPDIR/there", "echo > ../cache/file", "cat ../home/shown", "ls /usr/bin"];
    let denied = [
        "cat ../config.toml",
        "cat ../state/control.token",
        "cat ../key",
        "echo > ../home/shown",
        "echo > ../made",
        "cat /proc/$PPID/environ",
    ];
    let calls: Vec<_> = allowed.iter().chain(&denied).map(|command| ("exec", json!({"command": command}))).collect();
    let model = Model::obeying();
    let agent = "[agents.main]\nworkspace = 'work'\ntools = ['exec']\nreadable = ['.']\nwritable = ['cache']";
    let mut tend = Tend::new(&format!("{}api_key = {{ file = 'key' }}\n{agent}", model.config()));
    ["key", "home/shown", "cache/file"].iter().for_each(|name| tend.write(name, "text"));
    tend.start();
    let results = tend.call(&calls);
    if results[0].contains("there is no sandbox here") {
        return assert!(!tend.path("work/here").exists(), "without Landlock, exec must be refused");
    }
    for (command, result) in allowed.iter().chain(&denied).zip(results) {
        assert_has(&result, &[if allowed.contains(command) { "[exit status 0]" } else { "Permission denied" }]);
    }
}

#[test]
fn a_model_that_never_answers_is_stopped_at_fifty_calls() {
    let model = Model::scripted(|_| Say::call("read", json!({"path": "."})));
    let tend = Tend::serving(&(model.config() + "[jobs.circle]\nat = '0s'\nprompt = 'Go.'"));
    assert_eq!(tend.await_run("circle", "failed")["reason"], "too_many_calls");
    assert_eq!(model.count(), 50);
}

#[test]
fn a_turn_times_out_in_a_model_call() {
    let model = Model::scripted(|_| Say::Hang);
    let tend = Tend::serving(&(model.config() + "[jobs.slow]\nat = '0s'\nprompt = 'Go.'\ntimeout = '1s'"));
    tend.await_run("slow", "timed_out");
    assert_has(&only(tend.notices()), &["timed out"]);
}

#[test]
fn a_prompts_answer_is_sent_unless_it_is_no_reply_and_an_empty_one_fails() {
    for (answer, status, sent) in [("News.", "succeeded", 1), ("NO_REPLY", "succeeded", 0), (" ", "failed", 0)] {
        let model = Model::saying(answer);
        let tend = Tend::serving(&(model.config() + "[jobs.brief]\nat = '0s'\nprompt = 'Go.'"));
        tend.await_run("brief", status);
        assert_eq!((tend.results().len(), tend.notices().len()), (sent, usize::from(status == "failed")));
    }
}

#[test]
fn a_session_remembers_its_own_turns_and_an_isolated_job_none() {
    let model = Model::saying("Fine.");
    let jobs = "[job_defaults]\nto = 'none'\n[jobs.apart]\nevery = '1h'\nprompt = 'APART'\n\
                [jobs.joined]\nevery = '1h'\nprompt = 'JOINED'\nsession = 'main'";
    let mut tend = Tend::serving(&(model.config() + jobs));
    for line in ["chat FIRST", "jobs run apart --wait", "jobs run joined --wait", "chat OTHER --session other"] {
        tend.run(line);
    }
    tend.kill();
    tend.start();
    tend.run("chat LAST");
    let seen = |ask: &Ask| {
        ["FIRST", "APART", "JOINED", "OTHER"]
            .into_iter()
            .filter(|word| ask.raw.contains(word))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        model.asks().iter().map(seen).collect::<Vec<_>>(),
        ["FIRST", "APART", "FIRST JOINED", "OTHER", "FIRST JOINED"]
    );
}

#[test]
fn workspace_files_and_a_prompt_file_are_read_at_each_run() {
    let model = Model::saying("Fine.");
    let jobs = "[agents.main]\nworkspace = 'work'\n[jobs.full]\nevery = '1h'\nprompt_file = 'prompt.md'\n\
                [jobs.light]\nevery = '1h'\nprompt = 'Go.'\nlight_context = true\ntools = ['read']";
    let tend = Tend::serving(&(model.config() + jobs));
    assert_has(&tend.fails("jobs run full --wait", 1), &["prompt.md"]);
    for (name, content) in
        [("work/AGENTS.md", "RULES"), ("work/MEMORY.md", "FACTS"), ("prompt.md", "\u{feff}ASKED\r\n")]
    {
        tend.write(name, content);
    }
    tend.run("jobs run full --wait");
    tend.run("jobs run light --wait");
    let asks = model.asks();
    assert_has(&asks[0].raw, &["RULES", "FACTS", "\\nASKED\\n"]);
    assert!(!asks[1].raw.contains("RULES") && asks[1].tools == ["read"]);
}

#[test]
fn a_prompt_that_cannot_fit_fails_naming_the_part() {
    let model = Model::saying("Fine.");
    let tend = Tend::serving(&(model.config() + "context_tokens = 2000"));
    assert_has(&tend.fails(&format!("chat {}", "word".repeat(5000)), 1), &["does not fit", "the prompt"]);
    assert_eq!(model.count(), 0);
}

#[test]
fn without_a_model_a_turn_is_skipped_and_says_how_to_add_one() {
    let tend = Tend::serving("[jobs.brief]\nat = '0s'\nprompt = 'Go.'");
    assert_eq!(tend.await_run("brief", "skipped")["reason"], "no_model");
    assert_has(&only(tend.notices()), &["[models.NAME]"]);
    assert_has(&tend.fails("chat hello", 2), &["[models.NAME]"]);
}

#[test]
fn a_chat_keeps_its_place_on_its_lane() {
    let model = Model::scripted(|ask| if ask.number == 0 { Say::Hang } else { Say::text("Fine.") });
    let tend = Tend::serving(&(model.config() + "[jobs.joined]\nevery = '1h'\nprompt = 'JOB'\nsession = 'main'"));
    let first = tend.json("jobs run joined");
    model.await_count(1);
    std::thread::scope(|scope| {
        scope.spawn(|| tend.run("chat CHAT"));
        until(|| tend.json("status")["runs"]["queued"] == 1);
        tend.run("jobs run joined");
        tend.run(&format!("tasks cancel {}", text(&first["id"])));
    });
    assert_has(model.asks()[1].opening(), &["CHAT"]);
}

#[test]
fn an_event_job_without_a_model_is_skipped() {
    let tend = Tend::serving("[jobs.nudge]\nat = '0s'\nevent = 'Go.'");
    assert_eq!(tend.await_run("nudge", "skipped")["reason"], "no_model");
}

#[test]
fn exec_ends_with_its_shell_though_a_child_holds_the_output_open() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + "[agents.main]\ntools = ['exec']\nsandbox = false"));
    let result = only(tend.call(&[("exec", json!({"command": "sleep 600 & echo $!"}))]));
    let (status, pid) = result.split_once('\n').unwrap();
    assert!(status.contains('0') && !is_alive(pid), "{result}");
}
