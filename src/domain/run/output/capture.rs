//! Turns the bytes that a running command prints into redacted pages, in bounded memory.

use std::{mem::take, ops::Range};

use serde::{Deserialize, Serialize};

use super::{OutputPage, PAGE_BYTES, Stream, result_text};
use crate::domain::base::redaction::Redactor;

/// The whole state of capturing one command's output. It is plain data, so another process can go on from a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    /// How much of each stream the step's result holds.
    result_bytes: usize,
    /// How many pages are kept of each stream's start, and again of its end.
    half_pages: usize,
    may_have_pages: bool,
    streams: [StreamCapture; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct StreamCapture {
    /// The first bytes of a character whose other bytes have not been read yet.
    partial_character: Vec<u8>,
    /// Text that is held back because it may be the start of a secret.
    held: String,
    pages: Vec<OutputPage>,
    /// The offset up to which the store is known to have the stream.
    stored: usize,
}

/// What the store lacks of one stream. Applying it twice does no harm.
#[derive(Clone, Debug)]
pub struct StreamUpdate {
    pub stream: Stream,
    pub result_bytes: usize,
    /// The pages that are new or have grown.
    pub pages: Vec<OutputPage>,
    /// The offsets of the middle part that is no longer kept.
    pub cut: Range<usize>,
    /// The length of the whole stream so far.
    pub length: usize,
}

impl Capture {
    /// Begins a capture that keeps `kept_bytes` of each stream, of which `result_bytes` go into the step's result.
    pub fn new(result_bytes: usize, kept_bytes: usize) -> Self {
        // One more page makes up for the last one, which may be nearly empty.
        let half_pages = (kept_bytes.max(result_bytes) / 2).div_ceil(PAGE_BYTES) + 1;
        Self { result_bytes, half_pages, may_have_pages: false, streams: Default::default() }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8], redactor: &Redactor) {
        let capture = &mut self.streams[stream as usize];
        let mut bytes = [&take(&mut capture.partial_character), bytes].concat();
        capture.partial_character = bytes.split_off(whole_characters(&bytes));
        capture.held += &String::from_utf8_lossy(&bytes);
        let text = redactor.take_redacted(&mut capture.held);
        capture.append(&text, self.half_pages);
    }

    /// Adds what was held back, once the command can print no more.
    pub fn close(&mut self, redactor: &Redactor) {
        for capture in &mut self.streams {
            let rest = take(&mut capture.held) + &String::from_utf8_lossy(&take(&mut capture.partial_character));
            capture.append(&redactor.redact_text(&rest), self.half_pages);
        }
    }

    pub fn result_text(&self, stream: Stream) -> String {
        result_text(&self.streams[stream as usize].pages, self.result_bytes)
    }

    pub fn has_unstored(&self) -> bool {
        self.streams.iter().any(|capture| capture.length() > capture.stored)
    }

    /// Returns an update for each stream of which the store lacks something.
    pub fn unstored(&self) -> Vec<StreamUpdate> {
        let update = |stream: Stream| {
            let capture = &self.streams[stream as usize];
            let pages: Vec<_> = capture.pages.iter().filter(|page| page.end() > capture.stored).cloned().collect();
            let cut = match capture.pages.get(self.half_pages - 1..=self.half_pages) {
                Some([head, tail]) => head.end()..tail.start,
                _ => 0..0,
            };
            let (result_bytes, length) = (self.result_bytes, capture.length());
            (!pages.is_empty()).then_some(StreamUpdate { stream, result_bytes, pages, cut, length })
        };
        [Stream::Stdout, Stream::Stderr].into_iter().filter_map(update).collect()
    }

    /// Returns the updates for a write that is made while the command runs.
    pub fn begin_storing(&mut self) -> Vec<StreamUpdate> {
        self.may_have_pages = true;
        self.unstored()
    }

    /// Returns whether a write has been tried. Even one that was not confirmed may have been committed.
    pub fn may_have_pages(&self) -> bool {
        self.may_have_pages
    }

    /// Notes that the store has the first `length` bytes of a stream.
    pub fn mark_stored(&mut self, stream: Stream, length: usize) {
        self.streams[stream as usize].stored = length;
    }
}

impl StreamCapture {
    fn length(&self) -> usize {
        self.pages.last().map_or(0, OutputPage::end)
    }

    fn append(&mut self, mut text: &str, half_pages: usize) {
        while !text.is_empty() {
            if self.pages.last().is_none_or(|page| page.text.len() >= PAGE_BYTES) {
                if self.pages.len() == 2 * half_pages {
                    self.pages.remove(half_pages);
                }
                self.pages.push(OutputPage { start: self.length(), text: String::new() });
            }
            let page = &mut self.pages.last_mut().expect("there is a page with room").text;
            let (fitting, rest) = text.split_at(text.ceil_char_boundary((PAGE_BYTES - page.len()).min(text.len())));
            // The store writes U+FFFF, which is no character, in place of a NUL.
            let fitting = fitting.replace('\u{ffff}', "\u{fffd}");
            page.reserve_exact(fitting.len());
            page.push_str(&fitting);
            text = rest;
        }
    }
}

/// Returns the length of `bytes` without a character that is unfinished at their end.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}
