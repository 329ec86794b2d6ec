//! What a step's command prints. Each stream is kept as pages of redacted text, addressed by their offset.

mod capture;
pub mod chunks;
pub mod terminal;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::capture::{Capture, StreamUpdate};
use self::chunks::Source;
use super::journal::{Step, StepAction, StepResult};
use crate::domain::{
    agent::tool::Tool,
    base::{id::RunId, string_enum},
};

/// How much of one stream is kept for `tend tasks logs`, half from its start and half from its end.
pub const MAX_STREAM_BYTES: usize = 4 * 1024 * 1024;
/// A page is full at this size. The last page is written again as it grows, so a larger one would make a command that
/// prints slowly more costly.
pub const PAGE_BYTES: usize = 16 * 1024;
/// A text up to this size is copied to wherever it is needed, because that is cheaper than a reference to its pages.
pub const MAX_COPIED_BYTES: usize = 4 * 1024;

string_enum! {
    pub enum Stream {
        Stdout = "stdout",
        Stderr = "stderr",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPage {
    /// The number of bytes in the stream before this page, including those that were cut.
    pub start: usize,
    pub text: String,
}

impl OutputPage {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Returns the text between two offsets of the stream, without any character that one of them would split.
    fn between(&self, from: usize, to: usize) -> &str {
        let from = self.text.ceil_char_boundary(from.saturating_sub(self.start).min(self.text.len()));
        let to = self.text.floor_char_boundary(to.saturating_sub(self.start));
        &self.text[from..to.max(from)]
    }
}

/// Returns a stream as the step's result has it: whole if it fits in `limit`, and otherwise its start and its end with
/// a mark between them. `pages` must cover those two parts.
pub fn result_text(pages: &[OutputPage], limit: usize) -> String {
    let length = pages.last().map_or(0, OutputPage::end);
    let between = |from, to| pages.iter().map(|page| page.between(from, to)).collect::<String>();
    if length <= limit {
        return between(0, length);
    }
    let (head, tail) = (between(0, limit / 2), between(length - limit / 2, length));
    format!("{head}{}{tail}", cut_mark(length - head.len() - tail.len()))
}

pub fn cut_mark(bytes: usize) -> String {
    format!("\n[… {bytes} bytes cut …]\n")
}

pub fn pruned_mark(bytes: usize) -> String {
    format!("[… {bytes} bytes of output were pruned, to make room for newer output …]\n")
}

/// Returns which kind of command a step runs, or `None` if it runs none.
pub fn source_of(action: &StepAction) -> Option<Source> {
    match action {
        StepAction::Command { .. } => Some(Source::Command),
        StepAction::Gate { .. } => Some(Source::Gate),
        StepAction::Check { .. } => Some(Source::Check),
        StepAction::Tool(call) if call.name == Tool::Exec.as_str() && !call.is_background_exec() => Some(Source::Exec),
        _ => None,
    }
}

/// Returns the output of a stream that has no pages. Only an exit can hold any, because an `exec` stores pages for all
/// that it prints.
pub fn in_result(result: &StepResult, stream: Stream) -> &str {
    match (result, stream) {
        (StepResult::Exit(exit), Stream::Stdout) => &exit.stdout,
        (StepResult::Exit(exit), Stream::Stderr) => &exit.stderr,
        _ => "",
    }
}

/// Returns the sentence that points to the output of a run, if the run was interrupted in a command.
pub fn how_to_read(run: &RunId, steps: &[Step]) -> Option<String> {
    let step = steps.last().filter(|step| step.result.is_none())?;
    source_of(&step.action).map(|_| format!("To see what it had printed: `tend tasks logs {run}`, or add `--stderr`."))
}
