//! Tests backups, restores and migrations.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

#[test]
fn a_kill_during_a_migration_leaves_every_job_to_the_next_boot() {
    // If this migration were only half applied, it would leave no jobs at all.
    let migration = "CREATE TABLE moved AS SELECT * FROM jobs; DELETE FROM jobs; INSERT INTO jobs SELECT * FROM moved";
    for point in ["after migration_backup 1", "before migrate 1", "after migrate 1"] {
        let mut tend = Tend::serving("");
        (0..5).for_each(|n| drop(tend.run(&format!("jobs add job-{n} --every 1h --say hi"))));
        let jobs = tend.list("jobs list");
        tend.stop();
        tend.try_start(&[("TEND_TEST_MIGRATION", migration), ("TEND_TEST_CRASH", point)]);
        tend.crash();
        tend.start_with(&[("TEND_TEST_MIGRATION", migration)]);
        assert_eq!(tend.list("jobs list"), jobs, "{point}");
        tend.stop();

        assert_has(&tend.fails("serve", 1), &["newer Tend"]);
        tend.run("restore state/backups/format-0002.db");
        tend.start();
        tend.run("resume");
        assert_eq!(tend.list("jobs list"), jobs, "{point}");
    }
}

#[test]
fn doctor_and_backup_in_a_loop_cost_no_write_and_each_backup_opens_whole() {
    let mut tend = Tend::new("[jobs.tick]\nevery = '1s'\nrun = 'echo $TEND_DUE_AT | tee -a ticks'");
    tend.set_clock(NEW_YEAR, 20);
    tend.start();
    let mut ticks_before = Vec::new();
    while ticks_before.len() < 8 || tend.lines("ticks").len() < 40 {
        ticks_before.push(tend.results().len());
        tend.run(&format!("backup {}.db", ticks_before.len()));
        assert_has(&tend.try_run("doctor").stdout, &["the database is whole"]);
    }
    tend.run("jobs disable tick");
    tend.settle();
    assert_accounted(&tend.runs("tick"), 1000);
    assert_eq!(tend.results().concat(), tend.read("ticks"));
    for (ticks, number) in ticks_before.into_iter().zip(1..) {
        let mut other = Tend::new("");
        other.run(&format!("restore {}", tend.path(&format!("{number}.db")).display()));
        other.start();
        assert!(other.results().len() >= ticks && tend.read("ticks").starts_with(&other.results().concat()));
    }
}

#[test]
fn a_restored_gateway_starts_paused_and_repeats_nothing_that_it_may_have_done() {
    let receiver = Server::down(|_, _| Answer::Status(200));
    let jobs = format!(
        "[gateway]\nmax_runs = 1\n[job_defaults]\nmissed = 'all'\n[jobs.running]\nat = '0s'\nrun = 'echo >> effects; {UNTIL_GO}'\n\
         [jobs.queued]\nat = '1s'\nrun = 'echo >> effects'\n[jobs.later]\nat = '1h'\nrun = 'echo >> effects'\n\
         [jobs.hourly]\ncron = '30 * * * *'\nrun = 'echo >> effects'"
    );
    let mut tend = Tend::serving_at(NEW_YEAR, &(receiver.channel("ops") + &jobs));
    let (message, queued) = (tend.json("send hello --to ops"), tend.await_run("queued", "queued"));
    tend.run("backup copy.db");
    assert_eq!(fs::metadata(tend.path("copy.db")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&tend.fails("restore copy.db", 1), &["tend stop"]);
    receiver.come_up();
    tend.write("go", "");
    let since = "\n[jobs.since]\nat = 2027-01-01T01:00:00Z\nrun = 'echo >> effects'\n[jobs.delay]\nat = '0s'\nrun = 'echo >> effects'";
    tend.write("config.toml", tend.read("config.toml") + since);
    tend.jump_to("2027-01-01T02:00:00Z");
    tend.settle();
    tend.kill();

    let restored = tend.json("restore copy.db");
    assert_eq!((&restored["uncertain_runs"], &restored["unknown_messages"]), (&json!(2), &json!(1)));
    assert!(fs::exists(text(&restored["replaced"])).unwrap());
    tend.set_clock("2027-01-01T03:00:00Z", 1);
    tend.start();
    assert_eq!(tend.json("status")["state"], "paused");
    tend.run("resume");
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("hourly")), ["skipped missed 2", "skipped paused"]);
    ["later", "since", "delay"].iter().for_each(|job| assert_eq!(run_outcomes(&tend.runs(job)), ["skipped missed"]));
    assert_eq!(tend.json(&format!("outbox show {}", id(&message)))["status"], "unknown");
    assert_eq!(each(&tend.list("tasks audit"), "kind"), ["delivery_unknown", "lost", "lost"]);
    assert_eq!(tend.json(&format!("resolve {} --happened --wait", id(&queued)))["reason"], "confirmed");
    assert_eq!((tend.lines("effects").len(), receiver.count()), (7, 1));
    assert_has(&tend.fails("jobs backfill hourly --from 3h", 2), &["--force"]);
    assert_has(
        &tend.notices().concat(),
        &["A backup was restored", "2 runs and 1 message", "\"later\" is skipped, as it may have run"],
    );
}

#[test]
fn a_backup_replaces_only_a_backup_and_a_restore_takes_only_a_whole_one() {
    let mut tend = Tend::serving("");
    tend.run("jobs add kept --every 1h --say hi");
    tend.run("backup copy.db");
    tend.run("backup copy.db");
    tend.run("restore copy.db --state-dir other");
    for file in ["config.toml", "state/tend.db", "other/tend.db", "state"] {
        tend.write("config.toml", "# mine");
        assert_has(&tend.fails(&format!("backup {file}"), 2), &["is not a backup"]);
    }
    tend.stop();
    let copy = fs::read(tend.path("copy.db")).unwrap();
    tend.write("half.db", &copy[..copy.len() / 2]);
    tend.write("empty.db", "");
    for file in ["half.db", "empty.db", "config.toml", "missing.db", "other"] {
        assert_has(&tend.fails(&format!("restore {file}"), 2), &[file]);
    }
    tend.start();
    assert_eq!((tend.list("jobs list").len(), &tend.json("status")["state"]), (1, &json!("ready")));

    tend.kill();
    tend.write("state/tend.db", "ruined".repeat(1000));
    fs::remove_file(tend.path("state/tend.db-wal")).unwrap();
    assert_has(&tend.try_run("doctor").stdout, &["not a database", "tend restore"]);
    tend.run("restore copy.db");
    tend.start();
    assert_eq!(tend.list("jobs list").len(), 1);
}

#[test]
fn a_restore_keeps_what_jobs_have_seen_since_the_backup() {
    let endpoint = HttpEndpoint::default();
    let jobs = "[jobs.since]\ncron = '0 * * * *'\nexact = true\nrun = 'echo $TEND_LAST_SUCCESS_AT >> since'\n\
                [jobs.page]\ncron = '0 * * * *'\nexact = true\ngate = 'cat page'\ngate_on = 'change'\nrun = 'echo >> changes'\n";
    let config = format!("{}{jobs}{}run = 'echo >> calls'", endpoint.config(), hook("deploy"));
    let mut tend = Tend::serving_at("2027-01-01T00:30:00Z", &config);
    tend.write("page", "new");
    tend.run("backup copy.db");
    endpoint.call("deploy", "one", "");
    tend.jump_to("2027-01-01T01:00:00Z");
    ["since", "page", "deploy"].iter().for_each(|job| drop(tend.await_run(job, "succeeded")));
    tend.stop();

    tend.set_clock("2027-01-01T01:30:00Z", 1);
    tend.run("restore copy.db");
    tend.start();
    tend.run("resume");
    endpoint.call("deploy", "one", "");
    tend.jump_to("2027-01-01T02:00:00Z");
    until(|| tend.lines("since").len() == 2);
    tend.settle();
    assert_has(&tend.lines("since")[1], &["2027-01-01T01:00:00"]);
    assert_eq!((tend.lines("changes").len(), tend.lines("calls").len()), (1, 1));
}
