//! The rows of approvals: opening a request, and closing it with a decision.

use super::{outbox, runs};
use crate::{
    bus::Change,
    calendar::Timestamp,
    domain::{
        agent::approval::{APPROVAL_TIMEOUT, Approval, ApprovalRequest, ApprovalStatus},
        base::{
            id::{ApprovalId, RunId},
            problem::Problem,
        },
        message::outbox::NewMessage,
        run::{open_run::OpenRun, parking::WaitsFor},
    },
    store::{
        Result,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
    },
};

/// Stores an approval request and sends it to the run's route. If the person's next message is already waiting, they
/// have moved on, so the request is stored as superseded and is not sent.
pub fn request(
    tx: &Tx,
    run: &OpenRun,
    place: Option<usize>,
    question: &ApprovalRequest,
) -> Result<(ApprovalId, ApprovalStatus)> {
    let status = if runs::queued_follow_ups(tx, &run.id)?.is_empty() {
        ApprovalStatus::Pending
    } else {
        ApprovalStatus::Superseded
    };
    let message = run.plan.route.clone().filter(|_| status == ApprovalStatus::Pending).map(|route| {
        let prompt =
            NewMessage { run: Some(run.id.clone()), notice: true, ..NewMessage::new(route, question.chat_prompt()) };
        // The request must not be diverted to another route, because only this chat can answer it.
        outbox::queue(tx, &prompt).and_then(|id| outbox::never_divert(tx, &id).map(|()| id))
    });
    let id = ApprovalId::random();
    tx.fenced(
        "INSERT INTO approvals (id, run, place, status, message, created_at, question) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[&id, &run.id, &place, &status, &message.transpose()?, &tx.now, &Json(question)],
    )?;
    tx.publish(Change::Approval { id: id.clone(), run: run.id.clone(), status });
    Ok((id, status))
}

/// Sets the status of all of the run's pending approvals.
pub fn close_pending(tx: &Tx, run: &RunId, decision: ApprovalStatus) -> Result<()> {
    let pending = tx.column("SELECT id FROM approvals WHERE run = $1 AND status = 'pending'", &[run])?;
    pending.iter().try_for_each(|id| decide(tx, id, decision, None))
}

/// Records the decision and requeues the run that waits for it. Does nothing unless the approval is pending.
pub fn decide(tx: &Tx, id: &ApprovalId, status: ApprovalStatus, by: Option<&str>) -> Result<()> {
    let decide = "UPDATE approvals SET status = $2, decided_by = $3 WHERE id = $1 AND status = 'pending' RETURNING run";
    let Some(run) = tx.scalar(decide, &[id, &status, &by])? else { return Ok(()) };
    runs::requeue(tx, &run, WaitsFor::Approval)?;
    tx.publish(Change::Approval { id: id.clone(), run, status });
    Ok(())
}

pub fn require(tx: &Tx, id: &ApprovalId) -> Result<Approval> {
    let found = tx.first(
        "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run WHERE approvals.id = $1",
        &[id],
        read,
    )?;
    Ok(found.ok_or_else(|| Problem::not_found(format!("no approval {id}")).hint("See `tend approvals list`."))?)
}

pub fn read(row: &Row) -> Result<Approval> {
    let created_at: Timestamp = row.get("created_at")?;
    Ok(Approval {
        id: row.get("id")?,
        run: row.get("run")?,
        session: row.get("session")?,
        question: row.json("question")?,
        status: row.get("status")?,
        decided_by: row.get("decided_by")?,
        created_at,
        expires_at: created_at + APPROVAL_TIMEOUT,
    })
}
