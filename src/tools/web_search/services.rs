//! The requests, the results and the refusals of SearXNG, Brave and Tavily.

use reqwest::{Client, RequestBuilder, StatusCode, header::ACCEPT};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{MAX_HITS, Period};
use crate::{
    config::{SearchKind, SearchService},
    domain::base::html,
};

/// One result of a search. A field that the service has not given is empty.
pub struct Hit {
    pub title: String,
    pub url: String,
    pub date: String,
    pub snippet: String,
}

pub fn request(
    client: &Client,
    service: &SearchService,
    query: &str,
    recent: Option<Period>,
) -> Result<RequestBuilder, String> {
    let key = service.api_key.as_ref().map_err(|error| format!("[search] has no key: {error}"))?;
    let (url, key) = (service.endpoint.clone(), key.as_ref().map_or("", ExposeSecret::expose_secret));
    let request = match service.kind {
        SearchKind::Searxng => client
            .get(url)
            .query(&[("q", &*without_searxng_commands(query)), ("format", "json")])
            .query(&[("time_range", recent)]),
        SearchKind::Brave => client
            .get(url)
            .header("x-subscription-token", key)
            .query(&[("q", query), ("count", &MAX_HITS.to_string()), ("text_decorations", "false")])
            .query(&[("freshness", recent.map(brave_freshness))]),
        SearchKind::Tavily => {
            let mut body = json!({"query": query, "max_results": MAX_HITS});
            if let Some(period) = recent {
                body["time_range"] = json!(period);
            }
            client.post(url).bearer_auth(key).json(&body)
        }
    };
    Ok(request.header(ACCEPT, "application/json"))
}

/// Quotes the words that SearXNG would obey and not search for, such as `!images`, `:fr` and `<3`. With those, outside
/// text could choose which site gets the query.
fn without_searxng_commands(query: &str) -> String {
    let as_text = |word: &str| if word.starts_with(['!', ':', '<']) { format!("\"{word}\"") } else { word.to_owned() };
    // Python also splits words at these control characters.
    let words = query.split(|c: char| c.is_whitespace() || c.is_control());
    Vec::from_iter(words.map(as_text)).join(" ")
}

fn brave_freshness(period: Period) -> &'static str {
    match period {
        Period::Day => "pd",
        Period::Week => "pw",
        Period::Month => "pm",
        Period::Year => "py",
    }
}

/// Returns `None` if `answer` is not this service's list of results.
pub fn hits(kind: SearchKind, answer: &Value) -> Option<Vec<Hit>> {
    let (results, snippet, date) = match kind {
        SearchKind::Searxng => (&answer["results"], "content", "publishedDate"),
        SearchKind::Tavily => (&answer["results"], "content", "published_date"),
        // Brave leaves `web` out if it has found nothing.
        SearchKind::Brave if answer["type"] == "search" && answer["web"].is_null() => return Some(Vec::new()),
        SearchKind::Brave => (&answer["web"]["results"], "description", "page_age"),
    };
    let hit = |result: &Value| {
        let field = |name: &str| result[name].as_str().unwrap_or_default().to_owned();
        // Brave's snippets are HTML.
        let snippet = if kind == SearchKind::Brave { html::to_text(field(snippet).as_bytes()) } else { field(snippet) };
        Some(Hit { url: result["url"].as_str()?.to_owned(), title: field("title"), date: field(date), snippet })
    };
    let results = results.as_array()?.iter().filter_map(hit);
    Some(direct_answers(answer).filter(|_| kind == SearchKind::Searxng).chain(results).collect())
}

/// Returns the answers and the infoboxes that SearXNG gives beside its results. Older versions give an answer as text.
fn direct_answers(answer: &Value) -> impl Iterator<Item = Hit> {
    let items = ["answers", "infoboxes"].into_iter().flat_map(|list| answer[list].as_array().into_iter().flatten());
    items.filter_map(|item| {
        let first_of = |names: &[&str]| names.iter().find_map(|name| item[name].as_str()).map(str::to_owned);
        let snippet = item.as_str().map(str::to_owned).or_else(|| first_of(&["answer", "content"]))?;
        let [title, url] = [first_of(&["infobox"]), first_of(&["id", "url"])].map(Option::unwrap_or_default);
        Some(Hit { title, url, date: String::new(), snippet })
    })
}

/// Lists the engines that did not answer SearXNG, each with its reason.
pub fn failed_engines(answer: &Value) -> String {
    let engines = answer["unresponsive_engines"].as_array().into_iter().flatten();
    let described = engines.filter_map(|engine| Some(format!("{} ({})", engine[0].as_str()?, engine[1].as_str()?)));
    Vec::from_iter(described).join(", ")
}

/// Says what a status other than 200 means, in words that follow the service's name.
pub fn explain_refusal(kind: SearchKind, status: StatusCode, answer: &Value) -> &'static str {
    use SearchKind::{Brave, Searxng, Tavily};
    match (kind, status.as_u16(), answer["error"]["code"].as_str().unwrap_or_default()) {
        (Searxng, 403, _) => "refuses to answer in JSON; add `json` to `search.formats` in its settings.yml",
        (Searxng, 429, _) => "takes Tend for a bot; turn `server.limiter` off, or add Tend's address to its `pass_ip`",
        (Searxng, 401, _) => "wants a login; put it into `url` under [search]",
        (Brave, _, "QUOTA_LIMITED") | (Brave, 402, _) | (Tavily, 432 | 433, _) => "says that the quota is used up",
        (Brave, _, "SUBSCRIPTION_TOKEN_INVALID") | (_, 401 | 403, _) => {
            "refuses the key; check `api_key` under [search]"
        }
        (_, 429, _) => "gets too many searches at once; try again",
        (_, 300..=399 | 404 | 405, _) => "has no search at this address; check `url` under [search]",
        (_, 500.., _) => "is down",
        _ => "refuses the search",
    }
}

/// Returns the status, followed by the service's own words if it has given any.
pub fn error_text(status: StatusCode, answer: &Value) -> String {
    let words = ["/error/detail", "/detail/error", "/error"].iter().find_map(|place| answer.pointer(place)?.as_str());
    words.map_or_else(|| format!("HTTP {}", status.as_u16()), |words| format!("HTTP {}: {words}", status.as_u16()))
}
