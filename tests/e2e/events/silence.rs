//! Tests jobs with `expect`: the alarm when calls stop, the addresses of Healthchecks, and Tend's own downtime.

use std::io::{Read, Write};

use crate::support::*;

const SILENT: &str = "has gone silent";
const RECOVERED: &str = "has recovered";

fn check(job: &str, expect: &str) -> String {
    hook(job) + &format!("expect = '{expect}'\n")
}

/// Sends a request, and returns the whole response.
fn send(endpoint: HttpEndpoint, request: &str, body: impl AsRef<[u8]>) -> String {
    let mut stream = endpoint.open(request, &[&format!("Content-Length: {}", body.as_ref().len())]).unwrap();
    stream.write_all(body.as_ref()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[track_caller]
fn ping(endpoint: HttpEndpoint, job: &str, suffix: &str, body: impl AsRef<[u8]>) {
    let response = send(endpoint, &format!("POST /hooks/{job}/{SECRET}{suffix}"), body);
    assert!(response.starts_with("HTTP/1.1 200 OK") && response.ends_with("\r\n\r\nOK"), "{response}");
}

fn calls(tend: &Tend, job: &str) -> Value {
    tend.get(&format!("jobs/{job}"))["calls"].clone()
}

#[test]
fn a_job_that_is_never_called_alerts_once_and_recovers_at_its_next_call() {
    let follower = "[jobs.page]\nafter = 'nas'\nafter_on = 'failure'\nrun = 'cat'";
    let (tend, endpoint) = HttpEndpoint::serving(&(check("nas", "1s") + follower));
    assert_has(text(&tend.await_run("page", "succeeded")["output"]), &["no call has come yet"]);
    assert_has(&only(tend.notices()), &["Job \"nas\" has gone silent", "expected every 1s"]);
    assert_has(&tend.try_run("status").stdout, &["Job \"nas\" has gone silent"]);
    assert_has(&tend.run("why nas"), &["No call has come yet", "records a silence"]);
    assert_has(&tend.run("jobs list"), &["expect 1s", "silent", "waits for calls"]);
    assert_has(&tend.fails("jobs run nas", 2), &["has nothing to run"]);

    tend.write("config.toml", endpoint.config() + &check("nas", "1d") + follower);
    tend.run("reload");
    let bearer = format!("Authorization: Bearer {SECRET}");
    (0..2).for_each(|_| assert_eq!(endpoint.ask("GET /hooks/nas", &[&bearer], "").unwrap().0, 202));
    assert_eq!(run_outcomes(&tend.runs("nas")), ["failed silence", "succeeded", "succeeded"]);
    assert_eq!((tend.notices().len(), tend.notices_with(RECOVERED).len()), (2, 1));
    assert!(!tend.run("status").contains(SILENT));
    assert_has(&tend.run("why nas"), &["The last call came", "The next call is due", "reported success"]);
    assert_has(&tend.run("jobs show nas"), &["last call", "next call", "alert at"]);
    assert_has(&tend.run("jobs export"), &["expect = \"1d\""]);
}

#[test]
fn the_requests_of_healthchecks_clients_are_answered_with_ok_and_deliver_nothing() {
    let awkward = "[jobs.\"größe\"]\nhook = { secret = 'a/b+c d%?=' }\nexpect = '1d'";
    let (tend, endpoint) = HttpEndpoint::serving(&(check("nas", "1d") + awkward));
    for method in ["GET", "HEAD", "POST", "PUT"] {
        let response = send(endpoint, &format!("{method} /hooks/nas/{SECRET}"), "");
        assert_has(&response, &["HTTP/1.1 200 OK", "ping-body-limit: 100000"]);
    }
    for suffix in ["/", "/0", "/0/", "//0", "?create=1", "/0?rid=728b3763-ea80-4113-9fc0-f49b3adf226a"] {
        ping(endpoint, "nas", suffix, b"a\xff\0b");
    }
    for secret in ["a%2Fb%2Bc%20d%25%3F%3D", "a/b+c%20d%25%3F=/0"] {
        assert_has(&send(endpoint, &format!("GET /hooks/gr%C3%B6%C3%9Fe/{secret}"), ""), &["200 OK"]);
    }
    let runs = tend.runs("nas");
    assert_eq!(
        (run_outcomes(&runs), &runs[9]["output"]),
        (vec!["succeeded".to_owned(); 10], &json!("a\u{fffd}\u{fffd}b"))
    );
    assert_eq!((tend.items("outbox").len(), &tend.get("jobs/nas")["backlog"]), (0, &json!(0)));
}

#[test]
fn a_failure_alerts_with_the_end_of_its_body_and_a_start_or_a_log_is_no_end() {
    let followers =
        "[jobs.good]\nafter = 'nas'\nrun = 'cat'\n[jobs.bad]\nafter = 'nas'\nafter_on = 'failure'\nsay = 'Bad.'";
    let (tend, endpoint) = HttpEndpoint::serving(&(check("nas", "1d") + followers));
    ping(endpoint, "nas", "/start", "");
    ping(endpoint, "nas", "/log", "Halfway.");
    let started = calls(&tend, "nas");
    assert_eq!(millis(&started["alert_at"]) - millis(&started["started_at"]), 3_600_000);
    assert!(started["last_call_at"].is_null() && tend.runs("good").is_empty());

    ping(endpoint, "nas", "/3", "x".repeat(3_000_000) + "\nThe disk is full.");
    assert_has(&only(tend.notices()), &["Job \"nas\" failed", "exit status 3", "The disk is full."]);
    let failed = tend.await_run("nas", "failed");
    assert_eq!((&failed["started_at"], text(&failed["output"]).chars().count()), (&started["started_at"], 100_001));
    assert_has(&tend.try_run("status").stdout, &["Job \"nas\" is failing"]);
    ping(endpoint, "nas", "/fail", "");
    ping(endpoint, "nas", "", "Done.");
    tend.settle();
    assert_has(&tend.notices()[1], &[RECOVERED, "1 more time"]);
    assert_eq!(run_outcomes(&tend.runs("nas")), ["skipped logged", "failed reported", "failed reported", "succeeded"]);
    assert_eq!((each(&tend.runs("good"), "output"), tend.runs("bad").len()), (vec!["Done."], 2));
}

#[test]
fn a_start_with_no_end_alerts_after_the_grace_even_in_a_pause_and_where_alert_says() {
    let jobs = check("nas", "1d") + "grace = '1s'" + &check("quiet", "1s") + "alert = false";
    let (tend, endpoint) = HttpEndpoint::serving(&jobs);
    tend.run("pause");
    ping(endpoint, "nas", "/start", "");
    tend.await_run("nas", "failed");
    tend.await_run("quiet", "failed");
    assert_has(&only(tend.notices()), &["Job \"nas\"", "reported a start, and then no end"]);
    assert_has(&tend.try_run("status").stdout, &["Job \"quiet\" has gone silent"]);
}

#[test]
fn a_payload_runs_for_each_call_that_reports_success_and_its_failure_is_no_silence() {
    let (tend, endpoint) = HttpEndpoint::serving(&(check("nas", "1d") + "run = 'grep good'"));
    for (suffix, body) in [("/start", "good 1"), ("/fail", "good 2"), ("", "good 3"), ("/0", "bad")] {
        ping(endpoint, "nas", suffix, body);
    }
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("nas")), ["failed reported", "succeeded", "failed exit_status"]);
    assert_eq!((tend.results(), tend.notices_with(RECOVERED).len()), (vec!["good 3\n".to_owned()], 1));
    assert_eq!(calls(&tend, "nas")["is_silent"], false);
}

#[test]
fn downtime_raises_no_alarm_and_the_wait_begins_anew_at_its_end() {
    let endpoint = HttpEndpoint::default();
    let jobs = check("daily", "1d") + &check("nightly", "0 2 * * *") + "timezone = 'Europe/Berlin'\ngrace = '1s'";
    let mut tend = Tend::serving_at(NEW_YEAR, &(endpoint.config() + &jobs));
    let due = |tend: &Tend, job| text(&calls(tend, job)["due_at"])[..13].to_owned();
    assert_eq!([due(&tend, "daily"), due(&tend, "nightly")], ["2027-01-02T00", "2027-01-01T01"]);
    tend.come_back_at("2027-01-03T12:00:00Z");
    assert_eq!([due(&tend, "daily"), due(&tend, "nightly")], ["2027-01-04T12", "2027-01-04T01"]);
    tend.jump_to("2027-01-06T15:00:00Z");
    until(|| [due(&tend, "daily"), due(&tend, "nightly")] == ["2027-01-07T15", "2027-01-07T01"]);
    tend.kill();
    tend.set_clock("2027-01-08T00:00:00Z", 0);
    tend.start();
    assert_eq!((tend.runs("daily").len(), tend.runs("nightly").len()), (0, 0));

    tend.set_clock("2027-01-08T00:00:00Z", 3600);
    tend.run("reload");
    tend.await_run("nightly", "failed");
    assert_has(&tend.notices_with(SILENT)[0], &["\"nightly\"", "`0 2 * * *` in Europe/Berlin"]);
}

#[test]
fn a_crash_at_the_alarm_or_at_the_call_leaves_one_alarm_and_one_recovery() {
    for_each(["before", "after"], |when| {
        let endpoint = HttpEndpoint::default();
        let mut tend = Tend::new(&(endpoint.config() + &check("nas", "1s")));
        tend.try_start(&[("TEND_TEST_CRASH", &format!("{when} check_calls 1"))]);
        tend.crash();
        tend.start_with(&[("TEND_TEST_CRASH", &format!("{when} record_call 1"))]);
        tend.await_run("nas", "failed");
        tend.write("config.toml", endpoint.config() + &check("nas", "1d"));
        tend.run("reload");
        assert_eq!(endpoint.try_call("nas", "once", ""), None);
        tend.crash();
        tend.start();
        endpoint.call("nas", "once", "");
        assert_eq!(run_outcomes(&tend.runs("nas")), ["failed silence", "succeeded"]);
        assert_eq!([SILENT, RECOVERED].map(|piece| tend.notices_with(piece).len()), [1, 1]);
    });
}

#[test]
fn a_disabled_job_raises_no_alarm_and_waits_anew_once_it_is_enabled() {
    let endpoint = HttpEndpoint::default();
    let mut tend = Tend::serving_at(NEW_YEAR, &(endpoint.config() + &check("nas", "1d")));
    ping(endpoint, "nas", "/fail", "");
    let before = calls(&tend, "nas");
    tend.write("config.toml", endpoint.config() + &check("nas", "1d") + "alert = false");
    tend.run("reload");
    assert_eq!(calls(&tend, "nas"), before);
    tend.run("jobs disable nas");
    assert_has(&send(endpoint, &format!("GET /hooks/nas/{SECRET}"), ""), &["409"]);
    assert!(calls(&tend, "nas")["alert_at"].is_null());
    tend.come_back_at("2027-01-09T00:00:00Z");
    tend.run("jobs enable nas");
    assert_has(text(&calls(&tend, "nas")["alert_at"]), &["2027-01-10T01"]);
    assert!(tend.runs("nas").len() == 1 && !tend.run("status").contains("is failing"));
}

#[test]
fn the_secret_in_an_address_is_never_logged_stored_or_echoed_and_a_refusal_is_logged_once() {
    const PRIVATE: &str = "private-secret-in-a-file";
    let endpoint = HttpEndpoint::default();
    let mut tend = Tend::new(&(endpoint.config() + &hook("plain") + "say = 'Hi.'"));
    tend.start_with(&[("TEND_LOG", "trace")]);
    tend.write("secret", PRIVATE);
    tend.run("jobs add nas --hook secret --expect 1d --grace 5m");
    for (request, status) in [
        (format!("GET /hooks/nas/{PRIVATE}-wrong"), 401),
        (format!("GET /hooks/nas/{PRIVATE}-wrong/start"), 401),
        (format!("GET /hooks/nas/{PRIVATE}/finish"), 400),
        (format!("GET /hooks/nas/{PRIVATE}/256"), 400),
        (format!("GET /hooks/nas/{PRIVATE}%ff"), 401),
        (format!("DELETE /hooks/nas/{PRIVATE}"), 404),
        (format!("GET /hooks/nsa/{PRIVATE}"), 404),
        (format!("GET /hooks/{PRIVATE}/nas"), 404),
        (format!("GET /tend/hooks/nas/{PRIVATE}"), 401),
        (format!("GET /hooks/{PRIVATE}"), 404),
        (format!("GET /nas/{PRIVATE}"), 401),
        (format!("GET /hooks/plain/{SECRET}"), 401),
        ("GET /hooks/nas".to_owned(), 401),
        (format!("POST /hooks/nas/{PRIVATE}/fail"), 200),
    ] {
        let response = send(endpoint, &request, format!("+ curl {request}"));
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")) && !response.contains(PRIVATE), "{response}");
    }
    assert_has(text(&only(tend.runs("nas"))["output"]), &["/hooks/nas/[secret]/fail"]);
    assert!(tend.runs("plain").is_empty());
    tend.stop();
    assert!(["state/tend.db", "state/tend.db-wal", "log"].iter().all(|file| !tend.read(file).contains(PRIVATE)));
    assert_eq!(
        tend.read("log").matches("WARN a call to job \"nas\" was refused: the secret in the address").count(),
        1
    );
}

#[test]
fn a_bad_expectation_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("expect = 'daily'", "or give a cron expression"),
        ("expect = '0 25 * * *'", "hour"),
        ("expect = '1d'\nto = 'owner'", "`alert` says where notices go"),
        ("say = 'Hi.'\ngrace = '1h'", "`grace` applies only with `expect`"),
    ] {
        assert_has(&Tend::new(&(hook("a") + keys)).fails("config check", 78), &["line", cause]);
    }
}

#[test]
fn a_call_whose_body_stalls_still_counts_and_logs_shows_what_came() {
    let (tend, endpoint) = HttpEndpoint::serving(&check("nas", "1d"));
    let mut stream = endpoint.open(&format!("POST /hooks/nas/{SECRET}/1"), &["Content-Length: 1000"]).unwrap();
    stream.write_all(b"disk full\nand th").unwrap();
    tend.await_run("nas", "failed");
    assert_eq!(tend.run("jobs logs nas").trim_end(), "disk full\n[the body did not arrive within 10s]");
    ping(endpoint, "nas", "/log", "one\ntwo\n");
    assert_eq!(tend.json("jobs show nas")["last_status"], "failed");
    assert_eq!(tend.run(&format!("tasks logs {} --tail 1", id(&tend.runs("nas")[1]))).trim_end(), "two");
}
