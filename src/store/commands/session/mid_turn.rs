//! Handles a chat message that arrives while its sender's previous turn is still in progress.
//!
//! The message is always admitted as a run of its own, so it is not lost whatever happens to that turn.

use std::sync::Arc;

use crate::{
    config::Config,
    domain::{
        agent::approval::ApprovalStatus,
        base::id::RunId,
        job::catalog::Catalog,
        message::attachment::File,
        run::{
            NewRun,
            end::{Reason, RunEnd},
            plan::{Turn, TurnRequest, WhenBusy, Work},
            turn::conversation,
        },
    },
    store::{
        Journal, Result, Store, cascade,
        db::tx::Tx,
        queries::goals,
        tables::{approvals, files, open_run, runs, sessions, steps},
    },
};

impl Store {
    pub async fn admit_chat_turn(&self, run: NewRun, files: Vec<File>, config: Arc<Config>) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit(tx, &run, &files, &config.catalog)).await
    }
}

impl Journal {
    /// Adds to this chat turn the messages that its sender has written since it began, and ends their own runs as
    /// skipped.
    pub async fn take_follow_up_messages(&mut self) -> Result<()> {
        self.take_input("take_messages", |tx, turn| {
            let mut texts = Vec::new();
            for id in runs::queued_follow_ups(tx, turn)? {
                let later = open_run::load(tx, &id)?;
                // Files go only with the start of a turn, and the messages after them must not overtake them.
                if !later.plan.files.is_empty() {
                    break;
                }
                let Some(Turn { ask: TurnRequest::Chat(text), .. }) = later.plan.turn() else { continue };
                tx.fenced("UPDATE runs SET continued_by = $2 WHERE id = $1", &[&id, turn])?;
                cascade::end_run(tx, &later, &RunEnd::skipped(Reason::Steered, None))?;
                texts.push(text.clone());
            }
            Ok(texts)
        })
        .await
    }
}

/// Admits a chat turn with its files. If the session is busy, the new message may interrupt the current turn or supersede its pending
/// approval.
pub fn admit(tx: &Tx, run: &NewRun, files: &[File], catalog: &Catalog) -> Result<RunId> {
    files.iter().try_for_each(|file| files::put(tx, file))?;
    let Some(Turn { session: Some(session), when_busy, .. }) = run.plan.turn() else { return runs::admit(tx, run) };
    let current = tx.first(
        "SELECT id, coalesce(route, '') = coalesce($2, '') AND coalesce(asked_by, '') = coalesce($3, '') AS is_theirs
         FROM lane_holders WHERE session = $1 AND origin IN ('chat', 'resolve', 'goal')",
        &[session, &run.plan.route, &run.asked_by],
        |row| Ok((row.get::<RunId>("id")?, row.get::<bool>("is_theirs")?)),
    )?;
    if let Some((turn, is_same_sender)) = current {
        // A turn that has not journalled its prompt yet is not interrupted. It would leave nothing in the transcript,
        // so its message would be lost.
        if is_same_sender
            && *when_busy == WhenBusy::Interrupt
            && conversation::turn_prompt(&steps::of_run(tx, &turn)?).is_some()
        {
            cascade::cancel_run(tx, &turn, Some(Reason::Interrupted))?;
        }
        // A new message denies the tool call that is waiting for approval. Outside a shared chat, every sender is the
        // owner.
        if is_same_sender || !session.is_chat() {
            approvals::close_pending(tx, &turn, ApprovalStatus::Superseded)?;
        }
    }
    let mut run = run.clone();
    if let Work::Turn(turn) = &mut run.plan.work {
        // While the session has an open goal, its chat turns work in that goal's folder.
        turn.workspace = goals::open_in(tx, session)?.and_then(|goal| goal.workspace);
        sessions::chat_settings(tx, session)?.apply_to(turn, catalog);
    }
    runs::admit(tx, &run)
}
