//! Tests how a stop treats turns, goals and commands, and the time between TERM and KILL.

use rustix::process::Signal;

use super::*;

#[test]
fn a_signal_that_arrives_during_the_exec_is_handled_by_the_new_binary() {
    for_each([Signal::TERM, Signal::INT, Signal::HUP], |signal| {
        let mut tend = Tend::installed(BACKUP);
        tend.first_line("backup");
        tend.restart_around(|| tend.signal(signal));
        if signal != Signal::HUP {
            await_state(&tend, "draining");
            tend.write("finish", "");
            assert!(tend.exit().success());
            tend.start();
        }
        tend.finish_backup();
        assert_eq!((text(&tend.get("status")["state"]), tend.notices().len()), ("ready", 0));
    });
}

#[test]
fn a_turn_goes_on_in_a_drain_but_parks_before_an_external_step_in_its_last_fifth() {
    // Together the commands outlast the drain, and each of them fits into its last fifth many times.
    const STEPS: usize = 40;
    let model = Model::scripted(|ask| match ask.results().len() {
        STEPS => Say::text("Done."),
        step => Say::call("exec", json!({"command": format!("echo {step} >> steps; [ -e go ] || sleep 0.3")})),
    });
    let config = "[gateway]\ndrain = '10s'\n[scheduler]\nboot_delay = '0s'\n[jobs.long]\nat = '0s'\nprompt = 'Work.'";
    let mut tend = Tend::serving(&format!("{}{AGENT}{config}", model.config()));
    tend.first_line("work/steps");
    tend.signal(Signal::TERM);
    await_state(&tend, "draining");
    let before = tend.lines("work/steps").len();
    assert!(tend.exit().success());
    assert!((before + 2..STEPS).contains(&tend.lines("work/steps").len()), "{:?}", tend.lines("work/steps"));

    tend.write("work/go", "");
    tend.start();
    tend.settle();
    let run = tend.show(&only(tend.runs("long")));
    assert!(run["status"] == "succeeded" && attempts(&run)[0]["finish_reason"] != "interrupted", "{run:#}");
    assert_eq!(tend.lines("work/steps"), (0..STEPS).map(|step| step.to_string()).collect::<Vec<_>>());
    assert_eq!((model.count(), tend.notices()), (STEPS + 1, Vec::new()));
}

#[test]
fn a_goals_segment_parks_at_its_next_step_and_goes_on_after_the_boot() {
    let agent = Model::scripted(|ask| match ask.results().len() {
        0 => Say::call("exec", json!({"command": two_lines("first")})),
        1 => Say::call("exec", json!({"command": "echo >> second"})),
        _ => Say::text("Done."),
    });
    let GoalFixture { tend, agent, .. } = &mut GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work.");
    tend.first_line("work/first");
    tend.signal(Signal::TERM);
    await_state(tend, "draining");
    tend.write("work/go", "");
    assert!(tend.exit().success());
    assert_eq!((agent.count(), tend.path("work/second").exists()), (1, false));

    tend.start();
    assert_eq!(tend.await_goal(&goal, "completed verified")["turns_used"], 1);
    assert_eq!([agent.count(), tend.lines("work/first").len(), tend.lines("work/second").len()], [3, 1, 1]);
    assert_eq!(tend.notices_with("is paused"), [""; 0]);
}

/// `TEND_CLEANUP_SECONDS` sets how long the command takes to clean up. The default is just over that of `kill_after`.
#[test]
fn kill_after_gives_a_command_its_time_to_clean_up_and_ends_one_that_ignores_term() {
    for_each(["timed_out", "cancelled", "lost"], |status| {
        let clean_up = format!("sleep {} && echo > cleaned; exit 1", amount("TEND_CLEANUP_SECONDS", 6));
        let mut tend = Tend::serving(&format!(
            "[gateway]\ndrain = '1s'\n[job_defaults]\ntimeout = '{}'\n\
             [jobs.tidy]\nat = '0s'\nkill_after = '1h'\n\
             run = 'trap \"{clean_up}\" TERM; sleep 600 & echo $$ > tidy; wait'\n\
             [jobs.deaf]\nat = '0s'\nkill_after = '1s'\nrun = 'trap \"\" TERM; echo $$ > deaf; exec sleep 600'",
            if status == "timed_out" { "5s" } else { "1h" }
        ));
        let jobs = ["tidy", "deaf"];
        let pids = jobs.map(|job| tend.first_line(job));
        match status {
            "cancelled" => for_each(jobs, |job| drop(tend.run(&format!("tasks cancel {}", id(&only(tend.runs(job))))))),
            "lost" => {
                tend.stop();
                assert!(tend.path("cleaned").exists() && !pids.iter().any(|pid| is_alive(pid)));
                tend.start();
            }
            _ => {}
        }
        jobs.iter().for_each(|job| drop(tend.await_run(job, status)));
        until(|| !pids.iter().any(|pid| is_alive(pid)));
        assert!(tend.path("cleaned").exists());
    });
}

#[test]
fn commands_that_the_new_binary_could_not_adopt_yet_still_get_the_drain() {
    let mut tend = Tend::installed(BACKUP);
    tend.first_line("backup");
    if !tend.path("state/tend.db-wal").exists() {
        return;
    }
    let other_program = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    let status = tend.restart_around(|| other_program.execute_batch("BEGIN IMMEDIATE").unwrap());
    assert!(status["store_error"].is_string(), "{status:#}");
    tend.signal(rustix::process::Signal::TERM);
    await_state(&tend, "draining");
    drop(other_program);
    until(|| tend.get("status")["store_error"].is_null());
    tend.write("finish", "");
    assert!(tend.exit().success());
    tend.start();
    tend.finish_backup();
}
