//! Tests that every later release can read all that an earlier release stored. `tests/data/format-N.sql` holds the rows
//! that a gateway left behind when it was killed, with `FOLDER` in place of its config folder.

use sha2::{Digest, Sha256};

use crate::support::*;

const FIRST_SCHEMA: &str = include_str!("../../../src/store/db/migrations/0001_initial.sql");
const FIRST_TYPES: &str = include_str!("../../data/format-1.types.json");
const CONFIG: &str = "
[agents.main]
workspace = 'work'
tools = ['*']
sandbox = false
approve = ['edit']
heartbeat = { every = '1d' }
[jobs.declared]
cron = '0 7 * * 1-5'
timezone = 'Europe/Berlin'
say = 'Good morning.'
";

#[test]
fn the_migration_and_the_types_of_a_released_format_are_never_changed() {
    for (file, digest) in [(FIRST_SCHEMA, "0f26009e070b1a68"), (FIRST_TYPES, "e16e0db88c9ed375")] {
        assert_eq!(hex::encode(&Sha256::digest(file)[..8]), digest, "restore the file, and add a migration instead");
    }
}

fn with_the_first_format(config: &str) -> Tend {
    let tend = Tend::new(config);
    tend.write("state/tend.db", "");
    [("work/note", "draft"), ("work/again", "")].iter().for_each(|(name, text)| tend.write(name, text));
    let rows = include_str!("../../data/format-1.sql").replace("FOLDER/", tend.path("").to_str().unwrap());
    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    database.execute_batch(&(FIRST_SCHEMA.replace(" BOOLEAN", " INTEGER") + &rows)).unwrap();
    tend
}

#[test]
fn the_first_format_opens_whole_and_its_work_goes_on() {
    let model = Model::scripted(|ask| if ask.tools.is_empty() { Say::verdict(1.0, "", json!([])) } else { ask.obey() });
    let receiver = Server::accepting();
    let mut tend = with_the_first_format(&(model.config() + &receiver.channel("ops") + CONFIG));
    tend.set_clock("2027-01-01T00:10:00Z", 1);
    tend.start();
    assert_eq!(
        each(&tend.list("jobs list"), "name"),
        ["tea", "retried", "report", "follower", "declared", "cut", "brief"]
    );
    assert_eq!(tend.json("jobs show declared")["next_at"], "2027-01-01T06:00:00Z");
    assert_eq!(tend.run("heartbeat scratch"), "- Look at the disk.\n");
    assert_has(&tend.run("sessions show"), &["Remember the milk."]);
    assert_has(&tend.run("recall milk --trusted"), &["user: Remember the milk."]);
    assert_has(&tend.run("recall numbers"), &["[job report, "]);
    assert_eq!(each(&tend.list("usage --by job"), "name").len(), 3);
    assert_eq!(tend.run("tasks logs run_fay8pdmsphqg"), "new\nnumbers\n");
    tend.list("tasks list --all").iter().for_each(|run| assert_eq!(tend.show(run)["id"], run["id"]));

    tend.run(&format!("approvals allow {}", id(&only(tend.list("approvals list")))));
    tend.run(&format!("resolve {} --happened", id(&tend.await_run("cut", "lost"))));
    tend.run("jobs enable follower");
    tend.write("work/done", "");
    let goal = only(tend.list("goals list"));
    tend.run(&format!("goals extend {} --turns 5", id(&goal)));
    tend.await_goal(id(&goal), "completed verified");
    tend.jump_to("2027-01-01T00:30:00Z");
    tend.settle();
    assert_eq!((tend.read("work/note"), receiver.texts()), ("final".to_owned(), vec!["Held up.".to_owned()]));
    assert_has(&tend.results().concat(), &["Tea.", "second try", "after numbers"]);
    tend.run("jobs edit report --gate 'echo newer'");
    tend.run("jobs run report --wait");
    tend.settle();
    assert_eq!(each(&tend.runs("follower"), "status"), ["succeeded"; 2]);
    assert_eq!(tend.list("tasks audit").len(), 0);
    tend.run("doctor");
}

#[test]
fn a_session_and_an_open_turn_of_the_first_format_go_on_at_every_provider() {
    for_each(PROVIDERS, |provider| {
        let (model, receiver) = (Model::obeying(), Server::accepting());
        let mut tend = with_the_first_format(&(model.config_for(provider) + &receiver.channel("ops") + CONFIG));
        tend.set_clock("2027-01-01T00:10:00Z", 1);
        tend.start();
        tend.run(&format!("approvals allow {}", id(&only(tend.list("approvals list")))));
        until(|| tend.runs_from("chat").iter().all(|run| run["status"] == "succeeded"));
        tend.run("chat hello");
        assert_eq!(tend.read("work/note"), "final");
        assert_has(&model.requests().pop().unwrap().raw, &["Remember the milk.", "Saved: tea"]);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn restoring_a_backup_of_the_first_format_leaves_the_copy_from_before_the_upgrade() {
    let mut tend = with_the_first_format("");
    tend.start();
    tend.stop();
    let copy = tend.path("state/backups/format-0001.db");
    let before = std::fs::read(&copy).unwrap();
    tend.write("older.db", &before);
    rusqlite::Connection::open(tend.path("older.db")).unwrap().execute_batch("DELETE FROM turns").unwrap();
    tend.run("restore older.db");
    assert!(std::fs::read(&copy).unwrap() == before);
}

#[test]
fn doctor_finds_no_problem_in_a_database_that_awaits_its_migration_and_leaves_it_as_it_is() {
    let (model, receiver) = (Model::saying("OK"), Server::accepting());
    let tend = with_the_first_format(&(model.config() + &receiver.channel("ops")));
    for flags in ["", "--fix", "--live"] {
        assert_has(&tend.run(&format!("doctor {flags}")), &["its format is 1", "The next boot migrates it."]);
    }
    assert_eq!((model.count(), receiver.count(), tend.path("state/backups").exists()), (1, 0, false));
}
