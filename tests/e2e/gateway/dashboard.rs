//! Tests access to the dashboard, and the routes that supply its data. The browser tests are among the live tests.

use std::io::Read;

use crate::support::*;

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

fn code_in_a_link(tend: &Tend) -> String {
    bearer(tend.run("dashboard").trim().rsplit_once("#/sign-in/").unwrap().1)
}

#[test]
fn a_link_gives_one_session_token_which_outlasts_a_restart_but_not_its_month_or_the_api_token() {
    let endpoint = HttpEndpoint::default();
    let mut tend = Tend::serving_at(NEW_YEAR, &endpoint.config());
    let sign_in = |code: &str| endpoint.ask("POST /sign-in", &[code], "").unwrap();
    let status_with = |pass: &str| endpoint.ask("GET /api/v1/status", &[pass], "").unwrap().0;
    assert_has(&tend.run("dashboard"), &[&format!("http://{}/#/sign-in/", endpoint.0)]);
    let [code, late] = [(); 2].map(|()| code_in_a_link(&tend));
    assert_eq!((status_with(&code), sign_in(&bearer("")).0), (401, 401));
    let pass = bearer(text(&sign_in(&code).1["pass"]));
    assert_eq!((status_with(&pass), sign_in(&code).0), (200, 401));
    assert_eq!(status_with(&pass.replacen("pass.1", "pass.2", 1)), 401);
    assert_eq!(endpoint.ask("POST /api/v1/sign-in-links", &[&pass], "").unwrap().0, 403);

    tend.jump_to("2027-01-01T00:11:00Z");
    assert_eq!(sign_in(&late).0, 401);
    tend.run("restart");
    assert_eq!(status_with(&pass), 200);
    tend.jump_to("2027-01-31T00:11:00Z");
    assert_eq!(status_with(&pass), 401);

    let pass = bearer(text(&sign_in(&code_in_a_link(&tend)).1["pass"]));
    tend.stop();
    tend.write("state/control.token", "");
    tend.start();
    assert_eq!(status_with(&pass), 401);
}

#[test]
fn a_sign_out_revokes_that_session_token_alone_and_for_good_and_ends_its_stream() {
    let endpoint = HttpEndpoint::default();
    let mut tend = Tend::new(&endpoint.config());
    // With the clock stopped, both session tokens expire at the same instant.
    tend.set_clock(NEW_YEAR, 0);
    tend.start();
    let sign_in = || bearer(text(&endpoint.ask("POST /sign-in", &[&code_in_a_link(&tend)], "").unwrap().1["pass"]));
    let (leaving, staying) = (sign_in(), sign_in());
    let statuses = || [&leaving, &staying].map(|pass| endpoint.ask("GET /api/v1/status", &[pass], "").unwrap().0);
    let stream = endpoint.open("GET /api/v1/events", &[&leaving]).unwrap();
    stream.peek(&mut [0]).unwrap();

    assert_eq!(endpoint.ask("POST /api/v1/sign-out", &[&leaving], "").unwrap().0, 200);
    assert_eq!(statuses(), [401, 200]);
    assert_has(&std::io::read_to_string(stream).unwrap(), &["200 OK"]);
    tend.kill();
    tend.start();
    assert_eq!(statuses(), [401, 200]);
    assert_eq!(tend.ask("POST /api/v1/sign-out", "").0, 400);
}

#[test]
fn the_metrics_token_opens_the_metrics_and_no_other_route() {
    let (tend, endpoint) = HttpEndpoint::serving("");
    let token = tend.read("state/metrics.token");
    let metrics = std::io::read_to_string(endpoint.open("GET /metrics", &[&bearer(&token)]).unwrap()).unwrap();
    assert_has(&metrics, &["200 OK", "tend_troubles"]);
    assert_eq!(endpoint.status_of("/metrics"), 401);
    let document = tend.ask("GET /api/v1/openapi.json", "").1;
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/api")) {
        for method in methods.as_object().unwrap().keys() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(tend.ask_with(&request, &token, "").0, 401, "{request}");
        }
    }
}

#[test]
fn with_no_listen_the_command_says_how_to_turn_the_dashboard_on() {
    assert_has(&Tend::serving("").fails("dashboard", 2), &["listen = ", "tend restart"]);
}

#[test]
fn foreign_hosts_and_origins_are_refused_even_with_the_token() {
    let (tend, endpoint) =
        HttpEndpoint::serving(&format!("public_urls = ['https://Tend.example.org']{}say = 'hi'", hook("a")));
    assert_has(&tend.run("dashboard"), &["https://tend.example.org/#/sign-in/"]);
    let token = bearer(&tend.read("state/control.token"));
    for (host, origin, status) in [
        ("localhost:7433", "http://localhost:7433", 200),
        ("[::1]:7433", "http://[::1]:7433", 200),
        ("192.168.1.2:7433", "", 200),
        ("tend.example.org", "https://tend.example.org", 200),
        ("127.0.0.1:7433", "https://tend.example.org", 200),
        ("evil.example", "", 403),
        ("evil.example", "http://evil.example", 403),
        ("tend.example.org.evil.example", "", 403),
        ("127.0.0.1.evil.example", "", 403),
        ("", "", 403),
        ("localhost:7433", "http://localhost:8000", 403),
        ("localhost:7433", "https://evil.example", 403),
        ("localhost:7433", "null", 403),
    ] {
        let headers = [format!("Host: {host}"), token.clone(), format!("Origin: {origin}")];
        let headers: Vec<_> = headers.iter().map(String::as_str).take(if origin.is_empty() { 2 } else { 3 }).collect();
        assert_eq!(endpoint.ask("GET /api/v1/status", &headers, "").unwrap().0, status, "{host} {origin}");
    }
    for request in ["GET /", "GET /main.js", "POST /sign-in", "GET /nowhere"] {
        let (status, problem) = endpoint.ask(request, &["Host: evil.example"], "").unwrap();
        assert_eq!((status, text(&problem["code"])), (403, "forbidden"), "{request}");
        assert_has(text(&problem["hint"]), &["public_urls"]);
    }
    assert_eq!(endpoint.ask("POST /hooks/a", &["Host: tunnel.example", &bearer(SECRET)], "").unwrap().0, 202);
}

#[test]
fn every_file_of_the_dashboard_is_served_under_a_policy_that_runs_no_text() {
    let (_tend, endpoint) = HttpEndpoint::serving("");
    let mut folders = vec![std::path::PathBuf::from("src/web/assets")];
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let Ok(content) = std::fs::read(&path) else {
                folders.push(path);
                continue;
            };
            let name = path.to_str().unwrap().trim_start_matches("src/web/assets").trim_end_matches("index.html");
            let get = |headers: &[&str]| {
                let mut answer = Vec::new();
                endpoint.open(&format!("GET {name}"), headers).unwrap().read_to_end(&mut answer).unwrap();
                (answer.ends_with(&content), String::from_utf8_lossy(&answer).into_owned())
            };
            let (has_content, answer) = get(&[]);
            assert!(has_content, "{name}");
            assert_has(&answer, &["200 OK", "default-src 'none'", "trusted-types 'none'"]);
            let tag = answer.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
            assert_has(&get(&[&format!("If-None-Match: {tag}")]).1, &["304 Not Modified"]);
        }
    }
}

#[test]
fn a_refusal_names_the_key_that_is_at_fault() {
    let tend = Tend::serving(&Model::obeying().config());
    for (route, body, key) in [
        ("jobs", json!({"name": "a b", "every": "1h", "say": "hi"}), "name"),
        ("jobs", json!({"name": "a", "every": "soon", "say": "hi"}), "every"),
        ("jobs", json!({"name": "a", "at": "2001-01-01 07:00", "say": "hi"}), "at"),
        ("jobs", json!({"name": "a", "every": "1h", "say": "hi", "to": "nobody"}), "to"),
        ("jobs", json!({"name": "a", "hook": {"secret": {"file": "none"}}, "say": "hi"}), "hook"),
        ("jobs", json!({"name": "a", "after": "nothing", "say": "hi"}), "after"),
        ("next", json!({"name": "", "cron": "61 * * * *"}), "cron"),
        ("goals", json!({"objective": " "}), "objective"),
        ("goals", json!({"objective": "x", "budget": {"calls": 0}}), "budget.calls"),
        ("goals", json!({"objective": "x", "budget": {"turns": "many"}}), "budget.turns"),
        ("agents/main/chat", json!({"text": ""}), "text"),
    ] {
        assert_eq!(tend.ask(&format!("POST /api/v1/{route}"), &body.to_string()).1["key"], key, "{body}");
    }
}

#[test]
fn a_preview_has_the_times_that_the_job_then_gets() {
    let tend = Tend::serving_at(NEW_YEAR, "");
    let preview =
        |keys: Value| tend.ask("POST /api/v1/next", &keys.to_string()).1["upcoming"].as_array().unwrap().clone();
    let hourly = preview(json!({"name": "a", "cron": "0 * * * *", "active_hours": "09:00-11:00"}));
    assert_eq!((hourly.len(), tend.list("jobs list").len()), (5, 0));
    let added = tend.json("jobs add a --cron '0 * * * *' --active-hours 09:00-11:00 --say hi");
    assert_eq!(added["upcoming"], json!(hourly[..3]));

    let added = tend.json("jobs add b --every 1d --say hi");
    tend.jump_to("2027-01-01T05:00:00Z");
    assert_eq!(preview(json!({"name": "b", "every": "1d"}))[0], added["next_at"]);
    assert_eq!(preview(json!({"name": "c", "after": "b"})).len(), 0);
}

#[test]
fn a_cell_of_the_timeline_shows_its_worst_run_and_its_first_slot() {
    let jobs = "[jobs.Check]\ncron = '10 */3 * * *'\nrun = 'test ! -e broken'\n[jobs.fast]\nevery = '1m'\nsay = 'hi'";
    let tend = Tend::serving_at(NEW_YEAR, jobs);
    tend.run("jobs run Check --wait");
    tend.write("broken", "");
    tend.fails("jobs run Check --wait", 1);
    std::fs::remove_file(tend.path("broken")).unwrap();
    tend.run("jobs run Check --wait");
    let lines =
        |query: &str| tend.ask(&format!("GET /api/v1/timeline?{query}"), "").1["items"].as_array().unwrap().clone();

    let line = only(lines("search=chec"));
    let mark = only(line["past"].as_array().unwrap().clone());
    assert_eq!(
        (text(&mark["status"]), &mark["count"], &mark["run"]),
        ("failed", &json!(3), &tend.runs("Check")[1]["id"])
    );
    let hours: Vec<_> = line["coming"].as_array().unwrap().iter().map(|at| &text(at)[11..16]).collect();
    assert_eq!(hours, ["00:10", "03:10", "06:10", "09:10", "12:10"]);
    assert_eq!(only(lines("job=fast"))["coming"].as_array().unwrap().len(), 25);

    tend.run("jobs disable Check");
    tend.jump_to("2027-01-01T02:00:00Z");
    let line = only(lines("disabled=true&past=1h"));
    assert_eq!((&line["past"], &line["coming"]), (&json!([]), &json!([])));
    assert_eq!(tend.ask("GET /api/v1/timeline?past=1s", "").1["key"], "past");
}

#[test]
fn a_conversation_tells_a_person_from_a_follow_up_and_shows_a_turn_that_failed() {
    let agent =
        Model::scripted(|ask| if ask.opening().ends_with("Fail") { Say::Status(400) } else { ask.write_a_file() });
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    tend.run("chat Hello");
    let goal = tend.set_goal("Write --session main --check 'test -f 2'");
    tend.await_goal(&goal, "completed verified");
    tend.fails("chat Fail", 1);

    let session = tend.json("sessions show main");
    let turns: Vec<_> = session["transcript"]
        .as_array()
        .unwrap()
        .iter()
        .map(|turn| json!([turn["origin"], turn["said"], turn["follow_up"]]))
        .collect();
    assert_eq!(json!(turns), json!([["chat", "Hello", false], ["goal", null, false], ["goal", null, true]]));
    let failed = only(session["unfinished"].as_array().unwrap().clone());
    assert_eq!((text(&failed["said"]), text(&failed["status"])), ("Fail", "failed"));
    for (session, count) in [("main%2Fmain", 1), ("main%2Fother", 0)] {
        assert_eq!(
            tend.ask(&format!("GET /api/v1/goals?session={session}"), "").1["items"].as_array().unwrap().len(),
            count
        );
    }
    tend.run("sessions reset main");
    assert_eq!(tend.ask("GET /api/v1/sessions/main%2Fmain", "").0, 404);
}

#[test]
fn an_edit_cannot_put_the_mark_in_place_of_a_secret() {
    let tend = Tend::serving(&(hook("a") + "say = 'hi'"));
    tend.run(&format!("jobs add b --every 1h --run 'echo {SECRET} > seen'"));
    tend.run(&format!("heartbeat scratch --set {SECRET}"));
    assert_has(&tend.fails("jobs edit b --run 'echo [secret] >> seen'", 2), &["[secret] in `run`"]);
    assert_has(&tend.fails("heartbeat scratch --set '[secret] and more'", 2), &["would be lost"]);
    tend.run("jobs run b --wait");
    assert_eq!(tend.lines("seen"), [SECRET]);
}

#[test]
fn a_goal_with_a_question_is_a_trouble_behind_any_number_that_a_person_paused() {
    let agent = Model::scripted(|_| Say::call("wait", json!({"question": "Which one?"})));
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goals = [(); 7].map(|()| tend.set_goal("Choose"));
    goals.iter().for_each(|goal| drop(tend.await_hold(goal, "reply")));
    goals[1..].iter().for_each(|goal| drop(tend.run(&format!("goals pause {goal}"))));
    let status = tend.json("status");
    assert_eq!((&status["troubles"], &status["stuck_goals"][0]["id"]), (&json!(1), &json!(goals[0])));
}
