//! Names the workspace's files that go into the system prompt, and the daily notes, and limits their size.

use std::{fmt::Display, io, path::Path};

use encoding_rs::{Encoding, UTF_8};

pub const AGENTS: &str = "AGENTS.md";
pub const MEMORY: &str = "MEMORY.md";
/// The files that hold the owner's instructions. A host that one of them names counts as chosen by the owner.
pub const INSTRUCTION_FILES: [&str; 5] = [AGENTS, "SOUL.md", "IDENTITY.md", "USER.md", "TOOLS.md"];
/// All the files of the system prompt, with those that change most often last. Older workspaces of OpenClaw have
/// `TOOLS.md` and `memory.md`.
pub const PROMPT_FILES: [&str; 7] = [AGENTS, "SOUL.md", "IDENTITY.md", "TOOLS.md", "USER.md", MEMORY, "memory.md"];
/// The limit on each file in the prompt. It is OpenClaw's, so a file that is whole there is whole here.
pub const MAX_FILE_CHARS: usize = 20_000;
pub const NOTES_FOLDER: &str = "memory";
/// The files that OpenClaw acts on and Tend does not, each with the reason.
const UNREAD_FILES: [(&str, &str); 3] = [
    ("HEARTBEAT.md", "a heartbeat goes through its scratch, which `tend import openclaw` fills from this file"),
    ("BOOT.md", "to follow it at each start, give a job `at = \"boot\"` and this file as its `prompt_file`"),
    ("BOOTSTRAP.md", "Tend has no first-run ritual; ask the agent in a chat to follow it, and then delete it"),
];

/// Returns the path of the note for `day`, which is written as YYYY-MM-DD, and may have a topic after that.
pub fn daily_note(day: impl Display) -> String {
    format!("{NOTES_FOLDER}/{day}.md")
}

/// Returns whether `path`, within the workspace, is a daily note. Its name may have a topic after the date.
pub fn is_daily_note(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_date = |date: &str| chrono::NaiveDate::parse_from_str(date, "%Y-%m-%d").is_ok();
    path.parent() == Some(Path::new(NOTES_FOLDER)) && name.ends_with(".md") && name.get(..10).is_some_and(is_date)
}

/// Returns whether it is no error to look for this file in vain. OpenClaw's `AGENTS.md` has the model look for recent
/// notes and for `BOOTSTRAP.md` in every session.
pub fn is_optional(path: &Path) -> bool {
    is_daily_note(path) || path.to_str().and_then(why_unread).is_some()
}

/// Returns a file's text in the form that does not depend on the editor that saved it.
pub fn normalized(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n")
}

/// Returns `text` with the byte order mark and the line endings that `old` has.
pub fn in_style_of(old: &str, text: &str) -> String {
    let mark = if old.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let text = if old.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() };
    format!("{mark}{}", text.trim_start_matches(mark))
}

/// Refuses a file that begins with these bytes if it is in UTF-16, which reading would garble and appending would ruin.
pub fn refuse_utf16(start: &[u8]) -> io::Result<()> {
    match Encoding::for_bom(start) {
        Some((encoding, _)) if encoding != UTF_8 => Err(io::Error::other("it is in UTF-16; save it as UTF-8")),
        _ => Ok(()),
    }
}

/// Returns how many bytes of `text` the limit on a file allows.
pub fn allowed_bytes(text: &str) -> usize {
    text.char_indices().nth(MAX_FILE_CHARS).map_or(text.len(), |(index, _)| index)
}

pub fn is_over_limit(text: &str) -> bool {
    let text = normalized(text);
    allowed_bytes(&text) < text.len()
}

/// Returns why Tend does not act on a file of OpenClaw's with this name.
pub fn why_unread(name: &str) -> Option<&'static str> {
    UNREAD_FILES.into_iter().find_map(|(unread, reason)| (unread == name).then_some(reason))
}

/// Returns the name of the prompt's file that differs from `name` only in case.
pub fn intended_name(name: &str) -> Option<&'static str> {
    PROMPT_FILES.into_iter().find(|known| known.eq_ignore_ascii_case(name)).filter(|_| !PROMPT_FILES.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_note_is_named_for_its_date() {
        for (path, expected) in [
            ("memory/2027-01-02.md", true),
            ("memory/2027-01-02-rent.md", true),
            ("memory/heartbeat-state.json", false),
            ("memory/2027-01-02.json", false),
            ("memory/日本語のメモです.md", false),
            ("reports/2027-01-02.md", false),
        ] {
            assert_eq!(is_daily_note(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn the_limit_counts_characters_however_the_file_was_saved() {
        for (text, is_over) in [
            ("日".repeat(MAX_FILE_CHARS), false),
            (format!("\u{feff}{}", "a\r\n".repeat(MAX_FILE_CHARS / 2)), false),
            ("a".repeat(MAX_FILE_CHARS + 1), true),
        ] {
            assert_eq!(is_over_limit(&text), is_over);
        }
    }
}
