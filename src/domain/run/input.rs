//! The input of a run: untrusted text that comes from outside Tend.

use serde::{Deserialize, Serialize};

use crate::domain::base::{id::RunId, text::truncate_middle, untrusted::wrap_untrusted};

/// The source of an input that a person gave to one run. Such an input is not an event of its job.
pub const BY_HAND: &str = "`tend jobs run --input`";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Input {
    /// Where the text came from. Tend itself writes this description.
    pub source: String,
    pub text: String,
    /// The chain of jobs whose runs led to this input, in order.
    pub via: Vec<String>,
    /// The run with whose result the text may end. The store then refers to that result, and does not copy it.
    #[serde(skip)]
    pub result_of: Option<RunId>,
}

impl Input {
    /// Formats the input for a model, truncated to `max_bytes` and marked as untrusted. Returns `None` if it is blank.
    pub fn as_untrusted(&self, max_bytes: usize) -> Option<String> {
        let text = self.text.trim();
        (!text.is_empty()).then(|| wrap_untrusted(&self.source, &truncate_middle(text, max_bytes)))
    }
}
