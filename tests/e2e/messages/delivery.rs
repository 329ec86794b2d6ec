//! Tests the outbox: the four outcomes of a send, the order of messages, and receipts.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};

use crate::support::*;

fn send(tend: &Tend, arguments: &str) -> String {
    text(&tend.json(&format!("send {arguments}"))["id"]).to_owned()
}

#[test]
fn a_result_waits_for_a_channel_that_is_down_and_is_not_made_again() {
    let (model, receiver) = (Model::saying("The answer."), Server::down(|_, _| Answer::Status(200)));
    let job = "[jobs.brief]\nat = '0s'\nprompt = 'Brief me.'\nto = 'ops'";
    let mut tend = Tend::serving(&(model.config() + &receiver.channel("ops") + job));
    assert_eq!(tend.await_run("brief", "succeeded")["delivery"], "pending");
    until(|| only(tend.list("outbox list"))["error"].as_str().is_some_and(|error| error.contains("cannot connect")));
    tend.stop();
    receiver.come_up();
    tend.start();
    tend.settle();
    let run = tend.show(&only(tend.runs("brief")));
    assert_eq!((&run["delivery"], &run["outcome"]), (&json!("delivered"), &json!("succeeded")));
    assert_eq!(run["messages"][0]["receipts"][0]["provider_id"], only(receiver.requests()).body["id"]);
    assert_eq!(model.count(), 1);
}

#[test]
fn a_webhook_gets_the_output_as_it_is_and_signed() {
    let receiver = Server::accepting();
    let job = r#"[jobs.odd]
at = '0s'
to = 'ops'
run = ['printf', '%s', "\"quoted\" \\ 日本 🙂\r\n\n"]"#;
    let _tend = Tend::serving(&format!("{}secret = 'shared'\n{job}", receiver.channel("ops")));
    receiver.await_count(1);
    let Request { headers, raw, body, .. } = only(receiver.requests());
    assert_eq!((&body["job"], &body["text"]), (&json!("odd"), &json!("\"quoted\" \\ 日本 🙂\r\n\n")));
    let header = |name| headers[name].to_str().unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"shared").unwrap();
    let mac = mac.chain_update(format!("{}.{}.{raw}", text(&body["id"]), header("webhook-timestamp")));
    assert_eq!(header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())));
}

#[test]
fn order_holds_through_a_retry_and_a_rejected_message_blocks_nothing() {
    let receiver = Server::scripted(|request, number| match (number, text(&request.body["text"])) {
        (0, _) => Answer::Status(503),
        (_, "two") => Answer::Status(400),
        _ => Answer::Status(200),
    });
    let tend = Tend::serving(&receiver.channel("ops"));
    let ids = ["one", "two", "three"].map(|word| send(&tend, &format!("{word} --to ops")));
    tend.await_message(&ids[2], "delivered");
    assert_eq!(receiver.texts(), ["one", "one", "two", "three"]);
    assert_has(&only(tend.notices()), &[&ids[1], "failed", "400"]);
    assert_eq!(tend.json(&format!("outbox dismiss {}", ids[1]))["status"], "dismissed");
    assert_has(&tend.fails(&format!("outbox retry {}", ids[0]), 2), &["is delivered"]);
}

#[test]
fn retry_after_is_kept_across_a_restart_while_other_routes_flow() {
    let limited =
        Server::scripted(|_, _| Answer::With { status: 429, header: ("retry-after", "300"), body: String::new() });
    let healthy = Server::accepting();
    let mut tend = Tend::serving(&(limited.channel("limited") + &healthy.channel("healthy")));
    let id = send(&tend, "waits --to limited");
    limited.await_count(1);
    tend.stop();
    tend.start();
    tend.await_message(&send(&tend, "flows --to healthy"), "delivered");
    let waiting = tend.await_message(&id, "pending");
    assert!(millis(&waiting["next_try_at"]) >= millis(&waiting["created_at"]) + 300_000);
    assert_eq!(limited.count(), 1);
}

#[test]
fn no_answer_is_unknown_unless_the_channel_resends_with_the_same_key() {
    for (on_unknown, status, sends) in [("hold", "unknown", 1), ("resend", "delivered", 2)] {
        let receiver = Server::scripted(|_, number| if number == 0 { Answer::Withhold } else { Answer::Status(200) });
        let tend = Tend::serving(&format!("{}timeout = '5s'\non_unknown = '{on_unknown}'", receiver.channel("ops")));
        let id = send(&tend, "hello --to ops");
        tend.await_message(&id, status);
        assert_eq!(
            receiver.requests().iter().map(|request| text(&request.body["id"])).collect::<Vec<_>>(),
            vec![&id; sends]
        );
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let receiver =
        Server::scripted(|_, _| Answer::With { status: 307, header: ("location", "/elsewhere"), body: String::new() });
    let tend = Tend::serving(&receiver.channel("ops"));
    tend.await_message(&send(&tend, "hello --to ops"), "failed");
    assert_eq!(receiver.count(), 1);
}

#[test]
fn trouble_on_the_owners_route_is_told_through_the_fallback_and_causes_no_more() {
    let (phone, ops) = (Server::scripted(|_, _| Answer::Status(410)), Server::scripted(|_, _| Answer::Status(410)));
    let owner = "owner = 'phone'\nowner_fallback = 'ops'\n".to_owned();
    let tend =
        Tend::serving(&(owner + &phone.channel("phone") + &ops.channel("ops") + "[jobs.once]\nat = '0s'\nsay = 'hi'"));
    ops.await_count(1);
    tend.settle();
    assert_eq!((phone.texts(), ops.texts()), (vec!["hi".to_owned()], tend.notices()));
    let run = only(tend.runs("once"));
    assert_eq!([&run["status"], &run["delivery"], &run["outcome"]], ["succeeded", "failed", "blocked"]);
}

#[test]
fn an_alert_that_the_owners_route_refuses_or_holds_up_goes_by_the_fallback_once() {
    for_each([410, 503], |status| {
        let (phone, ops) = (Server::scripted(move |_, _| Answer::Status(status)), Server::accepting());
        let owner = "owner = 'phone'\nowner_fallback = 'ops'\n".to_owned();
        let job = "[jobs.fails]\nat = '0s'\nrun = 'false'";
        let mut tend = Tend::new(&(owner + &phone.channel("phone") + &ops.channel("ops") + job));
        tend.set_clock(NEW_YEAR, 100);
        tend.start();
        ops.await_count(1);
        phone.await_count(if status == 503 { 6 } else { 1 });
        assert_eq!(ops.texts(), [only(tend.notices())]);
    });
}

#[test]
fn a_stuck_route_alerts_after_ten_minutes_and_gives_up_after_a_day() {
    let receiver = Server::scripted(|_, _| Answer::Status(503));
    let notice_first = "[jobs.fails]\nat = '0s'\nrun = 'false'\nalert = 'ops'";
    let mut tend = Tend::new(&(receiver.channel("ops") + notice_first));
    tend.set_clock("2027-01-01T00:00:00Z", 1);
    tend.start();
    tend.await_run("fails", "failed");
    let id = send(&tend, "hello --to ops");
    receiver.await_count(1);
    for (now, news) in [("2027-01-01T00:11:00Z", "has been stuck"), ("2027-01-02T00:11:00Z", "not delivered within")] {
        tend.await_message(&id, "pending");
        tend.set_clock(now, 1);
        tend.run("reload");
        until(|| tend.notices().iter().any(|notice| notice.contains(news)));
    }
    tend.await_message(&id, "failed");
}
