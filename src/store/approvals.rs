//! Asks a person to approve a tool call, and records the answer.

use super::{
    Page, Paging, Result, Store, attempts, notices, outbox,
    page::Item,
    parking, steering,
    tx::{Row, Tx},
    value::Json,
};
use crate::{
    bus::Change,
    calendar::Moment,
    domain::{
        approval::{Approval, LONGEST_WAIT, Question, Verdict},
        chat::Speaker,
        id::{ApprovalId, RunId},
        message::NewMessage,
        open_run::OpenRun,
        parking::WaitsFor,
        problem::Problem,
        session::SessionKey,
    },
};

impl Store {
    /// Returns a page of approvals, newest first. Unless `all` is set, only pending approvals are listed.
    pub async fn approvals(&self, all: bool, paging: Paging) -> Result<Page<Approval>> {
        self.read(move |tx: &Tx| {
            let sql = match all {
                true => "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run
                         WHERE approvals.seq < $1 ORDER BY approvals.seq DESC LIMIT $2",
                false => "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run
                          WHERE approvals.seq < $1 AND approvals.status = 'pending' ORDER BY approvals.seq DESC LIMIT $2",
            };
            paging.fill(
                tx,
                sql,
                &[&paging.before_seq()?, &paging.rows()],
                |row| {
                    let bytes = row.get::<String>("question")?.len();
                    Item::by_seq(row, bytes, read(row)?)
                },
            )
        })
        .await
    }

    pub async fn approval(&self, id: ApprovalId) -> Result<Approval> {
        self.read(move |tx: &Tx| require(tx, &id)).await
    }

    /// Returns the status of the approval for the call at `place` in the run's journal, or `None` if none was
    /// requested.
    pub async fn verdict_at(&self, run: RunId, place: usize) -> Result<Option<Verdict>> {
        self.read(move |tx: &Tx| {
            tx.scalar("SELECT status FROM approvals WHERE run = $1 AND place = $2", &[&run, &place])
        })
        .await
    }

    /// Requests an approval for an outside agent, whose turn keeps running while it waits for the answer.
    pub async fn ask_approval(&self, run: OpenRun, question: Question) -> Result<ApprovalId> {
        self.insist("ask_approval", move |tx: &Tx| {
            attempts::fence(tx, &run.id, run.attempt)?;
            ask(tx, &run, None, &question).map(|(id, _)| id)
        })
        .await
    }

    pub async fn decide_approval(&self, id: ApprovalId, decision: Verdict, by: Option<String>) -> Result<Approval> {
        self.write("decide_approval", move |tx: &Tx| match require(tx, &id)?.status {
            Verdict::Pending => decide(tx, &id, decision, by.as_deref()).and_then(|()| require(tx, &id)),
            status => {
                Err(Problem::conflict(format!("{id} is {status} already")).hint("See `tend approvals list`.").into())
            }
        })
        .await
    }
}

/// Stores an approval request and sends it to the run's route. If the person's next message is already waiting, they
/// have moved on, so the request is stored as superseded and is not sent.
pub(super) fn ask(tx: &Tx, run: &OpenRun, place: Option<usize>, question: &Question) -> Result<(ApprovalId, Verdict)> {
    let status = if steering::next_messages(tx, &run.id)?.is_empty() { Verdict::Pending } else { Verdict::Superseded };
    let message = run.plan.route.clone().filter(|_| status == Verdict::Pending).map(|route| {
        let ask =
            NewMessage { run: Some(run.id.clone()), notice: true, ..NewMessage::new(route, question.ask_in_chat()) };
        // The request must not be diverted to another route, because only this chat can answer it.
        outbox::queue(tx, &ask).and_then(|id| notices::never_divert(tx, &id).map(|()| id))
    });
    let id = ApprovalId::random();
    tx.fenced(
        "INSERT INTO approvals (id, run, place, status, message, created_at, question) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[&id, &run.id, &place, &status, &message.transpose()?, &tx.now, &Json(question)],
    )?;
    tx.announce(Change::Approval { id: id.clone(), run: run.id.clone(), status });
    Ok((id, status))
}

/// Handles `/allow` and `/deny`, and returns the reply. Only the owner and the person who started the turn may decide.
/// A request that has not been sent yet is ignored, because the speaker cannot have seen it.
pub(super) fn decide_in_chat(tx: &Tx, session: &SessionKey, decision: Verdict, by: &Speaker) -> Result<String> {
    // The route is matched too, because a goal runs in its own session but sends its requests to its route.
    let shown = "SELECT approvals.id FROM approvals JOIN runs ON runs.id = run
                 WHERE approvals.status = 'pending' AND (session = $1 AND ($2 OR asked_by = $3) OR $2 AND route = $4)
                   AND NOT EXISTS (SELECT 1 FROM messages WHERE id = message AND status IN ('pending', 'failed'))";
    Ok(match &tx.column(shown, &[session, &by.is_owner, &by.name, &by.chat])?[..] {
        [] => "Nothing here waits for your approval.".to_owned(),
        [id] if require(tx, id)?.is_later_than(by.written_at) => {
            "That was written before the latest request. Say it again if you mean that one.".to_owned()
        }
        [id] => {
            decide(tx, id, decision, Some(&by.name))?;
            format!("The call of `{}` is {decision}.", require(tx, id)?.question.tool)
        }
        _ => "More than one call waits here, so that could mean the wrong one. See `tend approvals list`.".to_owned(),
    })
}

/// Sets the status of all of the run's pending approvals.
pub(super) fn close(tx: &Tx, run: &RunId, decision: Verdict) -> Result<()> {
    let pending = tx.column("SELECT id FROM approvals WHERE run = $1 AND status = 'pending'", &[run])?;
    pending.iter().try_for_each(|id| decide(tx, id, decision, None))
}

/// Records the decision and requeues the run that waits for it. Does nothing unless the approval is pending.
fn decide(tx: &Tx, id: &ApprovalId, status: Verdict, by: Option<&str>) -> Result<()> {
    let decide = "UPDATE approvals SET status = $2, decided_by = $3 WHERE id = $1 AND status = 'pending' RETURNING run";
    let Some(run) = tx.scalar(decide, &[id, &status, &by])? else { return Ok(()) };
    parking::release(tx, &run, WaitsFor::Approval)?;
    tx.announce(Change::Approval { id: id.clone(), run, status });
    Ok(())
}

fn require(tx: &Tx, id: &ApprovalId) -> Result<Approval> {
    let found = tx.first(
        "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run WHERE approvals.id = $1",
        &[id],
        read,
    )?;
    Ok(found.ok_or_else(|| Problem::not_found(format!("no approval {id}")).hint("See `tend approvals list`."))?)
}

fn read(row: &Row) -> Result<Approval> {
    let created_at: Moment = row.get("created_at")?;
    Ok(Approval {
        id: row.get("id")?,
        run: row.get("run")?,
        session: row.get("session")?,
        question: row.json("question")?,
        status: row.get("status")?,
        decided_by: row.get("decided_by")?,
        created_at,
        expires_at: created_at + LONGEST_WAIT,
    })
}
