//! Tests `import crontab` and `jobs export`.

use crate::support::*;

const CRONTAB: &str = r#"# m h dom mon dow command
GREETING = " hello "
# Nightly backup
30 2 * * 1-5 cd /srv && ./backup.sh --all

CRON_TZ=Asia/Tokyo
# Grüße an 日本
# 0 0 * * * echo commented out
@hourly /usr/bin/python3 /opt/sync_mail.py
# Grüße an 日本
*/90 9 * * * printf '\%s|' "$GREETING" $(basename $PWD); cat%one%two\%
"#;

fn import(tend: &Tend, text: impl AsRef<[u8]>, flags: &str) -> Vec<Value> {
    tend.write("crontab", text);
    tend.json(&format!("import crontab crontab {flags}"))["jobs"].as_array().unwrap().clone()
}

fn of_jobs<'a>(report: &'a [Value], field: &str) -> Vec<&'a str> {
    report.iter().map(|one| text(&one["job"][field])).collect()
}

#[test]
fn jobs_arrive_disabled_keep_their_times_and_run_as_cron_would_have() {
    let tend = Tend::serving_at(NEW_YEAR, "timezone = 'America/New_York'");
    tend.write("home/.keep", "");
    let report = import(&tend, CRONTAB, "--timezone Europe/Berlin");
    assert_eq!(of_jobs(&report, "name"), ["nightly-backup", "sync_mail", "grüße-an-日本"]);
    assert_eq!(tend.read("crontab"), CRONTAB);
    assert_eq!(each(&tend.list("jobs list"), "disabled_reason"), ["imported"; 3]);
    assert_has(&tend.run("status"), &["3 imported jobs not enabled yet: tend jobs enable --imported"]);

    assert_eq!(tend.json("jobs enable --imported")["jobs"].as_array().unwrap().len(), 3);
    let times = ["2027-01-01T01:30:00Z", "2027-01-01T01:00:00Z", "2027-01-02T00:00:00Z"];
    for (one, time) in report.iter().zip(times) {
        let job = tend.json(&format!("jobs show {}", text(&one["job"]["name"])));
        assert_eq!((text(&job["next_at"]), text(&one["job"]["next_at"])), (time, time));
        let habits = json!([job["exact"], job["missed"], job["overlap"], job["disable_after"], job["output"]]);
        assert_eq!(habits, json!([true, "skip", "allow", 0, "all"]));
    }
    assert_eq!(tend.run("jobs run grüße-an-日本 --wait").trim_end(), " hello |home|one\ntwo%");
}

#[test]
fn a_crontab_as_an_editor_saves_it_gives_the_same_jobs() {
    let tend = Tend::new("");
    tend.set_clock(NEW_YEAR, 0);
    let clean = import(&tend, CRONTAB, "--dry-run");
    let tabs = CRONTAB.replace("30 2 * * 1-5 ", "\t30\t2 \t*\t*\t1-5\t").replace("@hourly ", "  @hourly\t");
    for saved in [CRONTAB.replace('\n', "\r\n"), format!("\u{feff}{CRONTAB}"), CRONTAB.trim_end().to_owned(), tabs] {
        assert_eq!(import(&tend, &saved, "--dry-run"), clean, "{saved:?}");
    }
    tend.write("crontab", CRONTAB.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_has(&tend.fails("import crontab crontab --dry-run", 2), &["save it as UTF-8"]);
    assert_has(&tend.fails("import crontab /dev/zero --dry-run", 2), &["over 16 MiB"]);
    assert!(!tend.path("state").exists());
}

#[test]
fn a_line_that_cannot_be_read_is_reported_with_its_place_and_the_rest_are_imported() {
    let tend = Tend::serving("");
    let lines = b"@sometimes start\n61 * * * * late\n* * * *\n0 0 * * * caf\xe9\n0 2 * * * fine\n0 3 * * *\n";
    let report = import(&tend, lines, "");
    let causes = ["@sometimes", "minute", "4 fields", "UTF-8", "", "no command"];
    for ((one, cause), number) in report.iter().zip(causes).zip(1..) {
        assert_eq!((text(&one["place"]), &one["imported"]), (&*format!("line {number}"), &json!(cause.is_empty())));
        assert_has(&one["notes"].to_string(), &[cause]);
    }
    assert_eq!((report.len(), each(&tend.list("jobs list"), "name")), (6, vec!["fine"]));
    assert_eq!(only(import(&tend, "0 1 * * * backup job", "--system"))["job"]["run"], "job");
    assert_eq!(of_jobs(&import(&tend, "0 1 * * * sync a\n0 1 * * * root b", ""), "run"), ["a", "b"]);
}

#[test]
fn a_second_import_adds_nothing_and_takes_up_a_new_channel_only_for_jobs_that_wait_untouched() {
    let tend = Tend::serving("[jobs.report]\nevery = '1h'\nsay = 'mine'\n");
    let crontab =
        "MAILTO=me@example.org\n0 1 * * * report\n0 1 * * * report\n0 2 * * * report\nMAILTO=\"\"\n0 3 * * * quiet";
    assert_eq!(of_jobs(&import(&tend, crontab, "--dry-run"), "name"), ["report-2", "report-3", "report-4", "quiet"]);
    let report = import(&tend, crontab, "");
    assert_eq!((each(&report, "fate"), &report[3]["job"]["to"]), (vec!["added"; 4], &json!("none")));
    assert_eq!(each(&import(&tend, format!("# moved\n\n{crontab}"), ""), "fate"), ["kept"; 4]);

    tend.run("jobs edit report-3 --timeout 1m");
    tend.run("jobs enable report-4");
    tend.write("config.toml", tend.read("config.toml") + text(&report[0]["config"][0]));
    tend.run("reload");
    assert_eq!(each(&import(&tend, crontab, ""), "fate"), ["updated", "kept", "kept", "kept"]);
    assert_eq!(tend.json("jobs show report-2")["route"], "email:me@example.org");
    assert_eq!(tend.list("jobs list").len(), 5);

    tend.run("jobs disable quiet");
    import(&tend, crontab, "");
    assert_eq!(tend.json("jobs enable --imported")["jobs"], json!(["report-2", "report-3"]));
}

#[test]
fn an_export_is_a_config_with_the_same_jobs() {
    let tend = Tend::serving_at(NEW_YEAR, "[jobs.'a.b']\ncron = '@daily'\nsay = \"two\\r\\n'''lines\\\"\"");
    import(&tend, CRONTAB, "");
    tend.run("jobs enable sync_mail");
    tend.run("jobs add next --after sync_mail --env A=1 --alert false -- echo 'x y'");
    tend.run("jobs add grid --every 6h --start '2027-02-01 07:00' --say hi");
    let other = Tend::serving_at(NEW_YEAR, &tend.run("jobs export"));
    assert_eq!(other.json("jobs export"), tend.json("jobs export"));
    let times = |tend: &Tend| tend.list("jobs list").iter().map(|job| job["upcoming"].clone()).collect::<Vec<_>>();
    assert_eq!(times(&other), times(&tend));
    assert_eq!(other.json("jobs show grid")["next_at"], "2027-02-01T07:00:00Z");
    assert!(!tend.run("jobs export --added").contains("a.b"));
}

#[test]
fn a_corrected_zone_updates_a_job_and_another_crontab_overwrites_none() {
    let tend = Tend::serving("");
    import(&tend, "DB=prod\n0 9 * * * (cd /srv; flock -n /run/a.lock dump.sh)", "");
    let again = tend.json("import crontab crontab --timezone Asia/Tokyo");
    assert_eq!((&again["jobs"][0]["fate"], &again["jobs"][0]["job"]["name"]), (&json!("updated"), &json!("dump")));
    tend.write("crontab", tend.read("crontab").replace("prod", "stage"));
    assert_has(&tend.try_run("import crontab crontab").stderr, &["are not in this one: dump."]);
    assert_eq!(
        ["dump", "dump-2"].map(|name| tend.json(&format!("jobs show {name}"))["env"]["DB"].clone()),
        ["prod", "stage"]
    );
}

#[test]
fn jobs_that_are_moved_into_the_config_raise_no_notice_and_still_wait_to_be_enabled() {
    let tend = Tend::serving("");
    import(&tend, CRONTAB, "");
    tend.write("config.toml", tend.run("jobs export --added"));
    tend.run("reload");
    assert_eq!((tend.notices().len(), tend.json("jobs enable --imported")["jobs"].as_array().unwrap().len()), (0, 3));
}

#[test]
fn a_line_that_may_name_a_user_is_held_back_until_a_flag_settles_it() {
    let tend = Tend::serving("");
    let held = only(import(&tend, "15 2 * * * deploy /usr/local/bin/dump", ""));
    assert_has(&held["notes"].to_string(), &["deploy", "--system", "--no-user"]);
    assert_eq!((&held["imported"], tend.list("jobs list").len()), (&json!(false), 0));
    for (flag, command) in [("--no-user", "deploy /usr/local/bin/dump"), ("--system", "/usr/local/bin/dump")] {
        assert_eq!(only(import(&tend, "15 2 * * * deploy /usr/local/bin/dump", flag))["job"]["run"], command);
    }

    // When a system crontab and a user crontab were pasted together, a program must not be mistaken for a user name.
    let mixed = import(&tend, "0 1 * * * root dump\n0 2 * * * /bin/dump /srv\n0 3 * * * echo reboot", "");
    assert_eq!(each(&mixed, "fate"), ["added", "refused", "refused"]);
    assert_has(&mixed[1]["notes"].to_string(), &["/bin/dump", "--no-user"]);
}

#[test]
fn a_line_of_another_dialect_is_not_imported_and_the_report_gives_the_cause() {
    let tend = Tend::serving("");
    let lines = [
        ("0 0 3 * * * * /usr/local/bin/dump", "time field"),
        ("0 3 * * * 2027 /usr/local/bin/dump", "time field"),
        ("0 0 12 ? * MON-FRI /usr/local/bin/dump", "time field"),
        ("0 45 3 * * ? root /usr/local/bin/dump", "time field"),
        ("@monthly 15 cron.monthly run-parts /etc/cron.monthly", "time field"),
        ("@every 5m /usr/local/bin/dump", "the macros are"),
        ("0 3 * * * -n /usr/local/bin/dump", "-n"),
        ("0 3 * * * ID=b AFTER=a /usr/local/bin/dump", "AFTER=a"),
        ("0 3 * * * /usr/local/bin/dump \\", "backslash"),
        ("CRON_TZ=Asia/Tokyo 0 3 * * * /usr/local/bin/dump", "a line of its own"),
        ("!mailto=me", "fcron"),
    ];
    for flag in ["", "--no-user"] {
        let report = import(&tend, lines.map(|(line, _)| line).join("\n"), flag);
        assert_eq!(each(&report, "fate"), ["refused"; 11]);
        report.iter().zip(lines).for_each(|(one, (_, cause))| assert_has(&one["notes"].to_string(), &[cause]));
    }
    assert_eq!(only(import(&tend, "0 3 * * * 7z a old.7z old", ""))["job"]["run"], "7z a old.7z old");
}

#[test]
fn the_report_names_a_password_and_only_the_job_that_an_edited_line_leaves_behind() {
    let tend = Tend::serving("");
    let crontab = |hour| format!("DB_PASSWORD=hunter2\n0 1 * * * /bin/echo a\n0 {hour} * * * /bin/echo b\n");
    tend.write("crontab", crontab(2));
    let first = tend.run("import crontab crontab");
    assert!(first.contains("DB_PASSWORD is stored as plain text") && !first.contains("another job"), "{first}");
    tend.write("crontab", crontab(3));
    assert_has(&tend.run("import crontab crontab"), &["there is another job named echo-2;"]);
}
