//! Measures the gap in service that a restart leaves, beside the time from launch to the first response.

use std::{fs, thread};

use crate::{boot::to_ready, report::*, support::*};

const ROUNDS: usize = 15;
const BESIDE: &str = "start to ready; the target is 2x";
const PROBE: &str = "[jobs.probe]\nevery = '1d'\nrun = 'date +%s%6N >> starts'\n";

pub fn measure() {
    for commands in [0, 100] {
        let job = |n| format!("[jobs.long-{n}]\nat = '0s'\nrun = 'echo >> begun; exec sleep 3600'\n");
        let config = format!("[gateway]\nmax_runs = 128\n{PROBE}{}", (0..commands).map(job).collect::<String>());
        let tend = Tend::serving(&config);
        // This gateway has the same jobs to load, but none of them is due.
        let mut beside = Tend::serving(&config.replace("at = '0s'", "every = '30d'"));
        beside.stop();
        until(|| tend.lines("begun").len() == commands);

        let both = medians_of(ROUNDS, || longest_wait(&tend), || to_ready(&mut beside));
        row(&format!("restart, longest wait of a client, {commands} commands"), "ms", both, BESIDE);
        let both = medians_of(ROUNDS, || longest_time_without_a_start(&tend), || to_ready(&mut beside));
        row(&format!("restart, no command starts, {commands} commands"), "ms", both, BESIDE);

        tend.restart();
        assert_eq!(tend.get("status")["runs"]["running"], commands);
        assert_eq!(tend.lines("begun").len(), commands);
    }
}

/// Restarts the gateway, and calls `work` back to back from before the request until the new gateway has served it.
fn during_a_restart(tend: &Tend, mut work: impl FnMut()) {
    let boots = tend.boots();
    work();
    thread::scope(|scope| {
        let restart = scope.spawn(|| tend.restart());
        while !restart.is_finished() {
            work();
        }
    });
    work();
    assert_eq!(tend.boots(), boots + 1);
}

/// Returns the most milliseconds that one request to the socket took.
fn longest_wait(tend: &Tend) -> f64 {
    let mut longest = 0_f64;
    during_a_restart(tend, || longest = longest.max(millis_of(|| tend.get("jobs/probe"))));
    longest
}

/// Returns the most milliseconds between the starts of two commands that are run one after the other.
fn longest_time_without_a_start(tend: &Tend) -> f64 {
    during_a_restart(tend, || {
        let mut run = tend.try_ask("POST", "jobs/probe/run").unwrap();
        // The handover answers a wait with the run that is still open.
        while run["ended_at"].is_null() {
            run = tend.get(&format!("tasks/{}?wait=true", id(&run)));
        }
    });
    let starts: Vec<i64> = tend.lines("starts").iter().map(|line| line.parse().unwrap()).collect();
    fs::remove_file(tend.path("starts")).unwrap();
    starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap() as f64 / 1e3
}
