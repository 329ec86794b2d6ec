//! Tests which new binaries and configs a restart accepts, and that a refusal costs nothing.

use std::net::{TcpListener, TcpStream};

use super::*;

#[test]
fn a_binary_or_a_config_that_would_not_come_up_is_refused_with_its_cause() {
    let endpoint = HttpEndpoint::default();
    let config = format!("{}{BACKUP}{}run = 'cat'", endpoint.config(), hook("echo"));
    let tend = Tend::installed(&config);
    tend.first_line("backup");
    let old = tend.get("status")["gateway"].clone();
    let assert_refused = |cause: &str| {
        let outcome = tend.try_run("restart");
        assert!(outcome.code != 0 && outcome.stderr.contains(cause), "{cause}: {outcome:#?}");
        let status = tend.get("status");
        assert!(status["gateway"] == old && status["state"] == "ready", "{cause}: {status:#}");
    };

    tend.uninstall();
    assert_refused("No such file");
    for (content, mode, cause) in [
        ("#!/bin/sh\n", "644", "Permission denied"),
        ("\x7fELF\0\0 half a download", "755", "bin/tend"),
        // These two exit with 0, but have proved nothing.
        ("", "755", "bin/tend"),
        ("#!/bin/sh\necho hello", "755", "bin/tend"),
        ("#!/bin/sh\nkill -KILL $$", "755", "bin/tend"),
        ("#!/bin/sh\necho a library is missing >&2; exit 127", "755", "a library is missing"),
    ] {
        tend.install(content, mode);
        assert_refused(cause);
    }

    tend.install_real_binary();
    tend.write("config.toml", "[jobs.a]\nevry = '1h'");
    assert_refused("line 2");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    tend.write("config.toml", config.replace(&endpoint.0.to_string(), &address));
    assert_refused(&address);

    endpoint.call("echo", "", "Still here.");
    until(|| !tend.results().is_empty());
    assert_eq!(tend.results(), ["Still here."]);
    tend.write("config.toml", config);
    tend.restart();
    tend.finish_backup();
}

#[test]
fn a_restart_opens_moves_and_closes_the_listener() {
    let [first, second] = [(); 2].map(|()| HttpEndpoint::default());
    let tend = Tend::serving(BACKUP);
    tend.first_line("backup");
    for (config, are_open) in
        [(first.config(), [true, false]), (second.config(), [false, true]), (String::new(), [false; 2])]
    {
        tend.write("config.toml", config + BACKUP);
        tend.restart();
        for (endpoint, is_open) in [first, second].into_iter().zip(are_open) {
            assert_eq!(TcpStream::connect(endpoint.0).is_ok(), is_open);
            assert!(!is_open || endpoint.status_of("/readyz") == 200);
        }
    }
    tend.finish_backup();
}

#[test]
fn a_command_lives_through_a_migration() {
    let tend = Tend::installed(BACKUP);
    tend.first_line("backup");
    tend.install_migration("CREATE TABLE later (n INTEGER) STRICT");
    assert_carried_over(&tend.restart(), &["backup"]);
    tend.tamper("INSERT INTO later VALUES (1)");
    assert!(tend.path("state/backups/format-0002.db").exists());

    // The older binary cannot read the new format, so a downgrade is refused.
    tend.install_wrapper("delete $ENV{TEND_TEST_MIGRATION}");
    assert_has(&tend.fails("restart", 1), &["newer Tend"]);
    tend.finish_backup();
}

#[test]
fn a_migration_that_fails_leaves_the_old_binary_at_work() {
    // In the second case the check passes, so the old binary has to take over again.
    for_each(["", "unless $is_check"], |condition| {
        let tend = Tend::installed(BACKUP);
        tend.first_line("backup");
        let migration = "DELETE FROM jobs; INSERT INTO nowhere VALUES (1)";
        tend.install_wrapper(&format!("$ENV{{TEND_TEST_MIGRATION}} = '{migration}' {condition}"));
        let outcome = tend.try_run("restart");
        assert!(outcome.code != 0 && outcome.stderr.contains("nowhere"), "{outcome:#?}");
        let status = tend.get("status");
        assert!(status["pid"] == tend.pid() && status["state"] == "ready", "{status:#}");
        if !condition.is_empty() {
            assert_has(text(&status["restart_error"]), &["nowhere"]);
        }
        assert!(!tend.results().concat().contains("Tend restarted"), "{:?}", tend.results());

        // The next restart executes the file at the gateway's path again.
        tend.install_wrapper("delete $ENV{TEND_TEST_MIGRATION}; mkdir 'executed' unless $is_check");
        tend.restart();
        assert!(tend.path("executed").exists());
        tend.finish_backup();
    });
}

#[test]
fn with_drain_a_restart_refuses_new_work_and_waits_for_commands_until_the_deadline() {
    for_each(["5m", "1s"], |drain| {
        let stream = "[jobs.follow]\nstream = 'echo $$ >> follow; exec sleep 600'\nsay = 'Line.'";
        let (tend, endpoint) =
            HttpEndpoint::serving(&format!("drain = '{drain}'{BACKUP}{stream}{}run = 'cat'", hook("echo")));
        let pids = ["backup", "follow"].map(|job| tend.first_line(job));
        let old = tend.get("status")["gateway"].clone();
        tend.run("restart --drain --no-wait");
        if drain == "5m" {
            await_state(&tend, "draining");
            assert_eq!(endpoint.refusal("echo"), "503 draining");
            tend.write("finish", "");
        }
        let status = until_some(|| tend.try_ask("GET", "status").filter(|status| status["gateway"] != old));
        assert_eq!((&status["pid"], &status["carried_over"]), (&json!(tend.pid()), &json!([])));
        tend.await_run("backup", if drain == "5m" { "succeeded" } else { "lost" });
        until(|| tend.lines("follow").len() == 2);
        assert!(!pids.iter().any(|pid| is_alive(pid)));
    });
}
