//! Tests the limits that stop a goal before it is reached. Each call to a scripted model uses 18 tokens.

use crate::support::*;

#[test]
fn a_model_that_only_talks_or_repeats_a_malformed_claim_is_paused_after_three_segments_across_a_crash() {
    for_each([false, true], |claims| {
        let agent = Model::scripted(move |ask| match ask.number {
            1 => Say::Hang,
            _ if claims => Say::call("complete_goal", json!("done!")),
            number => Say::text(format!("I will do it soon, for the {number}th time.")),
        });
        let GoalFixture { tend, agent, .. } = &mut GoalFixture::serving(agent, Model::never_satisfied(), "");
        let goal = tend.set_goal("Work.");
        until(|| agent.count() == 2);
        tend.kill();
        tend.start();
        assert_eq!(tend.await_goal(&goal, "paused no_progress")["turns_used"], 3);
        assert_eq!((agent.count(), tend.runs_from("goal").len()), (4, 3));
        assert_has(&only(tend.notices()), &["3 segments in a row made no progress", "More is needed."]);
        assert_has(&tend.run(&format!("why {goal}")), &["no progress", &format!("tend goals resume {goal}")]);
    });
}

#[test]
fn the_same_call_with_the_same_result_is_no_progress() {
    let agent = Model::scripted(|ask| match ask.results()[..] {
        [] => Say::call("exec", json!({"command": "date '+failed in 0.%Ns'"})),
        _ => Say::text("I looked."),
    });
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work. --check 'date +%T; false'");
    assert_eq!(tend.await_goal(&goal, "paused no_progress")["turns_used"], 4);
}

#[test]
fn an_impossible_goal_ends_within_each_budget_with_one_notice_and_goes_on_when_extended() {
    let budgets = [("turns", "3", 9), ("calls", "10", 9), ("tokens", "100", 6), ("cost", "0.1", 6)];
    for_each(budgets, |(budget, amount, calls)| {
        let GoalFixture { tend, agent, judge } = &mut GoalFixture::new(Model::busy(), Model::never_satisfied(), "");
        tend.write(
            "config.toml",
            tend.read("config.toml").replace("retries = 0", "price = { input = 1000, output = 1000 }"),
        );
        tend.start();
        let goal = tend.set_goal(&format!("Impossible. --{budget} {amount}"));
        assert_eq!(tend.await_goal(&goal, &format!("exhausted {budget}"))["calls_used"], calls);
        assert_eq!(agent.count() + judge.count(), calls);
        assert_has(
            &only(tend.notices()),
            &[&format!("its budget of {budget} is used up"), "More is needed.", "extend"],
        );
        assert_has(&tend.fails(&format!("goals resume {goal}"), 2), &["goals extend"]);
        assert_has(&tend.fails(&format!("goals extend {goal} --until 1h"), 2), &[&format!("--{budget}")]);

        let advice = only(tend.notices()).split("`tend ").nth(1).unwrap().split('`').next().unwrap().to_owned();
        let more = if advice.contains("--") { String::new() } else { format!("--{budget} {amount}") };
        tend.fails(&format!("{advice} {more} --wait"), 1);
        assert!((calls + 1..=calls * 2 + 1).contains(&(agent.count() + judge.count())));
        assert_has(&tend.goal_events(&goal), &["exhausted extended"]);
    });
}

#[test]
fn a_turn_that_never_ends_stops_at_nine_tenths_of_the_calls_and_is_still_judged() {
    let agent = Model::scripted(|_| Say::call("read", json!({"path": "."})));
    let GoalFixture { tend, agent, judge } = GoalFixture::serving(agent, Model::satisfied(), "");
    tend.await_goal(&tend.set_goal("Look. --calls 10"), "completed verified");
    assert_eq!((agent.count(), judge.count(), tend.notices().len()), (9, 1, 1));
}

#[test]
fn a_deadline_ends_a_goal_in_mid_call() {
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::scripted(|_| Say::Hang), Model::satisfied(), "");
    let goal = tend.set_goal("Work. --until 10m");
    until(|| agent.count() == 1);
    tend.jump_to("2027-01-01T00:11:00Z");
    tend.await_goal(&goal, "exhausted deadline");
    assert_has(&only(tend.notices()), &["its deadline has passed"]);
}

#[test]
fn three_failed_segments_pause_it_with_one_notice() {
    let GoalFixture { tend, agent, judge } =
        GoalFixture::serving(Model::scripted(|_| Say::Status(400)), Model::satisfied(), "");
    tend.set_clock(NEW_YEAR, 20);
    assert_eq!(tend.await_goal(&tend.set_goal("Work."), "paused segments_failed")["turns_used"], 0);
    assert_eq!((agent.count(), judge.count()), (3, 0));
    assert_has(&only(tend.notices()), &["3 segments in a row failed", "scripted trouble"]);
}

#[test]
fn an_outage_uses_nothing_up_and_is_waited_out_for_six_hours_at_most() {
    for_each([(4, "completed verified"), (usize::MAX, "paused provider_outage")], |(calls_down, end)| {
        let agent =
            Model::scripted(move |ask| if ask.number < calls_down { Say::Status(503) } else { ask.write_a_file() });
        let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
        let goal = tend.set_goal("Work. --turns 1");
        for (calls, time) in (1..).zip(["01:00", "02:00", "05:00", "06:01"]) {
            until(|| agent.count() >= calls && tend.goal(&goal)["execution"]["state"] == "retry");
            assert_eq!(tend.goal(&goal)["calls_used"], 0);
            tend.jump_to(&format!("2027-01-01T{time}:00Z"));
        }
        assert_eq!(tend.await_goal(&goal, end)["execution"]["failures"], 0);
        assert_has(&tend.notices()[0], &["\"scripted\" is failing", &goal]);
    });
}

#[test]
fn the_global_switch_freezes_every_goal_and_a_cooldown_spaces_its_segments() {
    let GoalFixture { tend, agent, .. } =
        &GoalFixture::serving(Model::busy(), Model::satisfied(), "cooldown = '10m'\n");
    let (goals, config) =
        (["a", "b"].map(|name| tend.set_goal(&format!("{name} --check 'ls 2'"))), tend.read("config.toml"));
    goals.iter().for_each(|goal| assert_has(text(&tend.await_hold(goal, "time")["until"]), &["T00:10:"]));
    tend.write("config.toml", format!("{config}allow_follow_up = false"));
    tend.run("reload");
    tend.jump_to("2027-01-01T01:00:00Z");
    goals.iter().for_each(|goal| assert_has(text(&tend.await_hold(goal, "follow_up")["reason"]), &["frozen"]));
    assert!(tend.is_settled() && agent.count() == 4);
    tend.write("config.toml", config.replace("10m", "0s"));
    tend.run("reload");
    goals.iter().for_each(|goal| drop(tend.await_goal(goal, "completed verified")));
}

#[test]
fn without_follow_ups_each_turn_is_asked_for_and_gets_the_note() {
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    assert_has(&tend.fails("goals set Work. --check 'ls 2' --no-follow-up --wait", 1), &["no follow-ups"]);
    assert_eq!(agent.count(), 2);
    tend.run(&format!("goals resume {} --note 'Try HARDER.' --wait", id(&only(tend.list("goals list")))));
    assert_has(agent.asks()[2].opening(), &["Try HARDER."]);
}

#[test]
fn a_pause_cuts_no_tool_and_allows_no_further_call() {
    let agent = Model::scripted(|ask| match (ask.turn(), ask.results().len()) {
        (1, 0) => Say::call("exec", json!({"command": format!("echo > began; {UNTIL_GO}; echo >> ended")})),
        _ => Say::text("Done."),
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work. --check 'ls ended'");
    tend.first_line("work/began");
    tend.run(&format!("goals pause {goal}"));
    tend.write("work/go", "");
    tend.await_goal(&goal, "paused requested");
    assert_eq!((agent.count(), tend.notices().len()), (1, 1));
    tend.run(&format!("goals resume {goal} --wait"));
    assert_eq!(tend.lines("work/ended").len(), 1);
}

#[test]
fn a_paused_gateway_or_a_used_up_daily_budget_holds_a_goal_and_it_says_so() {
    let limit = "[gateway]\nbudget = { daily_tokens = 30 }";
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::busy(), Model::satisfied(), limit);
    tend.run("pause");
    let goal = tend.set_goal("Work. --no-trial --check 'echo >> checked'");
    tend.await_hold(&goal, "gateway");
    assert_eq!(agent.count(), 0);
    tend.run("resume");
    tend.await_hold(&goal, "daily_budget");
    tend.jump_to("2027-01-02T00:00:00Z");
    tend.await_goal(&goal, "completed verified");
    assert_eq!(tend.lines("work/checked").len(), 2, "yesterday's check was taken as proof");
}

#[test]
fn a_reload_reaches_a_segment_that_waits_and_pauses_a_goal_whose_cost_it_can_no_longer_count() {
    let GoalFixture { tend, agent, .. } = &mut GoalFixture::new(Model::busy(), Model::satisfied(), "cooldown = '1h'");
    let unpriced = tend.read("config.toml").replace("['*']", "['write']");
    let priced = |config: &str| config.replace("retries = 0", "price = { input = 1, output = 1 }");
    tend.write("config.toml", priced(&tend.read("config.toml")));
    tend.start();
    let goal = tend.set_goal("Work. --check 'ls 3' --cost 5");
    tend.await_hold(&goal, "time");
    tend.write("config.toml", priced(&unpriced));
    tend.run("reload");
    tend.jump_to("2027-01-01T01:30:00Z");
    until(|| agent.count() == 4);
    assert_eq!([0, 3].map(|call| agent.asks()[call].tools.contains(&"exec".to_owned())), [true, false]);

    tend.await_hold(&goal, "time");
    tend.write("config.toml", &unpriced);
    tend.run("reload");
    tend.await_goal(&goal, "paused bad_config");
    assert_has(&tend.fails(&format!("goals resume {goal}"), 2), &["`price`"]);
    tend.write("config.toml", priced(&unpriced));
    tend.run("reload");
    tend.run(&format!("goals resume {goal} --wait"));
}

#[test]
fn a_model_that_answers_between_its_rate_limits_is_in_no_outage_of_six_hours() {
    let agent = Model::scripted(|ask| match ask.number {
        1 | 3 => Say::Refusal(429, "600", json!("Slow down.")),
        _ => ask.write_a_file(),
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work.");
    for (calls, time) in [(2, "07:00"), (4, "08:00")] {
        until(|| agent.count() >= calls && tend.goal(&goal)["execution"]["state"] == "retry");
        tend.jump_to(&format!("2027-01-01T{time}:00Z"));
    }
    tend.await_goal(&goal, "completed verified");
}

#[test]
fn a_gap_in_new_words_is_no_progress_but_a_check_that_prints_something_new_is() {
    let agent = || {
        Model::scripted(|ask| match ask.results()[..] {
            [] => Say::call("exec", json!({"command": "echo >> count"})),
            _ => Say::text("I am blocked."),
        })
    };
    let judge =
        Model::scripted(|ask| Say::verdict(0.2, &format!("The key is missing, I say {}.", ask.number), json!([])));
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent(), judge, "");
    assert_eq!(tend.await_goal(&tend.set_goal("Deploy."), "paused no_progress")["turns_used"], 4);

    let GoalFixture { tend, .. } = &GoalFixture::serving(agent(), Model::satisfied(), "");
    let goal = tend.set_goal("Count. --check 'wc -l count; test $(wc -l < count) = 6'");
    assert_eq!(tend.await_goal(&goal, "completed verified")["turns_used"], 6);
}
