//! Parses JSON from a provider or a model, after checking that its depth and size are within limits.

use serde_json::Value;

/// Limits nesting. Storing a step adds a few more levels, and `serde_json` cannot read back more than 128.
const MAX_DEPTH: usize = 64;
/// Limits memory, since a parsed value can take about fifty times as much as its text.
const MAX_VALUES: usize = 100_000;
/// `serde_json` parses the text under such a key as JSON again, which would get around both limits.
const RESERVED_KEYS: &str = "$serde_json::private";

pub fn parse(text: &str) -> Result<Value, String> {
    let (mut depth, mut values) = (0_usize, 0);
    let (mut is_in_string, mut is_escaped) = (false, false);
    let mut last_string = None;
    for (place, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' if is_in_string => is_in_string = false,
            b'"' => (is_in_string, last_string) = (true, Some(place)),
            _ if is_in_string => {}
            b':' => {
                let key = last_string.take().and_then(|start| serde_json::from_str::<String>(&text[start..place]).ok());
                if key.is_some_and(|key| key.starts_with(RESERVED_KEYS)) {
                    return Err("it has a key that is reserved".to_owned());
                }
            }
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("it nests over {MAX_DEPTH} levels deep"));
        } else if values > MAX_VALUES {
            return Err(format!("it holds over {MAX_VALUES} values"));
        }
    }
    serde_json::from_str(text).map_err(|error| error.to_string())
}

/// Parses a tool call's arguments. Anything that is not an object is kept as text, and the tool's result then asks the
/// model to try again.
pub fn parse_arguments(text: &str) -> Value {
    match parse(text) {
        _ if matches!(text.trim(), "" | "null") => Value::Object(Default::default()),
        Ok(arguments @ Value::Object(_)) => arguments,
        _ => text.into(),
    }
}

/// Returns roughly how many bytes of memory `value` takes.
pub fn size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::Object(fields) => fields.iter().map(|(key, field)| key.len() + size(field)).sum(),
            _ => 0,
        }
}

/// Returns every string in `value` at any depth, including the keys of objects.
pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| [vec![key.as_str()], strings(value)]).flatten().collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_object_within_the_limits_becomes_arguments() {
        let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
        let brackets_in_string = json!({"a": "\"[,".repeat(200_000)}).to_string();
        for (text, is_object) in [
            (String::new(), true),
            (nested(64), true),
            (brackets_in_string, true),
            (nested(65), false),
            (r#"{"a": {"\u0024serde_json::private::RawValue" : "[[1]]"}}"#.to_owned(), false),
            (json!({"a": vec![0; 200_000]}).to_string(), false),
            ("{\"a\":".to_owned(), false),
            ("[1]".to_owned(), false),
        ] {
            assert_eq!(parse_arguments(&text).is_object(), is_object, "{text:.40}");
        }
    }
}
