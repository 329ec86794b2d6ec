//! Tests that a path that never responds blocks only the work that needs it.

use std::{
    fs::{self, File},
    io::{self, Write},
    process::{Command, Stdio},
    thread,
};

use rustix::{
    fs::{CWD, Mode, mkfifoat},
    pipe::fcntl_getpipe_size,
    process::{Pid, Signal, kill_process},
};

use crate::support::*;

/// This script mounts a FUSE file system with no server on the folder `nas`. Every call on it then blocks for ever.
const MOUNT: &str =
    "exec 9<>/dev/fuse && mount -i -c -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung \"$PWD/nas\"";

/// Starts a gateway for which the folder `nas` never responds. The mount is real, in a namespace that only this gateway
/// uses. If the user may not mount it, `TEND_TEST_HUNG_PATH` makes work on that folder hang instead. The gateway's
/// timeout for file work is raised, so that it never expires during a test.
fn serve_with_a_dead_mount(tend: &mut Tend, stderr: impl Into<Stdio>) -> KillOnFailure {
    fs::create_dir(tend.path("nas")).unwrap();
    let in_a_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).current_dir(tend.path(""));
        command
    };
    let mut serve = tend.command("serve");
    if in_a_namespace(MOUNT).output().is_ok_and(|output| output.status.success()) {
        let mut mounted = in_a_namespace(&format!("{MOUNT} && exec \"$TEND\" serve"));
        mounted.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
        serve = mounted;
    } else {
        serve.env("TEND_TEST_HUNG_PATH", tend.path("nas"));
    }
    tend.adopt(serve.env("TEND_TEST_MAX_FILE_WAIT", "1h").stderr(stderr).spawn().unwrap());
    let guard = KillOnFailure(Pid::from_raw(tend.pid().cast_signed()).unwrap());
    until(|| tend.try_run("jobs list").code == 0);
    guard
}

/// Kills the gateway if the test fails. A gateway whose event loop hangs responds to no signal but SIGKILL.
struct KillOnFailure(Pid);

impl Drop for KillOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            kill_process(self.0, Signal::KILL).ok();
        }
    }
}

fn make_fifo(tend: &Tend, name: &str) {
    fs::remove_file(tend.path(name)).ok();
    mkfifoat(CWD, tend.path(name), Mode::RWXU).unwrap();
}

#[test]
fn a_command_on_a_dead_mount_times_out_or_is_cancelled_and_the_path_is_named() {
    let mut tend = Tend::new(
        "[jobs.folder]\nat = '0s'\ntimeout = '3s'\nrun = 'true'\ncwd = 'nas/data'\n\
         [jobs.secret]\nat = '0s'\ntimeout = '3s'\nrun = 'true'\nenv = { KEY = { file = 'nas/key' } }\n\
         [jobs.patient]\nevery = '1d'\nrun = 'true'\ncwd = 'nas/other'",
    );
    let log = File::create(tend.path("log")).unwrap();
    let _guard = serve_with_a_dead_mount(&mut tend, log);
    assert_has(text(&tend.await_run("folder", "timed_out")["error"]), &["never started", "nas/data"]);
    assert_has(text(&tend.await_run("secret", "timed_out")["error"]), &["never started", "`env`"]);
    tend.run("jobs run patient");
    let run = tend.await_run("patient", "running");
    assert_has(&tend.run("why patient"), &["nas/other, which does not answer"]);
    assert_eq!(tend.json(&format!("tasks cancel {}", id(&run)))["status"], "cancelled");
    tend.stop();
}

#[test]
fn a_fifo_in_place_of_a_secret_fails_only_the_run_the_call_or_the_reload_that_reads_it() {
    let model = Model::saying("Fine.");
    let jobs = "[jobs.fine]\nevery = '1d'\nrun = 'echo fine'\n\
                [jobs.stuck]\nevery = '1d'\nrun = 'true'\nenv = { KEY = { file = 'of-the-job' } }";
    let mut tend = Tend::new(&format!("{}api_key = {{ file = 'key' }}\n{jobs}", model.config()));
    tend.write("key", "the-key");
    make_fifo(&tend, "of-the-job");
    tend.start_with(&[("TEND_TEST_MAX_FILE_WAIT", "8s")]);
    make_fifo(&tend, "key");
    make_fifo(&tend, "of-the-hook");
    let failures = [
        ("jobs run stuck --wait", "of-the-job"),
        ("jobs add hook --hook of-the-hook --run true", "of-the-hook"),
        ("reload", "key"),
    ];
    for_each(failures, |(line, file)| {
        let outcome = tend.try_run(line);
        assert_ne!(outcome.code, 0);
        assert_has(&outcome.stderr, &[&format!("{file} does not answer")]);
    });
    assert_eq!(tend.run("jobs run fine --wait"), "fine\n");
    fs::remove_file(tend.path("key")).unwrap();
    tend.write("key", "a-new-key");
    tend.run("reload");
    tend.stop();
}

#[test]
fn with_a_dead_cwd_and_workspace_and_stderr_unread_a_job_that_fires_each_second_misses_no_slot() {
    let model = Model::saying("Fine.");
    let mut tend = Tend::new(&format!(
        "{}[agents.main]\nworkspace = 'nas/work'\n\
         [jobs.command]\nevery = '1s'\ntimeout = '1s'\nrun = 'true'\ncwd = 'nas/data'\n\
         [jobs.turn]\nat = '0s'\ntimeout = '2s'\nprompt = 'Go.'\n\
         [jobs.tick]\nevery = '1s'\nsay = 'Tick.'\nto = 'none'\noverlap = 'queue'",
        model.config()
    ));
    // Fill the pipe before the gateway writes its first line.
    let (_never_read, mut stderr) = io::pipe().unwrap();
    let capacity = fcntl_getpipe_size(&stderr).unwrap();
    stderr.write_all(&vec![b'.'; capacity]).unwrap();
    let _guard = serve_with_a_dead_mount(&mut tend, stderr);
    tend.await_run("command", "timed_out");
    tend.await_run("turn", "timed_out");
    let so_far = tend.runs("tick").len();
    until(|| tend.runs("tick").len() >= so_far + 5);
    tend.run("jobs disable tick");
    let ticks = tend.runs("tick");
    let slots: Vec<_> = ticks.iter().map(|run| millis(&run["due_at"])).collect();
    assert!(slots.windows(2).all(|pair| pair[1] - pair[0] == 1000), "{slots:?}");
    assert!(ticks[..so_far + 4].iter().all(|run| run["status"] == "succeeded"), "{:?}", run_outcomes(&ticks));
    tend.kill();
}
