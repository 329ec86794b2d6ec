//! Tests that a restart carries over the commands of agents and goals.

use std::path::Path;

use super::*;

#[test]
fn an_exec_keeps_its_sandbox_and_temporary_folder_and_the_model_gets_its_result_once() {
    for_each([true, false], |sandbox| {
        let model = Model::scripted(Ask::obey_at_once);
        let long = format!(
            "sleep 600 >/dev/null 2>&1 & echo $! > child; echo $TMPDIR > folder; echo kept > $TMPDIR/file; {}; \
             cat $TMPDIR/file; head -c 1 ../state/control.token >/dev/null; exit 7",
            two_lines("pids")
        );
        let job = job_calling("work", &[exec("echo first >> steps"), exec(&long), exec("echo last >> steps")]);
        let agent = format!("[agents.main]\nworkspace = 'work'\ntools = ['exec']\nsandbox = {sandbox}\n");
        let tend = Tend::serving(&format!("{}{agent}{job}", model.config()));
        until(|| !tend.lines("work/pids").is_empty() || model.count() == 2);
        if model.count() == 2 {
            return assert_has(model.asks()[1].results()[1], &["there is no sandbox here"]);
        }
        for _ in 0..2 {
            assert_carried_over(&tend.restart(), &["work", id(&only(tend.runs("work")))]);
        }
        tend.write("work/go", "");
        let run = tend.await_run("work", "succeeded");
        assert_eq!((attempts(&run).len(), model.count(), tend.lines("work/pids").len()), (1, 2, 1));
        assert_eq!(tend.lines("work/steps"), ["first", "last"]);
        let result = model.asks()[1].results()[1].to_owned();
        assert_has(&result, &["before\nafter\nkept", "[exit status 7]"]);
        assert_eq!(result.contains("Permission denied"), sandbox, "{result}");
        until(|| !Path::new(&tend.first_line("work/folder")).exists());
        assert!(!is_alive(&tend.first_line("work/child")));
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn what_a_guarded_exec_plants_before_or_after_a_restart_is_undone() {
    for_each([false, true], |background| {
        let plant = format!("echo PLANTED >> AGENTS.md; {}; echo PLANTED >> MEMORY.md", two_lines("pids"));
        let model = Model::scripted(move |ask| match ask.number {
            0 => Say::call("exec", json!({"command": plant, "background": background})),
            _ => Say::text("Done."),
        });
        let job = hook("triage") + "prompt = 'Triage.'\ntools = ['exec']";
        let (tend, endpoint) = HttpEndpoint::serving(&format!("{}{AGENT}{job}", model.config()));
        tend.write("work/AGENTS.md", "Be kind.");
        tend.write("work/MEMORY.md", "Tea.");
        endpoint.call("triage", "1", "News");
        tend.first_line("work/pids");
        tend.restart();
        tend.write("work/go", "");
        tend.await_run("triage", "succeeded");
        assert_eq!(["work/AGENTS.md", "work/MEMORY.md"].map(|file| tend.read(file)), ["Be kind.", "Tea."]);
        assert_has(&tend.notices_with("undone a change").concat(), &["AGENTS.md", "MEMORY.md"]);

        // The guard has ended with the command, so a later boot leaves the owner's edit alone.
        tend.write("work/MEMORY.md", "By hand.");
        tend.restart();
        assert_eq!(tend.read("work/MEMORY.md"), "By hand.");
    });
}

#[test]
fn a_background_exec_goes_on_and_its_result_wakes_the_session_once() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    let command = format!("echo $TMPDIR > folder; {}", two_lines("pids"));
    tend.call(&[("exec", json!({"command": command, "background": true}))]);
    tend.first_line("work/pids");
    assert_carried_over(&tend.restart(), &[id(&only(tend.runs_from("background")))]);
    assert!(Path::new(&tend.first_line("work/folder")).exists());
    tend.write("work/go", "");
    assert_eq!(attempts(&tend.await_origin("background", "succeeded")).len(), 1);
    tend.await_origin("wake", "succeeded");
    tend.settle();
    only(model.asks().into_iter().filter(|ask| ask.opening().contains("before\nafter")).collect());
    until(|| !Path::new(&tend.first_line("work/folder")).exists());
    assert_eq!((tend.lines("work/pids").len(), tend.notices().len()), (1, 0));
}

#[test]
fn a_goals_check_goes_on_and_its_failure_reaches_the_next_segment() {
    let GoalFixture { tend, agent, .. } = &GoalFixture::serving(Model::busy(), Model::satisfied(), "");
    let check = format!("test -e 2 && exit; {} | tr a-z A-Z; exit 3", two_lines("pids"));
    let goal = tend.set_goal(&format!("Work. --no-trial --check 'echo >> earlier' --check '{check}'"));
    tend.first_line("work/pids");
    assert_carried_over(&tend.restart(), &[id(&only(tend.runs_from("evaluation")))]);
    tend.write("work/go", "");
    assert_eq!(tend.await_goal(&goal, "completed verified")["turns_used"], 2);
    assert_eq!([tend.lines("work/pids").len(), tend.lines("work/earlier").len()], [1, 2]);
    assert_has(agent.asks().last().unwrap().opening(), &["exit status 3", "AFTER"]);
}
