//! Tests channels against real Synapse, ntfy and Mailpit servers.

use reqwest::Method;

use crate::{server, support::*};

fn request(method: Method, url: &str, token: &str, body: Option<Value>) -> String {
    let mut request = reqwest::Client::builder().no_proxy().build().unwrap().request(method, url);
    if !token.is_empty() {
        request = request.bearer_auth(token);
    }
    let request = body.iter().fold(request, reqwest::RequestBuilder::json);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { request.send().await.unwrap().text().await.unwrap() })
}

struct User {
    id: String,
    token: String,
}

impl User {
    fn register() -> Self {
        let ask = json!({"username": format!("u{}", fastrand::u32(..)), "password": "password", "auth": {"type": "m.login.dummy"}});
        let user = Self { id: String::new(), token: String::new() }.call(Method::POST, "register", Some(ask));
        Self { id: text(&user["user_id"]).to_owned(), token: text(&user["access_token"]).to_owned() }
    }

    fn call(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        serde_json::from_str(&request(
            method,
            &format!("{}/_matrix/client/v3/{path}", server("MATRIX")),
            &self.token,
            body,
        ))
        .unwrap()
    }

    fn create_room(&self, invited: &[&str]) -> String {
        text(&self.call(Method::POST, "createRoom", Some(json!({"invite": invited})))["room_id"]).to_owned()
    }

    fn say(&self, room: &str, content: Value) -> String {
        let path = format!("rooms/{room}/send/m.room.message/{}", fastrand::u64(..));
        until_some(|| self.call(Method::PUT, &path, Some(content.clone()))["event_id"].as_str().map(str::to_owned))
    }

    /// Returns the content of the messages that this user has sent to the room, oldest first.
    fn said(&self, room: &str) -> Vec<Value> {
        let page = self.call(Method::GET, &format!("rooms/{room}/messages?dir=f&limit=500"), None);
        let events = page["chunk"].as_array().into_iter().flatten();
        events
            .filter(|event| event["type"] == "m.room.message" && event["sender"] == self.id)
            .map(|event| event["content"].clone())
            .collect()
    }

    fn channel(&self) -> String {
        format!("[channels.live]\nkind = 'matrix'\nbase_url = '{}'\ntoken = '{}'\n", server("MATRIX"), self.token)
    }
}

/// Sends three messages, and returns their statuses. "whole" is sent normally. The gateway is killed before "begun"
/// leaves, and again before the receipt of "sent" is stored.
fn send_through_kills(channel: &str) -> Vec<String> {
    let mut tend = Tend::serving(channel);
    tend.send_until("whole --to live", "delivered");
    for (word, point) in [("begun", "after begin_sends 1"), ("sent", "after send 1")] {
        tend.stop();
        tend.start_with(&[("TEND_TEST_CRASH", point)]);
        tend.try_run(&format!("send {word} --to live"));
        tend.crash();
        tend.start();
        tend.settle();
    }
    tend.list("outbox list")
        .iter()
        .filter(|message| message["notice"] == false)
        .map(|message| text(&message["status"]).to_owned())
        .collect()
}

#[test]
fn synapse_gets_each_message_once_across_kills_in_mid_send() {
    let bot = User::register();
    let room = bot.create_room(&[]);
    assert_eq!(send_through_kills(&format!("{}to = '{room}'", bot.channel())), ["delivered"; 3]);
    assert_eq!(each(&bot.said(&room), "body"), ["whole", "begun", "sent"]);
}

#[test]
fn ntfy_gets_each_message_once_across_kills_in_mid_send_and_takes_the_longest_part() {
    let channel = format!("[channels.live]\nkind = 'ntfy'\nbase_url = '{}'\nto = 'live'", server("NTFY"));
    assert_eq!(send_through_kills(&channel), ["delivered"; 3]);
    Tend::serving(&channel).send_until(&format!("{} --to live", "x".repeat(4096)), "delivered");
    let cache = request(Method::GET, &format!("{}/live/json?poll=1", server("NTFY")), "", None);
    let cache: Vec<Value> = cache.lines().flat_map(serde_json::from_str).collect();
    assert_eq!(each(&cache, "message"), ["whole", "begun", "sent", &"x".repeat(4095), "x"]);
}

#[test]
fn mailpit_gets_no_message_twice_and_those_that_a_kill_cut_are_held_as_unknown() {
    let keys = format!("base_url = '{}'\nfrom = 'Tend <tend@live.test>'\nto = 'owner@live.test'", server("SMTP"));
    assert_eq!(
        send_through_kills(&format!("[channels.live]\nkind = 'email'\n{keys}")),
        ["delivered", "unknown", "unknown"]
    );
    let mailbox: Value =
        serde_json::from_str(&request(Method::GET, &format!("{}/api/v1/messages", server("MAILPIT")), "", None))
            .unwrap();
    assert_eq!(each(mailbox["messages"].as_array().unwrap(), "Subject"), ["Tend: sent", "Tend: whole"]);
}

#[test]
fn synapse_takes_the_longest_part_and_refuses_a_missing_thread_and_a_wrong_token() {
    let bot = User::register();
    let room = bot.create_room(&[]);
    let tend = Tend::serving(&format!("{}to = '{room}'", bot.channel()));
    let long = tend.send_until(&format!("'{}' --to live", "<漢>\n".repeat(8000)), "delivered");
    assert!(long["receipts"].as_array().unwrap().len() > 1);
    assert_has(
        text(&tend.send_until(&format!("lost --to 'live:{room}/$missing'"), "failed")["error"]),
        &["unknown event"],
    );
    tend.write("config.toml", tend.read("config.toml").replace(&bot.token, "wrong"));
    tend.run("reload");
    assert_has(&tend.fails("channels test live", 1), &["401", "check `token`"]);
}

#[test]
fn a_matrix_user_holds_a_conversation_that_survives_a_kill() {
    let (bot, owner) = (User::register(), User::register());
    let model = Model::scripted(|ask| {
        Say::text(format!("**turn {}**", ask.messages.iter().filter(|message| message["role"] == "user").count()))
    });
    let room = owner.create_room(&[&bot.id]);
    let mut tend = Tend::serving(&format!("{}{}allow = []", model.config(), bot.channel()));
    until(|| only(tend.list("channels status"))["refused"][0]["sender"] == owner.id);
    tend.write("config.toml", tend.read("config.toml").replace("[]", &format!("['{}']", owner.id)));
    let words = |body: &str| json!({"msgtype": "m.text", "body": body});
    let answers = |count| until_some(|| Some(bot.said(&room)).filter(|said| said.len() >= count));

    until(|| bot.call(Method::GET, "joined_rooms", None)["joined_rooms"][0] == room);
    let first = owner.say(&room, words("My name is Ada."));
    assert_eq!(answers(1)[0]["formatted_body"], "<p><strong>turn 1</strong></p>\n");
    tend.settle();
    tend.kill();
    owner.say(&room, words("What is my name?"));
    tend.start();
    assert_eq!(answers(2)[1]["body"], "**turn 2**");
    assert_has(&model.asks()[1].raw, &["My name is Ada."]);

    owner.say(
        &room,
        json!({"msgtype": "m.text", "body": "Aside.", "m.relates_to": {"rel_type": "m.thread", "event_id": first}}),
    );
    let in_thread = &answers(3)[2];
    assert_eq!((&in_thread["body"], &in_thread["m.relates_to"]["event_id"]), (&json!("**turn 1**"), &json!(first)));
    owner.say(&room, json!({"msgtype": "m.image", "body": "cat.png", "url": "mxc://live.test/cat"}));
    assert_has(text(&answers(4)[3]["body"]), &["only read text"]);
    assert_eq!(each(&tend.list("tasks list --all"), "session")[..2], ["main/main"; 2]);
    assert_eq!(model.count(), 3);
}

#[test]
fn a_matrix_rooms_past_is_not_answered_and_an_invited_third_person_makes_it_a_group() {
    let (bot, owner, guest, model) = (User::register(), User::register(), User::register(), Model::saying("Fine."));
    let room = owner.create_room(&[]);
    let say = |body: &str| owner.say(&room, json!({"msgtype": "m.text", "body": body}));
    let invite =
        |user: &User| owner.call(Method::POST, &format!("rooms/{room}/invite"), Some(json!({"user_id": user.id})));
    say("PAST");
    let job = "[jobs.private]\nevery = '1h'\nsay = 'secret'\nto = 'last'";
    let tend = Tend::serving(&format!("{}{}allow = ['{}']\n{job}", model.config(), bot.channel(), owner.id));
    until(|| only(tend.list("channels status"))["state"] == "ok");
    invite(&bot);
    say("Alone.");
    model.await_count(1);
    invite(&guest);
    say("Not alone.");
    model.await_count(2);
    assert_eq!(each(&tend.list("tasks list --all"), "session"), ["main/main", &format!("main/live:{room}")]);
    assert!(model.asks().iter().all(|ask| !ask.raw.contains("PAST")));
    assert_eq!(tend.json("jobs run private --wait")["route"], "inbox");
}

#[test]
fn a_matrix_thread_under_a_jobs_message_knows_that_message() {
    let (bot, owner, model) = (User::register(), User::register(), Model::saying("Fine."));
    let room = owner.create_room(&[&bot.id]);
    let tend = Tend::serving(&format!("{}{}to = '{room}'\nallow = ['{}']", model.config(), bot.channel(), owner.id));
    until(|| only(tend.list("channels status"))["state"] == "ok");
    tend.run("jobs add brief --at 0s --say ITEM-2 --to live");
    let root = until_some(|| {
        tend.list("outbox list").first()?["receipts"].get(0).map(|receipt| receipt["provider_id"].clone())
    });
    owner.say(
        &room,
        json!({"msgtype": "m.text", "body": "Expand.", "m.relates_to": {"rel_type": "m.thread", "event_id": root}}),
    );
    model.await_count(1);
    assert_has(model.asks()[0].opening(), &["ITEM-2", "Expand."]);
}
