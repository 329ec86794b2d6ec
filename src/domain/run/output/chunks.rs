//! A run's output as readers get it: in chunks, each with the cursor from which to go on.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OutputPage, Stream, cut_mark, pruned_mark};
use crate::domain::base::{id::RunId, string_enum};

string_enum! {
    /// The kind of command that printed something.
    pub enum Source {
        /// The run's own command, whose stdout is the run's result.
        Command = "command",
        Gate = "gate",
        Check = "check",
        Exec = "exec",
    }
}

string_enum! {
    /// The streams that a reader asks for.
    #[derive(Default)]
    pub enum Streams {
        #[default]
        Stdout = "stdout",
        Stderr = "stderr",
        Both = "both",
    }
}

impl Streams {
    pub fn list(self) -> &'static [Stream] {
        match self {
            Self::Stdout => &[Stream::Stdout],
            Self::Stderr => &[Stream::Stderr],
            Self::Both => &[Stream::Stdout, Stream::Stderr],
        }
    }
}

/// A position in a run's output. It names the run, because a job's name may mean another run by the next request.
#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub run: RunId,
    pub step: i64,
    /// How much has been read of the step's stdout and of its stderr.
    offsets: [usize; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub step: i64,
    pub source: Source,
    pub stream: Stream,
    /// The number of bytes of this step's stream that come before `text`.
    pub offset: usize,
    /// How many bytes just before `text` are missing, because the stream is too long to keep whole.
    pub cut_bytes: usize,
    /// How many bytes just before `text` are missing, because they were deleted to make room for newer output.
    pub pruned_bytes: usize,
    pub text: String,
    /// The cursor from which to read what follows this chunk.
    pub cursor: String,
}

impl Chunk {
    /// Returns the text, after a mark for anything that is missing before it.
    pub fn marked_text(&self) -> String {
        match (self.cut_bytes, self.pruned_bytes) {
            (0, 0) => self.text.clone(),
            (bytes, 0) => cut_mark(bytes) + &self.text,
            (_, bytes) => pruned_mark(bytes) + &self.text,
        }
    }
}

impl Cursor {
    pub fn at_step(run: RunId, step: i64) -> Self {
        Self { run, step, offsets: [0, 0] }
    }

    pub fn offset(&self, stream: Stream) -> usize {
        self.offsets[stream as usize]
    }

    /// Moves past `page`, and returns the part of it that had not been read, if any.
    pub fn read(&mut self, source: Source, stream: Stream, page: &OutputPage) -> Option<Chunk> {
        let from = self.offset(stream);
        let text = (page.end() > from).then(|| page.between(from, page.end()).to_owned())?;
        self.offsets[stream as usize] = page.end();
        let (offset, cut_bytes) = (page.end() - text.len(), page.start.saturating_sub(from));
        Some(Chunk {
            step: self.step,
            source,
            stream,
            offset,
            cut_bytes,
            pruned_bytes: 0,
            text,
            cursor: self.to_string(),
        })
    }

    /// Moves past a stream of `length` bytes that has been pruned, and returns the chunk that says so.
    pub fn skip_pruned(&mut self, source: Source, stream: Stream, length: usize) -> Option<Chunk> {
        let chunk = self.read(source, stream, &OutputPage { start: length, text: String::new() })?;
        Some(Chunk { cut_bytes: 0, pruned_bytes: chunk.cut_bytes, ..chunk })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.run, self.step, self.offsets[0], self.offsets[1])
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let [run, step, stdout, stderr] = text.split('.').collect::<Vec<_>>().try_into().ok()?;
            let offsets = [stdout.parse().ok()?, stderr.parse().ok()?];
            Some(Self { run: run.parse().ok()?, step: step.parse().ok()?, offsets })
        };
        parse().ok_or_else(|| "that is no cursor of a run's output".to_owned())
    }
}

/// Looks in one step's `chunks` for the start of the last `lines` lines. If they hold fewer, this subtracts their
/// number from `lines` and returns `None`.
pub fn find_tail(chunks: &[Chunk], lines: &mut usize) -> Option<Cursor> {
    let mut later_stream = None;
    for chunk in chunks.iter().rev() {
        // The end of a stream ends a line even without a line break.
        let is_open = later_stream.replace(chunk.stream) != Some(chunk.stream) && !chunk.text.ends_with('\n');
        let breaks = chunk.text.rmatch_indices('\n').map(|(at, _)| at + 1);
        for line_end in is_open.then_some(chunk.text.len()).into_iter().chain(breaks) {
            if *lines == 0 {
                let mut cursor: Cursor = chunk.cursor.parse().ok()?;
                cursor.offsets[chunk.stream as usize] = chunk.offset + line_end;
                return Some(cursor);
            }
            *lines -= 1;
        }
    }
    None
}
