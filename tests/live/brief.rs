//! Tests a morning brief that is built from a search through searx, a long feed and an API that needs a header.
//!
//! searx is the program from which SearXNG was forked. Its only engine here is a server on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
};

use crate::support::*;

const KEY: &str = "calendar-0123456789";
const FEED_ITEMS: usize = 300;

struct Searx {
    url: String,
    process: Child,
    _folder: tempfile::TempDir,
}

impl Searx {
    fn asking(engine: &Server) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let example = fs::read_to_string("/usr/share/doc/searx/examples/settings.yml").unwrap();
        let engines = json!([{
            "name": "local", "shortcut": "l", "engine": "json_engine", "enable_http": true, "timeout": 20,
            "search_url": format!("{}/find?q={{query}}", engine.url),
            "results_query": "hits", "url_query": "link", "title_query": "name", "content_query": "about",
        }]);
        // In this YAML, a later key replaces an earlier one.
        let settings = format!("{example}\nengines: {engines}\n").replace("ultrasecretkey", "live");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("settings.yml");
        fs::write(&path, settings.replace("port : 8888", &format!("port : {}", address.port()))).unwrap();
        let mut command = Command::new("searx-run");
        command.env("SEARX_SETTINGS_PATH", path).env("no_proxy", "*").stdout(Stdio::null()).stderr(Stdio::null());
        let searx = Self { url: format!("http://{address}"), process: command.spawn().unwrap(), _folder: folder };
        until(|| TcpStream::connect(address).is_ok());
        searx
    }
}

impl Drop for Searx {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn feed() -> Vec<u8> {
    let filler = "Nothing else happened in the harbour that day. ".repeat(12);
    let item = |number| {
        format!(
            "<item><title>Fact: item {number}</title><link>https://news.example/{number}</link>\
             <description>&lt;p>{filler}</description></item>"
        )
    };
    let items: String = (1..=FEED_ITEMS).map(item).collect();
    assert!(items.len() > 200_000);
    format!("<?xml version='1.0'?><rss version='2.0'><channel><title>Harbour</title>{items}</channel></rss>").into()
}

/// Plays a model that knows only what its request says. It searches, opens the first result, asks the host at which it
/// is signed in, reads the feed in its prompt to the end, and reports every fact that it has seen.
fn write_brief(ask: &Ask) -> Say {
    let results = ask.results();
    let word_after =
        |text: &str, mark: &str| Some(text.split_once(mark)?.1.split(['\n', ' ', '"', ']']).next()?.to_owned());
    let feed = word_after(ask.opening(), "the feed ");
    match results[..] {
        [] => Say::call("web_search", json!({"query": "ferry times"})),
        [found] => Say::call("fetch", json!({"url": word_after(found, "Ferries\n")})),
        [_, _] => Say::call("fetch", json!({"url": word_after(&ask.raw, "signed in at ")})),
        [_, _, _] => Say::call("fetch", json!({"url": feed})),
        [.., last] => match word_after(last, "read on with offset ") {
            Some(offset) => Say::call("fetch", json!({"url": feed, "offset": offset.parse::<u64>().unwrap()})),
            None => {
                let facts = results.iter().flat_map(|result| result.lines()).filter_map(|it| it.strip_prefix("Fact: "));
                Say::text(Vec::from_iter(facts).join("; "))
            }
        },
    }
}

#[test]
fn a_morning_brief_is_built_from_a_search_a_long_feed_and_an_api_that_needs_a_header() {
    let site = Server::scripted(|_, _| Answer::File("text/html; charset=latin1", b"<p>Fact: F\xe4hre at 9".to_vec()));
    let hits = json!({"hits": [{"name": "Ferries", "link": format!("{}/ferries", site.url), "about": "Timetable"}]});
    let engine = Server::scripted(move |request, _| match request.parameter("q").as_deref() {
        Some("broken") => Answer::Status(500),
        Some("nothing") => Answer::File("application/json", br#"{"hits": []}"#.to_vec()),
        _ => Answer::File("application/json", hits.to_string().into()),
    });
    let news = Server::scripted(|_, _| Answer::File("application/rss+xml", feed()));
    let calendar =
        Server::scripted(|request, _| match request.headers.get("x-api-key").is_some_and(|key| key == KEY) {
            true => Answer::File("text/plain", b"Fact: dentist at 11".to_vec()),
            false => Answer::Status(401),
        });
    let (searx, phone) = (Searx::asking(&engine), Server::accepting());
    let model = Model::scripted(|ask| if ask.opening().contains("DO ") { ask.obey() } else { write_brief(ask) });
    let tend = Tend::serving(&format!(
        "{}context_tokens = 200000\n{}[search]\nkind = 'searxng'\nurl = '{}'\n\
         [agents.main]\nfetchable = ['127.0.0.0/8']\n[agents.main.hosts.'{}']\nheaders = {{ X-Api-Key = '{KEY}' }}\n\
         [jobs.brief]\ncron = '0 7 * * *'\nto = 'phone'\nprompt = 'Brief me on ferries, my day and the feed {} now.'",
        model.config(),
        phone.channel("phone"),
        searx.url,
        calendar.url,
        news.url,
    ));
    tend.run("jobs run brief --wait");
    phone.await_count(1);
    let items = (1..=FEED_ITEMS).map(|number| format!("; item {number}"));
    assert_eq!(phone.texts()[0], format!("Fähre at 9; dentist at 11{}", String::from_iter(items)));
    assert!(news.count() == 1 && model.asks().iter().all(|ask| !ask.raw.contains(KEY)));

    let results =
        tend.call(&["!!g ferry :fr", "nothing", "broken"].map(|query| ("web_search", json!({"query": query}))));
    assert_has(&results[0], &["Ferries"]);
    assert_has(&results[1], &["answered, and found nothing"]);
    assert_has(&results[2], &["these engines failed: local ("]);
}
