//! Tests channels against real Synapse, ntfy and Mailpit servers.

use reqwest::{Method, RequestBuilder};

use crate::{server, support::*};

const ODD_NAME: &str = "Grüße \"日本\" a&b; 100%.txt";

fn exchange(
    method: Method,
    url: &str,
    token: &str,
    complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Vec<u8> {
    let mut request = reqwest::Client::builder().no_proxy().build().unwrap().request(method, url);
    if !token.is_empty() {
        request = request.bearer_auth(token);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { complete(request).send().await.unwrap().bytes().await.unwrap().into() })
}

fn request(method: Method, url: &str, token: &str, body: Option<Value>) -> String {
    String::from_utf8(exchange(method, url, token, |request| body.iter().fold(request, RequestBuilder::json))).unwrap()
}

fn download(url: &str, token: &str) -> Vec<u8> {
    exchange(Method::GET, url, token, |request| request)
}

/// Returns an image of a megabyte, and a text with mixed line endings and an awkward name.
fn sample_files() -> [(&'static str, Vec<u8>); 2] {
    let mut noise = fastrand::Rng::with_seed(1);
    let image = b"\x89PNG\r\n\x1a\n".iter().copied().chain((0..1 << 20).map(|_| noise.u8(..))).collect();
    [("chart.png", image), (ODD_NAME, "one\ntwo\r\n.\nthrée".into())]
}

fn send_sample_files(channel: &str) -> Tend {
    let tend = Tend::serving(channel);
    sample_files().iter().for_each(|(name, content)| tend.write(name, content));
    tend.send_until(&format!("Look --file chart.png --file '{ODD_NAME}' --to live"), "delivered");
    tend
}

#[track_caller]
fn assert_are_sample_files<'a>(files: impl IntoIterator<Item = (&'a str, Vec<u8>)>) {
    let (names, contents): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    assert_eq!(names, sample_files().map(|(name, _)| name));
    assert!(contents == sample_files().map(|(_, content)| content), "the bytes differ");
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

fn mail_channel(user: &str) -> String {
    let keys = format!("base_url = '{}'\nfrom = 'Tend <tend@live.test>'\nto = '{user}@live.test'", server("SMTP"));
    format!("[channels.live]\nkind = 'email'\n{keys}")
}

/// Returns the mails that Mailpit holds for this user, newest first.
fn mailbox(user: &str) -> Vec<Value> {
    let found = download(&format!("{}/api/v1/search?query=to:{user}@live.test", server("MAILPIT")), "");
    serde_json::from_slice::<Value>(&found).unwrap()["messages"].as_array().unwrap().clone()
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
    assert_eq!(send_through_kills(&mail_channel("owner")), ["delivered", "unknown", "unknown"]);
    assert_eq!(each(&mailbox("owner"), "Subject"), ["Tend: sent", "Tend: whole"]);
}

#[test]
fn mailpit_gets_files_byte_for_byte_in_one_mail_with_or_without_a_text() {
    let tend = send_sample_files(&mail_channel("files"));
    let url = format!("{}/api/v1/message/{}", server("MAILPIT"), text(&only(mailbox("files"))["ID"]));
    let mail: Value = serde_json::from_slice(&download(&url, "")).unwrap();
    assert_eq!(text(&mail["Text"]).trim(), "Look");
    let content = |part: &Value| download(&format!("{url}/part/{}", text(&part["PartID"])), "");
    assert_are_sample_files(
        mail["Attachments"].as_array().unwrap().iter().map(|part| (text(&part["FileName"]), content(part))),
    );
    tend.send_until("--file chart.png --to live", "delivered");
    let latest = &mailbox("files")[0];
    assert_eq!((text(&latest["Subject"]), &latest["Attachments"]), ("Tend: chart.png", &json!(1)));
}

#[test]
fn ntfy_gets_files_byte_for_byte_and_refuses_one_over_its_limit() {
    let tend =
        send_sample_files(&format!("[channels.live]\nkind = 'ntfy'\nbase_url = '{}'\nto = 'files'", server("NTFY")));
    let cache = request(Method::GET, &format!("{}/files/json?poll=1", server("NTFY")), "", None);
    let cache: Vec<Value> = cache.lines().flat_map(serde_json::from_str).collect();
    let files = cache[1..].iter().map(|message| &message["attachment"]);
    assert_are_sample_files(files.map(|file| (text(&file["name"]), download(text(&file["url"]), ""))));
    tend.write("dump", vec![0; 16 << 20]);
    assert_has(text(&tend.send_until("--file dump --to live", "failed")["error"]), &["too large", "smaller"]);
}

#[test]
fn synapse_gets_files_byte_for_byte_and_once_across_a_kill() {
    let bot = User::register();
    let room = bot.create_room(&[]);
    let mut tend = send_sample_files(&format!("{}to = '{room}'", bot.channel()));
    let said = bot.said(&room);
    assert_eq!(each(&said, "msgtype"), ["m.text", "m.image", "m.file"]);
    let url = |content: &Value| {
        text(&content["url"]).replace("mxc:/", &format!("{}/_matrix/client/v1/media/download", server("MATRIX")))
    };
    assert_are_sample_files(
        said[1..].iter().map(|content| (text(&content["body"]), download(&url(content), &bot.token))),
    );

    tend.stop();
    tend.start_with(&[("TEND_TEST_CRASH", "after send 1")]);
    tend.try_run("send --file chart.png --to live");
    tend.crash();
    tend.start();
    tend.settle();
    assert_eq!((each(&tend.list("outbox list"), "status"), bot.said(&room).len()), (vec!["delivered"; 2], 4));
}

#[test]
fn a_matrix_users_files_and_reply_reach_the_agent() {
    let (bot, owner, model) = (User::register(), User::register(), Model::saying("Seen."));
    let room = owner.create_room(&[&bot.id]);
    let agent = "[agents.main]\nworkspace = 'work'";
    let tend = Tend::serving(&format!("{}{}allow = ['{}']\n{agent}", model.config(), bot.channel(), owner.id));
    until(|| only(tend.list("channels status"))["state"] == "ok");
    let upload = format!("{}/_matrix/media/v3/upload", server("MATRIX"));
    let mut first = None;
    for (count, (name, content)) in (1..).zip(sample_files()) {
        let stored = exchange(Method::POST, &upload, &owner.token, |request| request.body(content.clone()));
        let url = &serde_json::from_slice::<Value>(&stored).unwrap()["content_uri"];
        let message = json!({"msgtype": "m.file", "body": format!("CAPTION {count}"), "filename": name, "url": url});
        first.get_or_insert(owner.say(&room, message));
        until(|| bot.said(&room).len() == count);
        let pattern = format!("{}/**/*.{}", tend.path("work").display(), &name[name.len() - 3..]);
        let path = only(glob::glob(&pattern).unwrap().flatten().collect());
        assert!(std::fs::read(path).unwrap() == content, "the bytes of {name} differ");
    }
    owner.say(
        &room,
        json!({"msgtype": "m.text", "body": "This.", "m.relates_to": {"m.in_reply_to": {"event_id": first}}}),
    );
    model.await_count(3);
    assert_has(model.asks()[2].opening(), &["own message", "CAPTION 1", "This."]);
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
    assert_has(text(&answers(4)[3]["body"]), &["cat.png", "no longer has the file"]);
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
