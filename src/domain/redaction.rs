//! Takes the config's secrets out of whatever is about to be stored or shown.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::problem::BadKey;

pub const MARK: &str = "[secret]";
/// A shorter one, such as a local server's "none", would be found in ordinary text.
const SHORTEST_SECRET_BYTES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Redactor(Arc<Vec<SecretString>>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET_BYTES {
            let secrets = Arc::make_mut(&mut self.0);
            secrets.push(secret.into());
            // One secret may hold another.
            secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), MARK))
    }

    /// `new` may be an edit of `old` as it was shown, and would then store the mark in place of a secret.
    pub fn check_edit(&self, key: &str, old: &Value, new: &Value) -> Result<(), BadKey> {
        if new.to_string().contains(MARK) && self.json(old.clone()) != *old {
            return BadKey::refuse(
                key,
                format!("{MARK} in `{key}` stands for a secret, which would be lost; write it out"),
            );
        }
        Ok(())
    }

    /// Whether any text in `data` holds a secret.
    pub fn would_change(&self, data: &impl Serialize) -> bool {
        !self.is_idle() && serde_json::to_value(data).is_ok_and(|json| self.json(json.clone()) != json)
    }

    /// Every text anywhere in `data`.
    pub fn data<T: Serialize + DeserializeOwned>(&self, data: T) -> T {
        let json = (!self.is_idle()).then(|| serde_json::to_value(&data).ok()).flatten();
        json.and_then(|json| serde_json::from_value(self.json(json)).ok()).unwrap_or(data)
    }

    fn json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => fields.into_iter().map(|(key, field)| (key, self.json(field))).collect(),
            other => other,
        }
    }
}
