//! Measures what an open page of the dashboard costs a busy gateway. It needs `chromium` and `curl`.
//!
//! Two gateways do the same work at the same time, and only one of them has a page open. Halfway through they
//! swap, because two gateways can differ by a tenth even with no page.

use std::{
    fs,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use chrono::Utc;

use crate::{history, jobs, report::*, support::*};

const JOBS: usize = 1000;
/// With a run this often, there are 50 in a second.
const GAP_MS: usize = 20;
/// A page needs this long to notice how busy the gateway is.
const SETTLES_WITHIN: Duration = Duration::from_secs(10);
const MEASURED_FOR: Duration = Duration::from_secs(30);
const PAGES: [&str; 8] = ["", "jobs", "jobs/job-1", "runs", "inbox", "outbox", "chat", "spend"];

pub fn measure() {
    let gateways = [(); 2].map(|()| with_history()).map(made_busy);
    for page in PAGES {
        let (mut with_page, mut without) = (0.0, 0.0);
        for (watched, unwatched) in [(&gateways[0], &gateways[1]), (&gateways[1], &gateways[0])] {
            let browser = Browser::open(watched, page);
            sleep(SETTLES_WITHIN);
            let before = [watched, unwatched].map(cpu_millis);
            sleep(MEASURED_FOR);
            with_page += cpu_millis(watched) - before[0];
            without += cpu_millis(unwatched) - before[1];
            assert_has(&browser.tabs(), &["(999+)"]);
        }
        row(&format!("CPU time in a busy minute, with #/{page} open"), "ms", [with_page, without], "no page open");
    }
}

/// Returns a stopped gateway whose jobs have all the runs that retention keeps.
fn with_history() -> Tend {
    let mut tend = jobs::stored(JOBS);
    history::add_history(&mut tend, JOBS, history::RUNS_A_JOB, GAP_MS);
    tend.write("config.toml", HttpEndpoint::default().config());
    tend
}

/// Starts the gateway, and has its jobs send a text to the inbox in turn. That is the cheapest kind of run, and so the
/// one beside which a page costs most.
fn made_busy(mut tend: Tend) -> Tend {
    tend.start();
    let now = Utc::now().timestamp_millis();
    for job in 0..JOBS {
        let start = instant(now + (job * GAP_MS) as i64);
        let keys = json!({"every": format!("{}ms", JOBS * GAP_MS), "start": start, "say": "Done."});
        assert_eq!(tend.ask(&format!("PATCH /api/v1/jobs/job-{job}"), &keys.to_string()).0, 200);
    }
    tend
}

/// Returns the CPU time of the gateway, with that of the threads that have exited. The kernel counts it in 10 ms.
fn cpu_millis(tend: &Tend) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", tend.pid())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

struct Browser {
    process: Child,
    profile: tempfile::TempDir,
}

impl Browser {
    fn open(tend: &Tend, page: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromium");
        command.args([
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--no-proxy-server",
            "--remote-debugging-port=0",
        ]);
        // These flags stop the browser from contacting its vendor's servers.
        command.args([
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.arg(format!("{}/{page}", text(&tend.json("dashboard")["url"])));
        Self { process: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), profile }
    }

    /// Returns the browser's list of its tabs. A title with the count of unread messages shows that the page works.
    fn tabs(&self) -> String {
        let port = fs::read_to_string(self.profile.path().join("DevToolsActivePort")).unwrap();
        let url = format!("http://127.0.0.1:{}/json/list", port.lines().next().unwrap());
        String::from_utf8(Command::new("curl").args(["-s", "--noproxy", "*", &url]).output().unwrap().stdout).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), rustix::process::Signal::TERM)
            .ok();
        self.process.wait().ok();
    }
}
