//! Tests the providers of models: their dialects, their failures and the budgets for them.

mod bad_streams;
mod budgets;
mod conformance;
mod fallbacks;
mod files;
mod model_keys;
mod outages;
mod repairs;
mod tool_images;
mod transcription;
