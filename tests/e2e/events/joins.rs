//! Tests `after` with several jobs, and `after_on = "always"`.

use crate::support::*;

/// Two jobs, each of which runs the script that has its name.
const UPSTREAMS: &str =
    "[jobs.a]\nevery = '1d'\nrun = '. ./a'\nto = 'none'\n[jobs.b]\nevery = '1d'\nrun = '. ./b'\nto = 'none'\n";

fn end(tend: &Tend, job: &str, script: &str) {
    tend.write(job, script);
    tend.try_run(&format!("jobs run {job} --wait"));
    tend.settle();
}

#[test]
fn a_join_fires_once_each_job_has_ended_anew_and_remembers_across_a_crash() {
    let mut tend = Tend::serving(&format!("{UPSTREAMS}[jobs.both]\nafter = ['a', 'b']\nrun = 'cat'"));
    end(&tend, "a", "echo old");
    end(&tend, "a", "echo one");
    end(&tend, "b", "exit 1");
    assert_eq!(tend.runs("both").len(), 0);
    let has_a = format!("It has that of \"a\", from {}", id(&tend.runs("a")[1]));
    assert_has(&tend.run("why both"), &["a success of each of the jobs \"a\", \"b\"", &has_a, "still waits for \"b\""]);
    tend.kill();
    tend.start();
    end(&tend, "b", "echo two");
    end(&tend, "b", "echo three");
    assert_eq!(each(&tend.runs("both"), "output"), ["==> a <==\none\n==> b <==\ntwo\n"]);
    end(&tend, "a", "printf four");
    assert_eq!(tend.runs("both")[1]["output"], "==> a <==\nfour\n==> b <==\nthree\n");
}

#[test]
fn a_later_failure_takes_back_a_success_but_counts_for_always() {
    let joins = "[jobs.good]\nafter = ['a', 'b']\nrun = 'cat'\n[jobs.any]\nafter = ['a', 'b']\nafter_on = 'always'\nrun = 'cat'";
    let tend = Tend::serving(&format!("{UPSTREAMS}{joins}"));
    end(&tend, "a", "echo fine");
    end(&tend, "a", "echo half; exit 3");
    end(&tend, "b", "echo fine");
    assert_eq!(tend.runs("good").len(), 0);
    assert_eq!(each(&tend.runs("any"), "output"), ["==> a <==\nexit status 3\nhalf\n==> b <==\nfine\n"]);
    end(&tend, "a", "echo mended");
    assert_eq!((tend.runs("good").len(), tend.runs("any").len()), (1, 1));
}

#[test]
fn a_join_waits_for_a_job_that_is_rewriting_its_files_and_is_then_in_step_again() {
    let tend = Tend::serving(&format!("{UPSTREAMS}[jobs.both]\nafter = ['a', 'b']\nrun = 'cat dump'"));
    end(&tend, "b", "echo old > dump");
    tend.write("b", format!("echo half > dump; {UNTIL_GO}; echo whole > dump"));
    tend.run("jobs run b");
    tend.write("a", "true");
    tend.run("jobs run a --wait");
    assert_has(&tend.run("why both"), &["It waits for the new run of \"b\" to end"]);
    tend.write("go", "");
    tend.await_run("both", "succeeded");
    end(&tend, "a", "true");
    assert_eq!(each(&tend.runs("both"), "output"), ["whole\n"]);
}

#[test]
fn an_extra_run_by_hand_does_not_pair_a_dump_with_that_of_the_night_before() {
    let dump = |name, cron| format!("[jobs.{name}]\ncron = '{cron}'\nrun = 'echo $TEND_DUE_AT'\nto = 'none'\n");
    let config = dump("a", "10 1 * * *") + &dump("b", "40 1 * * *") + "[jobs.both]\nafter = ['a', 'b']\nrun = 'cat'";
    let mut tend = Tend::serving_at("2027-03-01T14:00:00Z", &config);
    tend.run("jobs run b --wait");
    tend.jump_to("2027-03-02T01:10:00Z");
    tend.await_run("a", "succeeded");
    assert_has(&tend.run("why both"), &["Its end of \"b\" is from an earlier round"]);
    tend.come_back_at("2027-03-02T01:40:00Z");
    tend.await_run("both", "succeeded");
    let expected = "==> a <==\n2027-03-02T01:10:00Z\n==> b <==\n2027-03-02T01:40:00Z\n";
    assert_eq!(each(&tend.runs("both"), "output"), [expected]);
}

#[test]
fn always_fires_after_a_cancelled_run_but_not_after_a_skipped_one() {
    let jobs = "[jobs.work]\nevery = '1d'\ngate = 'test -e open'\nrun = 'echo >> begun; sleep 600'\n\
                [jobs.tidy]\nafter = 'work'\nafter_on = 'always'\nrun = 'true'";
    let tend = Tend::serving(jobs);
    tend.try_run("jobs run work --wait");
    tend.write("open", "");
    tend.run("jobs run work");
    until(|| tend.lines("begun").len() == 1);
    assert_eq!(tend.runs("tidy").len(), 0);
    tend.run("tasks cancel work");
    tend.await_run("tidy", "succeeded");
}

#[test]
fn an_edit_keeps_the_ends_that_still_count() {
    let tend = Tend::serving(&format!("{UPSTREAMS}[jobs.c]\nevery = '1d'\nrun = '. ./c'\nto = 'none'"));
    tend.run("jobs add join --after a,b --run true");
    assert_eq!(tend.json("jobs show join")["after"], json!(["a", "b"]));
    end(&tend, "a", "true");
    tend.run("jobs edit join --after a,c");
    end(&tend, "c", "true");
    assert_eq!(tend.runs("join").len(), 1);
    end(&tend, "a", "true");
    tend.run("jobs edit join --after-on failure");
    end(&tend, "c", "exit 1");
    assert_eq!(tend.runs("join").len(), 1);
    tend.run("jobs edit join --after c");
    assert_eq!(tend.runs("join").len(), 2, "it waits for nothing more");
}

#[test]
fn a_bad_list_is_refused_with_its_place_and_the_last_good_config_stays() {
    let good = format!("{UPSTREAMS}[jobs.both]\nafter = ['a', 'b']\nrun = 'true'\n");
    let tend = Tend::serving(&good);
    for (after, cause) in [
        ("[]", "`after` is empty"),
        ("['a', 'a']", "names \"a\" twice"),
        ("['a', 'bb']", "did you mean \"b\""),
        ("['a', 'last']", "both after last after both"),
        ("[1]", "the name of a job, or a list of names"),
    ] {
        let last = "[jobs.last]\nafter = ['b', 'both']\nrun = 'true'";
        tend.write("config.toml", good.replace("['a', 'b']", after) + last);
        assert_has(&tend.fails("config check", 78), &["line 10", cause]);
        assert_has(&tend.try_run("reload").stderr, &[cause]);
    }
    end(&tend, "a", "true");
    end(&tend, "b", "true");
    assert_eq!(tend.runs("both").len(), 1);
}
