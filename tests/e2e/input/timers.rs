//! Tests `import systemd`, and that the imported jobs run their commands as systemd would have.

use std::{os::unix::fs::symlink, process::Command};

use crate::support::*;

/// Imports a daily timer for a oneshot that works in the test's folder, which `HERE` stands for. Returns its report.
fn import(tend: &Tend, name: &str, service: &str) -> Value {
    let service = format!("[Service]\nType=oneshot\nWorkingDirectory=HERE\n{service}");
    tend.write(&format!("units/{name}.timer"), "[Timer]\nOnCalendar=daily");
    tend.write(&format!("units/{name}.service"), service.replace("HERE", tend.path("").to_str().unwrap()));
    tend.json(&format!("import systemd units/{name}.timer"))["jobs"][0].clone()
}

#[test]
fn the_timers_of_a_user_wait_disabled_and_then_fire_at_their_times() {
    let tend = Tend::serving_at(NEW_YEAR, "");
    let folder = "home/.config/systemd/user";
    tend.write(&format!("{folder}/sync.timer"), "[Timer]\nOnCalendar=hourly\n");
    tend.write(
        &format!("{folder}/sync.service"),
        "[Unit]\nDescription=Sync mail\n[Service]\nExecStart=touch synced %h/too",
    );
    tend.write(&format!("{folder}/off.timer"), "[Timer]\nOnCalendar=daily\nUnit=sync.service");
    tend.write(&format!("{folder}/broken.timer"), b"[Timer]\nOnCalendar=d\xe4ily");
    tend.write(&format!("{folder}/timers.target.wants/.keep"), "");
    symlink("../sync.timer", tend.path(&format!("{folder}/timers.target.wants/sync.timer"))).unwrap();
    assert!(Command::new("mkfifo").arg(tend.path(&format!("{folder}/pipe.timer"))).status().unwrap().success());

    let report = tend.run(&format!("import systemd {folder}"));
    assert_has(&report, &["systemctl --user disable --now sync.timer", "UTF-8", "not a regular file", "2 added"]);
    assert_eq!(tend.json("jobs enable --imported")["jobs"], json!(["sync"]));
    let job = tend.json("jobs show sync");
    assert_eq!((text(&job["next_at"]), text(&job["description"])), ("2027-01-01T01:00:00Z", "Sync mail"));
    tend.jump_to("2027-01-01T01:00:00Z");
    tend.await_run("sync", "succeeded");
    assert!(tend.path("home/synced").exists() && tend.path("home/too").exists());
    assert_has(&tend.run(&format!("import systemd {folder} {folder}/sync.timer")), &["0 added, 0 updated, 2 there"]);
    assert_has(&tend.fails(&format!("import systemd {folder}/sync.service"), 2), &["Give a .timer file"]);
}

#[test]
fn arguments_and_variables_stay_text_and_a_file_of_variables_is_read_at_each_run() {
    let tend = Tend::serving("");
    tend.write("vars", "\u{feff}KEY=hunter2\r\n# A comment\r\nWORDS=a  *\r\nexport NO=1\r\n");
    let service = r#"Environment=KEY=unit "QUOTED='x y' z"
        EnvironmentFile=HERE/vars
        EnvironmentFile=-HERE/missing
        ExecStart=printf [%%s] ${KEY} <${WORDS}> $WORDS $QUOTED $NO "it's `id` $$(id)" > ; echo a\\tb"#;
    let report = import(&tend, "show", service);
    assert!(!report.to_string().contains("hunter2"), "{report}");
    let rest = "[<a  *>][a][*][x y][z][it's `id` $(id)][>]a\\tb";
    assert_eq!(tend.run("jobs run show --wait").trim_end(), format!("[hunter2]{rest}"));
    tend.write("vars", "KEY=$(touch ran); x\nWORDS=\"a  *\"");
    assert_eq!(tend.run("jobs run show --wait").trim_end(), format!("[$(touch ran); x]{rest}"));

    tend.write("vars", "KEY=one\\\ntwo");
    assert_has(&import(&tend, "other", service)["notes"].to_string(), &["would misread KEY"]);
    std::fs::remove_file(tend.path("vars")).unwrap();
    assert_ne!(tend.try_run("jobs run show --wait").code, 0);
}

#[test]
fn commands_run_in_order_until_one_fails_and_the_cleanup_always_runs() {
    let tend = Tend::serving("");
    let service = "StandardOutput=append:HERE/printed\nSuccessExitStatus=TEMPFAIL\nExecStartPre=-false\n\
        ExecStartPre=echo before\nExecStart=sh -c 'echo main >&2; exit $(cat status)'\nExecStartPost=echo after\n\
        ExecStopPost=echo ${SERVICE_RESULT} ${EXIT_STATUS}";
    import(&tend, "steps", service);
    tend.write("status", "75");
    tend.run("jobs run steps --wait");
    tend.write("status", "3");
    assert_ne!(tend.try_run("jobs run steps --wait").code, 0);
    assert_eq!(tend.lines("printed"), ["before", "main", "after", "success 0", "before", "main", "exit-code 3"]);
}

#[test]
fn a_condition_skips_the_run_and_an_assertion_fails_it() {
    let tend = Tend::serving("");
    let service = "ExecCondition=sh -c 'echo why >&2; exit $(cat status)'\nExecStart=true\n[Unit]\n\
        ConditionPathExists=!HERE/it's off\nConditionPathExists=|HERE/a\nConditionFileNotEmpty=|HERE/status\n\
        AssertDirectoryNotEmpty=HERE/data";
    import(&tend, "job", service);
    for (file, content, expected) in [
        ("status", "", "skipped"),
        ("status", "7", "skipped"),
        ("status", "0", "failed"),
        ("data/a", "", "succeeded"),
        ("status", "255", "failed"),
        ("it's off", "", "skipped"),
    ] {
        tend.write(file, content);
        let outcome = tend.try_run("--json jobs run job --wait");
        let run: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(run["status"], expected, "{file} {content}: {run}");
    }
}

#[test]
fn a_timer_that_gains_a_time_adds_no_job_beside_one_that_is_in_use() {
    let tend = Tend::serving("");
    import(&tend, "z", "ExecStart=true");
    tend.run("jobs enable --imported");
    tend.write("units/z.timer", "[Timer]\nOnCalendar=*-06-01 09:30\nOnCalendar=daily");
    assert_has(&tend.run("import systemd units"), &["0 added", "remove all its jobs"]);
    tend.run("jobs remove z");
    assert_has(&tend.run("import systemd units"), &["2 added"]);
}
