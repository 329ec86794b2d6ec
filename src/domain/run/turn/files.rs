//! The files of a chat turn: where they are put, which of them a model is shown, and how the model is told of them.

use serde::{Deserialize, Serialize};

use super::conversation::Entry;
use crate::domain::{
    base::{text::list_first, untrusted::wrap_untrusted},
    message::attachment::{Attachment, File, FileKind, MAX_FILES, quote_name},
    run::journal::{Step, StepAction},
};

/// The folder of a workspace that gets the files which people send.
const FOLDER: &str = "attachments";
const HASH_PREFIX_CHARS: usize = 8;
/// A file stays in the context for this many turns after its own, so that the person can ask more about it. It is paid
/// for in each of them.
pub const TURNS_WITH_FILES: usize = 3;
/// Limits the files in one request. In base64 they then stay under the 20 MB that Gemini accepts.
pub const MAX_REQUEST_FILE_BYTES: usize = 14 * 1024 * 1024;
/// The model is shown this much of a text file, and can read the rest in the workspace.
const MAX_TEXT_BYTES: usize = 32 * 1024;
/// Providers scale an image down to about 1,600 tokens, which is what this much text takes.
const IMAGE_AS_TEXT_BYTES: usize = 4800;
/// What a PDF takes depends on its pages, which Tend does not count. Its size is divided by this number instead.
const PDF_SIZE_DIVISOR: usize = 8;
const MAX_PDF_AS_TEXT_BYTES: usize = 96 * 1024;

/// A file that came with a chat message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChatFile {
    pub attachment: Attachment,
    pub is_voice: bool,
    pub is_forwarded: bool,
}

impl ChatFile {
    pub fn is_speech(&self) -> bool {
        self.is_voice || self.attachment.media_type.starts_with("audio/")
    }

    /// Returns whether the file is the sender speaking, which stands for a message that they could have typed.
    pub fn is_senders_voice(&self) -> bool {
        self.is_voice && !self.is_forwarded
    }
}

/// Returns where a file is put in the workspace. The prefix keeps two files of one name apart, and keeps a file from
/// having a name that an agent loads as its instructions.
pub fn workspace_path(Attachment { hash, name, .. }: &Attachment) -> String {
    format!("{FOLDER}/{}-{name}", &hash[..HASH_PREFIX_CHARS])
}

/// Tells the model of the files. Whoever made a file chose its name and its words, so it counts as outside text.
pub fn announce(files: &[&Attachment]) -> String {
    let line = |file: &&Attachment| format!("{file} is in your workspace at {}", workspace_path(file));
    wrap_untrusted("the files that came with this message", &files.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// Returns a text file as the model is shown it.
pub fn as_text(file: &File, redact: impl Fn(&str) -> String) -> String {
    let text = redact(&file.text());
    let shown = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    let cut = if shown.len() < text.len() { "\n[Cut here. The whole file is in your workspace.]" } else { "" };
    wrap_untrusted("an attached file", &format!("{}\n\n{shown}", file.attachment.name)) + cut
}

/// Estimates how much of the context window a file takes, in bytes of text.
pub fn estimated_bytes(file: &Attachment) -> usize {
    match file.kind() {
        FileKind::Image => IMAGE_AS_TEXT_BYTES,
        FileKind::Pdf => (file.bytes / PDF_SIZE_DIVISOR).clamp(IMAGE_AS_TEXT_BYTES, MAX_PDF_AS_TEXT_BYTES),
        FileKind::Text | FileKind::Other => file.bytes.min(MAX_TEXT_BYTES),
    }
}

/// Returns how much of `MAX_REQUEST_FILE_BYTES` a file takes.
pub fn request_bytes(file: &Attachment) -> usize {
    if file.kind() == FileKind::Text { estimated_bytes(file) } else { file.bytes }
}

pub fn drop_files(entries: &mut Vec<Entry>) {
    entries.retain(|entry| !matches!(entry, Entry::File(_)));
}

/// Returns the note that tells the model how many of the message's files it is not shown.
pub fn unshown_note(count: usize, of: usize) -> String {
    let which = if count == of { "none of them".to_owned() } else { format!("all but {count} of them") };
    format!("\n[You are shown {which} here. Do not guess at a file that you cannot see.]")
}

/// Returns the names of the message's files that the model which answered was not shown.
pub fn unshown_names(steps: &[Step]) -> Option<(&str, &[String])> {
    steps.iter().rev().find_map(|step| match &step.action {
        StepAction::Model { model, layout: Some(layout), .. } if step.result.as_ref()?.error().is_none() => {
            Some((model.as_str(), layout.unshown_files.as_slice()))
        }
        _ => None,
    })
}

/// Returns the line that Tend adds to the answer if the model could not take some of the message's files.
pub fn unshown_remark(steps: &[Step]) -> Option<String> {
    let (model, names) = unshown_names(steps).filter(|(_, names)| !names.is_empty())?;
    let names = list_first(&names.iter().map(|name| quote_name(name)).collect::<Vec<_>>(), MAX_FILES);
    Some(format!(
        "(Model \"{model}\" cannot take {names}, for its type or its size, and was not shown it. Text must be UTF-8. \
         The file is in the workspace's `{FOLDER}` folder.)"
    ))
}
