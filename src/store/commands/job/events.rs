//! Admits events as runs. An event's key, its run and the read position of its source are committed together.

use crate::{
    domain::{
        base::{lines::MAX_BATCH_BYTES, problem::Problem},
        job::trigger::{
            event::{AdmitOutcome, TriggerEvent},
            watch::{MailboxPosition, Watch},
        },
    },
    store::{
        Result, Store, cascade,
        db::tx::Tx,
        tables::{
            boots, jobs,
            triggers::{backlog, watches},
        },
    },
};

impl Store {
    /// Admits the event of a webhook call. Calls are refused in safe mode.
    pub async fn admit_hook_call(&self, event: TriggerEvent) -> Result<AdmitOutcome> {
        self.write("admit_call", move |tx: &Tx| {
            if boots::is_safe_mode(tx)? { Err(Problem::safe_mode().into()) } else { admit(tx, &event) }
        })
        .await
    }

    /// Admits a batch of lines from a stream. The lines are appended to the input of the job's latest run if that run
    /// has not started and has room for them. Otherwise they get a new run.
    pub async fn admit_stream_lines(&self, event: TriggerEvent) -> Result<()> {
        self.write_with_retry("admit_lines", move |tx: &Tx| {
            let append = "UPDATE inputs SET text = text || $2 WHERE octet_length(text) + octet_length($2) <= $3
                          AND run = (SELECT id FROM runs WHERE origin = 'stream' AND attempt = 0
                                       AND seq = (SELECT max(seq) FROM backlog WHERE job = $1))";
            let lines = event.input.as_ref().map(|input| &input.text);
            if tx.execute(append, &[&event.job, &lines, &MAX_BATCH_BYTES])? {
                Ok(())
            } else {
                admit(tx, &event).map(drop)
            }
        })
        .await
    }

    /// Stores the mailbox position and, in the same transaction, admits the mail if there is one.
    pub async fn admit_mail(&self, watch: Watch, mail: Option<TriggerEvent>, position: MailboxPosition) -> Result<()> {
        self.write("admit_mail", move |tx: &Tx| {
            watches::set_position(tx, &watch, &position)?;
            mail.iter().try_for_each(|mail| admit(tx, mail).map(drop))
        })
        .await
    }
}

/// Admits an event, unless its job has already admitted one with the same key.
pub fn admit(tx: &Tx, event: &TriggerEvent) -> Result<AdmitOutcome> {
    match backlog::run_with_key(tx, &event.job, event.key.as_ref())? {
        Some(first) => Ok(AdmitOutcome::Duplicate(first)),
        None => cascade::admit_event(tx, &jobs::require(tx, &event.job)?, event),
    }
}
