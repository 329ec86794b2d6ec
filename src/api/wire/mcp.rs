//! The bodies for signing in to an MCP server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::calendar::Timestamp;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginLogin {
    /// The port on 127.0.0.1 that the browser is redirected to, unless the server has a `redirect_uri`.
    pub port: u16,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ConsentPage {
    /// The page's address, percent-encoded. It may begin with the server's `url`, which would otherwise be redacted.
    pub encoded_link: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FinishLogin {
    /// The address that the browser was redirected to.
    pub address: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpSignIn {
    pub server: String,
    pub scopes: Vec<String>,
    /// When the sign-in ends, if the service gave no token to refresh it with.
    pub ends_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpSignOut {
    pub server: String,
    pub was_signed_in: bool,
}
