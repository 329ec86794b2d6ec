//! Removes the config's secrets from anything that is about to be stored or shown.

use std::sync::{Arc, Mutex, PoisonError};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

use super::problem::BadKey;

pub const REDACTION_MARK: &str = "[secret]";
/// Shorter secrets are not redacted. A value such as a local server's key "none" would match ordinary text.
const MIN_SECRET_BYTES: usize = 8;
/// A stream holds back about this many times the longest secret at most, because secrets that overlap each other could
/// otherwise make it hold an endless text.
const MAX_HELD_SECRETS: usize = 16;

/// A set of known secrets, which it replaces with `[secret]`.
#[derive(Clone, Debug, Default)]
pub struct Redactor(Arc<Vec<SecretString>>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_BYTES {
            return;
        }
        // Text often holds JSON, in which a quote or a backslash of the secret is escaped.
        let in_json = Value::from(secret).to_string();
        self.insert(secret);
        self.insert(&in_json[1..in_json.len() - 1]);
    }

    pub fn extend(&mut self, other: &Self) {
        other.secrets().for_each(|secret| self.insert(secret));
    }

    fn insert(&mut self, secret: &str) {
        if !self.secrets().any(|known| known == secret) {
            // One secret may contain another, so the longest are replaced first.
            let place = self.0.partition_point(|known| known.expose_secret().len() >= secret.len());
            Arc::make_mut(&mut self.0).insert(place, secret.into());
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(ExposeSecret::expose_secret)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn redact_text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), REDACTION_MARK))
    }

    /// Returns whether `old` contains a secret that `new` does not.
    pub fn would_lose_secret(&self, old: &str, new: &str) -> bool {
        self.secrets().any(|secret| old.contains(secret) && !new.contains(secret))
    }

    /// Rejects an edit that would store `[secret]` in place of a real secret. That happens when `new` was made by
    /// editing the redacted form of `old`.
    pub fn check_edit(&self, key: &str, old: &Value, new: &Value) -> Result<(), BadKey> {
        if new.to_string().contains(REDACTION_MARK) && self.redact_json(old.clone()) != *old {
            return BadKey::refuse(
                key,
                format!("{REDACTION_MARK} in `{key}` stands for a secret, which would be lost; write it out"),
            );
        }
        Ok(())
    }

    /// Returns whether any string in `data` contains a secret. Data that cannot be serialised is assumed to contain
    /// one.
    pub fn would_change(&self, data: &impl Serialize) -> bool {
        !self.is_empty() && serde_json::to_value(data).ok().is_none_or(|json| self.redact_json(json.clone()) != json)
    }

    /// Redacts every string in `data`. The type must survive a round trip through JSON.
    pub fn redact_data<T: Serialize + DeserializeOwned>(&self, data: T) -> T {
        if self.is_empty() {
            return data;
        }
        let mut json = serde_json::to_value(&data).expect("what is redacted can be written as JSON");
        if let Ok(redacted) = T::deserialize(self.redact_json(json.clone())) {
            return redacted;
        }
        // A secret equals a word that the type needs, such as a variant's name. Redact everything except that word.
        for (pointer, redacted) in self.changes(&json, "") {
            let mut changed = json.clone();
            *changed.pointer_mut(&pointer).expect("the pointer was made from this value") = redacted;
            if T::deserialize(&changed).is_ok() {
                json = changed;
            }
        }
        T::deserialize(json).expect("what is redacted can be read back from JSON")
    }

    /// Returns a redactor for text that arrives in pieces, where a secret may be split between two pieces. It passes
    /// the redacted text to `show`.
    pub fn stream<Show: Fn(String)>(&self, show: Show) -> RedactedStream<Show> {
        RedactedStream { redactor: self.clone(), held: Mutex::default(), show }
    }

    fn redact_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redact_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.redact_json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.redact_key(key), self.redact_json(field))).collect()
            }
            other => other,
        }
    }

    /// Redacts an object's key, unless it looks like a field name. Otherwise a password such as "database" would break
    /// the structure of an API response.
    fn redact_key(&self, key: String) -> String {
        if key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') { key } else { self.redact_text(&key) }
    }

    /// Returns the JSON pointer and the new value of each part of `value` that redaction changes, innermost first.
    fn changes(&self, value: &Value, pointer: &str) -> Vec<(String, Value)> {
        let redacted = self.redact_json(value.clone());
        if redacted == *value {
            return Vec::new();
        }
        let inner: Vec<_> = match value {
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field)).collect()
            }
            _ => Vec::new(),
        };
        let inner = inner.into_iter().flat_map(|(key, part)| self.changes(part, &format!("{pointer}/{key}")));
        inner.chain([(pointer.to_owned(), redacted)]).collect()
    }

    /// Removes from `held` the start that can be redacted now, whatever text follows, and returns it redacted.
    pub fn take_redacted(&self, held: &mut String) -> String {
        let length = self.safe_prefix_length(held);
        self.redact_text(held.drain(..length).as_str())
    }

    /// Returns the length of the prefix of `text` that can be redacted now, whatever text follows.
    fn safe_prefix_length(&self, text: &str) -> usize {
        let may_begin_secret = |rest: &str| self.secrets().any(|secret| secret != rest && secret.starts_with(rest));
        let longest = self.secrets().next().map_or(0, str::len);
        let mut starts = (text.len().saturating_sub(longest)..text.len()).filter(|&start| text.is_char_boundary(start));
        let mut length = starts.find(|&start| may_begin_secret(&text[start..])).unwrap_or(text.len());
        // The prefix must not end in the middle of a complete secret.
        let start_of_cut_secret = |cut: usize| {
            let found = self.secrets().flat_map(|secret| text.match_indices(secret));
            found.filter(|(start, secret)| *start < cut && cut < start + secret.len()).map(|(start, _)| start).min()
        };
        while (1..=MAX_HELD_SECRETS * longest).contains(&(text.len() - length))
            && let Some(start) = start_of_cut_secret(length)
        {
            length = start;
        }
        length
    }
}

/// Serialises a `Redactor` with its secrets exposed. This is only for a restart's record, which stays in memory.
pub mod exposed {
    use super::*;

    pub fn serialize<S: Serializer>(redactor: &Redactor, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(redactor.secrets())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Redactor, D::Error> {
        Ok(Redactor(Arc::new(Vec::<String>::deserialize(deserializer)?.into_iter().map(Into::into).collect())))
    }
}

/// Redacts text that arrives in pieces. It holds back the end of the text while that could be the start of a secret,
/// and flushes the remainder when it is dropped.
pub struct RedactedStream<Show: Fn(String)> {
    redactor: Redactor,
    held: Mutex<String>,
    show: Show,
}

impl<Show: Fn(String)> RedactedStream<Show> {
    pub fn push(&self, piece: &str) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.push_str(piece);
        let text = self.redactor.take_redacted(&mut held);
        if !text.is_empty() {
            (self.show)(text);
        }
    }
}

impl<Show: Fn(String)> Drop for RedactedStream<Show> {
    fn drop(&mut self) {
        let held = self.held.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !held.is_empty() {
            (self.show)(self.redactor.redact_text(held));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::run::journal::{Exit, HaltReason};

    fn redactor(secrets: &[&str]) -> Redactor {
        let mut redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.add(secret));
        redactor
    }

    #[test]
    fn a_secret_that_is_also_a_word_of_the_type_does_not_let_the_others_pass() {
        let exit =
            Exit { halt: Some(HaltReason::Shutdown), stdout: "shutdown s3cr3t-value".to_owned(), ..Exit::default() };
        let exit = redactor(&["shutdown", "s3cr3t-value"]).redact_data(exit);
        assert_eq!((exit.halt, &*exit.stdout), (Some(HaltReason::Shutdown), "[secret] [secret]"));
    }

    #[test]
    fn a_secret_is_found_as_a_key_and_escaped_in_json() {
        let data = json!({"s3cr3t-value": 1, "database": r#"{"password":"with\"quote"}"#});
        let expected = json!({"[secret]": 1, "database": r#"{"password":"[secret]"}"#});
        assert_eq!(redactor(&["s3cr3t-value", "database", "with\"quote"]).redact_data(data), expected);
    }

    #[test]
    fn a_stream_shows_the_same_text_however_it_is_cut() {
        let redactor = redactor(&["s3cr3t-välues", "s3cr3t-välues-longer", "abababab"]);
        let text = "a s3cr3t-välues, s3cr3t-välues-longer, ababababab, s3cr3t-s3cr3t-välues and s3c";
        let chars: Vec<_> = text.chars().collect();
        for size in 1..=chars.len() {
            let shown = Mutex::new(String::new());
            let stream = redactor.stream(|text| shown.lock().unwrap().push_str(&text));
            chars.chunks(size).for_each(|piece| stream.push(&String::from_iter(piece)));
            drop(stream);
            assert_eq!(shown.into_inner().unwrap(), redactor.redact_text(text), "in pieces of {size}");
        }
    }
}
