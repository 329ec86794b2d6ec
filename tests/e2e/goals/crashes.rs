//! Runs a goal that makes a repository's test pass, and kills the gateway before and after every commit and external
//! effect.

use std::{collections::BTreeSet, process::Command, sync::Mutex};

use crate::support::*;

const COMMIT: &str = "git -c user.name=Agent -c user.email=agent@example.org commit -q --allow-empty -am";
const SET: &str = "goals set 'Make the test pass.' --cwd project --check 'sh test.sh' --criterion 'It is committed.'";

fn sum(operator: char) -> String {
    format!("sum() {{ echo $(($1 {operator} $2)); }}\n")
}

/// Scripts an agent that commits each fix that it tries. Its first fix is wrong.
fn coder(ask: &Ask) -> Say {
    let operator = if ask.turn() == 1 { '*' } else { '+' };
    match ask.results().len() {
        0 => Say::call("write", json!({"path": "sum.sh", "content": sum(operator)})),
        1 => Say::call("exec", json!({"command": format!("{COMMIT} 'Try {operator}'")})),
        _ if ask.turn() == 1 => Say::text("That should do it."),
        _ => Say::call("complete_goal", json!({"summary": "Now it adds."})),
    }
}

fn in_the_project(tend: &Tend, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(tend.path("project")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn fixture() -> GoalFixture {
    let judge = Model::scripted(|_| Say::verdict(1.0, "", json!([{"id": 1, "passed": true, "evidence": "step 4"}])));
    let fixture = GoalFixture::new(Model::scripted(coder), judge, "");
    fixture.tend.write("project/sum.sh", sum('-'));
    fixture.tend.write("project/test.sh", ". ./sum.sh\ngot=$(sum 2 3)\necho \"2 + 3 is $got\"\n[ \"$got\" = 5 ]\n");
    in_the_project(&fixture.tend, &format!("git init -q; git add .; {COMMIT} Start"));
    fixture
}

/// Resolves the goal's lost run as an owner would, by checking in the repository whether the commit happened.
fn resolve(tend: &Tend, goal: &Value) {
    let (run, commits) =
        (text(&goal["execution"]["run"]), in_the_project(tend, "rm -f .git/*.lock; git log --format=%s"));
    assert_has(tend.notices().last().unwrap(), &["is paused", "may or may not", &format!("tend resolve {run}")]);
    assert_has(&tend.fails(&format!("goals resume {}", id(goal)), 2), &["tend resolve"]);
    let has_happened = commits.starts_with(if goal["turns_used"] == 0 { "Try *" } else { "Try +" });
    tend.run(&format!("resolve {run} --{}", if has_happened { "happened" } else { "not-happened" }));
}

#[test]
fn a_goal_completes_with_no_effect_repeated_after_a_kill_at_each_commit_and_effect() {
    let decisions = Mutex::new(BTreeSet::new());
    let trial = |point: &str| {
        let GoalFixture { tend, agent, judge } = &mut fixture();
        if tend.try_start(&[("TEND_TEST_CRASH", point)]) {
            tend.try_run(SET);
            until(|| tend.has_exited() || tend.is_settled());
        }
        let has_crashed = tend.end_trial();
        tend.start();
        if tend.list("goals list").is_empty() {
            tend.run(SET);
        }
        tend.settle();
        let goal = only(tend.list("goals list"));
        let was_blocked = goal["reason"] == "blocked";
        if was_blocked {
            resolve(tend, &goal);
        }
        assert_eq!(tend.await_goal(id(&goal), "completed verified")["turns_used"], 2);
        assert_eq!(in_the_project(tend, "sh test.sh; git log --format=%s"), "2 + 3 is 5\nTry +\nTry *\nStart\n");
        assert!(agent.count() + judge.count() <= 8, "more than the one cut call was made again");
        assert_eq!((tend.notices().len(), tend.lines("work/MEMORY.md").len()), (if was_blocked { 3 } else { 1 }, 1));

        let attempts = tend.list(&format!("goals attempts {}", id(&goal)));
        assert_eq!(each(&attempts, "replay_safety").contains(&"uncertain"), was_blocked);
        decisions
            .lock()
            .unwrap()
            .extend(attempts.iter().filter_map(|attempt| Some(attempt["decision"].as_str()?.to_owned())));
        has_crashed
    };
    let points = sweep(13, |nth| trial(&format!("* * {nth}")));
    // Each of these points leads to another decision, so that all four are made whichever points the sweep skips.
    let named = ["after begin_step 1", "after finish_step 1", "after tool 2", "before finish_run 1"];
    for_each(named, |point| assert!(trial(point)));
    println!("{points} crash points");
    assert_eq!(
        Vec::from_iter(decisions.into_inner().unwrap()),
        ["block_uncertain_side_effect", "reconcile_message", "resume_from_evidence", "retry_safe"]
    );
}

#[test]
fn an_abandoned_unknown_outcome_or_a_long_absence_lets_the_goal_go_on_by_a_new_segment() {
    for_each([("exec", json!({"command": "echo > began; sleep 600"})), ("", json!({}))], |(tool, arguments)| {
        let agent = Model::scripted(move |ask| match ask.number {
            0 if tool.is_empty() => Say::Hang,
            0 => Say::call(tool, arguments.clone()),
            _ => ask.write_a_file(),
        });
        let GoalFixture { tend, agent, .. } = &mut GoalFixture::serving(agent, Model::satisfied(), "");
        let goal = tend.set_goal("Work. --check 'ls [0-9]'");
        until(|| tool.is_empty() && agent.count() == 1 || tend.path("work/began").exists());
        tend.kill();
        tend.set_clock("2027-01-02T00:00:00Z", 1);
        tend.start();
        if !tool.is_empty() {
            let blocked = tend.await_goal(&goal, "paused blocked");
            tend.run(&format!("resolve {} --abandon", text(&blocked["execution"]["run"])));
        }
        tend.await_goal(&goal, "completed verified");
        assert_eq!(tend.json("tasks audit"), json!([]));
    });
}

#[test]
fn a_goal_is_kept_for_thirty_days_after_its_end_and_as_long_as_it_is_open() {
    let GoalFixture { tend, .. } = &mut GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    let (ended, open) = (tend.set_goal("One."), tend.set_goal("Two. --check 'ls 2' --no-follow-up"));
    tend.await_goal(&ended, "completed verified");
    tend.await_hold(&open, "follow_up");
    tend.come_back_at("2027-01-20T00:00:00Z");
    until(|| tend.list("tasks list --all").is_empty());
    assert_has(&tend.run(&format!("goals show {ended}")), &["write"]);
    tend.come_back_at("2027-02-05T00:00:00Z");
    until(|| each(&tend.list("goals list"), "id") == [&open]);
    tend.run(&format!("goals resume {open} --wait"));
}

#[test]
fn an_unknown_outcome_in_the_chat_turn_that_set_a_goal_blocks_it_too() {
    let agent = Model::scripted(|ask| if ask.turn() > 0 { ask.write_a_file() } else { ask.obey() });
    let chat = Chat::new(Kind::Telegram);
    let GoalFixture { tend, .. } =
        &mut GoalFixture::serving(agent, Model::satisfied(), &chat.listening_channel("phone"));
    let slow = json!({"command": "echo > began; sleep 600"});
    chat.owner_says(&order(&[("set_goal", json!({"objective": "Work."})), ("exec", slow)]));
    tend.first_line("work/began");
    tend.kill();
    tend.start();
    let goal = tend.await_goal(id(&only(tend.list("goals list"))), "paused blocked");
    tend.run(&format!("resolve {} --happened", text(&goal["execution"]["run"])));
    assert_eq!(tend.await_goal(id(&goal), "completed verified")["turns_used"], 1);
}
