//! The images in the results of tool calls: which of them a request carries, and what stands in for the others.
//!
//! In a list of entries, a result's images are the `File` entries that follow it. Its text has a mark for each.

use super::{conversation::Entry, exposure::is_mcp_tool};
use crate::domain::message::attachment::{Attachment, MAX_FILES};

pub const IMAGE_MARK: &str = "[an image, which comes with this result]";
pub const UNSHOWN_NOTE: &str = "[an image or a sound, which you cannot be shown]";
/// A request has at most this many images from its own turn. With more, Anthropic accepts only small ones.
const MAX_SHOWN: usize = 2 * MAX_FILES;
/// Later turns see this many of a turn's images, and pay for them.
pub const KEPT_FOR_LATER_TURNS: usize = 4;

/// Keeps the images that `stays` accepts. It is asked about the newest first, and is told whether the model has replied
/// since that image came.
pub fn retain(entries: &mut Vec<Entry>, mut stays: impl FnMut(&Attachment, bool) -> bool) {
    let mut was_seen = false;
    entries.reverse();
    entries.retain(|entry| {
        was_seen |= matches!(entry, Entry::Assistant(_));
        if let Entry::File(image) = entry { stays(image, was_seen) } else { true }
    });
    entries.reverse();
}

pub fn keep_newest(entries: &mut Vec<Entry>, count: usize) {
    let mut places = 0..count;
    retain(entries, |_, _| places.next().is_some());
}

/// Drops the oldest images once there are too many. They go in batches, because each drop defeats the provider's cache.
pub fn limit(entries: &mut Vec<Entry>) {
    let count = entries.iter().filter(|entry| matches!(entry, Entry::File(_))).count();
    keep_newest(entries, count - count.saturating_sub(MAX_SHOWN).next_multiple_of(MAX_FILES));
}

/// Returns the text of a result of `tool` that is sent with `shown` images, with a note for each of the others.
pub fn note_unshown(tool: &str, text: String, shown: usize) -> String {
    match text.matches(IMAGE_MARK).count().saturating_sub(shown) {
        unshown @ 1.. if is_mcp_tool(tool) => text.replacen(IMAGE_MARK, UNSHOWN_NOTE, unshown),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_images_go_in_batches_and_never_those_of_the_latest_result() {
        let image = |bytes| Attachment { name: "a".into(), media_type: "image/png".into(), bytes, hash: "1".into() };
        for (count, first_kept) in [(1, 0), (20, 0), (21, 10), (30, 10), (31, 20)] {
            let mut entries: Vec<_> = (0..count).map(image).map(Entry::File).collect();
            limit(&mut entries);
            assert!(matches!(&entries[0], Entry::File(first) if first.bytes == first_kept), "{count}");
            assert_eq!(entries.len(), count - first_kept);
        }
    }

    #[test]
    fn only_the_marks_of_missing_images_become_notes() {
        let text = format!("{IMAGE_MARK} {IMAGE_MARK}");
        for (tool, shown, expected) in [
            ("shop__photo", 2, text.clone()),
            ("shop__photo", 1, format!("{UNSHOWN_NOTE} {IMAGE_MARK}")),
            ("shop__photo", 0, format!("{UNSHOWN_NOTE} {UNSHOWN_NOTE}")),
            ("read", 0, text.clone()),
        ] {
            assert_eq!(note_unshown(tool, text.clone(), shown), expected);
        }
    }
}
