//! Tests how spending is counted and limited. Each call to the scripted model uses 11 input tokens and 7 output tokens.

use crate::support::*;

const PRICE: &str = "price = { input = 1000, output = 10000 }\n";
const HOURLY: &str = "[jobs.hourly]\ncron = '30 * * * *'\nprompt = 'Go.'\nto = 'none'\n";

#[test]
fn each_step_has_its_cost_and_usage_adds_them_up_after_the_runs_are_pruned() {
    let model = Model::obeying();
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + PRICE + HOURLY));
    tend.call(&[("read", json!({"path": "."}))]);
    let run = tend.json("jobs run hourly --wait");
    assert_eq!(
        run["steps"][0]["usage"],
        json!({"tokens": {"input": 11, "cached": 0, "output": 7}, "cost": 0.081, "estimated": false})
    );
    assert_eq!((&run["tokens"], &run["cost"]), (&json!(18), &json!(0.081)));
    tend.run("jobs disable hourly");
    tend.come_back_at("2027-01-20T00:00:00Z");
    until(|| tend.runs_from("chat").is_empty());
    for (by, names) in
        [("job", &["hourly", "(chat)"][..]), ("agent", &["main"]), ("model", &["scripted"]), ("day", &["2027-01-01"])]
    {
        let rows = tend.list(&format!("usage --by {by}"));
        assert_eq!(each(&rows, "name"), names);
        assert_eq!(rows.iter().flat_map(|row| row["tokens"].as_i64()).sum::<i64>(), 54);
        let page =
            |cursor: &Value| tend.ask(&format!("GET /api/v1/usage?by={by}&limit=1&cursor={}", text(cursor)), "").1;
        let pages = std::iter::successors(Some(page(&json!("0"))), |last| {
            last["next"].is_string().then(|| page(&last["next"]))
        });
        assert!(pages.map(|page| page["items"][0].clone()).eq(rows.into_iter().rev()));
    }
    assert_has(&tend.run("usage"), &["0.24"]);
    assert_eq!(tend.list("usage --days 19").len(), 0);
}

#[test]
fn a_daily_budget_warns_once_and_then_skips_slots_holds_one_shots_and_events_and_spares_chat() {
    let budgets = ["[gateway]\nbudget = { daily_tokens = 100 }\n", "[agents.main]\nbudget = { daily_cost = 0.45 }\n"];
    for_each(budgets, |budget| {
        let model = Model::saying("Fine.");
        let mut tend =
            Tend::serving_at(NEW_YEAR, &format!("timezone = 'Asia/Tokyo'\n{budget}{}{PRICE}{HOURLY}", model.config()));
        let notices: Vec<_> = (0..6).map(|_| (tend.run("jobs run hourly --wait"), tend.notices().len()).1).collect();
        assert_eq!(notices, [0, 0, 0, 0, 1, 2]);
        assert_has(&tend.notices().join("\n"), &["over 80%", "is used up"]);

        tend.run("jobs add once --at 1m --prompt ONCE");
        assert_has(&tend.try_run("heartbeat wake --text EVENT").stderr, &["is used up", "waits until midnight"]);
        tend.jump_to("2027-01-01T00:30:00Z");
        assert_eq!(tend.await_run("hourly", "skipped")["reason"], "budget");
        until(|| {
            tend.list("tasks list --all --status queued").iter().filter(|run| run["waits_for"] == "budget").count() == 2
        });
        assert_has(&tend.run("why once"), &["budget"]);
        assert_has(&tend.run("status"), &["trouble", "budget"]);
        tend.run("chat hello");
        tend.run("jobs disable hourly");
        tend.come_back_at("2027-01-01T14:59:00Z");
        assert_eq!((model.count(), tend.notices().len()), (7, 2));

        tend.jump_to("2027-01-01T15:02:00Z");
        tend.settle();
        assert_eq!((model.count(), tend.results().len(), tend.notices().len()), (9, 2, 2));
    });
}

#[test]
fn a_system_event_for_which_the_next_days_budget_has_no_room_either_goes_to_the_owner() {
    let model = Model::saying("Fine.");
    let tend = Tend::serving_at(NEW_YEAR, &format!("[gateway]\nbudget = {{ daily_tokens = 10 }}\n{}", model.config()));
    tend.jump_to("2027-01-01T12:00:00Z");
    tend.run("heartbeat wake --text FIRST --wait");
    for text in ["SECOND", "THIRD"] {
        let wake = tend.json(&format!("heartbeat wake --text {text}"));
        until(|| tend.show(&wake)["waits_for"] == "budget");
    }
    tend.jump_to("2027-01-02T00:00:01Z");
    model.await_count(2);
    tend.jump_to("2027-01-02T13:00:00Z");
    until(|| !tend.notices_with("THIRD").is_empty());
    assert_eq!((model.count(), tend.notices_with("SECOND").len()), (2, 0));
}

#[test]
fn a_higher_budget_lets_waiting_work_go_on_and_one_for_chat_stops_it() {
    let model = Model::saying("Fine.");
    let config = |tokens| format!("[gateway]\nbudget = {{ daily_tokens = {tokens}, chat = true }}\n{}", model.config());
    let tend = Tend::serving_at(NEW_YEAR, &config(10));
    tend.run("chat one");
    assert_has(&tend.fails("chat two", 1), &["18 of 10 tokens"]);
    tend.run("jobs add once --at 1s --prompt Go.");
    until(|| tend.runs("once").iter().any(|run| run["waits_for"] == "budget"));
    tend.write("config.toml", config(1000));
    tend.await_run("once", "succeeded");
}

#[test]
fn a_runs_budget_counts_its_subagents_and_stops_them_too() {
    let model = Model::scripted(|ask| {
        if ask.opening().contains("CIRCLE\n\n") { Say::call("read", json!({"path": "."})) } else { ask.obey() }
    });
    let job = job_calling("brief", &[("spawn", json!({"task": "CIRCLE"}))]);
    let tend = Tend::serving(&format!("[gateway]\nmax_runs = 1\n{}{job}budget = {{ tokens = 100 }}", model.config()));
    let run = tend.await_run("brief", "failed");
    assert_eq!((&run["reason"], &run["tokens"], model.count()), (&json!("budget"), &json!(108), 6));
    assert_eq!(run_outcomes(&tend.runs_from("subagent")), ["failed budget"]);
    assert_eq!(only(tend.list("usage --by job"))["name"], "brief");
}

#[test]
fn a_call_that_a_crash_or_a_cut_ends_is_charged_and_one_that_is_refused_is_not() {
    let model = Model::scripted(|ask| {
        [Say::Status(500), Say::Cut, Say::Hang, Say::Status(500)].into_iter().nth(ask.number).unwrap()
    });
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + HOURLY));
    let spent = |tend: &Tend| only(tend.list("usage"))["input"].as_i64().unwrap();
    tend.fails("jobs run hourly --wait", 1);
    assert_eq!(spent(&tend), 0);
    tend.fails("jobs run hourly --wait", 1);
    let one_request = spent(&tend);
    assert_eq!(only(tend.list("usage"))["output"], 3);
    assert!((model.requests()[1].raw.len() / 8..model.requests()[1].raw.len() / 3).contains(&(one_request as usize)));
    tend.run("jobs run hourly");
    model.await_count(3);
    tend.kill();
    tend.start();
    tend.settle();
    assert_eq!(spent(&tend), 2 * one_request);
}

#[test]
fn a_limit_on_cost_needs_a_price_for_every_model_that_it_covers() {
    let model = Model::saying("Fine.");
    let models =
        format!("{}{PRICE}fallbacks = ['free']\n[models.free]\napi = 'ollama'\nname = 'free'\n", model.config());
    for keys in [
        "[gateway]\nbudget = { daily_cost = 1 }",
        "[agents.main]\nmodel = 'scripted'\nbudget = { daily_cost = 1 }",
        "[jobs.brief]\nevery = '1h'\nprompt = 'Go.'\nmodel = 'scripted'\nbudget = { cost = 0.5 }",
    ] {
        assert_has(
            &Tend::new(&format!("{models}{keys}")).fails("config check", 78),
            &["[models.free] has no `price`", "line"],
        );
    }
    let tend = Tend::serving(&model.config());
    assert_has(&tend.fails("jobs add brief --every 1h --prompt Go. --budget cost=0.5", 2), &["no `price`"]);
    assert_eq!(
        tend.json("jobs add brief --every 1h --prompt Go. --budget tokens=5_000")["budget"],
        json!({"tokens": 5000})
    );
}
