//! Why a command could not be started.

use std::{fmt, io};

#[derive(Debug)]
pub struct StartError {
    pub cause: String,
    /// Tend itself was short of descriptors, memory or processes. That is no fault of the command, and it may pass.
    pub is_shortage: bool,
}

impl StartError {
    /// `action` says what failed, such as "cannot read the file".
    pub fn io(action: impl fmt::Display, error: io::Error) -> Self {
        let error = Self::from(error);
        Self { cause: format!("{action}: {}", error.cause), ..error }
    }
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        let is_shortage = matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory)
            || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        Self { cause: error.to_string(), is_shortage }
    }
}

impl From<String> for StartError {
    fn from(cause: String) -> Self {
        Self { cause, is_shortage: false }
    }
}

impl From<StartError> for String {
    fn from(error: StartError) -> Self {
        error.cause
    }
}
