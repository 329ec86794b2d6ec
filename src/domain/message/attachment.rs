//! Files that travel with a message, in either direction: their limits, and what their names and bytes must be.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::base::text::start_of;

/// The size of the largest file. Telegram lets a bot download no more, and a file is held in memory whole.
pub const MAX_FILE_BYTES: usize = 20 * 1024 * 1024;
/// The most files that one message has. An album on Telegram and a message on Discord have the same limit.
pub const MAX_FILES: usize = 10;
/// This leaves room for a prefix within the 255 bytes that Linux allows a file's name.
const MAX_NAME_BYTES: usize = 200;
const NAME_SHOWN_CHARS: usize = 60;

const PDF: &str = "application/pdf";
const PLAIN_TEXT: &str = "text/plain";
const UNKNOWN_TYPE: &str = "application/octet-stream";
/// The formats of images that models and chat apps commonly accept.
const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

/// A file that came or goes with a message. Its bytes are stored once, under `hash`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub name: String,
    /// The type that the bytes have, whatever the name or the sender says.
    pub media_type: String,
    pub bytes: usize,
    /// The SHA-256 of the bytes, in hex.
    pub hash: String,
}

/// An attachment together with its bytes.
#[derive(Clone, PartialEq)]
pub struct File {
    pub attachment: Attachment,
    pub content: Bytes,
}

/// What a model can make of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Image,
    Pdf,
    Text,
    Other,
}

impl File {
    /// Fails with a clause such as "it is empty" if the name or the size is not acceptable.
    pub fn new(name: &str, content: Bytes) -> Result<Self, String> {
        check_name(name)?;
        check_size(content.len())?;
        if content.is_empty() {
            return Err("it is empty".to_owned());
        }
        let attachment = Attachment {
            name: name.to_owned(),
            media_type: detect_type(name, &content).to_owned(),
            bytes: content.len(),
            hash: hex::encode(Sha256::digest(&content)),
        };
        Ok(Self { attachment, content })
    }

    /// Returns the content as text. This is meaningful only for a file of the kind `Text`.
    pub fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode(&self.content).0
    }
}

/// The content is left out, because it may be large and private.
impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.attachment.fmt(f)
    }
}

impl Attachment {
    pub fn kind(&self) -> FileKind {
        match self.media_type.as_str() {
            PDF => FileKind::Pdf,
            image if IMAGE_TYPES.contains(&image) => FileKind::Image,
            text if text.starts_with("text/") => FileKind::Text,
            _ => FileKind::Other,
        }
    }

    /// Fails if the name, or the type that the sender `claimed`, promises an image, a PDF or a text that the bytes are
    /// not. An image under the extension of another image format is accepted, since apps convert without renaming.
    pub fn check_type(&self, claimed: Option<&str>) -> Result<(), String> {
        let actual = self.media_type.as_str();
        let broken_promise = |promised: &str| match promised {
            PDF if actual != PDF => Some("a PDF"),
            _ if IMAGE_TYPES.contains(&promised) && !actual.starts_with("image/") => Some("an image"),
            // A text in an older encoding has no type that can be recognised.
            PLAIN_TEXT if self.kind() != FileKind::Text && actual != UNKNOWN_TYPE => Some("text"),
            _ => None,
        };
        let mut promises = claimed.into_iter().chain(mime_guess::from_path(&self.name).first_raw());
        promises.find_map(broken_promise).map_or(Ok(()), |what| Err(format!("it claims to be {what}, and is not")))
    }
}

/// Describes the file, as in `chart.png (image/png, 48 KiB)`.
impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({}, {} KiB)", self.name, self.media_type, self.bytes.div_ceil(1024))
    }
}

/// Fails unless `name` is the plain name of a file, which is safe to use in a folder and in a header.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.contains(['/', '\\']) || matches!(name, "." | "..") {
        Err("its name is a path".to_owned())
    } else if name.trim().is_empty() || name.contains(char::is_control) {
        Err("its name is blank, or has a control character".to_owned())
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("its name is over {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}

pub fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_FILE_BYTES { Err(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)) } else { Ok(()) }
}

pub fn check_count(files: usize) -> Result<(), String> {
    if files > MAX_FILES { Err(format!("a message has {MAX_FILES} files at most")) } else { Ok(()) }
}

/// Quotes a name that may be anything as inline code, for a reply in Markdown.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", start_of(name, NAME_SHOWN_CHARS).replace(|c: char| c == '`' || c.is_control(), "?"))
}

/// Text is recognised before the signatures of binary formats, because some of those are plain words, such as "GIF".
fn detect_type(name: &str, content: &[u8]) -> &'static str {
    let signature = infer::get(content).map(|found| found.mime_type());
    let (encoding, mark_bytes) = encoding_rs::Encoding::for_bom(content).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&content[mark_bytes..]);
    if signature != Some(PDF) && text.is_some_and(|text| !text.contains('\0')) {
        mime_guess::from_path(name).first_raw().filter(|named| named.starts_with("text/")).unwrap_or(PLAIN_TEXT)
    } else {
        signature.unwrap_or(UNKNOWN_TYPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

    fn file(name: &str, content: &'static [u8]) -> Result<File, String> {
        File::new(name, Bytes::from_static(content))
    }

    #[test]
    fn the_bytes_decide_the_type() {
        for (name, content, expected) in [
            ("photo.jpg", PNG, "image/png"),
            ("scan", b"%PDF-1.4\n", PDF),
            ("ideas.txt", b"GIFT ideas", PLAIN_TEXT),
            ("table.csv", b"\xef\xbb\xbfa,b", "text/csv"),
            ("notepad.txt", b"\xff\xfea\0b\0", PLAIN_TEXT),
            ("main.ts", b"let a = 1", PLAIN_TEXT),
            ("latin1.csv", b"caf\xe9,1", UNKNOWN_TYPE),
        ] {
            assert_eq!(file(name, content).unwrap().attachment.media_type, expected, "{name}");
        }
        assert_eq!(file("notepad.txt", b"\xff\xfea\0b\0").unwrap().text(), "ab");
    }

    #[test]
    fn a_file_must_be_what_it_claims_to_be() {
        for (name, claimed, content, is_accepted) in [
            ("photo.jpg", Some("image/jpeg"), PNG, true),
            ("photo.PNG", None, b"#!/bin/sh".as_slice(), false),
            ("photo", Some("image/png"), b"words", false),
            ("bill.pdf", None, PNG, false),
            ("notes.txt", None, PNG, false),
            ("notes.txt", None, b"caf\xe9 au lait", true),
            ("drawing.svg", Some("image/svg+xml"), b"<svg/>", true),
        ] {
            assert_eq!(file(name, content).unwrap().attachment.check_type(claimed).is_ok(), is_accepted, "{name}");
        }
    }

    #[test]
    fn a_bad_name_or_size_is_refused_with_its_cause() {
        for (name, content, cause) in [
            ("../AGENTS.md", PNG, "a path"),
            ("C:\\a.png", PNG, "a path"),
            ("..", PNG, "a path"),
            ("a\r\nBcc: b", PNG, "control character"),
            (" ", PNG, "blank"),
            (&"a".repeat(201), PNG, "over 200 bytes"),
            ("a.txt", b"", "empty"),
        ] {
            assert!(file(name, content).unwrap_err().contains(cause), "{name}");
        }
        assert_eq!([MAX_FILE_BYTES, MAX_FILE_BYTES + 1].map(|bytes| check_size(bytes).is_ok()), [true, false]);
    }
}
