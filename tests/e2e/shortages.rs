//! The gateway's own means run short: a reader for its log, descriptors, certificates and connections.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::support::*;

#[test]
fn with_stderr_unread_lines_are_dropped_and_counted_and_work_goes_on() {
    let mut tend = Tend::new("[jobs.hello]\nevery = '1d'\nsay = 'hello'");
    let mut gateway = tend.command("serve").stderr(Stdio::piped()).spawn().unwrap();
    let stderr = gateway.stderr.take().unwrap();
    tend.adopt(gateway);
    until(|| tend.try_run("status").code == 0);
    // Each of these logs a line, and they outnumber what the pipe and the queue hold together.
    let text = json!({"text": "x".repeat(1000)}).to_string();
    for_each(0..8, |_| (0..550).for_each(|_| assert_eq!(tend.ask("POST /api/v1/outbox", &text).0, 200)));
    assert_eq!(tend.run("jobs run hello --wait"), "hello\n");
    until(|| tend.run("logs").contains("from hello"));
    let metrics = std::io::read_to_string(tend.open("GET /metrics", &tend.read("state/control.token"), "")).unwrap();
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("tend_log_lines_dropped_total ")).unwrap();
    assert!(dropped.parse::<u32>().unwrap() > 0);

    let mut lines = BufReader::new(stderr).lines().map(Result::unwrap);
    lines.nth(2000);
    tend.run("send again");
    assert_has(&lines.find(|line| line.contains("dropped")).unwrap(), &["log lines", "stderr was not read"]);
}
