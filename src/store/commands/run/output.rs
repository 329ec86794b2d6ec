//! Stores what the command of a run's current step prints, both while it runs and with the step's result.

use std::sync::{Mutex, PoisonError};

use super::journal::Journal;
use crate::{
    domain::{
        base::id::RunId,
        run::{
            journal::StepResult,
            output::{MAX_COPIED_BYTES, Stream, StreamUpdate},
        },
    },
    store::{
        Result,
        db::tx::Tx,
        tables::{attempts, outputs},
    },
};

/// The output of a command that has ended, which waits to be committed with the result of its step.
#[derive(Default)]
pub struct HeldOutput(Mutex<Option<LastOutput>>);

#[derive(Default)]
pub(super) struct LastOutput {
    updates: Vec<StreamUpdate>,
    /// Whether the store may have pages of this step already.
    may_have_pages: bool,
}

impl Journal {
    /// Stores output of the current step while its command runs. The write is tried only once.
    pub async fn store_output(&self, updates: Vec<StreamUpdate>) -> Result<()> {
        let (run, attempt, step) = (self.run.id.clone(), self.run.attempt, self.last_number());
        let store = move |tx: &Tx| {
            attempts::fence(tx, &run, attempt)?;
            updates.iter().try_for_each(|update| outputs::apply(tx, &run, step, update))
        };
        self.store.write("store_output", store).await
    }

    /// Keeps the last of a command's output for `finish_step`, so that it needs no commit of its own.
    pub fn hold_output(&self, updates: Vec<StreamUpdate>, may_have_pages: bool) {
        *self.held_output.0.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(LastOutput { updates, may_have_pages });
    }
}

impl HeldOutput {
    pub(super) fn take(&self) -> LastOutput {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
    }
}

impl LastOutput {
    /// Stores the output. Returns the result as the step's row holds it, and the outputs that stand in for the start of
    /// its stdout and of its stderr. The short output of a quick command stays in the result, and costs no statement.
    pub(super) fn store(
        &self,
        tx: &Tx,
        run: &RunId,
        step: i64,
        result: &StepResult,
    ) -> Result<(StepResult, [Option<i64>; 2])> {
        let (mut result, mut shared) = (result.clone(), [None, None]);
        let is_short = self.updates.iter().all(|update| update.length <= MAX_COPIED_BYTES);
        if self.may_have_pages || !is_short || !matches!(result, StepResult::Exit(_)) {
            self.updates.iter().try_for_each(|update| outputs::apply(tx, run, step, update))?;
        }
        if let StepResult::Exit(exit) = &mut result {
            for (stream, text) in [(Stream::Stdout, &mut exit.stdout), (Stream::Stderr, &mut exit.stderr)] {
                if text.len() > MAX_COPIED_BYTES
                    && let Some(output) = outputs::of_step(tx, run, step, stream)?
                    && let Some(rest) = text.strip_prefix(&output.result_text(tx)?)
                {
                    (*text, shared[stream as usize]) = (rest.to_owned(), Some(output.seq));
                }
            }
        }
        Ok((result, shared))
    }
}
