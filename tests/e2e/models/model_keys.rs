//! Tests how the keys of `[models.NAME]` are sent to each provider, and the live check of a model.

use crate::support::*;

#[test]
fn reasoning_and_max_tokens_reach_each_provider_in_its_own_terms_and_only_when_they_are_set() {
    let cases = [
        (OPENAI, "/max_output_tokens", "/reasoning/effort", json!(["high", "low"])),
        (ANTHROPIC, "/max_tokens", "/output_config/effort", json!(["high", "low"])),
        (
            GEMINI,
            "/generationConfig/maxOutputTokens",
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!(["HIGH", "LOW"]),
        ),
        (OLLAMA, "/options/num_predict", "/think", json!(["high", false])),
        (DEEPSEEK, "/max_tokens", "/thinking/type", json!([null, "disabled"])),
        (MISTRAL, "/max_tokens", "/reasoning_effort", json!(["high", "none"])),
    ];
    for_each(cases, |(provider, limit, level, high_and_off)| {
        let model = Model::saying("Fine.");
        let tend = Tend::serving(&model.config_for(provider));
        tend.run("chat hello");
        let work = "[jobs.quick]\nevery = '1d'\nprompt = 'Go.'\nreasoning = 'off'\n\
                    [agents.main.heartbeat]\nprompt = 'Go.'\nreasoning = 'off'";
        tend.write(
            "config.toml",
            format!("{}reasoning = 'high'\nmax_tokens = 5000\n{work}", model.config_for(provider)),
        );
        for line in ["reload", "chat hello", "jobs run quick --wait", "heartbeat wake --wait"] {
            tend.run(line);
        }
        let sent = |number: usize, path| json!(model.requests()[number].body.pointer(path));
        assert_eq!((sent(0, level), sent(1, limit)), (Value::Null, json!(5000)));
        assert_eq!((json!([sent(1, level), sent(2, level)]), sent(3, level)), (high_and_off, sent(2, level)));
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_models_name_reaches_its_provider_as_it_is_written() {
    for_each(["openai", "openai-responses", "anthropic", "ollama"], |api| {
        let model = Model::saying("Fine.");
        Tend::serving(&model.config_for(Provider(api, "a::b-medium"))).run("chat hello");
        assert_eq!(only(model.requests()).body["model"], "a::b-medium");
    });
}

#[test]
fn headers_and_extra_are_added_to_each_request_and_a_secret_header_is_never_shown() {
    let model = Model::scripted(|_| Say::Refusal(403, "0", json!("My Tend may not use the-gate-pass.")));
    let keys = "headers = { X-Title = 'My Tend', X-Place = 'Café', Authorization = { file = 'pass' } }\n\
                extra = { keep_alive = '1h', options = { temperature = 0.5 } }";
    let mut tend = Tend::new(&(model.config_as("ollama") + keys));
    tend.write("pass", "Bearer the-gate-pass\n");
    tend.start();
    assert_has(&tend.fails("chat hello", 1), &["My Tend may not use [secret]."]);
    let Request { headers, body, .. } = only(model.requests());
    assert_eq!(headers["x-place"].as_bytes(), "Café".as_bytes());
    assert_eq!([&headers["x-title"], &headers["authorization"]], ["My Tend", "Bearer the-gate-pass"]);
    assert_eq!(
        (&body["keep_alive"], &body["options"]),
        (&json!("1h"), &json!({"num_ctx": 32_768, "temperature": 0.5}))
    );
}

#[test]
fn a_query_in_the_address_stays_behind_the_path() {
    let model = Model::saying("Fine.");
    Tend::serving(&model.config().replace(&model.url, &format!("{}/v1?api-version=1", model.url))).run("chat hello");
    assert_eq!(only(model.requests()).path, "/v1/chat/completions?api-version=1");
}

#[test]
fn a_key_that_cannot_work_is_refused_with_its_cause() {
    for (key, cause) in [
        ("reasoning = 'hihg'", "did you mean \"high\""),
        ("max_tokens = 0", "more than 0"),
        ("headers = { 'X Title' = 'a' }", "cannot name a header"),
        ("headers = { X-Key = { env = 'NOT_SET' } }", "NOT_SET is not set"),
        ("extra = { messages = [] }", "Tend writes `messages` itself"),
    ] {
        let tend = Tend::new(&format!("[models.m]\napi = 'ollama'\nname = 'm'\n{key}"));
        assert_has(&tend.fails("config check", 78), &["line 4", cause]);
    }
}

#[test]
fn a_live_check_makes_one_tool_round_with_the_agents_own_tools_and_runs_none() {
    for_each(PROVIDERS, |provider| {
        let write = || Say::call("write", json!({"path": "made", "content": ""}));
        let model = Model::scripted(move |ask| if ask.results().is_empty() { write() } else { Say::text("OK") });
        let tend =
            Tend::new(&(model.config_for(provider) + "[agents.main]\nworkspace = 'work'\ntools = ['read', 'write']"));
        assert_has(&tend.try_run("doctor --live").stdout, &["model \"scripted\" answers, and calls tools"]);
        assert_eq!((model.count(), &model.asks()[1].tools), (2, &vec!["read".to_owned(), "write".to_owned()]));
        assert_has(&model.requests()[1].raw, &["THOUGHT-0_"]);
        assert!(!tend.path("work/made").exists());
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn init_says_at_once_why_a_model_cannot_work() {
    let fails_at_the_result = |ask: &Ask| if ask.number == 0 { Say::call("read", json!({})) } else { Say::Status(400) };
    let cases = [
        (Model::saying("OK"), "gpt-6.3-astra", 1, "use /v1/responses"),
        (Model::scripted(fails_at_the_result), "scripted", 1, "when it was given the result, it answered 400"),
        (Model::saying("OK"), "scripted", 0, "called no tool"),
    ];
    for (model, name, code, told) in cases {
        let tend = Tend::new("");
        std::fs::remove_file(tend.path("config.toml")).unwrap();
        assert_has(&tend.fails(&format!("init --api openai --model {name} --base-url {}", model.url), code), &[told]);
        assert_eq!(tend.path("config.toml").exists(), code == 0);
    }
}
