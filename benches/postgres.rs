//! Measures the throughput and failover time of several gateways. The benchmark starts its own PostgreSQL server, and
//! needs Debian's PostgreSQL package.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::{
    net::TcpListener,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use chrono::Utc;
use support::*;

const DUE_TOGETHER: usize = 2000;
const BARE_COMMITS: usize = 2000;
const PAYLOADS: [(&str, &str); 2] = [("`say` jobs", "say = 'x'"), ("commands", "run = ['true']")];

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let control = |arguments: &[&str]| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/postgres");
        let done = Command::new(script).arg(folder.path()).args(arguments).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap().trim().to_owned()
    };
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    Database::use_server(control(&["create", &port.to_string()]));
    let measured = std::panic::catch_unwind(|| {
        throughput();
        ["60s", "10s"].into_iter().for_each(failover);
    });
    control(&["stop"]);
    measured.unwrap();
}

fn throughput() {
    let database = Database::new();
    database.query("CREATE TABLE public.floor (n BIGINT)");
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, "INSERT INTO public.floor VALUES (1);\n".repeat(BARE_COMMITS)).unwrap();
    let started = Instant::now();
    assert!(
        Command::new("psql").args(["-Xq", &database.address(), "-f"]).arg(script.path()).status().unwrap().success()
    );
    let floor = BARE_COMMITS as f64 / started.elapsed().as_secs_f64();
    println!("{:<44}{floor:>8.0} a second", "bare single-row commits");

    for (what, payload) in PAYLOADS {
        let report = |setting: &str, rate: f64| {
            println!("{:<44}{rate:>8.0} a second{:>8.2}x", format!("{what}, {setting}"), rate / floor)
        };
        let (due_at, config) = crowd(payload);
        report("SQLite", rate(&Tend::serving(&config), due_at));
        for count in 1..=3 {
            let (due_at, config) = crowd(payload);
            report(&format!("{count} on PostgreSQL"), rate(&Fleet::serving(count, &config)[0], due_at));
        }
    }
}

fn crowd(payload: &str) -> (i64, String) {
    let due_at = (Utc::now().timestamp() + 6) * 1000;
    (due_at, (0..DUE_TOGETHER).map(|n| format!("[jobs.job-{n}]\nat = '{}'\n{payload}\n", instant(due_at))).collect())
}

/// Returns the throughput, measured from the due time to the end of the last run.
fn rate(tend: &Tend, due_at: i64) -> f64 {
    assert!(Utc::now().timestamp_millis() < due_at, "the boot took too long");
    while Utc::now().timestamp_millis() < due_at || !tend.is_settled() {
        sleep(Duration::from_secs(1));
    }
    let runs = tend.list("tasks list --status succeeded");
    assert_eq!(runs.len(), DUE_TOGETHER);
    DUE_TOGETHER as f64 * 1e3 / (runs.iter().map(|run| millis(&run["ended_at"])).max().unwrap() - due_at) as f64
}

fn failover(lease: &str) {
    let jobs = "[jobs.long]\nat = '0s'\nidempotent = true\nrun = 'date +%s%3N >> SHARED/starts; sleep 600'\n\
                [jobs.tick]\nevery = '1s'\nrun = 'echo $TEND_DUE_AT $(date +%s%3N) >> SHARED/ticks'";
    let mut fleet = Fleet::new(3, &format!("lease = '{lease}'\n{jobs}"));
    fleet[0].start();
    fleet.shared.first_line("starts");
    fleet.gateways[1..].iter_mut().for_each(Tend::start);
    // Kill the gateway half-way between two slots, so that no tick is in flight.
    fleet.shared.first_line("ticks");
    sleep(Duration::from_millis(500));
    fleet[0].kill();
    let killed_at = Utc::now().timestamp_millis();
    while fleet.shared.lines("starts").len() < 2 {
        sleep(Duration::from_millis(200));
    }
    let resumed_after = (fleet.shared.lines("starts")[1].parse::<i64>().unwrap() - killed_at) as f64 / 1e3;
    let late =
        |line: &String| line.split_once(' ').map(|(due_at, at)| at.parse::<i64>().unwrap() - millis(&json!(due_at)));
    let ticks = fleet.shared.lines("ticks");
    let latest = ticks.iter().filter_map(late).max().unwrap();
    println!(
        "failover with a lease of {lease}: {resumed_after:.1} s; meanwhile {} slots ran, at most {latest} ms late",
        ticks.len() - 1
    );
}
