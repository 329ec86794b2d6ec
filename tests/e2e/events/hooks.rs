//! Tests calls to a hook: authentication, the requests that are rejected, and the response to a repeated call.

use std::{io::Write, net::TcpStream};

use rustix::process::Signal;

use crate::support::*;

const MIB: usize = 1024 * 1024;

#[test]
fn one_delivery_id_runs_once_for_each_hook_across_a_restart_and_for_seven_days() {
    let endpoint = HttpEndpoint::default();
    let jobs = ["a", "b"].map(|job| hook(job) + "run = 'echo $TEND_JOB $(cat) >> effects'");
    let mut tend = Tend::serving_at(NEW_YEAR, &(endpoint.config() + &jobs.concat()));
    let deliver = |job: &str, header: &str| {
        let headers = [format!("Authorization: Bearer {SECRET}"), format!("{header}: 7")];
        endpoint.ask(&format!("POST /hooks/{job}"), &[&headers[0], &headers[1]], header).unwrap()
    };
    let (status, first) = deliver("a", "X-GitHub-Delivery");
    assert_eq!((status, &first["repeat"]), (202, &json!(false)));
    tend.settle();
    assert_ne!(deliver("b", "X-GitHub-Delivery").1["id"], first["id"]);
    tend.settle();
    tend.come_back_at("2027-01-07T23:00:00Z");
    for header in ["X-GitHub-Delivery", "Idempotency-Key", "webhook-id"] {
        assert_eq!(deliver("a", header), (202, json!({"id": first["id"], "repeat": true})));
    }
    assert_eq!(tend.lines("effects"), ["a X-GitHub-Delivery", "b X-GitHub-Delivery"]);
    assert_eq!(only(tend.runs("a"))["origin"], "hook");
    assert_has(&tend.run("why a"), &["waits for a POST to /hooks/a", "fired by a call to the hook of job a"]);
    tend.come_back_at("2027-01-08T01:00:00Z");
    until(|| deliver("a", "webhook-id").1["repeat"] == false);
}

#[test]
fn the_ping_with_which_github_tries_a_new_hook_is_recorded_and_runs_nothing() {
    let (tend, endpoint) = HttpEndpoint::serving(&(hook("deploy") + "run = 'cat'"));
    for event in ["ping", "push"] {
        let headers = [format!("Authorization: Bearer {SECRET}"), format!("X-GitHub-Event: {event}")];
        assert_eq!(endpoint.ask("POST /hooks/deploy", &[&headers[0], &headers[1]], event).unwrap().0, 202);
    }
    tend.settle();
    assert_eq!(tend.results(), ["push"]);
    assert_has(&tend.run("jobs runs deploy"), &["skipped (ping)"]);
}

#[test]
fn a_secret_opens_its_own_hook_and_nothing_else_and_is_never_stored() {
    let other =
        "\n[jobs.other]\nhook = { secret = 'another-secret' }\nsay = 'No.'\n[jobs.timed]\nevery = '1h'\nsay = 'No.'";
    let (mut tend, endpoint) = HttpEndpoint::serving(&(hook("a") + "run = 'cat'" + other));
    let [secret, token] =
        [SECRET, &tend.read("state/control.token")].map(|given| format!("Authorization: Bearer {given}"));
    for (request, headers, status) in [
        ("GET /api/v1/status", &[secret.as_str()][..], 401),
        ("POST /api/v1/jobs/a/run", &[&secret], 401),
        ("GET /api/v1/status", &[&token], 200),
        ("POST /hooks/other", &[&secret], 401),
        ("POST /hooks/a", &[&token], 401),
        ("POST /hooks/a", &["Authorization: Bearer "], 401),
        ("POST /hooks/a", &[], 401),
        ("GET /hooks/a", &[&secret], 404),
        ("POST /hooks/timed", &[&secret], 404),
        ("POST /hooks/othr", &[&secret], 404),
        ("POST /hooks/a", &[&secret, &format!("Idempotency-Key: {}", "k".repeat(256))], 400),
        ("GET /healthz", &[], 200),
        ("GET /readyz", &[], 200),
    ] {
        let (got, answer) = endpoint.ask(request, headers, "").unwrap();
        assert_eq!(got, status, "{request} {headers:?}: {answer}");
        assert!(status == 200 || !answer.to_string().contains("other"), "{answer}");
    }
    assert_eq!(tend.list("tasks list --all").len(), 0);
    endpoint.call("a", "", format!("I know {SECRET}."));
    tend.settle();
    assert_eq!(tend.results(), ["I know [secret]."]);
    tend.stop();
    assert!(["state/tend.db", "state/tend.db-wal", "log"].iter().all(|file| !tend.read(file).contains(SECRET)));
}

#[test]
fn a_bad_trigger_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("hook = { secret = '' }", "the secret is empty"),
        ("hook = { secret = '  ' }", "the secret is empty"),
        ("hook = { secret = { env = 'UNSET' } }", "UNSET is not set"),
        ("hook = { secret = 'whsec_!' }", "base64"),
        ("hook = {}", "secret"),
        ("hook = true", "a table such as"),
        ("stream = ' '", "`stream` is empty"),
        ("stream = 'cat'\nmatch = '('", "no regular expression"),
        ("stream = 'cat'\nmissed = 'all'", "`missed` applies only with"),
        ("stream = 'cat'\noverlap = 'skip'", "`overlap` applies only with"),
        ("on_exit = 'true'\nmin_gap = '1s'", "`min_gap` applies only with `stream`"),
        ("every = '1h'\nstream = 'cat'", "both `every` and `stream`"),
        ("gmail = { account = 'me', topic = 't', subscription = 's' }", "the mailbox's address"),
        ("gmail = { account = 'a@b', topic = 't', subscription = 's' }", "projects/PROJECT/topics/NAME"),
    ] {
        assert_has(&Tend::new(&format!("[jobs.a]\nsay = 'Hi.'\n{keys}")).fails("config check", 78), &["line", cause]);
    }
    assert_has(&Tend::new("[gateway]\nlisten = 7433").fails("config check", 78), &["line 2", "127.0.0.1:7433"]);
}

#[test]
fn the_examples_that_github_and_standard_webhooks_publish_are_taken_and_any_change_is_refused() {
    let (endpoint, at_their_time) = (HttpEndpoint::default(), instant(1_614_265_330_000));
    let jobs = "[jobs.github]\nhook = { secret = \"It's a Secret to Everybody\" }\nrun = 'cat'\n\
                [jobs.standard]\nhook = { secret = 'whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw' }\nrun = 'cat'";
    let tend = Tend::serving_at(&at_their_time, &(endpoint.config() + jobs));
    let github = ["X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"];
    let standard = [
        "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp: 1614265330",
        "webhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    ];
    let ask =
        |job: &str, headers: &[&str], body: &str| endpoint.ask(&format!("POST /hooks/{job}"), headers, body).unwrap();
    let bodies = ["Hello, World!", r#"{"test": 2432232314}"#];
    for (job, other, headers, body) in
        [("github", "standard", &github[..], bodies[0]), ("standard", "github", &standard, bodies[1])]
    {
        assert_eq!(ask(job, headers, &format!("{body} ")).0, 401);
        assert_eq!(ask(other, headers, body).0, 401);
        assert_eq!(ask(job, headers, body).0, 202);
        tend.settle();
    }
    assert_eq!(ask("standard", &[&standard[..], &["Idempotency-Key: new"]].concat(), bodies[1]).1["repeat"], true);
    assert_eq!(ask("standard", &standard[1..], bodies[1]).0, 401);
    for seconds in [301, -400] {
        tend.jump_to(&instant((1_614_265_330 + seconds) * 1000));
        let (status, problem) = ask("standard", &standard, bodies[1]);
        assert_eq!(status, 401);
        assert_has(text(&problem["message"]), &["webhook-timestamp", "300 seconds"]);
    }
    assert_eq!(tend.results(), bodies);
}

#[test]
fn the_webhook_channel_feeds_a_hook_but_no_job_feeds_itself() {
    let endpoint = HttpEndpoint::default();
    let channel = |job| {
        format!(
            "\n[channels.to-{job}]\nkind = 'webhook'\nurl = 'http://{}/hooks/{job}'\nsecret = '{SECRET}'",
            endpoint.0
        )
    };
    let jobs = hook("a") + "run = 'cat'\nto = 'to-b'" + &hook("b") + "say = 'Round.'\nto = 'to-a'";
    let tend = Tend::serving(&(endpoint.config() + &channel("a") + &channel("b") + &jobs));
    let sent = tend.send_until("--to to-a 'Grüße.'", "delivered");
    tend.await_run("a", "skipped");
    tend.settle();
    let body: Value = serde_json::from_str(text(&tend.runs("a")[0]["output"])).unwrap();
    assert_eq!((&body["text"], &body["id"]), (&json!("Grüße."), &sent["id"]));
    assert_eq!(
        [run_outcomes(&tend.runs("a")), run_outcomes(&tend.runs("b"))].concat(),
        ["succeeded", "skipped echo", "succeeded"]
    );
    assert_has(&only(tend.notices()), &["its own run had brought about"]);
}

#[test]
fn a_body_reaches_a_command_only_on_stdin_and_binary_is_marked() {
    let (tend, endpoint) = HttpEndpoint::serving(&(hook("a") + "run = 'cat; env > env'"));
    let large = "x".repeat(MIB);
    for body in ["$(touch made); `touch made`".as_bytes(), b"a\xff\0b", large.as_bytes()] {
        endpoint.call("a", "", body);
    }
    tend.settle();
    assert_eq!(each(&tend.runs("a"), "output"), ["$(touch made); `touch made`", "a\u{fffd}\u{fffd}b", &large]);
    assert!(!tend.path("made").exists() && !tend.read("env").contains("xxx"));
}

#[test]
fn large_slow_and_many_callers_are_refused_in_flat_memory_while_timed_jobs_go_on() {
    let (tend, endpoint) =
        HttpEndpoint::serving(&(hook("a") + "say = 'In.'\n[jobs.tick]\nevery = '1s'\nsay = 'Tick.'\nto = 'none'"));
    let (bearer, signed) = (format!("Authorization: Bearer {SECRET}"), "X-Hub-Signature-256: sha256=00");
    let open = |headers: &[&str]| endpoint.open("POST /hooks/a", headers).unwrap();
    let code = |stream| {
        HttpEndpoint::answer(stream).map(|(status, problem)| format!("{status} {}", text(&problem["code"]))).unwrap()
    };
    let (silent, slow) = (TcpStream::connect(endpoint.0).unwrap(), open(&[&bearer, "Content-Length: 10"]));
    assert_eq!(code(open(&[&bearer, "Content-Length: 99999999999"])), "413 too_large");
    assert_eq!(code(open(&["Content-Length: 1000"])), "401 unauthorized");
    assert_eq!(endpoint.try_call("a", "", vec![b'x'; 8 * MIB]).unwrap().0, 413);
    let mut endless = open(&[&bearer, "Transfer-Encoding: chunked"]);
    (0..300).for_each(|_| write!(endless, "1000\r\n{}\r\n", "x".repeat(4096)).unwrap());
    assert_eq!(code(endless), "413 too_large");

    let growth = memory_growth_mib(tend.pid(), || {
        for_each(0..100, |_| {
            let mut stream = open(&[signed, &format!("Content-Length: {MIB}")]);
            stream.write_all(&vec![b'x'; MIB - 1]).ok();
            assert!(HttpEndpoint::answer(stream).is_none_or(|(status, _)| status == 408));
        })
    });
    assert!(growth < 50, "{growth} MiB");
    assert_eq!((code(slow).as_str(), HttpEndpoint::answer(silent)), ("408 too_slow", None));
    endpoint.call("a", "", vec![b'x'; MIB]);
    assert_eq!(tend.runs("a").len(), 1);
    let ticks = tend.runs("tick");
    assert_accounted(&ticks, 1000);
    assert!(ticks.len() > 2 && ticks.iter().all(|tick| tick["reason"] != "missed"), "{ticks:#?}");
}

#[test]
fn a_drain_and_safe_mode_refuse_calls_and_say_so() {
    let jobs = hook("a") + &format!("run = 'echo >> started; {UNTIL_GO}'");
    let (mut tend, endpoint) = HttpEndpoint::serving(&format!("crash_loop = {{ boots = 1 }}{jobs}"));
    let ids = [endpoint.call("a", "", ""), endpoint.call("a", "", "")];
    tend.first_line("started");
    tend.signal(Signal::TERM);
    until(|| endpoint.status_of("/readyz") == 503);
    assert_eq!((endpoint.refusal("a").as_str(), endpoint.status_of("/healthz")), ("503 draining", 200));
    tend.write("go", "");
    tend.exit();
    assert_eq!(tend.lines("started").len(), 1);
    tend.start();
    tend.settle();
    assert_eq!((each(&tend.runs("a"), "id"), tend.lines("started").len()), (vec![ids[0].as_str(), &ids[1]], 2));
    tend.kill();
    tend.start();
    assert_eq!((endpoint.refusal("a").as_str(), endpoint.status_of("/readyz")), ("503 safe_mode", 503));
    assert_has(&tend.run("why a"), &["safe mode", "tend resume"]);
    tend.run("resume");
    assert_eq!((endpoint.refusal("a").as_str(), endpoint.status_of("/readyz")), ("202 ", 200));
}

#[test]
fn a_reload_changes_the_secret_at_once_and_names_a_change_of_address() {
    let (tend, endpoint) = HttpEndpoint::serving(&(hook("a") + "say = 'Hi.'"));
    assert_eq!(tend.json("status")["listen"], endpoint.0.to_string());
    assert_has(&Tend::new(&endpoint.config()).fails("serve", 1), &["cannot listen on", "`listen`"]);
    tend.write("config.toml", hook("a").replace(SECRET, "another") + "say = 'Hi.'");
    assert_has(&tend.try_run("reload").stderr, &["`listen` takes effect only after `tend restart`", "set `listen`"]);
    assert_eq!(endpoint.refusal("a"), "401 unauthorized");
}

#[test]
fn a_hook_that_is_added_by_command_reads_its_secret_from_a_file() {
    let (tend, endpoint) = HttpEndpoint::serving("");
    assert_has(&tend.fails("jobs add a --hook secret --say Hi.", 2), &["cannot read"]);
    tend.write("secret", format!("\u{feff}{SECRET}\r\n"));
    tend.run("jobs add a --hook secret --say Hi.");
    endpoint.call("a", "", "");
    tend.write("secret", "");
    assert_eq!(endpoint.refusal("a"), "500 failed");
    assert_has(&tend.run("why a"), &["refuses every call", "is empty"]);
    assert_has(&only(tend.notices()), &["refuses the calls to its hook"]);
    tend.write("secret", SECRET);
    endpoint.call("a", "", "");
    assert_has(&tend.notices()[1], &["gets its events again"]);
    let token = format!("Authorization: Bearer {}", tend.read("state/control.token"));
    let in_place = json!({"name": "b", "hook": {"secret": SECRET}, "say": "Hi."}).to_string();
    assert_eq!(endpoint.ask("POST /api/v1/jobs", &[&token], in_place).unwrap().0, 400);
}
