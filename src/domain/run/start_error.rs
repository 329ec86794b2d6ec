//! The error for a command or a turn that could not be started.

use std::{fmt, io};

use super::end::{Reason, RunEnd};
use crate::{calendar::TimeDelta, domain::base::backoff::RETRY_BACKOFF};

#[derive(Debug)]
pub struct StartError {
    pub cause: String,
    /// Whether Tend itself ran out of file descriptors, memory or processes. That is not the command's fault, and may
    /// be temporary.
    pub is_shortage: bool,
}

impl StartError {
    /// Wraps an I/O error. `action` says what failed, such as "cannot read the file".
    pub fn io(action: impl fmt::Display, error: io::Error) -> Self {
        let error = Self::from(error);
        Self { cause: format!("{action}: {}", error.cause), ..error }
    }

    /// Returns the delay before the next try, after `tries` consecutive failures to start. If the run should not be
    /// retried, returns its end as the error.
    pub fn retry_delay_or_end(self, tries: i64) -> Result<TimeDelta, RunEnd> {
        match RETRY_BACKOFF.get(tries as usize - 1) {
            _ if !self.is_shortage => Err(RunEnd::failed(Reason::CannotStart, self.cause)),
            Some(&wait) => Ok(wait),
            None => Err(RunEnd::failed(Reason::Shortage, self.cause)),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shortage_is_waited_out_and_not_for_ever() {
        for (code, attempt, next) in [
            (libc::EMFILE, 1, Ok(TimeDelta::seconds(1))),
            (libc::ENOMEM, 5, Ok(TimeDelta::minutes(10))),
            (libc::EMFILE, 6, Err(Some(Reason::Shortage))),
            (libc::ENOENT, 1, Err(Some(Reason::CannotStart))),
        ] {
            let error = StartError::from(io::Error::from_raw_os_error(code));
            assert_eq!(error.retry_delay_or_end(attempt).map_err(|run_end| run_end.reason), next);
        }
    }
}
