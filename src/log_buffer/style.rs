//! Renders a record for stderr, as text or as JSON, and with priorities if stderr is the journal.

use serde_json::json;
use tracing::Level;

use super::Record;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// How records are written to stderr.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub is_journal: bool,
    pub has_colour: bool,
}

impl Style {
    /// Returns the record's lines, each with its newline.
    pub(super) fn render(self, record: &Record) -> String {
        let (time, level) = (record.at.utc().format("%Y-%m-%dT%H:%M:%S%.3fZ"), record.level.as_str());
        let (priority, colour) = priority_and_colour(record.level);
        let text = match self.format {
            Format::Json => json!({
                "time": time.to_string(),
                "level": record.level_name(),
                "message": record.message,
                "fields": record.fields.0,
                "span": record.span.0,
            })
            .to_string(),
            // The journal records the time itself.
            Format::Text if self.is_journal => format!("{level} {}", record.text()),
            Format::Text if self.has_colour => {
                format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{level:>5}\x1b[0m {}", record.text())
            }
            Format::Text => format!("{time} {level:>5} {}", record.text()),
        };
        // The journal makes an entry of each line, so each line needs the priority.
        let prefix = if self.is_journal { priority } else { "" };
        text.lines().flat_map(|line| [prefix, line, "\n"]).collect()
    }
}

/// Returns a level's prefix from sd-daemon(3), and its ANSI colour.
fn priority_and_colour(level: Level) -> (&'static str, u8) {
    match level {
        Level::ERROR => ("<3>", 31),
        Level::WARN => ("<4>", 33),
        Level::INFO => ("<6>", 32),
        _ => ("<7>", 34),
    }
}
