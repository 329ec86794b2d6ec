//! Parses a service's JSON leniently. Anyone in a chat controls part of that JSON, and one odd message must not make
//! the whole batch unreadable, because the listener would then request the same batch for ever.

use serde_json::Value;

/// Values that are nested deeper than this become null. `serde_json` fails at 128 levels, and no field that Tend reads
/// is nearly this deep.
const MAX_DEPTH: usize = 64;

/// Parses `text`, and returns null if it is not JSON.
pub fn parse_lenient(text: &str) -> Value {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&sanitize(text))).unwrap_or_default()
}

/// Replaces the parts of valid JSON that `serde_json` rejects: values that are nested too deeply, and unpaired UTF-16
/// surrogates, such as half of an emoji.
fn sanitize(text: &str) -> String {
    let (mut kept, mut rest, mut depth, mut is_in_string) = (String::new(), text, 0_usize, false);
    while let Some(first) = rest.chars().next() {
        let (length, replacement) = match (first, is_in_string) {
            ('\\', true) => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
                (Some(0xD800..0xE000), _) => (6, Some("\u{fffd}")),
                _ => (rest.ceil_char_boundary(2), None),
            },
            _ => (first.len_utf8(), None),
        };
        is_in_string ^= first == '"';
        depth += usize::from(!is_in_string && matches!(first, '[' | '{'));
        let closes = !is_in_string && matches!(first, ']' | '}');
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

/// Returns the UTF-16 code unit of a `\uXXXX` escape at the start of `text`.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_message_leaves_the_rest_of_its_batch_readable() {
        let deep = format!("{}\"]\"{}", "[".repeat(500), "]".repeat(500));
        let batch = parse_lenient(&format!(r#"[{{"a": {deep}}}, "cut \ud83d", "\ud83d\ude42 \\ud83d \"[", 7]"#));
        assert_eq!(batch.as_array().unwrap()[1..], ["cut \u{fffd}".into(), "🙂 \\ud83d \"[".into(), Value::from(7)]);
        assert_eq!(parse_lenient("<html>\"\\"), Value::Null);
    }
}
