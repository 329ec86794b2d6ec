//! Tests that a secret is passed only to the places that name it.

use std::io::{BufRead, BufReader};

use crate::support::*;

const PASSWORD: &str = "c0rrect-h0rse";

fn exec(command: &str) -> (&'static str, Value) {
    ("exec", json!({"command": command}))
}

#[test]
fn exec_inherits_harmless_variables_and_gets_its_agents_and_none_from_the_env_file() {
    for_each([true, false], |sandbox| {
        let model = Model::obeying();
        let agent = format!("[agents.main]\ntools = ['exec']\nsandbox = {sandbox}\nenv = {{ OWN = 'own' }}");
        let mut tend = Tend::new(&(model.config() + &agent));
        tend.write("env", "SAVED=saved");
        tend.start_with(&[("DB_PASSWORD", PASSWORD), ("LANG", "C")]);
        let result = only(tend.call(&[exec("echo \"[$DB_PASSWORD$SAVED] $OWN $LANG $HOME\"")]));
        let expected = format!("[] own C {}", tend.path(if sandbox { "state/homes" } else { "home" }).display());
        assert!(result.contains(&expected) || sandbox && result.contains("there is no sandbox here"), "{result}");
    });
}

#[test]
fn an_mcp_server_and_an_outside_agent_inherit_no_more_than_exec() {
    let model = Model::obeying();
    let (command, env) = ("'echo \"[$DB_PASSWORD] $OWN $LANG\" > seen'", "env = { OWN = 'own' }");
    let mut tend = Tend::new(&format!(
        "{}[agents.main]\ntools = ['shop.*']\n[mcp.shop]\ncommand = {command}\n{env}\n\
         [agents.coder]\nacp = {command}\nworkspace = 'work'\n{env}",
        model.config()
    ));
    tend.start_with(&[("DB_PASSWORD", PASSWORD), ("LANG", "C")]);
    for (agent, file) in [("main", "seen"), ("coder", "work/seen")] {
        tend.try_run(&format!("chat --agent {agent} '{}'", order(&[])));
        assert_eq!(tend.first_line(file), "[] own C");
    }
}

#[test]
fn a_jobs_secret_is_read_at_each_run_and_never_shown_or_stored() {
    let run = "echo $PASSWORD $TOKEN | tee -a seen";
    let declared = format!(
        "[jobs.a]\nevery = '1d'\nrun = '{run}'\nenv = {{ PASSWORD = {{ file = 'pw' }}, TOKEN = {{ env = 'T' }} }}"
    );
    for_each([true, false], |is_declared| {
        let mut tend = Tend::new(if is_declared { &declared } else { "" });
        tend.start_with(&[("T", "the-t0ken")]);
        if !is_declared {
            tend.run(&format!(
                "jobs add a --every 1d --run '{run}' --env-from-file PASSWORD=pw --env-from-var TOKEN=T"
            ));
        }
        assert_has(&tend.fails("jobs run a --wait", 1), &["`env.PASSWORD`", "cannot read"]);
        assert_has(&tend.run("why a"), &["pw, which does not exist"]);
        for password in [PASSWORD, "an0ther-h0rse"] {
            tend.write("pw", format!("{password}\n"));
            assert_eq!(tend.run("jobs run a --wait"), "[secret] [secret]\n");
            assert_eq!(tend.lines("seen").pop().unwrap(), format!("{password} the-t0ken"));
        }
        assert_eq!(tend.json("jobs show a")["env"]["TOKEN"], json!({"env": "T"}));
        let shown = tend.run("jobs show a");
        tend.stop();
        for text in [shown, tend.read("state/tend.db"), tend.read("log")] {
            assert!(!text.contains("h0rse") && !text.contains("t0ken"));
        }
    });
}

#[test]
fn a_gate_a_stream_and_a_watched_command_get_their_jobs_secrets_and_are_redacted() {
    for_each(["--at 0s --gate", "--stream", "--on-exit"], |flag| {
        let tend = Tend::serving("");
        tend.write("pw", PASSWORD);
        let stays = if flag == "--stream" { "; sleep 600" } else { "" };
        tend.run(&format!(
            "jobs add a {flag} 'echo $PASSWORD | tee seen{stays}' --run 'cat > input' --env-from-file PASSWORD=pw"
        ));
        tend.await_run("a", "succeeded");
        assert_eq!(tend.first_line("seen"), PASSWORD);
        assert_eq!(tend.lines("input").pop().unwrap(), "[secret]");
    });
}

#[test]
fn the_gateway_takes_its_own_settings_from_the_env_file_at_each_start() {
    let mut tend = Tend::new("[jobs.daily]\ncron = '0 7 * * *'\nsay = 'Morning.'");
    tend.write("env", "TZ=Asia/Tokyo\nTEND_SKIP_CRON=1");
    let log = std::fs::File::create(tend.path("log")).unwrap();
    let gateway = tend.command("serve").env_remove("TZ").stderr(log).spawn().unwrap();
    tend.adopt(gateway);
    until(|| tend.boots() == 1);
    let settings = || (tend.json("jobs show daily")["zone"].clone(), tend.json("status")["scheduler_enabled"].clone());
    assert_eq!(settings(), (json!("Asia/Tokyo"), json!(false)));
    tend.write("env", "TZ=Europe/Berlin\nNO_PROXY=nas");
    assert_has(&tend.try_run("reload").stderr, &["TZ changes at a restart", "NO_PROXY in the `env` file applies"]);
    tend.run("restart");
    until(|| tend.boots() == 2);
    assert_eq!(settings(), (json!("Europe/Berlin"), json!(true)));
}

#[test]
fn jobs_inherit_the_env_file_as_of_the_last_reload_less_what_anything_names_as_a_secret() {
    let jobs = "[jobs.all]\nevery = '1d'\nrun = 'echo \"$PLAIN [$DECLARED] [$ADDED]\"'\n\
                [jobs.own]\nevery = '1d'\nrun = 'echo $IT > seen'\nenv = { IT = { env = 'DECLARED' } }";
    let mut tend = Tend::new(jobs);
    tend.write("env", "PLAIN=pa$$ word\nDECLARED=first\nADDED=added");
    tend.start();
    assert_eq!(tend.run("jobs run all --wait"), "pa$$ word [] [added]\n");
    tend.run("jobs add added --every 1d --run true --env-from-var IT=ADDED");
    tend.write("env", "PLAIN=reloaded\nDECLARED=second\nADDED=added");
    tend.run("reload");
    assert_eq!(tend.run("jobs run all --wait"), "reloaded [] []\n");
    tend.run("jobs run own --wait");
    assert_eq!(tend.first_line("seen"), "second");
    tend.write("env", "PLAIN=restarted\nnonsense");
    tend.run("restart");
    assert_eq!(tend.run("jobs run all --wait"), "restarted [] []\n");
    assert_has(&tend.json("config check")["warnings"].to_string(), &["line 2 is not"]);
}

#[test]
fn exec_reads_neither_the_file_of_a_jobs_secret_nor_the_environment_of_its_command() {
    let model = Model::obeying();
    let config = "[agents.main]\nworkspace = 'work'\ntools = ['exec']\nreadable = ['.']\n\
                  [jobs.declared]\nat = '0s'\nrun = 'echo $$ > pid; sleep 600'\nenv = { IT = { file = 'declared' } }";
    let mut tend = Tend::new(&(model.config() + config));
    ["declared", "added", "hook", "work/inside"].iter().for_each(|file| tend.write(file, SECRET));
    tend.start();
    tend.run("jobs add added --hook hook --run true --env-from-file IT=added");
    assert_has(&tend.fails("jobs edit added --env-from-file IT=work/inside", 2), &["workspace of agent \"main\""]);
    let environ = format!("/proc/{}/environ", tend.first_line("pid"));
    let calls = ["../declared", "../added", "../hook", &environ].map(|file| exec(&format!("head -c 4 {file}")));
    for result in tend.call(&calls) {
        assert!(result.contains("Permission denied") || result.contains("there is no sandbox here"), "{result}");
    }
}

#[test]
fn a_secret_is_redacted_in_what_a_turn_streams_even_if_it_comes_a_letter_at_a_time() {
    let model = Model::scripted(|ask| match ask.results().is_empty() {
        true => Say::call("read", json!({"path": PASSWORD})),
        false => {
            let piece = |c: char| data(json!({"choices": [{"index": 0, "delta": {"content": c}}]}));
            let end = data(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
            Say::Raw(format!("<{PASSWORD}>").chars().map(piece).collect::<String>() + &end + "data: [DONE]\n\n")
        }
    });
    let tend = Tend::serving(&format!("{}api_key = '{PASSWORD}'", model.config()));
    let events = tend.open("GET /api/v1/events?progress=true", &tend.read("state/control.token"), "");
    let mut lines = BufReader::new(events).lines().map(Result::unwrap);
    lines.find(|line| line.contains("listening"));
    tend.run("chat Go.");
    let mut streamed = String::new();
    while !streamed.ends_with('>') {
        let Some(event) = lines.next().unwrap().strip_prefix("data: ").map(str::to_owned) else { continue };
        let event: Value = serde_json::from_str(&event).unwrap();
        streamed.extend([&event["arguments"], &event["text"]].into_iter().filter_map(Value::as_str));
    }
    assert_eq!(streamed, r#"{"path":"[secret]"}<[secret]>"#);
}
