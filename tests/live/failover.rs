//! Tests several gateways under load, while they and their database stop and restart.

use std::collections::HashSet;

use rustix::process::Signal;

use crate::support::*;

const EFFECT: &str = "echo $TEND_IDEMPOTENCY_KEY $TEND_STATE_DIR >> SHARED/effects";

fn key_of(run: &Value) -> String {
    format!("{}@{}", text(&run["job"]), text(&run["due_at"]))
}

fn has_a_result(run: &Value) -> bool {
    run["output"].as_str().is_some_and(|output| !output.is_empty())
}

/// Returns the config of `count` jobs that run every second. Every tenth job has a result to send.
fn jobs(count: usize) -> String {
    let result = |number: usize| if number.is_multiple_of(10) { "; echo $TEND_IDEMPOTENCY_KEY" } else { "" };
    (0..count).map(|n| format!("[jobs.job-{n}]\nevery = '1s'\nto = 'ops'\nrun = '{EFFECT}{}'\n", result(n))).collect()
}

/// Waits for `count` effects. The timeout restarts after every hundred.
fn await_effects(fleet: &Fleet, count: usize) {
    for so_far in (0..count).step_by(100).chain([count]) {
        until(|| fleet.shared.read("effects").matches('\n').count() >= so_far);
    }
}

/// Disables the jobs, asserts that their runs account for every slot and every effect, and returns the runs.
fn assert_each_effect_once(fleet: &Fleet, count: usize) -> Vec<Value> {
    let (tend, mut runs) = (&fleet[0], Vec::new());
    (0..count).for_each(|n| drop(tend.run(&format!("jobs disable job-{n}"))));
    tend.settle();
    for n in 0..count {
        let of_job = tend.runs(&format!("job-{n}"));
        assert_accounted(&of_job, 1000);
        runs.extend(of_job);
    }
    let lines = fleet.shared.lines("effects");
    let (effects, hosts): (HashSet<_>, HashSet<_>) = lines.iter().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(
        (effects.len(), hosts.len()),
        (lines.len(), fleet.gateways.len()),
        "an effect came twice, or a gateway had none"
    );
    let mut explained = 0;
    for run in &runs {
        let has_had_its_effect = effects.contains(&*key_of(run));
        assert!(run["status"] == "lost" || has_had_its_effect == (run["status"] == "succeeded"), "{run:#}");
        explained += usize::from(has_had_its_effect);
    }
    assert_eq!(explained, effects.len());
    assert_has(&tend.try_run("doctor").stdout, &["the database is whole"]);
    runs
}

/// Starts a command on the gateway that runs until the test writes the file `go`.
fn keep_busy(tend: &Tend) -> Value {
    let run = tend.json(&format!("run --cwd . -- sh -c 'echo $$ > started; {UNTIL_GO}; echo done'"));
    tend.first_line("started");
    run
}

#[test]
fn thousands_of_occurrences_outlast_a_kill_a_freeze_and_a_restart_of_the_database() {
    const JOBS: usize = 100;
    let (slots, receiver) = (amount("TEND_SLOTS", 2000), Server::accepting());
    let mut fleet = Fleet::serving(3, &format!("lease = '20s'\n{}{}", receiver.channel("ops"), jobs(JOBS)));
    await_effects(&fleet, slots / 10);

    let killed = keep_busy(&fleet[1]);
    fleet[1].kill();
    assert_eq!(fleet[0].show(&killed)["status"], "running", "only an expired lease proves a peer dead");
    until(|| fleet[0].show(&killed)["status"] == "lost");
    assert!(fleet.database.query("SELECT mark FROM leftovers").iter().any(|mark| mark == id(&killed)));
    fleet[1].start();
    await_effects(&fleet, slots * 35 / 100);

    let (frozen, incarnation) = (keep_busy(&fleet[2]), fleet[2].json("status")["gateway"].clone());
    fleet[2].signal(Signal::STOP);
    fleet[2].write("go", "");
    until(|| fleet[0].show(&frozen)["status"] == "lost");
    let as_judged = fleet[0].show(&frozen);
    assert_eq!(as_judged["reason"], "uncertain_effect");
    fleet[2].signal(Signal::CONT);
    until(|| fleet.seen_by(0) == ["a", "b", "c"]);
    assert_ne!(fleet[2].json("status")["gateway"], incarnation);
    assert_eq!(fleet[0].show(&frozen), as_judged, "the thawed gateway has written to a run that it had lost");
    await_effects(&fleet, slots * 7 / 10);

    Fleet::control_the_server(&["restart", "--mode", "immediate"]);
    // The waits for the leases may have taken the count past its mark, and some slots must follow the crash.
    await_effects(&fleet, slots.max(fleet.shared.lines("effects").len() + 5 * JOBS));
    until(|| fleet.seen_by(0) == ["a", "b", "c"]);

    let runs = assert_each_effect_once(&fleet, JOBS);
    let (messages, arrived) = (fleet[0].list("outbox list"), receiver.texts());
    assert_eq!(arrived.iter().collect::<HashSet<_>>().len(), arrived.len(), "a message came twice");
    for run in runs.iter().filter(|run| run["status"] == "lost" || has_a_result(run)) {
        let tells_of_it =
            |message: &&Value| message["run"] == run["id"] && message["notice"] == (run["status"] == "lost");
        let message = only(messages.iter().filter(tells_of_it).collect());
        let has_arrived = arrived.iter().any(|text| *text == message["text"]);
        assert!(message["notice"] == true || has_arrived || message["status"] == "unknown", "{message:#}");
    }
    assert_has(&fleet[0].notices().concat(), &["\"b\" on", "\"c\" on", "\"b\" is running"]);
    let count = |status: &str| runs.iter().filter(|run| run["status"] == status).count();
    println!(
        "{} succeeded, {} lost, {} skips, {} sends",
        count("succeeded"),
        count("lost"),
        count("skipped"),
        arrived.len()
    );
}

#[test]
fn a_rolling_restart_misses_no_slot() {
    const JOBS: usize = 10;
    let receiver = Server::accepting();
    let config =
        format!("{}[job_defaults]\nmissed = 'skip'\noverlap = 'allow'\n{}", receiver.channel("ops"), jobs(JOBS));
    let mut fleet = Fleet::serving(3, &config);
    for index in [0, 1, 2, 0, 1, 2] {
        await_effects(&fleet, fleet.shared.lines("effects").len() + 2 * JOBS);
        fleet[index].stop();
        fleet[index].start();
    }
    let runs = assert_each_effect_once(&fleet, JOBS);
    let was_disabled =
        |run: &Value| run["reason"] == "withdrawn" || run["error"].to_string().contains("changed or stopped");
    assert!(runs.iter().all(|run| run["status"] == "succeeded" || was_disabled(run)), "{runs:#?}");
    assert_eq!(receiver.count(), runs.iter().filter(|run| has_a_result(run)).count());
    assert_eq!(fleet[0].notices(), [""; 0]);
}

#[test]
fn a_draining_gateway_finishes_its_run_while_the_other_takes_all_new_work() {
    let mut fleet = Fleet::serving(2, &format!("[jobs.each]\nevery = '1d'\nrun = '{EFFECT}'"));
    let run = keep_busy(&fleet[0]);
    fleet[0].run("restart --drain --no-wait");
    until(|| fleet[1].json("status")["gateways"][0]["state"] == "draining");
    (0..5).for_each(|_| drop(fleet[1].run("jobs run each --wait")));
    assert!(fleet.shared.lines("effects").iter().all(|line| fleet.index_of(line.split_once(' ').unwrap().1) == 1));
    fleet[1].stop();
    fleet[1].start();
    assert_eq!(fleet[1].results(), [""; 0], "the restart is reported before it is over");
    fleet[0].write("go", "");
    until(|| fleet[0].boots() == 2);
    assert_eq!(fleet[1].show(&run)["status"], "succeeded");
    assert_eq!(fleet[1].results().concat().matches("Tend restarted").count(), 1);
}

#[test]
fn a_gateway_that_cannot_renew_ends_its_children_before_its_lease_runs_out() {
    let work = "[jobs.work]\nat = '0s'\nidempotent = true\n\
                run = 'echo $$ >> SHARED/starts; [ -e $TEND_STATE_DIR/../go ] || exec sleep 600'";
    let config = format!("lease = '20s'\n{work}");
    let mut fleet = Fleet::new(2, &config);
    let wire = Wire::to(&fleet.database);
    fleet.configure(0, &wire.address, &config);
    fleet[0].start();
    let child = fleet.shared.first_line("starts");
    wire.set_cut(true);

    until(|| fleet[0].json("status")["state"] == "paused");
    assert_has(&fleet[0].run("status"), &["No work starts", "PostgreSQL"]);
    fleet[0].fails("jobs add other --every 1h --say hi", 1);
    // No peer is running yet, so the gateway itself must kill the child. A peer on this host could have killed it too.
    until(|| !is_alive(&child));
    assert_eq!(fleet.database.query("SELECT lease_until > extract(epoch FROM now()) * 1000 FROM gateways"), ["t"]);
    fleet[1].write("go", "");
    fleet[1].start();
    assert_eq!(fleet[1].await_run("work", "succeeded")["attempts"][0]["decision"], "retry_safe");
    assert_eq!(fleet.shared.lines("starts").len(), 2);
    wire.set_cut(false);
    until(|| fleet[0].json("status")["state"] == "ready");
    assert_eq!(fleet.seen_by(0), ["a", "b"]);
}

#[test]
fn a_boot_ends_the_children_that_failover_on_another_host_could_not() {
    let mut fleet = Fleet::serving(1, "");
    keep_busy(&fleet[0]);
    let child = fleet[0].first_line("started");
    fleet[0].kill();
    // Write the rows that a successor on another host leaves behind after it has recovered the dead gateway.
    fleet.database.query(
        "INSERT INTO leftovers SELECT seat, run, NULL, 0 FROM gateways, attempts;
         UPDATE runs SET status = 'lost', ended_at = created_at; UPDATE attempts SET ended_at = started_at; DELETE FROM gateways",
    );
    assert!(is_alive(&child));
    fleet[0].start();
    assert!(!is_alive(&child) && fleet.database.query("SELECT mark FROM leftovers").is_empty());
}

#[test]
fn one_gateway_at_a_time_listens_and_watches_and_the_next_goes_on_after_a_stop_or_a_kill() {
    let (chat, model) = (Chat::new(Kind::Discord), Model::saying("Heard."));
    let stream = "[jobs.lines]\nstream = 'flock -n SHARED/lock sh -c \"echo $TEND_STATE_DIR >> SHARED/starts; sleep 600\"'\nsay = 'x'";
    let config = format!("lease = '20s'\n{}{}{stream}", model.config(), chat.listening_channel("phone"));
    let mut fleet = Fleet::serving(3, &config);
    for round in 1..=3 {
        until(|| chat.record().connections >= round && fleet.shared.lines("starts").len() >= round);
        chat.owner_says("Hello.");
        chat.await_posts(round);
        let holder = fleet.index_of(&fleet.shared.lines("starts")[round - 1]);
        fleet[holder].settle();
        assert_eq!((chat.texts().len(), fleet.shared.lines("starts").len()), (round, round));
        assert!(chat.record().connections == round);
        match round {
            1 => {
                // Stop the third gateway first, so that the second takes over both assignments.
                fleet[2].stop();
                fleet[holder].stop();
                until(|| chat.record().connections > 1 && fleet.shared.lines("starts").len() > 1);
                fleet[2].start();
            }
            2 => fleet[holder].kill(),
            _ => assert_eq!(holder, 2),
        }
    }
}

#[test]
fn a_send_that_a_dead_gateway_began_is_unknown_and_a_live_ones_is_left_alone() {
    let receiver = Server::scripted(|_, _| Answer::Withhold);
    let mut fleet = Fleet::new(2, &format!("lease = '20s'\n{}timeout = '10m'", receiver.channel("ops")));
    fleet[0].start();
    let message = fleet[0].send_until("hello --to ops", "sending");
    receiver.await_count(1);
    fleet[1].start();
    fleet[1].await_message(id(&message), "sending");
    fleet[0].kill();
    fleet[1].await_message(id(&message), "unknown");
    assert_eq!(receiver.count(), 1);
}
