//! Decides who may use the API: the check of each request's token, and the browser's sign-in.

pub mod guard;
pub mod revoked_tokens;
pub mod session_token;
pub mod sign_in;
