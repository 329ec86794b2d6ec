//! Tests `tend plan`: what it compares and predicts, what it keeps secret, and that it changes nothing.

use crate::support::*;

/// Returns a gateway whose clock stands still at the start of 2027.
fn stopped_clock(config: &str) -> Tend {
    let mut tend = Tend::new(config);
    tend.set_clock(NEW_YEAR, 0);
    tend.start();
    tend
}

fn job<'a>(forecast: &'a Value, name: &str) -> &'a Value {
    forecast["jobs"].as_array().unwrap().iter().find(|job| job["name"] == name).unwrap()
}

/// Returns the text with each run of spaces and line breaks as one space, so that wrapping does not matter.
fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn without_a_gateway_or_its_secrets_it_lists_the_slots_and_creates_nothing() {
    let tend = Tend::new("");
    tend.set_clock(NEW_YEAR, 0);
    tend.write(
        "elsewhere/draft.toml",
        "timezone = 'Europe/Berlin'
         [gateway]\ndatabase = { file = 'missing' }
         [channels.ops]\nkind = 'webhook'\nurl = { env = 'MISSING' }
         [channels.mail]\nkind = 'email'\nbase_url = { file = 'missing' }\nfrom = { env = 'MISSING' }
         [jobs.night]\ncron = '30 2 * * *'\nrun = 'touch ran'
         [jobs.deploy]\nhook = { secret = { file = 'missing' } }\nrun = 'touch ran'",
    );
    let forecast = tend.json("plan elsewhere/draft.toml");
    assert_eq!((&job(&forecast, "night")["slots"], &job(&forecast, "deploy")["slots"]), (&json!(7), &json!(0)));
    assert_eq!(forecast["changes"], Value::Null);
    let spring = tend.json("plan elsewhere/draft.toml --from '2027-03-27 02:30' --for 2d");
    let times = json!(["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]);
    assert_eq!(job(&spring, "night")["times"], times);
    let text = unwrapped(&tend.run("plan elsewhere/draft.toml"));
    assert_has(&text, &["no gateway is running", "5 secrets could not be read", "have no past runs"]);
    assert!(["state", "home", "elsewhere/ran"].iter().all(|name| !tend.path(name).exists()));
}

#[test]
fn bad_input_is_refused_with_its_place() {
    let tend = Tend::new("");
    tend.write("draft.toml", "[jobs.a]\nrun = 'true'\ncron = '61 * * * *'");
    assert_has(&tend.fails("plan draft.toml", 78), &["draft.toml, line 3", "job \"a\""]);
    assert_has(&tend.fails("plan missing.toml", 78), &["missing.toml: cannot be read"]);
    assert_has(&tend.fails("plan --for 367d", 2), &["at most 366d"]);
    assert_has(&tend.fails("plan --for 0s", 2), &["more than 0s"]);
    assert_has(&tend.fails("plan --from '2020-01-01 00:00'", 2), &["Give a time to come"]);
}

#[test]
fn a_year_of_seconds_is_counted_in_full_and_listed_up_to_the_limit() {
    let tend = Tend::new("[jobs.fast]\nevery = '1s'\nsay = 'x'\n[jobs.slow]\nevery = '1d'\nsay = 'x'");
    let text = unwrapped(&tend.run("plan --for 365d"));
    assert_has(&text, &["fast every 1s 31536000 700000", "slow every 1d 365", "700000 times for one job"]);
}

#[test]
fn it_shows_what_differs_without_a_secret_and_leaves_the_gateway_as_it_is() {
    let config = |zone: &str, secret: &str, more: &str| {
        format!(
            "timezone = '{zone}'
             [models.local]\napi = 'ollama'\nname = 'local'\napi_key = 'key-{secret}'
             [channels.ops]\nkind = 'webhook'\nurl = 'http://ops.invalid/'\nsecret = 'unchanged-secret'
             [jobs.same]\nevery = '1d'\nrun = 'echo unchanged-secret'
             [jobs.zoned]\ncron = '0 7 * * *'\nrun = 'echo key-{secret}'\nenv = {{ PASS = 'pass-{secret}' }}\n{more}"
        )
    };
    let tend = stopped_clock(&config("UTC", "old-secret", "[jobs.gone]\nevery = '1d'\nsay = 'x'"));
    tend.run("jobs add added --every 2d --run 'echo unchanged-secret'");
    tend.run("jobs disable same");
    assert_eq!(tend.json("plan")["changes"], json!({"added": [], "removed": [], "changed": [], "settings": []}));

    tend.write("draft.toml", config("Asia/Tokyo", "new-secret", "[jobs.fresh]\nevery = '1d'\nsay = 'x'"));
    let before = (tend.json("jobs list --all"), tend.json("tasks list --all"));
    let (text, forecast) = (unwrapped(&tend.run("plan draft.toml")), tend.json("plan draft.toml"));
    assert_has(
        &text,
        &[
            "~ models.local.api_key [secret] → [secret]",
            "- job gone",
            "+ job fresh: every 1d",
            "~ job zoned: env.PASS [secret] → [secret]; run [secret] → [secret];",
            "timezone \"UTC\" → \"Asia/Tokyo\" (inherited)",
        ],
    );
    assert_eq!(each(forecast["changes"]["changed"].as_array().unwrap(), "name"), ["zoned"]);
    assert_eq!((&job(&forecast, "added")["slots"], &job(&forecast, "same")["slots"]), (&json!(3), &json!(0)));
    assert_eq!(job(&forecast, "zoned")["times"][0], "2027-01-01T22:00:00Z");
    assert!(!format!("{text}{forecast}").contains("-secret"), "{text}{forecast}");
    assert_eq!((tend.json("jobs list --all"), tend.json("tasks list --all")), before);
}

#[test]
fn past_durations_predict_overlaps_and_waits() {
    let tend =
        stopped_clock("[jobs.backup]\ncron = '0 2 * * *'\nrun = 'true'\n[jobs.sync]\nevery = '1d'\nrun = 'true'");
    for name in ["backup", "backup", "sync"] {
        tend.run(&format!("jobs run {name} --wait"));
    }
    tend.tamper("UPDATE runs SET started_at = ended_at - 5400000, created_at = ended_at - 5400000");
    tend.write(
        "draft.toml",
        "[jobs.backup]\ncron = '0 2 * * *'\nrun = 'true'\nlock = 'disk'
         [jobs.prune]\ncron = '30 2 * * *'\nrun = 'true'\nlock = 'disk'
         [jobs.sync]\nevery = '1h'\nrun = 'true'",
    );
    assert_has(
        &unwrapped(&tend.run("plan draft.toml")),
        &[
            "sync: 84 slots would be skipped, first on Fri 2027-01-01 02:00",
            "(takes 1h 30m, from 1 past run)",
            "prune: 7 runs would wait for lock \"disk\". The longest wait is 1h, on Fri 2027-01-01 02:30",
            "behind backup (from 2 past runs)",
        ],
    );
}

#[test]
fn past_spend_predicts_the_cost_and_the_day_on_which_a_budget_runs_out() {
    let model = Model::saying("Done.");
    let config = |price: i64, trigger: &str| {
        format!(
            "{}price = {{ input = {price}, output = {price} }}
             [gateway]\nbudget = {{ daily_tokens = 180 }}\n[jobs.brief]\n{trigger}\nprompt = 'Brief me.'",
            model.config()
        )
    };
    let tend = stopped_clock(&config(1000, "cron = '0 7 * * *'"));
    tend.run("jobs run brief --wait");
    let forecast = tend.json("plan");
    assert_eq!((&forecast["tokens"], &forecast["cost"]), (&json!(7 * 18), &json!(0.126)));
    assert_eq!((&forecast["based_on_runs"], &forecast["budgets"][0]["runs_out_at"]), (&json!(1), &Value::Null));

    tend.write("draft.toml", config(2000, "cron = '30 * * * SUN'"));
    let forecast = tend.json("plan draft.toml");
    assert_eq!((&forecast["cost"], &forecast["budgets"][0]["runs_out_on"]), (&json!(0.36), &json!("2027-01-03")));
    let text = unwrapped(&tend.run("plan draft.toml"));
    assert_has(&text, &["would run out on Sun 2027-01-03 09:30", "It stops 14 runs of brief."]);
    assert_eq!(model.asks().len(), 1);
}

#[test]
fn the_timeline_fits_the_terminal_and_a_long_list_is_cut() {
    let table = |n| format!("[jobs.a-job-with-a-rather-long-name-{n}]\ncron = '0 {} * * *'\nsay = 'x'\n", n % 24);
    let tend = Tend::new(&(0..40).map(table).collect::<String>());
    tend.set_clock(NEW_YEAR, 0);
    for (width, length) in [(40, "366d"), (40, "1m"), (80, "7d"), (200, "12h")] {
        let output = tend.command(&format!("plan --for {length}")).env("COLUMNS", width.to_string()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let timeline = text.split("\n\n").find(|section| section.starts_with("Timeline")).unwrap_or_default();
        assert!(timeline.lines().all(|line| line.chars().count() <= width), "{timeline}");
    }
    assert_has(&tend.run("plan"), &["|Sat 2", "and 15 more; see --all"]);
    assert!(!tend.run("plan --all").contains("more; see --all"));
}

#[test]
fn a_draft_can_stand_in_for_one_included_file_and_a_long_value_shows_where_it_differs() {
    let forget = |days| format!("[jobs.prune]\nevery = '1d'\nrun = '{} --keep-daily {days}'", "restic ".repeat(20));
    let mut tend = Tend::new("include = ['jobs.d/*.toml']\n[jobs.main]\nevery = '1d'\nsay = 'Hi.'");
    tend.write("jobs.d/prune.toml", forget(30));
    tend.start();
    tend.write("next.toml", forget(3));
    let text = unwrapped(&tend.run("plan next.toml --as jobs.d/prune.toml"));
    assert_has(&text, &["has 2 jobs", "--keep-daily 30\" → …", "--keep-daily 3\""]);
    assert_has(&tend.fails("plan next.toml --as jobs.d/new.toml", 78), &["declared twice"]);
    assert_has(&tend.fails("plan next.toml --as jobs/prune.toml", 78), &["no pattern in `include`"]);
}
