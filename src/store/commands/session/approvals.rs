//! Asks a person to approve a tool call, and records the answer from the API or a chat.

use crate::{
    domain::{
        agent::approval::{Approval, ApprovalRequest, ApprovalStatus},
        base::{id::ApprovalId, problem::Problem, session_key::SessionKey},
        chat::{
            Speaker,
            approval::{PendingApproval, answered_request, decided_reply},
        },
        message::route::Route,
        run::open_run::OpenRun,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{approvals, attempts},
    },
};

impl Store {
    /// Requests an approval for an outside agent, whose turn keeps running while it waits for the answer.
    pub async fn request_approval(&self, run: OpenRun, question: ApprovalRequest) -> Result<ApprovalId> {
        self.write_with_retry("ask_approval", move |tx: &Tx| {
            attempts::fence(tx, &run.id, run.attempt)?;
            approvals::request(tx, &run, None, &question).map(|(id, _)| id)
        })
        .await
    }

    pub async fn decide_approval(
        &self,
        id: ApprovalId,
        decision: ApprovalStatus,
        by: Option<String>,
    ) -> Result<Approval> {
        self.write("decide_approval", move |tx: &Tx| match approvals::require(tx, &id)?.status {
            ApprovalStatus::Pending => {
                approvals::decide(tx, &id, decision, by.as_deref()).and_then(|()| approvals::require(tx, &id))
            }
            status => {
                Err(Problem::conflict(format!("{id} is {status} already")).hint("See `tend approvals list`.").into())
            }
        })
        .await
    }
}

/// Handles `/allow` and `/deny`, and returns the reply.
pub fn decide_in_chat(tx: &Tx, session: &SessionKey, decision: ApprovalStatus, by: &Speaker) -> Result<String> {
    match answered_request(&pending_approvals(tx, session, by.chat.as_ref())?, by, session) {
        Ok(id) => {
            let tool = approvals::require(tx, id)?.question.tool;
            approvals::decide(tx, id, decision, Some(&by.name))?;
            Ok(decided_reply(&tool, decision))
        }
        Err(reply) => Ok(reply.to_owned()),
    }
}

/// Returns the pending requests that were made in the session, or that were sent to the chat.
fn pending_approvals(tx: &Tx, session: &SessionKey, chat: Option<&Route>) -> Result<Vec<PendingApproval>> {
    let pending = "SELECT approvals.id, approvals.created_at, runs.session, runs.asked_by, runs.route,
                          messages.status AS message_status
                   FROM approvals JOIN runs ON runs.id = approvals.run
                   LEFT JOIN messages ON messages.id = approvals.message
                   WHERE approvals.status = 'pending' AND (runs.session = $1 OR runs.route = $2)";
    tx.all(pending, &[session, &chat], |row| {
        Ok(PendingApproval {
            id: row.get("id")?,
            session: row.get("session")?,
            asked_by: row.get("asked_by")?,
            route: row.get("route")?,
            message_status: row.get("message_status")?,
            created_at: row.get("created_at")?,
        })
    })
}
