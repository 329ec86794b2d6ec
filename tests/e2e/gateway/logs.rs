//! Tests the gateway's log: the fields of its spans, its priorities in the journal, and its JSON format.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::*;

const FAILING_JOB: &str = "[jobs.sync]\nat = '0s'\nrun = 'false'\n";
/// A job whose result imitates a priority and a JSON record. The log quotes it when it reaches the inbox.
const IMITATING_JOB: &str = r#"
[jobs.quote]
at = '0s'
say = "first\n<3>second\r<3>third\n\"}\n{\"level\":\"error\"}"
"#;

/// Waits for the first line of stderr that contains `piece`.
#[track_caller]
fn await_line(tend: &Tend, piece: &str) -> String {
    until_some(|| tend.lines("log").into_iter().find(|line| line.contains(piece)))
}

#[track_caller]
fn await_record(tend: &Tend, piece: &str) -> Value {
    serde_json::from_str(&await_line(tend, piece)).unwrap()
}

/// Returns the value that systemd would give `JOURNAL_STREAM` if this new file were the journal.
fn journal_stream(tend: &Tend, file: &str) -> String {
    tend.write(file, "");
    let metadata = fs::metadata(tend.path(file)).unwrap();
    format!("{}:{}", metadata.dev(), metadata.ino())
}

#[test]
fn a_line_inside_a_run_names_the_run_even_if_only_warnings_are_logged() {
    let mut tend = Tend::new(FAILING_JOB);
    tend.spawn(&[("TEND_LOG", "warn")]);
    let line = await_line(&tend, "failed");
    let run = tend.await_run("sync", "failed");
    let expected = format!("sync ({0}) failed: exit status 1 [run={0} job=sync attempt=1 origin=schedule]", id(&run));
    assert!(line.ends_with(&format!("Z  WARN {expected}")), "{line}");

    let kept = until_some(|| tend.list("logs").into_iter().find(|line| line["text"] == expected));
    assert_eq!(kept, json!({"at": kept["at"], "level": "warn", "text": expected}));
}

#[test]
fn the_lines_about_a_lost_run_and_a_result_in_the_inbox_name_the_job() {
    let mut tend = Tend::serving(&format!("[jobs.slow]\nat = '0s'\nrun = 'echo >started; {UNTIL_GO}'"));
    tend.first_line("started");
    tend.kill();
    tend.start();
    let fields = format!("run={} job=slow", id(&tend.await_run("slow", "lost")));
    assert_has(&await_line(&tend, "was interrupted"), &[&fields]);

    tend.run("jobs add hello --at 0s --say hi");
    assert_has(&await_line(&tend, "delivered to the inbox, from hello"), &["route=inbox", "job=hello"]);
}

#[test]
fn a_line_inside_a_send_names_the_message_and_its_channel() {
    let receiver = Server::scripted(|_, _| Answer::Status(200));
    let tend = Tend::serving(&receiver.channel("ops"));
    let message = tend.json("send --to ops hello");
    assert_has(
        &await_line(&tend, "delivered to ops"),
        &[&format!("[message_id={} channel=ops route=ops", id(&message))],
    );
}

#[test]
fn a_request_is_logged_at_debug_level_without_its_query_headers_or_body() {
    let endpoint = HttpEndpoint::default();
    let mut tend = Tend::new(&(endpoint.config() + &hook("deploy") + "run = 'true'"));
    tend.start();
    tend.run("status");
    tend.stop();
    assert!(!tend.read("log").contains("request finished"));

    tend.start_with(&[("TEND_LOG", "debug")]);
    let (token, bearer) = (tend.read("state/control.token"), format!("Authorization: Bearer {SECRET}"));
    for (request, status, path) in [
        ("POST /hooks/deploy?key=private-query".to_owned(), 202, "/hooks/deploy"),
        ("POST /hooks/deploy/private-path".to_owned(), 401, "/hooks/deploy/…"),
        (format!("POST /hooks/{SECRET}"), 404, "/hooks/…"),
        ("POST /deploy/private-path".to_owned(), 401, "unknown"),
        (format!("POST /api/v1/jobs/{}/run", token.trim()), 401, "\"/api/v1/jobs/[secret]/run\""),
    ] {
        assert_eq!(endpoint.ask(&request, &[&bearer, "X-Note: private-header"], "private-body").unwrap().0, status);
        await_line(&tend, &format!("DEBUG request finished [method=POST path={path} status={status} duration_ms="));
    }
    let log = tend.read("log") + &tend.run("logs");
    assert!([SECRET, token.trim(), "private-"].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn in_the_journal_every_line_has_the_priority_of_its_record_and_no_time() {
    let mut tend = Tend::new(&format!("{FAILING_JOB}{IMITATING_JOB}"));
    let stream = journal_stream(&tend, "log");
    tend.start_with(&[("JOURNAL_STREAM", &stream), ("TEND_LOG", "debug"), ("TEND_TEST_PANIC", "panic")]);
    tend.settle();
    tend.write("panic", "in request");
    assert_eq!(tend.ask("POST /api/v1/outbox", "").0, 500);
    tend.write("panic", "");
    for (piece, start) in [
        ("panicked", "<3>ERROR Tend panicked"),
        (") failed: ", "<4>WARN sync"),
        ("is ready", "<6>INFO tend"),
        ("request finished", "<7>DEBUG request"),
        ("second", "<6>    <3>second\u{fffd}<3>third"),
    ] {
        let line = await_line(&tend, piece);
        assert!(line.starts_with(start), "{line}");
    }
    assert_has(&await_line(&tend, "panicked"), &["[method=POST path=/api/v1/outbox]"]);
    for line in tend.lines("log") {
        assert!(["<3>", "<4>", "<6>", "<7>"].iter().any(|priority| line.starts_with(priority)), "{line}");
    }
}

#[test]
fn a_stderr_that_is_not_the_journal_gets_times_and_no_priorities() {
    let mut tend = Tend::new("");
    let stream = journal_stream(&tend, "elsewhere");
    tend.start_with(&[("JOURNAL_STREAM", &stream)]);
    let line = await_line(&tend, "is ready");
    assert!(line.starts_with("20") && line.contains("Z  INFO tend"), "{line}");
}

#[test]
fn the_json_format_gives_one_object_a_line_and_can_be_set_in_the_env_file() {
    let mut tend = Tend::new(&format!("{FAILING_JOB}{IMITATING_JOB}"));
    tend.write("env", "TEND_LOG_FORMAT=json\n");
    tend.start();
    let run = tend.await_run("sync", "failed");
    let record = await_record(&tend, ") failed: ");
    assert!(millis(&record["time"]) >= millis(&run["created_at"]));
    let expected = json!({
        "time": record["time"],
        "level": "warn",
        "message": format!("sync ({}) failed: exit status 1", id(&run)),
        "fields": {"status": "failed", "error": "exit status 1"},
        "span": {"run": id(&run), "job": "sync", "attempt": 1, "origin": "schedule"},
    });
    assert_eq!(record, expected);
    assert_has(text(&await_record(&tend, "second")["message"]), &["\n\"}\n{\"level\":\"error\"}"]);
    until(|| tend.run("logs").contains("warn sync (run_"));

    tend.stop();
    for line in tend.lines("log") {
        let record: Value = serde_json::from_str(&line).unwrap();
        assert!(record["time"].is_string() && record["level"] != "error", "{line}");
    }
}

#[test]
fn a_failed_start_is_an_error_record_in_the_journal() {
    let mut tend = Tend::new("no_such_key = 1");
    let stream = journal_stream(&tend, "log");
    assert!(!tend.try_start(&[("JOURNAL_STREAM", &stream), ("TEND_LOG_FORMAT", "json")]));
    let record: Value = serde_json::from_str(tend.first_line("log").strip_prefix("<3>").unwrap()).unwrap();
    assert_has(text(&record["message"]), &["no_such_key"]);
}

#[test]
fn an_unknown_format_keeps_the_gateway_from_starting() {
    let mut tend = Tend::new("");
    assert!(!tend.try_start(&[("TEND_LOG_FORMAT", "xml")]));
    assert!(!tend.exit().success());
    assert_has(&tend.read("log"), &["TEND_LOG_FORMAT takes text or json"]);
}
