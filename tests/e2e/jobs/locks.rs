//! Tests `lock`, which keeps jobs from running together.

use crate::support::*;

/// A job that holds the lock until the file `go` exists.
const HOLDER: &str =
    "[jobs.holder]\nevery = '1d'\nlock = 'disk'\nrun = 'echo >> held; until test -e go; do sleep 0.05; done'\n";

#[test]
fn a_waiting_run_takes_no_place_and_none_of_its_timeout_and_why_names_the_holder() {
    let others = "[jobs.waiter]\nevery = '1d'\nlock = 'disk'\ntimeout = '1m'\nrun = 'test -e go'\n\
                  [jobs.free]\nevery = '1d'\nlock = 'net'\nrun = 'true'";
    let tend = Tend::serving_at(NEW_YEAR, &format!("[gateway]\nmax_runs = 2\n{HOLDER}{others}"));
    tend.run("jobs run holder");
    let holder = tend.await_run("holder", "running");
    tend.run("jobs run waiter");
    tend.run("jobs run free --wait");
    tend.jump_to("2027-01-01T01:00:00Z");
    let named = format!("waits for the lock \"disk\", which {} of job \"holder\" holds", id(&holder));
    assert_has(&tend.run("why waiter"), &[&named, &format!("tend why {}", id(&holder))]);
    tend.write("go", "");
    tend.await_run("waiter", "succeeded");
}

#[test]
fn jobs_that_are_due_together_run_one_at_a_time() {
    let job = |number| {
        format!(
            "[jobs.job-{number}]\nat = '0s'\nlock = 'disk'\nrun = 'mkdir busy && sleep 0.05 && rmdir busy && echo >> done'\n"
        )
    };
    let tend = Tend::serving(&(0..8).map(job).collect::<String>());
    until(|| tend.lines("done").len() == 8 || !tend.notices().is_empty());
    assert_eq!(tend.notices(), [""; 0]);
}

#[test]
fn missed_slots_start_in_their_order_whatever_their_job_and_their_pool() {
    let model = Model::saying("Done.");
    let jobs = "[scheduler]\nboot_delay = '1s'\n[job_defaults]\nlock = 'disk'\n\
                [jobs.a-upload]\ncron = '0 4 * * *'\nsay = 'Free.'\nto = 'none'\n\
                [jobs.b-backup]\ncron = '0 3 * * *'\nrun = 'echo backup'\n\
                [jobs.c-review]\ncron = '30 2 * * *'\nprompt = 'Look.'\n\
                [jobs.d-dump]\ncron = '0 2,5 * * *'\nmissed = 'all'\nrun = 'echo dump $TEND_DUE_AT'";
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + jobs));
    tend.stop();
    tend.set_clock("2027-01-02T06:00:00Z", 1);
    tend.start();
    until(|| tend.results().len() == 6);
    let dump = |day, hour| format!("dump 2027-01-0{day}T0{hour}:00:00Z");
    let results: Vec<_> = tend.results().iter().map(|text| text.trim().to_owned()).collect();
    assert_eq!(results, [dump(1, 2), dump(1, 5), dump(2, 2), "Done.".into(), "backup".into(), dump(2, 5)]);
}

#[test]
fn the_order_holds_when_more_jobs_are_overdue_than_one_pass_reads() {
    let filler = |number| format!("[jobs.filler-{number}]\ncron = '0 4 * * *'\nsay = 'Hi.'\nto = 'none'\n");
    // The job that is due first on the second day has the later cursor.
    let locked = "[jobs.late]\ncron = '0 3 * * *'\nlock = 'disk'\nrun = 'echo late >> order'\n\
                  [jobs.early]\ncron = '0 2 2 * *'\nlock = 'disk'\nrun = 'echo early >> order'";
    let mut tend = Tend::serving_at(NEW_YEAR, &((0..450).map(filler).collect::<String>() + locked));
    tend.come_back_at("2027-01-02T06:00:00Z");
    until(|| tend.lines("order").len() == 2);
    assert_eq!(tend.lines("order"), ["early", "late"]);
}

#[test]
fn a_run_keeps_the_lock_between_its_tries() {
    let jobs = "[jobs.flaky]\nevery = '1d'\nlock = 'disk'\nretries = 1\nrun = 'echo try >> order; test -e go'\n\
                [jobs.next]\nevery = '1d'\nlock = 'disk'\nrun = 'echo next >> order'";
    let mut tend = Tend::new(jobs);
    tend.set_clock(NEW_YEAR, 0);
    tend.start();
    tend.run("jobs run flaky");
    tend.await_run("flaky", "waiting");
    tend.run("jobs run next");
    assert_has(&tend.run("why next"), &["of job \"flaky\" holds"]);
    tend.write("go", "");
    tend.jump_to("2027-01-01T00:01:00Z");
    tend.await_run("next", "succeeded");
    assert_eq!(tend.lines("order"), ["try", "try", "next"]);
}

#[test]
fn a_crash_frees_the_lock_only_once_its_command_is_gone() {
    let jobs = "[jobs.holder]\nevery = '1d'\nlock = 'disk'\nrun = 'echo $$ > pid; exec sleep 600'\n\
                [jobs.waiter]\nevery = '1d'\nlock = 'disk'\nrun = '! grep -qs \"^State:.[RSD]\" /proc/$(cat pid)/status'";
    let mut tend = Tend::serving(jobs);
    tend.run("jobs run holder");
    tend.first_line("pid");
    tend.run("jobs run waiter");
    tend.kill();
    tend.start();
    tend.settle();
    assert_eq!(each(&tend.runs("holder"), "status"), ["lost"]);
    assert_eq!(each(&tend.runs("waiter"), "status"), ["succeeded"]);
}

#[test]
fn a_restart_leaves_the_lock_with_the_command_that_it_carries_over() {
    let tend = Tend::serving(&format!("{HOLDER}[jobs.waiter]\nevery = '1d'\nlock = 'disk'\nrun = 'test -e go'"));
    tend.run("jobs run holder");
    until(|| tend.lines("held").len() == 1);
    tend.run("jobs run waiter");
    tend.run("restart");
    assert_has(&tend.run("why waiter"), &["of job \"holder\" holds"]);
    tend.write("go", "");
    tend.await_run("waiter", "succeeded");
}

#[test]
fn max_late_gives_up_the_wait_while_the_lock_is_still_held() {
    let waiter = "[jobs.waiter]\ncron = '0 1 * * *'\nlock = 'disk'\nmax_late = '1h'\nrun = 'true'";
    let tend = Tend::serving_at(NEW_YEAR, &format!("{HOLDER}{waiter}"));
    tend.run("jobs run holder");
    assert_has(&tend.try_run("jobs run holder").stderr, &["this one waits for the lock \"disk\""]);
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.await_run("waiter", "queued");
    tend.jump_to("2027-01-01T02:00:01Z");
    assert_eq!(tend.await_run("waiter", "skipped")["reason"], "missed");
    assert_has(&only(tend.notices_with("past `max_late`")), &["waiter"]);
}

#[test]
fn an_event_that_finds_its_half_of_the_pool_full_does_not_hold_up_a_run_that_is_on_time() {
    let jobs = format!(
        "[gateway]\nmax_runs = 2\n[jobs.first]\nmanual = true\nsay = 'Go.'\n\
         [jobs.hog]\nafter = 'first'\nrun = '{UNTIL_GO}'\n\
         [jobs.next]\nafter = 'first'\nlock = 'disk'\nrun = 'echo next >> order'\n\
         [jobs.urgent]\nmanual = true\nlock = 'disk'\nrun = 'echo urgent >> order'"
    );
    let tend = Tend::serving(&jobs);
    tend.run("jobs run first --wait");
    tend.await_run("hog", "running");
    tend.await_run("next", "queued");
    tend.run("jobs run urgent --wait");
    assert_eq!(tend.lines("order"), ["next", "urgent"]);
}
