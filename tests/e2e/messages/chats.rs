//! Tests what every channel must do when it listens, and how a chat is routed. Add a new kind of channel that can
//! listen to `Kind::LISTENING`.

use crate::support::*;

/// Returns a model that echoes the last line of its prompt, and hangs if that line contains "HANG".
fn echo() -> Model {
    Model::scripted(|ask| match ask.opening().lines().last().unwrap() {
        line if line.contains("HANG") => Say::Hang,
        line => Say::text(format!("re {line}")),
    })
}

pub fn listening(chat: &Chat, model: &Model, more: &str) -> Tend {
    let tend = Tend::serving(&format!("{}{}{more}", model.config(), chat.listening_channel("phone")));
    chat.await_listener();
    tend
}

fn said(who: Who, text: &str, in_group: bool) -> Said {
    Said { who, text: text.to_owned(), in_group, ..Said::default() }
}

pub fn channel(tend: &Tend) -> Value {
    tend.list("channels status").into_iter().find(|channel| channel["name"] == "phone").unwrap()
}

#[test]
fn each_chat_is_answered_in_its_own_place_and_only_the_owners_shares_the_main_session() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), echo());
        let tend = listening(&chat, &model, "");
        tend.run("chat PRIVATE");
        for (posts, (who, in_group)) in (1..).zip([(Who::Owner, false), (Who::Friend, false), (Who::Owner, true)]) {
            chat.hear(said(who, "hello", in_group));
            let answer = chat.await_posts(posts).pop().unwrap();
            assert_eq!(answer.address, if in_group { kind.group().to_owned() } else { kind.direct(who) });
            assert!(answer.text.starts_with("re ") && answer.text.ends_with("hello"), "{}", answer.text);
            assert_eq!(model.asks()[posts].raw.contains("PRIVATE"), posts == 1);
        }
    });
}

#[test]
fn a_stranger_is_ignored_and_shows_with_their_id_until_they_are_allowed() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model, stranger) = (Chat::new(kind), echo(), kind.user(Who::Stranger));
        let tend = listening(&chat, &model, "");
        chat.hear(said(Who::Stranger, "/status", false));
        until(|| channel(&tend)["refused"][0]["sender"] == stranger);
        assert_has(&tend.run("channels status"), &[&format!("refused {stranger:?}"), "`allow`"]);
        assert_eq!((model.count(), tend.list("outbox list").len()), (0, 0));

        let connections = chat.record().connections;
        tend.write("config.toml", tend.read("config.toml").replace("allow = [", &format!("allow = [{stranger:?}, ")));
        tend.run("reload");
        until(|| chat.record().connections > connections);
        chat.hear(said(Who::Stranger, "hello", false));
        assert_eq!(chat.await_posts(1)[0].address, kind.direct(Who::Stranger));
        assert_eq!(channel(&tend)["refused"], json!([]));
    });
}

#[test]
fn a_kill_between_reading_a_message_and_confirming_it_gives_one_turn_and_one_reply() {
    let points = ["after receive 2", "before admit_chat 3", "after admit_chat 3"];
    for_each(Kind::LISTENING.into_iter().flat_map(|kind| points.map(|point| (kind, point))), |(kind, point)| {
        let (chat, model) = (Chat::new(kind), echo());
        let mut tend = Tend::new(&(model.config() + &chat.listening_channel("phone")));
        tend.start_with(&[("TEND_TEST_CRASH", point)]);
        until(|| channel(&tend)["polled_at"].is_string());
        chat.owner_says("one");
        chat.await_posts(1);
        tend.settle();
        chat.owner_says("two");
        tend.crash();
        tend.start();
        chat.await_posts(2);
        chat.owner_says("three");
        chat.await_posts(3);
        assert_eq!((chat.texts(), model.count()), (["re one", "re two", "re three"].map(String::from).to_vec(), 3));
    });
}

#[test]
fn what_is_said_while_the_gateway_is_away_or_cut_off_is_answered_in_order() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), echo());
        let mut tend = listening(&chat, &model, "");
        chat.owner_says("0");
        chat.await_posts(1);
        tend.stop();
        (1..=5).for_each(|number| chat.hear(Said { text: number.to_string(), is_old: true, ..Said::default() }));
        tend.start();
        chat.await_posts(6);
        chat.cut_connections();
        chat.owner_says("6");
        chat.await_posts(7);
        assert_eq!(chat.texts(), (0..7).map(|number| format!("re {number}")).collect::<Vec<_>>());
        assert!(
            !matches!(kind, Kind::Telegram | Kind::Slack)
                || model.asks()[1].opening().contains("Written earlier, Tue 2023-11-14")
        );
        until(|| channel(&tend)["state"] == "ok");
        assert_eq!(tend.notices().len(), 0);
    });
}

#[test]
fn a_listener_that_is_refused_shows_as_degraded_alerts_by_another_route_and_recovers() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, ops) = (Chat::new(kind), Server::accepting());
        chat.record().listen_status = Some(409);
        let tend = Tend::serving(&format!(
            "owner = 'phone'\nowner_fallback = 'ops'\n{}{}",
            ops.channel("ops"),
            chat.listening_channel("phone")
        ));
        ops.await_count(1);
        assert_has(&ops.texts()[0], &["\"phone\" hears no messages", "409"]);
        assert_eq!(channel(&tend)["state"], "degraded");
        assert_has(&tend.run("status"), &["Channel \"phone\" is degraded"]);
        chat.record().listen_status = None;
        assert_has(&chat.await_posts(1)[0].text, &["hears again"]);
        assert_eq!((&channel(&tend)["state"], ops.count()), (&json!("ok"), 1));
    });
}

#[test]
fn a_sticker_or_the_like_gets_a_short_reply_and_no_model_call() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), echo());
        let _tend = listening(&chat, &model, "");
        chat.hear(Said { has_attachment: true, ..Said::default() });
        assert_has(&only(chat.await_posts(1)).text, &["but not that"]);
        assert_eq!(model.count(), 0);
    });
}

#[test]
fn typing_shows_during_a_turn_and_commands_need_no_model() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), echo());
        let tend = listening(&chat, &model, "[jobs.slow]\nat = '0s'\nrun = 'sleep 600'");
        chat.owner_says("REMEMBER");
        chat.await_posts(1);
        chat.owner_says("HANG");
        if kind == Kind::Telegram {
            chat.owner_says("/stop@OtherBot");
        }
        model.await_count(2);
        until(|| kind == Kind::Slack || chat.record().typing.contains(&kind.direct(Who::Owner)));
        let commands = [
            ("/new", "still running"),
            ("/status", "2 running"),
            ("!tasks", "slow"),
            ("/stop@TendBot", "Stopped 1 turn"),
        ];
        for (posts, (command, answer)) in (2..).zip(commands) {
            chat.owner_says(command);
            assert_has(&chat.await_posts(posts)[posts - 1].text, &[answer]);
        }
        until(|| tend.list("tasks list --all --status cancelled").len() == 1);
        ["/reset", "/new idea"].iter().for_each(|text| chat.owner_says(text));
        assert_eq!(chat.await_posts(7)[6].text, "re /new idea");
        assert!(model.count() == 3 && !model.asks()[2].raw.contains("REMEMBER"));
    });
}

#[test]
fn a_direct_message_during_a_heartbeat_for_a_group_gets_its_own_answer_in_its_own_place() {
    let chat = Chat::new(Kind::Telegram);
    let model = Model::scripted(|ask| match (ask.opening().contains("Check."), ask.results().len()) {
        (true, 0) => Say::call("exec", json!({"command": UNTIL_GO})),
        (true, _) => Say::text("for the group"),
        _ => Say::text("for the owner"),
    });
    let agent = "[agents.main]\nworkspace = 'work'\ntools = ['exec']\nsandbox = false\n[agents.main.heartbeat]\nprompt = 'Check.'\nto = 'phone:-500'";
    let tend = listening(&chat, &model, agent);
    tend.run("heartbeat wake");
    model.await_count(1);
    chat.owner_says("hello");
    until(|| tend.json("status")["runs"]["queued"] == 1);
    tend.write("work/go", "");
    let mut posts: Vec<_> =
        chat.await_posts(2).into_iter().map(|posted| format!("{} {}", posted.address, posted.text)).collect();
    posts.sort();
    assert_eq!(posts, ["-500 for the group", "101 for the owner"]);
}

#[test]
fn last_is_the_chat_in_which_the_owner_last_spoke_and_never_a_group() {
    let (phone, desk, model) = (Chat::new(Kind::Telegram), Chat::new(Kind::Matrix), Model::saying("News."));
    let jobs = "[agents.main.heartbeat]\nto = 'last'\n[jobs.note]\nevery = '1h'\nsay = 'hi'\nto = 'last'";
    let tend = listening(&phone, &model, &(desk.listening_channel("desk") + jobs));
    desk.await_listener();
    assert_eq!(tend.json("jobs run note --wait")["route"], "inbox");
    for (chat, in_group, route) in
        [(&phone, false, "phone:101"), (&desk, false, "desk:!101:x"), (&phone, true, "desk:!101:x")]
    {
        let turns = model.count();
        chat.hear(said(Who::Owner, "hello", in_group));
        model.await_count(turns + 1);
        assert_eq!(tend.json("jobs run note --wait")["route"], route);
        assert_eq!(tend.json("heartbeat wake --text Look. --wait")["route"], route);
    }
    tend.write("config.toml", tend.read("config.toml").replace("\"@101:x\", ", ""));
    tend.run("reload");
    assert_eq!(
        tend.json("jobs run note --wait")["route"],
        "phone:101",
        "someone who is no longer allowed is not `last`"
    );
}

#[test]
fn what_a_job_sent_to_a_chat_is_known_in_that_chats_next_turn_and_is_shown_once() {
    let (chat, model) = (Chat::new(Kind::Telegram), echo());
    let jobs = "[jobs.brief]\nat = '0s'\nto = 'phone'\nsay = 'ITEM-2'\n[jobs.other]\nat = '0s'\nto = 'phone:-500'\nsay = 'ELSEWHERE'";
    let _tend = listening(&chat, &model, jobs);
    for posts in [2, 3] {
        chat.await_posts(posts);
        chat.owner_says("expand item 2");
    }
    model.await_count(2);
    assert!(model.asks().iter().all(|ask| ask.raw.matches("ITEM-2").count() == 1 && !ask.raw.contains("ELSEWHERE")));
}

#[test]
fn a_channel_names_its_agent_and_a_turn_that_fails_says_so_in_its_chat() {
    let (chat, model) = (Chat::new(Kind::Discord), Model::scripted(|_| Say::Status(500)));
    let tend = listening(&chat, &model, "agent = 'helper'\n[agents.helper]");
    chat.hear(said(Who::Friend, "hello", true));
    assert_has(&only(chat.await_posts(1)).text, &["failed", "500"]);
    assert_eq!(only(tend.list("tasks list --all"))["session"], "helper/phone:500");
}

#[test]
fn a_stopped_listener_stays_down_through_a_boot_and_safe_mode_holds_one_until_it_is_started() {
    let (chat, model) = (Chat::new(Kind::Telegram), echo());
    let mut tend = listening(&chat, &model, "[gateway]\ncrash_loop = { boots = 1 }");
    tend.run("channels stop phone");
    tend.stop();
    for (posts, held_by, remedy) in
        [(1, "stopped", "channels start phone"), (2, "safe_mode", "channels start"), (3, "safe_mode", "resume")]
    {
        chat.owner_says("hello");
        tend.start();
        tend.send_until("works --to inbox", "delivered");
        assert_eq!((&channel(&tend)["listening"], model.count()), (&json!(held_by), posts - 1));
        tend.run(remedy);
        chat.await_posts(posts);
        tend.settle();
        tend.run("resume");
        tend.kill();
    }
}

#[test]
fn what_a_stranger_said_is_not_acted_on_when_they_are_allowed_later() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model, stranger) = (Chat::new(kind), echo(), kind.user(Who::Stranger));
        let tend = listening(&chat, &model, "");
        [Who::Owner, Who::Stranger].into_iter().for_each(|who| chat.hear(said(who, "before", true)));
        until(|| channel(&tend)["refused"][0]["sender"] == stranger);
        tend.write("config.toml", tend.read("config.toml").replace("allow = [", &format!("allow = [{stranger:?}, ")));
        tend.run("reload");
        chat.hear(said(Who::Stranger, "after", true));
        assert_has(&chat.await_posts(2)[1].text, &["after"]);
    });
}

#[test]
fn the_end_of_a_fault_is_told_to_whoever_heard_of_it_and_stderr_stays_text() {
    let model = Model::scripted(|ask| if ask.number == 0 { Say::Status(503) } else { Say::text("Fine.") });
    let chat = Chat::new(Kind::Telegram);
    let jobs = "[job_defaults]\nalert = 'phone'\n[jobs.turn]\nevery = '1h'\nprompt = 'Go.'\n\
                [jobs.script]\nevery = '1h'\nrun = 'echo \"__init__ *a*\" >&2; false'";
    let tend = listening(&chat, &model, jobs);
    ["script", "turn"].iter().for_each(|job| drop(tend.fails(&format!("jobs run {job} --wait"), 1)));
    chat.hear(said(Who::Friend, "hello", true));
    let posts = chat.await_posts(4);
    assert_has(&posts[0].text, &["<pre><code>__init__ *a*</code></pre>"]);
    assert_eq!(posts.iter().find(|posted| posted.text.contains("answers again")).unwrap().address, "101");
}

#[test]
fn a_flood_gets_a_hundred_turns_and_one_reply_about_the_rest() {
    let (chat, model) = (Chat::new(Kind::Telegram), echo());
    (0..130).for_each(|_| chat.owner_says("HANG"));
    let tend = listening(&chat, &model, "");
    model.await_count(1);
    assert_has(&chat.await_posts(1)[0].text, &["Too many messages"]);
    assert_eq!((tend.list("tasks list --all").len(), tend.list("outbox list").len()), (100, 1));
}

#[test]
fn a_message_that_cannot_be_admitted_gets_a_reply_and_holds_up_no_other() {
    for_each(Kind::LISTENING, |kind| {
        let (chat, model) = (Chat::new(kind), echo());
        let tend = listening(&chat, &model, "");
        tend.tamper("ALTER TABLE chats ADD COLUMN odd TEXT CHECK (sender NOT LIKE '%102%')");
        chat.hear(said(Who::Friend, "first", false));
        chat.hear(Said { nesting: 200, ..said(Who::Owner, "second", false) });
        chat.await_posts(2);
        tend.settle();
        assert_has(&chat.texts().concat(), &["could not deal with that message", "re second"]);
        assert_has(&only(tend.notices()), &["was passed over", "tend doctor"]);
        assert_eq!((chat.texts().len(), tend.runs_from("chat").len()), (2, 1));
    });
}

#[test]
fn a_chat_is_shown_what_jobs_sent_to_it_under_its_other_address() {
    for_each([(Kind::Telegram, "-500/1"), (Kind::Discord, "7/500")], |(kind, address)| {
        let (chat, model) = (Chat::new(kind), echo());
        let _tend = listening(&chat, &model, &format!("[jobs.brief]\nat = '0s'\nto = 'phone:{address}'\nsay = 'ITEM'"));
        chat.await_posts(1);
        chat.hear(said(Who::Owner, "more", true));
        chat.await_posts(2);
        assert_has(only(model.asks()).opening(), &["ITEM"]);
    });
}
