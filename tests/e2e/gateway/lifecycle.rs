//! Tests the lock, the drain, restarts, and the notifications to systemd.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    time::Duration,
};

use rustix::process::Signal;

use crate::support::*;

const WAITS_FOR_GO: &str = "run = 'echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; echo finished'";

#[test]
fn a_state_folder_is_private_and_has_one_gateway() {
    let tend = Tend::serving("");
    assert_has(&tend.fails("serve", 1), &["already running", &tend.pid().to_string()]);
    assert_eq!(tend.json("status")["pid"], tend.pid());
    let mode = |name: &str| fs::metadata(tend.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["state", "state/tend.db", "state/control.sock", "state/control.token"].map(mode),
        [0o700, 0o600, 0o600, 0o600]
    );
}

#[test]
fn a_drain_finishes_and_delivers_running_work_and_leaves_the_rest_for_the_next_boot() {
    let receiver = Server::accepting();
    let jobs =
        format!("[jobs.slow]\nat = '0s'\nto = 'ops'\n{WAITS_FOR_GO}\n[jobs.next]\nevery = '1h'\nrun = 'echo next'");
    let mut tend = Tend::serving(&format!("[gateway]\nmax_runs = 1\n{}{jobs}", receiver.channel("ops")));
    tend.first_line("pids");
    tend.run("jobs run next");
    tend.signal(Signal::TERM);
    until(|| tend.json("status")["state"] == "draining");
    assert_has(&tend.fails("--json jobs run next", 1), &["\"draining\""]);
    tend.write("go", "");
    assert!(tend.exit().success());
    assert_eq!(receiver.texts(), ["finished\n"]);
    assert_has(&tend.fails("status", 3), &["tend serve"]);
    tend.start();
    assert!(millis(&tend.await_run("next", "succeeded")["started_at"]) >= millis(&tend.json("status")["started_at"]));
}

#[test]
fn the_deadline_or_a_second_signal_interrupts_what_is_still_running() {
    for (drain, signals) in [("1s", &[Signal::TERM][..]), ("5m", &[Signal::INT, Signal::TERM])] {
        let mut tend = Tend::serving(&format!("[gateway]\ndrain = '{drain}'\n[jobs.slow]\nat = '0s'\n{WAITS_FOR_GO}"));
        let child = tend.first_line("pids");
        signals.iter().for_each(|&signal| tend.signal(signal));
        assert!(tend.exit().success());
        assert!(!is_alive(&child));
        tend.start();
        assert_eq!(tend.await_run("slow", "lost")["attempts"][0]["finish_reason"], "interrupted");
    }
}

#[test]
fn a_lease_is_renewed_while_its_run_lasts() {
    let tend = Tend::serving(&format!("[jobs.slow]\nat = '0s'\n{WAITS_FOR_GO}"));
    let run = tend.await_run("slow", "running");
    let held_for = |attempt: &Value| millis(&attempt["lease_until"]) - millis(&attempt["started_at"]);
    until(|| held_for(&tend.show(&run)["attempts"][0]) >= 64_000);
}

#[test]
fn a_restart_keeps_the_process_reports_once_and_runs_its_continuation_once() {
    let (model, receiver) = (Model::saying("Carried on."), Server::accepting());
    let mut tend = Tend::serving(&(model.config() + &receiver.channel("ops")));
    let before = tend.json("status");
    let after = tend.json("restart --to ops --continue 'Check the upgrade.'");
    assert!(after["pid"] == before["pid"] && after["gateway"] != before["gateway"]);
    tend.settle();
    tend.run("stop");
    assert!(tend.exit().success());
    tend.start();
    tend.settle();
    let texts = receiver.texts();
    assert!(texts.len() == 2 && texts[0].contains("restarted") && texts[1] == "Carried on.", "{texts:?}");
    assert_has(only(model.asks()).opening(), &["Check the upgrade."]);
}

#[test]
fn a_job_can_restart_the_gateway_that_runs_it() {
    let tend = Tend::serving("[jobs.upgrade]\nat = '0s'\nrun = '$TEND restart > /dev/null'");
    until(|| tend.boots() == 2);
    tend.settle();
    assert_eq!(each(&tend.runs("upgrade"), "status"), ["succeeded"]);
    assert_has(&only(tend.results()), &["job upgrade"]);
}

#[test]
fn a_restart_is_refused_while_the_config_is_invalid() {
    let tend = Tend::serving("");
    tend.write("config.toml", "[jobs.a]\nevry = '1h'");
    assert_has(&tend.fails("restart", 78), &["line 2", "refused"]);
    assert_eq!(tend.json("status")["state"], "ready");
}

#[test]
fn systemd_hears_of_readiness_life_reloads_and_the_stop() {
    let mut tend = Tend::new("[jobs.env]\nat = '0s'\nrun = 'echo ${NOTIFY_SOCKET:-unset}'");
    let systemd = UnixDatagram::bind(tend.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let await_word = |word: &str| {
        let mut datagram = [0; 256];
        until(|| {
            systemd
                .recv(&mut datagram)
                .map(|length| str::from_utf8(&datagram[..length]).unwrap().contains(word))
                .unwrap()
        });
    };
    tend.start_with(&[("NOTIFY_SOCKET", tend.path("notify").to_str().unwrap()), ("WATCHDOG_USEC", "3000000")]);
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(await_word);
    assert_eq!(tend.await_run("env", "succeeded")["output"], "unset\n");
    tend.signal(Signal::HUP);
    ["RELOADING=1", "READY=1"].into_iter().for_each(await_word);
    tend.signal(Signal::TERM);
    await_word("STOPPING=1");
    assert!(tend.exit().success());
}
