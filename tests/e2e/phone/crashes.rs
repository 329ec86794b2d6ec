//! Kills the gateway at every crash point while files and a voice note come in, a button is pressed, and a file goes out.

use super::*;
use crate::messages::png;

const JOB: &str = "approve = ['exec']\n[jobs.pay]\nat = '0s'\nprompt = 'Pay.'\napprovals = 'ask'\nto = 'phone'\nattach = ['chart.png']\n";

fn script(ask: &Ask) -> Say {
    match ask.results().len() {
        _ if ask.opening().contains("SPOKEN") => Say::text("I heard it."),
        _ if ask.opening().contains("attachments/") => Say::text("I read it."),
        0 => Say::call(pay().0, pay().1),
        _ => Say::text("It is paid."),
    }
}

#[test]
fn no_file_or_press_is_lost_or_repeated_by_a_kill_at_each_commit_and_effect() {
    let points = sweep(5, |nth| {
        let service = Transcriber::saying("SPOKEN");
        let mut phone = Phone::new(Model::scripted(script), &format!("{JOB}{}", service.config()));
        phone.tend.write("work/chart.png", png(800, 600));
        phone.tend.start();
        let request = phone.await_post("echo &gt;&gt; paid");
        phone.tend.stop();
        phone.chat.hear(showing("notes.txt", "text/plain", "SHOE SIZE 42"));
        phone.chat.press(Who::Owner, request, "Allow");
        phone.chat.press(Who::Owner, request, "Allow");
        phone.chat.hear(Said { who: Who::Friend, ..showing("note.ogg", "audio/ogg", "OggS\0SOUND") });

        let is_done = |phone: &Phone| phone.chat.record().confirmed == 4 && phone.tend.is_settled();
        phone.tend.spawn(&[("TEND_TEST_CRASH", &format!("* * {nth}"))]);
        until(|| phone.tend.has_exited() || is_done(&phone));
        let has_crashed = phone.tend.end_trial();
        phone.tend.start();
        until(|| is_done(&phone));

        assert_chats_were_answered_once(&phone);
        assert!(service.count() <= 2, "more than the one cut call was made again");
        assert_paid_at_most_once(&phone);
        has_crashed
    });
    println!("{points} crash points");
    assert!(points > 40, "only {points} crash points were reached");
}

fn assert_chats_were_answered_once(phone: &Phone) {
    assert_eq!(each(&phone.tend.runs_from("chat"), "status"), ["succeeded"; 2]);
    assert!(phone.model.asks().iter().any(|ask| ask.raw.contains("SHOE SIZE 42")));
    let copies = phone.tend.path("work/attachments").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let copy = only(copies.filter(|path| path.extension().is_some()).collect());
    assert_eq!(std::fs::read(copy).unwrap(), b"SHOE SIZE 42");
    for answer in ["I read it.", "I heard it.", "is allowed."] {
        assert_arrived_once_or_is_unknown(
            phone,
            answer,
            phone.chat.texts().iter().filter(|text| text.ends_with(answer)).count(),
        );
    }
}

fn assert_paid_at_most_once(phone: &Phone) {
    let (run, payments) = (only(phone.tend.runs("pay")), phone.tend.lines("work/paid").len());
    assert_eq!(each(&phone.tend.list("approvals list --all"), "status"), ["allowed"]);
    if run["status"] == "lost" {
        return assert!(payments <= 1);
    }
    assert_eq!((text(&run["status"]), payments), ("succeeded", 1));
    let charts = phone.chat.record().posted.iter().filter(|posted| !posted.files.is_empty()).count();
    assert_arrived_once_or_is_unknown(phone, "It is paid.", charts);
}

#[track_caller]
fn assert_arrived_once_or_is_unknown(phone: &Phone, ending: &str, arrivals: usize) {
    let is_meant = |message: &Value| message["notice"] == false && text(&message["text"]).ends_with(ending);
    let message = only(phone.tend.outbox().into_iter().filter(is_meant).collect());
    assert!(arrivals == 1 || arrivals == 0 && message["status"] == "unknown", "{arrivals} arrivals of {message:#}");
}
