//! Tests the tools that MCP servers provide to a turn.

use crate::support::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn with_a_server(model: &Model, tools: &str) -> String {
    format!(
        "{}[agents.main]\ntools = [{tools}]\n[mcp.shop]\ncommand = ['sh', '{DATA}/mcp_server.sh']\n",
        model.config()
    )
}

fn logged(tend: &Tend, word: &str) -> Vec<String> {
    tend.lines("mcp.log").iter().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
}

#[test]
fn one_server_serves_every_turn_with_only_the_tools_that_are_listed_until_its_keys_change() {
    let model = Model::obeying();
    let config = with_a_server(&model, "'shop.get*', 'shop.fail', 'shop.huge'");
    let mut tend = Tend::serving(&config);
    let results = tend.call(&["shop.get.it", "shop__fail", "shop__huge", "shop__die"].map(|tool| (tool, json!({}))));
    results
        .iter()
        .zip(["got it", "Error: it is locked", "[cut: ", "no tool \"shop__die\""])
        .for_each(|(result, piece)| assert_has(result, &[piece]));
    let offered = &model.asks()[0].tools;
    assert!(
        offered.len() == 3 && offered.iter().all(|name| name.starts_with("shop__") && !name.contains('.')),
        "{offered:?}"
    );
    assert_eq!(tend.call(&[(&offered[1], json!({}))]), ["got it"]);
    let first = only(logged(&tend, "start"));

    tend.write("config.toml", config + "env = { GREETING = 'more' }");
    tend.run("reload");
    assert_eq!(tend.call(&[("shop.get.it", json!({}))]), ["got more"]);
    until(|| !is_alive(&first));
    tend.stop();
    assert!(!is_alive(&logged(&tend, "start")[1]));
}

#[test]
fn a_server_that_does_not_start_costs_the_turn_only_its_tools_and_the_owner_is_told_once() {
    let model = Model::obeying();
    let tend = Tend::serving_at(NEW_YEAR, &with_a_server(&model, "'*'"));
    tend.write("broken", "");
    for _ in 0..2 {
        assert_has(
            &only(tend.call(&[("shop__fail", json!({}))])),
            &["MCP server \"shop\" are missing", "no such database"],
        );
    }
    assert_has(&only(tend.notices()), &["MCP server \"shop\" is failing", "exit status 3", "no such database"]);
    assert_has(&tend.run("status"), &["MCP server \"shop\""]);
    assert_has(&tend.try_run("doctor --live").stdout, &["no such database"]);
    std::fs::remove_file(tend.path("broken")).unwrap();
    tend.jump_to("2027-01-01T00:05:00Z");
    assert_eq!(tend.call(&[("shop.get.it", json!({}))]), ["got it"]);
    assert_has(&tend.notices()[1], &["works again"]);
}

#[test]
fn an_external_call_that_goes_unanswered_is_left_to_the_owner_and_the_server_is_started_again() {
    for_each([("die", "out of memory"), ("hang", "no answer within 5s")], |(tool, cause)| {
        let (model, call) = (Model::obeying(), (&*format!("shop__{tool}"), json!({})));
        let config = with_a_server(&model, "'*'") + "timeout = '5s'\n";
        let tend =
            Tend::serving(&format!("{config}{}session = 'main'", job_calling("buy", &[call.clone(), call.clone()])));
        assert_eq!(tend.await_run("buy", "lost")["reason"], "uncertain_effect");
        assert_has(&only(tend.notices()), &["may or may not", cause, "tend resolve"]);
        assert_eq!(logged(&tend, "call").len(), 1);

        tend.write("config.toml", config + "effects = { '*' = 'read' }");
        tend.run("reload");
        let results = tend.call(&[call, ("shop.get.it", json!({}))]);
        assert!(results[0].contains(cause) && results[1] == "got it", "{results:?}");
    });
}

#[test]
fn a_name_in_approve_that_the_server_lacks_withholds_its_tools() {
    let model = Model::obeying();
    let tend =
        Tend::serving(&with_a_server(&model, "'*'").replace("[mcp.shop]", "approve = ['shop.fale']\n[mcp.shop]"));
    let results = tend.call(&[("shop__fail", json!({}))]);
    for told in [only(results), only(tend.notices()), tend.try_run("doctor --live").stdout] {
        assert_has(
            &told.split_whitespace().collect::<Vec<_>>().join(" "),
            &["`approve` names", "did you mean \"fail\""],
        );
    }
    assert_eq!(logged(&tend, "call").len(), 0);
}

#[test]
fn after_a_crash_a_servers_call_is_repeated_only_if_the_config_calls_it_safe() {
    for_each([("", "lost", 1), ("effects = { 'h*' = 'idempotent' }\n", "succeeded", 2)], |(effects, status, calls)| {
        let model = Model::obeying();
        let mut tend = Tend::serving(&format!(
            "{}{effects}{}",
            with_a_server(&model, "'*'"),
            job_calling("buy", &[("shop__hang", json!({}))])
        ));
        until(|| logged(&tend, "call").len() == 1);
        tend.kill();
        tend.write("go", "");
        tend.start();
        assert!(!is_alive(&logged(&tend, "start")[0]));
        tend.await_run("buy", status);
        assert_eq!(logged(&tend, "call").len(), calls);
    });
}

#[test]
fn a_server_over_http_gets_its_token() {
    let server = Server::scripted(|request, _| {
        let (id, json) = (&request.body["id"], ("content-type", "application/json"));
        let result = match request.body["method"].as_str() {
            _ if request.headers["authorization"] != "Bearer t0ken" => return Answer::Status(401),
            Some("initialize") => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}})
            }
            Some("tools/list") => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}),
            Some("tools/call") if request.raw.contains("archive") => {
                return Answer::With {
                    status: 403,
                    header: ("content-type", "text/plain"),
                    body: "It is archived.".into(),
                };
            }
            Some("tools/call") => {
                json!({"content": [{"type": "text", "text": request.body["params"]["arguments"]["word"]}]})
            }
            Some("notifications/initialized") => return Answer::Status(202),
            _ => return Answer::Status(400),
        };
        Answer::With {
            status: 200,
            header: json,
            body: json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string(),
        }
    });
    for (token, word, result) in [
        ("t0ken", "日本", "日本"),
        ("t0ken", "archive", "403 Forbidden: It is archived."),
        ("wrong", "日本", "401 Unauthorized; check `url` and `token`"),
    ] {
        let model = Model::obeying();
        let tend = Tend::serving(&format!(
            "{}[agents.main]\ntools = ['web.*']\n[mcp.web]\nurl = '{}'\ntoken = '{token}'",
            model.config(),
            server.url
        ));
        assert_has(&only(tend.call(&[("web__echo", json!({"word": word}))])), &[result]);
        assert_eq!(tend.notices().is_empty(), token != "wrong");
    }
}

#[test]
fn an_event_is_not_taken_again_after_a_timeout_has_cut_an_external_call() {
    let model = Model::obeying();
    let tend = Tend::serving(&with_a_server(&model, "'*'"));
    tend.run("pause");
    tend.run(&format!("heartbeat wake --text '{}'", order(&[("shop__hang", json!({}))])));
    tend.tamper("UPDATE runs SET plan = json_set(plan, '$.timeout', '5s')");
    tend.run("resume");
    tend.await_origin("wake", "timed_out");
    assert_has(&tend.notices().join("\n"), &["failed after it had acted"]);
}

#[test]
fn a_server_that_uses_the_corners_of_the_protocol_works_at_every_provider() {
    for_each([OPENAI, ANTHROPIC, GEMINI, OLLAMA, DEEPSEEK], |provider| {
        let model = Model::scripted(|ask| {
            let renamed = ask.raw.split('"').find(|word| word.starts_with("_filter")).unwrap();
            if ask.results().is_empty() {
                Say::call(&ask.tools[0], json!({renamed: "new"}))
            } else {
                Say::text(ask.results()[0])
            }
        });
        let server =
            format!("[agents.main]\ntools = ['1pass.*']\n[mcp.1pass]\ncommand = ['sh', '{DATA}/mcp_odd_server.sh']");
        let tend = Tend::serving(&(model.config_for(provider) + &server));
        let answer = tend.run("chat hello");
        assert_has(&answer, &["One found.", "file:///a.pdf", r#"{"id":7,"files":["[binary]"]}"#]);
        assert!(!answer.contains("QkxPQg"), "{answer}");
        assert_has(&tend.read("mcp.log"), &["\"$filter\":\"new\""]);
        assert_eq!(model.asks()[0].tools, ["mcp_1pass__find"]);
        assert_has(text(&model.asks()[0].messages[0]["content"]), &["FIND-FIRST"]);
        model.assert_no_rule_was_broken();
    });
}
