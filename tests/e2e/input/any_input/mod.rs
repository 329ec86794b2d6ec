//! Tests that no input makes the gateway panic or hang, and that a forced panic fails only one piece of work.

mod generated;
mod panics;

use crate::support::*;

#[test]
fn a_duration_that_overflows_is_refused_from_a_model_the_api_the_flags_and_the_config() {
    const TOO_LONG: &str = "18446744073709551615s 1000ms";
    let model = Model::obeying();
    let tend = Tend::serving(&model.config());
    let job = json!({"name": "a", "every": TOO_LONG, "say": "hi"});
    let refusals = [
        tend.call(&[("schedule", json!({"action": "add", "name": "a", "every": TOO_LONG, "say": "hi"}))]).concat(),
        tend.ask("POST /api/v1/jobs", &job.to_string()).1.to_string(),
        tend.fails(&format!("pause --for '{TOO_LONG}'"), 2),
        Tend::new(&format!("[jobs.a]\nat = '{TOO_LONG}'\nsay = 'hi'")).fails("config check", 78),
    ];
    refusals.iter().for_each(|refusal| assert_has(refusal, &["longer than 100 years"]));
}

#[test]
fn the_last_minute_of_the_year_9999_is_shown_in_any_zone() {
    let at = "9999-12-31 23:59";
    let mut tend = Tend::serving(&format!("timezone = 'America/New_York'\n[jobs.declared]\nat = '{at}'\nsay = 'hi'"));
    tend.run(&format!("jobs add added --at '{at}' --say hi"));
    tend.run(&format!("jobs add grid --every 1d --start '{at}' --say hi"));
    assert_has(&tend.fails("jobs add a --at 9999-12-31T23:59-05:00 --say hi", 2), &["years 0 to 9999"]);
    tend.stop();
    tend.start();
    for line in ["status", "jobs list", "jobs changes", "jobs export", "doctor", "why added"] {
        tend.run(line);
    }
    for job in ["declared", "added", "grid"] {
        assert_has(&tend.run(&format!("jobs show {job}")), &["9999-12-31"]);
    }
}
