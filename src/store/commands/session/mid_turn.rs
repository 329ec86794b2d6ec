//! Handles a chat message that arrives while its sender's previous turn is still in progress.
//!
//! The message is always admitted as a run of its own, so it is not lost whatever happens to that turn.

use crate::{
    domain::{
        agent::approval::ApprovalStatus,
        base::id::RunId,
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
        tables::{approvals, open_run, runs, steps},
    },
};

impl Store {
    pub async fn admit_chat_turn(&self, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit(tx, &run)).await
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

/// Admits a chat turn. If the session is busy, the new message may interrupt the current turn or supersede its pending
/// approval.
pub fn admit(tx: &Tx, run: &NewRun) -> Result<RunId> {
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
    // While the session has an open goal, its chat turns work in that goal's folder.
    let mut run = run.clone();
    if let (Work::Turn(turn), Some(goal)) = (&mut run.plan.work, goals::open_in(tx, session)?) {
        turn.workspace = goal.workspace;
    }
    runs::admit(tx, &run)
}
