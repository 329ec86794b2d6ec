//! The buttons under a message. Pressing one gives a chat command, so a button can do nothing that typing could not.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Button {
    pub label: String,
    /// The command names the id of what it acts on, so that an old button cannot act on something newer. Telegram
    /// allows it 64 bytes.
    pub command: String,
}

impl Button {
    pub fn new(label: impl Into<String>, command: String) -> Self {
        Self { label: label.into(), command }
    }
}
