//! Text helpers that check and suggest names, shorten and hash text, and format errors and notices.

use sha2::{Digest, Sha256};

/// This limit keeps names usable in a URL path, a shell command and a file name.
const MAX_NAME_CHARS: usize = 100;
const MAX_QUOTE_CHARS: usize = 500;
/// The marker that `truncate_middle` puts in place of the text that it removes.
pub const TRUNCATION_MARK: &str = "\n[cut to fit the model's window]\n";

/// Returns a message such as `no channel "phoen"; did you mean "phone"?`. If no known name is similar, the message
/// lists the choices instead, unless there are too many.
pub fn unknown_name_message(kind: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|known| known.as_ref().to_owned()).collect();
    let name = start_of(name, MAX_NAME_CHARS);
    let scores = known.iter().map(|known| (strsim::jaro_winkler(&name.to_lowercase(), &known.to_lowercase()), known));
    match scores.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((score, nearest)) if score > 0.8 => format!("no {kind} {name:?}; did you mean {nearest:?}?"),
        Some(_) if known.len() <= 30 => format!("no {kind} {name:?}; there are: {}", known.join(", ")),
        _ => format!("no {kind} {name:?}"),
    }
}

/// Rewords serde's "unknown field `evry`, expected one of `at`, …" to suggest the nearest key, and replaces the names
/// of Rust's number types with plain words. A string in place of a table or a list is left out. Other messages
/// are unchanged.
pub fn suggest_key(message: &str) -> String {
    // The text may be a secret that was written in place of a table, as in `hook = "…"`, so it is not repeated.
    if let Some((_, expected)) =
        message.strip_prefix("invalid type: string ").and_then(|it| it.rsplit_once("\", expected "))
        && ["table", "map", "struct", "sequence"].iter().any(|kind| expected.contains(kind))
    {
        return format!("invalid type: string, expected {}", expected.trim_end());
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => unknown_name_message("key", key, quoted),
        _ => match message.trim_end().rsplit_once("expected ") {
            Some((start, "u16" | "u32" | "usize")) => format!("{start}expected a whole number, 0 or more"),
            Some((start, "i64")) => format!("{start}expected a whole number"),
            Some((start, "f64")) => format!("{start}expected a number"),
            _ => message.trim_end().to_owned(),
        },
    }
}

/// Returns `text` if it is a valid, short name. Otherwise returns its words in lower case, joined by dashes, which is
/// empty if it has no words.
pub fn slugify(text: &str) -> String {
    const MAX_CHARS: usize = 48;
    if text.chars().count() <= MAX_CHARS && check_name("", text).is_ok() {
        return text.to_owned();
    }
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let letters = words.join("-").to_lowercase();
    let name: String = letters.chars().filter(|&c| c.is_alphanumeric() || c == '-').take(MAX_CHARS).collect();
    name.trim_end_matches('-').to_owned()
}

pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    let fits = name.starts_with(char::is_alphanumeric)
        && name.chars().count() <= MAX_NAME_CHARS
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    if fits {
        return Ok(());
    }
    let name = start_of(name, MAX_NAME_CHARS);
    Err(format!(
        "{name:?} cannot name a {kind}; use up to {MAX_NAME_CHARS} letters, digits, \"-\", \"_\" and \".\", \
         starting with a letter or a digit"
    ))
}

/// Returns at most `chars` characters from the start of `text`, with an ellipsis if any were left out.
pub fn start_of(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Returns at most `chars` characters from the end of `text`, with an ellipsis if any were left out.
pub fn end_of(text: &str, chars: usize) -> String {
    match text.char_indices().nth_back(chars) {
        Some((start, first)) => format!("…{}", &text[start + first.len_utf8()..]),
        None => text.to_owned(),
    }
}

/// Shortens `text` to `max_bytes` by replacing its middle with a marker. The marker is kept even if it is longer than
/// that.
pub fn truncate_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes.max(TRUNCATION_MARK.len()) {
        return text.to_owned();
    }
    let half = max_bytes.saturating_sub(TRUNCATION_MARK.len()) / 2;
    [&text[..text.floor_char_boundary(half)], TRUNCATION_MARK, &text[text.ceil_char_boundary(text.len() - half)..]]
        .concat()
}

/// Shortens another program's error to a single line that fits in a notice.
pub fn one_line_excerpt(error: &str) -> String {
    start_of(error, MAX_QUOTE_CHARS).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Formats an error for a notice, which is Markdown. The first line is the cause. Any further lines are raw output, and
/// go into a code block.
pub fn quote_error(error: &str) -> String {
    error
        .split_once('\n')
        .map_or_else(|| error.to_owned(), |(cause, printed)| format!("{cause}\n{}", code_block(printed)))
}

/// Returns the message of the innermost error, which is the one that says what happened, such as "Connection refused".
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Wraps `text` in a Markdown code block that the text cannot close early.
pub fn code_block(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    format!("{fence}\n{text}\n{fence}")
}

/// Replaces control characters with U+FFFD, so that a job's output cannot control the terminal that displays it.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Formats a count with its noun, such as `1 job` or `2 jobs`.
pub fn pluralize(count: impl Into<i64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns a short hash of `bytes`, as sixteen hex digits.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}
/// Joins the first `limit` names with commas, and says how many more there are.
pub fn list_first(names: &[String], limit: usize) -> String {
    match names.split_at(names.len().min(limit)) {
        (named, []) => named.join(", "),
        (named, others) => format!("{}, and {} more", named.join(", "), others.len()),
    }
}
