//! Splits a long text into parts that fit a channel's size limit, at paragraphs and code fences where possible.

use unicode_segmentation::GraphemeCursor;

/// The limit on the parts of one message, so that runaway output cannot flood a chat.
const MAX_PARTS: usize = 10;
/// The most bytes that any channel counts as one unit of length, apart from markup that it does not count at all.
const MAX_BYTES_PER_UNIT: usize = 4;
/// A longer line is not treated as a code fence, because an opening fence is repeated in each part.
const MAX_FENCE_LINE: usize = 40;
/// Indentation at the start of a part is kept only up to this many bytes.
const MAX_INDENT: usize = 40;
/// A table's header is repeated in later parts only if it fits in the size limit divided by this number.
const TABLE_HEADER_DIVISOR: usize = 8;

#[derive(Clone, Copy)]
pub struct MessageText<'a> {
    pub text: &'a str,
    pub is_markdown: bool,
}

/// A channel's size limit for one message, with the function that measures a text as the channel would send it.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit {
    pub limit: usize,
    pub measure: fn(MessageText) -> usize,
}

#[derive(Debug, PartialEq)]
pub struct MessagePart<'a> {
    /// This part's slice of the original text. Concatenating the pieces of all parts gives the whole text.
    pub piece: &'a str,
    /// The text to send. A code block that was split is closed here and reopened in the next part, and a table that was
    /// split has its header repeated.
    pub to_send: String,
}

impl SizeLimit {
    /// Splits `whole` into parts. If it needs too many, the last part is truncated and ends with `if_cut`.
    pub fn split<'a>(self, whole: MessageText<'a>, if_cut: &str) -> Vec<MessagePart<'a>> {
        let (mut parts, mut rest, mut fence) = (Vec::new(), whole.text, None);
        while !rest.is_empty() {
            let blank = rest.len() - rest.trim_start().len();
            let indent = rest[..blank].rsplit('\n').next().map_or(0, str::len);
            let start = if indent <= MAX_INDENT { blank - indent } else { blank };
            let table_head = table_head(&whole.text[..whole.text.len() - rest.len() + start], &rest[start..])
                .filter(|head| whole.is_markdown && fence.is_none() && head.len() <= self.limit / TABLE_HEADER_DIVISOR);
            let cutter =
                Splitter { size: self, rest: &rest[start..], fence, table_head, is_markdown: whole.is_markdown };
            let is_last = parts.len() + 1 == MAX_PARTS;
            let (end, to_send) = cutter.cut(if is_last { if_cut } else { "" });
            fence = cutter.open_fence_at(end);
            let is_done = is_last || rest[start + end..].trim().is_empty();
            let (piece, after) = rest.split_at(if is_done { rest.len() } else { start + end });
            parts.push(MessagePart { piece, to_send });
            rest = after;
        }
        parts
    }
}

/// Finds where the next part ends, and builds its text.
struct Splitter<'a> {
    size: SizeLimit,
    rest: &'a str,
    /// The line that opened the code block in which `rest` begins.
    fence: Option<&'a str>,
    /// The first two lines of the table in which `rest` begins.
    table_head: Option<&'a str>,
    is_markdown: bool,
}

impl<'a> Splitter<'a> {
    /// Returns the offset in `rest` at which the part ends, and the text to send. A part that does not hold all of
    /// `rest` ends with `footer`.
    fn cut(&self, footer: &str) -> (usize, String) {
        let (all, max_bytes) = (self.rest.trim_end().len(), self.size.limit * MAX_BYTES_PER_UNIT);
        if all <= max_bytes && self.fits(all, "") {
            return (all, self.compose(all, ""));
        }
        let (mut fitting, mut too_long) = (self.rest.ceil_char_boundary(1), all.min(max_bytes));
        while let middle = self.rest.floor_char_boundary(fitting.midpoint(too_long))
            && middle > fitting
        {
            if self.fits(middle, footer) { fitting = middle } else { too_long = middle }
        }
        let end = self.split_candidates(fitting).find(|&end| end > 0 && self.fits(end, footer)).unwrap_or(fitting);
        (end, self.compose(end, footer))
    }

    /// Returns candidate offsets at which to split, best first: after a block, a line, a word or a grapheme. The first
    /// three are ignored if they fall in the first half, because that would waste too much of the part.
    fn split_candidates(&self, max_bytes: usize) -> impl Iterator<Item = usize> {
        let head = &self.rest[..max_bytes];
        let (mut fence, mut end, mut last_line, mut last_block) = (self.fence, 0, None, None);
        for line in head.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let before = fence;
            fence = self.fence_after_line(before, line);
            last_block = match (before, fence) {
                (None, Some(_)) => Some(end),
                (None, None) if !line.trim().is_empty() => last_block,
                (_, None) => Some(end + line.len()),
                _ => last_block,
            };
            end += line.len();
            last_line = Some(end);
        }
        let word = head.rfind(' ').map(|at| at + 1);
        let mut graphemes = GraphemeCursor::new(self.rest.ceil_char_boundary(max_bytes + 1), self.rest.len(), true);
        let grapheme = graphemes.prev_boundary(self.rest, 0).ok().flatten();
        [last_block, last_line, word].into_iter().flatten().filter(move |&end| end > max_bytes / 2).chain(grapheme)
    }

    fn fits(&self, end: usize, footer: &str) -> bool {
        (self.size.measure)(MessageText { text: &self.compose(end, footer), is_markdown: self.is_markdown })
            <= self.size.limit
    }

    fn compose(&self, end: usize, footer: &str) -> String {
        let closing = self.open_fence_at(end).and_then(fence_marker).filter(|_| end < self.rest.trim_end().len());
        let lines = [
            self.fence.or(self.table_head),
            Some(self.rest[..end].trim_end()),
            closing,
            Some(footer).filter(|footer| !footer.is_empty()),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    /// Returns the opening line of the code block that is open at offset `end`, if any.
    fn open_fence_at(&self, end: usize) -> Option<&'a str> {
        self.rest[..end].lines().fold(self.fence, |open, line| self.fence_after_line(open, line))
    }

    /// Returns the opening line of the code block that is open after `line`, given the one that was open before it.
    fn fence_after_line(&self, open: Option<&'a str>, line: &'a str) -> Option<&'a str> {
        match open.and_then(fence_marker) {
            None => {
                Some(without_markers(line).trim_end()).filter(|line| self.is_markdown && fence_marker(line).is_some())
            }
            Some(opening) => open.filter(|_| {
                fence_marker(line).is_none_or(|closing| !closing.starts_with(opening) || line.trim() != closing)
            }),
        }
    }
}

/// Returns the header row and the separator row of a table that starts in `before` and continues in `after`.
fn table_head<'a>(before: &'a str, after: &str) -> Option<&'a str> {
    let rows = before.split_inclusive('\n').rev().take_while(|line| line.starts_with('|') && line.ends_with('\n'));
    let table = &before[before.len() - rows.map(str::len).sum::<usize>()..];
    let mut lines = table.split_inclusive('\n');
    let (titles, rule) = (lines.next()?, lines.next()?);
    let is_rule = rule.contains('-') && rule.chars().all(|c| c.is_whitespace() || "|-:".contains(c));
    (is_rule && after.starts_with('|')).then(|| table[..titles.len() + rule.len()].trim_end())
}

/// Returns `line` without its leading indentation, list markers and quote markers.
pub fn without_markers(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t-*+>.)".contains(c))
}

/// Returns the backticks or tildes of a line that opens or closes a code block.
fn fence_marker(line: &str) -> Option<&str> {
    let line = line.trim();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (marker, after) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (marker.len() >= 3 && line.len() <= MAX_FENCE_LINE && !after.contains('`')).then_some(marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, limit: usize) -> Vec<MessagePart<'_>> {
        SizeLimit { limit, measure: |text| text.text.encode_utf16().count() }
            .split(MessageText { text, is_markdown: true }, "[cut]")
    }

    fn sent(text: &str, limit: usize) -> Vec<String> {
        split(text, limit).into_iter().map(|part| part.to_send).collect()
    }

    #[test]
    fn a_cut_falls_between_blocks_then_lines_then_words_and_never_in_a_character() {
        assert_eq!(sent("one two three\n\nfour\nfive six", 22), ["one two three", "four\nfive six"]);
        assert_eq!(sent("Some words first\n```\ncode\nmore\n```", 30), ["Some words first", "```\ncode\nmore\n```"]);
        assert_eq!(sent("one two three four", 15), ["one two three", "four"]);
        assert_eq!(sent("日本語👩‍👩‍👧日本", 8), ["日本語", "👩‍👩‍👧", "日本"]);
    }

    #[test]
    fn a_code_block_that_is_cut_is_closed_and_opened_again() {
        assert_eq!(
            sent("```sh\necho one\n  echo two\n```\nEnd", 24),
            ["```sh\necho one\n```", "```sh\n  echo two\n```\nEnd"]
        );
    }

    #[test]
    fn a_table_that_is_cut_has_its_head_in_each_part() {
        let parts = sent(&format!("|a|b|\n|-|-|\n{}", "|one|two|\n".repeat(20)), 100);
        assert!(parts.len() > 1 && parts.iter().all(|part| part.starts_with("|a|b|\n|-|-|\n|one|")), "{parts:?}");
        assert_eq!(parts.concat().matches("|one|two|").count(), 20);
    }

    #[test]
    fn a_text_that_fits_gains_no_fence() {
        for text in ["1. ```sh\n   ls\n   ```\nDone", "```\nnever closed"] {
            assert_eq!(sent(text, 100), [text]);
        }
    }

    #[test]
    fn random_texts_lose_nothing_and_each_part_fits_up_to_the_tenth() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces = [
            "word ",
            "\n",
            "\n\n",
            "\r\n",
            "\n```rust\n",
            "\n```\n",
            "\n~~~~\n",
            "日本語",
            "👩‍👩‍👧",
            "      ",
            "e\u{301}",
            "`",
        ];
        for _ in 0..300 {
            let text =
                (0..random.usize(1..300)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>() + ".";
            let parts = split(&text, 100);
            assert_eq!(parts.iter().map(|part| part.piece).collect::<String>(), text);
            for (MessagePart { piece, to_send }, number) in parts.iter().zip(1..) {
                assert!(!to_send.trim().is_empty() && to_send.encode_utf16().count() <= 100, "{to_send:?}");
                assert!(
                    to_send.contains(piece.trim()) || number == MAX_PARTS && to_send.ends_with("[cut]"),
                    "{piece:?}"
                );
            }
        }
    }
}
