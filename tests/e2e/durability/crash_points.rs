//! Kills the gateway with SIGKILL before and after every commit and external effect of a mixed workload, and at random
//! times under load.

use std::{thread, time::Duration};

use crate::support::*;

/// How many times faster than real time the clock runs, which shortens the waits for retries and wakes.
const CLOCK_SPEED: u32 = 10;
/// The number of kills per state folder. With more, a job would have more runs than the ledger keeps.
const KILLS_A_STATE_FOLDER: usize = 100;

const HOURLY: &str =
    "[jobs.hourly]\ncron = '30 * * * *'\nmissed = 'all'\nrun = 'echo $TEND_IDEMPOTENCY_KEY | tee -a effects'\n";
const EVENT: &str = "[jobs.event]\nat = '0s'\nevent = 'Something happened.'\n";

/// Returns a workload in which every one-shot job is due, as are two slots of a recurring job.
fn due_workload() -> Workload {
    let mut load = Workload::default();
    load.tend.write("config.toml", HOURLY);
    load.tend.set_clock(NEW_YEAR, 1);
    load.tend.start();
    load.tend.stop();
    load.declare("at = '0s'", &format!("{HOURLY}{EVENT}"));
    load.tend.set_clock("2027-01-01T01:35:00Z", CLOCK_SPEED);
    load
}

/// Starts the gateway, and returns whether it reached the crash point before it finished all its work.
fn crash_at(load: &mut Workload, point: &str) -> bool {
    load.tend.spawn(&[("TEND_TEST_CRASH", point)]);
    until(|| load.tend.has_exited() || load.is_done());
    load.tend.end_trial()
}

fn recover_and_compare(mut load: Workload) {
    load.tend.start();
    until(|| load.is_done());
    let runs = load.assert_promise_kept();
    only(runs.iter().filter(|run| run["origin"] == "wake" && run["route"] == "ops").collect());
    let count = |job: &str| runs.iter().filter(|run| run["job"] == job && run["status"] != "skipped").count();
    for (job, slots) in Workload::jobs().map(|job| (job, 1)).into_iter().chain([("hourly", 2), ("event", 1)]) {
        assert_eq!(count(job), slots, "a slot of {job} is missing or doubled: {runs:#?}");
    }
}

#[test]
fn the_promise_holds_after_a_kill_at_each_commit_and_effect() {
    let points = sweep(23, |nth| {
        let mut load = due_workload();
        let has_crashed = crash_at(&mut load, &format!("* * {nth}"));
        recover_and_compare(load);
        has_crashed
    });
    println!("{points} crash points");
    assert!(points > 100, "only {points} crash points were reached");
}

#[test]
fn the_promise_holds_after_a_second_kill_at_each_commit_and_effect_of_the_recovery() {
    // The first crash point interrupts commands and a turn in mid-step, and the second interrupts a send.
    for first in ["after spawn 4", "after send 2"] {
        let points = sweep(7, |nth| {
            let mut load = due_workload();
            assert!(crash_at(&mut load, first));
            let boots = load.tend.boots();
            crash_at(&mut load, &format!("* * {nth}"));
            let was_still_recovering = load.tend.boots() == boots;
            recover_and_compare(load);
            was_still_recovering
        });
        println!("{points} crash points in the recovery from {first:?}");
        assert!(points >= 4, "only {points} crash points were reached");
    }
}

/// `TEND_KILLS` sets the number of kills.
#[test]
fn random_kills_under_load_repeat_no_effect_and_leave_no_slot_unaccounted() {
    let (kills, mut random) = (amount("TEND_KILLS", 40), fastrand::Rng::with_seed(1));
    for done in (0..kills).step_by(KILLS_A_STATE_FOLDER) {
        let mut load = Workload::default();
        load.declare("every = '1s'", "");
        load.tend.set_clock(NEW_YEAR, CLOCK_SPEED);
        for _ in done..kills.min(done + KILLS_A_STATE_FOLDER) {
            load.tend.spawn(&[]);
            thread::sleep(Duration::from_millis(random.u64(..400)));
            load.tend.kill();
        }
        load.tend.start();
        until(|| Workload::jobs().iter().all(|job| !load.tend.runs(job).is_empty()));
        let last_slots = Workload::jobs().map(|job| {
            let due_at = millis(&load.tend.json(&format!("jobs show {job}"))["next_at"]) - 1000;
            load.tend.run(&format!("jobs disable {job}"));
            (job, due_at)
        });
        load.tend.run("resume");
        until(|| load.is_done());
        let runs = load.assert_promise_kept();
        for (job, due_at) in last_slots {
            let runs: Vec<_> = runs.iter().filter(|run| run["job"] == job).cloned().collect();
            assert_accounted(&runs, 1000);
            assert!(
                runs.iter().any(|run| millis(&run["last_due_at"]) >= due_at),
                "the last slots of {job} are missing"
            );
        }
        let lost = runs.iter().filter(|run| run["status"] == "lost").count();
        println!(
            "{} runs, {lost} lost, {} effects, {} sends",
            runs.len(),
            load.tend.lines("effects").len(),
            load.receiver.count()
        );
    }
}
