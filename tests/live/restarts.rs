//! Tests the handover on PostgreSQL, beside other gateways and across a migration.

use crate::support::*;

const STREAM: &str = "[jobs.follow]\nstream = 'echo $$ >> SHARED/streams; exec sleep 600'\nsay = 'Line.'\n";

/// Starts the first of `count` gateways, waits until it runs `BACKUP` and `STREAM`, and then starts the others.
fn busy_fleet(count: usize, keys: &str) -> Fleet {
    let mut fleet = Fleet::new(count, &format!("{keys}{BACKUP}{STREAM}"));
    fleet[0].start_installed(&[]);
    fleet[0].first_line("backup");
    fleet.shared.first_line("streams");
    fleet.gateways[1..].iter_mut().for_each(Tend::start);
    fleet
}

#[track_caller]
fn assert_nothing_was_recovered(fleet: &Fleet) {
    fleet[0].finish_backup();
    assert!(is_alive(&only(fleet.shared.lines("streams"))));
    assert_eq!(fleet[0].notices_with("interrupted"), [""; 0]);
    assert_eq!(fleet[0].get("status")["state"], "ready");
}

#[test]
fn a_handover_beside_a_peer_keeps_its_command_and_its_stream_and_the_peer_recovers_nothing() {
    let fleet = busy_fleet(2, "");
    for _ in 0..3 {
        assert_has(&fleet[0].restart()["carried_over"].to_string(), &["backup", "follow"]);
    }
    // The old binary's connections are closed by now, which must not make the peer take it for dead.
    fleet[0].restart_around(|| {
        let job = "jobs add tick --every 1s --gateway b --say Tick. --to none";
        fleet[1].run(job);
        until(|| fleet[1].runs("tick").len() >= 5);
        assert_eq!(only(fleet[1].runs("backup"))["status"], "running");
    });
    let mut names = fleet.seen_by(1);
    names.sort();
    assert_eq!(names, ["a", "b"]);
    assert_nothing_was_recovered(&fleet);
    assert_eq!(fleet[1].notices(), [""; 0]);
    assert_eq!(fleet[1].results().concat().matches("Tend restarted").count(), 4);
}

#[test]
fn a_peer_recovers_the_command_of_a_gateway_that_died_in_its_handover() {
    let mut fleet = busy_fleet(2, "lease = '10s'");
    fleet[0].install_wrapper("$ENV{TEND_TEST_CRASH} = 'after handover 1' unless $is_check");
    fleet[0].try_ask("POST", "restart");
    fleet[0].crash();
    let run = fleet[1].await_run("backup", "lost");
    only(fleet[1].notices_with(id(&run)));
    until(|| fleet.shared.lines("streams").len() == 2);
    assert!(!is_alive(&fleet[0].first_line("backup")) && !is_alive(&fleet.shared.first_line("streams")));
}

#[test]
fn a_migration_beside_a_live_peer_is_refused_and_the_old_binary_stays() {
    let mut fleet = busy_fleet(2, "");
    let old = fleet[0].get("status")["gateway"].clone();
    fleet[0].install_migration("CREATE TABLE later (n INTEGER) STRICT");
    assert_has(&fleet[0].fails("restart", 1), &["gateway \"b\""]);
    assert_eq!(fleet[0].get("status")["gateway"], old);
    assert_eq!(fleet.database.query("SELECT count(*) FROM pg_tables WHERE tablename = 'later'"), ["0"]);

    fleet[1].stop();
    fleet[0].restart();
    assert_eq!(fleet.database.query("SELECT count(*) FROM later"), ["0"]);
    assert_nothing_was_recovered(&fleet);
}

#[test]
fn a_migration_that_outlasts_the_lease_keeps_the_command() {
    let fleet = busy_fleet(1, "lease = '10s'");
    fleet[0].install_migration("CREATE TABLE later (n INTEGER) STRICT; SELECT pg_sleep(12)");
    assert_has(&fleet[0].restart()["carried_over"].to_string(), &["backup", "follow"]);
    assert_eq!(fleet.database.query("SELECT count(*) FROM later"), ["0"]);
    assert_nothing_was_recovered(&fleet);
}
