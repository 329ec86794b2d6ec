//! One event of the log, with its fields and those of its span, and the text that a person reads for it.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{
    Level,
    field::{Field, Visit},
};

use crate::{
    calendar::Timestamp,
    domain::base::text::{printable, start_of},
};

/// These two limits keep a line below journald's `LineMax` of 48 KiB. The journal splits a longer line, and would read
/// a priority from the start of the second piece.
const MAX_MESSAGE_CHARS: usize = 8000;
const MAX_FIELD_CHARS: usize = 500;

/// The named values of an event or a span, in the order in which they were recorded.
#[derive(Clone, Default)]
pub struct Fields(pub Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let limit = if field.name() == "message" { MAX_MESSAGE_CHARS } else { MAX_FIELD_CHARS };
        self.0.insert(field.name().to_owned(), printable(&start_of(value, limit)).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

pub struct Record {
    pub at: Timestamp,
    pub level: Level,
    pub(super) message: String,
    pub fields: Fields,
    /// The fields of the spans in which the event happened.
    pub span: Fields,
}

impl Record {
    /// Returns a record with no fields.
    pub fn new(at: Timestamp, level: Level, message: &str) -> Self {
        let message = printable(&start_of(message, MAX_MESSAGE_CHARS));
        Self { at, level, message, fields: Fields::default(), span: Fields::default() }
    }

    pub(super) fn level_name(&self) -> String {
        self.level.as_str().to_lowercase()
    }

    /// Returns the message with the fields in brackets at the end of its first line. A field of the event is left out
    /// if the message already says its value, except for `job`, by which people search the log. Further lines are
    /// indented, so that none can pass for a record.
    pub(super) fn text(&self) -> String {
        let is_said =
            |value: &Value| value.as_str().is_some_and(|text| self.message.contains(text.trim_end_matches('…')));
        let is_shown = |(name, value): &(&String, &Value)| match name.as_str() {
            "job" => !self.span.0.contains_key("job"),
            _ => !is_said(value),
        };
        let shown = self.span.0.iter().chain(self.fields.0.iter().filter(is_shown));
        let pairs: Vec<_> = shown.map(|(name, value)| format_pair(name, value)).collect();
        let mut lines = self.message.lines();
        let mut text = lines.next().unwrap_or_default().to_owned();
        if !pairs.is_empty() {
            text += &format!(" [{}]", pairs.join(" "));
        }
        text.extend(lines.flat_map(|line| ["\n    ", line]));
        text
    }
}

/// Formats `name=value`, with the value in quotes unless it is a number or a single plain word.
fn format_pair(name: &str, value: &Value) -> String {
    let is_plain = |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "\"=[]".contains(c));
    match value.as_str() {
        Some(text) if is_plain(text) => format!("{name}={text}"),
        _ => format!("{name}={value}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_text_has_the_message_and_the_fields_that_it_does_not_say() {
        let fields = |value: Value| Fields(value.as_object().unwrap().clone());
        for (message, event, span, expected) in [
            ("stopped", json!({}), json!({}), "stopped"),
            ("done", json!({"status": 200, "job": "a-b"}), json!({"run": "r1"}), "done [run=r1 status=200 job=a-b]"),
            ("sync: no disk", json!({"error": "no disk"}), json!({"job": "sync"}), "sync: no disk [job=sync]"),
            ("job sync is idle", json!({"job": "sync"}), json!({}), "job sync is idle [job=sync]"),
            ("sync is idle", json!({"job": "sync"}), json!({"job": "sync"}), "sync is idle [job=sync]"),
            ("failed: no disk", json!({"error": "no d…"}), json!({}), "failed: no disk"),
            ("done", json!({}), json!({"path": "/a b\n\"]"}), r#"done [path="/a b\n\"]"]"#),
            ("one\ntwo\r\n\0three", json!({"attempt": 1}), json!({}), "one [attempt=1]\n    two\n    \u{fffd}three"),
        ] {
            let plain = Record::new(Timestamp::default(), Level::INFO, message);
            assert_eq!(Record { fields: fields(event), span: fields(span), ..plain }.text(), expected);
        }
    }

    #[test]
    fn a_long_message_is_cut_before_the_journal_would_split_it() {
        let record = Record::new(Timestamp::default(), Level::INFO, &"🦀".repeat(20_000));
        assert!(record.text().len() < 32 * 1024);
    }
}
