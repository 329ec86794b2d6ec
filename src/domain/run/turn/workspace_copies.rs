//! Decides where the files that people send are put in a workspace, and which of those copies are deleted.

use bytes::Bytes;

use crate::{
    calendar::Timestamp,
    domain::message::attachment::{Attachment, File, FileKind},
};

pub const FOLDER: &str = "attachments";
/// Keeps the copies out of git, because a goal's workspace may be a repository.
pub const GIT_IGNORE_RULES: &str = "/.gitignore\n/????????-*\n";
const HASH_PREFIX_CHARS: usize = 8;
/// Limits the copies in one workspace. It leaves room for the largest message, which has 200 MiB.
const MAX_TOTAL_BYTES: u64 = 256 * 1024 * 1024;

/// A file in the workspace's folder of attachments.
pub struct FolderEntry {
    pub name: String,
    pub bytes: u64,
    pub modified_at: Timestamp,
}

/// Returns where a file is put in the workspace. The prefix keeps two files of one name apart, and keeps a file from
/// having a name that an agent loads as its instructions.
pub fn path_of(Attachment { hash, name, .. }: &Attachment) -> String {
    format!("{FOLDER}/{}-{name}", &hash[..HASH_PREFIX_CHARS])
}

/// Returns the bytes of the copy. The file tools read only UTF-8, so a text in UTF-16 is converted.
pub fn content_of(file: File) -> Bytes {
    let is_utf16 = file.attachment.kind() == FileKind::Text && str::from_utf8(&file.content).is_err();
    if is_utf16 { file.text().into_owned().into() } else { file.content }
}

/// Returns the paths of the oldest copies, which are over the limit. A file without the prefix is not Tend's, and stays.
pub fn paths_to_delete(mut entries: Vec<FolderEntry>) -> Vec<String> {
    let is_prefix = |word: &str| word.len() == HASH_PREFIX_CHARS && word.chars().all(|c| c.is_ascii_hexdigit());
    entries.retain(|entry| entry.name.split_once('-').is_some_and(|(word, _)| is_prefix(word)));
    entries.sort_by_key(|entry| entry.modified_at);
    let mut total = 0;
    let is_kept = |entry: &FolderEntry| {
        total += entry.bytes;
        total <= MAX_TOTAL_BYTES
    };
    entries.into_iter().rev().skip_while(is_kept).map(|entry| format!("{FOLDER}/{}", entry.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tends_oldest_copies_are_deleted() {
        let names = ["mine.pdf", "0000000a-old.png", "0000000c-new.png", "0000000b-newest.png"];
        let entry = |(name, second): (&str, i64)| FolderEntry {
            name: name.to_owned(),
            bytes: MAX_TOTAL_BYTES / 2,
            modified_at: Timestamp::from_seconds(second),
        };
        assert_eq!(paths_to_delete(names.into_iter().zip(0..).map(entry).collect()), ["attachments/0000000a-old.png"]);
    }
}
