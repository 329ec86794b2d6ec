//! A request to a model, before it is translated into a provider's dialect.
//!
//! Providers want their own replies sent back unchanged, and some bind a reply's reasoning to everything that came
//! before it. Each reply is therefore sealed with a digest of the request that it answered, and the seal is checked
//! when a later request is built.

use std::iter::{self, Peekable};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    conversation::{self, Entry},
    result_images,
};
use crate::domain::{
    base::{string_enum, text::digest},
    message::attachment::Attachment,
    run::journal::{Reply, ToolCall},
};

string_enum! {
    /// How much a model reasons before it answers.
    pub enum Reasoning {
        Off = "off",
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

/// The system prompt and the tools, with which every request of a turn begins. A preamble is fixed when the turn
/// starts, and is stored once under its hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Preamble {
    /// The pieces of the system prompt.
    pub sections: Vec<Section>,
    pub tools: Vec<ToolDefinition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Section {
    /// The name of this section in error messages, such as `MEMORY.md`.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

impl Preamble {
    /// Returns a preamble that has only a system prompt, and no tools.
    pub fn from_system_prompt(instruction: impl Into<String>) -> Self {
        Self { sections: vec![Section::built_in(instruction)], tools: Vec::new() }
    }

    pub fn system(&self) -> String {
        self.sections.iter().map(|section| section.text.as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(json!(self).to_string()))
    }

    /// Returns the name of each part, and roughly how many bytes it adds to a request.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        let size = |tool: &ToolDefinition| tool.name.len() + tool.description.len() + tool.schema.to_string().len();
        let tools = ("the list of tools", self.tools.iter().map(size).sum());
        self.sections.iter().map(|section| (section.name.as_str(), section.text.len())).chain([tools])
    }

    pub fn bytes(&self) -> usize {
        self.sizes().map(|(_, bytes)| bytes).sum()
    }
}

impl Section {
    /// Returns a section whose text comes from Tend itself.
    pub fn built_in(text: impl Into<String>) -> Self {
        Self { name: "the system prompt".to_owned(), text: text.into() }
    }
}

/// A reply in the form in which its provider sent it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OriginalReply {
    /// Identifies the model by its API, address and name. The blocks can be sent back only to that model.
    pub source: String,
    /// A digest of the blocks and of the request that they answered.
    pub seal: String,
    pub blocks: Value,
    /// Roughly how many bytes the reasoning in the blocks adds to a later request.
    pub reasoning_bytes: usize,
}

/// A request to a model, in a form that does not depend on the provider.
#[derive(Clone, Debug)]
pub struct Request {
    pub system: String,
    pub tools: Vec<ToolDefinition>,
    pub messages: Vec<Message>,
    /// If set, this overrides the model's own `reasoning` setting.
    pub reasoning: Option<Reasoning>,
    /// Whether a later request is likely to start with all of this one, which makes it worth caching.
    pub should_cache: bool,
    /// The approximate size of the request.
    pub bytes: usize,
    source: String,
    digest: String,
}

#[derive(Clone, Debug, Serialize)]
pub enum Message {
    User(Vec<Part>),
    Assistant {
        text: String,
        calls: Vec<ToolCall>,
        blocks: Blocks,
    },
    /// The results of the previous message's tool calls, in the same order.
    Results(Vec<ToolResult>),
}

/// One piece of a user's message.
#[derive(Clone, Debug, Serialize)]
pub enum Part {
    Text(String),
    /// An image or a PDF. Its content is loaded only just before the request is sent.
    File {
        attachment: Attachment,
        #[serde(skip)]
        content: Bytes,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Part>,
}

/// Whether a reply's original blocks can be sent back to the model that is being called.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Blocks {
    /// The blocks are sent back unchanged.
    Intact(Value),
    /// The blocks came from this model, but they or the conversation before them have changed. Only the parts that are
    /// not bound to that conversation can be sent back.
    Stale(Value),
    /// There are no blocks from this model, so it is sent only the text and the calls.
    Absent,
}

impl Request {
    /// Builds a request from a conversation. `source` identifies the model that will be called.
    pub fn new(source: &str, preamble: &Preamble, entries: Vec<Entry>) -> Self {
        let bytes = preamble.bytes() + conversation::estimated_bytes(&entries);
        let system = preamble.system();
        let mut hasher = Sha256::new_with_prefix(json!([source, system, preamble.tools]).to_string());
        let mut messages = Vec::new();
        let mut portable_ids = (1..).map(|number: usize| format!("c{number:08}"));
        let mut entries = entries.into_iter().peekable();
        while let Some(entry) = entries.next() {
            let before = messages.len();
            match entry {
                Entry::User(text) => {
                    messages.push(Message::User([vec![Part::Text(text)], take_files(&mut entries)].concat()))
                }
                // Tool results are consumed together with their reply, below. No provider accepts a result without its
                // call.
                Entry::Tool { .. } | Entry::File(_) => {}
                Entry::Assistant(Reply { text, mut calls, original, .. }) => {
                    let blocks = Blocks::of(original, source, &hex::encode(hasher.clone().finalize()));
                    if !matches!(blocks, Blocks::Intact(_)) {
                        calls.iter_mut().zip(&mut portable_ids).for_each(|(call, id)| make_portable(call, id));
                    }
                    let results = calls.iter().map_while(|call| {
                        let result = entries.next_if(|entry| matches!(entry, Entry::Tool { .. }));
                        let Some(Entry::Tool { name, text, .. }) = result else { return None };
                        let images = take_files(&mut entries);
                        let text = result_images::note_unshown(&name, text, images.len());
                        Some(ToolResult { id: call.id.clone(), name: call.name.clone(), text, images })
                    });
                    let results: Vec<_> = results.collect();
                    messages.push(Message::Assistant { text, calls, blocks });
                    messages.extend((!results.is_empty()).then_some(Message::Results(results)));
                }
            }
            hasher.update(messages[before..].iter().map(|message| json!(message).to_string()).collect::<String>());
        }
        Self {
            system,
            tools: preamble.tools.clone(),
            messages,
            reasoning: None,
            should_cache: false,
            bytes,
            source: source.to_owned(),
            digest: hex::encode(hasher.finalize()),
        }
    }

    pub fn has_files(&self) -> bool {
        let is_file = |part: &Part| matches!(part, Part::File { .. });
        self.messages.iter().any(|message| match message {
            Message::User(parts) => parts.iter().any(is_file),
            Message::Results(results) => results.iter().flat_map(|result| &result.images).any(is_file),
            Message::Assistant { .. } => false,
        })
    }

    /// Returns the parts of the user's messages, and the images of the tools' results.
    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Part> {
        self.messages.iter_mut().flat_map(|message| match message {
            Message::User(parts) => parts.iter_mut().collect(),
            Message::Results(results) => results.iter_mut().flat_map(|result| &mut result.images).collect(),
            Message::Assistant { .. } => Vec::new(),
        })
    }

    /// Seals `blocks` as the reply to this request.
    pub fn seal(&self, blocks: Value, reasoning_bytes: usize) -> Box<OriginalReply> {
        Box::new(OriginalReply {
            source: self.source.clone(),
            seal: seal(&self.digest, &blocks),
            blocks,
            reasoning_bytes,
        })
    }
}

/// Takes the files that come next, which belong to the entry before them.
fn take_files(entries: &mut Peekable<impl Iterator<Item = Entry>>) -> Vec<Part> {
    let next = || match entries.next_if(|entry| matches!(entry, Entry::File(_)))? {
        Entry::File(attachment) => Some(Part::File { attachment, content: Bytes::new() }),
        _ => None,
    };
    iter::from_fn(next).collect()
}

impl Blocks {
    fn of(original: Option<Box<OriginalReply>>, source: &str, digest_so_far: &str) -> Self {
        match original.filter(|original| original.source == source) {
            Some(original) if original.seal == seal(digest_so_far, &original.blocks) => Self::Intact(original.blocks),
            Some(original) => Self::Stale(original.blocks),
            None => Self::Absent,
        }
    }
}

fn seal(request_digest: &str, blocks: &Value) -> String {
    digest(format!("{request_digest}{blocks}"))
}

/// Rewrites a call into a form that every provider accepts. Mistral is the strictest about ids, and requires exactly
/// nine letters or digits.
fn make_portable(call: &mut ToolCall, id: String) {
    const MAX_NAME_CHARS: usize = 64;
    call.id = id;
    // The model may have invented the name or garbled the arguments. The call's result already reports that.
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    call.name = call.name.chars().map(plain).take(MAX_NAME_CHARS).collect();
    if !call.arguments.is_object() {
        call.arguments = json!({});
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a turn with two rounds of tool calls. Each reply is sealed as it would be on arrival.
    fn turn(preamble: &Preamble) -> Vec<Entry> {
        let mut entries = vec![Entry::User("Go.".to_owned())];
        for round in ["first", "second"] {
            let original = Request::new("a", preamble, entries.clone()).seal(json!([round]), 10);
            let call = ToolCall { id: round.to_owned(), name: "read".to_owned(), arguments: json!({}) };
            entries.push(Entry::Assistant(Reply { calls: vec![call], original: Some(original), ..Reply::default() }));
            entries.push(Entry::Tool { call: round.to_owned(), name: "read".to_owned(), text: round.to_owned() });
        }
        entries
    }

    /// Describes, for each reply, the state of its blocks and the id under which its call's result is sent.
    fn sent(source: &str, preamble: &Preamble, entries: Vec<Entry>) -> String {
        let describe = |message: &Message| match message {
            Message::User(_) => None,
            Message::Assistant { blocks: Blocks::Intact(_), .. } => Some("intact".to_owned()),
            Message::Assistant { blocks: Blocks::Stale(_), .. } => Some("stale".to_owned()),
            Message::Assistant { blocks: Blocks::Absent, .. } => Some("absent".to_owned()),
            Message::Results(results) => Some(results[0].id.clone()),
        };
        Request::new(source, preamble, entries).messages.iter().filter_map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn blocks_go_back_only_to_their_model_and_only_after_what_they_followed() {
        let preamble = Preamble::from_system_prompt("Be brief.");
        assert_eq!(sent("a", &preamble, turn(&preamble)), "intact first intact second");
        assert_eq!(sent("b", &preamble, turn(&preamble)), "absent c00000001 absent c00000002");
        assert_eq!(
            sent("a", &Preamble::from_system_prompt("Be long."), turn(&preamble)),
            "stale c00000001 stale c00000002"
        );

        let mut trimmed = turn(&preamble);
        trimmed[2] = Entry::Tool { call: "first".to_owned(), name: "read".to_owned(), text: "[cut]".to_owned() };
        assert_eq!(sent("a", &preamble, trimmed), "intact first stale c00000001");

        let mut redacted = turn(&preamble);
        let Entry::Assistant(Reply { original: Some(original), .. }) = &mut redacted[1] else { panic!() };
        original.blocks = json!(["[secret]"]);
        assert_eq!(sent("a", &preamble, redacted), "stale c00000001 stale c00000002");
    }

    #[test]
    fn a_result_that_follows_no_call_is_not_sent() {
        let result = Entry::Tool { call: "1".to_owned(), name: "message".to_owned(), text: "Queued.".to_owned() };
        assert_eq!(sent("a", &Preamble::default(), vec![Entry::User("Go.".to_owned()), result]), "");
    }
}
