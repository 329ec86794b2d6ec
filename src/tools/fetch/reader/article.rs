//! Turns an HTML page into text, and leaves out what surrounds an article.
//!
//! Readability finds an article in any page. On a front page or a status page, it would pick the longest paragraphs and
//! drop the headlines or the statuses. So its choice is compared with the page before it is used.

use std::collections::HashSet;

use dom_query::{Document, Matcher, NodeRef};
use dom_smoothie::{Article, Readability};
use url::Url;

use super::Text;
use crate::domain::base::html;

const NAVIGATION: &str = "nav, [role=navigation]";
const NOT_CONTENT: &str = "nav, [role=navigation], footer, [role=contentinfo], head, script, style, noscript, svg";
/// A link with a shorter text is taken for an entry of a menu, and one with a longer text for a headline.
const MIN_HEADLINE_BYTES: usize = 24;
/// A page with this many `article` elements is a list of them, unless its metadata says otherwise.
const MIN_LISTED_ARTICLES: usize = 3;
/// A larger page is read as it streams by, because its trees would not fit in the reader's memory.
const MAX_ARTICLE_BYTES: usize = 3 * 1024 * 1024;

pub fn to_text(source: &str, url: &str) -> Text {
    if source.len() > MAX_ARTICLE_BYTES {
        return whole(source);
    }
    let page = Document::from(source);
    let Ok(mut readability) = Readability::new(source, Some(url), None) else { return whole(source) };
    let articles = page.select("article").length();
    let has_metadata =
        page.select("meta[property='og:type'][content=article]").exists() || readability.parse_json_ld().is_some();
    let says_it_is_an_article = has_metadata || articles == 1 && page.select("article h1").exists();
    let has_prose = readability.is_probably_readable();
    if !says_it_is_an_article && (articles >= MIN_LISTED_ARTICLES || !has_prose) {
        return whole(source);
    }
    // Comments and teasers can be most of an article's page. Some sites give their front page an article's metadata.
    let is_front_page = Url::parse(url).is_ok_and(|url| url.path() == "/" && url.query().is_none());
    let max_lost_share = match says_it_is_an_article {
        true if has_metadata && has_prose && !is_front_page => 0.9,
        true => 0.5,
        false => 0.0,
    };
    let text = match readability.parse() {
        Ok(article) if lost_share(&page, &article) <= max_lost_share => {
            let Article { title, byline, published_time, content, .. } = article;
            let lines = [Some(title), byline, published_time, Some(html::to_text(content.as_bytes()))];
            Vec::from_iter(lines.into_iter().flatten().filter(|line| !line.is_empty())).join("\n")
        }
        _ if page.select(NAVIGATION).exists() => {
            page.select(NAVIGATION).remove();
            html::to_text(page.html().as_bytes())
        }
        _ => return whole(source),
    };
    Text { text, notes: vec!["the page's main text; `whole` gives the rest too".to_owned()] }
}

fn whole(source: &str) -> Text {
    html::to_text(source.as_bytes()).into()
}

/// Returns the share of the page's content that is missing from `article`.
fn lost_share(page: &Document, article: &Article) -> f64 {
    let kept: HashSet<_> = content_of(&Document::from(&*article.content)).into_iter().collect();
    let is_kept = |text: &String| kept.contains(text) || article.title.contains(text.as_str());
    let content = content_of(page);
    let lost: usize = content.iter().filter(|text| !is_kept(text)).map(String::len).sum();
    lost as f64 / content.iter().map(String::len).sum::<usize>().max(1) as f64
}

/// Returns the pieces of text that are not part of a menu, a footer or a script.
fn content_of(document: &Document) -> Vec<String> {
    let not_content = Matcher::new(NOT_CONTENT).expect("a constant selector");
    let is_menu_entry = |node: &NodeRef| node.has_name("a") && node.text().trim().len() < MIN_HEADLINE_BYTES;
    let (mut pieces, mut unvisited) = (Vec::new(), vec![document.root()]);
    while let Some(node) = unvisited.pop() {
        if node.is_text() {
            pieces.push(node.text().trim().to_owned());
        } else if !node.is_match(&not_content) && !is_menu_entry(&node) {
            unvisited.extend(node.children());
        }
    }
    // This drops the separators between the entries of a menu.
    pieces.retain(|text| text.contains(char::is_alphanumeric));
    pieces
}

#[cfg(test)]
mod tests {
    const NAV: &str = "<nav><a href='/sport'>Sport</a></nav>";

    fn check(page: &str, kept: &[&str], dropped: &[&str]) {
        let text = super::to_text(page, "https://example.org/news/").text;
        assert!(kept.iter().all(|piece| text.contains(piece)), "{text}");
        assert!(!dropped.iter().any(|piece| text.contains(piece)), "{text}");
    }

    fn prose() -> String {
        let paragraph =
            |n| format!("<p>{}End {n}.</p>", "The river rose again, and the ferry stayed in port. ".repeat(6));
        (1..=4).map(paragraph).collect()
    }

    #[test]
    fn an_article_loses_what_surrounds_it() {
        let story = format!("<h1>Flood</h1>{}<p>See the <a href='map'>map</a> for the closed roads.</p>", prose());
        let kept = ["Flood", "End 1.", "End 4.", "map (https://example.org/news/map)"];
        let around = "<div class=sidebar><p>Subscribe today</p></div><footer>Imprint</footer>";
        check(
            &format!("<title>Flood</title>{NAV}<article>{story}</article>{around}"),
            &kept,
            &["Sport", "Subscribe", "Imprint"],
        );
        let menu = "<div id=menu><a href='/'>Home</a> | <a href='/sport'>Sport</a></div>";
        check(&format!("<title>Flood</title>{menu}<div>{story}</div>"), &kept, &["Sport"]);
    }

    #[test]
    fn an_article_with_metadata_loses_even_long_comments() {
        let comments = "<li class=comment><p>I was there, and it was worse than this says.</p>".repeat(60);
        let page =
            format!("<meta property=og:type content=article><div>{}</div><ol id=comments>{comments}</ol>", prose());
        check(&page, &["End 1.", "End 4."], &["I was there"]);
    }

    #[test]
    fn a_front_page_keeps_its_headlines_and_links() {
        let headlines: String =
            (1..=30).map(|n| format!("<li><a href='/{n}'>The council meets about bridge {n}</a>")).collect();
        let kept = ["bridge 1 (/1)", "bridge 30 (/30)"];
        check(&format!("{NAV}<ul>{headlines}</ul>"), &[&kept[..], &["Sport (/sport)"]].concat(), &[]);
        check(&format!("{NAV}<div>{}</div><aside><ul>{headlines}</ul></aside>", prose()), &kept, &[]);
    }

    #[test]
    fn a_huge_page_is_given_whole() {
        let script = format!("<script>{}</script>", " ".repeat(super::MAX_ARTICLE_BYTES));
        check(&format!("{NAV}<article><h1>Flood</h1>{}</article>{script}", prose()), &["Sport", "End 4."], &[]);
    }

    #[test]
    fn a_status_page_keeps_its_statuses_beside_a_long_report() {
        let statuses = "<div class=sidebar><span>Database</span> <span>Down</span></div>";
        check(&format!("<h1>Status</h1>{statuses}<article>{}</article>", prose()), &["Database Down", "End 4."], &[]);
    }
}
