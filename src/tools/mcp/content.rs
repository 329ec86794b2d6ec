//! Converts what MCP servers send into the form that a model is given.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    sync::{Arc, Mutex, PoisonError},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::TryStreamExt;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;
use tokio::{io::AsyncRead, net::unix::pipe};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};

use crate::{
    domain::{
        message::attachment::{File, FileKind, MAX_FILES},
        run::turn::result_images::{IMAGE_MARK, UNSHOWN_NOTE},
    },
    process::StdioChild,
};

/// What a tool has answered.
pub struct ToolOutput {
    pub text: String,
    /// The text has a mark in the place of each of these.
    pub images: Vec<File>,
    pub is_error: bool,
}

impl ToolOutput {
    pub fn of(result: CallToolResult) -> Self {
        let (mut images, is_error) = (Vec::new(), result.is_error == Some(true));
        Self { text: text_of(result, &mut images), images, is_error }
    }
}

/// Adds the file to `images` if its bytes are an image that models take and there is room. Returns the mark for it.
fn keep_image(base64: &str, images: &mut Vec<File>) -> Option<String> {
    let content = BASE64_STANDARD.decode(base64).ok().filter(|_| images.len() < MAX_FILES)?;
    let name = format!("image-{}.{}", images.len() + 1, infer::get(&content)?.extension());
    images.push(File::new(&name, content.into()).ok().filter(|file| file.attachment.kind() == FileKind::Image)?);
    Some(IMAGE_MARK.to_owned())
}

/// Returns a tool's result as text, and moves its images to `images`. Audio and binary files are replaced by notes.
fn text_of(result: CallToolResult, images: &mut Vec<File>) -> String {
    let mut binaries = HashSet::new();
    let mut note_in_place_of = |base64: String, note: String| {
        let mark = keep_image(&base64, images);
        binaries.extend(Some(base64).filter(|base64| !base64.is_empty()));
        mark.unwrap_or(note)
    };
    let piece = |block| match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::ResourceLink(link) => format!("[a link to {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                let kind = mime_type.as_deref().unwrap_or("binary");
                note_in_place_of(blob, format!("[the file {uri} ({kind}), which you cannot be shown]"))
            }
            _ => "[a file, which you cannot be shown]".to_owned(),
        },
        ContentBlock::Image(image) => note_in_place_of(image.data, UNSHOWN_NOTE.to_owned()),
        ContentBlock::Audio(sound) => note_in_place_of(sound.data, UNSHOWN_NOTE.to_owned()),
        _ => UNSHOWN_NOTE.to_owned(),
    };
    let mut pieces: Vec<String> = result.content.into_iter().map(piece).collect();
    // A server should repeat its structured result as text, but some put only a summary there.
    let is_repeated = |structured: &Value| {
        let repeats = |text: &String| {
            let as_json = serde_json::from_str::<Value>(text).ok();
            let alone =
                structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
            [Some(structured), alone]
                .into_iter()
                .flatten()
                .any(|value| value == text || as_json.as_ref() == Some(value))
        };
        pieces.iter().any(repeats)
    };
    if let Some(mut structured) = result.structured_content.filter(|structured| !is_repeated(structured)) {
        replace_binaries(&binaries, &mut structured);
        pieces.push(structured.to_string());
    }
    if pieces.is_empty() { "(no output)".to_owned() } else { pieces.join("\n") }
}

/// Replaces each of `binaries` in a structured result with a placeholder, because base64 is useless to a model.
fn replace_binaries(binaries: &HashSet<String>, value: &mut Value) {
    match value {
        Value::String(text) if binaries.contains(text) => *text = "[binary]".to_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_binaries(binaries, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_binaries(binaries, field)),
        _ => {}
    }
}

/// The names of a server's tools that can only be called as MCP tasks. Tend does not support those, so it hides them.
#[derive(Clone, Default)]
pub struct TaskOnlyTools(Arc<Mutex<BTreeSet<String>>>);

impl TaskOnlyTools {
    pub fn has(&self, tool: &str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains(tool)
    }

    /// Records the task-only tools if `message` is a tool list. This reads the raw JSON, as `rmcp` drops that field.
    fn note(&self, message: &str) {
        let Some(Ok(message)) = message.contains("taskSupport").then(|| serde_json::from_str::<Value>(message)) else {
            return;
        };
        let tools = message["result"]["tools"].as_array().into_iter().flatten();
        let names = tools.filter(|tool| tool["execution"]["taskSupport"] == "required").map(|tool| &tool["name"]);
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(names.filter_map(Value::as_str).map(str::to_owned));
    }

    /// Records a tool as task-only after its call was refused with MCP's error code for that. Over HTTP, the raw tool
    /// list cannot be inspected.
    pub fn note_refusal(&self, tool: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(tool.to_owned());
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Returns a reader that passes a server's stdout through unchanged, and inspects each line for task-only tools.
    pub fn watch(&self, stdout: pipe::Receiver) -> impl AsyncRead + Send + Unpin + use<> {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), StdioChild::MAX_MESSAGE_BYTES);
        let (names, lines) = (self.clone(), FramedRead::new(stdout, codec).map_err(io::Error::other));
        let lines = lines.inspect_ok(move |line| names.note(&String::from_utf8_lossy(line)));
        StreamReader::new(lines.map_ok(|line| Bytes::from([&line[..], b"\n"].concat())))
    }
}
