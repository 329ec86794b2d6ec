//! Decides which files are notes, and turns a note, a turn or a run's result into a document.

use chrono::{NaiveDate, NaiveTime};

use super::{Document, Record, Source, Speaker, passages::split};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        agent::{prompt_files::NOTES_FOLDER, tool::Tool},
        base::{
            session_key::{MAIN, SessionKey},
            untrusted::{contains_outside_text, without_fences},
        },
        message::{failed_tool::LINE_START, outbox::TERMINAL_CODE},
        run::{
            journal::{Step, ToolCall},
            plan::{Plan, Work},
            turn::{
                conversation::{ERROR_PREFIX, Entry, NOTE_PREFIX, NOTHING_TO_REPORT},
                evidence::WITHHELD_NOTE,
                exposure::was_exposed,
                repetition::{sent_messages, without_quiet_token},
                window::PastTurn,
            },
        },
    },
};

/// A larger file is a log or an export, and not something that was noted.
pub const MAX_NOTE_BYTES: usize = 2 * 1024 * 1024;
/// How much of each end of a command's output is searchable. A job may print megabytes each minute.
const OUTPUT_END_BYTES: usize = 2 * 1024;
const NOTE_EXTENSIONS: [&str; 3] = ["md", "markdown", "txt"];
/// These are instructions, or the folders in which build tools keep other people's files.
const LEFT_OUT: [&str; 9] =
    ["AGENTS.md", "SOUL.md", "IDENTITY.md", "TOOLS.md", "skills", "node_modules", "target", "vendor", "venv"];

/// Returns whether the file or folder `name` in `folder` is passed over, with all that it holds.
pub fn is_left_out(folder: &str, name: &str) -> bool {
    name.starts_with('.') || LEFT_OUT.contains(&name) && !is_in_notes_folder(folder)
}

/// Every file among the daily notes is a note, whatever its name.
pub fn is_note(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    is_in_notes_folder(path) || NOTE_EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(extension))
}

/// Returns whether the owner may edit this file as a note. That leaves out hidden files, and paths that lead upwards.
pub fn is_editable(path: &str) -> bool {
    is_note(path) && path != NOTES_FOLDER && path.split('/').all(|name| !name.is_empty() && !name.starts_with('.'))
}

pub fn is_in_notes_folder(path: &str) -> bool {
    path.split('/').next() == Some(NOTES_FOLDER)
}

/// Returns the start of the day that a note's file is named for, as in `2027-03-14.md` or `2027-03-14-trip.md`.
pub fn named_day(path: &str, zone: &Zone) -> Option<Timestamp> {
    let date = path.rsplit('/').next()?.get(.."2027-03-14".len())?;
    let date = NaiveDate::parse_from_str(date, "%Y-%m-%d").ok().filter(|parsed| parsed.to_string() == date)?;
    Some(zone.resolve(date.and_time(NaiveTime::MIN)))
}

pub fn of_note(folder: &str, path: &str, text: &str, at: Timestamp) -> Document {
    let source = Source::Note { folder: folder.to_owned(), path: path.to_owned() };
    Document { source, at, passages: split(text, None, false) }
}

/// Returns what the person and the agent said in a turn. The results of tools are left out, and so is an
/// answer that Tend has withheld.
pub fn of_turn(session: SessionKey, PastTurn { number, at, exchange }: PastTurn) -> Document {
    let by_user = |text: &str| split(&without_fences(text), Some(Speaker::User), contains_outside_text(text));
    let by_agent = |text: &str| {
        let text = without_quiet_token(text).filter(|&text| text != NOTHING_TO_REPORT);
        split(text.unwrap_or_default(), Some(Speaker::Agent), exchange.is_exposed)
    };
    let was_sent = |sent: &&ToolCall| {
        let is_receipt = |entry: &Entry| matches!(entry, Entry::Tool { call, text, .. } if *call == sent.id && !text.starts_with(ERROR_PREFIX));
        sent.name == Tool::Message.as_str() && exchange.entries.iter().any(is_receipt)
    };
    // A turn whose answer the journal does not bear out ends with Tend's correction, and a made-up reply to that.
    let (entries, correction) = match &exchange.entries[..] {
        [own @ .., Entry::User(note), _] if note == WITHHELD_NOTE || note.starts_with(LINE_START) => {
            (own, note.as_str())
        }
        all => (all, ""),
    };
    let mut passages = by_user(exchange.said.as_deref().unwrap_or_default());
    for entry in entries.iter().skip(1) {
        match entry {
            Entry::User(text) if exchange.said.is_some() && !text.starts_with(NOTE_PREFIX) => {
                passages.extend(by_user(text));
            }
            Entry::Assistant(reply) => {
                let answer = Some(reply.text.as_str()).filter(|_| correction != WITHHELD_NOTE);
                let sent = reply.calls.iter().filter(was_sent).filter_map(|call| call.arguments["text"].as_str());
                passages.extend(answer.into_iter().chain(sent).flat_map(by_agent));
            }
            _ => {}
        }
    }
    if correction.starts_with(LINE_START) {
        passages.extend(split(correction, None, exchange.is_exposed));
    }
    let record = Record { seq: number, run: exchange.run };
    Document { source: Source::Turn { record, session, chat: exchange.works_for_chat }, at, passages }
}

/// A run that has ended, and that no other run asked for.
pub struct EndedRun {
    pub record: Record,
    pub job: Option<String>,
    pub plan: Plan,
    pub ended_at: Timestamp,
    /// The result of a success that had something to report, or the error of a failure.
    pub outcome: Option<Result<String, String>>,
    /// The steps of a turn. Those of a command are not needed.
    pub steps: Vec<Step>,
}

/// Returns whether a run with this plan has a result of its own to recall. That of a conversation is in its transcript,
/// and is forgotten with it.
pub fn has_result(plan: &Plan) -> bool {
    let is_on_its_own = match &plan.work {
        Work::Turn(turn) => turn.conversation().is_none(),
        work => matches!(work, Work::Command(_)),
    };
    is_on_its_own && plan.dry_run.is_none() && plan.goal.is_none()
}

/// Returns a run's result, with the messages that it sent. What a command prints belongs to the main agent, and is
/// outside text, since the command may have read anything.
pub fn of_result(EndedRun { record, job, plan, ended_at, outcome, steps }: EndedRun) -> Document {
    let turn = plan.turn();
    let is_guest = turn.is_some_and(|turn| turn.is_guest);
    let is_exposed = turn.is_none() || is_guest || was_exposed(&steps);
    let mut passages: Vec<_> = sent_messages(&steps).flat_map(|(text, _)| split(text, None, is_exposed)).collect();
    passages.extend(match outcome {
        Some(Ok(answer)) if turn.is_some() => split(&answer, None, is_exposed),
        Some(Ok(output)) => split(&ends_of(&output), None, true),
        Some(Err(error)) => split(&format!("Failed: {}", ends_of(&error)), None, true),
        None => Vec::new(),
    });
    let (agent, chat) = (plan.agent().unwrap_or(MAIN).to_owned(), turn.and_then(|turn| turn.works_for_chat.clone()));
    Document { source: Source::Result { record, agent, job, chat, is_guest }, at: ended_at, passages }
}

/// Returns the start and the end of what a command printed, without its terminal codes.
fn ends_of(output: &str) -> String {
    let (start, rest) = output.split_at(output.floor_char_boundary(OUTPUT_END_BYTES));
    let end = &rest[rest.ceil_char_boundary(rest.len().saturating_sub(OUTPUT_END_BYTES))..];
    let gap = if end.len() < rest.len() { "…\n\n…" } else { "" };
    TERMINAL_CODE.replace_all(&[start, gap, end].concat(), "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_known_and_dated_by_its_name() {
        let berlin = Zone::built_in("Europe/Berlin").unwrap();
        for (path, is_a_note, day) in [
            ("memory/2027-03-14.md", true, Some("2027-03-13T23:00:00Z")),
            ("memory/2027/2027-07-01-trip", true, Some("2027-06-30T22:00:00Z")),
            ("memory/2027-02-30.md", true, None),
            ("2027-03-14/plan.MD", true, None),
            ("notes/2027-3-14 a.txt", true, None),
            ("memory.db", false, None),
            ("src/main.rs", false, None),
        ] {
            let named = named_day(path, &berlin).map(|at| at.to_string());
            assert_eq!((is_note(path), named.as_deref()), (is_a_note, day), "{path}");
        }
    }
}
