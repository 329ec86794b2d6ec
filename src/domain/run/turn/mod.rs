//! The rules for what a turn sends to a model, and for how it interprets the reply.

pub mod conversation;
pub mod evidence;
pub mod exposure;
pub mod failure;
pub mod fallback;
pub mod files;
pub mod history;
pub mod json;
pub mod last_report;
pub mod markup;
pub mod notes;
pub mod outside;
pub mod progress;
pub mod repetition;
pub mod reply;
pub mod request;
pub mod result_images;
pub mod schema;
pub mod seen_files;
pub mod speech;
pub mod text_calls;
pub mod window;
pub mod workspace_copies;
