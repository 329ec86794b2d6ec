//! Tests background tasks, the audit, and how long the ledger keeps its rows.

use crate::support::*;

#[test]
fn the_end_of_a_background_task_is_pushed_as_its_owner_chose() {
    let tend = Tend::serving("");
    assert_eq!(tend.run("run --wait -- echo '$HOME'"), "$HOME\n");
    tend.run("run --wait -- 'test -e config.toml && true'");
    assert_has(&tend.fails("run --wait -- sh -c 'echo broken >&2; exit 3'", 1), &["exit status 3"]);
    tend.run("run --wait --notify silent -- echo unheard");
    tend.run("run --wait --to none -- echo unheard");
    let task = tend.json(&format!("run --notify state_changes -- '{UNTIL_GO}'"));
    until(|| tend.notices().len() == 2);
    tend.run(&format!("tasks cancel {}", id(&task)));
    let muted = tend.json(&format!("run -- '{UNTIL_GO}'"));
    assert_eq!(tend.json(&format!("tasks notify {} silent", id(&muted)))["notify"], "silent");
    tend.write("go", "");
    tend.settle();

    let results = tend.results();
    assert_eq!(results.len(), 3, "{results:#?}");
    for (result, piece) in results.iter().zip(["$HOME", "&& true`) has succeeded", "was cancelled"]) {
        assert_has(result, &[piece]);
    }
    assert_has(&tend.notices().concat(), &["failed", "broken", "is running"]);
    assert_has(&tend.run(&format!("why {}", id(&muted))), &["set to be silent"]);
    assert_has(&tend.fails("run --cwd gone -- true", 2), &["gone"]);
    assert_eq!(each(&tend.list("tasks list"), "origin"), ["task"; 7]);
}

#[test]
fn a_blocked_result_is_handed_over_again_or_dismissed_and_never_made_again() {
    let receiver = Server::scripted(|_, number| Answer::Status(if number < 2 { 400 } else { 200 }));
    let tend = Tend::serving(&receiver.channel("ops"));
    let [first, second] = [(); 2].map(|()| tend.json("run --wait --to ops -- 'echo >> starts; echo result'"));
    tend.settle();
    assert_eq!(each(&tend.list("tasks audit"), "kind"), ["blocked", "blocked", "delivery_failed", "delivery_failed"]);
    tend.run(&format!("tasks retry {}", id(&first)));
    tend.run(&format!("tasks dismiss {}", id(&second)));
    tend.settle();
    assert_eq!(
        (&tend.show(&first)["delivery"], tend.lines("starts").len(), receiver.count()),
        (&json!("delivered"), 2, 3)
    );
    assert_eq!(tend.list("tasks audit").len(), 0);
    assert_has(&tend.fails(&format!("tasks retry {}", id(&first)), 2), &["no result that waits"]);
}

#[test]
fn the_audit_finds_what_is_stale_or_out_of_order() {
    let tend = Tend::serving_at("2027-01-01T12:00:00Z", "[gateway]\nmax_runs = 1");
    let [running, queued] = [(); 2].map(|()| tend.json(&format!("run -- 'echo >> starts; {UNTIL_GO}'")));
    tend.first_line("starts");
    for (time, kinds) in
        [("12:09", &[][..]), ("12:11", &["stale_queued"]), ("12:31", &["stale_queued", "stale_running"])]
    {
        tend.jump_to(&format!("2027-01-01T{time}:00Z"));
        assert_eq!(each(&tend.list("tasks audit"), "kind"), kinds);
    }
    assert_eq!(each(&tend.list("tasks audit"), "id"), [id(&queued), id(&running)]);
    tend.jump_to("2027-01-01T11:00:00Z");
    tend.write("go", "");
    tend.settle();
    assert_eq!(each(&tend.list("tasks audit"), "kind"), ["inconsistent_times"; 2]);
}

#[test]
fn history_goes_by_age_but_not_a_jobs_latest_run_nor_what_awaits_a_person() {
    let receiver = Server::scripted(|_, _| Answer::Status(400));
    let mut tend = Tend::serving_at(
        NEW_YEAR,
        &(receiver.channel("ops") + "[retention]\nruns = 1\n[jobs.rare]\nevery = '900d'\nsay = 'hi'"),
    );
    let [uncertain, abandoned] = [(); 2].map(|()| tend.json(&format!("run -- 'echo >> starts; {UNTIL_GO}'")));
    until(|| tend.lines("starts").len() == 2);
    tend.kill();
    tend.start();
    tend.run(&format!("resolve {} --abandon", id(&abandoned)));
    let blocked = tend.json("run --wait --to ops -- echo hi");
    let [old, latest] = [(); 2].map(|()| tend.json("jobs run rare --wait"));
    tend.settle();
    for (day, kept) in [
        ("01-02", &[&uncertain, &blocked, &old, &latest][..]),
        ("01-08", &[&uncertain, &blocked, &latest]),
        ("01-31", &[&latest]),
    ] {
        tend.jump_to(&format!("2027-{day}T01:00:00Z"));
        until(|| tend.list("tasks list").len() == kept.len());
        assert_eq!(each(&tend.list("tasks list"), "id"), kept.iter().map(|run| id(run)).collect::<Vec<_>>());
    }
    until(|| tend.outbox().len() == 1);
    assert_eq!(tend.show(&latest)["delivery"], "delivered");
}

#[test]
fn after_a_jump_of_over_thirty_days_pruning_waits_a_day() {
    let mut tend = Tend::serving_at(NEW_YEAR, "[jobs.marker]\nevery = '900d'\nsay = 'hi'");
    tend.run("run --wait -- true");
    tend.stop();
    // The job scan that reports this damaged job runs after the pruning by age, so its notice shows that pruning is
    // over.
    tend.tamper("UPDATE jobs SET spec = '{', source = 'cli', name = 'damaged'");
    tend.set_clock("2027-03-01T00:00:00Z", 1);
    tend.start();
    until(|| tend.notices().len() == 1);
    assert_eq!(tend.list("tasks list").len(), 1);
    tend.jump_to("2027-03-02T01:00:00Z");
    until(|| tend.list("tasks list").is_empty());
}

#[test]
fn a_job_keeps_two_thousand_runs_and_as_many_skips() {
    let mut tend = Tend::serving_at(NEW_YEAR, "[jobs.busy]\nevery = '1m'\nsay = 'hi'");
    tend.stop();
    tend.tamper(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 6000)
         INSERT INTO runs (id, origin, job, due_at, status, created_at, ended_at)
         SELECT 'run_' || i, 'schedule', 'busy', 1798761600000 - 6000000 + i * 1000,
                iif(i % 2, 'skipped', 'succeeded'), 1798761600000, 1798761600000 FROM n",
    );
    tend.start();
    until(|| tend.try_run("tasks show run_2000").code == 2 && tend.try_run("tasks show run_1999").code == 2);
    let runs = tend.runs("busy");
    assert_eq!((runs.len(), id(&runs[0])), (4000, "run_2001"));
    assert_has(&tend.fails("jobs backfill busy --from 90m", 2), &["--force"]);
}
