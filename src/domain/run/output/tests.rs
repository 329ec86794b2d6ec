//! Tests the capture of a command's output, and the cursors with which it is read.

use std::{collections::BTreeMap, time::Duration};

use super::{
    chunks::{Cursor, find_tail},
    terminal::TerminalFilter,
    *,
};
use crate::domain::base::redaction::Redactor;

#[test]
fn the_text_is_the_same_however_the_bytes_are_split_and_wherever_the_capture_is_copied() {
    let mut redactor = Redactor::default();
    redactor.add("s3cr3t-välue");
    let printed = ["a 😀 s3cr3t-välue\0".as_bytes(), b"\xff\xe2\x82 s3cr3t\xf0\x9f"].concat();
    for size in 1..=printed.len() {
        let mut capture = Capture::new(1000, 1000);
        for piece in printed.chunks(size) {
            capture.push(Stream::Stderr, piece, &redactor);
            capture = serde_json::from_str(&serde_json::to_string(&capture).unwrap()).unwrap();
        }
        capture.close(&redactor);
        assert_eq!(capture.result_text(Stream::Stderr), "a 😀 [secret]\0\u{fffd}\u{fffd} s3cr3t\u{fffd}", "{size}");
    }
}

#[test]
fn a_flood_keeps_its_start_and_its_end_even_when_it_is_made_of_overlapping_secrets() {
    let mut redactor = Redactor::default();
    ["abababab", "babababa"].iter().for_each(|secret| redactor.add(secret));
    let mut capture = Capture::new(10, PAGE_BYTES);
    capture.push(Stream::Stdout, b"first", &redactor);
    (0..40).for_each(|_| capture.push(Stream::Stdout, "ab".repeat(PAGE_BYTES / 2).as_bytes(), &redactor));
    assert!(serde_json::to_string(&capture).unwrap().len() < 5 * PAGE_BYTES);
    capture.push(Stream::Stdout, " élast".as_bytes(), &redactor);
    capture.close(&redactor);
    let [update] = capture.unstored().try_into().unwrap();
    let kept: usize = update.pages.iter().map(|page| page.text.len()).sum();
    assert_eq!(kept + update.cut.len(), update.length);
    assert_eq!(capture.result_text(Stream::Stdout), format!("first{}last", cut_mark(update.length - 9)));
}

#[test]
fn an_update_has_only_the_pages_that_have_grown() {
    let (mut capture, redactor) = (Capture::new(10, MAX_STREAM_BYTES), Redactor::default());
    capture.push(Stream::Stdout, &[b'x'; PAGE_BYTES + 1], &redactor);
    capture.mark_stored(Stream::Stdout, PAGE_BYTES + 1);
    assert!(!capture.has_unstored());
    capture.push(Stream::Stdout, b"y", &redactor);
    assert_eq!(capture.unstored()[0].pages, [OutputPage { start: PAGE_BYTES, text: "xy".into() }]);
}

#[test]
fn a_tail_begins_at_the_start_of_a_line() {
    for (pages, lines, expected) in [
        (&["a\nb", "b\nc\n"][..], 0, Ok(7)),
        (&["a\nb", "b\nc\n"], 1, Ok(5)),
        (&["a\nb", "b\nc\n"], 2, Ok(2)),
        (&["a\nb", "b\nc\n"], 3, Err(0)),
        (&["a\n", "b"], 1, Ok(2)),
        (&["a\n", "b"], 5, Err(3)),
    ] {
        let (mut cursor, mut left) = (Cursor::at_step(RunId::random(), 1), lines);
        let read = |text: &&str| {
            let page = OutputPage { start: cursor.offset(Stream::Stdout), text: (*text).to_owned() };
            cursor.read(Source::Command, Stream::Stdout, &page)
        };
        let chunks: Vec<_> = pages.iter().filter_map(read).collect();
        let found = find_tail(&chunks, &mut left).map(|cursor| cursor.offset(Stream::Stdout));
        assert_eq!(found.ok_or(left), expected, "{pages:?} {lines}");
    }
}

/// A command's stdout, and the pages that a store would have of it.
struct Recording {
    capture: Capture,
    printed: String,
    stored: BTreeMap<usize, String>,
}

impl Recording {
    fn new() -> Self {
        Self { capture: Capture::new(1 << 20, MAX_STREAM_BYTES), printed: String::new(), stored: BTreeMap::new() }
    }

    /// Prints about `bytes` bytes, and stores them `millis` after the last write. Returns the size of the write.
    fn print(&mut self, bytes: usize, millis: u64, is_confirmed: bool) -> usize {
        let text = format!("{:>98}\n", self.printed.len()).repeat(bytes / 99);
        self.capture.push(Stream::Stdout, text.as_bytes(), &Redactor::default());
        self.printed += &text;
        let updates = self.capture.begin_storing(Duration::from_millis(millis));
        if is_confirmed {
            self.capture.mark_stored(Stream::Stdout, self.printed.len());
        }
        self.store(updates)
    }

    /// Applies an update, and checks that the store then has exactly what was printed before and after the cut.
    fn store(&mut self, updates: Vec<StreamUpdate>) -> usize {
        let [StreamUpdate { pages, cut, .. }] = updates.try_into().unwrap();
        self.stored.retain(|start, _| !cut.contains(start));
        self.stored.extend(pages.iter().map(|page| (page.start, page.text.clone())));
        assert!(self.kept() == [&self.printed[..cut.start], &self.printed[cut.end..]].concat());
        assert!(self.printed.len() - cut.end >= PAGE_BYTES);
        pages.iter().map(|page| page.text.len()).sum()
    }

    fn kept(&self) -> String {
        self.stored.values().map(String::as_str).collect()
    }
}

#[test]
fn a_flood_is_stored_at_a_bounded_rate_and_its_whole_end_is_stored_last() {
    let mut flood = Recording::new();
    flood.print(5_000_000, 500, true);
    for (bytes, is_confirmed) in [(3_000_000, true), (500_000, false), (1000, true), (500_000, true), (1000, true)] {
        assert!(flood.print(bytes, 500, is_confirmed) <= 8 * PAGE_BYTES);
    }
    flood.store(flood.capture.unstored());
    assert!(flood.kept().len() >= MAX_STREAM_BYTES);
}

#[test]
fn a_burst_is_stored_whole_even_after_the_stream_has_been_cut() {
    let mut bursts = Recording::new();
    for _ in 0..8 {
        assert!(bursts.print(1_200_000, 10_000, true) >= 1_200_000 / 99 * 99);
    }
    assert!(bursts.capture.unstored().is_empty());
}

#[test]
fn stored_text_is_released_without_changing_the_result() {
    let mut recording = Recording::new();
    for _ in 0..3 {
        recording.print(700_000, 500, true);
        let whole = [OutputPage { start: 0, text: recording.printed.clone() }];
        assert!(recording.capture.result_text(Stream::Stdout) == result_text(&whole, 1 << 20));
        assert!(serde_json::to_string(&recording.capture).unwrap().len() < 1_200_000);
    }
}

#[test]
fn a_terminal_gets_carriage_returns_and_no_codes_however_the_text_is_split() {
    let printed = "\x1b[1;31m10%\x1b[0m\r\x1b]0;title\x1b\\20%\x1b(B\r\n\x07done\x1b[K";
    for size in 1..=printed.len() {
        let mut terminal = TerminalFilter::default();
        let pieces = printed.as_bytes().chunks(size).map(|piece| terminal.filter(str::from_utf8(piece).unwrap()));
        assert_eq!(pieces.collect::<String>(), "10%\r20%\r\n\u{fffd}done", "{size}");
    }
}
