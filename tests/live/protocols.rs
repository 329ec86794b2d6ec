//! Tests Tend against a schema validator, and against an MCP server, an MCP client and an ACP agent that are built on
//! the official Python SDKs. It also runs MCP's reference server and conformance suite.

use std::{fs::File, process::Command};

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
fn the_image_of_the_reference_mcp_server_reaches_the_model() {
    let model = Model::obeying();
    let server =
        format!("[agents.main]\ntools = ['all.*']\n[mcp.all]\ncommand = {}", json!(node("mcp-server-everything")));
    let tend = Tend::serving(&(model.config_for(ANTHROPIC) + &server));
    assert_has(&only(tend.call(&[("all__get-tiny-image", json!({}))])), &["[an image, which comes with this result]"]);
    assert_eq!(only(model.asks().remove(1).files).media_type, "image/png");
    model.assert_no_rule_was_broken();
}

/// The suite's other scenarios for authorisation test extensions with which a program signs in without a person.
#[test]
fn the_sign_in_passes_the_conformance_suite_of_mcp() {
    const SCENARIOS: [&str; 19] = [
        "metadata-default",
        "metadata-var1",
        "metadata-var2",
        "metadata-var3",
        "basic-cimd",
        "scope-from-www-authenticate",
        "scope-from-scopes-supported",
        "scope-omitted-when-undefined",
        "scope-step-up",
        "scope-retry-limit",
        "token-endpoint-auth-basic",
        "token-endpoint-auth-post",
        "token-endpoint-auth-none",
        "pre-registration",
        "2025-03-26-oauth-metadata-backcompat",
        "2025-03-26-oauth-endpoint-fallback",
        "resource-mismatch",
        "offline-access-scope",
        "offline-access-not-supported",
    ];
    SCENARIOS.chunks(4).for_each(|some| for_each(some.iter().copied(), pass_scenario));
}

/// The suite runs a command as its client. Here that command only hands over the server's address, and waits.
fn pass_scenario(scenario: &str) {
    let (model, mut tend) = (Model::obeying(), Tend::new(""));
    let hand_over = r#"printf '%s\n%s\n' "${MCP_CONFORMANCE_CONTEXT:-null}" "$1" >given"#;
    tend.write("client.sh", format!("{hand_over}\nuntil [ -e go ] || [ ! -e client.sh ]; do sleep 0.05; done"));
    let [node, suite] = node("conformance");
    let report = File::create(tend.path("report")).unwrap();
    let mut command = Command::new(node);
    command.args([&suite, "client", "--command", "sh client.sh", "--timeout", "300000"]);
    command.args(["--scenario", &format!("auth/{scenario}")]).current_dir(tend.path(""));
    let suite = command.stdout(report.try_clone().unwrap()).stderr(report).spawn().unwrap();
    let [context, url] = until_some(|| <[String; 2]>::try_from(tend.lines("given")).ok());
    let context: Value = serde_json::from_str(&context).unwrap();
    let client = match scenario {
        "basic-cimd" => "client_id = 'https://conformance-test.local/client-metadata.json'".to_owned(),
        "pre-registration" => {
            format!("client_id = {}\nclient_secret = {}", context["client_id"], context["client_secret"])
        }
        _ => String::new(),
    };
    let server = format!("[agents.main]\ntools = ['it.*']\n[mcp.it]\nurl = '{url}'\n{client}");
    tend.write("config.toml", model.config() + &server);
    tend.start();

    let sign_in_and_call = || {
        let login = log_in(&tend, "it", Browser::Local);
        if login.code == 0 { only(tend.call(&[("it__test-tool", json!({}))])) } else { login.stderr }
    };
    let result = sign_in_and_call();
    match scenario {
        "resource-mismatch" => assert_has(&result, &["resource mismatch"]),
        "scope-retry-limit" => assert_has(&result, &["more access"]),
        "scope-step-up" => {
            assert_has(&result, &["mcp:write", "tend mcp login it"]);
            assert_eq!(sign_in_and_call(), "test");
        }
        _ => assert_eq!(result, "test", "{scenario}"),
    }
    tend.write("go", "");
    assert_eq!(exit_code(suite), Some(0), "{}", tend.read("report"));
    assert_has(&tend.read("report"), &[" 0 failed, 0 warnings"]);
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
