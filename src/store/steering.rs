//! Handles a chat message that arrives while its sender's previous turn is still in progress.
//!
//! The message is always admitted as a run of its own, so it is not lost whatever happens to that turn.

use super::{Journal, Result, Store, approvals, goal_views, journal, runs, tx::Tx};
use crate::domain::{
    approval::Verdict,
    conversation,
    ending::{Ending, Reason},
    id::RunId,
    plan::{Ask, Turn, WhenBusy, Work},
    run::NewRun,
};

impl Store {
    pub async fn admit_chat_turn(&self, run: NewRun) -> Result<RunId> {
        self.write("admit_run", move |tx: &Tx| admit(tx, &run)).await
    }
}

impl Journal {
    /// Adds to this chat turn the messages that its sender has written since it began, and ends their own runs as
    /// skipped.
    pub async fn take_messages(&mut self) -> Result<()> {
        self.take_input("take_messages", |tx, turn| {
            let mut texts = Vec::new();
            for id in next_messages(tx, turn)? {
                let later = runs::open(tx, &id)?;
                let Some(Turn { ask: Ask::Chat(text), .. }) = later.plan.turn() else { continue };
                tx.fenced("UPDATE runs SET continued_by = $2 WHERE id = $1", &[&id, turn])?;
                runs::end_unowned(tx, &later, &Ending::skipped(Reason::Steered, None))?;
                texts.push(text.clone());
            }
            Ok(texts)
        })
        .await
    }
}

/// Returns the unstarted chat runs that are queued in the session of `turn` and have the same sender and route, oldest
/// first.
pub(super) fn next_messages(tx: &Tx, turn: &RunId) -> Result<Vec<RunId>> {
    tx.column(
        "SELECT later.id FROM runs AS later JOIN runs AS turn ON turn.id = $1
         WHERE later.status = 'queued' AND later.origin || '' = 'chat' AND later.attempt = 0 AND later.session = turn.session
           AND coalesce(later.route, '') = coalesce(turn.route, '')
           AND coalesce(later.asked_by, '') = coalesce(turn.asked_by, '') ORDER BY later.seq",
        &[turn],
    )
}

/// Admits a chat turn. If the session is busy, the new message may interrupt the current turn or supersede its pending
/// approval.
pub(super) fn admit(tx: &Tx, run: &NewRun) -> Result<RunId> {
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
            && conversation::opening(&journal::steps(tx, &turn)?).is_some()
        {
            runs::cancel(tx, &turn, Some(Reason::Interrupted))?;
        }
        // A new message denies the tool call that is waiting for approval. Outside a shared chat, every sender is the
        // owner.
        if is_same_sender || !session.is_a_chat() {
            approvals::close(tx, &turn, Verdict::Superseded)?;
        }
    }
    // While the session has an open goal, its chat turns work in that goal's folder.
    let mut run = run.clone();
    if let (Work::Turn(turn), Some(goal)) = (&mut run.plan.work, goal_views::open_in(tx, session)?) {
        turn.workspace = goal.workspace;
    }
    runs::admit(tx, &run)
}
