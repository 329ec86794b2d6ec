//! Tests how mistakes on the command line and in the config are reported.

use crate::support::*;

#[test]
fn a_bad_config_exits_78_with_its_line_and_leaves_no_state() {
    let tend = Tend::new("\n[jobs.brief]\ncron = '0 7 * * 8'\nsay = 'hi'");
    for command in ["serve", "config check"] {
        assert_has(&tend.fails(command, 78), &["config.toml, line 3", "job \"brief\"", "weekday"]);
    }
    assert!(!tend.path("state").exists());
    assert_has(&tend.fails("serve --config missing.toml", 78), &["missing.toml"]);
}

#[test]
fn a_bad_flag_names_the_remedy_and_changes_nothing() {
    let tend = Tend::serving("");
    tend.run("jobs add kept --every 1h --say hi");
    let before = tend.list("jobs list");
    for (line, remedy) in [
        ("jobs add a --every 5 --say hi", "like \"90s\""),
        ("jobs add a --every 1h", "no payload"),
        ("jobs add a --cron '0 0 30 2 *' --say hi", "never fires"),
        ("jobs add a --at '2020-01-01 09:00' --say hi", "Give a time to come"),
        ("jobs add a --every 1h --say hi --to inbx", "did you mean \"inbox\""),
        ("jobs add 'a/b' --every 1h --say hi", "cannot name a job"),
        ("jobs add kept --every 2h --say hi", "tend jobs edit kept"),
        ("jobs edit kept --timezone Mars/Base --cron '* * * * *'", "Europe/Berlin"),
        ("jobs edit kept --unset say", "no payload"),
        ("jobs run kpet", "did you mean \"kept\""),
        ("tasks show 12", "run_"),
        ("send ' '", "empty"),
        ("chat hi --agent mian", "did you mean \"main\""),
        ("next '*/90 * * * *'", "use `every`"),
        ("heartbeat scratch --file /dev/zero", "256 KiB"),
    ] {
        assert_has(&tend.fails(line, 2), &[remedy]);
    }
    assert_eq!(tend.list("jobs list"), before);
}

#[test]
fn a_gateway_needs_no_config() {
    let tend = Tend::new("");
    let mut gateway =
        tend.command("serve").env_remove("TEND_CONFIG").stderr(std::process::Stdio::null()).spawn().unwrap();
    until(|| tend.try_run("status").code == 0);
    assert_eq!(tend.json("status")["config"], json!(null));
    tend.run("stop");
    assert!(gateway.wait().unwrap().success());
}

#[test]
fn a_flag_that_may_take_true_or_false_leaves_a_jobs_name_alone() {
    let tend = Tend::serving("");
    let exact = |flags: &str| tend.json(&format!("jobs add {flags} --cron '0 * * * *' --say hi"))["exact"].clone();
    let given = ["--exact a", "b --exact", "--exact false c", "d --exact=false", "--enabled --exact e"];
    assert_eq!(given.map(exact), [true, true, false, false, true]);
    assert_eq!(tend.json("jobs edit --exact c")["exact"], true);
    assert_has(&tend.fails("jobs edit c --exact no", 2), &["--exact", "true, false"]);
}
