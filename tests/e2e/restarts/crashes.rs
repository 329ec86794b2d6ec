//! Kills the gateway in the middle of a handover, which must then be an ordinary crash.

use std::path::Path;

use super::*;

/// The files to which the commands write their process ids.
const PID_FILES: [&str; 5] = ["once", "safe", "watch", "follow", "work/turn"];

/// Asks for a restart, and waits until it is over or the gateway has died.
fn try_restart(tend: &mut Tend) {
    let Some(old) = tend.try_ask("GET", "status") else { return until(|| tend.has_exited()) };
    tend.try_ask("POST", "restart");
    until(|| tend.has_exited() || tend.try_ask("GET", "status").is_some_and(|new| new["gateway"] != old["gateway"]));
}

/// Restarts a busy gateway twice. Only the binary in the middle has the crash point, so that the points are counted
/// through one adoption and then one handover. Returns whether the point was reached.
fn trial(point: &str) -> bool {
    let model = Model::obeying();
    let mut tend = Tend::installed(&format!(
        "{}{AGENT}{}\
         [jobs.once]\nat = '0s'\nrun = '{}'\n\
         [jobs.safe]\nat = '0s'\nidempotent = true\nrun = '{}'\n\
         [jobs.watch]\non_exit = '{}'\nsay = 'Over.'\n\
         [jobs.follow]\nstream = 'echo $$ >> follow; exec sleep 600'\nsay = 'Line.'",
        model.config(),
        job_calling("turn", &[exec(&format!("echo $TMPDIR > folder; {}", two_lines("turn")))]),
        two_lines("once"),
        two_lines("safe"),
        two_lines("watch"),
    ));
    let pids = PID_FILES.map(|file| tend.first_line(file));
    for point in [point, ""] {
        tend.install_wrapper(&format!("$ENV{{TEND_TEST_CRASH}} = $is_check ? '' : '{point}'"));
        try_restart(&mut tend);
    }
    let has_crashed = tend.end_trial();

    tend.start();
    assert!(!pids.iter().any(|pid| is_alive(pid)), "a command runs on beside the next gateway");
    assert_eq!(tend.get("status")["state"], "ready");
    ["go", "work/go"].iter().for_each(|file| tend.write(file, ""));
    assert_eq!(tend.await_run("safe", "succeeded")["output"], "before\nafter\n");
    for job in ["once", "turn"] {
        let run = tend.await_run(job, "lost");
        assert_eq!(run["reason"], "uncertain_effect");
        only(tend.notices_with(id(&run)));
    }
    until(|| tend.lines("follow").len() >= 2 && !Path::new(&tend.first_line("work/folder")).exists());
    tend.settle();
    only(tend.notices_with("\"watch\" watches was interrupted"));
    assert_eq!((PID_FILES.map(|file| tend.lines(file).len()), model.count()), ([1, 2, 1, 2, 1], 1));
    assert!(tend.results().concat().matches("Tend restarted").count() <= 2, "{:?}", tend.results());
    assert_has(&tend.try_run("doctor").stdout, &["the database is whole"]);
    has_crashed
}

#[test]
fn a_kill_at_each_commit_of_a_handover_is_an_ordinary_crash() {
    let points = sweep(7, |nth| trial(&format!("* * {nth}")));
    println!("{points} crash points");
    assert!(points >= 7, "only {points} crash points were reached");
}

#[test]
fn a_kill_around_the_exec_or_the_adoption_is_an_ordinary_crash() {
    let points = ["before handover 1", "after handover 1", "before adopt 1", "after adopt 1"];
    for_each(points, |point| assert!(trial(point), "the point was not reached"));
}
