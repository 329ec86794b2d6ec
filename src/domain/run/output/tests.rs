//! Tests the capture of a command's output, and the cursors with which it is read.

use super::{
    chunks::{Cursor, find_tail},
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
