//! Tests how a command's exit is interpreted, what the command leaves behind, and which sockets it may reach.

use std::{
    fs,
    os::unix::{net::UnixListener, process::CommandExt},
    thread::sleep,
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, prlimit, set_child_subreaper};

use crate::support::*;

/// This timeout is long enough for a command to start on a busy machine. A test that lets it expire sleeps for at least
/// this long.
const TIMEOUT_SECONDS: u64 = 10;

#[test]
fn a_command_that_exited_while_the_gateway_was_frozen_past_its_timeout_has_succeeded() {
    let run = format!("echo $$ > pid; {UNTIL_GO}; seq 9000; echo done");
    let tend = Tend::serving(&format!("[jobs.a]\nat = '0s'\ntimeout = '{TIMEOUT_SECONDS}s'\nrun = '{run}'"));
    let command = tend.first_line("pid");
    tend.signal(Signal::STOP);
    tend.write("go", "");
    until(|| !is_alive(&command));
    sleep(Duration::from_secs(TIMEOUT_SECONDS));
    tend.signal(Signal::CONT);
    tend.settle();
    let run = tend.show(&only(tend.runs("a")));
    assert_eq!(run["status"], "succeeded");
    assert!(text(&run["output"]).ends_with("9000\ndone\n"));
}

#[test]
fn the_wait_for_a_full_disk_does_not_count_against_a_timeout() {
    let keys = format!("timeout = '{TIMEOUT_SECONDS}s'\ngate = 'echo $$ > pid; {UNTIL_GO}'\nrun = 'echo done'");
    let tend = Tend::serving(&format!("[jobs.a]\nat = '0s'\n{keys}"));
    let gate = tend.first_line("pid");
    let limit_files = |bytes| {
        prlimit(Pid::from_raw(tend.pid().cast_signed()), Resource::Fsize, Rlimit { current: bytes, maximum: None })
    };
    limit_files(Some(0)).unwrap();
    tend.write("go", "");
    until(|| !is_alive(&gate));
    sleep(Duration::from_secs(TIMEOUT_SECONDS));
    limit_files(None).unwrap();
    assert_eq!(tend.await_run("a", "succeeded")["output"], "done\n");
}

#[test]
fn a_child_that_holds_the_output_of_a_finished_script_is_named() {
    let tend = Tend::serving("[jobs.a]\nat = '0s'\ntimeout = '5s'\nrun = 'sleep 600 & echo $! > pid'");
    let run = tend.await_run("a", "timed_out");
    let child = format!("its child \"sleep\" (pid {})", tend.first_line("pid"));
    for account in [tend.run(&format!("why {}", id(&run))), tend.run("why a"), only(tend.notices())] {
        assert_has(&account, &["exit status 0", &child, "kept its output open"]);
    }
}

#[test]
fn a_child_that_clears_its_environment_and_leaves_its_group_still_ends_with_its_run() {
    let hide = "env -i setsid sh -c 'echo $$ > pid; exec sleep 600' & sleep 600";
    let tend = Tend::serving(&format!("[jobs.a]\nat = '0s'\nrun = {}", json!(hide)));
    let child = tend.first_line("pid");
    tend.run(&format!("tasks cancel {}", id(&only(tend.runs("a")))));
    assert!(!is_alive(&child));
}

#[test]
fn what_exec_leaves_in_its_group_ends_with_it_even_without_its_environment() {
    let model = Model::obeying();
    let tend =
        Tend::serving(&(model.config() + "[agents.main]\nworkspace = 'work'\ntools = ['exec']\nsandbox = false"));
    let leave = "env -i sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 & until [ -s pid ]; do sleep 0.05; done";
    tend.call(&[("exec", json!({"command": leave}))]);
    assert!(!is_alive(&tend.first_line("work/pid")));
}

/// A subreaper inherits orphans just as process 1 does, and any user may start one.
#[test]
#[expect(unsafe_code, reason = "only the gateway's own process can make itself a subreaper")]
fn a_gateway_that_inherits_orphans_reaps_them_and_leaves_each_run_its_exit_status() {
    let mut tend = Tend::new(&format!(
        "[jobs.held]\nat = '0s'\nrun = '({UNTIL_GO}) & echo $$ > held; exit 7'\n\
         [jobs.orphans]\nevery = '1d'\nrun = 'for n in 1 2 3; do sleep 0.1 >/dev/null 2>&1 & echo $! >> orphans; done'"
    ));
    let mut serve = tend.command("serve");
    // SAFETY: The closure only makes system calls, and neither locks nor allocates.
    unsafe { serve.pre_exec(|| Ok(set_child_subreaper(Some(getpid()))?)) };
    tend.adopt(serve.stderr(fs::File::create(tend.path("log")).unwrap()).spawn().unwrap());
    let held = tend.first_line("held");
    until(|| !is_alive(&held) && tend.boots() == 1);
    tend.run("jobs run orphans --wait");
    assert_eq!(tend.lines("orphans").len(), 3);
    until(|| tend.lines("orphans").iter().all(|pid| !fs::exists(format!("/proc/{pid}")).unwrap()));
    tend.write("go", "");
    assert_eq!(tend.await_run("held", "failed")["error"], "exit status 7");
}

/// The test creates each socket itself, under a folder that replaces `/`.
#[test]
fn where_landlock_does_not_cover_unix_sockets_exec_has_none_if_one_leads_out_of_the_sandbox() {
    let cases = [
        ("root/run/docker.sock", "", true),
        ("runtime/podman/podman.sock", "", true),
        ("runtime/bus", "", true),
        ("root/run/docker.sock", "writable = ['root/run/docker.sock']", false),
        ("root/run/harmless.sock", "", false),
    ];
    for_each(cases, |(socket, keys, is_denied)| {
        let model = Model::obeying();
        let mut tend = Tend::new(&format!("{}[agents.main]\ntools = ['exec']\n{keys}", model.config()));
        let [socket, root, runtime] = [socket, "root", "runtime"].map(|name| tend.path(name).display().to_string());
        fs::create_dir_all(socket.rsplit_once('/').unwrap().0).unwrap();
        let _listener = UnixListener::bind(&socket).unwrap();
        tend.start_with(&[
            ("TEND_TEST_LANDLOCK_ABI", "5"),
            ("TEND_TEST_SOCKET_ROOT", &root),
            ("XDG_RUNTIME_DIR", &runtime),
        ]);
        let scripts = [
            format!("socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un(q{{{socket}}}))"),
            "socketpair(A, B, AF_UNIX, SOCK_STREAM, 0)".to_owned(),
            "socket(S, AF_INET, SOCK_STREAM, 0)".to_owned(),
        ];
        let results = tend.call(
            &scripts.map(|script| ("exec", json!({"command": format!("perl -MSocket -e '{script} or die $!'")}))),
        );
        if results[0].contains("there is no sandbox here") {
            return assert!(results.iter().all(|result| result.contains("exec is refused")));
        }
        match is_denied {
            true => assert_has(&results[0], &["Permission denied", &socket, "`writable` under [agents.main]"]),
            false => assert_has(&results[0], &["[exit status 0]"]),
        }
        results[1..].iter().for_each(|result| assert_has(result, &["[exit status 0]"]));
    });
}
