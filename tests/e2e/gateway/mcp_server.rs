//! Tests `tend mcp` through a client on its stdio.

use crate::support::*;

#[test]
fn a_client_schedules_a_job_and_sees_its_run_once_the_job_is_gone() {
    let mut tend = Tend::new("");
    let mut client = McpClient::of(&tend, "");
    client.is_refused("jobs_list", json!({}), "tend serve");
    tend.start();
    client.call("jobs_add", json!({"name": "tea", "at": "1h", "say": "Tea."}));
    client.call("jobs_edit", json!({"name": "tea", "at": "0s"}));
    until(|| tend.list("jobs list").is_empty());
    let run = only(client.call("tasks_list", json!({}))["items"].as_array().unwrap().clone());
    assert_eq!(client.call("tasks_show", json!({"id": run["id"]}))["delivery"], "delivered");
    client.call("send", json!({"text": "Done."}));
    assert_has(&tend.run("inbox"), &["Tea.", "Done."]);
    assert_eq!(tend.list("jobs changes")[0]["by"], "agent main through MCP");
}

#[test]
fn a_client_has_no_more_than_its_agents_ceiling() {
    let (model, other) = (Model::saying("Working."), Server::accepting());
    let agents =
        "[agents.meek]\ntools = ['read', 'message']\napprove = ['message']\n[jobs.mine]\nevery = '1h'\nsay = 'private'";
    let tend = Tend::serving(&format!("{}{}{agents}", model.config(), other.channel("other")));
    let (run, goal) = (tend.json("jobs run mine"), tend.set_goal("Private --no-follow-up"));
    let mut client = McpClient::of(&tend, "");
    let job = |key: &str, value: Value| json!({"name": "a", "every": "1h", "prompt": "Look.", key: value});
    for (tool, arguments, cause) in [
        ("jobs_add", json!({"name": "a", "every": "1h", "run": "id"}), "operator's to set"),
        ("jobs_add", job("gate", json!("id")), "operator's to set"),
        ("jobs_add", job("agent", json!("meek")), "operator's to set"),
        ("jobs_add", job("tools", json!(["exec"])), "cannot give a job the tool"),
        ("jobs_add", job("tools", json!(["schedule"])), "cannot give a job the tool"),
        ("jobs_add", job("to", json!("other")), "out of this turn's reach"),
        ("jobs_add", job("session", json!("main")), "cannot give a job the session"),
        ("jobs_add", job("every", json!("1s")), "once a minute"),
        ("jobs_edit", json!({"name": "mine", "say": "changed"}), "no job of yours"),
        ("jobs_remove", json!({"name": "mine"}), "no job of yours"),
        ("jobs_remove", json!({"name": "../../jobs/mine"}), "no job of yours"),
        ("jobs_list", json!({"agent": "meek"}), "no argument"),
        ("tasks_show", json!({"id": run["id"]}), "no run of yours"),
        ("tasks_cancel", json!({"id": run["id"]}), "no run of yours"),
        ("tasks_run", json!({"run": "id"}), "--operator"),
        ("goals_set", json!({"objective": "x", "checks": ["id"]}), "checks"),
        ("goals_abandon", json!({"id": goal}), "no goal of yours"),
        ("send", json!({"text": "x", "to": "other"}), "no key"),
    ] {
        client.is_refused(tool, arguments, cause);
    }
    client.call("jobs_add", json!({"name": "taken", "every": "1h", "say": "hi"}));
    tend.run("jobs edit taken --run 'echo private'");
    tend.run("jobs run taken --wait");
    for list in ["jobs_list", "tasks_list", "goals_list"] {
        assert_eq!(client.call(list, json!({}))["items"], json!([]));
    }
    let own = client.call("goals_set", json!({"objective": "Work.", "turns": 1000}));
    assert_eq!((&own["budget"]["turns"], &own["session"]), (&json!(20), &json!("main/mcp")));
    (0..60).for_each(|_| drop(client.call("send", json!({"text": "Again."}))));
    client.is_refused("send", json!({"text": "Again."}), "60 messages an hour");

    let mut meek = McpClient::of(&tend, "--agent meek");
    meek.is_refused("jobs_add", job("every", json!("1h")), "`schedule`");
    meek.is_refused("send", json!({"text": "x"}), "needs approval");
    meek.is_refused("goals_set", json!({"objective": "x"}), "`set_goal`");
}

#[test]
fn with_the_flag_a_client_is_the_operator() {
    let tend = Tend::serving("");
    let mut client = McpClient::of(&tend, "--operator");
    assert_eq!(client.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap().len(), 21);
    client.call("jobs_add", json!({"name": "a", "every": "1h", "run": "echo ran"}));
    let run = client.call("jobs_run", json!({"name": "a"}));
    assert_has(text(&client.call("tasks_show", json!({"id": run["id"], "wait": true}))["output"]), &["ran"]);
}
