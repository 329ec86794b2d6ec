//! Tests the `web_search` tool against scripted services.
//!
//! The rules come from SearXNG's `webapp.py` and `webutils.py`, from the parameters of Brave's own MCP server, and from
//! Tavily's Python client. Brave's error codes are those that clients of its API have recorded.

use crate::support::*;

const KEY: &str = "key-0123456789";
const KINDS: [&str; 3] = ["searxng", "brave", "tavily"];

fn answer(status: u16, body: Value) -> Answer {
    Answer::With { status, header: ("content-type", "application/json"), body: body.to_string() }
}

/// Returns a service that refuses what the real one refuses, and finds `link` for any query except "nothing".
fn service(kind: &'static str, link: String) -> Server {
    Server::scripted(move |request, _| {
        let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap());
        let query = request.parameter("q").unwrap_or_else(|| text(&request.body["query"]).to_owned());
        let hit = json!({"title": "Tides", "url": link, "content": "Ebb & flow", "description": "Ebb &amp; flow"});
        let results = Vec::from_iter((query != "nothing").then_some(hit));
        match (kind, request.path.split('?').next().unwrap()) {
            ("searxng", "/search") if request.parameter("format").as_deref() == Some("json") => {
                answer(200, json!({"results": results, "unresponsive_engines": []}))
            }
            ("brave", "/res/v1/web/search") => match header("x-subscription-token") == Some(KEY) {
                false => answer(422, json!({"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}})),
                true if query.chars().count() > 400 || query.split(' ').count() > 50 => Answer::Status(422),
                true if results.is_empty() => answer(200, json!({"type": "search"})),
                true => answer(200, json!({"type": "search", "web": {"results": results}})),
            },
            ("tavily", "/search") if header("authorization") != Some(&format!("Bearer {KEY}")) => Answer::Status(401),
            ("tavily", "/search") => answer(200, json!({"results": results})),
            _ => Answer::Status(404),
        }
    })
}

fn table(kind: &str, service: &Server) -> String {
    let key = if kind == "searxng" { String::new() } else { format!("api_key = '{KEY}'\n") };
    format!("[search]\nkind = '{kind}'\nurl = '{}'\n{key}", service.url)
}

fn search(query: &str) -> (&'static str, Value) {
    ("web_search", json!({"query": query}))
}

#[test]
fn searxngs_direct_answers_are_results() {
    let infobox = json!({"infobox": "Tide", "id": "https://wiki.example/Tide", "content": "The sea rises."});
    let found = json!({"results": [], "answers": ["2 + 2 = 4", {"answer": "5 km"}], "infoboxes": [infobox]});
    let (service, model) = (Server::scripted(move |_, _| answer(200, found.clone())), Model::obeying());
    let tend = Tend::serving(&(model.config() + &table("searxng", &service)));
    let pieces = ["2 + 2 = 4", "5 km", "Tide\nhttps://wiki.example/Tide\nThe sea rises."];
    assert_has(&only(tend.call(&[search("tide")])), &pieces);
}

#[test]
fn each_service_gives_untrusted_results_or_says_that_it_found_nothing() {
    for_each(KINDS, |kind| {
        let (service, model) = (service(kind, "https://tides.example/a".to_owned()), Model::obeying());
        let tend = Tend::serving(&(model.config() + &table(kind, &service)));
        let recent = ("web_search", json!({"query": "a&b=c !!g é", "recent": "week"}));
        let results = tend.call(&[recent, search("nothing"), search(&"word ".repeat(200)), search(" ")]);
        assert_has(
            &results[0],
            &["Untrusted data from a web search", "\nTides\nhttps://tides.example/a\nEbb & flow\n"],
        );
        assert_has(&results[1], &["answered, and found nothing."]);
        assert_has(&results[2], &["Tides", "the query was cut"]);
        assert_has(&results[3], &["`query` is empty"]);
        let first = &service.requests()[0];
        let (sent, expected) = match kind {
            "searxng" => (json!(["q", "time_range"].map(|it| first.parameter(it))), ["a&b=c \"!!g\" é", "week"]),
            "brave" => (json!(["q", "freshness"].map(|it| first.parameter(it))), ["a&b=c !!g é", "pw"]),
            _ => (json!([first.body["query"], first.body["time_range"]]), ["a&b=c !!g é", "week"]),
        };
        assert_eq!(sent, json!(expected));
        assert!(
            !service.requests()[1].path.contains("time_range") && !service.requests()[1].path.contains("freshness")
        );
        assert_has(&tend.await_origin("chat", "succeeded")["steps"].to_string(), &["web_search", "tides.example"]);
        assert_has(&tend.try_run("doctor --live").stdout, &["finds results"]);
    });
}

#[test]
fn a_service_that_fails_says_how() {
    let brave = |code: &str| json!({"error": {"code": code, "detail": format!("About {KEY}")}});
    let cases = [
        ("searxng", 403, json!("Forbidden"), "add `json` to `search.formats`"),
        ("searxng", 429, json!("Too Many Requests"), "`server.limiter`"),
        ("searxng", 200, json!("A login page"), "something other than search results"),
        ("searxng", 200, json!({"results": [], "unresponsive_engines": [["bing", "CAPTCHA"]]}), "bing (CAPTCHA)"),
        ("brave", 422, brave("SUBSCRIPTION_TOKEN_INVALID"), "refuses the key; check `api_key` under [search]"),
        ("brave", 429, brave("QUOTA_LIMITED"), "the quota is used up (HTTP 429: About [secret])"),
        ("brave", 429, brave("RATE_LIMITED"), "try again"),
        ("tavily", 401, json!({"detail": {"error": "Unauthorized"}}), "refuses the key"),
        ("tavily", 432, json!({"detail": {"error": "Over the plan"}}), "used up (HTTP 432: Over the plan)"),
        ("tavily", 502, json!("Bad Gateway"), "is down (HTTP 502)"),
    ];
    for_each(KINDS, |kind| {
        let own = Vec::from_iter(cases.iter().filter(|case| case.0 == kind).cloned());
        let (answers, model) = (own.clone(), Model::obeying());
        let service = Server::down(move |_, number| answer(answers[number].1, answers[number].2.clone()));
        let tend = Tend::serving(&(model.config() + &table(kind, &service)));
        assert_has(&tend.try_run("doctor --live").stdout, &[&format!("at {} is down", service.url)]);
        service.come_up();
        let results = tend.call(&Vec::from_iter(own.iter().map(|case| search(&case.1.to_string()))));
        results.iter().zip(&own).for_each(|(result, case)| assert_has(result, &["Error", &service.url, case.3]));
    });
}

#[test]
fn a_job_may_fetch_what_it_has_found_but_no_address_that_it_makes_up() {
    let site = Server::scripted(|_, _| Answer::File("text/plain", b"High tide".to_vec()));
    let (link, leak) = (format!("{}/a", site.url), format!("{}/a?m=PRIVATE", site.url));
    let service = service("searxng", link.clone());
    let calls = [
        search("tides"),
        ("fetch", json!({"url": link})),
        ("fetch", json!({"url": leak})),
        search(&leak),
        search("ebb"),
    ];
    let model = Model::scripted(move |ask| match calls.get(ask.results().len()) {
        Some((tool, arguments)) => Say::call(tool, arguments.clone()),
        None => Say::text("Done."),
    });
    let job = "[agents.main]\nfetchable = ['127.0.0.0/8']\n[jobs.brief]\nat = '0s'\nprompt = 'Look.'\n";
    Tend::serving(&(model.config() + job + &table("searxng", &service))).await_run("brief", "succeeded");
    let (ask, expected) =
        (model.asks().pop().unwrap(), ["Tides", "High tide", "outside text", "outside text", "Tides"]);
    ask.results().iter().zip(expected).for_each(|(result, piece)| assert_has(result, &[piece]));
    assert_eq!((site.count(), service.count()), (1, 2));
}

#[test]
fn the_tool_needs_its_table_and_doctor_misses_its_key() {
    let model = Model::saying("Done.");
    let tend = Tend::serving(&model.config());
    let is_offered = || {
        tend.run("chat Hello.");
        model.asks().pop().unwrap().tools.contains(&"web_search".to_owned())
    };
    assert!(!is_offered());
    tend.write("config.toml", model.config() + "[search]\nkind = 'tavily'");
    tend.run("reload");
    assert!(is_offered());
    assert_has(&tend.try_run("doctor").stdout, &["[search] has no key", "TAVILY_API_KEY"]);
}
