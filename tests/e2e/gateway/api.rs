//! Tests the control socket from a client program's point of view.

use std::io::{BufRead, BufReader};

use crate::support::*;

#[test]
fn every_route_needs_the_token() {
    let tend = Tend::serving("");
    for request in ["GET /api/v1/status", "POST /api/v1/stop", "GET /api/v1/events", "GET /nowhere"] {
        for token in ["", "wrong"] {
            let (status, problem) = tend.ask_with(request, token, "");
            assert_eq!((status, &problem["code"]), (401, &json!("unauthorized")), "{request}");
        }
    }
    assert_eq!(tend.ask("GET /api/v1/status", "").1["state"], "ready");
}

#[test]
fn a_bad_request_gets_a_code_and_the_place_and_changes_nothing() {
    let tend = Tend::serving("");
    let huge = json!({"text": "x".repeat(3 << 20)}).to_string();
    for (request, body, status, code, place) in [
        ("POST /api/v1/jobs", "{", 400, "invalid_input", "not JSON"),
        (
            "POST /api/v1/jobs",
            r#"{"name": "a", "evry": "1h", "say": "hi"}"#,
            400,
            "invalid_input",
            "did you mean \"every\"",
        ),
        ("POST /api/v1/jobs", r#"{"name": "a", "every": 5, "say": "hi"}"#, 400, "invalid_input", "every"),
        ("POST /api/v1/outbox", &huge, 413, "too_large", "2 MiB"),
        ("GET /api/v1/tasks?status=dnoe", "", 400, "invalid_input", "status"),
        ("GET /api/v1/tasks?cursor=x", "", 400, "invalid_input", "cursor"),
        ("GET /api/v1/tasks/run_0", "", 404, "not_found", "run_0"),
        ("PUT /api/v1/jobs", "", 404, "not_found", "PUT"),
    ] {
        let (got, problem) = tend.ask(request, body);
        assert_eq!((got, text(&problem["code"])), (status, code), "{request}");
        assert_has(text(&problem["message"]), &[place]);
    }
    assert_eq!((tend.list("jobs list").len(), tend.list("outbox list").len()), (0, 0));
}

#[test]
fn pages_cover_a_list_once() {
    let tend = Tend::serving("");
    (0..5).for_each(|n| drop(tend.ask("POST /api/v1/outbox", &json!({"text": n.to_string()}).to_string())));
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(query) = cursor {
        let (_, page) = tend.ask(&format!("GET /api/v1/inbox?limit=2{query}"), "");
        pages.push(each(page["items"].as_array().unwrap(), "text").concat());
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!(pages, ["43", "21", "0"]);
}

#[test]
fn the_event_stream_follows_a_run_to_its_delivery() {
    let tend = Tend::serving("[jobs.hello]\nevery = '1h'\nsay = 'hello'");
    let stream = tend.open("GET /api/v1/events", &tend.read("state/control.token"), "");
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.find(|line| line.contains("listening"));
    tend.run("jobs run hello");
    let changes = lines.filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
    assert_eq!(each(&changes.take(4).collect::<Vec<_>>(), "status"), ["queued", "running", "succeeded", "delivered"]);
}
