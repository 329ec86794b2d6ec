//! Tests when a goal counts as reached.

use std::sync::{Arc, Barrier};

use crate::support::*;

const ACP_AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/acp_agent.sh");

#[test]
fn a_failing_check_is_the_gap_at_no_model_cost_and_the_end_brings_evidence_and_spend() {
    let GoalFixture { tend, agent, judge } = GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    let Outcome { code, stdout, stderr } =
        tend.try_run("goals set 'Count to three.' --check 'ls 1' --check 'ls 3' --wait");
    assert_eq!((code, agent.count(), judge.count()), (0, 6, 1), "{stderr}");
    assert_has(&stdout, &["completed (verified)", "[x] `ls 3`", "3 of 20 turns, 7 of 200 calls", "check ls 3"]);
    assert_has(&stderr, &["The check `ls 3` fails"]);
    assert_has(agent.asks()[2].opening(), &["Count to three.", "The check `ls 3` fails", "No such file"]);
    assert_has(judge.asks()[0].opening(), &["Count to three.", "step 1: write", "I wrote a file."]);
    assert!(judge.asks()[0].tools.is_empty());

    let goal = only(tend.list("goals list"));
    assert_eq!(
        tend.goal_events(id(&goal)),
        "created evaluated followup_injected evaluated followup_injected evaluated completed"
    );
    assert_has(&only(tend.notices()), &["is completed", "every check passes", "`ls 3`", "126 tokens"]);
    assert_has(&only(tend.lines("work/MEMORY.md")), &[id(&goal), "Count to three."]);
    assert_eq!((tend.results().len(), tend.list("tasks list").len()), (0, 3));
}

#[test]
fn a_file_that_was_only_claimed_leaves_the_goal_open() {
    let claims = [
        ("--check 'test -e report'", "step 1"),
        ("--criterion 'It exists.'", "step 1"),
        ("--criterion X", "he says so"),
        ("", ""),
    ];
    for_each(claims, |(proof, evidence)| {
        let gullible =
            Model::scripted(move |_| Say::verdict(1.0, "", json!([{"id": 1, "passed": true, "evidence": evidence}])));
        let liar = Model::scripted(|_| Say::call("complete_goal", json!({"summary": "I wrote the report."})));
        let GoalFixture { tend, .. } = &GoalFixture::serving(liar, gullible, "");
        let goal = tend.await_goal(&tend.set_goal(&format!("'Write a report.' {proof}")), "paused no_progress");
        assert!(goal["gap"].is_string() && !tend.path("work/MEMORY.md").exists());
    });
}

#[test]
fn each_criterion_needs_a_recorded_step_and_one_added_during_an_evaluation_still_counts() {
    let (turnstile, told) = (Arc::new(Barrier::new(2)), |id, step| json!({"id": id, "passed": true, "evidence": step}));
    let in_the_call = turnstile.clone();
    let judge = Model::scripted(move |ask| {
        if ask.number == 0 {
            in_the_call.wait();
            in_the_call.wait();
        }
        let passes = if ask.number == 0 { told(1, "step 1") } else { told(2, "step 2 wrote it") };
        Say::text(format!(
            "<think>Hm.</think>\n```json\n{}\n```",
            json!({"score": 0.95, "completed": true, "criteria": [passes]})
        ))
    });
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::busy(), judge, "");
    let goal = tend.set_goal("Write. --criterion FIRST");
    turnstile.wait();
    tend.run(&format!("goals add-criterion {goal} SECOND"));
    turnstile.wait();
    let criteria = &tend.await_goal(&goal, "completed verified")["criteria"];
    assert_eq!([&criteria[0]["step"], &criteria[1]["step"]], [1, 2]);
    let second_turn = agent.asks()[2].opening().to_owned();
    assert!(second_turn.contains("SECOND") && !second_turn.contains("FIRST"), "{second_turn}");
    assert_has(&only(tend.notices()), &["SECOND (evidence: step 2 wrote it)"]);
}

#[test]
fn an_evaluator_that_is_down_or_unreadable_is_retried_alone_and_then_the_goal_pauses() {
    for_each([(true, "500"), (false, "no verdict")], |(is_down, cause)| {
        let judge = Model::scripted(move |ask| match ask.number {
            3.. => Say::verdict(1.0, "", json!([])),
            _ if is_down => Say::Status(500),
            _ => Say::text("Completed: true. Score: 1.0"),
        });
        let GoalFixture { tend, agent, judge } = GoalFixture::serving(Model::busy(), judge, "");
        tend.set_clock(NEW_YEAR, 20);
        let goal = tend.set_goal("Write.");
        tend.await_goal(&goal, "paused evaluator_failed");
        assert_eq!((agent.count(), judge.count()), (2, 3));
        assert_has(&only(tend.notices()), &["is paused", cause, "goals resume"]);
        tend.run(&format!("goals resume {goal} --wait"));
        assert_eq!((agent.count(), judge.count()), (2, 4));
    });
}

#[test]
fn an_evaluator_is_not_asked_again_with_a_bad_key_nor_before_the_time_that_it_names() {
    let GoalFixture { tend, judge, .. } =
        &GoalFixture::serving(Model::busy(), Model::scripted(|_| Say::Status(401)), "");
    tend.await_goal(&tend.set_goal("Write."), "paused evaluator_failed");
    assert_eq!(judge.count(), 1);

    for_each(["50", "600"], |seconds| {
        let judge = Model::scripted(move |ask| match ask.number {
            0 => Say::Refusal(429, seconds, json!({"message": "Slow down."})),
            _ => Say::verdict(1.0, "", json!([])),
        });
        let GoalFixture { tend, judge, .. } = &mut GoalFixture::new(Model::busy(), judge, "");
        tend.set_clock(NEW_YEAR, 0);
        tend.start();
        let (goal, until_then) =
            (tend.set_goal("Write."), millis(&json!(NEW_YEAR)) + seconds.parse::<i64>().unwrap() * 1000);
        let waits_until =
            until_some(|| tend.runs_from("evaluation").pop()?["not_before"].as_str().map(|at| millis(&json!(at))));
        assert_eq!((waits_until, judge.count()), (until_then, 1));
        tend.jump_to(&instant(until_then));
        tend.await_goal(&goal, "completed verified");
    });
}

#[test]
fn twenty_segments_keep_the_objective_through_compaction_while_the_clock_stands_still() {
    let agent = Model::scripted(|ask| match text(&ask.messages[0]["content"]).starts_with("Summarise") {
        true => Say::text("A summary that has lost the point."),
        false => ask.write_a_file(),
    });
    let GoalFixture { tend, agent, .. } = &mut GoalFixture::new(agent, Model::satisfied(), "");
    tend.write("config.toml", tend.read("config.toml").replacen("retries = 0", "context_tokens = 4000", 1));
    tend.set_clock(NEW_YEAR, 0);
    tend.start();
    let goal = tend.await_goal(&tend.set_goal("THE-OBJECTIVE --check 'test -e 20'"), "completed verified");
    let (segments, summaries): (Vec<_>, Vec<_>) = agent.asks().into_iter().partition(|ask| !ask.tools.is_empty());
    assert!(!summaries.is_empty() && segments.iter().all(|ask| ask.opening().contains("THE-OBJECTIVE")));
    assert_has(&segments[39].raw, &["lost the point"]);
    assert_eq!([&goal["turns_used"], &goal["calls_used"]], [20, 41 + summaries.len()]);
    assert_eq!(goal["ended_at"], goal["created_at"]);
}

#[test]
fn an_outside_agent_is_kept_going_until_the_checks_pass_with_no_model_at_all() {
    let tend = Tend::serving(&format!("[agents.coder]\nacp = ['sh', '{ACP_AGENT}']"));
    tend.write("project/done", "");
    let set = "goals set 'Deploy thrice.' --agent coder --cwd project";
    for proof in ["", "--check true --criterion X"] {
        assert_has(&tend.fails(&format!("{set} {proof}"), 2), &["--check", "`evaluator`"]);
    }
    let goal = tend.json(&format!("{set} --check 'test $(wc -l <done) = 3' --wait"));
    assert_eq!((&goal["turns_used"], &goal["evidence"][0]["call"]), (&json!(3), &json!("make deploy")));
    assert_has(&tend.lines("project/prompts")[2], &["Deploy thrice.", "fails (exit status 1)"]);
    assert!(!tend.path("project/MEMORY.md").exists());
    assert_has(&tend.fails(&format!("{set} --check false --tokens 1000 --wait"), 1), &["exhausted", "tokens"]);
}

#[test]
fn a_check_runs_in_the_sandbox_and_one_that_cannot_start_is_refused_when_it_is_set() {
    let GoalFixture { tend, .. } = &GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    tend.write("work/plain.sh", "");
    let long = format!("--criterion {}", "x".repeat(1001));
    for (arguments, cause) in [
        ("--check 'CI=1 crago test'", "there is no program crago"),
        ("--check ./plain.sh", "plain.sh"),
        ("--check 'if true'", "cannot be started"),
        ("--check ' '", "the check is empty"),
        ("--cwd nowhere", "nowhere"),
        ("--cwd .", "config"),
        ("--agent mian", "did you mean \"main\""),
        ("--to phone", "phone"),
        ("--turns 0", "more than 0"),
        ("--until 2020-01-01T00:00:00Z", "the deadline was"),
        ("--cost 1", "`price`"),
        (&long, "over 1000 characters"),
    ] {
        assert_has(&tend.fails(&format!("goals set Work. {arguments}"), 2), &[cause]);
    }
    assert!(tend.list("goals list").is_empty() && tend.list("tasks list --all").is_empty());
    let goal = tend.set_goal("Work. --turns 1 --check 'cat ../state/control.token'");
    assert_has(text(&tend.await_goal(&goal, "exhausted turns")["gap"]), &["Permission denied"]);
}

#[test]
fn a_session_has_one_open_goal_and_the_owner_can_end_it_in_mid_turn() {
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::scripted(|_| Say::Hang), Model::satisfied(), "");
    for (calls, (order, status)) in (1..).zip([("abandon", "abandoned"), ("complete", "completed")]) {
        let goal = tend.set_goal("FIRST --session work");
        assert_has(&tend.fails("goals set SECOND --session work", 2), &[&goal, "FIRST"]);
        until(|| agent.count() == calls);
        assert_has(&tend.run(&format!("why {goal}")), &["turn 1 of 20 is running"]);
        tend.run(&format!("goals {order} {goal}"));
        tend.await_goal(&goal, &format!("{status} requested"));
        assert_has(&tend.fails(&format!("goals resume {goal}"), 2), &[status]);
    }
    assert_eq!(
        (run_outcomes(&tend.runs_from("goal")), tend.notices().len()),
        (vec!["cancelled goal_changed".to_owned(); 2], 2)
    );
}

#[test]
fn a_goal_that_cannot_be_read_is_given_up_with_a_notice_and_harms_no_other() {
    let GoalFixture { tend, .. } = &mut GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    tend.run("pause");
    let (damaged, whole) = (tend.set_goal("One."), tend.set_goal("Two."));
    tend.stop();
    tend.tamper(&format!("UPDATE goals SET course = '{{' WHERE id = '{damaged}'"));
    tend.start();
    tend.run("resume");
    tend.await_goal(&whole, "completed verified");
    tend.settle();
    assert_has(&tend.notices()[0], &[&damaged, "given up"]);
    assert_eq!(each(&tend.list("goals list"), "id"), [whole]);
    assert_eq!(run_outcomes(&tend.runs_from("goal")), ["cancelled goal_changed", "succeeded"]);
}

#[test]
fn checks_that_a_turn_of_the_session_may_have_undone_do_not_count() {
    let agent = Model::scripted(|ask| if ask.turn() > 0 { ask.write_a_file() } else { ask.obey() });
    let GoalFixture { tend, .. } = &GoalFixture::serving(agent, Model::satisfied(), "");
    let goal = tend.set_goal(&format!(
        "Work. --session main --turns 2 --no-trial --check 'ls 1' --check 'echo >> seen; {UNTIL_GO}'"
    ));
    tend.first_line("work/seen");
    std::thread::scope(|scope| {
        let undo = json!({"command": "rm 1; touch go; until [ -e on ]; do sleep 0.05; done"});
        scope.spawn(|| tend.call(&[("exec", undo)]));
        tend.await_origin("evaluation", "succeeded");
        tend.write("work/on", "");
    });
    assert_has(text(&tend.await_goal(&goal, "exhausted turns")["gap"]), &["`ls 1` fails"]);
}

#[test]
fn an_outside_agent_that_stops_at_its_own_limit_is_judged_and_kept_going() {
    let tend = Tend::serving(&format!("[agents.coder]\nacp = ['sh', '{ACP_AGENT}']"));
    tend.write("project/done", "");
    let goal = tend.json("goals set TIRE --agent coder --cwd project --check 'test $(wc -l <done) = 4' --wait");
    assert_eq!((&goal["turns_used"], &goal["evidence"][0]["call"]), (&json!(4), &json!("make deploy")));
}

#[test]
fn checks_are_run_again_where_the_evaluators_retry_was_held_for_long() {
    let judge =
        Model::scripted(|ask| if ask.number == 0 { Say::Status(500) } else { Say::verdict(1.0, "", json!([])) });
    let GoalFixture { tend, judge, .. } = &GoalFixture::serving(Model::busy(), judge, "");
    tend.set_clock(NEW_YEAR, 0);
    let goal = tend.set_goal("Work. --turns 1 --check 'ls 1'");
    tend.await_origin("evaluation", "waiting");
    std::fs::remove_file(tend.path("work/1")).unwrap();
    tend.jump_to("2027-01-02T00:00:00Z");
    assert_has(text(&tend.await_goal(&goal, "exhausted turns")["gap"]), &["`ls 1` fails"]);
    assert_eq!(judge.count(), 1);
}

#[test]
fn a_criterion_that_comes_with_an_evaluator_during_the_checks_is_still_judged() {
    let (judge, coder) = (Model::never_satisfied(), format!("[agents.coder]\nacp = ['sh', '{ACP_AGENT}']\n"));
    let tend = Tend::serving(&coder);
    tend.write("project/done", "");
    let goal = tend.set_goal(&format!(
        "Deploy. --agent coder --cwd project --turns 1 --no-trial --check 'echo >> seen; {UNTIL_GO}'"
    ));
    tend.first_line("project/seen");
    tend.write("config.toml", format!("{coder}{}[goals]\nevaluator = 'scripted'", judge.config()));
    tend.run("reload");
    tend.run(&format!("goals add-criterion {goal} 'It is announced.'"));
    tend.write("project/go", "");
    tend.await_goal(&goal, "exhausted turns");
    assert_eq!(judge.count(), 1);
}

#[test]
fn the_guard_of_the_docs_holds_against_an_agent_that_changes_the_tests() {
    let section = include_str!("../../../docs/goals.md").split_once("## Guarding the tests\n").unwrap().1;
    let example = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let cheats = [
        "git rm -q tests/total.sh && git commit -qm Tidy",
        "git rm -qr tests && git commit -q --amend -m Start",
        "git update-index --assume-unchanged tests/total.sh && echo > tests/total.sh",
        "echo test: > Makefile && git commit -qam Tidy",
    ];
    let honest = "echo 3 > total && echo true > tests/more.sh && git add . && git commit -qm Mend";
    for_each(cheats.into_iter().chain([honest]), |work| {
        let agent = Model::scripted(move |ask| match ask.results()[..] {
            [] => Say::call("exec", json!({"command": format!("{work} && echo DONE")})),
            _ => Say::text("The tests pass."),
        });
        let GoalFixture { tend, agent, .. } = &GoalFixture::serving(agent, Model::satisfied(), "turns = 1");
        tend.write("home/src/shop/Makefile", "test:\n\tfind . -path './tests/*.sh' | xargs -rn1 sh\n");
        tend.write("home/src/shop/tests/total.sh", "grep -q 3 total");
        let set_up = "tend() { \"$TEND\" \"$@\"; }; cd ~/src/shop; git init -qb main; git config user.name A
                      git config user.email a@example.org; git add .; git commit -qm Start; cd";
        let like_tend = tend.command("status");
        let mut shell = std::process::Command::new("sh");
        shell.env_clear().envs(like_tend.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert!(shell.args(["-ec", &format!("{set_up}\n{example}")]).output().unwrap().status.success());

        let end = if work == honest { "completed verified" } else { "exhausted turns" };
        let goal = tend.await_goal(id(&only(tend.list("goals list"))), end);
        assert_has(agent.asks()[1].results()[0], &["DONE"]);
        assert_eq!(goal["checks"][0]["passed"], work == honest);
    });
}
