//! Asks a person to approve a tool call, and records the answer from the API or a chat.

use crate::{
    domain::{
        agent::approval::{Approval, ApprovalRequest, ApprovalStatus},
        base::{id::ApprovalId, problem::Problem, session_key::SessionKey},
        chat::Speaker,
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

/// Handles `/allow` and `/deny`, and returns the reply. Only the owner and the person who started the turn may decide.
/// A request that has not been sent yet is ignored, because the speaker cannot have seen it.
pub fn decide_in_chat(tx: &Tx, session: &SessionKey, decision: ApprovalStatus, by: &Speaker) -> Result<String> {
    // The route is matched too, because a goal runs in its own session but sends its requests to its route.
    let shown = "SELECT approvals.id FROM approvals JOIN runs ON runs.id = run
                 WHERE approvals.status = 'pending' AND (session = $1 AND ($2 OR asked_by = $3) OR $2 AND route = $4)
                   AND NOT EXISTS (SELECT 1 FROM messages WHERE id = message AND status IN ('pending', 'failed'))";
    Ok(match &tx.column(shown, &[session, &by.is_owner, &by.name, &by.chat])?[..] {
        [] => "Nothing here waits for your approval.".to_owned(),
        [id] if approvals::require(tx, id)?.was_created_after(by.written_at) => {
            "That was written before the latest request. Say it again if you mean that one.".to_owned()
        }
        [id] => {
            approvals::decide(tx, id, decision, Some(&by.name))?;
            format!("The call of `{}` is {decision}.", approvals::require(tx, id)?.question.tool)
        }
        _ => "More than one call waits here, so that could mean the wrong one. See `tend approvals list`.".to_owned(),
    })
}
