//! Tests that the callers of a gateway, and its timed jobs, do not notice a restart.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use super::*;

const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

#[derive(Clone, Copy, Debug)]
enum Transport {
    Tcp,
    Socket,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// An HTTP/1.1 connection. Unlike a real client, it never repeats a request that got no answer.
struct Connection(BufReader<Box<dyn Stream>>);

impl Connection {
    fn open(transport: Transport, tend: &Tend, endpoint: HttpEndpoint) -> Self {
        let stream: Box<dyn Stream> = match transport {
            Transport::Tcp => {
                let stream = TcpStream::connect(endpoint.0).unwrap();
                stream.set_read_timeout(TIMEOUT).unwrap();
                Box::new(stream)
            }
            Transport::Socket => {
                let stream = UnixStream::connect(tend.path("state/control.sock")).unwrap();
                stream.set_read_timeout(TIMEOUT).unwrap();
                Box::new(stream)
            }
        };
        Self(BufReader::new(stream))
    }

    fn send(&mut self, bytes: &str) {
        self.0.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    /// Reads the answer to a hook's call, which must be accepted. Returns the id of the run, and whether the gateway
    /// said that it closes the connection.
    #[track_caller]
    fn accepted(&mut self) -> (String, bool) {
        let lines = self.0.by_ref().lines().map(|line| line.unwrap().to_lowercase());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.expect("the connection was closed with no answer").parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        let answer: Value = serde_json::from_slice(&body).unwrap();
        assert!(head[0].contains(" 202 "), "{head:?} {answer}");
        (id(&answer).to_owned(), head.iter().any(|line| line == "connection: close"))
    }
}

/// Returns a call of the job's hook. It has no key, so the gateway cannot hide a call that it took twice.
fn call(job: &str, line: impl std::fmt::Display) -> String {
    let body = format!("{line}\n");
    let headers = format!("Host: localhost\r\nAuthorization: Bearer {SECRET}\r\nContent-Length: {}", body.len());
    format!("POST /hooks/{job} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

/// `TEND_RESTARTS` sets the number of restarts.
#[test]
fn hooks_under_load_see_no_error_and_a_job_that_fires_each_second_misses_no_slot() {
    /// A client waits while this many of its calls have not run, so that it never fills the backlog.
    const MAX_AHEAD: usize = 200;
    let clients = [
        ("tcp-fresh", Transport::Tcp, false),
        ("tcp-kept", Transport::Tcp, true),
        ("socket-fresh", Transport::Socket, false),
        ("socket-kept", Transport::Socket, true),
    ];
    let hooks = clients.map(|(job, ..)| format!("{}run = 'cat >> {job}'", hook(job))).concat();
    let tick = "\n[jobs.tick]\nevery = '1s'\nmissed = 'skip'\noverlap = 'allow'\nrun = 'echo $TEND_DUE_AT >> ticks'";
    let (tend, endpoint) = HttpEndpoint::serving(&(hooks + tick));
    let calls = AtomicUsize::new(0);
    thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for _ in 0..amount("TEND_RESTARTS", 4) {
                let so_far = calls.load(Ordering::SeqCst);
                until(|| calls.load(Ordering::SeqCst) > so_far + 8);
                tend.restart();
            }
        });
        for_each(clients, |(job, transport, keeps_alive)| {
            let (mut kept, mut runs) = (None, HashSet::new());
            while !restarts.is_finished() {
                let mut connection = kept.take().unwrap_or_else(|| Connection::open(transport, &tend, endpoint));
                connection.send(&call(job, runs.len()));
                let (run, is_closing) = connection.accepted();
                assert!(runs.insert(run));
                kept = (keeps_alive && !is_closing).then_some(connection);
                calls.fetch_add(1, Ordering::SeqCst);
                until(|| tend.lines(job).len() + MAX_AHEAD > runs.len());
                thread::sleep(Duration::from_millis(fastrand::u64(..20)));
            }
            tend.await_backlog(job, |length| length == 0);
            until(|| tend.lines(job).len() >= runs.len());
            assert_eq!(tend.lines(job), (0..runs.len()).map(|number| number.to_string()).collect::<Vec<_>>());
        });
    });
    let ticks = tend.lines("ticks").len();
    until(|| tend.lines("ticks").len() > ticks);
    let runs = tend.runs("tick");
    assert_accounted(&runs, 1000);
    assert!(runs.iter().all(|run| ["succeeded", "running", "queued"].contains(&text(&run["status"]))), "{runs:#?}");
    let ticks = tend.lines("ticks");
    assert_eq!(ticks.iter().collect::<HashSet<_>>().len(), ticks.len(), "a slot ran twice: {ticks:?}");
    assert_eq!(tend.notices(), [""; 0]);
}

#[test]
fn the_slots_that_fall_due_during_a_slow_handover_all_run() {
    let mut tend = Tend::new("[jobs.tick]\nevery = '1s'\noverlap = 'allow'\nsay = 'Tick.'\nto = 'none'");
    tend.start_installed(&[]);
    tend.await_run("tick", "succeeded");
    let status = tend.restart_around(|| thread::sleep(Duration::from_millis(2100)));
    until(|| tend.runs("tick").iter().any(|run| millis(&run["due_at"]) > millis(&status["now"])));
    let runs = tend.runs("tick");
    assert_accounted(&runs, 1000);
    assert!(runs.iter().all(|run| run["status"] != "skipped"), "{:?}", run_outcomes(&runs));
}

#[test]
fn an_idle_connection_a_half_sent_request_and_a_call_during_the_handover_are_all_answered() {
    for_each([Transport::Tcp, Transport::Socket], |transport| {
        let endpoint = HttpEndpoint::default();
        let tend = Tend::installed(&format!("{}{}run = 'cat >> bodies'", endpoint.config(), hook("note")));
        let connect = || Connection::open(transport, &tend, endpoint);
        let (mut idle, mut silent, mut late) = (connect(), connect(), None);
        idle.send(&call("note", "first"));
        idle.accepted();
        tend.restart_around(|| late.insert(connect()).send(&call("note", "during")));
        late.unwrap().accepted();
        for (connection, line) in [(&mut idle, "idle"), (&mut silent, "silent")] {
            connection.send(&call("note", line));
            connection.accepted();
        }

        // One request stops in its head, and the other in its body.
        let requests = [("head", 30), ("body", call("note", "body").len() - 2)].map(|(line, cut)| {
            let (mut connection, mut request) = (connect(), call("note", line));
            let rest = request.split_off(cut);
            connection.send(&request);
            (connection, rest)
        });
        let old = tend.begin_restart();
        for (mut connection, rest) in requests {
            thread::sleep(Duration::from_millis(100));
            connection.send(&rest);
            connection.accepted();
        }
        tend.await_restart(&old);
        tend.settle();
        assert_eq!(tend.lines("bodies"), ["first", "during", "idle", "silent", "head", "body"]);
    });
}

#[test]
fn waits_and_event_streams_do_not_hold_up_a_restart_and_the_cli_waits_on() {
    let job = |name: &str| format!("[jobs.{name}]\nevery = '1d'\nrun = '{}'\n", two_lines(name));
    let tend = Tend::serving(&(job("by-cli") + &job("by-api")));
    let mut events = BufReader::new(tend.open("GET /api/v1/events", &tend.read("state/control.token"), ""));
    events.get_ref().set_read_timeout(TIMEOUT).unwrap();
    assert!(events.by_ref().lines().any(|line| line.unwrap().contains("listening")));
    thread::scope(|scope| {
        let by_cli = scope.spawn(|| tend.run("jobs run by-cli --wait"));
        let wait = format!("tasks/{}?wait=true", id(&tend.json("jobs run by-api")));
        let tend = &tend;
        let by_api = scope.spawn(move || tend.get(&wait));
        ["by-cli", "by-api"].iter().for_each(|job| drop(tend.first_line(job)));
        // A wait that arrives only after the first restart is answered at the second.
        until(|| {
            tend.restart();
            by_api.is_finished()
        });
        assert_eq!(by_api.join().unwrap()["status"], "running");
        events.read_to_string(&mut String::new()).unwrap();
        tend.restart();
        tend.write("go", "");
        assert_eq!(by_cli.join().unwrap(), "before\nafter\n");
    });
    assert_eq!(tend.runs("by-cli").len(), 1);
}
