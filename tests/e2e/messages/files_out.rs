//! Tests what every channel must do when it sends a file.

use crate::support::*;

const ODD_NAME: &str = "Grüße \"日本\" a&b; 100%.txt";

/// Returns the start of a PNG of this size, followed by every byte that an encoding could mangle.
pub fn png(width: u32, height: u32) -> Vec<u8> {
    let header = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes()].concat();
    header.into_iter().chain(0..=255).chain(*b"\r\n.\r\n--").collect()
}

fn sending(chat: &Chat) -> Tend {
    let tend = Tend::serving(&chat.channel("phone"));
    tend.write("chart.png", png(800, 600));
    tend
}

fn files(chat: &Chat) -> Vec<(String, Vec<u8>)> {
    chat.record().posted.iter().flat_map(|posted| posted.files.clone()).collect()
}

fn chart() -> (String, Vec<u8>) {
    ("chart.png".to_owned(), png(800, 600))
}

#[test]
fn files_follow_their_text_with_their_names_and_bytes_and_a_part_that_fails_repeats_no_other() {
    for_each(Kind::ALL, |kind| {
        let (chat, notes) = (Chat::new(kind), "one\ntwo\r\n.\nthrée".as_bytes());
        let parts = if matches!(kind, Kind::Webhook | Kind::Email) { 1 } else { 3 };
        chat.record().send_behaviors.extend(vec![SendBehavior::Take; parts - 1]);
        chat.record().send_behaviors.push_back(SendBehavior::Unavailable);
        let tend = sending(&chat);
        tend.write(ODD_NAME, notes);
        let message = tend.send_until(&format!("Look --file chart.png --file '{ODD_NAME}' --to phone"), "delivered");
        assert_eq!(files(&chat), [chart(), (ODD_NAME.to_owned(), notes.to_vec())]);
        assert_eq!((chat.texts()[0].trim(), chat.texts().concat().trim()), ("Look", "Look"));
        assert_eq!((message["receipts"].as_array().unwrap().len(), chat.record().tries), (parts, parts + 1));
        assert!(chat.await_posts(parts).iter().all(|posted| posted.address == kind.direct(Who::Owner)));
    });
}

#[test]
fn a_file_needs_no_text_and_an_image_is_marked_as_one() {
    for_each(Kind::ALL, |kind| {
        let chat = Chat::new(kind);
        sending(&chat).send_until("--file chart.png --to phone", "delivered");
        let Posted { request, files, .. } = only(chat.await_posts(1));
        assert_eq!(files, [chart()]);
        match kind {
            Kind::Telegram => assert_eq!(request["photo"], "chart.png"),
            Kind::Matrix => assert_eq!([&request["msgtype"], &request["info"]["mimetype"]], ["m.image", "image/png"]),
            Kind::Email => assert_eq!(request["subject"], "Tend: chart.png"),
            Kind::Webhook => {
                assert_eq!(request["files"][0]["media_type"], "image/png");
                assert_eq!(request["files"][0]["bytes"], chart().1.len());
            }
            Kind::Slack | Kind::Discord | Kind::Ntfy => {}
        }
    });
}

#[test]
fn a_webhook_without_files_has_no_key_for_them() {
    let chat = Chat::new(Kind::Webhook);
    sending(&chat).send_until("hello --to phone", "delivered");
    assert_eq!(only(chat.await_posts(1)).request.get("files"), None);
}

#[test]
fn a_photo_that_telegram_refuses_goes_as_a_document() {
    let chat = Chat::new(Kind::Telegram);
    let tend = sending(&chat);
    tend.write("strip.png", png(100, 4000));
    tend.send_until("--file strip.png --to phone", "delivered");
    assert_eq!(only(chat.await_posts(1)).request["document"], "strip.png");
}

#[test]
fn a_file_reaches_its_thread_and_never_the_group_of_a_missing_one() {
    let cases = [
        (Kind::Telegram, "-500/42", "-500/42", "-7/2"),
        (Kind::Slack, "C500/1.2", "C500/1.2", "C500/404.404"),
        (Kind::Discord, "500/42", "42", "500/404"),
        (Kind::Matrix, "!500:x/$root", "!500:x/$root", "!500:x/$404"),
    ];
    for_each(cases, |(kind, thread, reached, missing)| {
        let chat = Chat::new(kind);
        let tend = sending(&chat);
        tend.send_until(&format!("--file chart.png --to 'phone:{thread}'"), "delivered");
        let refused = tend.send_until(&format!("--file chart.png --to 'phone:{missing}'"), "failed");
        assert_has(text(&refused["error"]), &["check `to`"]);
        assert_eq!(only(chat.await_posts(1)).address, reached);
    });
}

#[test]
fn a_file_that_is_too_large_for_the_service_fails_at_once_with_advice() {
    for_each(Kind::ALL, |kind| {
        let chat = Chat::new(kind);
        chat.record().max_file_bytes = Some(100);
        let refused = sending(&chat).send_until("--file chart.png --to phone", "failed");
        assert_has(text(&refused["error"]), &["smaller"]);
        assert_eq!(files(&chat), []);
    });
}

#[test]
fn without_the_right_to_send_files_texts_still_arrive_and_the_error_says_what_to_allow() {
    let cases = [
        (Kind::Telegram, "group's permissions"),
        (Kind::Slack, "files:write"),
        (Kind::Discord, "Attach Files"),
        (Kind::Matrix, "server's admin"),
        (Kind::Ntfy, "attachment-cache-dir"),
    ];
    for_each(cases, |(kind, advice)| {
        let chat = Chat::new(kind);
        chat.record().forbids_files = true;
        let tend = sending(&chat);
        assert_has(text(&tend.send_until("Look --file chart.png --to phone", "failed")["error"]), &[advice]);
        tend.send_until("Later --to phone", "delivered");
        assert_eq!(chat.texts(), ["Look", "Later"]);
    });
}

#[test]
fn an_upload_that_only_prepares_a_send_is_retried_and_never_unknown() {
    for_each([Kind::Slack, Kind::Matrix], |kind| {
        let chat = Chat::new(kind);
        chat.record().failing_uploads = 1;
        sending(&chat).send_until("--file chart.png --to phone", "delivered");
        assert_eq!(chat.record().failing_uploads, 0);
        assert_eq!(files(&chat), [chart()]);
    });
}

#[test]
fn a_file_that_a_crash_cut_is_settled_as_a_text_would_be_and_never_arrives_twice() {
    let behaviors = [SendBehavior::TakeAndStaySilent, SendBehavior::DropAndStaySilent];
    for_each(Kind::ALL.into_iter().flat_map(|kind| behaviors.map(|behavior| (kind, behavior))), |(kind, behavior)| {
        let chat = Chat::new(kind);
        chat.record().send_behaviors.extend([SendBehavior::Take, behavior]);
        let mut tend = sending(&chat);
        // The same file has arrived once before, and must not be mistaken for this one.
        tend.send_until("--file chart.png --to phone", "delivered");
        let message = tend.json("send --file chart.png --to phone");
        until(|| chat.record().tries == 2);
        tend.kill();
        tend.start();
        let has_arrived = behavior == SendBehavior::TakeAndStaySilent;
        let can_be_settled =
            matches!(kind, Kind::Discord | Kind::Matrix | Kind::Ntfy) || kind == Kind::Slack && has_arrived;
        tend.await_message(id(&message), if can_be_settled { "delivered" } else { "unknown" });
        assert_eq!(files(&chat), vec![chart(); 1 + usize::from(has_arrived || can_be_settled)]);
    });
}

#[test]
fn a_file_is_not_repeated_on_discord_if_its_upload_might_outlast_the_nonce() {
    let chat = Chat::new(Kind::Discord);
    chat.record().send_behaviors.push_back(SendBehavior::DropAndStaySilent);
    let mut tend = Tend::serving_at(NEW_YEAR, &chat.channel("phone"));
    tend.write("dump", vec![0; 5 << 20]);
    let message = tend.json("send --file dump --to phone");
    until(|| chat.record().tries == 1);
    tend.kill();
    tend.set_clock("2027-01-01T00:01:15Z", 1);
    tend.start();
    tend.await_message(id(&message), "unknown");
    assert_eq!(chat.record().tries, 1);
}
