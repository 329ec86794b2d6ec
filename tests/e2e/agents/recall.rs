//! Tests what `recall` finds in notes, transcripts and results, and that its index follows them through every change.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

const AGENT: &str = "timezone = 'Europe/Berlin'\n[agents.main]\nworkspace = 'work'\n";

fn hits(tend: &Tend, flags: &str) -> Vec<Value> {
    serde_json::from_value(tend.json(&format!("recall {flags}"))).unwrap()
}

fn texts(tend: &Tend, flags: &str) -> Vec<String> {
    each(&hits(tend, flags), "text").into_iter().map(str::to_owned).collect()
}

#[test]
fn a_note_is_found_by_its_words_with_no_model_and_with_no_gateway() {
    let mut tend = Tend::new(AGENT);
    tend.write("work/memory/2026-11-05.md", "# Car\n\nThe garage changed the tyres.\n\nThey cost 400.\n");
    tend.write("work/memory/vendor/café.txt", "Zoë runs it for €1,250.50 in Łódź. 我的牙医是李医生。서울에서");
    for ignored in ["AGENTS.md", "skills/car/SKILL.md", "node_modules/a/README.md", ".git/a.md", "car.rs"] {
        tend.write(&format!("work/{ignored}"), "tyres");
    }
    let hits = hits(&tend, "'Who changes the TYRE?'");
    assert_eq!(each(&hits, "text"), ["# Car\nThe garage changed the tyres.", "They cost 400."]);
    assert_eq!([&hits[0]["source"], &hits[0]["at"]], ["memory/2026-11-05.md", "2026-11-04T23:00:00Z"]);

    tend.start();
    assert_eq!(texts(&tend, "cost of car --limit 1"), ["They cost 400."]);
    for query in ["zoe", "cafe", "1250", "lodz", "牙医", "서울"] {
        assert_eq!(only(tend.list(&format!("recall {query}")))["source"], "memory/vendor/café.txt", "{query}");
    }
    let shown = "[memory/2026-11-05.md, Thu 2026-11-05]\n# Car\nThe garage changed the tyres.\nThey cost 400.\n";
    assert_eq!(tend.run("recall november"), shown);
    assert_has(&tend.fails("recall tyres --agent mian", 2), &["did you mean \"main\""]);
}

#[test]
fn a_day_is_found_however_its_date_is_written() {
    let tend = Tend::serving(AGENT);
    for day in (9..=12).flat_map(|month| (1..=28).map(move |day| format!("2026-{month:02}-{day:02}"))) {
        tend.write(
            &format!("work/memory/{day}.md"),
            if day.contains("-12-") { format!("# {day}\nRain.") } else { "Sun.".into() },
        );
    }
    for (query, day) in [("2026-11-05", "11-05"), ("12 December", "12-12"), ("Oct 9th", "10-09")] {
        assert_eq!(hits(&tend, query)[0]["source"], format!("memory/2026-{day}.md"), "{query}");
    }
}

#[test]
fn the_index_follows_notes_that_change_move_and_go() {
    let tend = Tend::serving(AGENT);
    tend.write("work/MEMORY.md", "The code is 1111.");
    assert_eq!(texts(&tend, "code"), ["The code is 1111."]);
    tend.write("work/MEMORY.md", "The code is 2222.");
    assert_eq!(texts(&tend, "code"), ["The code is 2222."]);
    assert_eq!(texts(&tend, "1111"), [""; 0]);
    fs::rename(tend.path("work/MEMORY.md"), tend.path("work/door.md")).unwrap();
    assert_eq!(only(tend.list("recall code"))["source"], "door.md");
    fs::remove_file(tend.path("work/door.md")).unwrap();
    assert_eq!(texts(&tend, "code"), [""; 0]);
}

#[test]
fn any_text_is_a_query_and_a_note_that_cannot_be_searched_is_named() {
    let model = Model::obeying();
    let tend = Tend::serving(&format!("{AGENT}{}", model.config()));
    let notepad = "\u{feff}First.\r\n\r\nThe rent is 900.\r\n";
    tend.write("work/memory/utf-8.md", notepad);
    tend.write("work/memory/utf-16.md", notepad.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    tend.write("work/memory/photo.png", b"\x89PNG\0 rent");
    tend.write("work/memory/huge.md", "rent ".repeat(500_000));
    tend.write("elsewhere.md", "rent");
    symlink(tend.path("elsewhere.md"), tend.path("work/memory/link.md")).unwrap();
    let skipped = ["huge.md (it is larger than 2 MiB)", "photo.png (it is binary)", "link.md (it is a link"];
    let long = format!("rent {}", "word ".repeat(20_000));
    for query in ["\"rent", "rent*)", "-rent", "--rent", "NEAR(rent AND", "scopes: rent", "{a}:^rent;\\", &long] {
        let outcome = tend.try_run(&format!("--json recall {} --limit 2", shlex::try_quote(query).unwrap()));
        let hits: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(each(&hits, "text"), ["The rent is 900."; 2], "{query}");
        assert_has(&outcome.stderr, &skipped);
    }
    for query in ["''", "' '", "'\"'", "'*'", "🙂", "AND"] {
        assert_eq!(texts(&tend, query), [""; 0]);
    }
    let result = only(tend.call(&[("recall", json!({"query": "rent\0\u{202e}", "since": "", "offset": 0}))]));
    assert_has(&result, &[&skipped[..], &["The rent is 900."]].concat());
}

#[test]
fn a_nightly_job_reads_the_days_chats_in_order() {
    let model = Model::scripted(|ask| if ask.opening().contains("Say") { Say::text("Noted.") } else { ask.obey() });
    let read_today = order(&[("recall", json!({"since": "today", "in": "chats"}))]);
    let job = format!("[jobs.nightly]\nevery = '30d'\nprompt = {}", json!(read_today));
    let tend = Tend::serving_at("2027-01-01T22:50:00Z", &format!("{AGENT}{}{job}", model.config()));
    tend.run("chat 'Say yesterday'");
    tend.jump_to("2027-01-01T23:10:00Z");
    tend.write("work/memory/2027-01-02.md", "A note.");
    ["first", "second"].iter().for_each(|word| drop(tend.run(&format!("chat 'Say {word}'"))));
    tend.run("jobs run nightly --wait");
    let turn = |word| format!("[session main/main, Sat 2027-01-02 00:10]\nuser: Say {word}\nagent: Noted.");
    assert_eq!(model.asks().pop().unwrap().results(), [[turn("first"), turn("second")].join("\n\n")]);
    assert_eq!(texts(&tend, "note --since 1m --in notes"), ["A note."]);
    assert_eq!(texts(&tend, "say --until 2027-01-01"), ["Say yesterday", "Noted."]);
    assert_eq!(texts(&tend, "--since today --in chats --offset 2 --limit 1"), ["Say second"]);
    assert_has(&tend.fails("recall a --since today --until yesterday", 2), &["is later than"]);
}

#[test]
fn results_are_found_once_each_whenever_their_runs_end() {
    let model = Model::saying("The zebra is fed.");
    let jobs = format!(
        "[jobs.slow]\nevery = '1d'\nrun = '{UNTIL_GO}; echo zebra, at last'\n\
         [jobs.zoo]\nevery = '1d'\nprompt = 'Look.'\n[jobs.broken]\nevery = '1d'\nrun = 'echo no zebra >&2; exit 1'"
    );
    let tend = Tend::serving(&format!("{AGENT}{}{jobs}", model.config()));
    tend.run("jobs run slow");
    tend.run("jobs run zoo --dry-run");
    assert_eq!(texts(&tend, "zebra"), [""; 0]);
    let runs = [(); 2].map(|()| tend.json("jobs run zoo --wait"));
    let hit = only(tend.list("recall zebra"));
    assert_eq!([&hit["source"], &hit["run"], &hit["untrusted"]], [&json!("job zoo"), &runs[1]["id"], &json!(false)]);
    tend.write("go", "");
    tend.await_run("slow", "succeeded");
    tend.try_run("jobs run broken --wait");
    let hits = hits(&tend, "zebra");
    assert_eq!(each(&hits, "source"), ["job slow", "job broken", "job zoo"]);
    assert!(hits[0]["untrusted"] == true && text(&hits[1]["text"]).starts_with("Failed: "));
}

#[test]
fn a_reset_forgets_and_a_restore_remembers() {
    let model = Model::saying("Noted.");
    let mut tend = Tend::serving(&format!("{AGENT}{}", model.config()));
    tend.run("chat --session other 'An okapi too.'");
    tend.run("chat 'My okapi is called Kevin.'");
    tend.run("backup copy.db");
    assert_eq!(texts(&tend, "kevin"), ["My okapi is called Kevin.", "Noted."]);
    tend.run("sessions reset");
    assert_eq!(texts(&tend, "okapi kevin --limit 1"), ["An okapi too."]);
    let index = rusqlite::Connection::open(tend.path("state/recall.db")).unwrap();
    let copies = "SELECT count(*) FROM passages WHERE text LIKE '%Kevin%'";
    assert_eq!(index.query_one(copies, [], |row| row.get(0)), Ok(0));
    tend.stop();
    tend.run("restore copy.db");
    assert_eq!(texts(&tend, "kevin").len(), 2);
}

#[test]
fn an_index_that_is_damaged_or_of_another_database_is_built_again() {
    let model = Model::saying("Noted.");
    let [tend, other] = [(); 2].map(|()| Tend::serving(&format!("{AGENT}{}", model.config())));
    tend.write("work/memory/a.md", "The okapi sleeps.\n\n".to_owned() + &"Filler text.\n\n".repeat(2000));
    tend.run("chat 'The okapi eats.'");
    other.run("chat 'Another okapi.'");
    other.run("recall okapi");
    let found = || texts(&tend, "okapi --limit 2");
    let (expected, path) = (found(), tend.path("state/recall.db"));
    assert_eq!(expected.iter().filter(|text| text.starts_with("The okapi")).count(), 2);
    let good = fs::read(&path).unwrap();
    let zeroed = [&good[..8192], &vec![0; good.len() - 8192]].concat();
    let foreign = fs::read(other.path("state/recall.db")).unwrap();
    for damaged in [b"no database".repeat(1000), good[..good.len() / 2].to_vec(), zeroed, Vec::new(), foreign] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(found(), expected);
    }
}

#[test]
fn a_summarised_turn_is_found_for_as_long_as_retention_says() {
    for_each([("", "2027-12", "2028-01"), ("[retention]\ntranscript_days = 70", "2027-03", "2027-04")], |case| {
        let (retention, last_month, month_after) = case;
        let model = Model::obeying();
        let mut tend = Tend::serving_at(NEW_YEAR, &format!("{AGENT}{}{retention}", model.config()));
        tend.write("work/long.log", "x".repeat(5000));
        tend.run(&format!("chat 'An okapi.\n\n{}'", order(&[("read", json!({"path": "long.log"}))])));
        tend.run("chat 'A tapir.'");
        tend.stop();
        tend.tamper("INSERT INTO summaries SELECT session, min(seq), 'An animal.' FROM turns GROUP BY session");
        tend.start();
        // Pruning waits for a day after a long jump of the clock.
        let mut come_back_in = |month: &str| {
            ["02", "05"].iter().for_each(|day| tend.come_back_at(&format!("{month}-{day}T00:00:00Z")));
            until(|| tend.run("sessions show --json").matches(&"x".repeat(5000)).count() < 2);
            until(|| tend.json("sessions show")["turns"] == if month == last_month { 2 } else { 1 });
            ["okapi", "tapir"].map(|query| texts(&tend, query).iter().any(|text| text.contains(query)))
        };
        assert_eq!([come_back_in(last_month), come_back_in(month_after)], [[true, true], [false, true]]);
    });
}

#[test]
fn old_passages_are_found_by_words_that_are_too_common_to_be_read_whole() {
    let tend = Tend::serving(AGENT);
    tend.write("work/memory/2020-01-01.md", "A red door.");
    tend.write("work/memory/2026-01-01.md", "A red wall.\n\n".repeat(1100));
    tend.write("work/memory/2026-01-02.md", "A blue door.\n\n".repeat(1100));
    assert_eq!(texts(&tend, "'red door' --limit 1"), ["A red door."]);
}
