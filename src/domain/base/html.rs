//! Extracts the text and links from an HTML page. The page is read as a flat list of tags, so deep nesting is harmless.

use std::mem;

use html5gum::{DefaultEmitter, Token, Tokenizer};

/// The elements whose content is dropped.
const SKIPPED_TAGS: [&[u8]; 4] = [b"script", b"style", b"noscript", b"iframe"];
/// The elements that do not start a new line.
const INLINE_TAGS: [&[u8]; 12] =
    [b"a", b"b", b"i", b"u", b"em", b"strong", b"span", b"code", b"small", b"sub", b"ins", b"abbr"];

/// Returns the page as plain text, with each link's address in brackets after the link's text. Markup that changes
/// the meaning is kept: `^` before a superscript, `~~` around what is struck out, and `|` between a table's cells.
pub fn to_text(html: &[u8]) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let (mut text, mut is_skipping, mut link) = (Vec::new(), false, None);
    let (mut is_preformatted, mut is_first_cell) = (false, true);
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        let is_start = matches!(token, Token::StartTag(_));
        let name = match token {
            Token::String(words) if !is_skipping => {
                text.extend(words.iter().map(|&byte| if byte == b'\n' && !is_preformatted { b' ' } else { byte }));
                continue;
            }
            Token::StartTag(mut tag) => {
                is_skipping = SKIPPED_TAGS.contains(&&tag.name[..]);
                is_preformatted |= tag.name[..] == *b"pre";
                link = if tag.name[..] == *b"a" { tag.attributes.remove(&b"href"[..]) } else { link };
                tag.name
            }
            Token::EndTag(tag) => {
                is_skipping = false;
                is_preformatted &= tag.name[..] != *b"pre";
                if let Some(link) = link.take_if(|_| tag.name[..] == *b"a").filter(|link| !link.starts_with(b"#")) {
                    text.extend([b" (", &link[..], b")"].concat());
                }
                tag.name
            }
            _ => continue,
        };
        match &name[..] {
            b"td" | b"th" if is_start && !mem::take(&mut is_first_cell) => text.extend(b" | "),
            b"sup" if is_start => text.push(b'^'),
            b"td" | b"th" | b"sup" => {}
            b"del" | b"s" | b"strike" => text.extend(b"~~"),
            name if !INLINE_TAGS.contains(&name) => {
                is_first_cell |= name == b"tr";
                text.push(b'\n');
            }
            _ => {}
        }
    }
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    // A table that only lays a page out leaves lines of nothing but separators.
    lines.filter(|line| line.contains(|c| c != '|' && c != ' ')).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_and_links_stay_and_scripts_go() {
        let page = "<title>T</title><style>p{}</style><p>One &amp;\n <b>t</b>wo<script>if (a<b) x('</p>')</script>\
                    <li><a href='/x'><i>Three</i></a><table><tr><td>4<td>5";
        assert_eq!(super::to_text(page.as_bytes()), "T\nOne & two\nThree (/x)\n4 | 5");
        assert_eq!(super::to_text(b"<pre><code>cd a\nmake</code></pre>b\nc"), "cd a\nmake\nb c");
        assert_eq!(super::to_text(("<a><div>".repeat(100_000) + "deep").as_bytes()), "deep");
    }

    #[test]
    fn numbers_prices_and_columns_keep_their_meaning() {
        for (page, text) in [
            ("10<sup>6</sup> cases of H<sub>2</sub>O", "10^6 cases of H2O"),
            ("Now <del>3.00</del> <ins>3.50</ins>", "Now ~~3.00~~ 3.50"),
            ("<tr><th></th><th>Mon</th><th>Tue</th><tr><td>Ferry<td><td>closed", "| Mon | Tue\nFerry | | closed"),
        ] {
            assert_eq!(super::to_text(page.as_bytes()), text);
        }
    }
}
