//! Table tests of what a timer and its service become.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};

use super::{TimerContext, read};
use crate::{calendar::Zone, domain::job::import::Candidate};

const DAILY: &str = "[Timer]\nOnCalendar=daily";
const TRUE: &str = "[Service]\nExecStart=/bin/true";

/// Writes `files` below a new folder, and imports `path`. A text that starts with `-> ` makes a link.
fn import(files: &[(&str, &str)], path: &str) -> Vec<Candidate> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        text.strip_prefix("-> ").map_or_else(|| fs::write(&file, text), |target| symlink(target, &file)).unwrap();
    }
    let (zone, now) = (Zone::utc(), "2027-01-01T00:00:00Z".parse().unwrap());
    let context = TimerContext { zone: &zone, now, home: Path::new("/home/me"), is_user: false };
    read(&[root.path().join(path)], &context).unwrap().candidates
}

fn jobs(timer: &str, service: &str) -> Vec<Candidate> {
    import(&[("a.timer", &format!("[Timer]\n{timer}")), ("a.service", &format!("[Service]\n{service}"))], "a.timer")
}

/// Imports a timer with one `OnCalendar=` for each part of `lines`.
fn on_calendar(lines: &str) -> Vec<Candidate> {
    jobs(&format!("OnCalendar={}", lines.replace(" + ", "\nOnCalendar=")), TRUE)
}

fn keys(job: &Candidate) -> Value {
    assert_eq!(job.refusal, None);
    job.keys.keys().into()
}

#[track_caller]
fn assert_says(job: &Candidate, piece: &str) {
    assert!(job.notes.iter().chain(&job.refusal).any(|note| note.contains(piece)), "{piece:?} is not in {job:?}");
}

#[test]
fn a_calendar_event_becomes_the_schedules_with_the_same_times() {
    for (lines, expected) in [
        ("minutely", "* * * * *"),
        ("Hourly", "0 * * * *"),
        ("weekly", "0 0 * * 1"),
        ("quarterly", "0 0 1 1,4,7,10 *"),
        ("Mon..Wed,friday,Sat-Sun 7:30", "30 7 * * 1-3,5-7"),
        ("*:0/15", "*/15 * * * *"),
        ("8..17/4:5/20:30", "30 5,25,45 8,12,16 * * *"),
        ("*-*~1", "0 0 L * *"),
        ("*-04,06~2,3", "0 0 28,29 4,6 *"),
        ("Mon *-05~07/1", "0 0 * 5 1L"),
        ("Sat,Sun *-*-8..14 3:00", "0 3 * * 6#2,7#2"),
        ("Mon..Fri *-*-1,15", "0 0 */31,15 * 1-5"),
        ("Sat,Sun *-*-13", "0 0 13 * */7,6"),
        ("2020/1-3-5", "0 0 5 3 *"),
        ("26..28-3-5 5:40", "2027-03-05 05:40:00 + 2028-03-05 05:40:00"),
        ("@1800000000", "2027-01-15 08:00:00"),
        ("6:00 + 18:00", "0 6,18 * * *"),
        ("daily + hourly", "0 * * * *"),
        ("daily +  + weekly", "0 0 * * 1"),
        ("Mon..Fri 8:00 + Sat,Sun 10:30", "0 8 * * 1-5 + 30 10 * * 6,7"),
        ("Mon + *-*-1", "0 0 * * 1 + 0 0 */31 * 2-7"),
        // Without a `*`, these fire once in the hour that the clocks repeat, as in systemd.
        ("hourly Europe/Berlin", "0 0-23 * * *"),
        ("*:0/15 America/New_York", "0-59/15 0-23 * * *"),
        ("9..17:0/15 Europe/Berlin", "*/15 9-17 * * *"),
    ] {
        let schedule = |job: &Candidate| {
            assert!(job.refusal.is_none() && !job.notes.concat().contains("clocks"), "{job:?}");
            job.keys.cron.clone().unwrap_or_else(|| job.keys.at.unwrap().to_string())
        };
        assert_eq!(Vec::from_iter(on_calendar(lines).iter().map(schedule)).join(" + "), expected, "{lines}");
    }
}

#[test]
fn a_schedule_that_cannot_be_kept_exactly_is_refused_or_has_its_difference_named() {
    for (lines, is_refused, piece) in [
        ("Fri *-*-13", true, "both the weekday and the date"),
        ("*-02~03", true, "counts back"),
        ("2027..2030-*-* 6:00", true, "no years"),
        ("2020-1-1", true, "still to come"),
        ("*-2-30", true, "still to come"),
        ("5:40:23.42", true, "fractions"),
        ("*:*/5", true, "the minute \"*/5\""),
        ("*:50/20", true, "the minute"),
        ("24:00", true, "the hour"),
        ("Sun..Mon", true, "weekdays"),
        ("daily + nightly", true, "OnCalendar=nightly"),
        ("daily Mars/Olympus", true, "no time zone"),
        ("\"daily\"", true, "without quotes"),
        ("daily # nightly", true, "a line of its own"),
        ("daily CET", true, "depends on the host"),
        ("2:30 Europe/Berlin", false, "end of the gap, and systemd not at all; next on 2027-03-28"),
        ("*:30 Europe/Berlin", false, "both passes of the repeated hour, and systemd only in one; next on 2027-10-31"),
        ("daily + daily Asia/Tokyo", false, "both run"),
    ] {
        let job = on_calendar(lines).pop().unwrap();
        assert_eq!(job.refusal.is_some(), is_refused, "{lines}");
        assert_says(&job, piece);
    }
}

#[test]
fn settings_become_keys() {
    for (timer, service, expected) in [
        ("", "", json!({"exact": true, "missed": "skip", "overlap": "queue"})),
        ("", "", json!({"cwd": "/", "to": "none", "run": ["/bin/true"]})),
        ("Persistent=yes\nRandomizedDelaySec=1h", "", json!({"missed": "latest", "stagger": "1h", "exact": null})),
        ("DeferReactivation=on", "", json!({"overlap": "skip"})),
        ("OnCalendar=\nOnBootSec=5min\nOnUnitActiveSec=1d", "", json!({"every": "1d", "cron": null, "at": null})),
        ("OnBootSec=\nOnStartupSec=0\nPersistent=1", "", json!({"at": "boot", "missed": null, "timezone": null})),
        ("OnBootSec=1", "", json!({"cron": "0 0 * * *", "lock": "a"})),
        ("", "Type=oneshot\nTimeoutSec=10min\nTimeoutStopSec=2h", json!({"timeout": "10m", "kill_after": "1h"})),
        ("", "Type=oneshot\nTimeoutStartSec=1h\nTimeoutStopSec=", json!({"timeout": "1h"})),
        ("", "StateDirectory=%p b:link", json!({"env": {"STATE_DIRECTORY": "/var/lib/a:/var/lib/b"}})),
        ("", "TimeoutStartSec=5\nRuntimeMaxSec=1h", json!({"timeout": "1h", "kill_after": null})),
        (
            "",
            "Environment=X=1\nEnvironment=\nEnvironment=A=\"b c\" 'N=%n $A'",
            json!({"env": {"A": "b c", "N": "a.service $A"}}),
        ),
        ("", "WorkingDirectory=%h/x\n[Unit]\nDescription=Dump %p", json!({"cwd": "/root/x", "description": "Dump a"})),
        ("", "ExecStart=\nExecStart=:echo $A %% \\\n# why\n  \\; *", json!({"run": ["echo", "$A", "%", ";", "*"]})),
        ("", "ExecStart=\nExecStart=@sh name -c 'a $$1 $B'", json!({"run": ["sh", "-c", "a $1 $B"]})),
    ] {
        let keys = keys(&jobs(&format!("{DAILY}\n{timer}"), &format!("{TRUE}\n{service}"))[0]);
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&keys[key], value, "{key} of {timer:?} and {service:?}");
        }
    }
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    for (timer, service, is_refused, piece) in [
        ("", "", false, "ran it as root"),
        ("", "User=%p\nGroup=adm", false, "ran it as a in group adm"),
        (
            "",
            "ProtectSystem=strict\nPrivateTmp=no\nMemoryMax=1G",
            false,
            "fewer restrictions: ProtectSystem, MemoryMax",
        ),
        ("", "DynamicUser=yes", false, "fewer restrictions: DynamicUser"),
        ("", "Nice=19\nSetCredential=a:hunter2\nUnheardOf=1", false, "a.service: Nice, SetCredential, UnheardOf"),
        ("", "[Unit]\nOnFailure=mail.service\nAfter=b.service", false, "OnFailure=mail.service, After=b.service"),
        ("", "[Unit]\nConditionACPower=true", false, "whether or not this holds: ConditionACPower=true"),
        ("", "[Unit]\nConditionPathExists=|/a\nConditionHost=|b", false, "ConditionPathExists=|/a or ConditionHost=|b"),
        ("", "ExecStartPre=+/bin/mkdir /a", false, "full privileges"),
        ("", "Environment=DB_PASSWORD=x", false, "plain text"),
        ("", "RemainAfterExit=yes", false, "RemainAfterExit"),
        ("", "SendSIGKILL=no\n[Install]\nWantedBy=a\nNice=1", false, "a.service: SendSIGKILL, Nice under [Install]"),
        ("", "RuntimeDirectory=a", false, "does not create /run/a"),
        ("", "ExecStartPre=rm -r ${CREDENTIALS_DIRECTORY}/", true, "only systemd sets $CREDENTIALS_DIRECTORY"),
        ("", "Type=Oneshot", true, "systemd has no Type=Oneshot"),
        ("", "just words", false, "line 4 of"),
        ("WakeSystem=true", "", false, "a.timer: WakeSystem"),
        ("OnCalendar=\nOnBootSec=15min", "", false, "the delay of OnBootSec=15min"),
        ("OnCalendar=\nOnUnitInactiveSec=1h", "", false, "last run's end"),
        ("OnCalendar=", "", true, "sets no time"),
        ("Persistent=maybe", "", true, "Persistent=maybe"),
        ("Unit=b.target", "", true, "not a service"),
        ("Unit=b.service", "", true, "there is no b.service"),
        ("", "Type=forking", true, "Type=forking"),
        ("", "RootDirectory=/jail", true, "RootDirectory"),
        ("", "ExecStart=/bin/false", true, "Type=oneshot"),
        ("", "ExecStartPre=/bin/date +%F", true, "%F"),
        ("", "ExecStartPre=./run", true, "absolute"),
        ("", "StandardInput=tty", true, "StandardInput=tty"),
    ] {
        let job = &jobs(&format!("{DAILY}\n{timer}"), &format!("{TRUE}\n{service}"))[0];
        assert_eq!(job.refusal.is_some(), is_refused, "{job:?}");
        assert_says(job, piece);
    }
}

#[test]
fn a_folder_is_read_along_the_search_path_with_its_links_drop_ins_and_templates() {
    let files = [
        ("usr/lib/systemd/system/vendor.timer", DAILY),
        ("usr/lib/systemd/system/vendor.service", TRUE),
        ("usr/lib/systemd/system/vendor.timer.d/a.conf", "[Timer]\nPersistent=true"),
        ("usr/lib/systemd/system/vendor.timer.d/b.conf", "[Timer]\nOnCalendar=\nOnCalendar=5:00"),
        ("usr/lib/systemd/system/unused.timer", DAILY),
        ("etc/systemd/system/vendor.timer.d/a.conf", "-> /dev/null"),
        ("etc/systemd/system/vendor.timer.d/c.conf.bak", "[Timer]\nOnCalendar=6:00"),
        ("etc/systemd/system/timers.target.wants/vendor.timer", "-> /usr/lib/systemd/system/vendor.timer"),
        ("etc/systemd/system/timers.target.wants/db-dump@a-b\\x2dc.timer", "-> ../db-dump@.timer"),
        ("etc/systemd/system/db-dump@.timer", DAILY),
        ("etc/systemd/system/db-dump@.service", "[Service]\nExecStart=dump %i %I"),
        ("etc/systemd/system/db-.service.d/a.conf", "[Service]\nEnvironment=A=prefix"),
        ("etc/systemd/system/service.d/a.conf", "[Service]\nEnvironment=A=all"),
        ("etc/systemd/system/idle@.timer", DAILY),
        ("etc/systemd/system/masked.timer", "-> /dev/null"),
        ("etc/systemd/system/off.timer", "[Timer]\nOnCalendar=daily\nUnit=vendor.service"),
        ("etc/systemd/system/off.timer~", DAILY),
        ("etc/systemd/system/other-name.timer", "-> off.timer"),
        ("etc/systemd/system/stale.timer", "-> /nowhere/stale.timer"),
    ];
    let found = import(&files, "etc/systemd/system");
    let [dump, idle, masked, off, stale, vendor, backup] = &found[..] else { panic!("{found:#?}") };
    assert_eq!(
        (&keys(dump)["run"], &keys(dump)["env"]),
        (&json!(["dump", "a-b\\x2dc", "a/b-c"]), &json!({"A": "prefix"}))
    );
    let vendor_keys = keys(vendor);
    assert_eq!(
        json!([vendor_keys["cron"], vendor_keys["missed"], vendor_keys["env"]]),
        json!(["0 5 * * *", "skip", {"A": "all"}])
    );
    assert_eq!([dump, vendor, off].map(|job| job.is_enabled), [true, true, false]);
    assert_says(dump, r"systemctl disable --now 'db-dump@a-b\x2dc.timer'");
    for (job, piece) in [(idle, "template"), (masked, "masked"), (stale, "cannot read"), (backup, "this name")] {
        assert_says(job, piece);
    }
    assert_eq!(keys(&import(&files, "etc/systemd/system/db-dump@x.timer")[0])["run"], json!(["dump", "x", "x"]));
}

#[test]
fn a_unit_as_an_editor_saves_it_gives_the_same_job() {
    let service = "# A comment\n[Service]\nExecStart = /bin/echo a \\\n; another\n  b\n";
    for saved in [service.to_owned(), service.replace('\n', "\r\n"), format!("\u{feff}{}", service.trim_end())] {
        let found = import(&[("a.timer", DAILY), ("a.service", &saved)], "");
        assert_eq!(keys(&found[0])["run"], json!(["/bin/echo", "a", "b"]), "{saved:?}");
    }
}
