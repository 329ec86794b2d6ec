//! Tests provider errors: retries, fallbacks, and the errors that are not retried.

use crate::support::*;

fn retrying(model: &Model) -> String {
    model.config().replace("retries = 0\n", "")
}

fn with_a_fallback(first: &Model, second: &Model) -> String {
    let spare = second.config().replace("models.scripted", "models.spare");
    format!(
        "{}fallbacks = ['spare']\n{spare}[agents.main]\nmodel = 'scripted'\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n",
        retrying(first)
    )
}

fn serving_fast(config: &str) -> Tend {
    let mut tend = Tend::new(config);
    tend.set_clock(NEW_YEAR, 30);
    tend.start();
    tend
}

#[test]
fn a_refusal_after_a_tool_call_goes_on_at_the_fallback_and_the_tool_is_not_repeated() {
    let refusals = [
        (429, json!({"code": "insufficient_quota", "message": "No credit."})),
        (400, json!({"message": "Your credit balance is too low."})),
        (400, json!({"message": "Bad key.", "details": [{"reason": "API_KEY_INVALID"}]})),
        (401, json!({"message": "Bad key."})),
    ];
    for_each(refusals, |(status, error)| {
        let first =
            Model::scripted(
                move |ask| if ask.number == 0 { ask.obey() } else { Say::Refusal(status, "1", error.clone()) },
            );
        let second = Model::obeying();
        let tend = Tend::serving(
            &(with_a_fallback(&first, &second)
                + &job_calling(
                    "pay",
                    &[("exec", json!({"command": "echo >> paid"})), ("read", json!({"path": "paid"}))],
                )),
        );
        let run = tend.await_run("pay", "succeeded");
        assert_eq!((tend.lines("work/paid").len(), first.count(), second.count()), (1, 2, 2));
        assert_eq!(
            each(run["steps"].as_array().unwrap(), "model"),
            ["scripted", "-", "scripted", "spare", "-", "spare"]
        );
        assert_has(&only(tend.notices()), &["\"scripted\" is failing", "\"spare\" stands in"]);
    });
}

#[test]
fn a_passing_trouble_retries_only_that_call() {
    for_each([429, 500, 529, 0], |status| {
        let model = Model::scripted(move |ask| match (ask.number, status) {
            (1 | 2, 0) => Say::Cut,
            (1 | 2, _) => Say::Status(status),
            _ => ask.obey(),
        });
        let tend = serving_fast(&retrying(&model));
        assert_has(&only(tend.call(&[("message", json!({"text": "once"}))])), &["Queued"]);
        assert_eq!((model.count(), tend.results(), tend.notices().len()), (4, vec!["once".to_owned()], 0));
        assert_eq!(model.requests()[1].raw, model.requests()[3].raw);
    });
}

#[test]
fn five_retries_are_the_most_and_then_each_fallback_is_tried() {
    let (first, second) = (Model::scripted(|_| Say::Status(503)), Model::scripted(|_| Say::Status(502)));
    let tend = serving_fast(&(with_a_fallback(&first, &second) + "[jobs.brief]\nevery = '30d'\nprompt = 'Go.'"));
    tend.run("jobs run brief");
    let run = tend.await_run("brief", "failed");
    assert_eq!((first.count(), second.count(), &run["reason"]), (6, 1, &json!("provider_outage")));
    assert_has(&only(tend.notices()), &["503", "502"]);
    // The fallback is not marked as failing. Once the first model recovered, no call to the fallback would clear the
    // mark.
    assert_eq!(tend.json("status")["failing_models"], json!(["scripted"]));
}

#[test]
fn a_wait_that_the_provider_asks_for_outlasts_a_restart_and_holds_the_lane() {
    let model = Model::scripted(|ask| {
        if ask.number == 0 { Say::Refusal(429, "600", json!("Slow down.")) } else { Say::text("Done.") }
    });
    let jobs = "[job_defaults]\nsession = 'main'\n[jobs.first]\nat = '0s'\nprompt = 'FIRST'\n[jobs.second]\nevery = '1d'\nprompt = 'SECOND'";
    let mut tend = Tend::serving_at(NEW_YEAR, &(retrying(&model) + jobs));
    tend.await_run("first", "waiting");
    tend.run("jobs run second");
    tend.come_back_at("2027-01-01T00:08:00Z");
    assert_has(&tend.run("why first"), &["tried again", "Slow down."]);
    assert_eq!((model.count(), run_outcomes(&tend.runs("second"))), (1, vec!["queued".to_owned()]));
    tend.jump_to("2027-01-01T00:11:00Z");
    tend.await_run("second", "succeeded");
    assert_has(model.asks()[1].opening(), &["FIRST"]);
}

#[test]
fn yesterdays_turn_that_waited_for_a_retry_does_not_take_the_place_of_todays() {
    let model = Model::scripted(|ask| {
        if ask.number == 0 { Say::Refusal(429, "600", json!("Slow down.")) } else { Say::text("Done.") }
    });
    let job = "[scheduler]\nboot_delay = '0s'\n[jobs.brief]\ncron = '30 7 * * *'\nprompt = 'Go.'";
    let mut tend = Tend::serving_at(NEW_YEAR, &(retrying(&model) + job));
    tend.jump_to("2027-01-01T07:30:00Z");
    tend.await_run("brief", "waiting");
    tend.come_back_at("2027-01-02T08:30:00Z");
    tend.await_run("brief", "succeeded");
    assert_eq!(run_outcomes(&tend.runs("brief")), ["lost too_old", "succeeded"]);
}

#[test]
fn a_request_that_is_rejected_and_has_nothing_to_repair_goes_to_the_fallback_at_once() {
    let (first, second) = (Model::scripted(|_| Say::Status(400)), Model::saying("Fine."));
    let tend = Tend::serving(&with_a_fallback(&first, &second));
    assert_eq!((tend.run("chat hello"), first.count()), ("Fine.\n".to_owned(), 1));
    assert_has(&only(tend.notices()), &["\"scripted\" is failing", "400"]);
}

#[test]
fn anthropic_is_asked_to_cache_only_what_will_be_sent_again() {
    let model = Model::saying("Fine.");
    let tend = Tend::serving(&(model.config_as("anthropic") + "[jobs.once]\nevery = '1d'\nprompt = 'Go.'"));
    ["jobs run once --wait", "chat one", "chat two"].iter().for_each(|line| drop(tend.run(line)));
    let requests = model.requests();
    assert_eq!(
        requests.iter().map(|request| request.raw.matches("cache_control").count()).collect::<Vec<_>>(),
        [0, 2, 2]
    );
}

#[test]
fn an_event_whose_turn_failed_after_it_had_acted_goes_to_the_owner_and_to_no_second_turn() {
    let model = Model::scripted(|ask| {
        if ask.results().is_empty() { Say::call("message", json!({"text": "once"})) } else { Say::Status(500) }
    });
    let tend = Tend::serving(&model.config());
    tend.fails("heartbeat wake --text EVENT --wait", 1);
    tend.settle();
    assert_has(&tend.notices().join("\n"), &["after it had acted", "EVENT"]);
    assert_eq!(tend.results(), ["once"]);
}

#[test]
fn a_turn_that_has_acted_outlasts_its_job_and_one_that_has_not_gives_its_slot_back() {
    let model = Model::scripted(|ask| match (ask.number, ask.results().len()) {
        (..3, 0) if ask.opening().contains("DO ") => ask.obey(),
        (..3, _) => Say::Refusal(429, "600", json!("Slow down.")),
        _ => Say::text("Done."),
    });
    let jobs = job_calling("acted", &[("message", json!({"text": "once"}))]) + "[jobs.idle]\nat = '0s'\nprompt = 'Go.'";
    let tend = Tend::serving_at(NEW_YEAR, &(retrying(&model) + &jobs));
    for job in ["acted", "idle"] {
        tend.await_run(job, "waiting");
        tend.run(&format!("jobs disable {job}"));
    }
    tend.run("jobs enable idle");
    tend.jump_to("2027-01-01T00:11:00Z");
    tend.await_run("idle", "succeeded");
    tend.await_run("acted", "succeeded");
}

#[test]
fn a_turns_attempts_share_its_timeout() {
    let model = Model::scripted(|ask| match ask.number % 2 {
        0 => Say::call("exec", json!({"command": "sleep 0.7"})),
        _ => Say::Status(429),
    });
    let tend =
        serving_fast(&(with_a_fallback(&model, &model) + "[jobs.slow]\nat = '0s'\nprompt = 'Go.'\ntimeout = '2s'"));
    tend.await_run("slow", "timed_out");
    assert!(model.count() <= 6);
}

#[test]
fn a_fallback_that_has_no_room_is_passed_over() {
    let (first, second) = (Model::scripted(|_| Say::Status(401)), Model::saying("Fine."));
    let config = with_a_fallback(&first, &second).replace("['spare']", "['tiny', 'spare']");
    let tend =
        Tend::serving(&(config + &first.config().replace("models.scripted", "models.tiny") + "context_tokens = 100"));
    assert_eq!((tend.run("chat hello"), first.count()), ("Fine.\n".to_owned(), 1));
}

#[test]
fn a_fallback_that_the_turn_has_outgrown_is_passed_over_and_hides_no_cause() {
    for_each([("['small', 'spare']", "Fine."), ("['small']", "401")], |(fallbacks, told)| {
        let write = || Say::call("write", json!({"path": "report", "content": "x".repeat(40_000)}));
        let first = Model::scripted(move |ask| if ask.number == 0 { write() } else { Say::Status(401) });
        let (small, spare) = (Model::saying("Too small."), Model::saying("Fine."));
        let config = with_a_fallback(&first, &spare).replace("['spare']", fallbacks);
        let tend = Tend::serving(
            &(config + &small.config().replace("models.scripted", "models.small") + "context_tokens = 8000"),
        );
        let outcome = tend.try_run("chat hello");
        assert_has(&(outcome.stdout + &outcome.stderr), &[told]);
        assert_eq!(small.count(), 0);
    });
}

#[test]
fn a_model_that_has_left_the_config_is_failing_no_more() {
    let model = Model::scripted(|_| Say::Status(503));
    let tend = Tend::serving(&(model.config() + "[jobs.brief]\nevery = '1s'\nprompt = 'Brief me.'"));
    until(|| tend.json("status")["failing_models"] == json!(["scripted"]));
    // A call that was in flight during the reload would mark the model as failing again.
    tend.run("pause");
    until(|| tend.json("status")["runs"]["running"] == 0);
    tend.write("config.toml", model.config().replace("models.scripted", "models.renamed"));
    tend.run("reload");
    assert_eq!(tend.json("status")["failing_models"], json!([]));
}
