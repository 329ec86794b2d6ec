//! Turns the bytes that a running command prints into redacted pages, in bounded memory.

use std::{mem::take, ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use super::{OutputPage, PAGE_BYTES, Stream, result_text};
use crate::domain::base::redaction::Redactor;

/// How fast the end of a stream that has been cut is stored while its command runs. Each page replaces another one, so
/// without a limit a flood would wear out the disk.
const TAIL_BYTES_PER_SECOND: usize = 128 * 1024;
/// A write has at least this many of the newest pages, because the last one may be nearly empty.
const MIN_TAIL_PAGES: usize = 2;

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
    /// The pages of the stream's start, and then those of its end. A stored page may have had its text released.
    pages: Vec<OutputPage>,
    /// The offset up to which the store is known to have the stream, apart from what was cut or skipped.
    stored: usize,
    /// The pages of the end that come before this offset were printed too fast, and are left for the last write.
    skipped_until: usize,
    /// How far the writes of the end are ahead of `TAIL_BYTES_PER_SECOND`. A burst may be ahead by the whole end.
    bytes_ahead: usize,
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

    /// Returns an update for each stream of which the store lacks something, including the pages that were skipped.
    pub fn unstored(&self) -> Vec<StreamUpdate> {
        self.updates(true)
    }

    /// Returns the updates for a write that is made while the command runs, `elapsed` after the write before it.
    pub fn begin_storing(&mut self, elapsed: Duration) -> Vec<StreamUpdate> {
        self.may_have_pages = true;
        self.streams.iter_mut().for_each(|capture| capture.limit_rate(elapsed, self.half_pages));
        self.updates(false)
    }

    /// Returns the updates for a write that is made after the command has ended, and before its step is finished.
    pub fn begin_storing_all(&mut self) -> Vec<StreamUpdate> {
        let updates = self.unstored();
        self.may_have_pages |= !updates.is_empty();
        updates
    }

    fn updates(&self, with_skipped: bool) -> Vec<StreamUpdate> {
        let update = |stream: Stream| {
            let capture = &self.streams[stream as usize];
            let mut cut = capture.cut(self.half_pages);
            let skipped = cut.end..capture.skipped_until;
            if !with_skipped {
                cut.end = cut.end.max(skipped.end);
            }
            let is_due = |page: &&OutputPage| {
                if skipped.contains(&page.start) { with_skipped } else { page.end() > capture.stored }
            };
            let pages: Vec<_> = capture.pages.iter().filter(is_due).cloned().collect();
            let (result_bytes, length) = (self.result_bytes, capture.length());
            (!pages.is_empty()).then_some(StreamUpdate { stream, result_bytes, pages, cut, length })
        };
        [Stream::Stdout, Stream::Stderr].into_iter().filter_map(update).collect()
    }

    /// Returns whether a write has been tried. Even one that was not confirmed may have been committed.
    pub fn may_have_pages(&self) -> bool {
        self.may_have_pages
    }

    /// Notes that the store has the first `length` bytes of a stream, and releases the text of its start that the
    /// result does not need. The end is kept, because the last write may have to store it again.
    pub fn mark_stored(&mut self, stream: Stream, length: usize) {
        let (capture, half) = (&mut self.streams[stream as usize], self.result_bytes / 2);
        capture.stored = length;
        // The last page of the start stays whole, because its end is where the cut begins.
        for page in capture.pages.iter_mut().take(self.half_pages - 1) {
            if page.start > half && page.end() + half < length {
                page.text = String::new();
            }
        }
    }
}

impl StreamCapture {
    fn length(&self) -> usize {
        self.pages.last().map_or(0, OutputPage::end)
    }

    /// Returns the offsets between the pages of the start and those of the end.
    fn cut(&self, half_pages: usize) -> Range<usize> {
        match self.pages.get(half_pages - 1..=half_pages) {
            Some([head, tail]) => head.end()..tail.start,
            _ => 0..0,
        }
    }

    /// Counts the next write of a stream that has been cut, and skips all but the newest pages that the rate allows.
    fn limit_rate(&mut self, elapsed: Duration, half_pages: usize) {
        if self.cut(half_pages).is_empty() {
            return;
        }
        let earned = (elapsed.as_secs_f64() * TAIL_BYTES_PER_SECOND as f64) as usize;
        self.bytes_ahead = self.bytes_ahead.saturating_sub(earned);
        let allowed = half_pages.saturating_sub(self.bytes_ahead.div_ceil(PAGE_BYTES)).max(MIN_TAIL_PAGES);
        let from = self.stored.max(self.skipped_until);
        let unstored = self.pages[half_pages..].iter().filter(|page| page.end() > from).count();
        if unstored > allowed {
            self.skipped_until = self.pages[self.pages.len() - allowed].start;
        }
        self.bytes_ahead += unstored.min(allowed) * PAGE_BYTES;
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
