//! Tests model streams that are oddly numbered, truncated, nested or sized, and the markup that open models leave in
//! their text.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['read', 'write']\n";

fn chunk(delta: Value) -> String {
    data(json!({"choices": [{"delta": delta}]}))
}

fn ended(stream: String) -> String {
    stream + &data(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})) + "data: [DONE]\n\n"
}

/// Returns a model whose first reply is `stream`, and whose later replies repeat the tool results that it received.
fn streaming(stream: String) -> Model {
    Model::scripted(
        move |ask| if ask.number == 0 { Say::Raw(stream.clone()) } else { Say::text(ask.results().join("+")) },
    )
}

#[test]
fn two_calls_stay_two_however_their_pieces_are_numbered() {
    let piece = |index: Value, id: &str, name: &str, arguments: &str| {
        json!({
            "index": index, "id": id, "function": {"name": name, "arguments": arguments}
        })
    };
    let (start, one, two) = ("{\"path\":", "\"one\"}", "\"two\"}");
    let (whole_one, whole_two) = (&*format!("{start}{one}"), &*format!("{start}{two}"));
    let in_halves = |[first, second]: [Value; 2], [id, other_id, later_id, last_id]: [&str; 4], later_name: &str| {
        vec![
            piece(first.clone(), id, "read", start),
            piece(first, later_id, later_name, one),
            piece(second.clone(), other_id, "read", start),
            piece(second, last_id, later_name, two),
        ]
    };
    let cases = [
        ("all at 0", in_halves([json!(0), json!(0)], ["a", "b", "", ""], "")),
        ("huge", in_halves([json!(u32::MAX), json!(u64::MAX)], ["a", "b", "", ""], "")),
        ("negative", in_halves([json!(-1), json!(-1)], ["a", "b", "", ""], "")),
        ("no index", in_halves([json!(null), json!(null)], ["a", "b", "", ""], "")),
        ("no id", in_halves([json!(1), json!(2)], [""; 4], "")),
        ("neither", in_halves([json!(null), json!(null)], [""; 4], "")),
        ("one id", in_halves([json!(0), json!(1)], ["a"; 4], "")),
        ("repeated", in_halves([json!(0), json!(0)], ["a", "b", "a", "b"], "read")),
        ("an id each", in_halves([json!(0), json!(1)], ["a", "b", "c", "d"], "")),
        ("whole", vec![piece(json!(0), "a", "read", whole_one), piece(json!(0), "b", "read", whole_two)]),
        (
            "interleaved",
            [0, 2, 1, 3].map(|place| in_halves([json!(0), json!(1)], ["a", "b", "", ""], "")[place].clone()).into(),
        ),
    ];
    let streams: Vec<String> = cases
        .iter()
        .map(|(_, pieces)| pieces.iter().map(|piece| chunk(json!({"tool_calls": [piece]}))).collect())
        .collect();
    let model = Model::scripted(move |ask| match ask.results() {
        results if results.is_empty() => Say::Raw(ended(streams[ask.number / 2].clone())),
        results => Say::text(results.join("+")),
    });
    let tend = Tend::serving(&(model.config() + AGENT));
    ["one", "two"].iter().for_each(|name| tend.write(&format!("work/{name}"), name));
    cases.iter().for_each(|(name, _)| assert_eq!(tend.run("chat go"), "one+two\n", "{name}"));
    model.assert_no_rule_was_broken();
}

#[test]
fn long_arguments_in_small_pieces_arrive_whole() {
    let piece = |arguments: &str| chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}));
    let first =
        json!({"index": 0, "id": "a", "function": {"name": "write", "arguments": "{\"path\":\"big\",\"content\":\""}});
    let model =
        streaming(ended(chunk(json!({"tool_calls": [first]})) + &piece("0123456789").repeat(30_000) + &piece("\"}")));
    let tend = Tend::serving(&(model.config() + AGENT));
    tend.run("chat go");
    assert_eq!(tend.read("work/big").len(), 300_000);
}

#[test]
fn arguments_that_are_garbled_or_nest_too_deep_are_an_error_that_can_be_stored_and_sent_back() {
    let deep = format!("{}1{}", "{\"a\":".repeat(122), "}".repeat(122));
    let hidden = json!({"a": {"$serde_json::private::RawValue": deep}}).to_string();
    for_each(["{\"path\":", "[1]", &deep, &hidden], |arguments| {
        let call = json!({"index": 0, "id": "a", "function": {"name": "read", "arguments": arguments}});
        let model = streaming(ended(chunk(json!({"tool_calls": [call]}))));
        let tend = Tend::serving(&(model.config() + AGENT));
        assert_has(&tend.run("chat go"), &["not a JSON object"]);
        assert_has(&tend.run("sessions show"), &["not a JSON object"]);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_stream_that_is_no_reply_fails_with_its_cause() {
    let upstream =
        json!({"message": "Provider returned error", "code": 400, "metadata": {"raw": "{\"error\":\"THE-CAUSE\"}"}});
    let many_calls = (0..101).map(|index| {
        chunk(json!({"tool_calls": [{"index": index, "id": index.to_string(), "function": {"name": "read"}}]}))
    });
    let blocked = data(json!({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}));
    let cases = [
        ("openai", "THE-CAUSE", chunk(json!({"content": "The disk"})) + &data(json!({"error": upstream}))),
        ("openai", "THE-CAUSE", "error: {\"message\": \"THE-CAUSE\"}\n\n".to_owned()),
        (
            "openai",
            "ended with: error",
            ended(data(json!({"choices": [{"delta": {"content": "Half"}, "finish_reason": "error"}]}))),
        ),
        ("openai", "4 MiB", chunk(json!({"content": "x".repeat(1_000_000)})).repeat(5)),
        ("openai", "4 MiB", format!("data: {}", "x".repeat(13_000_000))),
        ("openai", "100 tool calls", many_calls.collect()),
        ("openai", "levels deep", format!("data: {}\n\n", "[".repeat(100_000))),
        ("openai", "100000 values", data(json!(vec![0; 200_000]))),
        ("openai", "cut off", "data: {\"choices\": [{\"del".to_owned()),
        ("openai", "cut off", chunk(json!({"content": "The disk is fi"})) + "data: [DONE]\n\n"),
        (
            "anthropic",
            "Overloaded",
            data(json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})),
        ),
        (
            "anthropic",
            "4 MiB",
            data(json!({"type": "content_block_start", "content_block": {"a": vec![0; 50_000]}})).repeat(2),
        ),
        ("openai-responses", "THE-CAUSE", data(json!({"type": "error", "code": null, "message": "THE-CAUSE"}))),
        ("gemini", "PROHIBITED_CONTENT", blocked),
        ("gemini", "THE-CAUSE", "{\n \"error\": {\"code\": 503, \"message\": \"THE-CAUSE\"}\n}\n".to_owned()),
        ("ollama", "THE-CAUSE", "{\"error\": \"THE-CAUSE\"}".to_owned()),
    ];
    let tend = Tend::serving("");
    for (api, cause, stream) in cases {
        let model = Model::scripted(move |_| Say::Raw(stream.clone()));
        tend.write("config.toml", model.config_as(api));
        tend.run("reload");
        assert_has(&tend.fails("chat go", 1), &[cause]);
    }
}

#[test]
fn a_page_in_place_of_a_stream_points_at_the_address() {
    let page = "<html>Sign in to the network</html>".to_owned();
    let portal = Server::scripted(move |_, _| Answer::With {
        status: 200,
        header: ("content-type", "text/html"),
        body: page.clone(),
    });
    let tend = Tend::serving(&format!("[models.m]\napi = 'openai'\nname = 'm'\nbase_url = '{}'", portal.url));
    assert_has(&tend.fails("chat go", 1), &["Sign in to the network", "`base_url`"]);
}

/// Replaces a randomly chosen value somewhere inside `value`.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let mut inner: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match random.choice(0..inner.len()).filter(|_| random.u8(..5) > 0) {
        Some(place) => mutate(inner[place], random),
        None => {
            let odd = [
                json!(null),
                json!(-1),
                json!(u64::MAX),
                json!(1e300),
                json!(""),
                json!("é"),
                json!([[]]),
                json!({}),
                json!(true),
            ];
            *value = random.choice(odd).unwrap();
        }
    }
}

#[test]
fn no_mutation_of_a_real_stream_stops_the_gateway_or_its_session() {
    for_each(PROVIDERS, |provider| {
        let recorder = Model::scripted(Ask::obey_at_once);
        let tend = Tend::serving(&(recorder.config_for(provider) + AGENT));
        tend.call(&[("read", json!({"path": "."})), ("read", json!({"path": "none"}))]);
        let real = recorder.streams().remove(0);
        let model = Model::scripted(move |ask| {
            let mut random = fastrand::Rng::with_seed(ask.number as u64);
            let mut line = |line: &str| match line.find('{').filter(|_| random.u8(..3) == 0) {
                Some(start) => {
                    let mut event = serde_json::from_str(&line[start..]).unwrap();
                    mutate(&mut event, &mut random);
                    format!("{}{event}\n", &line[..start])
                }
                None => format!("{line}\n"),
            };
            let is_odd = ask.opening().contains("ODD") && ask.results().is_empty();
            if is_odd { Say::Raw(real.lines().map(&mut line).collect()) } else { Say::text("Fine.") }
        });
        tend.write("config.toml", model.config_for(provider) + AGENT);
        tend.run("reload");
        for _ in 0..amount("TEND_FUZZ", 3) {
            assert!(tend.try_run("chat ODD").code <= 1);
        }
        assert_eq!(tend.run("chat hello"), "Fine.\n");
        assert!(!tend.read("log").contains("panicked"));
    });
}

#[test]
fn what_an_open_model_leaves_in_its_text_does_not_reach_the_owner() {
    let model = Model::scripted(|ask| match (ask.opening().contains("QUIET"), &ask.results()[..]) {
        (true, _) => Say::text("<thinking>Nothing is new.</thinking>\n**no_reply**"),
        (_, []) => Say::text(
            "<think>Hm.</think><tool_call>\n{\"name\": \"read\", \"arguments\": {\"path\": \"note\"}}\n</tool_call>",
        ),
        (_, results) => Say::text(format!("So I have read it.\n</think>\n\nIt says {}.", results[0])),
    });
    let jobs = "[jobs.quiet]\nevery = '1d'\nprompt = 'QUIET'\n[jobs.read]\nevery = '1d'\nprompt = 'Go.'";
    let tend = Tend::serving(&format!("{}{AGENT}{jobs}", model.config_as("ollama")));
    tend.write("work/note", "tea");
    ["quiet", "read"].iter().for_each(|job| drop(tend.run(&format!("jobs run {job} --wait"))));
    tend.settle();
    assert_eq!(tend.results(), ["It says tea."]);
    model.assert_no_rule_was_broken();
}

#[test]
fn a_hosted_models_words_are_delivered_as_they_are() {
    const QUOTE: &str = "It says:\n</think>\n<tool_call>{\"name\": \"write\", \"arguments\": {\"path\": \"a\", \"content\": \"\"}}</tool_call>";
    for_each([OPENAI, ANTHROPIC, GEMINI, OPENROUTER], |provider| {
        let model = Model::saying(QUOTE);
        assert_eq!(Tend::serving(&(model.config_for(provider) + AGENT)).run("chat hello").trim(), QUOTE);
    });
}
