//! Tests what every channel must do when it sends. Add a new kind of channel to `Kind::ALL`, with a scripted service.

use crate::support::*;

/// Returns whether the text that the service received is within that service's length limit.
fn fits(kind: Kind, posted: &Posted) -> bool {
    let without_tags = posted.text.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, words)| words));
    match kind {
        Kind::Telegram => without_tags.collect::<String>().chars().count() <= 4096,
        Kind::Slack => text(&posted.request["text"]).chars().count() <= 4000,
        Kind::Discord => posted.text.encode_utf16().count() <= 2000,
        Kind::Matrix => posted.request.to_string().len() <= 64_000,
        Kind::Ntfy => posted.text.len() < 4096,
        Kind::Webhook | Kind::Email => true,
    }
}

#[test]
fn a_message_arrives_once_with_a_receipt_and_the_channel_shows_as_well() {
    for_each(Kind::ALL, |kind| {
        let chat = Chat::new(kind);
        let tend = Tend::serving(&format!("owner = 'phone'\n{}", chat.channel("phone")));
        assert_eq!(only(tend.list("channels status"))["state"], "untried");
        let message = tend.send_until("'Grüße, 日本 🙂'", "delivered");
        let posted = only(chat.await_posts(1));
        assert_eq!((posted.text.trim(), posted.address), ("Grüße, 日本 🙂", kind.direct(Who::Owner)));
        assert!(message["receipts"][0]["provider_id"].is_string());
        assert_eq!(tend.json("channels test phone")["status"], "delivered");
        assert_eq!((&only(tend.list("channels status"))["state"], chat.texts().len()), (&json!("ok"), 2));
    });
}

#[test]
fn a_long_text_goes_in_ordered_parts_that_fit_and_a_part_that_fails_repeats_no_other() {
    for_each(Kind::ALL, |kind| {
        let scale = if kind == Kind::Matrix { 5 } else { 1 };
        let code: String = (0..250 * scale).map(|line| format!("let 行{line} = \"🙂\";\n")).collect();
        let whole = format!(
            "{}\n\n```rust\n{code}```\n\n{}END",
            "Some prose. ".repeat(200 * scale).trim(),
            "漢字👩‍👩‍👧".repeat(400 * scale)
        );
        assert!(whole.chars().count() > 9000);
        let chat = Chat::new(kind);
        let is_split = !matches!(kind, Kind::Webhook | Kind::Email);
        chat.record()
            .send_behaviors
            .extend(is_split.then_some(SendBehavior::Take).into_iter().chain([SendBehavior::Unavailable]));
        let tend = Tend::serving(&format!(
            "{}[jobs.long]\nat = '0s'\nto = 'phone'\nsay = {}",
            chat.channel("phone"),
            json!(whole)
        ));
        tend.await_run("long", "succeeded");
        tend.settle();

        let (message, parts) = (only(tend.list("outbox list")), chat.await_posts(1));
        assert_eq!((text(&message["text"]), message["receipts"].as_array().unwrap().len()), (&*whole, parts.len()));
        assert_eq!((parts.len() > 1, chat.record().tries), (is_split, parts.len() + 1));
        for part in &parts {
            assert!(fits(kind, part) && part.text.matches("```").count() % 2 == 0, "{}", part.text);
            assert!(!part.text.starts_with('\u{200d}') && !part.text.ends_with('\u{200d}'));
        }
        let words = |text: &str| {
            let markup = ["```rust", "```", "<pre><code class=\"language-rust\">", "</code></pre>", " ", "\n"];
            markup.iter().fold(text.to_owned(), |text, mark| text.replace(mark, ""))
        };
        assert_eq!(words(&chat.texts().concat()), words(&whole));
    });
}

#[test]
fn past_ten_parts_a_text_is_cut_with_the_command_that_shows_the_rest() {
    let chat = Chat::new(Kind::Discord);
    let tend = Tend::serving(&(chat.channel("phone") + "[jobs.loud]\nat = '0s'\nto = 'phone'\nrun = 'seq 100000'"));
    let last = chat.await_posts(10).remove(9).text;
    tend.settle();
    let command = last.rsplit_once("tend ").unwrap().1.replace(['\\', ']'], "");
    assert_has(&tend.run(&command), &["\n100000"]);
    assert_eq!(chat.texts().len(), 10);
}

#[test]
fn a_wait_that_the_service_asks_for_outlasts_a_restart_while_other_routes_flow() {
    for_each(Kind::ALL.into_iter().filter(|&kind| kind != Kind::Email), |kind| {
        let (limited, other) = (Chat::new(kind), Chat::new(kind));
        limited.record().send_behaviors.push_back(SendBehavior::Limit);
        let mut tend = Tend::serving_at(NEW_YEAR, &(limited.channel("limited") + &other.channel("other")));
        let message = tend.json("send waits --to limited");
        until(|| limited.record().tries == 1);
        tend.come_back_at("2027-01-01T00:03:00Z");
        tend.send_until("flows --to other", "delivered");
        assert!(tend.await_message(id(&message), "pending")["next_try_at"].as_str() > Some("2027-01-01T00:04:59"));
        assert_eq!(limited.record().tries, 1);
        tend.jump_to("2027-01-01T00:06:00Z");
        tend.await_message(id(&message), "delivered");
    });
}

#[test]
fn a_wrong_token_or_address_fails_through_another_route_naming_the_key_and_never_the_token() {
    for_each(Kind::ALL, |kind| {
        let (chat, ops) = (Chat::new(kind), Server::accepting());
        let config =
            format!("owner = 'phone'\nowner_fallback = 'ops'\n{}{}", ops.channel("ops"), chat.channel("phone"));
        let tend = Tend::serving(&config.replace("right-token", "wrong-token"));
        tend.send_until("hello", "failed");
        ops.await_count(1);
        let key = match kind {
            Kind::Webhook => "check `url`",
            Kind::Email => "check `password`",
            _ => "check `token`",
        };
        assert_has(&ops.texts()[0], &[key]);
        assert_has(&tend.run("channels status"), &["degraded", key]);
        assert_has(&tend.fails("channels test phone", 1), &[key]);
        assert!(
            !(tend.read("log") + &tend.run("outbox list --json") + &tend.try_run("doctor").stdout)
                .contains("wrong-token")
        );

        tend.write("config.toml", config);
        tend.run("reload");
        let missing: &[_] = match kind {
            Kind::Telegram => &["404", "-500/404", "-7/1"],
            Kind::Slack => &["C404", "C500/404.404"],
            Kind::Discord => &["404", "500/404"],
            Kind::Matrix => &["!404:x", "!500:x/$404"],
            Kind::Email => &["404@example.org"],
            Kind::Webhook | Kind::Ntfy => &[],
        };
        for address in missing {
            assert_has(
                text(&tend.send_until(&format!("secret --to 'phone:{address}'"), "failed")["error"]),
                &["check `to`"],
            );
        }
        assert!(!chat.texts().contains(&"secret".to_owned()), "a missing thread is no reason to write to its group");
    });
}

#[test]
fn a_thread_and_a_named_route_reach_their_own_address() {
    for_each(
        [(Kind::Telegram, "-500/42"), (Kind::Slack, "C500/1.2"), (Kind::Matrix, "!500:x/$root")],
        |(kind, address)| {
            let chat = Chat::new(kind);
            let tend = Tend::serving(&format!("{}[routes]\nreports = 'phone:{address}'", chat.channel("phone")));
            assert_eq!(tend.send_until("hello --to reports", "delivered")["route"], format!("phone:{address}"));
            assert_eq!(only(chat.await_posts(1)).address, address);
        },
    );
}

#[test]
fn a_send_that_a_crash_cut_is_settled_as_far_as_its_service_allows_and_never_arrives_twice() {
    let cases = Kind::ALL
        .into_iter()
        .flat_map(|kind| [(kind, SendBehavior::TakeAndStaySilent), (kind, SendBehavior::DropAndStaySilent)]);
    for_each(cases, |(kind, behavior)| {
        let chat = Chat::new(kind);
        chat.record().send_behaviors.extend([SendBehavior::Take, behavior]);
        let mut tend = Tend::serving(&chat.channel("phone"));
        tend.send_until("earlier --to phone", "delivered");
        let message = tend.json("send cut --to phone");
        until(|| chat.record().tries == 2);
        tend.kill();
        tend.start();
        let has_arrived = behavior == SendBehavior::TakeAndStaySilent;
        let can_be_settled =
            matches!(kind, Kind::Discord | Kind::Matrix | Kind::Ntfy) || kind == Kind::Slack && has_arrived;
        tend.await_message(id(&message), if can_be_settled { "delivered" } else { "unknown" });
        assert_eq!(chat.texts().len(), 1 + usize::from(has_arrived || can_be_settled));
        assert_eq!(tend.notices().len(), usize::from(!can_be_settled));
    });
}

#[test]
fn a_send_is_not_repeated_once_the_service_may_have_forgotten_it() {
    for_each([(Kind::Discord, "01T00:05"), (Kind::Matrix, "02T01:00"), (Kind::Ntfy, "01T00:01")], |(kind, later)| {
        let chat = Chat::new(kind);
        chat.record().send_behaviors.push_back(SendBehavior::DropAndStaySilent);
        let mut tend = Tend::serving_at(NEW_YEAR, &chat.channel("phone"));
        let message = tend.json("send cut --to phone");
        until(|| chat.record().tries == 1);
        tend.kill();
        tend.set_clock(&format!("2027-01-{later}:00Z"), 1);
        tend.start();
        tend.await_message(id(&message), "unknown");
        assert_eq!(chat.record().tries, 1);
    });
}

#[test]
fn markdown_is_rendered_but_a_commands_output_stays_text_and_mentions_nobody() {
    let printed = "*a* _b_ <b>c</b> @everyone <!channel> @room\r\nBcc: other@example.org";
    for_each(Kind::ALL, |kind| {
        let chat = Chat::new(kind);
        let job = format!("[jobs.raw]\nat = '0s'\nto = 'phone'\nrun = ['printf', '%s', {}]", json!(printed));
        let tend = Tend::serving(&(chat.channel("phone") + &job));
        chat.await_posts(1);
        tend.run("send '**bold** <b>c</b> <!here>' --to phone");
        let [raw, marked] = <[Posted; 2]>::try_from(chat.await_posts(2)).unwrap();
        match kind {
            Kind::Webhook => assert_eq!(raw.text, printed),
            Kind::Telegram => {
                assert!(raw.text.starts_with("*a* _b_ &lt;b&gt;c") && raw.request["parse_mode"] == "HTML");
                assert_eq!(marked.text, "<b>bold</b> &lt;b&gt;c&lt;/b&gt; &lt;!here&gt;");
            }
            Kind::Slack => {
                assert!(
                    raw.request["mrkdwn"] == false
                        && raw.request["blocks"].is_null()
                        && marked.text.starts_with("**bold**")
                );
                assert!(
                    ["<!channel", "@everyone", "<!here"].iter().all(|mention| !format!(
                        "{}{}",
                        raw.request, marked.request
                    )
                    .contains(mention))
                );
            }
            Kind::Discord => {
                assert!(raw.text.starts_with(r"\*a\* \_b\_") && marked.text.starts_with("**bold**"));
                assert!([raw, marked].iter().all(|posted| posted.request["allowed_mentions"] == json!({"parse": []})));
            }
            Kind::Matrix => {
                assert!(raw.request["formatted_body"].is_null() && raw.request["m.mentions"] == json!({}));
                assert_has(text(&marked.request["formatted_body"]), &["<strong>bold</strong> &lt;b&gt;"]);
            }
            Kind::Ntfy => {
                assert_eq!([&raw.request["markdown"], &marked.request["markdown"]], [&Value::Null, &json!("yes")])
            }
            Kind::Email => {
                assert!(
                    !text(&raw.request["head"]).contains("Bcc") && text(&raw.request["subject"]).starts_with("raw: ")
                );
                assert_has(text(&marked.request["html"]), &["<strong>bold</strong> &lt;b&gt;"]);
            }
        }
    });
}

#[test]
fn a_text_that_is_refused_for_its_markup_arrives_plain_and_once() {
    for_each([Kind::Telegram, Kind::Slack, Kind::Matrix, Kind::Email], |kind| {
        let chat = Chat::new(kind);
        let report: String = (1..=30).map(|number| format!("## Host {number}\n\nAll is **well**.\n\n")).collect();
        // Slack needs no flag, because this report exceeds its real limit on blocks.
        chat.record().refuses_markup = kind != Kind::Slack;
        let tend = Tend::serving(&chat.channel("phone"));
        tend.send_until(&format!("'{report}' --to phone"), "delivered");
        assert_eq!(only(chat.texts()).trim(), report.trim());
        assert_eq!((tend.notices().len(), &only(tend.list("channels status"))["state"]), (0, &json!("ok")));
    });
}

#[test]
fn colours_are_removed_from_results_and_notices_and_a_table_is_readable() {
    for_each(Kind::ALL, |kind| {
        let chat = Chat::new(kind);
        let tend = Tend::serving(&format!("owner = 'phone'\n{}", chat.channel("phone")));
        tend.run(r#"jobs add good --at 0s -- printf '\033[1;32mPASS\033[0m all'"#);
        assert_eq!(chat.await_posts(1)[0].text.trim(), "PASS all");
        tend.run(r#"jobs add bad --at 0s -- sh -c 'printf "\033[31mFAIL\033[0m one" >&2; false'"#);
        assert_has(&chat.await_posts(2)[1].text, &["FAIL one"]);

        tend.run("send '| Host | Free |\n|---|---|\n| db | 3% |'");
        let table = chat.await_posts(3).remove(2);
        match kind {
            Kind::Telegram => assert_eq!(table.text, "<pre><code>Host  Free\ndb    3%</code></pre>"),
            Kind::Discord | Kind::Ntfy => assert_eq!(table.text, "```\nHost  Free\ndb    3%\n```"),
            Kind::Matrix | Kind::Email => assert_has(&table.request.to_string(), &["<td>db</td>"]),
            Kind::Slack => assert_eq!(table.request["blocks"][0]["type"], "markdown"),
            Kind::Webhook => assert_has(&table.text, &["| db | 3% |"]),
        }
    });
}

#[test]
fn telegrams_general_topic_is_sent_to_with_no_thread_id() {
    let chat = Chat::new(Kind::Telegram);
    Tend::serving(&chat.channel("phone")).send_until("hello --to phone:-500/1", "delivered");
    assert_eq!(only(chat.await_posts(1)).address, "-500");
}

#[test]
fn a_mail_server_is_greeted_with_the_hosts_name() {
    let chat = Chat::new(Kind::Email);
    Tend::serving(&chat.channel("mail")).send_until("hello --to mail", "delivered");
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let has_a_name = !host.starts_with("localhost") && !host.contains(['_', '(']);
    assert_eq!(chat.record().greetings, [if has_a_name { host.trim() } else { "example.org" }]);
}

#[test]
fn the_right_to_send_in_discords_threads_is_in_the_set_up_and_in_the_error() {
    let chat = Chat::new(Kind::Discord);
    let refused = Tend::serving(&chat.channel("phone")).send_until("hello --to phone:500/403", "failed");
    assert_has(text(&refused["error"]), &["Send Messages in Threads"]);
    assert_has(include_str!("../../../docs/channels.md"), &["Send Messages in Threads"]);
}
