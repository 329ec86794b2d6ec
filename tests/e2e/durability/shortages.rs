//! Tests a gateway that runs short of a resource: a reader for its log, file descriptors, certificates or connections.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::*;

#[test]
fn with_stderr_unread_lines_are_dropped_and_counted_and_work_goes_on() {
    let mut tend = Tend::new("[jobs.hello]\nevery = '1d'\nsay = 'hello'");
    let mut gateway = tend.command("serve").env("TEND_TEST_PANIC", "panic").stderr(Stdio::piped()).spawn().unwrap();
    let stderr = gateway.stderr.take().unwrap();
    tend.adopt(gateway);
    until(|| tend.try_run("status").code == 0);
    let dropped = || {
        let metrics =
            std::io::read_to_string(tend.open("GET /metrics", &tend.read("state/control.token"), "")).unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("tend_log_lines_dropped_total ")?.parse::<u32>().ok())
            .unwrap()
    };
    // A request that panics is the quickest way to log a line. These requests log more lines than the pipe and the
    // queue can hold.
    tend.write("panic", "in request");
    for_each(0..4, |_| (0..1250).for_each(|_| assert_eq!(tend.ask("POST /api/v1/outbox", "").0, 500)));
    tend.write("panic", "");
    assert!(dropped() > 0);
    assert_eq!(tend.run("jobs run hello --wait"), "hello\n");
    until(|| tend.run("logs").contains("from hello"));

    let mut lines = BufReader::new(stderr).lines().map(Result::unwrap);
    lines.nth(2000);
    tend.run("send again");
    assert_has(&lines.find(|line| line.contains("dropped")).unwrap(), &["log lines", "stderr was not read"]);
}

fn limit_descriptors(tend: &Tend, current: Option<u64>) {
    let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(tend.pid().cast_signed()), Resource::Nofile, limit).unwrap();
}

/// Starts a gateway that may open at most `count` file descriptors.
fn serving_with_descriptors(count: usize, config: &str) -> Tend {
    let mut tend = Tend::new(config);
    let (serve, mut shell) = (tend.command("serve"), Command::new("sh"));
    shell.args(["-c", &format!("ulimit -n {count} && exec \"$TEND\" serve 2>log")]).current_dir(tend.path(""));
    shell.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    tend.adopt(shell.spawn().unwrap());
    until(|| tend.boots() == 1);
    tend
}

#[test]
fn a_shortage_of_descriptors_at_the_first_request_passes_with_the_shortage() {
    let receiver = Server::accepting();
    let tend = Tend::serving(&receiver.channel("ops"));
    let (mut socket, body) =
        (UnixStream::connect(tend.path("state/control.sock")).unwrap(), r#"{"text":"hi","to":"ops"}"#);
    // The gateway has accepted that connection by the time it answers a later one.
    tend.run("status");
    limit_descriptors(&tend, Some(0));
    let (token, length) = (tend.read("state/control.token"), body.len());
    write!(
        socket,
        "POST /api/v1/outbox HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    until(|| tend.read("log").contains("Too many open files"));
    limit_descriptors(&tend, getrlimit(Resource::Nofile).current);
    until(|| receiver.count() > 0);
}

#[test]
fn a_run_that_meets_a_shortage_of_descriptors_waits_for_its_end() {
    for_each(["run = 'echo Fine.'", "prompt = 'Go.'"], |payload| {
        let model = Model::saying("Fine.\n");
        let tend = Tend::serving(&format!("{}[jobs.once]\nevery = '1d'\n{payload}", model.config()));
        let mut socket = UnixStream::connect(tend.path("state/control.sock")).unwrap();
        tend.run("status");
        limit_descriptors(&tend, Some(0));
        let token = tend.read("state/control.token");
        write!(socket, "POST /api/v1/jobs/once/run HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        until(|| tend.read("log").contains("is tried again"));
        limit_descriptors(&tend, getrlimit(Resource::Nofile).current);
        tend.await_run("once", "succeeded");
        assert_eq!((tend.results().len(), tend.notices().len()), (1, 0));
    });
}

#[test]
fn plain_http_needs_no_ca_certificates() {
    let (receiver, site, model) = (Server::accepting(), Server::accepting(), Model::obeying());
    let agent = "[agents.main]\ntools = ['fetch']\nfetchable = ['127.0.0.0/8']\n";
    let mut tend = Tend::new(&(model.config() + &receiver.channel("ops") + agent));
    tend.start_with(&[("SSL_CERT_FILE", "missing"), ("SSL_CERT_DIR", "missing")]);
    tend.send_until("hello --to ops", "delivered");
    assert_has(&tend.call(&[("fetch", json!({"url": site.url}))])[0], &["[200 OK]"]);
}

#[test]
fn with_every_stream_taken_hooks_health_checks_and_the_command_line_still_answer() {
    let endpoint = HttpEndpoint::default();
    let tend = serving_with_descriptors(1024, &(endpoint.config() + &hook("a") + "run = 'echo in'"));
    let token = format!("Authorization: Bearer {}", tend.read("state/control.token"));
    let follow = || {
        let mut stream = BufReader::new(endpoint.open("GET /api/v1/events", &[&token]).unwrap());
        let mut status = String::new();
        stream.read_line(&mut status).unwrap();
        (status[9..12].to_owned(), stream)
    };
    let mut streams: Vec<_> = (0..256).map(|_| follow()).collect();
    assert!(streams.iter().all(|(status, _)| status == "200"));
    let (status, problem) = endpoint.ask("GET /api/v1/logs/follow", &[&token], "").unwrap();
    assert_eq!((status, text(&problem["code"])), (503, "busy"));

    // These idle connections fill the listener, so the gateway has to evict them. It must not evict the streams.
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(endpoint.0).unwrap()).collect();
    assert_eq!(endpoint.status_of("/healthz"), 200);
    assert_eq!(tend.json(&format!("tasks show {} --wait", endpoint.call("a", "", "")))["output"], "in\n");
    for (_, stream) in &mut streams {
        assert!(stream.lines().map(Result::unwrap).any(|line| line.contains("succeeded")));
    }
    streams.pop();
    until(|| follow().0 == "200");
}

#[test]
fn idle_and_slow_connections_keep_out_no_caller_and_leave_jobs_their_descriptors() {
    let endpoint = HttpEndpoint::default();
    let tend = serving_with_descriptors(128, &(endpoint.config() + &hook("a") + "run = 'echo in'"));
    let slow_body = ["X-Hub-Signature-256: sha256=00", "Content-Length: 10"];
    let _slow: Vec<_> = (0..70).map(|_| endpoint.open("POST /hooks/a", &slow_body).unwrap()).collect();
    let mut idle: Vec<_> = (0..70).map(|_| UnixStream::connect(tend.path("state/control.sock")).unwrap()).collect();
    idle.iter_mut().for_each(|socket| drop(socket.write_all(b"GET /")));
    assert_eq!(endpoint.status_of("/healthz"), 200);
    endpoint.call("a", "", "");
    assert_eq!(tend.await_run("a", "succeeded")["output"], "in\n");
}

#[test]
fn more_commands_can_wait_for_a_run_than_the_socket_has_slots() {
    let tend = serving_with_descriptors(64, "");
    let run = tend.json(&format!("run --cwd . -- sh -c '{UNTIL_GO}'"));
    let wait = format!("tasks show {} --wait", id(&run));
    let waiting: Vec<_> = (0..12).map(|_| tend.command(&wait).stdout(Stdio::null()).spawn().unwrap()).collect();
    let token = tend.read("state/control.token");
    until(|| {
        BufReader::new(tend.open("GET /api/v1/events", &token, "")).lines().next().unwrap().unwrap().contains("503")
    });
    tend.run("status");
    tend.write("go", "");
    waiting.into_iter().for_each(|mut command| assert!(command.wait().unwrap().success()));
}
