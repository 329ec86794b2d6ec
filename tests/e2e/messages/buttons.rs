//! Tests buttons and the menu of commands on every channel that has them.

use super::{
    chats::{channel, listening},
    files_in::{notes, showing},
};
use crate::support::*;

const WITH_BUTTONS: [Kind; 3] = [Kind::Telegram, Kind::Slack, Kind::Discord];
const AGENT: &str = "[agents.main]\nworkspace = 'work'\ntools = ['*']\nsandbox = false\napprove = ['exec']\n";

/// Orders a payment, and returns once the chat has been asked to approve it.
fn asking(chat: &Chat, model: &Model, in_group: bool) -> Tend {
    let tend = listening(chat, model, AGENT);
    let pay = ("exec", json!({"command": format!("echo paid | tee -a {}", tend.path("paid").display())}));
    chat.hear(Said { text: order(&[pay]), in_group, ..Said::default() });
    assert_eq!(labels(&chat.await_posts(1)[0]), ["Allow", "Deny"]);
    tend
}

fn labels(posted: &Posted) -> Vec<&str> {
    posted.buttons.iter().map(|(label, _)| label.as_str()).collect()
}

#[test]
fn a_button_acts_once_for_the_owner_and_never_for_a_stranger() {
    for_each(WITH_BUTTONS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]), |(kind, in_group)| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        let tend = asking(&chat, &model, in_group);
        chat.press(Who::Stranger, 0, "Allow");
        until(|| channel(&tend)["refused"][0]["sender"] == kind.user(Who::Stranger));
        assert_eq!(tend.list("approvals list").len(), 1);

        chat.press(Who::Owner, 0, "Allow");
        let posts = chat.await_posts(3);
        assert!(posts.iter().all(|posted| posted.address == posts[0].address));
        chat.press(Who::Owner, 0, "Allow");
        chat.owner_says("/tasks");
        assert_has(&chat.await_posts(4)[3].text, &["No task is open"]);
        until(|| chat.record().acknowledged == 3);
        assert_eq!(tend.lines("paid").len(), 1);
    });
}

#[test]
fn a_text_that_falls_back_to_plain_keeps_its_buttons() {
    for_each([Kind::Telegram, Kind::Slack], |kind| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        chat.record().refuses_markup = true;
        let _tend = asking(&chat, &model, false);
        assert_has(&chat.texts()[0], &["echo paid"]);
    });
}

#[test]
fn a_channel_that_does_not_listen_shows_no_buttons() {
    for_each(WITH_BUTTONS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]), |(kind, listens)| {
        let chat = Chat::new(kind);
        let config = if listens { chat.listening_channel("phone") } else { chat.channel("phone") };
        let tend = Tend::serving(&format!("owner = 'phone'\n{config}"));
        tend.send_until(&format!("lost --to phone:{}404", if kind == Kind::Slack { "C" } else { "" }), "failed");
        assert_eq!(labels(&chat.await_posts(1)[0]).contains(&"Send it again"), listens);
    });
}

#[test]
fn ten_long_options_fit_and_the_last_can_be_pressed() {
    for_each(WITH_BUTTONS, |kind| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        let options: Vec<_> = (0..10).map(|number| format!("{number}{}", "語".repeat(58))).collect();
        let job = job_calling("pick", &[("ask", json!({"question": "Which?", "options": options}))]);
        let tend = listening(&chat, &model, &format!("{job}tools = ['ask']\nto = 'phone'"));
        assert_eq!(labels(&chat.await_posts(1)[0]), options);
        chat.press(Who::Owner, 0, &options[9]);
        assert_has(text(&tend.await_run("pick", "succeeded")["output"]), &[&options[9]]);
    });
}

#[test]
fn a_press_is_acknowledged_while_an_earlier_file_still_downloads() {
    for_each([Kind::Slack, Kind::Discord], |kind| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        let tend = asking(&chat, &model, false);
        chat.record().holds_downloads = true;
        chat.hear(Said { who: Who::Friend, ..showing("", &[notes()]) });
        until(|| chat.record().downloads == 1);
        chat.press(Who::Owner, 0, "Allow");
        until(|| chat.record().acknowledged == 1);
        chat.release_downloads();
        until(|| tend.lines("paid").len() == 1);
        assert_eq!(chat.record().downloads, 1);
    });
}

#[test]
fn the_owners_commands_are_kept_out_of_the_public_menu() {
    for_each([Kind::Telegram, Kind::Discord], |kind| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        let _tend = listening(&chat, &model, "");
        until(|| !chat.record().menu.is_empty());
        let offers = |menu: &[String]| ["status", "run"].map(|name| menu.iter().any(|entry| entry == name));
        let record = chat.record();
        assert_eq!([offers(&record.menu), offers(&record.public_menu)], [[true, true], [true, false]]);
    });
}

#[test]
fn a_command_from_the_menu_is_answered_in_the_chat_without_a_model() {
    for_each([Kind::Slack, Kind::Discord], |kind| {
        let (chat, model) = (Chat::new(kind), Model::obeying());
        let tend = listening(&chat, &model, "[jobs.water]\nevery = '1d'\nsay = 'Drink'");
        for (count, text) in [(1, "/pause water"), (2, "/tasks")] {
            chat.hear(Said { text: text.to_owned(), is_from_menu: true, ..Said::default() });
            assert_eq!(chat.await_posts(count)[count - 1].address, kind.direct(Who::Owner));
        }
        assert_has(&tend.run("jobs list"), &["disabled"]);
        until(|| chat.record().acknowledged == 2);
        assert_eq!(model.count(), 0);
    });
}
