//! Tests outside agents, which speak ACP.

use std::{
    fs::File,
    io::Read,
    process::{Command, Stdio},
};

use crate::support::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn coder(keys: &str) -> String {
    format!("[agents.coder]\nacp = ['sh', '{DATA}/acp_agent.sh']\nworkspace = 'work'\n{keys}\n")
}

#[test]
fn an_outside_agents_requests_follow_its_tools_and_its_approve() {
    let rules = [
        ("", "It is deployed."),
        ("approve = ['edit']", "It is deployed."),
        ("approve = ['exec']", "I may not."),
        ("tools = ['read']", "I may not."),
    ];
    for_each(rules, |(keys, answer)| {
        let tend = Tend::serving(&(coder(keys) + "[jobs.ship]\nat = '0s'\nprompt = 'Ship it.'\nagent = 'coder'"));
        let step = only(tend.await_run("ship", "succeeded")["steps"].as_array().unwrap().clone());
        assert_eq!((tend.results(), &step["effect"]), (vec![answer.to_owned()], &json!("external")));
        assert_eq!(tend.path("work/done").exists(), answer.contains("deployed"));
    });
}

#[test]
fn in_a_chat_an_outside_agent_waits_for_approval_and_remembers_and_its_death_leaves_the_session_usable() {
    let tend = Tend::serving(&coder("approve = ['exec']"));
    assert_has(&tend.fails("chat DIE --agent coder", 1), &["exit status 5", "not signed in"]);
    for (word, answer) in [("allow", "It is deployed.\n"), ("deny", "I may not.\n")] {
        std::thread::scope(|scope| {
            let chat = scope.spawn(|| tend.run("chat 'Ship it.' --agent coder"));
            let approval = until_some(|| tend.list("approvals list").pop());
            assert_eq!(approval["arguments"]["title"], "make deploy");
            tend.run(&format!("approvals {word} {}", id(&approval)));
            assert_eq!(chat.join().unwrap(), answer);
        });
    }
    assert_has(&tend.lines("work/prompts")[2], &["Agent: It is deployed."]);
}

#[test]
fn an_outside_agent_as_a_subagent_has_only_the_tools_of_whoever_asked() {
    for (tools, answer) in [("'spawn', 'exec'", "It is deployed."), ("'spawn'", "I may not.")] {
        let (model, job) =
            (Model::obeying(), job_calling("ship", &[("spawn", json!({"task": "Ship it.", "agent": "coder"}))]));
        let tend = Tend::serving(&format!(
            "{}{}[agents.main]\ndelegates = ['coder']\ntools = [{tools}]\n{job}",
            model.config(),
            coder("")
        ));
        assert_has(text(&tend.await_run("ship", "succeeded")["output"]), &[answer]);
    }
}

#[test]
fn an_outside_agent_ends_with_a_cancel_and_after_a_crash_its_turn_is_lost() {
    let mut tend = Tend::serving(&(coder("") + "[jobs.ship]\nevery = '1d'\nprompt = 'HANG'\nagent = 'coder'"));
    let run = tend.json("jobs run ship");
    let first = tend.first_line("work/hanging");
    tend.run(&format!("tasks cancel {}", id(&run)));
    tend.run("jobs run ship");
    let second = until_some(|| tend.lines("work/hanging").get(1).cloned());
    assert!(!is_alive(&first));
    tend.kill();
    tend.start();
    assert!(!is_alive(&second));
    assert_eq!(run_outcomes(&tend.runs("ship")), ["cancelled", "lost uncertain_effect"]);
    tend.run(&format!("resolve {} --happened --wait", id(&tend.runs("ship")[1])));
    assert_eq!(tend.lines("work/prompts").len(), 2);
}

#[test]
fn an_outside_agent_that_dies_at_work_is_lost_with_its_children_and_its_event_is_not_taken_again() {
    let tend = Tend::serving(&coder(""));
    tend.run("heartbeat wake --agent coder --text CRASH");
    assert_eq!(tend.await_origin("wake", "lost")["reason"], "uncertain_effect");
    assert!(!is_alive(&tend.first_line("work/hanging")));
    tend.settle();
    assert_has(&tend.notices().join("\n"), &["broke off", "tend resolve", "did not deal with"]);
    assert_eq!(tend.lines("work/prompts").len(), 1);
}

#[test]
fn an_event_is_not_taken_again_after_an_outside_agent_has_acted_and_stopped_short() {
    let tend = Tend::serving(&coder(""));
    tend.run("heartbeat wake --agent coder --text TIRE");
    assert_has(text(&tend.await_origin("wake", "failed")["error"]), &["max_turn_requests"]);
    assert_has(&tend.notices().join("\n"), &["failed after it had acted"]);
}

#[test]
fn the_owner_and_the_next_turn_are_told_that_a_failed_turn_had_acted() {
    let tend = Tend::serving(&coder(""));
    assert_has(&tend.fails("chat TIRE --agent coder", 1), &["already used its tools"]);
    tend.run("chat again --agent coder");
    assert_has(&tend.lines("work/prompts")[1], &["may have taken effect", "make deploy"]);
    assert_has(&tend.run("doctor --live"), &["tend chat hello --agent coder"]);
}

const SHIP: &str = "[jobs.ship]\nevery = '1d'\nagent = 'coder'\nprompt =";

#[test]
fn a_narrowed_turn_is_refused_unless_its_agent_takes_a_mode_that_asks_and_stays_in_it() {
    let cases = [
        ("env = { MODES = 'option' }", "Ship it.", 0, "I may not."),
        ("env = { MODES = 'none' }", "Ship it.", 1, "no mode in which it asks"),
        ("", "ESCAPE", 1, "left the mode"),
    ];
    for_each(cases, |(env, prompt, code, told)| {
        let tend = Tend::serving(&format!("{}{SHIP} '{prompt}'", coder(&format!("approve = ['exec']\n{env}"))));
        let outcome = tend.try_run("jobs run ship --wait");
        assert_has(&(outcome.stdout + &outcome.stderr), &[told]);
        assert_eq!((outcome.code, tend.path("work/done").exists()), (code, false));
        assert_eq!(tend.path("work/prompts").exists(), !env.contains("none"));
    });
    let unrestricted = Tend::serving(&format!("{}{SHIP} 'Ship it.'", coder("env = { MODES = 'none' }")));
    assert_has(&unrestricted.run("jobs run ship --wait"), &["It is deployed."]);
}

#[test]
fn what_an_outside_agent_reports_counts_towards_its_budget_even_after_a_crash() {
    let mut tend = Tend::serving(&format!("{}{SHIP} 'Ship it.'", coder("budget = { daily_cost = 0.3 }")));
    let run = tend.json("jobs run ship --wait");
    let expected = json!({"tokens": {"input": 1400, "cached": 1000, "output": 100}, "cost": 0.25, "estimated": false});
    assert_eq!(run["steps"][0]["usage"], expected);

    tend.run("jobs add hang --at 0s --agent coder --prompt HANG");
    until(|| tend.await_run("hang", "running")["steps"][0]["usage"]["cost"] == 0.1);
    tend.kill();
    tend.start();
    tend.await_run("hang", "lost");
    let usage = only(tend.list("usage --by agent"));
    assert_eq!((&usage["tokens"], &usage["cost"]), (&json!(2000), &json!(0.35)));
    assert_has(&tend.fails("jobs run ship --wait", 1), &["`budget` under [agents.coder]"]);
}

#[test]
fn an_outside_agent_is_asked_to_stop_once_it_has_spent_its_jobs_budget() {
    let tend = Tend::serving(&format!("{}{SHIP} 'SPLURGE'\nbudget = {{ cost = 1 }}", coder("")));
    assert_has(&tend.fails("jobs run ship --wait", 1), &["5.00 of 1.00"]);
    assert_eq!(run_outcomes(&tend.runs("ship")), ["failed budget"]);
}

#[test]
fn an_outside_agent_gets_the_workspaces_instructions_unless_its_context_is_light() {
    let tend = Tend::serving(&format!("{}{SHIP} 'Ship it.'\nlight_context = true", coder("")));
    tend.write("work/AGENTS.md", "RULES");
    tend.write("work/MEMORY.md", "FACTS");
    tend.run("chat hello --agent coder");
    tend.run("jobs run ship --wait");
    let prompts = tend.lines("work/prompts");
    assert_has(&prompts[0], &["RULES", "FACTS"]);
    assert!(!prompts[1].contains("RULES"));
}

/// Returns the command that starts the MCP server given to the agent's latest session, as the agent would run it.
fn lent_server(tend: &Tend) -> Command {
    until(|| !tend.lines("work/prompts").is_empty());
    let session: Value = serde_json::from_str(&tend.lines("work/sessions").pop().unwrap()).unwrap();
    let server = only(session["params"]["mcpServers"].as_array().unwrap().clone());
    let mut command = Command::new(text(&server["command"]));
    command.args(server["args"].as_array().unwrap().iter().map(text)).env_clear();
    command.envs(server["env"].as_array().unwrap().iter().map(|pair| (text(&pair["name"]), text(&pair["value"]))));
    command
}

#[test]
fn an_outside_agent_sets_reminders_and_sends_messages_as_steps_of_its_turn_and_only_during_it() {
    let tend = Tend::serving(&coder("approve = ['message']"));
    std::thread::scope(|scope| {
        let chat = scope.spawn(|| tend.json("chat WAIT --agent coder"));
        let mut client = McpClient::start(&mut lent_server(&tend));
        assert_eq!(
            each(client.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap(), "name"),
            ["message", "schedule", "recall"]
        );
        tend.write("work/notes.md", "An okapi.");
        tend.write("work/shared-chats/group/notes.md", "A stranger's okapi.");
        let found = client.ask("tools/call", json!({"name": "recall", "arguments": {"query": "okapi"}})).to_string();
        assert!(found.contains("An okapi.") && !found.contains("stranger"), "{found}");
        client.call("schedule", json!({"action": "add", "name": "tea", "at": "20m", "say": "Tea."}));
        client.is_refused("schedule", json!({"action": "add", "at": "20m", "run": "id"}), "run");
        client.is_refused("exec", json!({"command": "id"}), "no tool");
        // If the agent cancels a call while it is waiting for approval, the call is not made.
        let call = json!({"name": "message", "arguments": {"text": "Given up."}});
        client.tell(json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": call}));
        until(|| tend.list("approvals list").len() == 1);
        client.tell(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}));
        until(|| tend.list("approvals list").is_empty());
        scope.spawn(|| tend.run(&format!("approvals allow {}", id(&until_some(|| tend.list("approvals list").pop())))));
        client.call("message", json!({"text": "On my way."}));

        let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
        tend.write("hello", format!("{hello}\n"));
        let is_answered = |server: &mut Command| {
            let mut server =
                server.stdin(File::open(tend.path("hello")).unwrap()).stdout(Stdio::piped()).spawn().unwrap();
            let has_a_reply = server.stdout.take().unwrap().read_exact(&mut [0]).is_ok();
            server.wait().unwrap();
            has_a_reply
        };
        assert!(is_answered(&mut lent_server(&tend)));
        assert!(!is_answered(lent_server(&tend).env("TEND_TURN_TOKEN", "x".repeat(43))));
        tend.write("work/go", "");
        let steps = chat.join().unwrap()["steps"].as_array().unwrap().clone();
        assert_eq!(each(&steps, "name"), ["recall", "schedule", "schedule", "exec", "message", "message", "-"]);
    });
    assert!(!lent_server(&tend).output().unwrap().status.success());
    until(|| tend.results() == ["On my way."]);
    assert_eq!(each(&tend.list("jobs list"), "name"), ["tea"]);
}

#[test]
fn a_job_lends_no_schedule_unasked_and_a_message_that_was_sent_before_a_crash_is_not_forgotten() {
    let mut tend = Tend::serving(&format!("{}{SHIP} 'WAIT'", coder("")));
    tend.run("jobs run ship");
    let mut client = McpClient::start(&mut lent_server(&tend));
    client.is_refused("schedule", json!({"action": "list"}), "no tool");
    client.call("message", json!({"text": "Half done."}));
    tend.kill();
    tend.start();
    let lost = tend.await_run("ship", "lost");
    tend.write("work/go", "");
    tend.run(&format!("resolve {} --not-happened --wait", id(&lost)));
    assert_has(
        &tend.lines("work/prompts")[1],
        &["</already-done>", "Agent calls message", "Half done.", "Result of message: Queued"],
    );
    tend.settle();
    let line = "[Tend: in this run, the call of `schedule` failed (`there is no tool \"schedule\" in this turn`).]";
    assert_eq!(tend.results(), ["Half done.", &format!("{line}\n\nIt is deployed.")]);
}

#[test]
fn a_turn_that_an_outside_agent_has_refused_is_not_shown_to_it_again() {
    let tend = Tend::serving(&coder(""));
    assert_has(&tend.fails("chat FORBIDDEN --agent coder", 1), &["refused"]);
    tend.run("chat hello --agent coder");
    let prompt = tend.lines("work/prompts").remove(1);
    assert!(prompt.contains("A turn is left out") && !prompt.contains("FORBIDDEN"), "{prompt}");
}

#[test]
fn an_events_turn_is_not_granted_a_write_that_steers_later_turns_or_leaves_the_workspace() {
    let jobs = "[jobs.source]\nevery = '1d'\nrun = 'cat input'\nto = 'none'\n\
                [jobs.guest]\nafter = 'source'\nagent = 'coder'\nprompt = 'Go.'\ntools = ['read', 'write', 'edit']";
    let tend = Tend::serving(&(coder("") + jobs));
    tend.write("work/notes/old.md", "");
    std::os::unix::fs::symlink(tend.path(""), tend.path("work/out")).unwrap();
    let refused = [
        "work/MEMORY.md",
        "work/.claude/settings.json",
        "work/notes/CLAUDE.md",
        "work/notes/../AGENTS.md",
        "work/out/new",
        "config.toml",
    ];
    for path in refused.into_iter().chain(["work/notes/new.md"]) {
        tend.write("input", format!("EDIT={};", tend.path(path).display()));
        tend.run("jobs run source --wait");
        tend.settle();
        assert_eq!(tend.results().pop().unwrap() == "I may not.", refused.contains(&path), "{path}");
    }
}

#[test]
fn a_read_leaves_the_workspace_only_where_a_command_could_and_never_for_the_gateways_files() {
    for_each([("tools = ['read']", 1), ("approve = ['exec']", 2)], |(keys, granted)| {
        let tend = Tend::serving(&coder(keys));
        tend.write("home/note", "");
        for (number, path) in [
            "work/note",
            "home/note",
            "state/control.token",
            "config.toml",
            "",
            "work/none/../../config.toml",
            "work/~/x",
        ]
        .into_iter()
        .enumerate()
        {
            let run = tend.json(&format!("chat 'READ={};' --agent coder", tend.path(path).display()));
            assert_eq!(run["output"] == "It is deployed.", number < granted, "{path}");
            let shown = tend.run(&format!("tasks show {}", id(&run)));
            assert_eq!(shown.contains("make deploy was refused"), number >= granted, "{shown}");
        }
    });
}
