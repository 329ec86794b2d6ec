//! Tests connecting to PostgreSQL, losing the connection, and moving a gateway's data to PostgreSQL.

use std::net::TcpListener;

use crate::support::*;

fn on(address: &str) -> String {
    format!("[gateway]\ndatabase = '{address}'\n")
}

#[test]
fn a_database_that_cannot_be_used_is_named_at_boot_with_the_cause_and_without_its_password() {
    let (database, silent) = (Database::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = database.address();
    for (address, cause) in [
        (address.replace("live-password", "wrong-password"), "password authentication failed"),
        (format!("{address}_missing"), "does not exist"),
        (format!("postgres://tend:live-password@{}/tend?connect_timeout=1", silent.local_addr().unwrap()), "no answer"),
    ] {
        let error = Tend::new(&on(&address)).fails("serve", 1);
        assert_has(&error, &[cause, "at 127.0.0.1:", "Check `database`"]);
        assert!(!error.contains("-password"), "{error}");
    }
}

#[test]
fn tls_checks_both_the_authority_and_the_name() {
    let database = Database::new();
    let (by_number, authority) =
        (database.address(), format!("sslrootcert={}/authority.crt", Database::servers_folder()));
    let by_name = by_number.replace("127.0.0.1", "localhost");
    assert_has(&Tend::new(&on(&format!("{by_name}?sslmode=require"))).fails("serve", 1), &["UnknownIssuer"]);
    assert_has(&Tend::new(&on(&format!("{by_number}?{authority}"))).fails("serve", 1), &["not valid for name"]);
    let _tend = Tend::serving(&on(&format!("{by_name}?sslmode=verify-full&{authority}")));
    let sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                    WHERE application_name = 'tend' AND datname = current_database()";
    assert_eq!(database.query(sessions), ["t"]);
}

#[test]
fn a_commit_that_got_no_answer_is_read_back_and_so_is_stored_once() {
    let database = Database::new();
    let wire = Wire::to(&database);
    let tend = Tend::serving(&on(&wire.address));
    wire.inject(WireFault::AnswerLost, "was-stored");
    tend.run("send was-stored");
    wire.inject(WireFault::CommitLost, "was-not-stored");
    tend.fails("send was-not-stored", 1);
    assert_eq!(tend.results(), ["was-stored"]);

    for fault in [WireFault::AnswerLost, WireFault::CommitLost] {
        // The step's own commit is the first transaction that contains the command's output.
        wire.inject(fault, "printed");
        let run = tend.json("run --cwd . --to none -- sh -c 'echo x >> effects; echo print\"\"ed'");
        until(|| tend.show(&run)["status"] == "succeeded");
        assert!(wire.has_injected_fault() && tend.show(&run)["attempts"].as_array().unwrap().len() == 1);
    }
    assert_eq!(tend.lines("effects").len(), 2);
}

#[test]
fn a_gateway_that_falls_silent_in_a_transaction_holds_up_no_other_for_long() {
    let mut fleet = Fleet::new(2, "");
    let wire = Wire::to(&fleet.database);
    fleet.configure(0, &wire.address, "");
    fleet.gateways.iter_mut().for_each(Tend::start);
    wire.inject(WireFault::Silence, "marooned");
    std::thread::scope(|scope| {
        scope.spawn(|| fleet[0].fails("send marooned", 1));
        until(|| wire.has_injected_fault());
        fleet[1].run("send passes");
    });
    assert_eq!(fleet[0].results(), ["passes"]);
}

#[test]
fn a_turn_and_whoever_waits_for_it_outlast_a_crash_of_the_database() {
    let model = Model::obeying();
    let fleet = Fleet::serving(
        2,
        &format!("{}[agents.main]\ntools = ['exec']\nsandbox = false\nworkspace = 'SHARED/work'", model.config()),
    );
    let wait = json!({"command": format!("echo x >> starts; {UNTIL_GO}")});
    std::thread::scope(|scope| {
        scope.spawn(|| fleet[0].call(&[("exec", wait)]));
        fleet.shared.first_line("work/starts");
        Fleet::control_the_server(&["stop", "--mode", "immediate"]);
        fleet.shared.write("work/go", "");
        // Keep the database down long enough for the client that waits for the turn to be woken and to query again.
        until(|| fleet[1].json("status")["state"] == "paused");
        std::thread::sleep(std::time::Duration::from_secs(2));
        Fleet::control_the_server(&["start"]);
    });
    assert_eq!((fleet.shared.lines("work/starts").len(), model.count()), (1, 2));
}

#[test]
fn a_host_that_hangs_is_passed_over_for_the_next() {
    let (database, silent) = (Database::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = database.address().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let tend = Tend::serving(&on(&format!("{address}?connect_timeout=2")));
    assert_eq!(tend.json("status")["state"], "ready");
}

#[test]
fn every_connection_is_made_anew_once_its_host_says_that_it_takes_no_writes() {
    let database = Database::new();
    let tend = Tend::serving(&on(&database.address()));
    database.query(
        "CREATE FUNCTION demote() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN RAISE read_only_sql_transaction; END';
         CREATE TRIGGER demoted BEFORE INSERT ON messages EXECUTE FUNCTION demote()",
    );
    let sessions = || {
        database.query("SELECT pid FROM pg_stat_activity WHERE application_name = 'tend' AND query ~ 'LISTEN|pg_notify' AND datname = current_database()")
    };
    let before = until_some(|| Some(sessions()).filter(|sessions| !sessions.is_empty()));
    tend.fails("send refused", 1);
    database.query("DROP TRIGGER demoted ON messages");
    until(|| matches!(&sessions()[..], now @ [_, ..] if now.iter().all(|pid| !before.contains(pid))));
    tend.run("send second");
    assert_eq!(tend.results(), ["second"]);
}

#[test]
fn slots_and_leases_go_by_the_databases_clock() {
    let mut fleet = Fleet::new(2, "lease = '20s'\n[jobs.daily]\nevery = '1d'\nsay = 'x'");
    let library =
        std::process::Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let library = String::from_utf8(library).unwrap();
    fleet[0].start();
    fleet[1].start_with(&[("LD_PRELOAD", library.trim()), ("FAKETIME", "+3d"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    let hosts_time = fleet[1].json("run --cwd . --wait -- date +%s");
    let ahead =
        text(&hosts_time["output"]).trim().parse::<i64>().unwrap() * 1000 - millis(&fleet[1].json("status")["now"]);
    assert!(ahead > 2 * 86_400_000, "{ahead}");
    assert_eq!((fleet[0].runs("daily").len(), fleet.seen_by(1).len()), (0, 2));
}

#[test]
fn one_command_moves_a_state_whole_and_a_backup_takes_it_back() {
    const VIEWS: [&str; 8] = [
        "tasks list --all",
        "outbox list",
        "jobs list --all",
        "jobs changes",
        "sessions list",
        "approvals list --all",
        "usage",
        "heartbeat scratch",
    ];
    let (database, mut load) = (Database::new(), Workload::default());
    load.declare("at = '0s'", "[jobs.later]\ncron = '0 0 29 2 *'\nsay = 'Grüße'\n");
    load.tend.start();
    until(|| load.is_done());
    load.tend.run("heartbeat scratch --set '- Look.'");
    // An output of this length is stored in pages, to which the run and its message refer.
    load.tend.run("run --wait --to inbox -- seq 10000");
    let views = |tend: &Tend| VIEWS.map(|line| tend.json(line));
    let (before, on_sqlite) = (views(&load.tend), load.tend.read("config.toml"));
    load.tend.write("config.toml", format!("{on_sqlite}\n{}", on(&database.address())));
    assert_has(&load.tend.fails("move", 1), &["already running"]);
    assert_has(&load.tend.fails("restart", 1), &["tend move"]);
    load.tend.stop();
    assert_has(&load.tend.fails("serve", 1), &["tend move"]);

    let kept = load.tend.json("move")["kept"].clone();
    load.tend.start();
    assert_eq!(views(&load.tend), before);
    load.assert_promise_kept();
    load.tend.run("send after --to inbox");
    assert_eq!(load.tend.results().last().unwrap(), "after");

    let other = Tend::new(&on(&database.address()));
    other.write("state/tend.db", std::fs::read(text(&kept)).unwrap());
    assert_eq!(other.json("move")["rows"], 0, "a move that was cut short after its commit is finished");
    let mut other = Tend::serving("");
    other.stop();
    other.write("config.toml", on(&database.address()));
    assert_has(&other.fails("move", 1), &["is running on it"]);
    let (moved, tend) = (views(&load.tend), &mut load.tend);
    tend.run("backup copy.db");
    tend.stop();
    assert_has(&other.fails("move", 1), &["holds another state"]);
    tend.write("config.toml", on_sqlite);
    assert_has(&tend.fails("serve", 1), &["the state is in PostgreSQL"]);
    tend.run("restore copy.db");
    tend.start();
    tend.run("resume");
    assert_eq!(views(tend)[2..], moved[2..]);
}

#[test]
fn a_migration_waits_for_the_old_gateways_and_is_backed_up_first() {
    let next = [("TEND_TEST_MIGRATION", "CREATE TABLE later (n INTEGER) STRICT")];
    let mut fleet = Fleet::new(2, "");
    fleet[0].start();
    fleet[0].run("send before");
    assert!(!fleet[1].try_start(&next) && fleet[1].exit().code() == Some(1));
    assert_has(&fleet[1].read("log"), &["gateway \"a\" is running on the old format"]);
    fleet[0].stop();
    fleet[1].start_with(&next);
    assert_eq!(fleet[1].results(), ["before"]);
    assert_has(&fleet[0].fails("serve", 1), &["newer Tend"]);

    let mut old = Tend::new("");
    old.run(&format!("restore {}", fleet[1].path("state/backups/format-0002.db").display()));
    old.start();
    assert_eq!(old.results(), ["before"]);
}

#[test]
fn an_empty_database_in_place_of_the_last_one_is_refused() {
    let (first, empty) = (Database::new(), Database::new());
    let mut tend = Tend::serving(&on(&first.address()));
    tend.write("config.toml", on(&empty.address()));
    assert_has(&tend.fails("restart", 1), &["is empty"]);
    tend.stop();
    assert_has(&tend.fails("serve", 1), &["is empty", "state was in the database", "in-postgres"]);
    assert_eq!(empty.query("SELECT count(*) FROM pg_tables WHERE schemaname = 'tend'"), ["0"]);
    std::fs::remove_file(tend.path("state/in-postgres")).unwrap();
    tend.start();
}

#[test]
fn a_gateway_that_was_given_up_does_not_join_again_after_a_newer_one_has_migrated() {
    let database = Database::new();
    let tend = Tend::serving(&on(&database.address()));
    database.query("UPDATE format SET version = version + 1; UPDATE gateways SET heir = 'gw_newer'");
    tend.fails("send hello", 1);
    until(|| tend.run("status").contains("newer Tend"));
    assert_eq!(database.query("SELECT count(*) FROM live_gateways"), ["0"]);
}
