//! The files of a chat turn: which of them a model is shown, and how the model is told of them.

use serde::{Deserialize, Serialize};

use super::workspace_copies::{self, FOLDER};
use super::{conversation::Entry, speech};
use crate::domain::{
    base::{string_enum, text::list_first, untrusted::wrap_untrusted},
    message::attachment::{Attachment, File, FileKind, MAX_FILES, quote_name},
    run::journal::{Step, StepAction, StepResult, TurnPrompt},
};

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

string_enum! {
    /// Which attached files a request leaves out. Each value also covers those before it.
    #[derive(Default, PartialOrd)]
    pub enum FileTrim {
        #[default]
        Nothing = "nothing",
        /// The images and PDFs of earlier turns, and the images of tools that the model has already replied to.
        Earlier = "earlier",
        /// All PDFs. Many servers take images but no PDFs.
        Pdfs = "pdfs",
        /// All images, so that only text files stay.
        Images = "images",
        All = "all",
    }
}

impl FileTrim {
    /// The repairs to try, in order, when a provider has rejected a request with files.
    pub const REPAIRS: [Self; 3] = [Self::Earlier, Self::Pdfs, Self::Images];

    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    pub fn leaves_out(self, file: &Attachment, is_of_earlier_turn: bool) -> bool {
        self >= match file.kind() {
            FileKind::Text => Self::All,
            _ if is_of_earlier_turn => Self::Earlier,
            FileKind::Pdf => Self::Pdfs,
            FileKind::Image | FileKind::Other => Self::Images,
        }
    }
}

/// Tells the model of the files. Whoever made a file chose its name and its words, so it counts as outside text.
pub fn announce(files: &[&Attachment]) -> String {
    let line = |file: &&Attachment| format!("{file} is in your workspace at {}", workspace_copies::path_of(file));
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
        // Any other file that a model is shown is an image in a format that only its provider takes.
        FileKind::Image | FileKind::Other => IMAGE_AS_TEXT_BYTES,
        FileKind::Pdf => (file.bytes / PDF_SIZE_DIVISOR).clamp(IMAGE_AS_TEXT_BYTES, MAX_PDF_AS_TEXT_BYTES),
        FileKind::Text => file.bytes.min(MAX_TEXT_BYTES),
    }
}

/// Returns how much of `MAX_REQUEST_FILE_BYTES` a file takes.
pub fn request_bytes(file: &Attachment) -> usize {
    if file.kind() == FileKind::Text { estimated_bytes(file) } else { file.bytes }
}

pub fn drop_files(entries: &mut Vec<Entry>) {
    entries.retain(|entry| !matches!(entry, Entry::File(_)));
}

/// Returns a turn's prompt followed by the files that are `shown`. The prompt says so if the message had more files.
pub fn with_prompt(prompt: &str, shown: Vec<&Attachment>, file_count: usize) -> Vec<Entry> {
    let note = |which: &str| format!("\n[You are shown {which} here. Do not guess at a file that you cannot see.]");
    let note = match file_count - shown.len() {
        0 => String::new(),
        _ if shown.is_empty() => note("none of them"),
        unshown => note(&format!("all but {unshown} of them")),
    };
    [Entry::User(format!("{prompt}{note}"))].into_iter().chain(shown.into_iter().cloned().map(Entry::File)).collect()
}

/// Returns a turn's prompt and files as later turns see them, which is as the model that answered saw them.
///
/// If every call failed, only the text files stay. A server may fail on an image without saying why, and would then
/// fail in each later turn that still had it.
pub fn prompt_entries(prompt: &TurnPrompt, steps: &[Step]) -> Vec<Entry> {
    let has_failed =
        |step: &Step| step.action.layout().is_some() && step.result.as_ref().and_then(StepResult::error).is_some();
    let stays = |file: &&Attachment| match unshown_hashes(steps) {
        Some((_, unshown)) => !unshown.contains(&file.hash),
        None => file.kind() == FileKind::Text || !steps.iter().any(has_failed),
    };
    with_prompt(&prompt.text, prompt.files.iter().filter(stays).collect(), prompt.files.len())
}

/// Returns the model that answered, and the hashes of the message's files that it was not shown.
fn unshown_hashes(steps: &[Step]) -> Option<(&str, &[String])> {
    steps.iter().rev().find_map(|step| match &step.action {
        StepAction::Model { model, layout: Some(layout), .. } if step.result.as_ref()?.error().is_none() => {
            Some((model.as_str(), layout.unshown_files.as_slice()))
        }
        _ => None,
    })
}

/// Returns the lines that Tend adds to the answer if the model did not get some of the message's `files`.
pub fn unshown_remark(files: &[ChatFile], steps: &[Step]) -> Option<String> {
    let (model, hashes) = unshown_hashes(steps).filter(|(_, hashes)| !hashes.is_empty())?;
    let unshown = files.iter().filter(|file| hashes.contains(&file.attachment.hash));
    let (recordings, others): (Vec<_>, Vec<_>) = unshown.partition(|file| file.is_speech());
    let (misencoded, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|file| is_misencoded_text(&file.attachment));
    let quoted = |file: &&ChatFile| quote_name(&file.attachment.name);
    let unread = misencoded.iter().map(|file| {
        format!("({} is not UTF-8, so the model was not shown it. Save it as UTF-8, and send it again.)", quoted(file))
    });
    let unheard = recordings.iter().map(|file| {
        let cause = speech::last_error(&file.attachment, steps).unwrap_or("the config has no [transcription]");
        format!("({} could not be transcribed: {cause}.)", quoted(file))
    });
    let unseen = (!others.is_empty()).then(|| {
        let names = list_first(&others.iter().map(quoted).collect::<Vec<_>>(), MAX_FILES);
        format!(
            "(Model \"{model}\" cannot take {names}, for its type or its size, and was not shown it. The file \
             is in the workspace's `{FOLDER}` folder.)"
        )
    });
    Some(unseen.into_iter().chain(unread).chain(unheard).collect::<Vec<_>>().join("\n"))
}

fn is_misencoded_text(file: &Attachment) -> bool {
    let named = mime_guess::from_path(&file.name).first_raw();
    file.kind() == FileKind::Other && named.is_some_and(|named| named.starts_with("text/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trim_leaves_out_one_more_kind_of_file() {
        let files = [("old.png", "image/png"), ("new.pdf", "application/pdf"), ("new.png", "image/png")];
        let files = files.into_iter().chain([("old.txt", "text/plain"), ("new.txt", "text/plain")]).map(
            |(name, media_type)| Attachment {
                name: name.into(),
                media_type: media_type.into(),
                bytes: 1,
                hash: "1".into(),
            },
        );
        for (trim, expected) in [
            (FileTrim::Nothing, "old.png new.pdf new.png old.txt new.txt"),
            (FileTrim::Earlier, "new.pdf new.png old.txt new.txt"),
            (FileTrim::Pdfs, "new.png old.txt new.txt"),
            (FileTrim::Images, "old.txt new.txt"),
            (FileTrim::All, ""),
        ] {
            let kept = files.clone().filter(|file| !trim.leaves_out(file, file.name.starts_with("old")));
            assert_eq!(kept.map(|file| file.name).collect::<Vec<_>>().join(" "), expected, "{trim:?}");
        }
    }
}
