//! Finds the web addresses and host names in a text.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use url::Url;

/// Limits the length of a word that is scanned for an address. Servers commonly refuse longer addresses.
const MAX_ADDRESS_BYTES: usize = 8 * 1024;
/// Limits how many of the brackets and commas inside an address are tried as its end.
const MAX_ENDS: usize = 4;
pub const CLOSING_PUNCTUATION: [char; 12] = ['.', ',', ';', ':', '!', '?', ')', ']', '\'', '*', '_', '\\'];
/// A word without a scheme counts as a host if it ends in a two-letter country code or in one of these domains. Any
/// other word is more likely a file or a systemd unit, such as `compose.yml` or `nginx.service`, and counts as a host
/// only if it has a path or starts with `www.`.
const COMMON_DOMAINS: [&str; 18] = [
    "app", "biz", "blog", "cloud", "com", "dev", "edu", "example", "gov", "info", "int", "internal", "lan", "local",
    "net", "news", "org", "xyz",
];
/// These two-letter endings are also file extensions, so they do not count as country codes. Otherwise anyone could
/// register `memory.md` and wait for the owner to mention that file.
const FILE_EXTENSIONS: [&str; 14] =
    ["cc", "db", "go", "gz", "js", "md", "pl", "py", "rb", "rs", "sh", "so", "tf", "ts"];

/// The hosts and web addresses that a text mentions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sites {
    /// The hosts, each without `www.`, and with its port unless that is the default.
    pub hosts: BTreeSet<String>,
    /// The complete addresses, each normalised and without its fragment.
    pub addresses: BTreeSet<String>,
}

impl Sites {
    /// Collects the addresses in `text`, their hosts, and the hosts that it mentions without a scheme.
    pub fn named_in(text: &str) -> Self {
        let addresses: Vec<_> = addresses_in(text, None).filter(has_valid_host).collect();
        let words = text.split(|c: char| !c.is_ascii_graphic() || "\"'<>()[]{}|,;*`".contains(c));
        let hosts = addresses.iter().cloned().chain(words.filter_map(bare_address));
        Self {
            hosts: hosts.filter(has_valid_host).map(|url| site_of(&url)).collect(),
            addresses: addresses.iter().map(normalized).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.addresses.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.addresses.extend(other.addresses);
    }
}

/// Returns the host without `www.`, followed by the port unless that is the scheme's default.
pub fn site_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let host = host.strip_prefix("www.").unwrap_or(host);
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

/// Returns the address without its fragment, which is never sent to the server.
pub fn normalized(url: &Url) -> String {
    url[..url::Position::AfterQuery].to_owned()
}

/// Returns every address that `text` may mean. Prose does not show where an address ends, so each likely end yields a
/// candidate. If `base` is given, relative links are resolved against it and included.
pub fn addresses_in<'a>(text: &'a str, base: Option<&'a Url>) -> impl Iterator<Item = Url> + 'a {
    words(text).filter(|word| word.len() <= MAX_ADDRESS_BYTES && word.contains(['/', '('])).flat_map(move |word| {
        // JSON and XML escape some characters of an address.
        let word = word.replace("\\/", "/").replace("\\u0026", "&").replace("&amp;", "&");
        let absolute = ["http://", "https://"].iter().filter_map(|scheme| word.find(scheme)).min();
        let link = word.rfind("](").map(|start| start + 2).or(word.starts_with('(').then_some(1));
        let relative = link.or(word.starts_with('/').then_some(0));
        let candidates = absolute.into_iter().chain(relative).flat_map(|start| candidate_addresses(&word[start..]));
        let urls = candidates.filter_map(|candidate| Url::options().base_url(base).parse(candidate).ok());
        urls.filter(|url| matches!(url.scheme(), "http" | "https")).collect::<Vec<_>>()
    })
}

/// Splits `text` at the characters that cannot be part of an address.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"<>`|".contains(c))
}

/// Returns the prefixes of `word` that could be the complete address at its start.
fn candidate_addresses(word: &str) -> impl Iterator<Item = &str> {
    let is_end = |c: char| ")]',\\".contains(c);
    let ends = word.match_indices(is_end).map(|(end, _)| end).take(MAX_ENDS);
    let ends = ends.chain(word.find(|c: char| !c.is_ascii())).chain([word.len()]);
    ends.flat_map(|end| [&word[..end], word[..end].trim_end_matches(CLOSING_PUNCTUATION)])
}

/// Returns whether the host has only valid characters. A candidate that includes the punctuation after a host does not.
fn has_valid_host(url: &Url) -> bool {
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    url.domain().is_none_or(is_plain)
}

/// Parses an address that has no scheme, such as `example.org`, `example.org/news` or `nas:8080`.
fn bare_address(word: &str) -> Option<Url> {
    let word = word.trim_matches(CLOSING_PUNCTUATION);
    let (authority, has_path) = word.split_once('/').map_or((word, false), |(authority, _)| (authority, true));
    let (name, port) = authority.split_once(':').map_or((authority, None), |(name, port)| (name, Some(port)));
    let run_end = name.rsplit_once('.').map(|(_, run_end)| run_end.to_ascii_lowercase());
    let is_host = match run_end {
        _ if word.contains('@') || port.is_some_and(|port| port.parse::<u16>().is_err()) => false,
        _ if name.parse::<std::net::Ipv4Addr>().is_ok() => true,
        Some(run_end) if run_end.len() < 2 || !run_end.chars().all(|c| c.is_ascii_alphabetic()) => false,
        Some(run_end) if FILE_EXTENSIONS.contains(&run_end.as_str()) => has_path || name.starts_with("www."),
        Some(run_end) if run_end.len() == 2 || COMMON_DOMAINS.contains(&run_end.as_str()) => true,
        Some(_) => has_path || name.starts_with("www."),
        None => port.is_some() && name.starts_with(|c: char| c.is_ascii_alphabetic()),
    };
    is_host.then(|| Url::parse(&format!("https://{word}")).ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_names_hosts_and_no_files_or_mail_addresses() {
        for (text, hosts) in [
            ("Read https://www.Example.org/a?b=1, please.", "example.org"),
            ("(see http://example.org:8080), or <https://example.net|this>", "example.net example.org:8080"),
            ("Brief me from news.example.org and example.net/feed.", "example.net news.example.org"),
            ("请看example.org的新闻", "example.org"),
            ("On nas:8080 and 192.0.2.7", "192.0.2.7 nas:8080"),
            ("Put it in MEMORY.md, e.g. at 07:30, run a.sh or notes/a.example, v1.2", ""),
            ("nginx.service failed, see compose.yml, report.xlsx and heise.de", "heise.de"),
            ("https://a_b.example/", "a_b.example"),
            ("Look at docs.rs/url", "docs.rs"),
            ("Ask bob@example.org", ""),
        ] {
            assert_eq!(Vec::from_iter(Sites::named_in(text).hosts).join(" "), hosts, "{text}");
        }
    }

    #[test]
    fn a_pages_links_are_found_however_they_are_written() {
        let base = Url::parse("https://example.org/news/").unwrap();
        for (text, address) in [
            ("More (/a?b=1)", "https://example.org/a?b=1"),
            ("More (item?id=7).", "https://example.org/news/item?id=7"),
            ("Tea (/wiki/Tea_(meal))", "https://example.org/wiki/Tea_(meal)"),
            ("[More](https://example.net/a#top), and", "https://example.net/a"),
            (r#"{"url":"https:\/\/example.net\/a?b=1\u0026c=2"}"#, "https://example.net/a?b=1&c=2"),
            ("<link>https://example.net/a?b=1&amp;c=2</link>", "https://example.net/a?b=1&c=2"),
            ("See https://example.net/é.", "https://example.net/%C3%A9"),
        ] {
            assert!(addresses_in(text, Some(&base)).any(|url| normalized(&url) == address), "{text}");
        }
    }
}
