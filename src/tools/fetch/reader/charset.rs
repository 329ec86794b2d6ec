//! Decodes a document by the charset that it declares.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use regex::Regex;

/// How far into a document its declaration is looked for. HTML asks for it within 1,024 bytes, but browsers also accept
/// one that comes after a long script.
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// As in a browser, a byte order mark comes first, then the header, and then the document's own declaration.
pub fn decode<'a>(body: &'a [u8], content_type: &str) -> Cow<'a, str> {
    let named_after = |prefix: &str, text: &str| {
        let pattern = Regex::new(&format!(r#"(?i){prefix}\s*=\s*["']?([\w:.-]+)"#)).expect("a constant pattern");
        Encoding::for_label_no_replacement(pattern.captures(text)?[1].as_bytes())
    };
    let in_document = || {
        let head = String::from_utf8_lossy(&body[..body.len().min(MAX_HEAD_BYTES)]);
        let in_meta = || named_after(r"<meta\s[^>]*?charset", &head).filter(|_| content_type.contains("html"));
        // A declaration that could be read as ASCII is wrong if it says UTF-16, and this turns that into UTF-8.
        named_after(r"^\s*<\?xml\s[^>]*?encoding", &head).or_else(in_meta).map(Encoding::output_encoding)
    };
    named_after("charset", content_type).or_else(in_document).unwrap_or(UTF_8).decode(body).0
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mark_outranks_the_header_and_the_header_the_document() {
        for (content_type, body, ending) in [
            ("text/plain", "é".as_bytes(), "é"),
            ("text/plain; charset=\"iso-8859-1\"", b"\xe9\x80", "é€"),
            ("text/plain; charset=iso-8859-1", b"\xff\xfe\xe9\x00", "é"),
            ("text/plain", b"<meta charset=koi8-r>\xc3\xa9", "é"),
            ("text/html; charset=utf-8", b"<meta charset=koi8-r>\xc3\xa9", "é"),
            ("text/html; charset=none", b"<META CHARSET='Shift_JIS'>\x93\xfa\x96\x7b", "日本"),
            ("text/html", b"<meta http-equiv=content-type content='text/html; charset=windows-1251'>\xe4\xe0", "да"),
            ("text/html", b"<script charset=gbk></script><meta charset=utf-16>\xc3\xa9", "é"),
            ("application/xml", b"<?xml version='1.0' encoding='ISO-8859-2'?>\xb3", "ł"),
        ] {
            let text = super::decode(body, content_type);
            assert!(text.ends_with(ending), "{content_type}: {text}");
        }
    }
}
