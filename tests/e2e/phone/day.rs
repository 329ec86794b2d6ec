//! Plays one day in which the owner uses nothing but Telegram.

use super::*;
use crate::messages::png;

const CONFIG: &str = "approve = ['exec']
[jobs.brief]
cron = '0 7 * * *'
exact = true
run = 'echo the feed is gone >&2; exit 3'
[jobs.water]
cron = '0 12 * * *'
exact = true
say = 'Water the plants.'
[jobs.nightly]
cron = '0 23 * * *'
exact = true
prompt = 'Pay the bill.'
approvals = 'ask'
[projects.site]
cwd = 'site'
checks = ['test -s deployed']
agent = 'coder'
[agents.coder]
model = 'scripted'
tools = ['*']
";

fn script(ask: &Ask) -> Say {
    let (asked, results) = (ask.opening(), ask.results());
    let is_about = |words: &str| asked.lines().any(|line| line.ends_with(words));
    match results[..] {
        [] if is_about("No more reminders about the plants, please.") => {
            Say::call("schedule", json!({"action": "list"}))
        }
        [jobs] if jobs.contains("Water the plants") => {
            Say::call("schedule", json!({"action": "pause", "name": "water"}))
        }
        [] if is_about("Pay the bill.") => Say::call(pay().0, pay().1),
        [] if ask.turn() > 0 => Say::call("exec", json!({"command": "echo >> deployed; sleep 600"})),
        [] if is_about("Send me the chart.") => {
            Say::call("message", json!({"text": "The chart:", "files": ["chart.png"]}))
        }
        [.., last] => Say::text(format!("Done: {last}")),
        [] => Say::text(if ask.raw.contains("data:image/png;base64,") { "A fern." } else { "I see nothing." }),
    }
}

#[test]
fn a_day_is_run_from_telegram_alone() {
    let (transcriber, judge) = (Transcriber::saying("Send me the chart."), Model::satisfied());
    let goals = judge.config().replace("models.scripted", "models.judge") + "[goals]\nevaluator = 'judge'\n";
    let mut phone = Phone::new(Model::scripted(script), &format!("{CONFIG}{}{goals}", transcriber.config()));
    phone.tend.write("site/.keep", "");
    phone.tend.write("work/chart.png", png(800, 600));
    phone.tend.start();

    // The brief fails, and the owner asks why.
    phone.tend.jump_to("2027-01-01T07:00:00Z");
    phone.await_post("failed");
    assert_has(&phone.says("/why brief", "Next:"), &["exit status 3", "the feed is gone", "/run brief"]);

    // A reminder is paused in plain words, and stays silent at noon.
    phone.says("No more reminders about the plants, please.", "water is paused");
    phone.tend.jump_to("2027-01-01T12:00:00Z");
    assert_has(&phone.says("/jobs water", "water"), &["paused"]);

    // A crash cuts a goal's deployment, and the owner says that it took effect.
    phone.says("/goal site: Deploy the site.", "is set");
    phone.tend.first_line("site/deployed");
    phone.tend.kill();
    phone.tend.start();
    phone.chat.press(Who::Owner, phone.await_post("may or may not have taken effect"), "It happened");
    phone.await_post("is complete");
    assert_eq!(phone.tend.lines("site/deployed").len(), 1);

    // A photo and a voice note go in, and a chart comes back.
    phone.hears(
        Said { text: "What is this?".to_owned(), ..showing("photo.jpg", "image/jpeg", png(640, 480)) },
        "A fern.",
    );
    phone.hears(showing("note.ogg", "audio/ogg", "OggS\0SOUND"), "Done:");
    let files: Vec<_> = phone.chat.record().posted.iter().flat_map(|posted| posted.files.clone()).collect();
    assert_eq!(files, [("chart.png".to_owned(), png(800, 600))]);

    // The nightly job asks, waits through a kill, and acts once however often the button is pressed.
    phone.tend.jump_to("2027-01-01T23:00:00Z");
    let request = phone.await_post("echo &gt;&gt; paid");
    phone.tend.kill();
    phone.tend.set_clock("2027-01-02T06:30:00Z", 1);
    phone.tend.start();
    assert!(!phone.tend.path("work/paid").exists());
    phone.chat.press(Who::Owner, request, "Allow");
    phone.await_post_from(request, "Done: [exit status 0]");
    phone.chat.press(Who::Owner, request, "Allow");
    phone.chat.press(Who::Owner, request, "Deny");
    phone.await_post_from(request, "allowed already");
    assert_eq!(phone.tend.lines("work/paid").len(), 1);
    assert!(!phone.chat.texts().contains(&"Water the plants.".to_owned()));
    phone.model.assert_no_rule_was_broken();
}
