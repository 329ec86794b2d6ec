//! Reads a service's JSON. Anyone in a chat writes a part of it, and one such part must not make the whole batch
//! unreadable: the listener would ask for that batch again for ever.

use serde_json::Value;

/// `serde_json` stops at 128 levels, and no field that Tend reads lies nearly this deep.
const MAX_DEPTH: usize = 64;

/// Null unless it is JSON.
pub fn read(text: &str) -> Value {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&within_limits(text))).unwrap_or_default()
}

/// Replaces what is valid JSON and yet too much for `serde_json`: values that lie too deep, and half of an emoji.
fn within_limits(text: &str) -> String {
    let (mut kept, mut rest, mut depth, mut is_in_a_string) = (String::new(), text, 0_usize, false);
    while let Some(first) = rest.chars().next() {
        let (length, replacement) = match (first, is_in_a_string) {
            ('\\', true) => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
                (Some(0xD800..0xE000), _) => (6, Some("\u{fffd}")),
                _ => (rest.ceil_char_boundary(2), None),
            },
            _ => (first.len_utf8(), None),
        };
        is_in_a_string ^= first == '"';
        depth += usize::from(!is_in_a_string && matches!(first, '[' | '{'));
        let closes = !is_in_a_string && matches!(first, ']' | '}');
        if depth <= MAX_DEPTH {
            kept += replacement.unwrap_or(&rest[..length]);
        } else if closes && depth == MAX_DEPTH + 1 {
            kept += "null";
        }
        depth = depth.saturating_sub(usize::from(closes));
        rest = &rest[length..];
    }
    kept
}

/// The UTF-16 unit that an escape at the start of `text` stands for.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_message_leaves_the_rest_of_its_batch_readable() {
        let deep = format!("{}\"]\"{}", "[".repeat(500), "]".repeat(500));
        let batch = read(&format!(r#"[{{"a": {deep}}}, "cut \ud83d", "\ud83d\ude42 \\ud83d \"[", 7]"#));
        assert_eq!(batch.as_array().unwrap()[1..], ["cut \u{fffd}".into(), "🙂 \\ud83d \"[".into(), Value::from(7)]);
        assert_eq!(read("<html>\"\\"), Value::Null);
    }
}
