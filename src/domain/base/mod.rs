//! Small types and rules that the rest of the domain builds on.

pub mod backoff;
pub mod byte_size;
pub mod env_file;
pub mod fetch_policy;
pub mod html;
pub mod id;
pub mod inheritance;
pub mod lines;
pub mod problem;
pub mod redaction;
pub mod secret;
pub mod session_key;
pub mod signature;
mod string_enum;
pub mod text;
pub mod toml_table;
pub mod untrusted;

pub(crate) use string_enum::{StringEnum, string_enum};

/// The name that is recorded for the person who acts through the command line or the API.
pub const OPERATOR: &str = "the operator";
