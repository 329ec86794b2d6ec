//! Tests Tend against a schema validator, and against an MCP server, an MCP client and an ACP agent that are built on
//! the official Python SDKs.

use crate::{beside, node, python, server, support::*};

#[test]
fn a_job_uses_an_mcp_server_over_stdio_and_over_http() {
    // The slow server misses Tend's probe for its protocol version, as a server does on its first start under `uvx`.
    let slow =
        json!(["sh", "-c", "sleep 11; exec \"$@\"", "sh", python("mcp_server.py")[0], python("mcp_server.py")[1]]);
    for transport in [
        format!("command = {slow}"),
        format!("command = {}", json!(python("mcp_server.py"))),
        format!("url = '{}'", server("MCP")),
    ] {
        let (model, mut tend) = (Model::obeying(), Tend::new(""));
        let orders = [json!("many"), json!(2)]
            .map(|count| ("shop__order", json!({"item": "茶", "count": count, "book": tend.path("book")})));
        let agent = "[agents.main]\ntools = ['shop.*']\n";
        tend.write(
            "config.toml",
            format!("{}{agent}[mcp.shop]\n{transport}\n{}", model.config(), job_calling("restock", &orders)),
        );
        tend.start();
        tend.await_run("restock", "succeeded");
        assert_has(&only(tend.results()), &["Error: ", "integer", "Ordered 2 茶."]);
        assert_eq!((tend.lines("book"), tend.notices().len()), (vec!["2 茶".to_owned()], 0));
        assert_eq!(
            model.requests()[0].body["tools"][0]["function"]["parameters"]["required"],
            json!(["item", "count", "book"])
        );
    }
}

#[test]
fn the_reference_mcp_server_gives_its_instructions_no_base64_and_no_tool_that_needs_tasks() {
    let model = Model::obeying();
    let server =
        format!("[agents.main]\ntools = ['all.*']\n[mcp.all]\ncommand = {}", json!(node("mcp-server-everything")));
    let tend = Tend::serving(&(model.config_for(ANTHROPIC) + &server));
    let results = tend.call(&[
        ("all__get-structured-content", json!({"location": "Chicago"})),
        ("all__get-resource-reference", json!({"resourceType": "Blob", "resourceId": 2})),
    ]);
    assert_eq!(results[0].matches("humidity").count(), 1, "{results:?}");
    assert_has(&results[1], &["which you cannot be shown"]);
    let ask = model.asks().remove(0);
    assert!(ask.tools.len() > 5 && !ask.tools.iter().any(|tool| tool.contains("research")), "{:?}", ask.tools);
    assert_has(text(&ask.messages[0]["content"]), &["The MCP server all says", "Everything Server"]);
    model.assert_no_rule_was_broken();
}

#[test]
fn a_job_uses_an_acp_agent_whose_requests_follow_approve() {
    for (approve, answer) in [("[]", "Saved."), ("['edit']", "Refused.")] {
        let agent = format!(
            "[agents.scribe]\nacp = {}\nworkspace = 'work'\napprove = {approve}\n",
            json!(python("acp_agent.py"))
        );
        let tend = Tend::serving(&(agent + "[jobs.note]\nat = '0s'\nprompt = 'THE-PROMPT'\nagent = 'scribe'"));
        tend.await_run("note", "succeeded");
        assert_eq!(tend.results(), [answer]);
        assert_eq!(tend.read("work/saved").contains("THE-PROMPT"), answer == "Saved.");
    }
}

#[test]
fn an_official_client_schedules_a_job_through_tend_mcp() {
    let tend = Tend::serving("");
    assert!(beside(&tend, "mcp_client.py").status().unwrap().success());
    tend.await_run("tea", "succeeded");
    assert_eq!(tend.results(), ["茶の時間です。"]);
}

#[test]
fn the_configs_schema_takes_every_config_of_the_docs() {
    assert!(beside(&Tend::new(""), "config_schema.py").status().unwrap().success());
}
