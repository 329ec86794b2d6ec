//! Turns an RSS, Atom or JSON feed into a list of its items.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use feed_rs::{
    model::{self, Entry},
    parser::Builder,
};

use super::Text;
use crate::domain::base::html;

/// Limits an item's text, so that a feed of whole articles still shows dozens of items in one result.
const MAX_ITEM_BYTES: usize = 1000;

/// Returns `None` unless `source` is a feed with items.
pub fn to_text(source: &str, url: &str) -> Option<Text> {
    let source = Some(source.trim_start()).filter(|source| source.starts_with(['<', '{']))?;
    // The text is UTF-8 by now, and the parser would decode it again by the charset in its declaration.
    let source = source.strip_prefix("<?xml").and_then(|rest| rest.split_once("?>")).map_or(source, |(_, rest)| rest);
    let dates = WrittenDates::default();
    let feed =
        Builder::new().base_uri(Some(url)).timestamp_parser(dates.keeper()).build().parse(source.as_bytes()).ok()?;
    let title = feed.title.as_ref().map(plain).unwrap_or_default();
    let mut text = format!("{title}\nItems: {}", feed.entries.len());
    for entry in &feed.entries {
        let mut body = body_of(entry);
        if body.len() > MAX_ITEM_BYTES {
            // Half of a link or of a secret would not be recognised, so the cut is between two words if there are any.
            let start = &body[..body.floor_char_boundary(MAX_ITEM_BYTES)];
            body = format!("{} …", start.rsplit_once(char::is_whitespace).map_or(start, |(words, _)| words));
        }
        let mut times: Vec<_> = entry.published.iter().chain(&entry.updated).map(|key| dates.text_of(key)).collect();
        times.dedup();
        let recording = entry.media.iter().flat_map(|media| &media.content).find_map(|file| file.url.clone());
        let (title, time) = (entry.title.as_ref().map(plain), Some(times.join(", updated ")));
        let lines = [title, link_of(entry), recording.map(String::from), time, Some(body)];
        text += "\n";
        text.extend(lines.into_iter().flatten().filter(|line| !line.is_empty()).map(|line| format!("\n{line}")));
    }
    let note = "a summary of each item; `whole` gives the feed's source".to_owned();
    (!feed.entries.is_empty()).then(|| Text { text, notes: vec![note] })
}

/// Keeps a feed's dates as they are written. The parser drops those that it cannot read, such as any in `CET`, whereas
/// a model reads them all. So each date is "parsed" to its index in this list.
#[derive(Default)]
struct WrittenDates(Arc<Mutex<Vec<String>>>);

impl WrittenDates {
    fn keeper(&self) -> impl Fn(&str) -> Option<DateTime<Utc>> + use<> {
        let dates = self.0.clone();
        move |text| {
            let mut dates = dates.lock().ok()?;
            dates.push(text.trim().to_owned());
            DateTime::from_timestamp(dates.len() as i64 - 1, 0)
        }
    }

    fn text_of(&self, key: &DateTime<Utc>) -> String {
        self.0.lock().ok().and_then(|dates| dates.get(key.timestamp() as usize).cloned()).unwrap_or_default()
    }
}

/// Returns the item's own page. An RSS item may give that as its id.
fn link_of(entry: &Entry) -> Option<String> {
    let mut links = entry.links.iter().filter(|link| link.target.is_none());
    let page = links.find(|link| link.rel.as_deref().is_none_or(|relation| relation == "alternate"));
    let id = || Some(entry.id.clone()).filter(|id| id.starts_with("http"));
    page.map(|link| link.href.clone()).or_else(id)
}

fn body_of(entry: &Entry) -> String {
    let content = entry.content.iter().filter_map(|it| Some(as_plain(it.body.as_ref()?, it.content_type.as_str())));
    let of_media = entry.media.iter().filter_map(|media| media.description.as_ref()).map(plain);
    entry.summary.iter().map(plain).chain(content).chain(of_media).find(|text| !text.is_empty()).unwrap_or_default()
}

fn plain(text: &model::Text) -> String {
    as_plain(&text.content, text.content_type.as_str())
}

fn as_plain(text: &str, media_type: &str) -> String {
    if media_type.contains("html") { html::to_text(text.as_bytes()) } else { text.trim().to_owned() }
}

#[cfg(test)]
mod tests {
    fn read(source: &str) -> Option<String> {
        super::to_text(source, "https://example.org/feed").map(|read| read.text)
    }

    #[test]
    fn each_format_gives_the_same_items() {
        for source in [
            "\n<?xml version='1.0' encoding='ISO-8859-1'?><rss version='2.0'><channel><title>News</title><item>\
             <title>Café</title><comments>https://example.org/talk</comments>\
             <link>https://example.org/a?b=1&amp;c=2</link>\
             <pubDate>2027-03-02 08:00 CET</pubDate>\
             <description><![CDATA[<p>It <b>opens</b>.]]></description>\
             </item></channel></rss>",
            "<feed xmlns='http://www.w3.org/2005/Atom'><title>News</title><entry><title>Café</title>\
             <link rel='edit' href='/edit'/><link href='/a?b=1&amp;c=2'/><updated>2027-03-02 08:00 CET</updated>\
             <content type='html'>&lt;p>It opens.</content></entry></feed>",
            r#"{"version": "https://jsonfeed.org/version/1.1", "title": "News", "items": [{"id": "1", "title": "Café",
                "url": "https://example.org/a?b=1&c=2", "date_published": "2027-03-02 08:00 CET",
                "content_text": "It opens."}]}"#,
        ] {
            let items = "News\nItems: 1\n\nCafé\nhttps://example.org/a?b=1&c=2\n2027-03-02 08:00 CET\nIt opens.";
            assert_eq!(read(source).as_deref(), Some(items));
        }
    }

    #[test]
    fn an_item_keeps_its_recording_and_the_time_of_its_update() {
        let episode = "<rss version='2.0'><channel><item><link>https://example.org/1</link>\
                       <enclosure url='https://example.org/1.mp3' type='audio/mpeg'/></item></channel></rss>";
        assert!(read(episode).unwrap().ends_with("https://example.org/1\nhttps://example.org/1.mp3"));
        let entry = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><updated>2027</updated>\
                     <published>2020</published></entry></feed>";
        assert!(read(entry).unwrap().ends_with("2020, updated 2027"));
    }

    #[test]
    fn other_documents_are_no_feeds() {
        for source in
            [r#"{"version": "1", "title": "A", "items": [{"id": "1"}]}"#, "<feed><price>3</price></feed>", "<html>", ""]
        {
            assert_eq!(read(source), None, "{source}");
        }
    }
}
