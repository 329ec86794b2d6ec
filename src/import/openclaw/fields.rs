//! Reads a JSON object by removing each field that is used, so that the remaining fields can be reported as dropped.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{calendar::TimeDelta, domain::base::text::start_of};

const MAX_SHOWN_CHARS: usize = 80;

/// The fields of a JSON object that have not been read yet.
pub struct Fields {
    /// The object's path for messages, with a trailing dot. It is empty for the top-level object.
    path: String,
    remaining: Map<String, Value>,
}

impl Fields {
    pub fn of(path: &str, value: Option<Value>) -> Result<Self, String> {
        match value.unwrap_or(Value::Object(Map::new())) {
            Value::Object(remaining) => {
                Ok(Self { path: if path.is_empty() { String::new() } else { format!("{path}.") }, remaining })
            }
            _ => Err(format!("{} is not an object", if path.is_empty() { "it" } else { path })),
        }
    }

    /// Takes the nested object `name`. A missing one is treated as empty.
    pub fn nested(&mut self, name: &str) -> Result<Self, String> {
        Self::of(&format!("{}{name}", self.path), self.take(name)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.remaining.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        let value = self.remaining.shift_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| format!("{}{name}: {error}", self.path))
    }

    /// Takes all of `names`, which are alternative spellings of one field, and returns the first value that is not
    /// blank.
    pub fn text(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        let mut found = None;
        for name in names {
            let text = match self.take(name)? {
                None => continue,
                Some(Value::String(text)) => text,
                Some(Value::Array(_) | Value::Object(_)) => return Err(format!("{}{name} is not text", self.path)),
                Some(scalar) => scalar.to_string(),
            };
            found = found.or(Some(text).filter(|text| !text.trim().is_empty()));
        }
        Ok(found)
    }

    /// Takes a field and returns it in lower case, without dashes or underscores.
    pub fn keyword(&mut self, name: &str) -> Result<Option<String>, String> {
        Ok(self.text(&[name])?.map(|word| normalize_keyword(&word)))
    }

    /// Takes a field and returns the entry of `choices` that it matches, ignoring case, dashes and underscores. Any
    /// other value is an error, because its meaning should not be guessed.
    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let Some(text) = self.text(&[name])? else { return Ok(None) };
        let chosen = choices.iter().find(|choice| normalize_keyword(choice) == normalize_keyword(&text));
        chosen.map(|choice| Some(*choice)).ok_or_else(|| self.unknown_value(name, &text, choices))
    }

    pub fn unknown_value(&self, name: &str, value: &str, choices: &[&str]) -> String {
        let (value, choices) = (start_of(value, MAX_SHOWN_CHARS), choices.join(", "));
        format!(
            "{}{name} is {value:?}, which Tend does not know; make it one of {choices}, and import again",
            self.path
        )
    }

    /// Takes a number, quoted or not, as a duration. `unit` is the length of the field's unit in milliseconds.
    pub fn span(&mut self, name: &str, unit: f64) -> Result<Option<TimeDelta>, String> {
        let read = |text: String| {
            let millis =
                text.trim().parse::<f64>().ok().map(|count| count * unit).filter(|millis| (0.0..1e14).contains(millis));
            millis
                .map(|millis| TimeDelta::from_millis(millis as i64))
                .ok_or_else(|| format!("{name} is {text}, which is no usable number"))
        };
        self.text(&[name])?.map(read).transpose()
    }

    /// Removes the matching fields, so that they are not reported as dropped.
    pub fn ignore(&mut self, is_ignored: impl Fn(&str, &Value) -> bool) {
        self.remaining.retain(|name, value| !is_ignored(name, value));
    }

    /// Returns a note for each field that was not read.
    pub fn dropped(self) -> impl Iterator<Item = String> {
        let set = self.remaining.into_iter().filter(|(_, value)| !value.is_null());
        set.map(move |(name, value)| match value.to_string() {
            // A URL or a nested object may contain a token, so its value is not shown.
            shown if value.is_object() || shown.contains("://") => format!("dropped: {}{name}", self.path),
            shown => format!("dropped: {}{name} = {}", self.path, start_of(&shown, MAX_SHOWN_CHARS)),
        })
    }
}

fn normalize_keyword(text: &str) -> String {
    text.trim().to_lowercase().replace(['-', '_'], "")
}
