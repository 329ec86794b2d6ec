//! Splits a document's text into parts that fit in a tool's result, and keeps the text while the turn reads on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::{StatusCode, Url};

use crate::{domain::base::untrusted::wrap_untrusted, tools::MAX_RESULT_BYTES};

/// Limits the text that one turn keeps in memory. The latest document is kept whatever its size.
const MAX_KEPT_BYTES: usize = 4 * 1024 * 1024;
/// How far a part may end before the limit, so that it ends with a whole line or word, and splits no link.
const MAX_SHORTFALL_BYTES: usize = 2048;

pub struct Document {
    pub asked: Url,
    /// The call's argument of this name.
    pub whole: bool,
    pub status: StatusCode,
    /// The address after the redirects.
    pub url: Url,
    pub text: String,
    /// Tend's own remarks on the text, which are shown with every part.
    pub notes: Vec<String>,
}

impl Document {
    /// Returns the tool's result for the part that starts at the byte `offset`.
    pub fn part_from(&self, offset: usize) -> Result<String, String> {
        let length = self.text.len();
        if offset > 0 && offset >= length {
            return Err(format!("`offset` is past the end: the text has {length} bytes"));
        }
        let start = self.text.floor_char_boundary(offset);
        let end = start + part_length(&self.text[start..]);
        let mut result = format!("[{}] {}", self.status, wrap_untrusted(self.url.as_str(), &self.text[start..end]));
        result.extend(self.notes.iter().map(|note| format!("\n[{note}]")));
        if end < length {
            let whole = if self.whole { " and whole" } else { "" };
            result += &format!("\n[cut: the text has {length} bytes; read on with offset {end}{whole}]");
        }
        Ok(result)
    }
}

fn part_length(text: &str) -> usize {
    if text.len() <= MAX_RESULT_BYTES {
        return text.len();
    }
    let [earliest, latest] = [MAX_SHORTFALL_BYTES, 0].map(|short| text.floor_char_boundary(MAX_RESULT_BYTES - short));
    let separator = ['\n', ' ', '"'].into_iter().find_map(|separator| text[earliest..latest].rfind(separator));
    separator.map_or(latest, |place| earliest + place + 1)
}

/// The long documents that a turn has begun to read, oldest first. Later parts come from here, because a front page or
/// a feed may have changed by then, and the text between two parts would be lost.
#[derive(Default)]
pub struct OpenDocuments(Mutex<Vec<Arc<Document>>>);

impl OpenDocuments {
    /// Returns the latest text of `url`. A model that reads on may give either address, and may leave out `whole`.
    pub(super) fn find(&self, url: &Url, whole: bool) -> Option<Arc<Document>> {
        let is_meant = |open: &&Arc<Document>| [&open.asked, &open.url].contains(&url) && (open.whole || !whole);
        self.lock().iter().rfind(is_meant).cloned()
    }

    pub(super) fn keep(&self, document: Arc<Document>) {
        let mut open = self.lock();
        open.retain(|older| older.asked != document.asked);
        if document.text.len() > MAX_RESULT_BYTES {
            open.push(document);
        }
        while open.len() > 1 && open.iter().map(|document| document.text.len()).sum::<usize>() > MAX_KEPT_BYTES {
            open.remove(0);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Document>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_ends_after_a_line_or_a_word_if_one_ends_near_the_limit() {
        for (unit, ending) in [("a line\n", "\n"), ("https://example.org/é ", " "), ("é", "é"), ("€", "€")] {
            let text = unit.repeat(MAX_RESULT_BYTES);
            let part = &text[..part_length(&text)];
            assert!(part.ends_with(ending), "{unit}");
            assert!((MAX_RESULT_BYTES - MAX_SHORTFALL_BYTES..=MAX_RESULT_BYTES).contains(&part.len()), "{unit}");
        }
    }
}
