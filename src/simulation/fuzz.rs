//! Feeds Tend's own parsers with seeded mutations of real input. `TEND_FUZZ` sets the number of cases.

use std::{env, fs, panic, process::Command};

use fastrand::Rng;

use crate::{
    calendar::{Cron, TimeDelta, Timestamp, Zone},
    channels::KINDS,
    domain::job::spec::CommandLine,
    domain::message::{
        route::{ChannelEntry, Routes},
        split::{MessageText, SizeLimit},
    },
    import,
};

const DEFAULT_CASES: u64 = 100;
/// Fragments that tend to break any parser, separated by `|`.
const TRICKY_FRAGMENTS: &str =
    " |\t|\n|\r\n|\u{a0}|\u{feff}|\u{2028}|é|e\u{301}|ß|İ|٣|日|👩‍👩‍👧|0|-1|+1|255|4294967296|99999999999999999999";

/// Runs `check` on each of `samples`, and then on mutations of them. `words` holds fragments to insert, separated by
/// `|`.
fn fuzz(samples: &[&str], words: &str, check: impl Fn(&str) + panic::RefUnwindSafe) {
    let words: Vec<_> = words.split('|').chain(TRICKY_FRAGMENTS.split('|')).collect();
    let cases = env::var("TEND_FUZZ").map_or(DEFAULT_CASES, |cases| cases.parse().unwrap());
    let mutations = (0..cases).map(|seed| mutate(&mut Rng::with_seed(seed), samples, &words));
    for input in samples.iter().map(ToString::to_string).chain(mutations) {
        assert!(panic::catch_unwind(|| check(&input)).is_ok(), "add this to the samples: {input:?}");
    }
}

fn mutate(random: &mut Rng, samples: &[&str], words: &[&str]) -> String {
    let mut text = (*random.choice(samples).unwrap()).to_owned();
    for _ in 0..1 << random.usize(..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.ceil_char_boundary((start + random.usize(..3)).min(text.len()));
        let new = match random.usize(..16) {
            0 | 1 => String::new(),
            2 => random.char(' '..='~').to_string(),
            3 | 4 => random.u32(..62).to_string(),
            5 => random.choice(words).unwrap().repeat(random.usize(2..80)),
            6 => (*random.choice(samples).unwrap()).to_owned(),
            _ => (*random.choice(words).unwrap()).to_owned(),
        };
        text.replace_range(start..end, &new);
    }
    text
}

#[test]
fn a_cron_expression_is_refused_or_fires_ever_later() {
    let samples = ["0 7 * * 1-5", "*/15 0-30/5 2 L,1 JAN-mar *", "30 2 29 2 MON#2", "0 0 ? * 5L,sun", "@daily"];
    let zones = ["America/New_York", "Australia/Lord_Howe"].map(|name| Zone::built_in(name).unwrap());
    fuzz(&samples, "*|,|-|/|#|L|?|@|*/|W|7|5|31|SUN|sat|dec|feb", |expression| {
        Cron::warning(expression);
        Cron::is_on_hour(expression);
        let Ok(cron) = expression.parse::<Cron>() else { return };
        for zone in &zones {
            // This start is an hour before the clocks go forward in New York.
            (0..3).fold("2027-03-14T06:00:00Z".parse::<Timestamp>().unwrap(), |after, _| {
                let next = cron.next_after(after, zone).unwrap();
                assert!(next > after && cron.next_after(next - TimeDelta::seconds(1), zone) == Some(next));
                next
            });
        }
    });
}

#[test]
fn a_route_is_refused_or_stands_for_itself() {
    let entry = |kind: &&crate::channels::Kind| {
        (
            kind.name.to_owned(),
            ChannelEntry { kind: kind.name, address_format: kind.addressing, ..ChannelEntry::default() },
        )
    };
    let routes = Routes { channels: KINDS.iter().map(entry).collect(), ..Routes::default() };
    let samples = [
        "telegram:-100123/42",
        "slack:C0123/1700000000.000100",
        "discord:123456789012345678",
        "matrix:!room:example.org/$thread",
        "ntfy:alerts",
        "email:owner@example.org",
        "webhook",
        "owner",
    ];
    fuzz(&samples, ":|/|@|!|$|#|.|..|<|>|,|\"|inbox|none|last", |to| {
        let Ok(Some(route)) = routes.check(to) else { return };
        assert_eq!(routes.check(&route.to_string()), Ok(Some(route.clone())));
        assert!(!route.to_string().contains(|c: char| c.is_control()), "it would break a header or a log line");
    });
}

#[test]
fn a_split_text_loses_nothing_and_each_part_fits() {
    let long = "A paragraph of some words, long enough to be cut. ".repeat(6);
    let code = format!("Before.\n\n1. ```sh\n{}   ```\n> ~~~~\n> quoted\n\nAfter.", "   echo <one> & two\n".repeat(12));
    let table = format!("|a|b|\n|-|-|\n{}", "|one|[two](http://x)|\n".repeat(15));
    fuzz(&[&long, &code, &table], "```|\n```rust\n|\n~~~\n|`|\n\n|> |- |**|[a](b)|<|&|@everyone|\\|    ", |text| {
        // The test uses each channel's real measure, with a limit that is low enough for short texts to reach.
        for SizeLimit { measure, .. } in KINDS.iter().filter_map(|kind| kind.size) {
            for is_markdown in [true, false] {
                let limit = 200 + measure(MessageText { text: "", is_markdown }) * 4;
                let parts = SizeLimit { limit, measure }.split(MessageText { text, is_markdown }, "[cut]");
                assert_eq!(parts.iter().map(|part| part.piece).collect::<String>(), text);
                for part in &parts {
                    assert!(measure(MessageText { text: &part.to_send, is_markdown }) <= limit, "{:?}", part.to_send);
                    assert!(part.to_send.contains(part.piece.trim()) || part.to_send.ends_with("[cut]"), "{part:?}");
                    assert!(!part.to_send.trim().is_empty() || text.trim().is_empty(), "an empty part");
                }
            }
        }
    });
}

#[test]
fn a_crontab_line_is_refused_or_becomes_a_job_with_a_schedule() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("crontab");
    let samples = [
        "# Backup\nMAILTO=\"\"\nPATH = '/bin'\n30 2 * * 1-5 backup --all > log 2>&1\n@daily date +\\%F%input%more\n",
        "CRON_TZ=Europe/Berlin\nSHELL=/bin/bash\n17 * 1,15 jan sun root cd / && run-parts /etc\n@reboot root up\n",
    ];
    fuzz(&samples, "*|,|-|/|~|#|%|\\|=|'|\"|@|@hourly |root |7|*/90", |text| {
        fs::write(&path, text).unwrap();
        for user_column in [import::UserColumn::Unknown, import::UserColumn::Absent, import::UserColumn::Present] {
            let Ok(reading) = import::crontab(&path, "UTC", user_column) else { continue };
            let mut keys = std::collections::HashSet::new();
            for job in reading.candidates.iter().filter(|candidate| candidate.refusal.is_none()) {
                assert!(job.keys.is_timed() && job.keys.run.is_some(), "{:?}", job.keys);
                assert!(keys.insert(&job.key), "two lines would be imported as one job");
            }
        }
    });
}

#[test]
fn a_timer_is_refused_or_becomes_jobs_with_a_schedule_and_a_valid_script() {
    let folder = tempfile::tempdir().unwrap();
    let samples = [
        "[Timer]\nOnCalendar=Mon..Fri *-*-1..7 6,18:0/20:30 Europe/Berlin\nOnCalendar=*-02~1\n\
         RandomizedDelaySec=1h 5m\n[Service]\nType=oneshot\nEnvironment=A=1 'B=2 3'\n\
         ExecStart=-/bin/echo \"a b\" \\x41 $A ${B}c %i \\\n  %% ; true\n",
        "[Unit]\nConditionPathExists=|!/a\nAssertFileNotEmpty=/b\n[Timer]\nOnBootSec=5\nOnCalendar=2030-1-1,2 3:4\n\
         [Service]\nExecCondition=test -e x\nExecStart=@/bin/sh a\nExecStopPost=:a $B\nStandardOutput=append:/c\n",
    ];
    let words = "*|,|..|/|~|-|:|%|%I|\\|\\u|=|'|\"|$|${|}|;| ; |@|[|Sun |\nOnCalendar=daily\n|\nOnUnitActiveSec=1d\n";
    fuzz(&samples, words, |text| {
        // The same text serves as both units, since each reads only its own sections.
        let [timer, service] = ["timer", "service"].map(|kind| folder.path().join(format!("a@b.{kind}")));
        [&timer, &service].into_iter().for_each(|path| fs::write(path, text).unwrap());
        let (zone, now) = (Zone::utc(), "2027-01-01T00:00:00Z".parse().unwrap());
        let context = import::TimerContext { zone: &zone, now, home: folder.path(), is_user: false };
        let candidates = import::systemd(&[timer], &context).unwrap().candidates;
        assert!(!candidates.is_empty(), "the timer is missing from the report");
        for keys in candidates.iter().filter(|candidate| candidate.refusal.is_none()).map(|candidate| &candidate.keys) {
            assert!(keys.at.is_some() || keys.every.is_some() || keys.cron.as_ref().unwrap().parse::<Cron>().is_ok());
            for command in [keys.run.as_ref().unwrap()].into_iter().chain(&keys.gate) {
                let CommandLine::Shell(script) = command else { continue };
                // With -n, the shell only checks the syntax.
                assert!(Command::new("/bin/sh").args(["-nc", script]).status().unwrap().success(), "{script}");
            }
        }
    });
}
