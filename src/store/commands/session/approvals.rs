//! Asks a person to approve a tool call, and records the answer from the API or a chat.

use crate::{
    domain::{
        agent::approval::{Approval, ApprovalRequest, ApprovalStatus, Response},
        base::{id::ApprovalId, session_key::SessionKey},
        chat::{
            CommandContext,
            approval::{NOTHING_WAITS_REPLY, PendingApproval, answered_request},
        },
        message::route::Route,
        run::open_run::OpenRun,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{approvals, attempts, pause},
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

    /// Ends the wait for an answer. A decision that a person has already made is kept.
    pub async fn expire_approval(&self, id: ApprovalId) -> Result<()> {
        self.write("decide_approval", move |tx: &Tx| approvals::decide(tx, &id, ApprovalStatus::Expired, None)).await
    }

    pub async fn respond_to_approval(&self, id: ApprovalId, response: Response, by: String) -> Result<Approval> {
        self.write("decide_approval", move |tx: &Tx| respond(tx, &id, &response, &by)).await
    }
}

/// Handles `/allow`, `/deny` and `/answer`, and returns the reply.
pub fn respond_in_chat(
    tx: &Tx,
    named: Option<&ApprovalId>,
    response: &Response,
    context: CommandContext,
) -> Result<String> {
    let CommandContext { session, by, .. } = context;
    let candidates = match named {
        Some(id) => Vec::from_iter(find_request(tx, id)?),
        None => pending_requests(tx, response, session, by.chat.as_ref())?,
    };
    let id = match named {
        Some(id) if candidates.iter().any(|request| request.can_be_named_by(by, session)) => Ok(id),
        Some(_) => Err(NOTHING_WAITS_REPLY),
        None => answered_request(&candidates, by, session),
    };
    let id = match id {
        Ok(id) => id,
        Err(reply) => return Ok(reply.to_owned()),
    };
    let is_of_job = candidates.iter().any(|request| request.id == *id && request.session.is_none());
    let pause = pause::active(tx)?.filter(|_| is_of_job);
    let warning = pause.map(|pause| format!(" {}. A scheduled run waits for `tend resume`.", pause.describe(tx.now)));
    Ok(format!("{}.{}", respond(tx, id, response, &by.name)?.confirmation(), warning.unwrap_or_default()))
}

fn respond(tx: &Tx, id: &ApprovalId, response: &Response, by: &str) -> Result<Approval> {
    let (status, answer) = approvals::require(tx, id)?.respond(response)?;
    tx.fenced("UPDATE approvals SET answer = $2 WHERE id = $1", &[id, &answer])?;
    approvals::decide(tx, id, status, Some(by))?;
    approvals::require(tx, id)
}

/// Returns the pending requests that were made in the session or sent to the chat, and that `response` suits.
fn pending_requests(
    tx: &Tx,
    response: &Response,
    session: &SessionKey,
    chat: Option<&Route>,
) -> Result<Vec<PendingApproval>> {
    let pending = "SELECT approvals.id FROM approvals JOIN runs ON runs.id = approvals.run
                   LEFT JOIN messages ON messages.id = approvals.message
                   WHERE approvals.status = 'pending' AND (runs.session = $1 OR coalesce(messages.route, runs.route) = $2)";
    let mut requests = Vec::new();
    for id in tx.column(pending, &[session, &chat])? {
        let is_question = approvals::require(tx, &id)?.question.as_question().is_some();
        if *response == Response::Deny || is_question == matches!(response, Response::Answer(_)) {
            requests.extend(find_request(tx, &id)?);
        }
    }
    Ok(requests)
}

fn find_request(tx: &Tx, id: &ApprovalId) -> Result<Option<PendingApproval>> {
    let request = "SELECT approvals.created_at, runs.asked_by, coalesce(messages.route, runs.route) AS route,
                          CASE WHEN runs.pool = 'none' OR runs.goal IS NOT NULL THEN runs.session END AS session,
                          messages.status AS message_status,
                          EXISTS (SELECT 1 FROM approvals AS later JOIN messages AS sent ON sent.id = later.message
                                  WHERE later.seq > approvals.seq AND later.status <> 'pending' AND sent.route = messages.route) AS has_later
                   FROM approvals JOIN runs ON runs.id = approvals.run
                   LEFT JOIN messages ON messages.id = approvals.message WHERE approvals.id = $1";
    tx.first(request, &[id], |row| {
        Ok(PendingApproval {
            id: id.clone(),
            session: row.get("session")?,
            asked_by: row.get("asked_by")?,
            route: row.get("route")?,
            message_status: row.get("message_status")?,
            created_at: row.get("created_at")?,
            has_later_request: row.get("has_later")?,
        })
    })
}
