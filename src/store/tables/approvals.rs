//! The rows of approvals: opening a request, and closing it with a decision.

use super::{outbox, runs, settings::Setting};
use crate::{
    bus::Change,
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::approval::{ATTENDED_TIMEOUT, Approval, ApprovalRequest, ApprovalStatus},
        base::{
            id::{ApprovalId, RunId},
            problem::Problem,
        },
        message::{outbox::NewMessage, route::Owner},
        run::{open_run::OpenRun, parking::WaitsFor, plan::Turn, task::run_subject},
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
    let (id, turn) = (ApprovalId::random(), run.plan.turn());
    let (is_attended, timeout) =
        (turn.is_none_or(Turn::is_attended), turn.map_or(ATTENDED_TIMEOUT, Turn::approval_timeout));
    let has_moved_on = is_attended && !runs::queued_follow_ups(tx, &run.id)?.is_empty();
    let status = if has_moved_on { ApprovalStatus::Superseded } else { ApprovalStatus::Pending };
    let prompt = |route, text: String| NewMessage {
        job: run.job.clone(),
        run: Some(run.id.clone()),
        notice: true,
        buttons: question.buttons(&id),
        ..NewMessage::new(route, text)
    };
    let message = match run.plan.route.clone() {
        // A job that sends no result asks the owner.
        route if !is_attended => {
            let owner: Owner = Setting::Owner.get(tx)?.unwrap_or_default();
            let text = question.named_prompt(&id, &run_subject(run), timeout);
            Some(outbox::queue(tx, &prompt(route.unwrap_or(owner.route), text))?)
        }
        Some(route) if !has_moved_on => {
            let message = outbox::queue(tx, &prompt(route, question.chat_prompt()))?;
            // The request must not be diverted to another route, because its text names no id.
            outbox::never_divert(tx, &message).map(|()| Some(message))?
        }
        _ => None,
    };
    tx.fenced(
        "INSERT INTO approvals (id, run, place, status, message, created_at, question, timeout)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        &[&id, &run.id, &place, &status, &message, &tx.now, &Json(question), &timeout.millis()],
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
        answer: row.get("answer")?,
        created_at,
        expires_at: created_at + TimeDelta::from_millis(row.get("timeout")?),
    })
}
