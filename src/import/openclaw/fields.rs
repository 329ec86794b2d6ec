//! An object whose fields are taken out as they are read, so that what is left is exactly what was dropped.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{calendar::Span, domain::text::start_of};

const LONGEST_SHOWN_CHARS: usize = 80;

pub struct Fields {
    /// With its closing dot.
    path: String,
    left: Map<String, Value>,
}

impl Fields {
    pub fn of(path: &str, value: Option<Value>) -> Result<Self, String> {
        match value.unwrap_or(Value::Object(Map::new())) {
            Value::Object(left) => {
                Ok(Self { path: if path.is_empty() { String::new() } else { format!("{path}.") }, left })
            }
            _ => Err(format!("{} is not an object", if path.is_empty() { "it" } else { path })),
        }
    }

    pub fn inner(&mut self, name: &str) -> Result<Self, String> {
        Self::of(&format!("{}{name}", self.path), self.take(name)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        let value = self.left.shift_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| format!("{}{name}: {error}", self.path))
    }

    /// One that is not blank, under the first of its spellings that it has.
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

    /// In lower case, and without dashes.
    pub fn word(&mut self, name: &str) -> Result<Option<String>, String> {
        Ok(self.text(&[name])?.map(|word| as_a_word(&word)))
    }

    /// The one of `choices` that the field names, in any spelling. What another value means is not guessed.
    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let Some(text) = self.text(&[name])? else { return Ok(None) };
        let chosen = choices.iter().find(|choice| as_a_word(choice) == as_a_word(&text));
        chosen.map(|choice| Some(*choice)).ok_or_else(|| self.unknown_value(name, &text, choices))
    }

    pub fn unknown_value(&self, name: &str, value: &str, choices: &[&str]) -> String {
        let (value, choices) = (start_of(value, LONGEST_SHOWN_CHARS), choices.join(", "));
        format!(
            "{}{name} is {value:?}, which Tend does not know; make it one of {choices}, and import again",
            self.path
        )
    }

    /// A number of milliseconds times `unit`, with quotes or without.
    pub fn span(&mut self, name: &str, unit: f64) -> Result<Option<Span>, String> {
        let read = |text: String| {
            let millis =
                text.trim().parse::<f64>().ok().map(|count| count * unit).filter(|millis| (0.0..1e14).contains(millis));
            millis
                .map(|millis| Span::from_millis(millis as i64))
                .ok_or_else(|| format!("{name} is {text}, which is no usable number"))
        };
        self.text(&[name])?.map(read).transpose()
    }

    pub fn forget(&mut self, is_idle: impl Fn(&str, &Value) -> bool) {
        self.left.retain(|name, value| !is_idle(name, value));
    }

    pub fn dropped(self) -> impl Iterator<Item = String> {
        let set = self.left.into_iter().filter(|(_, value)| !value.is_null());
        set.map(move |(name, value)| match value.to_string() {
            // An address, or what lies deeper, may hold a token.
            shown if value.is_object() || shown.contains("://") => format!("dropped: {}{name}", self.path),
            shown => format!("dropped: {}{name} = {}", self.path, start_of(&shown, LONGEST_SHOWN_CHARS)),
        })
    }
}

fn as_a_word(text: &str) -> String {
    text.trim().to_lowercase().replace(['-', '_'], "")
}
