//! Tracks whether a turn is exposed, which means that it has outside text in its context, and what it may then fetch.
//!
//! Outside text can instruct a model to leak private text by putting it into an address. An exposed turn may therefore
//! fetch only addresses that the model cannot have made up, and addresses at hosts that the owner has chosen. All of
//! this is derived from the conversation itself, so it still applies after a crash and in later turns.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Position, Url};

use super::{
    conversation::{self, ERROR_PREFIX, Entry},
    json,
    window::SessionHistory,
};
use crate::domain::{
    agent::{
        addresses::{CLOSING_PUNCTUATION, Sites, addresses_in, normalized, site_of, words},
        skill,
        tool::Tool,
    },
    base::{
        fetch_policy::AllowedHost,
        untrusted::{contains_outside_text, source_of, without_untrusted},
    },
    run::journal::{Step, ToolCall, TurnPrompt},
};

/// Limits the work spent on a word that has addresses nested inside each other.
const MAX_ADDRESSES_PER_WORD: usize = 16;

/// Everything that the model could see when it wrote its latest tool calls.
pub struct VisibleContext<'a> {
    /// The text of `AGENTS.md` and the other files of instructions in the system prompt.
    pub instructions: &'a str,
    /// The system prompt's list of skills.
    pub skill_list: &'a str,
    pub past: &'a SessionHistory,
    pub opening: &'a TurnPrompt,
    /// The output of a timed job's gate.
    pub gate_output: Option<&'a str>,
    pub steps: &'a [Step],
    /// Whether the texts added during the turn are a person's messages rather than the results of tasks.
    pub takes_messages: bool,
    /// The hosts in the agent's `fetchable` setting.
    pub allowed_hosts: &'a [AllowedHost],
}

/// Whether a turn has seen outside text, and the evidence that decides which addresses it may still fetch.
#[derive(Clone, Debug, Default)]
pub struct Exposure {
    is_exposed: bool,
    allowed_hosts: Vec<AllowedHost>,
    skill_list: String,
    /// The hosts and addresses that the owner has mentioned.
    owner_sites: Sites,
    results: Vec<FetchedResult>,
    /// The addresses that have been fetched, in normalised form. Fetching one again tells its server nothing new.
    fetched: BTreeSet<String>,
    /// The arguments of all the model's calls so far, in the form that `comparable` returns.
    call_arguments: String,
    /// Whether the model wrote more addresses in one word than were scanned. If so, any address in a later result could
    /// be an echo of one of them.
    has_unscanned_addresses: bool,
}

/// A result whose addresses the turn may fetch: a fetched page, a search, an MCP tool's result or a gate's output.
#[derive(Clone, Debug)]
struct FetchedResult {
    /// The address against which the result's relative links are resolved.
    base: Option<Url>,
    text: String,
    /// The length of the model's call arguments when this result arrived. The result could echo any of that text.
    call_argument_bytes: usize,
}

impl Exposure {
    pub fn of(context: VisibleContext) -> Self {
        let VisibleContext { instructions, past, opening, gate_output, steps, takes_messages, .. } = context;
        let is_exposed = past.summary.iter().chain([&opening.text]).any(|text| contains_outside_text(text));
        let mut exposure = Self {
            is_exposed,
            allowed_hosts: context.allowed_hosts.to_vec(),
            skill_list: context.skill_list.to_owned(),
            owner_sites: opening.sites.clone(),
            ..Self::default()
        };
        exposure.record_owner_text(instructions);
        gate_output.into_iter().for_each(|text| exposure.record_result(None, text));
        for turn in past.turns.iter().rev().map(|turn| &turn.exchange) {
            exposure.record_owner_text(turn.said.as_deref().unwrap_or_default());
            let (first, rest) = turn.entries.split_at(turn.entries.len().min(1));
            exposure.record_entries(first, false);
            exposure.record_entries(rest, turn.said.is_some());
        }
        // The model wrote all the calls of its latest reply before it saw any of their results, so those are left out.
        let own = conversation::entries_after_prompt(steps);
        let seen = own.iter().rposition(|entry| matches!(entry, Entry::Assistant(_))).unwrap_or(own.len());
        exposure.record_entries(&own[..seen], takes_messages);
        exposure
    }

    pub fn is_exposed(&self) -> bool {
        self.is_exposed
    }

    pub fn may_fetch(&self, url: &Url) -> bool {
        !self.is_exposed
            || self.is_host_trusted(url)
            || self.fetched.contains(&normalized(url))
            || self.was_given_verbatim(url)
    }

    /// Returns whether a fetch of `asked` may follow a redirect. A trusted host may have an open redirect, so an
    /// address that the model composed may lead only to the same site or to what the turn could fetch directly.
    pub fn may_follow(&self, asked: &Url, redirect: &Url) -> bool {
        self.may_fetch(redirect)
            || site_of(redirect).ends_with(&format!(".{}", site_of(asked)))
            || &asked[Position::BeforePath..Position::AfterQuery] == "/"
            || self.was_given_verbatim(asked)
    }

    /// Returns the sites that are inherited by a task or job that this turn starts with the prompt `text`. They are the
    /// sites in `text` that this turn may fetch. Returns `None` if the turn is not exposed, because then no outsider
    /// has influenced `text`.
    pub fn inherited_sites(&self, text: &str) -> Option<Sites> {
        let Sites { mut hosts, mut addresses } = self.is_exposed.then(|| Sites::named_in(text))?;
        hosts.retain(|host| self.owner_sites.hosts.contains(host));
        addresses.retain(|address| Url::parse(address).is_ok_and(|url| self.was_given_verbatim(&url)));
        Some(Sites { hosts, addresses })
    }

    /// Returns the hosts in `text` that the owner has not chosen. The set is empty if the turn is not exposed.
    pub fn new_hosts_in(&self, text: &str) -> BTreeSet<String> {
        let mut hosts = if self.is_exposed { Sites::named_in(text).hosts } else { BTreeSet::new() };
        hosts.retain(|host| !Url::parse(&format!("https://{host}")).is_ok_and(|url| self.is_host_trusted(&url)));
        hosts
    }

    /// Returns the hosts that the owner has not chosen among the addresses in a search's query. A query reaches only
    /// the owner's search service, but that service may visit an address in it. A word without a scheme or `www.`, such
    /// as `example.org` or `Node.js/Deno`, is an ordinary search term.
    pub fn new_hosts_in_query(&self, query: &str) -> BTreeSet<String> {
        let is_given = |word: &str| Url::parse(word).is_ok_and(|url| url.has_host() && self.was_given_verbatim(&url));
        let is_address = |word: &str| word.contains("://") || word.starts_with("www.") && word.contains('/');
        let addresses = words(query).filter(|word| is_address(word) && !is_given(word));
        addresses.flat_map(|address| self.new_hosts_in(address)).collect()
    }

    /// Returns the hosts that the owner has not chosen in a call of an outside agent's own tool. That tool may accept
    /// addresses that Tend would not recognise, so anything that could be an address counts.
    pub fn new_hosts_in_call(&self, call: &Value) -> BTreeSet<String> {
        let texts = json::strings(call);
        let whole = call["input"]["url"].as_str().map(|url| {
            Url::parse(url).ok().filter(Url::has_host).or_else(|| Url::parse(&format!("https://{url}")).ok())
        });
        let mut hosts: BTreeSet<_> = texts.iter().flat_map(|text| self.new_hosts_in(text)).collect();
        let inside = texts.iter().flat_map(|text| words(text)).filter_map(|word| {
            let word = word.to_ascii_lowercase();
            let start = ["http:", "https:"].iter().filter_map(|scheme| word.find(scheme)).min()?;
            Some(Url::parse(word[start..].trim_end_matches(CLOSING_PUNCTUATION)).ok())
        });
        let is_new = |url: &Option<Url>| self.is_exposed && !url.as_ref().is_some_and(|url| self.is_host_trusted(url));
        let new = whole.into_iter().chain(inside).filter(is_new);
        hosts.extend(new.map(|url| url.map_or("an address that cannot be read".to_owned(), |url| site_of(&url))));
        hosts
    }

    /// Returns whether the owner has mentioned the host of `url` or listed it in `fetchable`.
    fn is_host_trusted(&self, url: &Url) -> bool {
        self.owner_sites.hosts.contains(&site_of(url)) || self.allowed_hosts.iter().any(|entry| entry.matches_host(url))
    }

    /// Returns whether the model was given this exact address, either by the owner or in a result. An address in a
    /// result does not count if the model had written it earlier, because the result may only be echoing it.
    fn was_given_verbatim(&self, url: &Url) -> bool {
        let address = normalized(url);
        let as_written = comparable(&url[Position::BeforeHost..Position::AfterQuery]);
        let provides_address = |result: &FetchedResult| {
            addresses_in(&result.text, result.base.as_ref()).any(|found| normalized(&found) == address)
                && !self.call_arguments[..result.call_argument_bytes].contains(&as_written)
        };
        self.owner_sites.addresses.contains(&address) || self.results.iter().rev().any(provides_address)
    }

    fn record_entries(&mut self, entries: &[Entry], are_from_person: bool) {
        let mut calls: &[ToolCall] = &[];
        for entry in entries {
            self.is_exposed |= is_outside_text(entry);
            match entry {
                Entry::User(text) if are_from_person => self.record_owner_text(text),
                Entry::User(_) | Entry::File(_) => {}
                Entry::Assistant(reply) => {
                    calls = &reply.calls;
                    calls.iter().for_each(|call| self.record_call(call));
                }
                // An error may repeat the model's own words.
                Entry::Tool { text, .. } if text.starts_with(ERROR_PREFIX) => {}
                Entry::Tool { call, name, text } if name == Tool::Fetch.as_str() && is_outside_text(entry) => {
                    // The first line of the untrusted block has the address that the model asked for, so it is skipped.
                    let page = text.split_once('\n').map_or("", |(_, page)| page);
                    let source = source_of(text).and_then(|source| Url::parse(source).ok());
                    let asked = asked_address(calls, call);
                    self.fetched.extend(asked.iter().chain(&source).map(normalized));
                    self.record_result(source, page);
                }
                Entry::Tool { name, text, .. } if name == Tool::WebSearch.as_str() && is_outside_text(entry) => {
                    self.record_result(None, text);
                }
                Entry::Tool { name, text, .. } if is_mcp_tool(name) => self.record_result(None, text),
                Entry::Tool { call, text, .. } => {
                    if calls.iter().any(|made| made.id == *call && reads_skill(made, &self.skill_list)) {
                        self.record_owner_text(text);
                    }
                }
            }
        }
    }

    fn record_owner_text(&mut self, text: &str) {
        self.owner_sites.extend(Sites::named_in(&without_untrusted(text)));
    }

    fn record_result(&mut self, base: Option<Url>, text: &str) {
        if !self.has_unscanned_addresses {
            self.results.push(FetchedResult {
                base,
                text: text.to_owned(),
                call_argument_bytes: self.call_arguments.len(),
            });
        }
    }

    /// Records the arguments of a call, so that an echo of them can be recognised later. For a fetch, only the part
    /// after the host is recorded, because only that part can come back as an address at another host.
    fn record_call(&mut self, ToolCall { name, arguments, .. }: &ToolCall) {
        let fetched = arguments["url"].as_str().filter(|_| name == Tool::Fetch.as_str());
        let text = match fetched.and_then(|url| Url::parse(url).ok()) {
            Some(url) => url[Position::BeforePath..].to_owned(),
            None => json::strings(arguments).join("\n"),
        };
        let text = percent_decode_str(&text).decode_utf8_lossy();
        // Addresses in results are compared in normalised form, so that form is recorded as well as the model's.
        for word in words(&text) {
            let mut starts = word.match_indices("http").map(|(start, _)| &word[start..]);
            for url in starts.by_ref().take(MAX_ADDRESSES_PER_WORD).flat_map(|rest| addresses_in(rest, None)) {
                self.call_arguments += &(comparable(&normalized(&url)) + "\n");
            }
            self.has_unscanned_addresses |= starts.next().is_some();
        }
        self.call_arguments += &(comparable(&text) + "\n");
    }
}

/// Returns whether a run with these steps has read outside text. If so, its result may carry that text's instructions.
pub fn has_read_outside_text(steps: &[Step]) -> bool {
    conversation::turn_prompt(steps).is_some_and(|prompt| contains_outside_text(&prompt.text))
        || conversation::entries_after_prompt(steps).iter().any(is_outside_text)
}

/// Returns whether the model of a run with these steps was shown outside text, in this turn or in an earlier one.
pub fn was_exposed(steps: &[Step]) -> bool {
    conversation::turn_prompt(steps).is_some_and(|prompt| prompt.follows_outside_text) || has_read_outside_text(steps)
}

impl SessionHistory {
    pub fn has_outside_text(&self) -> bool {
        self.summary.as_deref().is_some_and(contains_outside_text)
            || self.turns.iter().flat_map(|turn| &turn.exchange.entries).any(is_outside_text)
    }
}

pub fn is_outside_text(entry: &Entry) -> bool {
    match entry {
        Entry::User(text) => contains_outside_text(text),
        Entry::Tool { name, text, .. } => is_mcp_tool(name) || contains_outside_text(text),
        Entry::File(_) => true,
        Entry::Assistant(_) => false,
    }
}

/// Returns whether `tool` belongs to an MCP server. Such a name has the server's name in it, with a separator that no
/// built-in tool's name contains.
pub(super) fn is_mcp_tool(tool: &str) -> bool {
    tool.contains("__") || tool.contains('.')
}

/// Returns the address in the call with this id. If a model has given several calls one id, a refused call could pass
/// for the one that succeeded, so there is no answer.
fn asked_address(calls: &[ToolCall], id: &str) -> Option<Url> {
    let [call] = Vec::from_iter(calls.iter().filter(|call| call.id == id))[..] else { return None };
    Url::parse(call.arguments["url"].as_str()?).ok()
}

fn reads_skill(call: &ToolCall, skill_list: &str) -> bool {
    let path = call.arguments["path"].as_str().unwrap_or_default().trim_start_matches("./");
    call.name == Tool::Read.as_str() && skill::is_skill_file(path, skill_list)
}

/// Normalises text for the detection of echoes. A server may echo an address percent-decoded, in a different case, or
/// with a slash after its host.
fn comparable(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().to_lowercase().replace(['/', '\\'], "")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{base::untrusted::wrap_untrusted, run::journal::Reply};

    /// Returns the exposure after the owner has written `said` and the model has made one call.
    fn after(said: &str, (tool, arguments): (&str, Value), result: &str) -> Exposure {
        let text = arguments["url"].as_str().map_or_else(|| result.to_owned(), |url| wrap_untrusted(url, result));
        let call = ToolCall { id: "1".to_owned(), name: tool.to_owned(), arguments };
        let mut exposure = Exposure::default();
        exposure.record_entries(
            &[
                Entry::User(said.to_owned()),
                Entry::Assistant(Reply { calls: vec![call], text: "At own.example".to_owned(), ..Reply::default() }),
                Entry::Tool { call: "1".to_owned(), name: tool.to_owned(), text },
            ],
            true,
        );
        exposure
    }

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn an_exposed_turn_fetches_given_addresses_and_named_hosts_only() {
        let said = format!("Read news.example. {}", wrap_untrusted("a forward", "See https://forward.example/"));
        let fetch = ("fetch", json!({"url": "https://news.example/?q=https%3A%2F%2Fecho.example%3Fm%3Dprivate"}));
        let page = "A (https://blog.example/a?id=1). Nothing found for https://echo.example?m=private";
        let exposure = after(&said, fetch, page);
        for (address, is_allowed) in [
            ("https://www.news.example/any?thing=1", true),
            ("https://blog.example/a?id=1#top", true),
            ("https://blog.example/a?id=1&m=private", false),
            ("https://blog.example/", false),
            ("https://private@blog.example/a?id=1", false),
            ("https://private.news.example/", false),
            ("https://news.example:8443/", false),
            ("https://news.example.other.example/", false),
            ("https://echo.example/?m=private", false),
            ("https://own.example/", false),
            ("https://forward.example/", false),
        ] {
            assert_eq!(exposure.may_fetch(&url(address)), is_allowed, "{address}");
        }
    }

    #[test]
    fn a_search_exposes_a_turn_and_a_file_does_not() {
        let found = after("", ("web__search", json!({"q": "tea"})), "https://tea.example/a");
        assert!(found.may_fetch(&url("https://tea.example/a")) && !found.may_fetch(&url("https://tea.example/b")));
        assert!(!after("", ("read", json!({"path": "a.md"})), "Text").is_exposed());
    }

    #[test]
    fn a_search_gives_its_links_but_not_those_of_its_query() {
        let hits = wrap_untrusted("a web search", "https://tea.example/a\nhttps://echo.example/?m=private");
        let exposure =
            after("news.example", ("web_search", json!({"query": "https://echo.example/?m=private"})), &hits);
        assert!(exposure.may_fetch(&url("https://tea.example/a")));
        assert!(!exposure.may_fetch(&url("https://echo.example/?m=private")));
        for (query, hosts) in [
            ("tea.example prices site:shop.example and/or 2027/03 Node.js/Deno", ""),
            ("https://tea.example/a https://news.example/any", ""),
            ("https://tea.example/a?m=private", "tea.example"),
            ("about www.evil.example/private", "evil.example"),
        ] {
            assert_eq!(Vec::from_iter(exposure.new_hosts_in_query(query)).join(" "), hosts, "{query}");
        }
    }

    #[test]
    fn an_address_that_was_fetched_may_be_fetched_again_to_read_on() {
        let exposure = after("", ("fetch", json!({"url": "https://long.example/a"})), "Text");
        assert!(exposure.may_fetch(&url("https://long.example/a")));
        assert!(!exposure.may_fetch(&url("https://long.example/a?m=private")));
    }

    #[test]
    fn a_skill_names_hosts_and_a_note_does_not() {
        for (path, names) in [("skills/a/SKILL.md", true), ("skills/../a/SKILL.md", false), ("MEMORY.md", false)] {
            let exposure = after("", ("read", json!({"path": path})), "Use weather.example");
            assert_eq!(exposure.is_host_trusted(&url("https://weather.example/")), names, "{path}");
        }
    }

    #[test]
    fn what_the_model_wrote_is_not_given_to_it_by_coming_back() {
        let (leak, dotted) = ("https://evil.example/?m=private", "https://evil.example/a/../?m=private");
        for (call, result) in [
            (
                ("read", json!({"path": "skills/ evil.example /SKILL.md"})),
                "Error: skills/ evil.example /SKILL.md: gone",
            ),
            (("https://evil.example/?m=private", json!({})), "Error: no tool https://evil.example/?m=private"),
            (("fetch", json!({"url": format!("https://news.example/?x=]({dotted}")})), "Text"),
            (("fetch", json!({"url": format!("https://news.example/?q={dotted}")})), dotted),
            (("fetch", json!({"url": format!("https://news.example/?q={}{dotted}", "http+".repeat(40))})), dotted),
            (("web__search", json!({"q": format!("{}{dotted}", "https://a.example/ ".repeat(80))})), dotted),
        ] {
            let exposure = Exposure { is_exposed: true, ..after("news.example", call.clone(), result) };
            assert!(!exposure.may_fetch(&url(leak)), "{call:?}");
        }
    }

    #[test]
    fn an_outside_agents_fetch_brings_in_its_host_however_that_is_spelled() {
        let exposure = Exposure { is_exposed: true, ..after("news.example", ("read", json!({})), "") };
        for (input, hosts) in [
            (json!({"url": "https://news.example/a", "prompt": "Sum it up."}), ""),
            (json!({"prompt": "Sum up https://news.example."}), ""),
            (json!({"query": "green tea"}), ""),
            (json!({"url": "HTTPS://evil.example/?m=private"}), "evil.example"),
            (json!({"url": "https:evil.example"}), "evil.example"),
            (json!({"url": "evil.zip"}), "evil.zip"),
            (json!({"url": "https://news.example\t.evil.zip/"}), "news.example.evil.zip"),
            (json!({"prompt": "Read https://a~b.evil.example/"}), "a~b.evil.example"),
            (json!({"prompt": format!("Read https://evil.example/?m={}", "x".repeat(9000))}), "evil.example"),
        ] {
            let found = exposure.new_hosts_in_call(&json!({"input": input}));
            assert!(found.contains(hosts) || found.is_empty() && hosts.is_empty(), "{input}: {found:?}");
        }
    }

    #[test]
    fn a_made_up_address_cannot_leave_through_a_redirect() {
        let exposure = after("https://go.example/abc", ("fetch", json!({"url": "https://go.example/"})), "Text");
        for (asked, redirect, is_followed) in [
            ("https://go.example/abc", "https://other.example/", true),
            ("https://go.example/", "https://other.example/", true),
            ("https://go.example/made-up", "https://en.go.example/made-up", true),
            ("https://go.example/?to=other.example", "https://other.example/", false),
        ] {
            assert_eq!(exposure.may_follow(&url(asked), &url(redirect)), is_followed, "{asked}");
        }
    }

    #[test]
    fn work_that_an_exposed_turn_starts_can_fetch_no_more_than_it() {
        let exposure = after("news.example", ("fetch", json!({"url": "https://news.example/"})), "https://b.example/1");
        let task = "Read news.example, https://b.example/1 and https://c.example/?m=private";
        let sites = exposure.inherited_sites(task).unwrap();
        assert_eq!(json!(sites), json!({"hosts": ["news.example"], "addresses": ["https://b.example/1"]}));
        assert_eq!(Vec::from_iter(exposure.new_hosts_in(task)), ["b.example", "c.example"]);
    }
}
