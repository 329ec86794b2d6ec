//! The Google client for the `gmail` trigger: signing in, and the few Gmail and Pub/Sub calls that the trigger needs.

mod mail;
mod mailbox;
mod session;
mod sign_in;

pub use mail::Mail;
pub use mailbox::Mailbox;
pub use session::Credentials;
pub use sign_in::SignIn;

/// An error from a call to Google.
#[derive(Debug, thiserror::Error)]
pub enum GmailError {
    /// A permanent error that a person has to fix.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("Google's answer is not as expected: {0}")]
    Malformed(String),
    /// No response arrived before the timeout.
    #[error("{0}")]
    Timeout(String),
    #[error("{0}")]
    Transient(String),
}
