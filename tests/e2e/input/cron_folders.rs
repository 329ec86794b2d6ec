//! Tests `import crontab` on whole folders, and on `@reboot`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

fn write(tend: &Tend, name: &str, content: &str, mode: u32) {
    tend.write(name, content);
    fs::set_permissions(tend.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn import(tend: &Tend, folder: &str) -> Vec<Value> {
    tend.json(&format!("import crontab {folder}"))["jobs"].as_array().unwrap().clone()
}

#[test]
fn each_crontab_of_a_folder_is_read_by_itself_and_what_cron_skips_is_named() {
    let tend = Tend::serving("");
    write(&tend, "cron.d/a", "A=1\n0 1 * * * deploy /bin/dump\n", 0o644);
    write(&tend, "cron.d/a.dpkg-old", "0 1 * * * root /bin/old\n", 0o644);
    write(&tend, "cron.d/binary", "\0", 0o644);
    write(&tend, "cron.d/boot", "TZ=Asia/Tokyo\n@reboot root /bin/warm\n", 0o644);
    write(&tend, "cron.d/open", "0 1 * * * root /bin/anyone\n", 0o666);
    let report = import(&tend, "cron.d");
    assert_eq!(each(&report, "fate"), ["added", "refused", "refused", "added", "refused"]);
    for (one, piece) in report.iter().zip(["as deploy", "skips a name", "UTF-8", "as root", "may write"]) {
        assert_has(&one["notes"].to_string(), &[piece]);
    }
    assert_eq!((text(&report[0]["place"]), text(&report[0]["job"]["run"])), ("a, line 2", "/bin/dump"));
    let boot = tend.json("jobs show warm");
    assert_eq!(
        json!([boot["at"], boot["env"], boot["disabled_reason"]]),
        json!(["boot", {"TZ": "Asia/Tokyo"}, "imported"])
    );
    assert_eq!(each(&import(&tend, "cron.d/a"), "fate"), ["kept"]);
}

#[test]
fn each_script_of_a_folder_becomes_a_job_at_the_time_that_the_system_crontab_gives() {
    let tend = Tend::serving("");
    write(&tend, "etc/cron.daily/rotate", "#!/bin/sh\necho rotated in $PWD", 0o755);
    write(&tend, "etc/cron.daily/rotate~", "#!/bin/sh\n", 0o755);
    write(&tend, "etc/cron.daily/unused", "#!/bin/sh\n", 0o644);
    let report = import(&tend, "etc/cron.daily");
    assert_eq!(each(&report, "fate"), ["added", "refused", "refused"]);
    assert_has(&report[0]["notes"].to_string(), &["Tend's choice: 25 6 * * *"]);

    assert_eq!(report[0]["job"]["output"], "all");

    let lines =
        "# 0 1 * * * root run-parts /etc/cron.daily\nCRON_TZ=Asia/Tokyo\nA=1\n5 4 * * * root run-parts /etc/cron.daily";
    tend.write("etc/crontab", lines);
    let job = &import(&tend, "etc/cron.daily")[0]["job"];
    assert_eq!(
        json!([job["cron"], job["lock"], job["timezone"], job["env"]]),
        json!(["5 4 * * *", "cron.daily", "Asia/Tokyo", {"A": "1"}])
    );
    assert_has(&tend.run("import crontab etc/crontab"), &["if you import that folder too"]);
    assert_eq!(tend.run("jobs run rotate --wait").trim_end(), "rotated in /");
}

#[test]
fn the_report_says_when_a_default_route_takes_what_cron_would_have_mailed() {
    let tend = Tend::serving("[job_defaults]\nto = 'none'");
    write(&tend, "cron.d/a", "MAILTO=ops@localhost\n0 1 * * * root /bin/dump\n", 0o644);
    let notes = import(&tend, "cron.d")[0]["notes"].to_string();
    assert_has(&notes, &["its results go to the default route", r#"`to = \"none\"` from [job_defaults]"#]);
}
