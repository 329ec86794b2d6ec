//! Formats tables of the config as TOML.

use serde_json::Value;

/// Returns a `[path]` header and one line for each of `keys` that is not null. Nested tables are written inline, as
/// people write them.
pub fn table(path: &[&str], keys: &Value) -> String {
    let path: Vec<_> = path.iter().copied().map(key).collect();
    let line = |(name, value): (&String, _)| Some(format!("{} = {}\n", key(name), toml::Value::try_from(value).ok()?));
    let header = if path.is_empty() { String::new() } else { format!("[{}]\n", path.join(".")) };
    format!("{header}{}", keys.as_object().into_iter().flatten().filter_map(line).collect::<String>())
}

fn key(name: &str) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if is_bare { name.to_owned() } else { toml::Value::from(name).to_string() }
}
