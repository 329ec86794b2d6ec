//! Outside text that a run is given.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{untrusted::as_untrusted, window::clip};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    /// In Tend's own words.
    pub source: String,
    pub text: String,
    /// The jobs whose runs brought it about, one after the other.
    pub via: Vec<String>,
}

impl Input {
    /// For a model.
    pub fn as_untrusted(&self, most_bytes: usize) -> Option<String> {
        let text = self.text.trim();
        (!text.is_empty()).then(|| as_untrusted(&self.source, &clip(text, most_bytes)))
    }
}
