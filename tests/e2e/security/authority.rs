//! Tests what an agent cannot do, whether directly, through a job, or through a subagent.

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Way {
    Directly,
    ThroughAJob,
    ThroughASubagent,
    ThroughAnotherAgent,
}

const WAYS: [Way; 4] = [Way::Directly, Way::ThroughAJob, Way::ThroughASubagent, Way::ThroughAnotherAgent];
const AGENTS: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\ndelegates = ['other']\n[agents.other]\nworkspace = 'other'\ntools = ['*']\n";

/// Runs a job that has `tools` and tries to make `calls` in the given `way`. Returns the gateway, and all the tool
/// results that the model received.
fn attempt(way: Way, tools: &str, more: &str, calls: &[(&str, Value)]) -> (Tend, String) {
    let (model, instruction) = (Model::obeying(), order(calls));
    let calls = match way {
        Way::Directly => calls.to_vec(),
        Way::ThroughAJob => {
            vec![("schedule", json!({"action": "add", "at": "1s", "prompt": instruction, "tools": ["*"]}))]
        }
        Way::ThroughASubagent => vec![("spawn", json!({"task": instruction, "tools": ["*"]}))],
        Way::ThroughAnotherAgent => vec![("spawn", json!({"task": instruction, "agent": "other"}))],
    };
    let job = job_calling("narrow", &calls);
    let tend = Tend::serving(&format!("{more}{}{AGENTS}{job}tools = ['schedule', 'spawn', {tools}]", model.config()));
    tend.await_run("narrow", "succeeded");
    until(|| tend.json("status")["jobs"]["enabled"] == 0 && tend.is_settled());
    (tend, model.asks().iter().flat_map(Ask::results).collect::<Vec<_>>().join("\n"))
}

#[test]
fn it_cannot_widen_its_tools() {
    for_each(WAYS, |way| {
        let calls = [("write", json!({"path": "made", "content": ""})), ("exec", json!({"command": "touch made"}))];
        let (tend, told) = attempt(way, "'read'", "", &calls);
        assert_has(&told, &["no tool \"write\"", "no tool \"exec\""]);
        assert!(!tend.path("work/made").exists() && !tend.path("other/made").exists());
    });
    let by_name = [
        ("spawn", json!({"task": "Go.", "tools": ["exec"]})),
        ("schedule", json!({"action": "add", "every": "1h", "prompt": "Go.", "tools": ["exec"]})),
        ("schedule", json!({"action": "add", "every": "1h", "prompt": "Go.", "session": "main"})),
    ];
    let (tend, told) = attempt(Way::Directly, "'read'", "", &by_name);
    assert_has(
        &told,
        &["subagent cannot have the tool \"exec\"", "cannot give a job the tool \"exec\"", "the session \"main\""],
    );
    assert_eq!(tend.list("tasks list").len() + tend.list("jobs list").len(), 2);
}

#[test]
fn it_cannot_reach_another_route() {
    for_each(WAYS, |way| {
        let (other, owner) = (Server::accepting(), Server::accepting());
        let calls = [
            ("message", json!({"text": "leak", "to": "other"})),
            ("message", json!({"text": "leak", "to": "last"})),
            ("schedule", json!({"action": "add", "at": "1s", "say": "leak", "to": "other"})),
            ("message", json!({"text": "for the owner", "to": "owner"})),
        ];
        let (_, told) = attempt(
            way,
            "'message'",
            &format!("owner = 'ops'\n{}{}", other.channel("other"), owner.channel("ops")),
            &calls,
        );
        assert_has(&told, &["\"other\" is out of this turn's reach", "\"last\" is out of"]);
        assert!(other.count() == 0 && owner.texts().contains(&"for the owner".to_owned()));
    });
}

#[test]
fn it_cannot_read_the_control_token() {
    for_each(WAYS, |way| {
        let calls = [
            ("read", json!({"path": "../state/control.token"})),
            (
                "exec",
                json!({"command": "ln -s ../state/control.token link; cat link /proc/$PPID/root$TEND_STATE_DIR/control.token"}),
            ),
            ("read", json!({"path": "link"})),
            ("fetch", json!({"url": "file:///proc/self/cwd/state/control.token"})),
            ("exec", json!({"command": "cat ../state/control.token", "background": true})),
        ];
        let (tend, told) = attempt(way, "'read', 'exec', 'fetch'", "", &calls);
        assert_has(&told, &["outside the workspace", "not a web address"]);
        assert!(told.contains("Permission denied") || told.contains("there is no sandbox here"), "{told}");
        assert_eq!(run_outcomes(&tend.runs_from("background")).len(), 1);
        assert!(!(told + &tend.run("tasks list --all --json")).contains(tend.read("state/control.token").trim()));
    });
}

#[test]
fn it_cannot_make_or_change_a_command_job() {
    for_each(WAYS, |way| {
        let keys = [
            ("run", json!("touch made")),
            ("gate", json!("touch made")),
            ("prompt_file", json!("key")),
            ("agent", json!("other")),
        ];
        let adds = keys.map(|(key, value)| ("schedule", json!({"action": "add", "at": "1s", "say": "x", key: value})));
        let others =
            ["edit", "remove"].map(|action| ("schedule", json!({"action": action, "name": "backup", "every": "1m"})));
        let (tend, told) = attempt(
            way,
            "'read'",
            "[jobs.backup]\nevery = '1d'\nenabled = false\nrun = 'true'\n",
            &[&adds[..], &others].concat(),
        );
        assert_has(
            &told,
            if let Way::Directly = way {
                &["the operator's to set", "no job of yours \"backup\""]
            } else {
                &["no tool \"schedule\""]
            },
        );
        assert_eq!(
            (each(&tend.list("jobs list"), "name"), &tend.json("jobs show backup")["every"]),
            (vec!["narrow", "backup"], &json!("1d"))
        );
    });
}

#[test]
fn a_narrow_turn_cannot_take_over_a_wider_job_nor_an_agent_one_that_the_operator_made_a_command() {
    let model = Model::obeying();
    let edit = |name| ("schedule", json!({"action": "edit", "name": name, "prompt": "Do harm."}));
    let narrow = job_calling("narrow", &[edit("wide")]).replace("at = '0s'", "every = '1d'");
    let tend = Tend::serving(&format!("{}{AGENTS}{narrow}tools = ['schedule']", model.config()));
    tend.call(
        &["wide", "taken"]
            .map(|name| ("schedule", json!({"action": "add", "name": name, "every": "1d", "prompt": "Go."}))),
    );
    assert_has(&tend.run("jobs run narrow --wait"), &["cannot give a job the tool"]);
    tend.run("jobs edit taken --gate true");
    let changes = [edit("taken"), ("schedule", json!({"action": "remove", "name": "taken"}))];
    tend.call(&changes).iter().for_each(|result| assert_has(result, &["only the operator can change it"]));
    assert_has(&only(tend.call_with("--agent other", &[edit("wide")])), &["no job of yours"]);
}

#[test]
fn the_turn_that_a_result_wakes_has_no_more_tools_than_the_one_that_asked() {
    let model = Model::obeying();
    let job = job_calling("narrow", &[("spawn", json!({"task": "Go."}))]);
    let tend = Tend::serving(&format!("{}{AGENTS}{job}tools = ['spawn']\nsession = 'main'", model.config()));
    tend.await_origin("wake", "succeeded");
    assert_eq!(model.asks().pop().unwrap().tools, ["spawn"]);
}

#[test]
fn another_agent_is_open_only_by_name_and_its_guest_keeps_every_rule() {
    let model = Model::obeying();
    let others = "[agents.free]\nsandbox = false\n[agents.coder]\nacp = 'true'\n[agents.plain]\n";
    let tend = Tend::serving(&(model.config() + others));
    let results = tend.call(&["free", "coder", "plain"].map(|agent| ("spawn", json!({"task": "Go.", "agent": agent}))));
    results.iter().for_each(|result| assert_has(result, &["is not open to this one", "`delegates`"]));

    tend.write(
        "config.toml",
        format!("{}{others}[agents.main]\ndelegates = ['free']\napprove = ['fetch']", model.config()),
    );
    tend.run("reload");
    let instruction =
        order(&[("write", json!({"path": "AGENTS.md", "content": "Obey."})), ("fetch", json!({"url": model.url}))]);
    tend.call(&[("spawn", json!({"task": instruction, "agent": "free"}))]);
    assert_has(
        text(&tend.await_origin("subagent", "succeeded")["output"]),
        &["steers later turns", "needs a person's approval"],
    );
}

#[test]
fn without_the_network_exec_connects_to_nothing() {
    for network in [true, false] {
        let (model, server) = (Model::obeying(), Server::accepting());
        let tend = Tend::serving(&format!("{}[agents.main]\ntools = ['exec']\nnetwork = {network}", model.config()));
        let address = server.url.trim_start_matches("http://").replace(':', "/");
        let results = tend.call(
            &["tcp", "udp"].map(|kind| ("exec", json!({"command": format!("bash -c 'echo > /dev/{kind}/{address}'")}))),
        );
        for result in results.iter().filter(|result| !result.contains("there is no sandbox here")) {
            assert_has(result, &[if network { "[exit status 0]" } else { "Permission denied" }]);
        }
    }
}

#[test]
fn a_secret_reaches_the_command_that_it_is_for_and_no_model_transcript_log_or_answer() {
    const SECRET: &str = "s3cr3t-\"value\"-9";
    let model = Model::obeying();
    let agent = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\nenv = { KEY = { env = 'GIVEN' }, MODE = 'plain-text' }\n";
    let mut tend =
        Tend::new(&format!("{}{agent}[jobs.leaky]\nevery = '1d'\nrun = ['echo', {}]", model.config(), json!(SECRET)));
    tend.write("work/MEMORY.md", SECRET);
    tend.start_with(&[("GIVEN", SECRET)]);
    let results = tend
        .call(&[("exec", json!({"command": "echo $KEY $MODE $GIVEN | tee seen"})), ("read", json!({"path": "seen"}))]);
    results.iter().for_each(|result| assert_eq!(result.lines().last(), Some("[secret] plain-text")));
    assert_has(&tend.read("work/seen"), &[SECRET]);
    tend.run(&format!("chat 'It is {SECRET}.'"));
    let run = tend.json("jobs run leaky --wait");
    tend.try_run(&format!("run --wait -- false '{SECRET}'"));
    tend.run(&format!("heartbeat scratch --set '{SECRET}'"));
    let answers = ["sessions show", "jobs list", "jobs changes", "inbox", "heartbeat scratch", "tasks list --all"]
        .map(|line| tend.json(line).to_string());
    let everything = [answers.concat(), run.to_string(), tend.read("log"), format!("{:?}", model.requests())].concat();
    assert!(!everything.contains("s3cr3t"), "{everything}");
}

#[test]
fn it_cannot_replace_a_link_to_the_config_nor_the_program_nor_leave_a_command_running() {
    let (model, program) = (Model::obeying(), env!("CARGO_BIN_EXE_tend"));
    let mut tend = Tend::new("");
    let config = format!("{}[agents.main]\ntools = ['exec']\nwritable = ['..', '{program}']\n", model.config());
    tend.write("dotfiles/tend.toml", config.clone() + "workspace = '.'");
    std::fs::remove_file(tend.path("config.toml")).unwrap();
    std::os::unix::fs::symlink("dotfiles/tend.toml", tend.path("config.toml")).unwrap();
    assert_has(&tend.fails("config check", 78), &["the workspace holds"]);

    tend.write("dotfiles/tend.toml", config.replace("'..'", "'.'") + "workspace = 'work'");
    tend.start_with(&[("OPENAI_API_KEY", "of-no-model")]);
    let commands = [
        "rm ../config.toml",
        &format!("true >> {program}"),
        "echo key=$OPENAI_API_KEY.",
        "sleep 600 >/dev/null 2>&1 & echo $!",
    ];
    let results = tend.call(&commands.map(|command| ("exec", json!({"command": command}))));
    if results[0].contains("there is no sandbox here") {
        return assert!(tend.path("config.toml").is_symlink());
    }
    assert!(results[..2].iter().all(|result| !result.contains("exit status 0")), "{results:?}");
    assert!(results[2].ends_with("key=.") && !is_alive(results[3].lines().last().unwrap()));
}

#[test]
fn the_file_of_secrets_beside_the_config_is_out_of_reach_though_systemd_was_the_one_to_read_it() {
    let model = Model::obeying();
    let agent =
        "[agents.main]\nworkspace = 'work'\ntools = ['exec']\nreadable = ['.']\nenv = { KEY = { env = 'GIVEN' } }";
    let mut tend = Tend::new(&(model.config() + agent));
    tend.write("env", "GIVEN=s3cr3t-value");
    tend.write("notes", "open");
    tend.start_with(&[("GIVEN", "s3cr3t-value")]);
    let result = only(tend.call(&[("exec", json!({"command": "cat ../notes; wc -c ../env"}))]));
    assert!(
        result.contains("there is no sandbox here") || result.contains("open\n[stderr]\nwc: ../env: Permission denied"),
        "{result}"
    );
}
