//! Implements the `web_search` tool, which asks the service under `[search]`.

mod services;

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use self::services::Hit;
use super::truncate_result;
use crate::{
    config::{Config, SearchKind, SearchService},
    domain::{
        agent::tool::SEARCH_NEEDS_CONFIG,
        base::{
            string_enum,
            text::{one_line_excerpt, root_cause, start_of},
            untrusted::wrap_untrusted,
        },
    },
    http,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 4 * 1024 * 1024;
const MAX_HITS: usize = 8;
const MAX_SNIPPET_CHARS: usize = 600;
/// Brave refuses a query that exceeds either of these limits.
const MAX_QUERY_CHARS: usize = 400;
const MAX_QUERY_WORDS: usize = 50;

string_enum! {
    pub enum Period {
        Day = "day",
        Week = "week",
        Month = "month",
        Year = "year",
    }
}

#[derive(Deserialize)]
pub struct WebSearch {
    query: String,
    recent: Option<String>,
}

pub async fn search(config: &Config, WebSearch { query, recent }: WebSearch) -> Result<String, String> {
    let service = config.search.as_ref().ok_or(SEARCH_NEEDS_CONFIG)?;
    let recent = recent.filter(|word| !word.is_empty()).map(|word| word.to_lowercase().parse::<Period>()).transpose();
    let recent = recent.map_err(|error| format!("`recent`: {error}"))?;
    let words: Vec<_> = query.split_whitespace().collect();
    if words.is_empty() {
        return Err("`query` is empty".to_owned());
    }
    let sent: String = words[..words.len().min(MAX_QUERY_WORDS)].join(" ").chars().take(MAX_QUERY_CHARS).collect();
    let hits = find(service, &sent, recent).await?;
    let mut result = match (hits.is_empty(), recent) {
        (true, None) => format!("{} answered, and found nothing.", service.name()),
        (true, Some(period)) => format!("{} answered, and found nothing from the last {period}.", service.name()),
        (false, _) => {
            let list = Vec::from_iter(hits.into_iter().map(|hit| describe(hit, config))).join("\n\n");
            wrap_untrusted("a web search", &truncate_result(list))
        }
    };
    if sent != words.join(" ") {
        result += &format!("\n[the query was cut to {MAX_QUERY_WORDS} words and {MAX_QUERY_CHARS} characters]");
    }
    Ok(result)
}

/// Makes one search for a word that every working service finds.
pub async fn check_service(service: &SearchService) -> Result<(), String> {
    match find(service, "weather", None).await?.is_empty() {
        true => Err(format!("{} answered, but found nothing for \"weather\"", service.name())),
        false => Ok(()),
    }
}

async fn find(service: &SearchService, query: &str, recent: Option<Period>) -> Result<Vec<Hit>, String> {
    let name = service.name();
    let request = services::request(&http::client().await?, service, query, recent)?.timeout(TIMEOUT);
    let unreachable = |error: reqwest::Error| format!("{name} is down or cannot be reached: {}", root_cause(&error));
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let body = http::read_body(response, MAX_BODY_BYTES).await.map_err(unreachable)?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if status != StatusCode::OK {
        let cause = services::explain_refusal(service.kind, status, &answer);
        return Err(format!("{name} {cause} ({})", one_line_excerpt(&services::error_text(status, &answer))));
    }
    let hits = services::hits(service.kind, &answer).ok_or_else(|| {
        format!("{name} answered with something other than search results; check `url` under [search]")
    })?;
    let failed_engines = services::failed_engines(&answer);
    if service.kind == SearchKind::Searxng && hits.is_empty() && !failed_engines.is_empty() {
        return Err(format!("{name} has no results, and these engines failed: {}", one_line_excerpt(&failed_engines)));
    }
    Ok(hits.into_iter().take(MAX_HITS).collect())
}

fn describe(Hit { title, url, date, snippet }: Hit, config: &Config) -> String {
    // A secret is redacted before the cut, after which half of it would not be recognised.
    let snippet = start_of(&config.secrets.redactor.redact_text(&snippet), MAX_SNIPPET_CHARS);
    let lines = [title, url, date, snippet].map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    Vec::from_iter(lines.into_iter().filter(|line| !line.is_empty())).join("\n")
}
