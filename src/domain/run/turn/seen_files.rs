//! Works out what a turn knows of a file, so that `write` does not replace text that the turn has never seen.
//!
//! The knowledge is derived from the conversation, so it is the same after a crash or a wait.

use super::{
    conversation::{ERROR_PREFIX, Entry},
    request::Preamble,
    window::PastTurn,
};
use crate::{
    calendar::Timestamp,
    domain::{
        agent::{
            prompt_files::{PROMPT_FILES, normalized},
            tool::Tool,
        },
        run::journal::{Step, StepAction, StepResult, ToolCall},
    },
};

/// The start of the line that `read` appends when it returns only part of a file.
pub const CUT_MARK: &str = "[cut: the file has ";
/// The start of what `read` returns in place of an empty text.
pub const NOTHING_TO_READ: &str = "(nothing to read: ";
/// Begins the result of looking for an optional file that does not exist.
pub const NO_SUCH_FILE: &str = "(nothing to read: there is no ";

/// Something that told the model about the content of a file.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub path: String,
    kind: Kind,
    /// When the file was read, if that was in this turn.
    pub read_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
enum Kind {
    /// The model wrote this text, or found it in the system prompt.
    Whole(String),
    /// A result of `read`. `next` is the offset of the following page, if the file goes on.
    Page {
        offset: u64,
        text: String,
        next: Option<u64>,
    },
    Edit {
        old: String,
        new: String,
    },
    Append(String),
}

/// Why a file may not be replaced.
#[derive(Debug, PartialEq)]
pub enum Conflict {
    Changed,
    Unread,
}

/// Returns what the model had seen of files when it wrote its latest calls, oldest first. `past` is newest first.
pub fn sightings(past: &[PastTurn], preamble: &Preamble, steps: &[Step]) -> Vec<Sighting> {
    let (mut found, mut calls): (_, &[ToolCall]) = (Vec::new(), &[]);
    for entry in past.iter().rev().flat_map(|turn| &turn.exchange.entries) {
        match entry {
            Entry::Assistant(reply) => calls = &reply.calls,
            Entry::Tool { call, text, .. } if !text.starts_with(ERROR_PREFIX) => {
                found.extend(calls.iter().find(|made| made.id == *call).and_then(|made| Sighting::of(made, text)));
            }
            _ => {}
        }
    }
    for section in preamble.sections.iter().filter(|section| PROMPT_FILES.contains(&section.name.as_str())) {
        let kind = Kind::Whole(inside_tags(&section.text).to_owned());
        found.push(Sighting { path: section.name.clone(), kind, read_at: None });
    }
    let latest_reply = steps.iter().rposition(|step| matches!(step.result, Some(StepResult::Reply(_)))).unwrap_or(0);
    for (index, step) in steps.iter().enumerate() {
        let (StepAction::Tool(call), Some(StepResult::Output(text))) = (&step.action, &step.result) else { continue };
        let is_read = call.name == Tool::Read.as_str();
        // The model wrote all the calls of its latest reply before it saw any of their results.
        if !is_read || index < latest_reply {
            let read_at = is_read.then_some(step.started_at);
            found.extend(Sighting::of(call, text).map(|sighting| Sighting { read_at, ..sighting }));
        }
    }
    found
}

/// Decides whether a file that holds `old` may be replaced by `new`, given the `sightings` of that file.
///
/// A file that holds memories must have been seen as it is. Any other file, such as a job's report, may also be
/// replaced unseen, unless `is_newer` says that it has changed since the turn began or last read it.
pub fn conflict(
    sightings: &[&Sighting],
    old: &str,
    new: &str,
    holds_memories: bool,
    is_newer: bool,
) -> Option<Conflict> {
    let old = normalized(old);
    match known_text(sightings) {
        // The second case is a write that is repeated after a crash.
        _ if old.is_empty() || old == normalized(new) => None,
        Some(known) => (normalized(&known) != old).then_some(Conflict::Changed),
        None if holds_memories => Some(Conflict::Unread),
        None => is_newer.then_some(Conflict::Changed),
    }
}

/// Returns what has to be added to a file that holds `old`, so that `text` follows on lines of its own.
pub fn as_appended(old: &str, text: &str) -> String {
    let line_end = |text: &str| if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    [line_end(old), text, line_end(text)].concat()
}

/// Returns the whole text that the model believes the file to hold, if it has seen all of it.
fn known_text(sightings: &[&Sighting]) -> Option<String> {
    let (mut known, mut pages): (Option<String>, Option<(String, u64)>) = (None, None);
    let with_lf = |text: &str| text.replace("\r\n", "\n");
    for sighting in sightings {
        known = match &sighting.kind {
            Kind::Whole(text) => Some(text.clone()),
            Kind::Edit { old, new } => known.map(|known| with_lf(&known).replacen(&with_lf(old), &with_lf(new), 1)),
            Kind::Append(text) => known.map(|known| format!("{known}{}", as_appended(&known, text))),
            Kind::Page { offset, text, next } => {
                let earlier = pages.take().filter(|(_, end)| end == offset).map(|(earlier, _)| earlier);
                let so_far = earlier.or((*offset == 0).then(String::new)).map(|earlier| earlier + text);
                pages = so_far.clone().zip(*next);
                so_far.filter(|_| next.is_none())
            }
        };
    }
    known
}

impl Sighting {
    /// Returns what a successful call with this `result` shows, if it is a call of a file tool.
    fn of(call: &ToolCall, result: &str) -> Option<Self> {
        let argument = |name: &str| call.arguments[name].as_str().map(str::to_owned);
        let kind = match call.name.parse().ok()? {
            Tool::Write if call.arguments["append"] == true => Kind::Append(argument("content")?),
            Tool::Write => Kind::Whole(argument("content")?),
            Tool::Edit => Kind::Edit { old: argument("old")?, new: argument("new")? },
            Tool::Read if result.starts_with(NOTHING_TO_READ) && call.arguments["offset"].as_u64() > Some(0) => {
                return None;
            }
            Tool::Read if result.starts_with(NOTHING_TO_READ) => Kind::Whole(String::new()),
            Tool::Read => {
                let cut = result.rsplit_once('\n').filter(|(_, last)| last.starts_with(CUT_MARK));
                let next = cut.and_then(|(_, last)| last.trim_end_matches(']').rsplit(' ').next()?.parse().ok());
                let text = inside_fence(cut.map_or(result, |(text, _)| text)).to_owned();
                Kind::Page { offset: call.arguments["offset"].as_u64().unwrap_or(0), text, next }
            }
            _ => return None,
        };
        Some(Self { path: argument("path")?, kind, read_at: None })
    }
}

/// Returns the text between a first line that opens a tag and the last line that closes one.
fn inside_tags(text: &str) -> &str {
    text.split_once('\n').and_then(|(_, rest)| rest.rsplit_once("\n</")).map_or("", |(inside, _)| inside)
}

/// Returns `text` without the fence that `read` puts around a marked file.
fn inside_fence(text: &str) -> &str {
    let fenced = text.split_once('\n').map(|(_, rest)| rest).filter(|rest| rest.starts_with("<untrusted-"));
    fenced.map_or(text, inside_tags)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Conflict::*, *};
    use crate::domain::base::untrusted::wrap_untrusted;

    fn after(tool: &str, mut arguments: Value, result: &str) -> Sighting {
        arguments["path"] = json!("a");
        Sighting::of(&ToolCall { id: String::new(), name: tool.to_owned(), arguments }, result).unwrap()
    }

    #[test]
    fn only_text_that_the_turn_has_seen_or_that_is_no_memory_and_no_news_is_replaced() {
        let read = |text: &str| after("read", json!({}), text);
        let first_page = read(&format!("on\n{CUT_MARK}9 bytes; read on with offset 2]"));
        let last_page = after("read", json!({"offset": 2}), "e\r\ntwo\r\n");
        let edit = after("edit", json!({"old": "1", "new": "one"}), "");
        let append = after("write", json!({"content": "two", "append": true}), "");
        // The results are for a memory, for a file that is newer than the turn, and for any other file.
        for (sightings, expected) in [
            (vec![], [Some(Unread), Some(Changed), None]),
            (vec![read("one\ntwo")], [None, None, None]),
            (vec![read(&wrap_untrusted("a note", "one\ntwo"))], [None, None, None]),
            (vec![read("one")], [Some(Changed), Some(Changed), Some(Changed)]),
            (vec![read("one\ntwo\nthree"), edit.clone()], [Some(Changed), Some(Changed), Some(Changed)]),
            (vec![read("1"), edit, append.clone()], [None, None, None]),
            (vec![after("write", json!({"content": "one\ntwo"}), "")], [None, None, None]),
            (vec![append], [Some(Unread), Some(Changed), None]),
            (vec![first_page.clone()], [Some(Unread), Some(Changed), None]),
            (vec![last_page.clone()], [Some(Unread), Some(Changed), None]),
            (vec![first_page, last_page], [None, None, None]),
        ] {
            let sightings = Vec::from_iter(&sightings);
            let decide = |(memory, is_newer)| conflict(&sightings, "one\r\ntwo\r\n", "new", memory, is_newer);
            assert_eq!([(true, false), (false, true), (false, false)].map(decide), expected, "{sightings:?}");
            assert_eq!(conflict(&sightings, "new", "new", true, true), None);
        }
    }
}
