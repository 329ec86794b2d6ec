//! Tests the headers that `fetch` sends to a host under `[agents.NAME.hosts]`.

use crate::support::*;

const KEY: &str = "key-0123456789";

/// Returns a server that redirects to the parameter `to`, and otherwise echoes the credentials after `pad` bytes.
fn api() -> Server {
    Server::scripted(|request, _| match request.parameter("to") {
        Some(to) => Answer::With { status: 302, header: ("location", to.leak()), body: String::new() },
        None => {
            let padding = ".".repeat(request.parameter("pad").map_or(0, |bytes| bytes.parse().unwrap()));
            let given = request.headers.get("authorization").map_or("nobody", |value| value.to_str().unwrap());
            Answer::File("text/plain", format!("{padding}{}", given.trim_start_matches("Bearer ")).into_bytes())
        }
    })
}

fn host(api: &Server) -> String {
    format!("[agents.main.hosts.'{}']\ntoken = '{KEY}'\nheaders = {{ X-Team = 'blue' }}\n", api.url)
}

fn fetch(url: String) -> (&'static str, Value) {
    ("fetch", json!({"url": url}))
}

fn signed_requests(server: &Server) -> Vec<bool> {
    let has_headers =
        |request: &Request| ["authorization", "x-team"].iter().any(|it| request.headers.contains_key(*it));
    server.requests().iter().map(has_headers).collect()
}

#[test]
fn the_host_gets_the_headers_and_the_model_never_sees_the_secret() {
    let (api, model) = (api(), Model::obeying());
    let tend = Tend::serving(&(model.config() + &host(&api)));
    let results = tend.call(&[fetch(api.url.clone()), fetch(format!("{}/?pad={}", api.url, 32 * 1024 - 10))]);
    assert_has(&results[0], &["\n[secret]\n"]);
    let headers = &api.requests()[0].headers;
    assert!(headers["authorization"] == format!("Bearer {KEY}") && headers["x-team"] == "blue");
    assert_has(&model.asks()[0].raw, &[&format!("signed in at {}", api.url)]);
    assert!(model.asks().iter().all(|ask| !ask.raw.contains(&KEY[..8])));
}

#[test]
fn a_part_of_a_header_is_redacted_too() {
    let model = Model::obeying();
    let api = Server::scripted(|_, _| Answer::File("text/plain", b"cookie-0123456789, token-0123456789".to_vec()));
    let headers = "{ Cookie = 'lang=en; session=cookie-0123456789', X-Auth = 'Token token-0123456789' }";
    let tend = Tend::serving(&format!("{}[agents.main.hosts.'{}']\nheaders = {headers}", model.config(), api.url));
    assert_has(&only(tend.call(&[fetch(api.url.clone())])), &["\n[secret], [secret]\n"]);
}

#[test]
fn no_redirect_takes_the_headers_elsewhere_or_brings_them_in() {
    let (api, other_port, model) = (api(), api(), Model::obeying());
    let agent = "[agents.main]\nfetchable = ['127.0.0.1', 'localhost']\n";
    let tend = Tend::serving(&(model.config() + agent + &host(&api)));
    let other_name = api.url.replace("127.0.0.1", "localhost");
    tend.call(&[
        fetch(format!("{}/?to=/moved", api.url)),
        fetch(format!("{}/?to={}", api.url, other_port.url)),
        fetch(format!("{}/?to={other_name}", api.url)),
        fetch(format!("{other_name}/?to={}", api.url)),
    ]);
    assert_eq!(signed_requests(&api), [true, true, true, true, false, false, false]);
    assert_eq!(signed_requests(&other_port), [false]);
}

#[test]
fn only_the_agents_turns_for_its_owner_are_signed_in_unless_guests_are_named() {
    for (keys, is_for_guests) in [("", false), ("guests = true\n", true)] {
        let (api, model, chat) = (api(), Model::obeying(), Chat::new(Kind::Telegram));
        let calls = [fetch(api.url.clone())];
        let agents = "[agents.other]\nfetchable = ['127.0.0.1']\n[agents.main]\nfetchable = ['127.0.0.1']\n";
        let jobs = format!(
            "[jobs.cause]\nmanual = true\nrun = 'true'\n[jobs.event]\nafter = 'cause'\ntools = ['fetch']\nprompt = {}\n",
            json!(order(&calls))
        );
        let tend = Tend::serving(
            &[&model.config(), agents, &host(&api), keys, &jobs, &chat.listening_channel("phone")].concat(),
        );
        tend.call_with("--agent other", &calls);
        tend.run("jobs run cause --wait");
        tend.await_run("event", "succeeded");
        chat.await_listener();
        chat.hear(Said { who: Who::Friend, text: order(&calls), in_group: true, ..Said::default() });
        api.await_count(3);
        tend.settle();
        assert_eq!(signed_requests(&api), [false, is_for_guests, is_for_guests]);
        let last = model.asks().pop().unwrap();
        assert_eq!(last.raw.contains("signed in at"), is_for_guests);
        assert_eq!(last.results()[0].contains("`guests = true`"), !is_for_guests);
    }
}
