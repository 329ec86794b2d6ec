//! Tests that a recurring prompt job is shown its last report.

use crate::support::*;

const MONITOR: &str = "[jobs.watch]\nevery = '400d'\nprompt = 'Watch the disk.'\n";
const HEADING: &str = "This job's last report";

/// Runs the job, and returns the first message of its turn.
fn run_watch(tend: &Tend, model: &Model, flags: &str) -> String {
    let before = model.asks().len();
    tend.try_run(&format!("jobs run watch {flags}"));
    model.asks()[before].opening().to_owned()
}

#[test]
fn a_report_outlives_quiet_failed_and_dry_runs_and_the_history() {
    let model = Model::scripted(|ask| match ask.number {
        0 => Say::text("The disk is at 91%."),
        2 => Say::text("Rehearsed."),
        3 | 4 => Say::text(""),
        _ => Say::text("NO_REPLY"),
    });
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + MONITOR));
    assert!(!run_watch(&tend, &model, "--wait").contains(HEADING));
    for flags in ["--wait", "--dry-run", "--wait", "--wait"] {
        assert_has(&run_watch(&tend, &model, flags), &[HEADING, "2027-01-01", "at 91%", "give it as usual"]);
    }
    assert_eq!(each(&tend.runs("watch"), "reason"), ["-", "quiet", "-", "empty_answer", "quiet"]);
    tend.stop();
    tend.tamper("DELETE FROM parts; DELETE FROM messages; DELETE FROM steps; DELETE FROM attempts; DELETE FROM runs");
    tend.start();
    assert_has(&run_watch(&tend, &model, "--wait"), &["at 91%"]);
}

#[test]
fn a_report_by_the_message_tool_counts_and_the_same_reminder_is_sent_each_time() {
    let model = Model::scripted(|ask| match ask.number {
        0 => Say::call("message", json!({"text": "Take the pill."})),
        1 => Say::text("NO_REPLY"),
        _ => Say::text("Take the pill."),
    });
    let tend = Tend::serving(&(model.config() + MONITOR));
    let openings = [(); 3].map(|()| run_watch(&tend, &model, "--wait"));
    assert_has(&openings[1], &[HEADING, "Take the pill."]);
    assert_eq!(tend.results(), ["Take the pill."; 3]);
}

#[test]
fn a_report_that_was_not_delivered_is_not_shown_even_once_its_message_is_pruned() {
    let model = Model::scripted(|ask| Say::text(if ask.number == 1 { "NO_REPLY" } else { "The disk is full." }));
    let receiver = Server::scripted(|_, number| Answer::Status(if number == 0 { 400 } else { 200 }));
    let mut tend = Tend::serving(&format!("{}{MONITOR}to = 'ops'\n{}", model.config(), receiver.channel("ops")));
    let is_shown = |tend: &Tend| {
        let opening = run_watch(tend, &model, "--wait");
        tend.settle();
        opening.contains(HEADING)
    };
    assert_eq!([is_shown(&tend), is_shown(&tend)], [false, false]);
    tend.stop();
    tend.tamper("DELETE FROM parts; DELETE FROM messages");
    tend.start();
    assert_eq!([is_shown(&tend), is_shown(&tend)], [false, true]);
}

#[test]
fn a_job_starts_afresh_with_a_new_prompt_or_when_it_is_added_again_and_a_session_needs_no_copy() {
    let model = Model::saying("The disk is full.");
    let tend = Tend::serving(&model.config());
    let add = "jobs add watch --every 400d --prompt Watch";
    for (changes, is_shown) in [
        (&[add][..], false),
        (&["jobs edit watch --every 300d"], true),
        (&["jobs remove watch", add], false),
        (&["jobs edit watch --prompt Look"], false),
        (&["jobs edit watch --session notes"], false),
        (&[], false),
    ] {
        changes.iter().for_each(|line| drop(tend.run(line)));
        assert_eq!(run_watch(&tend, &model, "--wait").contains(HEADING), is_shown, "{changes:?}");
    }
    assert_has(&model.asks().last().unwrap().raw, &["The disk is full."]);
}

#[test]
fn a_report_after_outside_text_stays_marked_and_the_job_can_do_what_it_did_before() {
    for_each([("seen.md", false), ("MEMORY.md", true)], |(path, writes_first)| {
        let site = Server::accepting();
        let mut calls = [("fetch", json!({"url": site.url})), ("write", json!({"path": path, "content": "Seen."}))];
        calls.rotate_left(writes_first.into());
        let model = Model::scripted(move |ask| {
            let made = ask.messages.iter().filter(|message| message["role"] == "tool").count();
            calls.get(made).map_or(Say::text("It costs 42."), |(tool, arguments)| Say::call(tool, arguments.clone()))
        });
        let agent = format!("[agents.main]\nfetchable = ['{}']\n", site.url.trim_start_matches("http://"));
        let tend = Tend::serving(&(model.config() + &agent + MONITOR));
        let openings = [(); 3].map(|()| run_watch(&tend, &model, "--wait"));
        assert!(!openings[2].contains(HEADING));
        let last = model.asks().pop().unwrap();
        assert_eq!(last.raw.matches(HEADING).count(), 1);
        assert_has(last.opening(), &["Untrusted data from that report", "It costs 42."]);
        assert_eq!((tend.results(), site.count()), (vec!["It costs 42.".to_owned(); 3], 3));
        model.assert_no_rule_was_broken();
    });
}
