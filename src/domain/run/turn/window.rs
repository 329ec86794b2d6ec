//! Fits a conversation into a model's context window, by deciding what is summarised and what is left out.

use super::conversation::{Entry, Exchange, drop_originals, estimated_bytes};
use crate::{
    calendar::Timestamp,
    domain::{
        base::text::{self, start_of},
        run::journal::Reply,
    },
};

/// English averages about four bytes per token. Assuming three leaves room for code, other scripts and the answer.
pub const BYTES_PER_TOKEN: usize = 3;
/// A result is never cut below this size. It is enough to show whether a call worked, so the model need not repeat it.
const MIN_RESULT_BYTES: usize = 200;
/// The limit on a tool's arguments or result in a plain-text transcript. They matter less to a summary than the
/// messages do.
const TOOL_TEXT_CHARS: usize = 500;

#[derive(Clone, Debug)]
pub struct PastTurn {
    pub number: i64,
    pub at: Timestamp,
    pub exchange: Exchange,
}

/// A session's history: a summary of its older turns, and the turns after that.
#[derive(Clone, Debug, Default)]
pub struct SessionHistory {
    pub summary: Option<String>,
    /// The turns since the summary, newest first. The list may end with one more turn than was requested.
    pub turns: Vec<PastTurn>,
}

impl SessionHistory {
    /// Returns the history without the parts that are no longer sent to `model`.
    pub fn shown_to(&self, model: &str) -> Self {
        let shown = |turn: &PastTurn| Some(PastTurn { exchange: turn.exchange.shown_to(model)?, ..*turn });
        Self { summary: self.summary.clone(), turns: self.turns.iter().filter_map(shown).collect() }
    }

    /// Returns as much history as fits in `room` bytes. Only whole turns are included, so that no tool call is
    /// separated from its result.
    pub fn entries(&self, room: usize) -> Vec<Entry> {
        let summary =
            Some(self.summary_entries()).filter(|summary| estimated_bytes(summary) <= room).unwrap_or_default();
        let kept = self.newest_within(room - estimated_bytes(&summary));
        summary.into_iter().chain(kept.iter().rev().flat_map(|turn| turn.exchange.entries.clone())).collect()
    }

    /// Returns the number of the newest turn to summarise, once the history takes over three quarters of `room`. The
    /// turns after that one fit in a quarter of `room`.
    pub fn last_turn_to_summarise(&self, room: usize) -> Option<i64> {
        let used = estimated_bytes(&self.summary_entries())
            + self.turns.iter().map(|turn| estimated_bytes(&turn.exchange.entries)).sum::<usize>();
        self.turns.get(self.newest_within(room / 4).len()).filter(|_| used > room / 4 * 3).map(|turn| turn.number)
    }

    fn newest_within(&self, mut room: usize) -> &[PastTurn] {
        let fits = |turn: &&PastTurn| {
            room.checked_sub(estimated_bytes(&turn.exchange.entries)).map(|left| room = left).is_some()
        };
        &self.turns[..self.turns.iter().take_while(fits).count()]
    }

    pub fn summary_entries(&self) -> Vec<Entry> {
        let Some(summary) = &self.summary else { return Vec::new() };
        let message = Entry::User(format!("[A summary of the conversation so far]\n{summary}"));
        vec![message, Entry::answer("Noted.")]
    }
}

/// Reduces a turn that no model will be shown again to what was said and done. Most of a turn's size is in its tools'
/// results and in the provider's own form of its replies.
pub fn condense(entries: &mut [Entry]) {
    drop_originals(entries, |_| true);
    for entry in entries {
        if let Entry::Tool { text, .. } = entry {
            *text = start_of(text, TOOL_TEXT_CHARS);
        }
    }
}

/// Cuts up to `excess` bytes from the tool results and messages that followed a turn's prompt, oldest first. Returns
/// the number of bytes that were cut.
pub fn truncate_results(entries: &mut [Entry], excess: usize) -> usize {
    let mut cut = 0;
    for entry in entries {
        if let Entry::Tool { text, .. } | Entry::User(text) = entry
            && cut < excess
        {
            let length = text.len();
            *text = text::truncate_middle(text, length.saturating_sub(excess - cut).max(MIN_RESULT_BYTES));
            cut += length - text.len();
        }
    }
    cut
}

/// Formats entries as plain text, for a reader that does not accept structured tool calls and results.
pub fn as_text(entries: &[Entry]) -> String {
    let lines = entries.iter().flat_map(|entry| match entry {
        Entry::User(text) => vec![format!("User: {text}")],
        // The message before it names the file.
        Entry::File(_) => Vec::new(),
        Entry::Tool { name, text, .. } => vec![format!("Result of {name}: {}", start_of(text, TOOL_TEXT_CHARS))],
        Entry::Assistant(Reply { text, calls, .. }) => {
            let calls = calls.iter().map(|call| {
                format!("Agent calls {} {}", call.name, start_of(&call.arguments.to_string(), TOOL_TEXT_CHARS))
            });
            (!text.is_empty()).then(|| format!("Agent: {text}")).into_iter().chain(calls).collect()
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_cut_oldest_first_and_only_as_far_as_needed() {
        let result = |text: &str| Entry::Tool { call: String::new(), name: String::new(), text: text.repeat(1000) };
        for room in (700..6500).step_by(97) {
            let mut entries = [result("é"), result("日"), result("x")];
            let whole = estimated_bytes(&entries);
            truncate_results(&mut entries, whole.saturating_sub(room));
            assert!((room.min(whole) - 50..=room).contains(&estimated_bytes(&entries)), "{room}");
            assert!(room < 1500 || estimated_bytes(&entries[2..]) == estimated_bytes(&[result("x")]), "{room}");
        }
    }
}
