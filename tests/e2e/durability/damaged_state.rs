//! Tests state that is damaged, locked or deleted while the gateway runs.

use std::{fs, os::unix::fs::FileExt};

use rusqlite::Connection;

use crate::support::*;

fn owned_by(owner: &Server) -> String {
    format!("owner = 'ops'\n{}", owner.channel("ops"))
}

#[test]
fn a_damaged_page_is_named_as_that_with_its_remedy_and_other_work_goes_on() {
    let owner = Server::accepting();
    let mut tend = Tend::serving(&owned_by(&owner));
    tend.run("jobs add kept --every 1d --run 'echo fine' --to none");
    tend.stop();
    let page: u32 = Connection::open(tend.path("state/tend.db"))
        .and_then(|database| {
            database.query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'job_changes'", [], |row| row.get(0))
        })
        .unwrap();
    let file = fs::File::options().write(true).open(tend.path("state/tend.db")).unwrap();
    file.write_all_at(&[0xff; 4096], u64::from(page - 1) * 4096).unwrap();
    tend.start();

    for line in ["jobs changes", "jobs add new --every 1d --say hi"] {
        assert_has(&tend.fails(line, 1), &["the database is damaged", "tend restore FILE"]);
    }
    assert_eq!(tend.run("jobs run kept --wait"), "fine\n");
    owner.await_count(1);
    let told = only(owner.texts());
    assert_has(&told, &["the database is damaged", "tend restore FILE"]);
    assert_has(&tend.run("status"), &["the database is damaged"]);
    assert!(!(told + &tend.run("status") + &tend.read("log")).contains("disk space"));
}

#[test]
fn a_reader_that_lets_the_write_ahead_log_grow_is_named_once() {
    let tend = Tend::serving("");
    let reader = Connection::open(tend.path("state/tend.db")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM jobs").unwrap();
    tend.tamper("PRAGMA synchronous = OFF; CREATE TABLE ballast AS SELECT zeroblob(101 * 1024 * 1024)");
    tend.run("send hello");
    let notices = || Vec::from_iter(tend.notices().into_iter().filter(|notice| notice.contains("a reader keeps")));
    until(|| !notices().is_empty());
    assert_has(&only(notices()), &["tend.db-wal", "End the program that is reading"]);
    assert_eq!(tend.json("status")["trouble_list"][0]["kind"], "store_error");

    drop(reader);
    until(|| {
        tend.run("send again");
        fs::metadata(tend.path("state/tend.db-wal")).unwrap().len() < 10 << 20
    });
    assert_eq!(notices().len(), 1);
}

#[test]
fn a_gateway_whose_files_are_deleted_takes_no_more_work_and_says_why() {
    for_each(["tend.db", "tend.db-wal", "gateway.lock"], |name| {
        let (owner, endpoint) = (Server::accepting(), HttpEndpoint::default());
        let tend = Tend::serving(&(owned_by(&owner) + &endpoint.config() + &hook("a") + "run = 'touch ran'"));
        fs::remove_file(tend.path("state").join(name)).unwrap();
        let why = format!("{name} was deleted or replaced");
        assert_has(&tend.run("status"), &[&why]);
        for line in ["jobs add new --every 1d --say hi", "jobs run a", "backup copy.db"] {
            assert_has(&tend.fails(line, 1), &[&why, "tend restore FILE"]);
        }
        assert_eq!((endpoint.refusal("a").as_str(), endpoint.status_of("/readyz")), ("503 store_failed", 503));
        owner.await_count(1);
        assert_has(&owner.texts()[0], &[&why, "tend restore FILE"]);
        assert!(!tend.path("ran").exists() && !tend.path("state").join(name).exists());
    });
}

#[test]
fn after_the_folder_is_deleted_a_second_gateway_runs_each_slot_alone_and_keeps_its_socket() {
    let mut tend = Tend::serving("[jobs.tick]\ncron = '* * * * * *'\nrun = 'echo $TEND_DUE_AT >> slots'");
    tend.first_line("slots");
    fs::rename(tend.path("state"), tend.path("trash")).unwrap();
    let mut second = tend.command("serve").stderr(std::process::Stdio::null()).spawn().unwrap();
    until(|| tend.read("log").contains("was deleted or replaced"));
    let before = tend.lines("slots").len();
    until(|| tend.lines("slots").len() >= before + 3);
    // An open run cannot record its end, so the drain needs a second signal to finish.
    tend.signal(rustix::process::Signal::INT);
    tend.stop();
    tend.run("stop");
    second.wait().unwrap();
    let slots = tend.lines("slots");
    assert_eq!(slots.len(), std::collections::BTreeSet::from_iter(&slots).len(), "{slots:?}");
}
