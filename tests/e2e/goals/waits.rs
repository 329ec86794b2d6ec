//! Tests that a waiting goal costs nothing, and resumes by itself.

use crate::support::*;

/// Returns a model that calls `tool` in the goal's first turn, and writes a file in every later turn.
fn first_calling(tool: &'static str, arguments: Value) -> Model {
    Model::scripted(move |ask| match (ask.turn(), ask.results().len()) {
        (1, 0) => Say::call(tool, arguments.clone()),
        _ => ask.write_a_file(),
    })
}

#[test]
fn a_wait_for_a_time_outlasts_a_restart() {
    let GoalFixture { tend, agent, judge } =
        &mut GoalFixture::serving(first_calling("wait", json!({"until": "3d"})), Model::satisfied(), "");
    let goal = tend.set_goal("Work.");
    assert_has(text(&tend.await_hold(&goal, "time")["until"]), &["2027-01-04T00:00"]);
    tend.come_back_at("2027-01-03T23:00:00Z");
    tend.await_hold(&goal, "time");
    assert_eq!((agent.count(), judge.count(), tend.json("tasks audit")), (1, 0, json!([])));
    tend.jump_to("2027-01-04T00:01:00Z");
    tend.await_goal(&goal, "completed verified");
    only(tend.notices_with(&goal));
}

#[test]
fn a_wait_for_a_task_ends_with_it() {
    let agent = Model::scripted(|ask| match ask.opening().split_whitespace().find(|word| word.starts_with("run_")) {
        Some(task) if ask.turn() == 1 => Say::call("wait", json!({"task": task})),
        _ => ask.write_a_file(),
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let task = tend.json(&format!("run --to none -- '{UNTIL_GO}'"));
    let goal = tend.set_goal(&format!("'Go on after {}'", id(&task)));
    tend.await_hold(&goal, "task");
    assert_eq!(agent.count(), 1);
    tend.write("go", "");
    tend.await_goal(&goal, "completed verified");
    assert_has(agent.asks()[1].opening(), &["has succeeded"]);
}

#[test]
fn a_question_goes_to_the_route_and_its_answer_to_the_next_turn() {
    let asking = first_calling("wait", json!({"question": "Which colour?"}));
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(asking, Model::satisfied(), "");
    let goal = tend.set_goal("Paint.");
    tend.await_hold(&goal, "reply");
    assert_has(&only(tend.notices()), &["Which colour?", "--note"]);
    tend.run(&format!("goals resume {goal} --note BLUE --wait"));
    assert_has(agent.asks()[1].opening(), &["BLUE"]);
}

#[test]
fn a_bad_wait_is_an_error_that_the_model_can_correct() {
    let calls = [json!({}), json!({"until": "90d"}), json!({"task": "run_0"}), json!({"until": "1h", "question": "?"})];
    let agent = Model::scripted(move |ask| {
        calls.get(ask.results().len()).map_or(Say::text("Done."), |call| Say::call("wait", call.clone()))
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    tend.run("goals set Work. --check true --wait");
    let (last, causes) = (agent.asks().pop().unwrap(), ["exactly one", "30d at most", "no task", "exactly one"]);
    (0..4).for_each(|place| assert_has(last.results()[place], &[causes[place]]));
}

#[test]
fn a_segment_waits_for_its_subagent_whose_calls_count_and_who_has_no_goal_tools() {
    let is_of_the_helper = |ask: &Ask| ask.opening().contains("a task from another agent");
    let agent = Model::scripted(move |ask| match (ask.turn(), ask.results().len()) {
        (1, 0) => Say::call("spawn", json!({"task": "HELP"})),
        _ if is_of_the_helper(ask) => ask.write_a_file(),
        _ => Say::text("It is seen to."),
    });
    let GoalFixture { tend, agent, judge } = GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.json("goals set Work. --check 'ls 0' --wait");
    assert_eq!([&goal["turns_used"], &goal["calls_used"]], [1, agent.count() + 1]);
    assert_has(judge.asks()[0].opening(), &["write {\"path\":\"0\""]);
    let goal_tools = |ask: &Ask| ask.tools.iter().filter(|tool| tool.contains("goal") || *tool == "wait").count();
    let helper = agent.asks().into_iter().find(is_of_the_helper).unwrap();
    assert_eq!((goal_tools(&agent.asks()[0]), goal_tools(&helper)), (4, 0));
}

#[test]
fn a_segment_asks_for_approval_and_waits() {
    let GoalFixture { tend, .. } = &mut GoalFixture::new(Model::busy(), Model::satisfied(), "");
    tend.write("config.toml", tend.read("config.toml").replace("tools = ['*']", "approve = ['write']"));
    tend.start();
    let goal = tend.set_goal("Work. --check 'ls 1'");
    tend.await_hold(&goal, "approval");
    assert_has(&tend.run("inbox"), &["write"]);
    tend.run(&format!("approvals allow {}", id(&only(tend.list("approvals list")))));
    tend.await_goal(&goal, "completed verified");
}

#[test]
fn a_background_command_outlasts_a_pause_or_is_resolved_after_a_crash_and_the_next_segment_hears_of_it() {
    for_each([false, true], |crashes| {
        let command = json!({"command": format!("echo >> began; {UNTIL_GO}; echo RESULT"), "background": true});
        let GoalFixture { tend, agent, .. } =
            &mut GoalFixture::serving(first_calling("exec", command), Model::satisfied(), "");
        let goal = tend.set_goal("Work. --check 'ls 2'");
        tend.await_hold(&goal, "task");
        tend.first_line("work/began");
        if crashes {
            tend.kill();
            tend.start();
            let blocked = tend.await_goal(&goal, "paused blocked");
            tend.run(&format!("resolve {} --happened", text(&blocked["execution"]["run"])));
        } else {
            tend.run(&format!("goals pause {goal}"));
            tend.write("work/go", "");
            tend.await_goal(&goal, "paused requested");
            tend.run(&format!("goals resume {goal}"));
        }
        tend.await_goal(&goal, "completed verified");
        assert_has(agent.asks()[2].opening(), &["has succeeded", if crashes { "is lost" } else { "RESULT" }]);
        assert_eq!((tend.lines("work/began").len(), tend.notices().len(), tend.json("tasks audit")), (1, 3, json!([])));
    });
}

#[test]
fn jobs_in_its_session_use_up_nothing_of_a_goal_that_waits() {
    let jobs = "[job_defaults]\nsession = 'main'\n[jobs.busy]\nevery = '1d'\nprompt = 'Go.'\n\
                [jobs.gated]\nevery = '1d'\nprompt = 'Go.'\ngate = 'false'";
    let GoalFixture { tend, judge, .. } =
        &GoalFixture::serving(first_calling("wait", json!({"until": "3d"})), Model::satisfied(), jobs);
    let goal = tend.set_goal("Work. --session main");
    tend.await_hold(&goal, "time");
    for (job, status) in [("busy", "succeeded"), ("gated", "skipped")] {
        tend.run(&format!("jobs run {job}"));
        tend.await_run(job, status);
    }
    tend.await_hold(&goal, "time");
    let goal = tend.goal(&goal);
    assert_eq!((&goal["turns_used"], &goal["calls_used"], judge.count()), (&json!(1), &json!(1), 0));
}

#[test]
fn the_turn_that_takes_an_awaited_result_is_judged() {
    let agent = Model::scripted(|ask| match ask.results()[..] {
        _ if ask.opening().contains("System event from task") => ask.write_a_file(),
        _ if ask.turn() > 0 => Say::text("Not yet."),
        [] => Say::call("exec", json!({"command": UNTIL_GO, "background": true})),
        [started, ..] => Say::call("wait", json!({"task": started[started.find("run_").unwrap()..][..16]})),
    });
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal("Work. --session main --no-follow-up --check 'ls 0'");
    tend.await_origin("evaluation", "succeeded");
    tend.run("chat Go.");
    tend.write("work/go", "");
    tend.await_goal(&goal, "completed verified");
}
