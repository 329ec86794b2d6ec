//! Tests the `after` trigger, by which the end of one job fires the next.

use crate::support::*;

#[test]
fn each_end_fires_the_jobs_that_wait_for_its_kind_with_its_output() {
    let followers = ["success", "output", "failure"]
        .map(|on| format!("[jobs.{on}]\nafter = 'first'\nafter_on = '{on}'\nrun = 'cat'\n"));
    let tend = Tend::serving(&format!(
        "[jobs.first]\nevery = '1d'\ngate = 'test ! -e closed'\nrun = '. ./script'\ntimeout = '5s'\n{}",
        followers.concat()
    ));
    for script in ["echo news", "true", "echo half; echo broken >&2; exit 3", "sleep 600", "touch closed", "echo never"]
    {
        tend.write("script", script);
        tend.try_run("jobs run first --wait");
    }
    tend.settle();
    assert_eq!(each(&tend.runs("success"), "output"), ["news\n", "", ""]);
    assert_eq!(each(&tend.runs("output"), "output"), ["news\n"]);
    assert_eq!(
        each(&tend.runs("failure"), "output"),
        ["exit status 3\nbroken\nhalf\n", "it ran past its timeout of 5s\n"]
    );
    assert_has(
        &tend.run("why output"),
        &[
            "waits for a result from job \"first\"",
            &format!("fired by run {} of job first", id(&tend.runs("first")[0])),
        ],
    );
}

#[test]
fn a_quiet_turn_is_a_success_but_no_output() {
    let model = Model::saying("HEARTBEAT_OK");
    let jobs = "[jobs.first]\nat = '0s'\nprompt = 'Look.'\n[jobs.always]\nafter = 'first'\nsay = 'Done.'\n\
                [jobs.news]\nafter = 'first'\nafter_on = 'output'\nsay = 'News.'";
    let tend = Tend::serving(&(model.config() + jobs));
    tend.await_run("always", "succeeded");
    tend.settle();
    assert_eq!(tend.results(), ["Done."]);
}

#[test]
fn a_circle_and_an_unknown_job_are_refused() {
    let job = |name, after| format!("[jobs.{name}]\nafter = '{after}'\nsay = 'Hi.'\n");
    for (config, cause) in [
        (job("a", "a"), "a after a"),
        (job("b", "c") + &job("a", "b") + &job("c", "b"), "b after c after b"),
        (job("a", "frist") + "[jobs.first]\nevery = '1h'\nsay = 'Hi.'", "did you mean \"first\""),
    ] {
        assert_has(&Tend::new(&config).fails("config check", 78), &["line 2", cause]);
    }
    let tend = Tend::serving("");
    for line in ["a --every 1h", "b --after a", "c --after b"] {
        tend.run(&format!("jobs add {line} --say Hi."));
    }
    assert_has(&tend.fails("jobs add d --after nobody --say Hi.", 2), &["no job \"nobody\""]);
    assert_has(&tend.fails("jobs edit a --after c", 2), &["a after c after b after a"]);
    assert_has(&tend.fails("jobs backfill b --from 1d", 2), &["has no slots"]);
    tend.run("jobs remove a");
    assert_has(&tend.run("why b"), &["no job \"a\" any more"]);
    assert_has(&tend.fails("jobs add a --after c --say Hi.", 2), &["circle"]);
    assert_eq!(each(&tend.list("jobs list"), "name"), ["c", "b"]);
}

#[test]
fn a_job_that_was_added_by_command_follows_the_config_as_it_is_now() {
    let (receiver, first) = (Server::accepting(), "[jobs.first]\nevery = '1d'\nsay = 'One.'\nto = 'none'\n");
    let tend = Tend::serving(first);
    tend.run("jobs add next --after first --run cat");
    tend.write("config.toml", format!("owner = 'ops'\n{first}{}", receiver.channel("ops")));
    tend.run("reload");
    tend.run("jobs run first --wait");
    tend.settle();
    tend.run("jobs disable next");
    tend.run("jobs run first --wait");
    assert_eq!((receiver.texts(), tend.runs("next").len()), (vec!["One.".to_owned()], 1));
}

#[test]
fn a_follower_that_half_a_save_has_left_out_misses_no_end() {
    let first = "[jobs.first]\nevery = '1d'\nsay = 'One.'\nto = 'none'\n";
    let whole = format!("{first}[jobs.next]\nafter = 'first'\nrun = 'cat'");
    let tend = Tend::serving(&whole);
    tend.write("config.toml", first);
    tend.run("reload");
    tend.run("jobs run first --wait");
    tend.write("config.toml", whole);
    tend.run("reload");
    assert_eq!(tend.await_run("next", "succeeded")["output"], "One.");
}
