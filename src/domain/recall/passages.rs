//! Cuts a text into passages: its paragraphs, with the long ones cut further.

use super::{Passage, Speaker};
use crate::domain::base::text::start_of;

/// A paragraph is cut between its lines at this size, so that a long list gives the items that were asked for.
const PREFERRED_BYTES: usize = 500;
/// A single line is cut between its words at this size. The default number of passages then fits in a tool's result.
const MAX_BYTES: usize = 1200;
const MAX_HEADING_CHARS: usize = 100;

/// Returns the passages of `text`. A Markdown heading is not a passage by itself, but begins the next one.
pub fn split(text: &str, speaker: Option<Speaker>, is_exposed: bool) -> Vec<Passage> {
    let (mut passages, mut current, mut heading, mut has_body) = (Vec::new(), String::new(), String::new(), false);
    let mut finish = |current: &mut String, heading: &str| {
        let text = std::mem::take(current).trim().to_owned();
        passages.extend((!text.is_empty()).then(|| Passage { text, heading: heading.to_owned(), speaker, is_exposed }));
    };
    for line in text.lines().flat_map(pieces) {
        let (is_blank, title) = (line.trim().is_empty(), heading_of(line));
        let is_full = current.len() + line.len() > PREFERRED_BYTES;
        if has_body && (is_blank || title.is_some() || is_full) || current.len() > PREFERRED_BYTES {
            finish(&mut current, &heading);
            has_body = false;
        }
        match title {
            Some(title) => heading = start_of(title, MAX_HEADING_CHARS),
            None if is_blank => continue,
            None => has_body = true,
        }
        current.extend([line, "\n"]);
    }
    finish(&mut current, &heading);
    passages
}

fn heading_of(line: &str) -> Option<&str> {
    line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')
}

/// Cuts a line into pieces of at most `MAX_BYTES`, between its words if it has any.
fn pieces(mut line: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while line.len() > MAX_BYTES {
        let end = line.floor_char_boundary(MAX_BYTES);
        let (piece, rest) = line.split_at(line[..end].rfind(' ').filter(|&space| space > end / 2).unwrap_or(end));
        pieces.push(piece);
        line = rest;
    }
    pieces.push(line);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paragraph_is_a_passage_and_a_heading_begins_the_next() {
        for (text, expected) in [
            ("One.\nTwo.\n\n\nThree.", &[("One.\nTwo.", ""), ("Three.", "")][..]),
            ("One.\r\n \r\nTwo.\r\n", &[("One.", ""), ("Two.", "")]),
            ("# Day\n\n## Car\n\nOil.\n\nTyres.", &[("# Day\n## Car\nOil.", "Car"), ("Tyres.", "Car")]),
            ("Oil.\n# Rent\n#tag", &[("Oil.", ""), ("# Rent\n#tag", "Rent")]),
            ("# Only", &[("# Only", "Only")]),
            (" \n", &[]),
        ] {
            let passages = split(text, None, false);
            assert_eq!(Vec::from_iter(passages.iter().map(|it| (&*it.text, &*it.heading))), expected);
        }
    }

    #[test]
    fn a_long_text_is_cut_small_and_loses_nothing() {
        let letters = |text: &str| text.split_whitespace().collect::<String>();
        for piece in ["- an item\n", "word ", "漢", "# heading\n"] {
            let text = piece.repeat(3000);
            let passages = split(&text, None, false);
            assert!(passages.iter().all(|passage| passage.text.len() <= MAX_BYTES), "{piece}");
            assert_eq!(passages.iter().map(|passage| letters(&passage.text)).collect::<String>(), letters(&text));
        }
    }
}
