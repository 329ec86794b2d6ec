//! Renders Markdown as HTML. Anything in the text that looks like HTML is escaped, and so is the whole of a text that
//! is not Markdown.

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, html};

use super::tables::rewrite_tables;
use crate::domain::message::split::{MessageText, without_markers};

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Reverses `escape`.
pub fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Renders Markdown for Matrix and email, which accept all the usual tags.
pub fn html(markdown: &str) -> String {
    let mut rendered = String::new();
    html::push_html(&mut rendered, events(&escape_link_definitions(markdown), Options::ENABLE_TABLES));
    rendered
}

/// Renders a text in Telegram's subset of HTML. Telegram has no tags for paragraphs, headings, lists or tables, and
/// rejects a message that contains an unknown tag.
pub fn telegram_html(MessageText { text, is_markdown }: MessageText) -> String {
    let mut page = TelegramRenderer::default();
    if is_markdown {
        events(&escape_link_definitions(&rewrite_tables(text)), Options::empty()).for_each(|event| page.add(event));
    }
    if page.has_text { page.html.trim().to_owned() } else { escape(text) }
}

/// Escapes lines such as `[ERROR]: timeout`, which Markdown would read as a link definition and not display.
fn escape_link_definitions(markdown: &str) -> String {
    let is_code = |(event, range)| matches!(event, Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock)).then_some(range);
    let mut code = Parser::new(markdown).into_offset_iter().filter_map(is_code).peekable();
    let (mut escaped, mut start) = (String::new(), 0);
    for line in markdown.split_inclusive('\n') {
        let (markers, words) = line.split_at(line.len() - without_markers(line).len());
        let at = start + markers.len();
        while code.next_if(|range| range.end <= at).is_some() {}
        let defines = words.starts_with('[') && words.split_once(']').is_some_and(|(_, rest)| rest.starts_with(':'));
        let is_prose = code.peek().is_none_or(|range| !range.contains(&at));
        escaped.extend([markers, if defines && is_prose { "\\" } else { "" }, words]);
        start += line.len();
    }
    escaped
}

/// Parses Markdown into events that suit a chat. Every line break is kept. An image becomes a link, so that no reader's
/// client fetches it automatically.
fn events(markdown: &str, more: Options) -> impl Iterator<Item = Event<'_>> {
    // This stack holds the event that ends each open link: its end tag or, if it cannot be a link, its address as text.
    let mut link_ends = Vec::new();
    Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH | more).filter_map(move |event| match event {
        Event::SoftBreak => Some(Event::HardBreak),
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id }) => {
            let is_kept = link_ends.is_empty()
                && ["https://", "http://", "mailto:"].iter().any(|scheme| dest_url.starts_with(scheme));
            let shows_itself = matches!(link_type, LinkType::Autolink | LinkType::Email) || dest_url.is_empty();
            let as_text = (!shows_itself).then(|| Event::Text(format!(" ({dest_url})").into()));
            link_ends.push(if is_kept { Some(Event::End(TagEnd::Link)) } else { as_text });
            is_kept.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => link_ends.pop()?,
        event => Some(event),
    })
}

#[derive(Default)]
struct TelegramRenderer {
    html: String,
    has_text: bool,
    /// The next item number of each open list, or `None` for a bulleted list.
    lists: Vec<Option<u64>>,
    quotes: usize,
    /// The number of open inline tags. Telegram allows code inside a quote, but not inside any other markup.
    inline_depth: usize,
    is_after_marker: bool,
}

impl TelegramRenderer {
    fn add(&mut self, event: Event) {
        match event {
            Event::Text(text) => self.words(&text),
            Event::Code(code) if self.inline_depth > 0 => self.words(&code),
            Event::Code(code) => {
                self.html += "<code>";
                self.words(&code);
                self.html += "</code>";
            }
            Event::HardBreak => self.html.push('\n'),
            Event::Rule => {
                self.new_block();
                self.words("———");
            }
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag) {
        if matches!(
            tag,
            Tag::Paragraph | Tag::Heading { .. } | Tag::CodeBlock(_) | Tag::BlockQuote(_) | Tag::List(_) | Tag::Item
        ) {
            self.new_block();
        }
        match tag {
            Tag::Heading { .. } | Tag::Strong => self.open_inline("<b>"),
            Tag::Emphasis => self.open_inline("<i>"),
            Tag::Strikethrough => self.open_inline("<s>"),
            Tag::Link { dest_url, .. } => {
                self.open_inline(&format!("<a href=\"{}\">", escape(&dest_url).replace('"', "&quot;")))
            }
            Tag::CodeBlock(CodeBlockKind::Fenced(language))
                if !language.is_empty() && language.chars().all(char::is_alphanumeric) =>
            {
                self.html += &format!("<pre><code class=\"language-{language}\">");
            }
            Tag::CodeBlock(_) => self.html += "<pre><code>",
            Tag::BlockQuote(_) => {
                self.html += if self.quotes == 0 { "<blockquote>" } else { "" };
                (self.quotes, self.is_after_marker) = (self.quotes + 1, true);
            }
            Tag::List(first) => {
                self.lists.push(first);
                self.is_after_marker = true;
            }
            Tag::Item => {
                let number =
                    self.lists.last_mut().and_then(Option::as_mut).map(|next| std::mem::replace(next, *next + 1));
                self.html += &"  ".repeat(self.lists.len() - 1);
                self.words(&number.map_or_else(|| "• ".to_owned(), |number| format!("{number}. ")));
                self.is_after_marker = true;
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(_) | TagEnd::Strong => self.close_inline("</b>"),
            TagEnd::Emphasis => self.close_inline("</i>"),
            TagEnd::Strikethrough => self.close_inline("</s>"),
            TagEnd::Link => self.close_inline("</a>"),
            TagEnd::CodeBlock => {
                self.html.truncate(self.html.trim_end_matches('\n').len());
                self.html += "</code></pre>";
            }
            TagEnd::BlockQuote(_) => {
                self.quotes -= 1;
                self.html += if self.quotes == 0 { "</blockquote>" } else { "" };
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            _ => {}
        }
        self.is_after_marker = false;
    }

    fn new_block(&mut self) {
        if !std::mem::take(&mut self.is_after_marker) {
            self.html += if self.lists.is_empty() { "\n\n" } else { "\n" };
        }
    }

    fn open_inline(&mut self, tag: &str) {
        self.inline_depth += 1;
        self.html += tag;
    }

    fn close_inline(&mut self, tag: &str) {
        self.inline_depth -= 1;
        self.html += tag;
    }

    fn words(&mut self, words: &str) {
        self.html += &escape(words);
        (self.has_text, self.is_after_marker) = (self.has_text || !words.trim().is_empty(), false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn telegram_gets_only_the_tags_and_the_nesting_that_it_takes() {
        for (markdown, expected) in [
            ("# Title\nOne *two*\n~~three~~", "<b>Title</b>\n\nOne <i>two</i>\n<s>three</s>"),
            ("List:\n\n3. a\n3. b\n   - c\n\nEnd", "List:\n\n3. a\n4. b\n  • c\n\nEnd"),
            ("```sh\na <b && c\n```", "<pre><code class=\"language-sh\">a &lt;b &amp;&amp; c</code></pre>"),
            ("> one\n>> two", "<blockquote>one\n\ntwo</blockquote>"),
            ("**a `b`** `c`", "<b>a b</b> <code>c</code>"),
            (
                "<b>raw</b> [a](https://x.example/?a&b) [c](javascript:d)",
                "&lt;b&gt;raw&lt;/b&gt; <a href=\"https://x.example/?a&amp;b\">a</a> c (javascript:d)",
            ),
            (
                "A\n\n[ERROR]: one\n\n- [ERROR]: two\n```\n[a]: b\n```",
                "A\n\n[ERROR]: one\n\n• [ERROR]: two\n\n<pre><code>[a]: b</code></pre>",
            ),
            ("#", "#"),
        ] {
            assert_eq!(telegram_html(MessageText { text: markdown, is_markdown: true }), expected);
        }
        assert_eq!(telegram_html(MessageText { text: "rm *.a *.b <c>", is_markdown: false }), "rm *.a *.b &lt;c&gt;");
    }

    #[test]
    fn html_in_the_text_stays_text_and_an_image_is_only_a_link() {
        let rendered = html("<script>x</script>\n\n![seen](https://x.example/pixel)");
        assert!(
            rendered.contains("&lt;script&gt;") && rendered.contains("<a href") && !rendered.contains("<img"),
            "{rendered}"
        );
    }
}
