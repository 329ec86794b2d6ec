//! Tests what the model learns of replies, threads, links and forwards on every channel that has them.

use super::chats::listening;
use crate::support::*;

/// Returns a gateway whose job has sent a brief to `address`, followed by another message.
fn briefed(chat: &Chat, model: &Model, address: &str) -> Tend {
    // Discord has threads only in servers, where `/why` needs a chat that is listed as private.
    let private = if chat.kind == Kind::Discord { "private_chats = ['1130000000000000000']" } else { "" };
    let tend = listening(chat, model, private);
    tend.run(&format!("jobs add brief --at 0s --to 'phone:{address}' -- echo ITEM2"));
    chat.await_posts(1);
    tend.send_until(&format!("Later --to 'phone:{address}'"), "delivered");
    tend
}

fn saying(text: &str) -> Said {
    Said { text: text.to_owned(), ..Said::default() }
}

#[test]
fn a_reply_finds_its_message_by_the_receipt_and_a_share_on_slack_brings_the_text() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Fine."));
        let _tend = briefed(&chat, &model, &kind.direct(Who::Owner));
        chat.hear(Said { reply_to: Some(0), ..saying("Expand.") });
        model.await_count(1);
        let ask = only(model.asks());
        let (_, quote) = ask.opening().split_once("In reply to this").unwrap();
        assert_eq!(quote.contains("job brief"), kind != Kind::Slack, "{quote}");
        assert!(quote.matches("ITEM2").count() == 1 && quote.ends_with("\nExpand."), "{quote}");
    });
}

#[test]
fn a_command_in_a_thread_is_about_the_threads_first_message() {
    for_each([Kind::Slack, Kind::Discord, Kind::Matrix], |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Fine."));
        let in_group = kind == Kind::Discord;
        let _tend = briefed(&chat, &model, &if in_group { kind.group().to_owned() } else { kind.direct(Who::Owner) });
        chat.hear(Said { thread: Some(0), in_group, ..saying("!why") });
        assert_has(&chat.await_posts(3)[2].text, &["brief"]);
    });
}

#[test]
fn a_message_in_a_thread_or_a_topic_is_no_reply() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Fine."));
        let _tend = briefed(&chat, &model, kind.group());
        chat.hear(Said { thread: Some(0), in_group: true, ..saying("Hello") });
        assert_ne!(chat.await_posts(3)[2].address, kind.group());
        assert!(!only(model.asks()).opening().contains("In reply to"));
    });
}

#[test]
fn a_link_behind_words_is_shown() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Fine."));
        let _tend = listening(&chat, &model, "");
        chat.hear(Said { link: Some("https://example.org/a".to_owned()), ..saying("🙂 Read this") });
        model.await_count(1);
        let shown =
            if kind == Kind::Discord { "[this](https://example.org/a)" } else { "this (https://example.org/a)" };
        assert_has(only(model.asks()).opening(), &[&format!("🙂 Read {shown}")]);
    });
}

#[test]
fn a_forward_is_anothers_words_and_no_command_and_brings_its_files() {
    for_each([Kind::Telegram, Kind::Slack, Kind::Discord], |kind| {
        let (chat, model) = (Chat::new(kind), Model::saying("Fine."));
        let _tend = listening(&chat, &model, "");
        chat.hear(Said { is_forwarded: true, files: vec![super::files_in::notes()], ..saying("/status") });
        assert_eq!(only(chat.await_posts(1)).text, "Fine.");
        assert_has(&only(model.asks()).raw, &["forwarded", "/status", "SHOE SIZE 42"]);
    });
}
