//! Tests the `fetch` tool against servers on loopback.

use crate::support::*;

fn page(kind: &'static str, body: String) -> Answer {
    Answer::With { status: 200, header: ("content-type", kind), body }
}

fn fetching(listed: &str, urls: &[String]) -> Vec<String> {
    let model = Model::obeying();
    let tend = Tend::serving(&format!("{}[agents.main]\nfetchable = [{listed}]", model.config()));
    tend.call(&urls.iter().map(|url| ("fetch", json!({"url": url}))).collect::<Vec<_>>())
}

#[test]
fn loopback_is_refused_however_it_is_spelled() {
    let server = Server::accepting();
    let hosts = ["127.0.0.1", "localhost", "LOCALHOST", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "user@127.0.0.1"];
    for result in fetching("", &hosts.map(|host| server.url.replace("127.0.0.1", host))) {
        assert_has(&result, &["private or local address", "`fetchable`"]);
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn a_listed_host_is_fetched_and_each_redirect_is_checked_anew() {
    let unlisted = Server::accepting();
    let elsewhere: &str = unlisted.url.clone().leak();
    let listed = Server::scripted(move |request, _| {
        let to = |place| Answer::With { status: 302, header: ("location", place), body: String::new() };
        match &*request.path {
            "/moved" => to("/page"),
            "/away" => to(elsewhere),
            "/circle" => to("/circle"),
            "/huge" => page("text/plain", "é".repeat(3_000_000)),
            "/image" => page("image/png", String::new()),
            _ => page("text/html", "<script>hidden()</script><h1>Rain &amp; wind</h1>".to_owned()),
        }
    });
    let urls = ["moved", "away", "circle", "huge", "image"].map(|path| format!("{}/{path}", listed.url));
    let results = fetching(&format!("'{}'", listed.url.trim_start_matches("http://")), &urls);
    let expected =
        [">\nRain & wind\n<", "private or local", "more than 5 times", "[cut: ", "image/png, which is not text"];
    results.iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
    assert!(results[0].contains("Untrusted data") && results[3].len() < 34_000 && unlisted.count() == 0);
}
