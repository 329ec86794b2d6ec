//! Compares the keys of two configs, without showing a secret of either.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::{
    base::{
        redaction::{REDACTION_MARK, Redactor},
        text::digest,
    },
    job::{JobDefinition, catalog::Catalog, validate::has_effect},
};

/// The values of these keys are secrets, or often have one in them.
const HIDDEN_KEYS: [&str; 10] =
    ["api_key", "token", "app_token", "secret", "password", "url", "database", "extra", "command", "acp"];
/// Every value in these tables is hidden, but the names are shown.
const HIDDEN_TABLES: [&str; 2] = ["env", "headers"];

/// The values of a table and of the tables in it, by dotted keys such as `gateway.max_runs`.
pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Shown(Value),
    /// The digest of a value that may hold a secret.
    Hidden(String),
}

#[derive(Debug, Default, Serialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<ChangedJob>,
    /// The changes outside the jobs' own tables.
    pub settings: Vec<KeyChange>,
}

#[derive(Debug, Serialize)]
pub struct ChangedJob {
    pub name: String,
    pub keys: Vec<KeyChange>,
}

/// A key whose value differs. A side on which the key is not set is `None`.
#[derive(Debug, PartialEq, Serialize)]
pub struct KeyChange {
    pub key: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
    /// Whether a job gets this key from `[job_defaults]` or from the top of the config, before and after the change.
    pub inherited: bool,
}

impl Setting {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shown(value), Self::Hidden(digest)) | (Self::Hidden(digest), Self::Shown(value)) => {
                *digest == digest_of(value)
            }
            _ => self == other,
        }
    }
}

pub fn digest_of(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    digest(sorted.to_string())
}

pub fn flatten(table: Map<String, Value>, redactor: &Redactor) -> Settings {
    let mut settings = Settings::new();
    let mut tables = vec![(String::new(), false, table)];
    while let Some((prefix, hides_all, table)) = tables.pop() {
        for (name, value) in table {
            let key = format!("{prefix}{name}");
            let is_hidden = hides_all || HIDDEN_KEYS.contains(&name.as_str());
            match value {
                Value::Object(inner) if !is_hidden => {
                    tables.push((format!("{key}."), HIDDEN_TABLES.contains(&name.as_str()), inner));
                }
                _ if is_hidden || has_login(&value) || redactor.would_change(&value) => {
                    settings.insert(key, Setting::Hidden(digest_of(&value)));
                }
                _ => _ = settings.insert(key, Setting::Shown(value)),
            }
        }
    }
    settings
}

/// Returns whether `value` is a URL with a user name or a password in it.
fn has_login(value: &Value) -> bool {
    let authority = value.as_str().and_then(|text| text.split_once("://")?.1.split(['/', ' ']).next());
    authority.is_some_and(|authority| authority.contains('@'))
}

/// Returns the job's own keys, the defaults that have an effect on it, and the time zone if its slots depend on one.
pub fn keys_of_job(job: &JobDefinition, catalog: &Catalog, redactor: &Redactor) -> Settings {
    let (mut keys, all) = (job.spec.keys(), catalog.effective_spec(job.source, &job.spec).keys());
    let inherited = all.iter().filter(|(key, _)| *key != "timezone" && has_effect(key, &all));
    keys.extend(inherited.map(|(key, value)| (key.clone(), value.clone())));
    keys.extend(job.timing.zone.clone().map(|zone| ("timezone".to_owned(), zone.into())));
    flatten(keys, redactor)
}

/// Returns the keys that differ. If either side hides a value, so does the other, because the two sides may know
/// different secrets.
pub fn compare(old: &Settings, new: &Settings) -> Vec<KeyChange> {
    let change = |key: &String| {
        let sides = [old.get(key), new.get(key)];
        if matches!(sides, [Some(old), Some(new)] if old.is_same_as(new)) {
            return None;
        }
        let is_hidden = sides.iter().any(|side| matches!(side, Some(Setting::Hidden(_))));
        let [old, new] = sides.map(|side| match side? {
            Setting::Shown(value) if !is_hidden => Some(value.clone()),
            _ => Some(REDACTION_MARK.into()),
        });
        Some(KeyChange { key: key.clone(), old, new, inherited: false })
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str, secret: &str) -> Settings {
        let mut redactor = Redactor::default();
        redactor.add(secret);
        flatten(toml::from_str(text).unwrap(), &redactor)
    }

    #[test]
    fn a_change_names_its_key_and_shows_no_secret_that_either_side_knows() {
        for (old, new, expected) in [
            ("a.b = 1", "a = { b = 1 }", ""),
            ("a.b = 1", "a.b = 2", "a.b 1 2"),
            ("", "a.b = 2", "a.b null 2"),
            ("a.token = 'one'", "a.token = 'one'", ""),
            ("a.token = 'one'", "a.token = { env = 'TWO' }", r#"a.token "[secret]" "[secret]""#),
            ("base_url = 'http://me:one@host/v1'", "base_url = 'http://host/v1'", r#"base_url "[secret]" "[secret]""#),
            ("env.PASS = 'one'", "", r#"env.PASS "[secret]" null"#),
            ("run = 'use old-secret'", "run = 'use old-secret'", ""),
            ("run = 'use old-secret'", "run = 'try old-secret'", r#"run "[secret]" "[secret]""#),
            ("run = 'use new-secret'", "run = 'try new-secret'", r#"run "[secret]" "[secret]""#),
        ] {
            let changes = compare(&settings(old, "old-secret"), &settings(new, "new-secret"));
            let show = |change: KeyChange| {
                format!("{} {} {}", change.key, change.old.unwrap_or_default(), change.new.unwrap_or_default())
            };
            assert_eq!(changes.into_iter().map(show).collect::<String>(), expected, "{old} to {new}");
        }
    }
}
