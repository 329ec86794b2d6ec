//! Tests `tend pause` and `tend resume`.

use crate::support::*;

const JOBS: &str = "[job_defaults]\nmissed = 'all'\n[jobs.command]\ncron = '30 * * * *'\nrun = 'true'\n\
                    [jobs.turn]\ncron = '30 * * * *'\nprompt = 'Go.'\n";

#[test]
fn a_pause_skips_slots_holds_one_shots_and_events_outlasts_a_restart_and_reminds_daily() {
    let model = Model::saying("Fine.");
    let mut tend =
        Tend::serving_at(NEW_YEAR, &format!("{}{JOBS}[jobs.once]\nat = '10m'\nsay = 'waited'", model.config()));
    assert_eq!(tend.json("pause")["state"], "paused");
    assert_has(&tend.try_run("heartbeat wake --text EVENT").stderr, &["waits for `tend resume`"]);
    tend.come_back_at("2027-01-02T00:10:00Z");
    let reminders = |tend: &Tend| tend.notices_with("This still needs you");
    until(|| tend.runs("turn").first().is_some_and(|run| run["count"] == 24) && reminders(&tend).len() == 1);
    assert_has(&only(reminders(&tend)), &["paused for 1d", "tend resume"]);
    assert_has(&tend.run("why once"), &["waits for the pause", "Next: tend resume"]);
    assert_eq!((tend.run("chat hello").as_str(), tend.run("jobs run command --wait").as_str()), ("Fine.\n", ""));
    assert_eq!((model.count(), tend.results().len()), (1, 0));

    tend.run("resume");
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("turn")), ["skipped paused 24"]);
    assert_has(model.asks()[1].opening(), &["EVENT"]);
    assert!(tend.results().contains(&"waited".to_owned()) && reminders(&tend).len() == 1);
}

#[test]
fn a_pause_for_models_lets_commands_run_and_ends_by_itself_even_while_the_gateway_is_down() {
    let model = Model::saying("Fine.");
    let mut tend = Tend::serving_at(NEW_YEAR, &format!("[scheduler]\nboot_delay = '0s'\n{}{JOBS}", model.config()));
    tend.run("pause --models --for 2h");
    tend.come_back_at("2027-01-01T02:40:00Z");
    tend.settle();
    assert_eq!(run_outcomes(&tend.runs("command")), ["succeeded"; 3]);
    assert_eq!(run_outcomes(&tend.runs("turn")), ["skipped paused 2", "succeeded"]);
    assert_eq!(tend.json("status")["state"], "ready");
}
