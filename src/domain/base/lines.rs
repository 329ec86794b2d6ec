//! Groups a stream's bytes into batches of whole lines, using a bounded amount of memory.

use std::mem;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// The maximum size of a batch. A line that does not fit in one batch is truncated.
pub const MAX_BATCH_BYTES: usize = 16 * 1024;
const LINE_TRUNCATED_MARK: &str = " [… the rest of this line is cut]\n";

/// Collects lines into batches. It drops blank lines and lines that do not match the filter.
#[derive(Default, Serialize, Deserialize)]
pub struct LineBatcher {
    #[serde(skip)]
    pub filter: Option<Regex>,
    line: Vec<u8>,
    /// Whether the current line was too long. Its start has been handled, and the rest is being discarded.
    is_truncated: bool,
    batch: String,
}

impl LineBatcher {
    /// Consumes `bytes`, and returns the batches that became full.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut full = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let has_end = piece.ends_with(b"\n");
            if !self.is_truncated {
                self.line.extend(piece);
                if has_end || self.line.len() > MAX_BATCH_BYTES {
                    self.is_truncated = true;
                    full.extend(self.end_line(has_end));
                }
            }
            self.is_truncated &= !has_end;
        }
        full
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    pub fn take_batch(&mut self) -> Option<String> {
        self.has_batch().then(|| mem::take(&mut self.batch))
    }

    /// Returns the remaining batches at the end of the stream. The last line does not need a newline.
    pub fn finish(mut self) -> Vec<String> {
        self.end_line(true).into_iter().chain(self.take_batch()).collect()
    }

    /// Adds the buffered line to the batch. If the line does not fit, it starts a new batch and the full one is
    /// returned.
    fn end_line(&mut self, is_whole: bool) -> Option<String> {
        let bytes = mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']).replace('\0', "\u{fffd}");
        let (line, end) = match is_whole && line.len() < MAX_BATCH_BYTES {
            true => (&line[..], "\n"),
            false => {
                (&line[..line.floor_char_boundary(MAX_BATCH_BYTES - LINE_TRUNCATED_MARK.len())], LINE_TRUNCATED_MARK)
            }
        };
        if line.trim().is_empty() || self.filter.as_ref().is_some_and(|filter| !filter.is_match(line)) {
            return None;
        }
        let full = (self.batch.len() + line.len() + end.len() > MAX_BATCH_BYTES).then(|| mem::take(&mut self.batch));
        self.batch.extend([line, end]);
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(bytes: &[u8], mut chunk: impl FnMut() -> usize) -> Vec<String> {
        let (mut lines, mut batches, mut rest) = (LineBatcher::default(), Vec::new(), bytes);
        while !rest.is_empty() {
            batches.extend(lines.feed(rest.split_off(..chunk().min(rest.len())).unwrap()));
            assert!(lines.line.len() <= MAX_BATCH_BYTES);
        }
        [batches, lines.finish()].concat()
    }

    #[test]
    fn however_the_bytes_come_the_batches_are_the_same_and_none_is_too_large() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let pieces: [&[u8]; 6] = [b"\n", b"\r\n", b"word", "é".as_bytes(), &[0xff; 3000], &[b'x'; 9000]];
            let bytes: Vec<u8> = (0..30).flat_map(|_| random.choice(pieces).unwrap()).copied().collect();
            let at_once = batches(&bytes, || usize::MAX);
            assert_eq!(batches(&bytes, || random.usize(1..5000)), at_once);
            assert!(at_once.iter().all(|batch| batch.len() <= MAX_BATCH_BYTES && batch.ends_with('\n')));
        }
    }

    #[test]
    fn a_long_line_is_cut_with_a_mark_and_the_next_is_whole() {
        let text = format!("one\r\n\n{}\ntwo", "x".repeat(100_000));
        let cut = "x".repeat(MAX_BATCH_BYTES - LINE_TRUNCATED_MARK.len()) + LINE_TRUNCATED_MARK;
        assert_eq!(batches(text.as_bytes(), || 999), ["one\n", &cut, "two\n"]);
    }
}
