//! Tests a panic in each kind of work. `TEND_TEST_PANIC` forces the panics.

use crate::support::*;

const BUG: &str = "Tend hit a bug of its own";

/// Starts a gateway that panics at `point` for as long as the file `panic` names that point.
fn panicking_at(point: &str, config: &str) -> Tend {
    let mut tend = Tend::new(&format!("{config}\n[jobs.other]\nevery = '1d'\nsay = 'Fine.'\nto = 'none'"));
    tend.write("panic", point);
    tend.start_with(&[("TEND_TEST_PANIC", "panic")]);
    tend
}

#[track_caller]
fn assert_goes_on(tend: &Tend) {
    until(|| tend.run("logs").contains("Tend panicked at src/"));
    tend.run("jobs run other --wait");
    assert_eq!((tend.boots(), &tend.json("status")["store_error"]), (1, &json!(null)));
}

#[test]
fn a_panic_in_a_request_or_a_transaction_fails_that_request_and_stores_nothing() {
    for point in ["in request", "in add_job"] {
        let tend = panicking_at(point, "");
        assert_has(&tend.fails("jobs add a --every 1h --say hi", 1), &[BUG]);
        tend.write("panic", "");
        assert_goes_on(&tend);
        tend.run("jobs add a --every 1h --say hi");
    }
}

#[test]
fn a_panic_in_a_read_leaves_the_readers_thread_at_work() {
    let tend = panicking_at("", "");
    tend.write("panic", "in read");
    assert_has(&tend.fails("jobs list", 1), &[BUG]);
    tend.write("panic", "");
    assert_goes_on(&tend);
}

#[test]
fn a_panic_in_a_turn_fails_it_and_one_in_a_command_loses_it_and_ends_its_child() {
    let model = Model::saying("Hello.");
    let tend = panicking_at("after model_call", &model.config());
    assert_has(&tend.fails("chat hi", 1), &[BUG]);
    assert_eq!(run_outcomes(&tend.runs_from("chat")), ["failed internal_error"]);
    assert_eq!(model.count(), 1);

    tend.write("panic", "after spawn");
    tend.run("jobs add slow --at 0s --run 'sleep 600' --retries 3");
    let run = tend.await_run("slow", "lost");
    assert_has(text(&run["error"]), &[BUG, "may or may not have taken effect"]);
    let threads = std::fs::read_dir(format!("/proc/{}/task", tend.pid())).unwrap().flatten();
    let children: Vec<_> = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))).collect();
    assert!(!children.concat().split_whitespace().any(is_alive), "{children:?}");
    assert_goes_on(&tend);
}

#[test]
fn a_panic_in_a_send_leaves_it_unknown_and_does_not_repeat_it() {
    let receiver = Server::accepting();
    let tend = panicking_at("after send", &receiver.channel("ops"));
    assert_has(text(&tend.send_until("hello --to ops", "unknown")["error"]), &[BUG]);
    tend.write("panic", "");
    tend.send_until("again --to ops", "delivered");
    assert_eq!(receiver.texts(), ["hello", "again"]);
    assert_goes_on(&tend);
}

#[test]
fn a_panic_in_a_listener_is_reported_and_one_over_a_message_blocks_no_later_one() {
    let (chat, model) = (Chat::new(Kind::Telegram), Model::saying("Hello."));
    let tend = panicking_at("after receive", &(model.config() + &chat.listening_channel("phone")));
    chat.await_listener();
    chat.owner_says("UNHEARD");
    until(|| tend.run("channels status").contains(BUG));
    tend.write("panic", "in receive");
    until(|| tend.run("outbox list --json").contains("was passed over"));
    tend.write("panic", "");
    chat.owner_says("second");
    until(|| chat.texts().iter().any(|text| text.contains("Hello")));
    assert!(!only(model.asks()).raw.contains("UNHEARD"));
    assert_goes_on(&tend);
}

#[test]
fn a_panic_over_a_jobs_slots_or_its_stream_disables_that_job() {
    let tend = panicking_at("after spawn", "[jobs.lines]\nstream = 'sleep 600'\nsay = 'A line.'");
    until(|| tend.json("jobs show lines")["enabled"] == false);
    assert_has(&tend.notices().concat(), &["\"lines\" is disabled", BUG]);
    assert_goes_on(&tend);

    tend.write("panic", "in admission");
    tend.set_clock(NEW_YEAR, 100);
    tend.run("jobs add tick --every 1s --say Tick.");
    until(|| tend.notices().iter().any(|notice| notice.contains("\"tick\" is disabled") && notice.contains(BUG)));
}
