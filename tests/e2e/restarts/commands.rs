//! Tests that a restart carries over the commands of jobs, with their input, output, exit status and limits.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    thread,
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::Signal,
};

use super::*;

fn numbered_lines(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// Asserts that the texts are equal, and shows only where they begin to differ.
#[track_caller]
fn assert_same(actual: &str, expected: &str) {
    let difference = actual.lines().zip(expected.lines()).find(|(actual, expected)| actual != expected);
    assert!(actual == expected, "{} bytes in place of {}, first {difference:?}", actual.len(), expected.len());
}

#[test]
fn a_hundred_thousand_lines_come_once_and_in_order_through_twenty_restarts() {
    const RESTARTS: usize = 20;
    let mut tend = Tend::new("[jobs.count]\nat = '0s'\nrun = 'echo $$ >> pids; cat lines; exit 7'");
    mkfifoat(CWD, tend.path("lines"), Mode::RWXU).unwrap();
    tend.start_installed(&[]);
    let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(tend.path("lines")).ok();
    let (mut fifo, lines, run) = (until_some(open), numbered_lines(100_000), only(tend.runs("count")));
    let waiter = tend.run_in_background("tasks show count --wait", "waited");
    let follower = tend.run_in_background("jobs logs count --follow", "followed");
    let mut shares = lines.as_bytes().chunks(lines.len().div_ceil(RESTARTS));
    for share in shares.by_ref().take(RESTARTS - 1) {
        thread::scope(|scope| {
            let restart = scope.spawn(|| assert_carried_over(&tend.restart(), &["count", id(&run)]));
            // The pieces end in mid-line, and are spread over the whole restart.
            for piece in share.chunks(101) {
                until(|| fifo.write(piece).is_ok());
                if !restart.is_finished() {
                    thread::sleep(Duration::from_millis(1));
                }
            }
        });
    }
    tend.restart_around(|| {
        fifo.write_all(shares.next().unwrap()).unwrap();
        drop(fifo);
        until(|| !is_alive(&tend.first_line("pids")));
    });
    let run = tend.await_run("count", "failed");
    assert_eq!([waiter, follower].map(exit_code), [Some(0); 2]);
    for printed in [text(&run["output"]), &tend.run("jobs logs count"), &tend.read("followed")] {
        assert_same(printed, &lines);
    }
    assert_eq!(tend.read("waited").matches(&lines).count(), 1);
    assert_eq!((text(&run["error"]), attempts(&run).len(), tend.lines("pids").len()), ("exit status 7", 1, 1));
    tend.settle();
    assert_eq!(tend.results().concat().matches("Tend restarted").count(), RESTARTS);
}

#[test]
fn a_command_that_exits_during_the_handover_keeps_its_exit_status() {
    let job = |name: &str, end: &str| format!("[jobs.{name}]\nat = '0s'\nrun = '{}; {end}'\n", two_lines(name));
    let tend = Tend::installed(&format!(
        "{}{}{}{}\
         [jobs.early]\nat = '0s'\nrun = '({UNTIL_GO}; echo late) & echo $$ > early; exit 5'\n\
         [jobs.watch]\non_exit = '{}; exit 3'\nrun = 'cat'",
        job("good", "true"),
        job("bad", "echo broken >&2; exit 7"),
        job("killed", "kill -USR1 $$"),
        job("flood", "seq 100000"),
        two_lines("watch"),
    ));
    let pids = ["good", "bad", "killed", "watch", "early"].map(|job| tend.first_line(job));
    tend.first_line("flood");
    // The shell of `early` exits before the restart, but its child keeps the output open.
    until(|| !is_alive(&pids[4]));
    tend.restart_around(|| {
        tend.write("go", "");
        until(|| !pids.iter().any(|pid| is_alive(pid)));
    });
    assert_eq!(tend.await_run("good", "succeeded")["output"], "before\nafter\n");
    assert_has(text(&tend.await_run("bad", "failed")["error"]), &["exit status 7", "broken"]);
    assert_has(text(&tend.await_run("killed", "failed")["error"]), &["signal"]);
    let early = tend.await_run("early", "failed");
    assert_eq!([&early["error"], &early["output"]], ["exit status 5", "late\n"]);
    let flood = tend.await_run("flood", "succeeded");
    assert_same(text(&flood["output"]), &format!("before\nafter\n{}", numbered_lines(100_000)));
    assert_eq!(tend.await_run("watch", "succeeded")["output"], "exit status 3\nbefore\nafter\n");
    until(|| pids.iter().all(|pid| is_reaped(pid)));
}

#[test]
fn a_command_whose_exit_status_was_taken_during_the_handover_is_lost_and_the_others_go_on() {
    let tend = Tend::installed(&format!("[jobs.short]\nat = '0s'\nrun = '{}'{BACKUP}", two_lines("short")));
    let (short, _) = (tend.first_line("short"), tend.first_line("backup"));
    tend.install_wrapper(&format!("unless ($is_check) {{ kill 9, {short}; waitpid {short}, 0 }}"));
    tend.restart();
    assert_eq!(tend.await_run("short", "lost")["reason"], "uncertain_effect");
    tend.finish_backup();
}

#[test]
fn a_gate_unwritten_input_a_stream_and_a_watched_command_go_on_and_the_report_names_them() {
    let (tend, endpoint) = HttpEndpoint::serving(&format!(
        "[jobs.gated]\nat = '0s'\ngate = '{}'\nrun = 'echo >> payloads; cat'\n\
         [jobs.watch]\non_exit = '{}'\nrun = 'cat'\n\
         [jobs.follow]\nstream = 'printf \"one\\ntw\"; echo $$ >> follow; {UNTIL_GO}; echo o; exec sleep 600'\n\
         min_gap = '0s'\nrun = 'cat >> lines'\
         {}run = 'head -c 100000 > body; echo $$ >> upload; {UNTIL_GO}; cat >> body'",
        two_lines("gated"),
        two_lines("watch"),
        hook("upload"),
    ));
    let (jobs, body) = (["gated", "watch", "follow", "upload"], numbered_lines(100_000));
    let upload = endpoint.call("upload", "", &body);
    let pids = jobs.map(|job| tend.first_line(job));
    // The second restart hands over commands that were themselves adopted.
    assert_carried_over(&tend.restart(), &jobs);
    let said = tend.run("restart");
    let is_report = |result: &String| result.contains("Tend restarted");
    let report = until_some(|| tend.results().into_iter().filter(is_report).nth(1));
    for account in [said, report] {
        assert_has(&account, &jobs);
        assert_has(&account, &[&upload]);
    }

    tend.write("go", "");
    let gated = tend.await_run("gated", "succeeded");
    assert_eq!((text(&gated["output"]), attempts(&gated).len()), ("before\nafter\n", 1));
    assert_eq!(tend.await_run("watch", "succeeded")["output"], "exit status 0\nbefore\nafter\n");
    tend.await_run("upload", "succeeded");
    assert_same(&tend.read("body"), &body);
    until(|| tend.lines("lines").len() >= 2);
    tend.settle();
    assert_eq!((tend.read("lines"), tend.lines("payloads").len()), ("one\ntwo\n".to_owned(), 1));
    assert_eq!(jobs.map(|job| only(tend.lines(job))), pids);
    assert_eq!(tend.notices(), [""; 0]);
    tend.run("jobs disable follow");
    until(|| is_reaped(&pids[2]));
}

#[test]
fn no_restart_renews_a_timeout_or_gets_in_the_way_of_a_cancel() {
    let hidden = "env -i setsid sh -c 'echo $$ > hidden; exec sleep 600' & sleep 600";
    let tend = Tend::serving(&format!(
        "[jobs.slow]\nat = '0s'\ntimeout = '4s'\nrun = 'exec sleep 600'\n\
         [jobs.hiding]\nat = '0s'\nrun = {}\n\
         [jobs.deaf]\nat = '0s'\nkill_after = '2s'\n\
         run = 'trap \"echo >> signalled\" TERM; echo $$ > deaf; while :; do sleep 0.1; done'",
        json!(hidden)
    ));
    let [hidden, deaf] = ["hidden", "deaf"].map(|file| tend.first_line(file));
    // The first restart comes between this command's TERM and its KILL.
    let cancel = tend.run_in_background("--json tasks cancel deaf", "cancelled");
    tend.first_line("signalled");
    until(|| {
        tend.restart();
        thread::sleep(Duration::from_millis(500));
        only(tend.runs("slow"))["status"] != "running"
    });
    assert_eq!(only(tend.runs("slow"))["status"], "timed_out");
    assert_eq!(exit_code(cancel), Some(0));
    assert_has(&tend.read("cancelled"), &[r#""status": "cancelled""#]);
    assert_eq!(tend.lines("signalled").len(), 1);
    tend.run(&format!("tasks cancel {}", id(&only(tend.runs("hiding")))));
    tend.await_run("hiding", "cancelled");
    assert!(!is_alive(&hidden) && !is_alive(&deaf));
}

#[test]
fn a_secret_that_was_rotated_before_the_restart_is_still_redacted_and_never_stored() {
    // The restart comes between the two halves of the second copy of the secret.
    let script = format!(
        "echo $PASSWORD; printf %s ${{PASSWORD%-*}}; echo >> begun; {UNTIL_GO}; echo -${{PASSWORD#*-}}; echo $PASSWORD"
    );
    let mut tend = Tend::new(&format!(
        "[job_defaults]\nenv = {{ PASSWORD = {{ file = 'password' }} }}\n\
         [jobs.command]\nat = '0s'\nrun = '{script}'\n\
         [jobs.watch]\non_exit = '{script}'\nsay = 'Over.'\n\
         [jobs.follow]\nstream = '{script}; exec sleep 600'\nmin_gap = '0s'\nrun = 'cat >> lines'"
    ));
    tend.write("password", "c0rrect-h0rse");
    tend.start_installed(&[]);
    until(|| tend.lines("begun").len() == 3 && tend.lines("lines").len() == 1);
    tend.write("password", "an0ther-secret");
    let assert_not_stored = || {
        let in_state = fs::read_dir(tend.path("state")).unwrap().map(|entry| entry.unwrap().path());
        for file in in_state.chain([tend.path("log"), format!("/proc/{}/environ", tend.pid()).into()]) {
            let content = fs::read(&file).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&content).contains("h0rse"), "the secret is in {}", file.display());
        }
    };
    tend.restart_around(assert_not_stored);
    tend.restart();
    tend.write("go", "");
    let redacted = "[secret]\n".repeat(3);
    assert_eq!(tend.await_run("command", "succeeded")["output"], redacted);
    assert_eq!(tend.await_run("watch", "succeeded")["input"]["text"], format!("exit status 0\n{redacted}"));
    until(|| tend.lines("lines").len() == 3);
    assert_eq!(tend.read("lines"), redacted);
    assert_not_stored();
}

#[test]
fn a_config_that_changes_during_the_handover_acts_as_a_reload_would() {
    let stream = |job: &str| format!("[jobs.{job}]\nstream = 'echo $$ >> {job}; exec sleep 600'\nsay = 'Line.'\n");
    let watch = format!("[jobs.watch]\non_exit = '{}'\nsay = 'Over.'\n", two_lines("watch"));
    let tend = Tend::installed(&format!("{BACKUP}{watch}{}{}", stream("removed"), stream("changed")));
    let pids = ["watch", "removed", "changed"].map(|job| tend.first_line(job));
    tend.first_line("backup");
    let backup = only(tend.runs("backup"));
    tend.restart_around(|| tend.write("config.toml", stream("changed") + "match = 'other'\n"));
    until(|| pids.iter().all(|pid| is_reaped(pid)) && tend.lines("changed").len() == 2);
    until(|| !tend.notices_with("\"watch\"").is_empty());
    tend.write("finish", "");
    tend.settle();
    let backup = tend.show(&backup);
    assert_eq!([&backup["status"], &backup["output"]], ["succeeded", "before\nafter\n"]);
}

/// Returns what the process has open, without the database, whose connections come and go.
fn descriptors(pid: u32) -> Vec<String> {
    let targets = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|entry| fs::read_link(entry?.path()));
    targets.map(|target| target.display().to_string()).filter(|target| !target.contains("tend.db")).collect()
}

fn has_zombies(parent: u32) -> bool {
    let mut stats = fs::read_dir("/proc").unwrap().flat_map(|entry| fs::read_to_string(entry?.path().join("stat")));
    stats.any(|stat| stat.contains(&format!(") Z {parent} ")))
}

#[test]
fn restarts_leak_nothing_into_later_children_and_pile_up_nothing_in_the_gateway() {
    let look = "ls /proc/self/fd; env | cut -d= -f1 | sort; exec grep -E \"^Sig(Blk|Ign)\" /proc/self/status";
    let (mut tend, _) = HttpEndpoint::serving(&format!("{BACKUP}[jobs.look]\nevery = '1d'\nrun = '{look}'"));
    tend.first_line("backup");
    let inherited = tend.run("jobs run look --wait");
    assert_has(&inherited, &["SigBlk:\t0000000000000000"]);
    let restart_and_look = || {
        tend.restart();
        // A child may get less than before, because the test runner can leak descriptors into the first gateway.
        let now = tend.run("jobs run look --wait");
        assert_has(&now, &["SigBlk"]);
        assert!(now.lines().all(|line| inherited.lines().any(|before| before == line)), "{now}\nwas:\n{inherited}");
    };
    restart_and_look();
    let at_first = descriptors(tend.pid());
    (0..amount("TEND_RESTARTS", 4)).for_each(|_| restart_and_look());
    until(|| descriptors(tend.pid()).len() <= at_first.len() && !has_zombies(tend.pid()));

    assert_has(&tend.fails("serve", 1), &["already running"]);
    tend.finish_backup();
    tend.signal(Signal::TERM);
    assert!(tend.exit().success());
    assert_has(&tend.fails("status", 3), &["tend serve"]);
}

#[test]
fn commands_that_wait_for_a_path_that_hangs_hold_up_no_restart_and_start_after_it() {
    let env = "env = { KEY = { file = 'key' } }";
    let mut tend = Tend::new(&format!(
        "[jobs.command]\nat = '0s'\nrun = 'echo >> command'\n{env}\n\
         [jobs.watch]\non_exit = 'echo >> watch'\nsay = 'Over.'\n{env}\n\
         [jobs.follow]\nstream = 'echo >> follow; exec sleep 600'\nsay = 'Line.'\n{env}{BACKUP}"
    ));
    mkfifoat(CWD, tend.path("key"), Mode::RWXU).unwrap();
    tend.start_installed(&[("TEND_TEST_MAX_FILE_WAIT", "1h")]);
    tend.first_line("backup");
    until(|| !tend.await_run("command", "running")["steps"].as_array().unwrap().is_empty());
    tend.restart_around(|| {
        fs::remove_file(tend.path("key")).unwrap();
        tend.write("key", "the-key");
    });
    assert!(!tend.read("log").contains("could not be carried over"));
    ["command", "watch"].iter().for_each(|job| drop(tend.await_run(job, "succeeded")));
    tend.first_line("follow");
    assert_eq!((["command", "watch", "follow"].map(|file| tend.lines(file).len()), tend.notices()), ([1; 3], vec![]));
    tend.finish_backup();
}
