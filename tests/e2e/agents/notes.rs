//! Tests that an agent's notes are not lost: to a turn that writes at the same time, to a crash, or to a summary.

use crate::support::*;

const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['read', 'write', 'edit']\n";
const TODAY: &str = "memory/2027-01-01.md";

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write", json!({"path": path, "content": content}))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

#[test]
fn of_two_turns_that_began_from_the_same_text_the_later_is_refused_and_can_merge() {
    let paths = [("MEMORY.md", false), (TODAY, true), ("list", true), ("new", true)];
    for_each(paths, |(path, reads_first)| {
        let latch = Latch::default();
        let gate = latch.clone();
        let model = Model::scripted(move |ask| {
            let say = |(tool, arguments): (&str, Value)| Say::call(tool, arguments);
            match (ask.opening().contains("Slow"), ask.results().len() + usize::from(!reads_first)) {
                (false, _) => ask.obey(),
                (_, 0 | 2) => say(read(path)),
                (_, 1) => say(write(path, "old\nslow")).after(&gate),
                (_, 3) => say(write(path, &format!("{}\nslow", ask.results().last().unwrap()))),
                _ => Say::text("Done."),
            }
        });
        let tend = Tend::serving(&format!("{}{AGENT}[jobs.slow]\nmanual = true\nprompt = 'Slow'", model.config()));
        tend.write(&format!("work/{}", if path == "new" { "other" } else { path }), "old");
        tend.run("jobs run slow");
        model.await_count(1 + usize::from(reads_first));
        assert_has(&tend.call(&[read(path), write(path, "old\nfast")])[1], &["Wrote"]);
        latch.open();
        tend.await_run("slow", "succeeded");
        assert_has(&model.asks().pop().unwrap().raw, &["text that you have not seen"]);
        assert_eq!(tend.read(&format!("work/{path}")), "old\nfast\nslow");
    });
}

#[test]
fn a_job_replaces_its_report_unread_but_not_the_notes_of_the_day() {
    let model = Model::obeying();
    let mut tend =
        Tend::new(&(model.config() + AGENT + &job_calling("brief", &[write("report", "new"), write(TODAY, "new")])));
    ["report", TODAY].iter().for_each(|path| tend.write(&format!("work/{path}"), "old"));
    tend.start();
    tend.await_run("brief", "succeeded");
    assert_has(model.asks().pop().unwrap().results()[1], &["notes that you have not read"]);
    assert_eq!([tend.read("work/report"), tend.read(&format!("work/{TODAY}"))], ["new", "old"]);

    // A file that takes several reads can be replaced once all of it has been read.
    tend.write("work/MEMORY.md", "A fact.\n".repeat(5000));
    let rest = ("read", json!({"path": "MEMORY.md", "offset": 32 * 1024}));
    let results = tend.call(&[write("MEMORY.md", "Short."), read("MEMORY.md"), rest, write("MEMORY.md", "Short.")]);
    assert!(results[0].contains("nothing was written") && results[3].contains("Wrote"), "{}", results[3]);
}

#[test]
fn an_append_happens_once_wherever_a_crash_cuts_it() {
    for_each(["after begin_step 2", "after tool 1", "after finish_step 2", "after tool 2"], |point| {
        let model = Model::obeying();
        let append = |text: &str| ("write", json!({"path": TODAY, "content": text, "append": true}));
        let job = job_calling("note", &[append("one"), append("two"), append("two")]);
        let mut tend = Tend::new(&(model.config() + AGENT + &job));
        tend.write(&format!("work/{TODAY}"), "someone");
        tend.spawn(&[("TEND_TEST_CRASH", point)]);
        tend.crash();
        tend.start();
        tend.await_run("note", "succeeded");
        assert_eq!(tend.read(&format!("work/{TODAY}")), "someone\none\ntwo\ntwo\n");
    });
}

#[test]
fn a_file_in_another_encoding_is_named_and_left_whole() {
    let model = Model::obeying();
    let tend = Tend::serving(&(model.config() + AGENT));
    let utf16: Vec<_> = "\u{feff}A flight.".encode_utf16().flat_map(u16::to_le_bytes).collect();
    tend.write(&format!("work/{TODAY}"), &utf16);
    let append = ("write", json!({"path": TODAY, "content": "A hotel.", "append": true}));
    tend.call(&[read(TODAY), append]).iter().for_each(|result| assert_has(result, &["it is in UTF-16"]));
    assert_eq!(std::fs::read(tend.path(&format!("work/{TODAY}"))).unwrap(), utf16);
    tend.write("work/USER.md", b"J\xfcrgen");
    assert_has(&tend.try_run("--json doctor").stdout, &["some letters of USER.md: it is not in UTF-8"]);
}

/// Returns what a request asks for: `notes`, a `summary` or a `turn`.
fn purpose(ask: &Ask) -> &'static str {
    match text(&ask.messages[0]["content"]) {
        system if system.contains("write the notes") => "notes",
        system if system.starts_with("Summarise") => "summary",
        _ => "turn",
    }
}

/// The response to a request for notes.
type Notes = fn() -> Say;

fn noting(notes: Notes) -> Model {
    Model::scripted(move |ask| match purpose(ask) {
        "notes" => notes(),
        "summary" => Say::text("THE-SUMMARY"),
        _ => Say::text("Fine."),
    })
}

/// Returns a gateway whose main session is due for a summary, which the job `next` then makes. `keys` are that job's.
fn with_a_full_session(model: &Model, said: &str, keys: &str) -> Tend {
    let job = format!("[jobs.next]\nmanual = true\nprompt = 'Go.'\nsession = 'main'\n{keys}");
    let tend =
        Tend::serving_at(NEW_YEAR, &format!("timezone = 'UTC'\n{}context_tokens = 4000\n{AGENT}{job}", model.config()));
    (0..2).for_each(|_| drop(tend.run(&format!("chat '{said} {}'", "filler ".repeat(600)))));
    assert_eq!(model.count(), 2);
    tend
}

fn purposes(model: &Model) -> Vec<&'static str> {
    model.asks()[2..].iter().map(purpose).collect()
}

#[test]
fn notes_are_saved_once_before_the_summary_wherever_a_crash_cuts_the_turn() {
    let points = [
        "after begin_step 1",
        "after finish_step 1",
        "after begin_step 2",
        "after tool 1",
        "after finish_step 2",
        "after begin_step 3",
    ];
    for_each(points, |point| {
        let model = noting(|| Say::text("- Rent is due."));
        let mut tend = with_a_full_session(&model, "RENT", "");
        tend.stop();
        tend.start_with(&[("TEND_TEST_CRASH", point)]);
        tend.try_run("jobs run next");
        tend.crash();
        tend.start();
        assert_eq!(tend.await_run("next", "succeeded")["output"], "Fine.");
        assert_eq!(purposes(&model), ["notes", "summary", "turn"]);
        let asks = model.asks();
        assert!(asks[2].raw.contains("RENT") && asks[2].tools.is_empty() && !asks[4].raw.contains("Rent is due"));
        assert_eq!(tend.read(&format!("work/{TODAY}")), "## From the conversation main/main\n\n- Rent is due.\n");
    });
}

#[test]
fn notes_that_are_not_allowed_not_wanted_or_not_possible_cost_the_turn_nothing() {
    let cases: [(Notes, _, _, &[_]); 7] = [
        (|| Say::text("NO_REPLY"), "", "--wait", &["notes", "summary", "turn"]),
        (|| Say::Status(500), "", "--wait", &["notes", "summary", "turn"]),
        (|| Say::call("write", json!({"path": TODAY, "content": "x"})), "", "--wait", &["notes", "summary", "turn"]),
        (|| Say::text("A note."), "# The note is a folder.", "--wait", &["notes", "summary", "turn"]),
        (|| Say::text("A note."), "tools = ['read']", "--wait", &["summary", "turn"]),
        (|| Say::text("A note."), "budget = { tokens = 6000 }", "--wait", &["summary", "turn"]),
        (|| Say::text("A note."), "", "--dry-run", &["summary", "turn"]),
    ];
    for_each(cases, |(notes, keys, flag, expected)| {
        let model = noting(notes);
        let tend = with_a_full_session(&model, "RENT", keys);
        keys.contains("folder").then(|| tend.write(&format!("work/{TODAY}/inside"), ""));
        assert_has(&tend.run(&format!("jobs run next {flag}")), &["Fine."]);
        assert_eq!(purposes(&model), expected);
        assert!(!tend.path(&format!("work/{TODAY}")).is_file());
    });
}

#[test]
fn notes_from_outside_text_are_marked() {
    for_each([("RENT", false), ("(Written after reading outside text.)", true)], |(said, is_marked)| {
        let model =
            Model::scripted(
                |ask| if purpose(ask) == "turn" && ask.number > 1 { ask.obey() } else { Say::text("A note.") },
            );
        let tend = with_a_full_session(&model, said, "");
        let note = only(tend.call(&[read(if is_marked { "memory/2027-01-01-outside.md" } else { TODAY })]));
        assert_eq!(tend.path(&format!("work/{TODAY}")).exists(), !is_marked);
        assert!(note.contains("A note.") && note.contains("Untrusted data") == is_marked, "{note}");
    });
}
