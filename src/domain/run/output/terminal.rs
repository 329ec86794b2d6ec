//! Prepares a command's output for a terminal, which it must not control.

use std::{mem::take, sync::LazyLock};

use regex::Regex;

use crate::domain::{base::text::printable, message::outbox::TERMINAL_CODE};

/// A terminal code that is still unfinished at this length is treated as text.
const MAX_CODE_BYTES: usize = 4096;

/// Matches the start of a `TERMINAL_CODE` at the end of a text.
static UNFINISHED_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b(\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)$").expect("the pattern is valid"));

/// Removes the terminal codes from a text that comes in pieces.
#[derive(Default)]
pub struct TerminalFilter {
    unfinished_code: String,
}

impl TerminalFilter {
    /// Returns what to show of the next piece. A carriage return stays, because it is how a progress bar redraws.
    pub fn filter(&mut self, piece: &str) -> String {
        let mut text = take(&mut self.unfinished_code) + piece;
        let unfinished = UNFINISHED_CODE.find(&text).filter(|code| code.len() < MAX_CODE_BYTES);
        if let Some(start) = unfinished.map(|code| code.start()) {
            self.unfinished_code = text.split_off(start);
        }
        TERMINAL_CODE.replace_all(&text, "").split('\r').map(printable).collect::<Vec<_>>().join("\r")
    }
}
