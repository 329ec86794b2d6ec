//! Stores the output of a step's command while the command runs.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use crate::{
    domain::run::journal::{Exit, HaltReason},
    process::Recorder,
    store::Journal,
};

/// How long a shutdown or a cancel waits for the last of a command's output to be stored.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// Awaits `command`, which prints into `recorder`, and stores its output as that of the journal's current step. The
/// last of it is committed by `finish_step`.
pub async fn record_output<Error>(
    journal: &Journal,
    recorder: &Recorder,
    command: impl Future<Output = Result<Exit, Error>>,
) -> Result<Exit, Error> {
    let store = |updates| journal.store_output(updates).map(|stored| stored.is_ok());
    let exit = tokio::select! {
        biased;
        never = recorder.keep_storing(store) => match never {},
        ended = command => ended?,
    };
    // A step that is halted for one of these reasons may never be finished.
    if matches!(exit.halt, Some(HaltReason::Shutdown | HaltReason::Cancel)) {
        let updates = recorder.capture().begin_storing_all();
        if !updates.is_empty() {
            timeout(LAST_WRITE_TIMEOUT, journal.store_output(updates)).await.ok();
        }
    }
    let capture = recorder.capture();
    journal.hold_output(capture.unstored(), capture.may_have_pages());
    Ok(exit)
}
