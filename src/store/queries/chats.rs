//! Reads what a listener needs to make sense of an incoming message, and what a chat's commands show.

use super::ledger;
use crate::{
    domain::{
        agent::approval::ApprovalStatus,
        base::{
            id::{ApprovalId, GoalId, MessageId, RunId},
            session_key::SessionKey,
        },
        chat::{
            quote::{Asking, RepliedMessage},
            unseen::{MAX_UNSEEN_MESSAGES, NOTICE_SHOWN_FOR, UnseenMessage},
        },
        message::{
            outbox::Message,
            route::{Route, is_unique_across_chats},
        },
        run::{journal::Awaited, ledger::Run, turn::exposure::has_read_outside_text},
    },
    store::{
        Result, Store, StoreError,
        db::tx::Tx,
        tables::{approvals, goals, jobs, messages, steps, triggers::inputs},
    },
};

impl Store {
    /// Returns the latest results, notices and questions that were sent to this chat and that its session has not seen,
    /// newest first. In a thread, the thread's root message counts too. Telegram's General topic is received under its
    /// group's route, but may have been sent to as topic 1.
    pub async fn unseen_messages(&self, route: Route, session: SessionKey) -> Result<Vec<UnseenMessage>> {
        self.read(move |tx: &Tx| {
            let root = route.address().rsplit('/').next().filter(|id| is_unique_across_chats(id));
            tx.all(
                "SELECT seq, id, job, run, notice, created_at FROM messages
                 WHERE (route IN ($1, $1 || '/1') OR id IN (SELECT message FROM parts WHERE provider_id = $4 AND provider_id <> message))
                   AND seq > (SELECT noted_until FROM chats WHERE route = $1)
                   AND CASE WHEN notice THEN created_at > $5 OR asking_goal IS NOT NULL ELSE job IS NOT NULL END
                   AND status || '' IN ('sending', 'delivered', 'unknown')
                   AND NOT EXISTS (SELECT 1 FROM turns WHERE turns.run = messages.run AND session = $2)
                   AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = messages.run AND origin = 'chat')
                 ORDER BY seq DESC LIMIT $3",
                &[&route, &session, &MAX_UNSEEN_MESSAGES, &root, &(tx.now - NOTICE_SHOWN_FOR)],
                |row| {
                    let is_notice: bool = row.get("notice")?;
                    Ok(UnseenMessage {
                        seq: row.get("seq")?,
                        result_of: if is_notice { None } else { row.get("job")? },
                        at: row.get("created_at")?,
                        text: messages::text(tx, &row.get("id")?)?,
                        has_outside_text: has_outside_text(tx, &row.get("id")?, row.get("run")?)?.unwrap_or(false),
                    })
                },
            )
        })
        .await
    }

    /// Returns whether a message with this key has been admitted from the channel.
    pub async fn has_heard(&self, channel: String, key: String) -> Result<bool> {
        let heard = "SELECT 1 FROM heard WHERE channel = $1 AND key = $2";
        self.read(move |tx: &Tx| Ok(tx.scalar::<i64>(heard, &[&channel, &key])?.is_some())).await
    }

    /// Returns the message that has the receipt `provider_id` in the chat of `route`.
    pub async fn replied_message(&self, route: Route, provider_id: String) -> Result<Option<RepliedMessage>> {
        self.read(move |tx: &Tx| {
            let candidates = tx.all(
                "SELECT id, route FROM parts JOIN messages ON id = message
                 WHERE provider_id = $1 AND provider_id <> message ORDER BY seq DESC",
                &[&provider_id],
                |row| Ok((row.get::<MessageId>("id")?, row.get::<Route>("route")?)),
            )?;
            let found = candidates.into_iter().find(|(_, sent_to)| route.can_reply_to(sent_to, &provider_id));
            found.map(|(id, _)| describe(tx, &id)).transpose()
        })
        .await
    }

    /// Returns the oldest open tasks. `only_of` limits them to those that a session asked for, or that report to a chat.
    pub async fn open_tasks(&self, only_of: Option<(SessionKey, Option<Route>)>, limit: usize) -> Result<Vec<Run>> {
        self.read(move |tx: &Tx| {
            let (session, chat) = only_of.clone().unzip();
            tx.all(
                "SELECT * FROM runs WHERE status IN ('running', 'queued', 'waiting')
                   AND origin NOT IN ('chat', 'heartbeat', 'wake') AND ($2 OR requester = $3 OR route = $4)
                 ORDER BY seq LIMIT $1",
                &[&limit, &only_of.is_none(), &session, &chat.flatten()],
                |row| ledger::read_run(tx, row),
            )
        })
        .await
    }

    /// Returns the name of the job that `name` means if its case is ignored, or else `name` itself.
    pub async fn spelling_of_job(&self, name: String) -> Result<String> {
        self.read(move |tx: &Tx| jobs::spelling_of(tx, &name)).await
    }

    pub async fn latest_started_run(&self, job: String) -> Result<Option<RunId>> {
        let latest = "SELECT id FROM runs WHERE job = $1 AND started_at IS NOT NULL ORDER BY seq DESC LIMIT 1";
        self.read(move |tx: &Tx| tx.scalar(latest, &[&job])).await
    }
}

fn describe(tx: &Tx, id: &MessageId) -> Result<RepliedMessage> {
    let message = messages::require(tx, id)?;
    Ok(RepliedMessage {
        // The reply to `/logs` or `/why` has no run, and may quote anything.
        has_outside_text: has_outside_text(tx, id, message.run.clone())?.unwrap_or(true),
        asks: asking(tx, &message)?,
        text: message.text,
        at: message.created_at,
        job: message.job,
        run: message.run,
    })
}

/// Returns whether the run or the goal that a message is from had read outside text, or `None` if it is from neither.
fn has_outside_text(tx: &Tx, message: &MessageId, run: Option<RunId>) -> Result<Option<bool>> {
    let (asking_goal, reported_goal) = messages::goals(tx, message)?;
    let runs = match (asking_goal.or(reported_goal), run) {
        (Some(goal), _) => tx.column("SELECT id FROM runs WHERE goal = $1", &[&goal])?,
        (None, Some(run)) => vec![run],
        (None, None) => return Ok(None),
    };
    for run in runs {
        if run_has_read_outside_text(tx, &run)? {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}

/// A run that has been pruned or cannot be read counts as having read outside text.
fn run_has_read_outside_text(tx: &Tx, run: &RunId) -> Result<bool> {
    let read = || {
        let is_pruned = tx.scalar::<i64>("SELECT 1 FROM runs WHERE id = $1", &[run])?.is_none();
        Ok(is_pruned || inputs::of_run(tx, run)?.is_some() || has_read_outside_text(&steps::of_run(tx, run)?))
    };
    match read() {
        Err(StoreError::Broken(_)) => Ok(true),
        read => read,
    }
}

fn asking(tx: &Tx, Message { id: message, run, job, text, .. }: &Message) -> Result<Option<Asking>> {
    let requests = tx.all("SELECT id, message FROM approvals WHERE run = $1", &[run], |row| {
        Ok((row.get::<ApprovalId>("id")?, row.get::<Option<MessageId>>("message")?))
    })?;
    // A copy of a request, such as the one that `/resolve` sends, names its id.
    let is_asked_here = |(id, first): &(ApprovalId, Option<MessageId>)| {
        first.as_ref() == Some(message) || text.contains(&id.to_string())
    };
    if let Some((id, _)) = requests.into_iter().find(is_asked_here) {
        let request = approvals::require(tx, &id)?;
        return Ok(match request.question.as_question() {
            Some(_) => (request.status == ApprovalStatus::Pending).then_some(Asking::Question(id)),
            None if job.is_some() && request.status == ApprovalStatus::Pending => Some(Asking::JobApproval(id)),
            None => Some(Asking::Approval(id)),
        });
    }
    // Only a goal's latest question can still be open.
    let of_goal = "SELECT asking_goal FROM messages AS asked WHERE id = $1 AND NOT EXISTS
                       (SELECT 1 FROM messages WHERE asking_goal = asked.asking_goal AND route = asked.route AND seq > asked.seq)";
    let goal = tx.scalar::<GoalId>(of_goal, &[message])?.and_then(|id| goals::load(tx, &id).ok());
    let waiting =
        goal.filter(|(it, _)| it.goal.status.is_open() && matches!(it.state.awaited, Some(Awaited::Reply(_))));
    Ok(waiting.map(|(update, _)| Asking::Goal(update.goal.id, update.goal.session)))
}
