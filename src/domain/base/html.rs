//! Extracts the text and links from an HTML page. The page is read as a flat list of tags, so deep nesting is harmless.

use html5gum::{DefaultEmitter, Token, Tokenizer};

/// The elements whose content is dropped.
const SKIPPED_TAGS: [&[u8]; 4] = [b"script", b"style", b"noscript", b"iframe"];
/// The elements that do not start a new line.
const INLINE_TAGS: [&[u8]; 12] =
    [b"a", b"b", b"i", b"u", b"em", b"strong", b"span", b"code", b"small", b"sub", b"sup", b"abbr"];

/// Returns the page as plain text, with each link's address in brackets after the link's text.
pub fn to_text(html: &[u8]) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let (mut text, mut is_skipping, mut link) = (Vec::new(), false, None);
    let mut is_preformatted = false;
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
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
            b"td" | b"th" => text.push(b' '),
            name if !INLINE_TAGS.contains(&name) => text.push(b'\n'),
            _ => {}
        }
    }
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_and_links_stay_and_scripts_go() {
        let page = "<title>T</title><style>p{}</style><p>One &amp;\n <b>t</b>wo<script>if (a<b) x('</p>')</script>\
                    <li><a href='/x'><i>Three</i></a><table><tr><td>4<td>5";
        assert_eq!(super::to_text(page.as_bytes()), "T\nOne & two\nThree (/x)\n4 5");
        assert_eq!(super::to_text(b"<pre><code>cd a\nmake</code></pre>b\nc"), "cd a\nmake\nb c");
        assert_eq!(super::to_text(("<a><div>".repeat(100_000) + "deep").as_bytes()), "deep");
    }
}
