//! Tests the limits on transcripts, on the rows of chats and routes, and on the copies that restores keep.

use std::fs;

use crate::support::*;

fn column(tend: &Tend, sql: &str) -> Vec<String> {
    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    let mut statement = database.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Restarts the gateway on the 1st of `month` and again on the 3rd. After a long jump the clock may be wrong, so
/// pruning waits for a day.
fn come_back_on(tend: &mut Tend, month: &str) {
    tend.come_back_at(&format!("{month}-01T00:00:00Z"));
    tend.come_back_at(&format!("{month}-03T00:00:00Z"));
}

#[test]
fn a_chat_that_has_been_silent_for_over_a_year_is_forgotten_but_never_the_owners() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::saying("Fine."));
    let mut tend = Tend::serving_at(NEW_YEAR, &(model.config() + &chat.listening_channel("phone")));
    chat.owner_says("Hello");
    chat.hear(Said { who: Who::Friend, text: "Hello".to_owned(), ..Said::default() });
    chat.await_posts(2);
    tend.send_until("lost --to phone:404", "failed");
    tend.run(&format!("outbox dismiss {}", id(&only(tend.list("outbox list --status failed")))));
    tend.settle();
    let route_faults = "SELECT cause FROM faults WHERE cause LIKE '%phone:404'";

    come_back_on(&mut tend, "2027-12");
    until(|| column(&tend, route_faults).is_empty() && tend.outbox().is_empty());
    assert_eq!(tend.list("sessions list").len(), 2);
    come_back_on(&mut tend, "2028-03");
    until(|| column(&tend, "SELECT route FROM chats") == ["phone:101"]);
    assert_eq!(each(&tend.list("sessions list"), "session"), ["main/main"]);
}

#[test]
fn a_transcript_that_is_never_summarised_keeps_more_than_a_window_and_all_of_the_last_month() {
    let model = Model::saying("Fine.");
    let mut tend = Tend::serving_at(NEW_YEAR, &model.config());
    tend.run("chat Hello");
    tend.stop();
    // Each of these turns is 1 MiB. Ten are dated January, and nine March.
    let (january, march) = (millis(&json!(NEW_YEAR)), millis(&json!("2027-03-01T00:00:00Z")));
    tend.tamper(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 19)
         INSERT INTO turns (session, run, created_at, origin, follow_up, entries)
         SELECT session, 'run_' || n, iif(n > 10, {march}, {january}), origin, follow_up,
                replace(entries, 'Hello', hex(zeroblob(512 * 1024)))
         FROM numbers, turns WHERE seq = 1 ORDER BY n"
    ));
    tend.start();
    come_back_on(&mut tend, "2027-03");
    until(|| only(tend.list("sessions list"))["turns"] == 9);
    come_back_on(&mut tend, "2027-06");
    until(|| only(tend.list("sessions list"))["turns"] == 8);
    assert_eq!(column(&tend, "SELECT run FROM turns ORDER BY seq")[0], "run_12");
}

#[test]
fn restores_keep_their_newest_three_copies_and_the_first_of_a_series() {
    let mut tend = Tend::serving_at(NEW_YEAR, "");
    tend.run("backup copy.db");
    tend.stop();
    tend.write("state/backups/replaced-by-hand.db", "mine");
    let restore = |time: &str| {
        tend.set_clock(&format!("2027-01-{time}:00:00Z"), 0);
        text(&tend.json("restore copy.db")["replaced"]).to_owned()
    };
    let copies = ["02T01", "02T02", "02T03", "02T04", "02T05", "02T06"].map(restore);
    let kept = || copies.each_ref().map(|copy| fs::exists(copy).unwrap());
    assert_eq!(kept(), [true, false, false, true, true, true]);
    restore("09T00");
    assert_eq!(kept(), [false, false, false, false, true, true]);
    assert_eq!(tend.read("state/backups/replaced-by-hand.db"), "mine");
}
