//! Executes the chat commands that change something, such as `/stop`. They need no model, and they commit together with
//! the message that contained them.

use std::sync::Arc;

use super::{approvals, owner_commands, sessions};
use crate::{
    config::Config,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        chat::{Action, CommandContext, Speaker, replies, shell_advice::with_chat_commands},
        goal::GoalAction,
        run::end::Reason,
    },
    store::{
        Result, Store, StoreError, cascade,
        commands::goal::chat::{act_and_report, run_goal_command},
        db::tx::Tx,
    },
};

impl Store {
    /// Executes a chat command on behalf of the operator, and returns the reply.
    pub async fn run_chat_command(&self, action: Action, session: SessionKey, config: Arc<Config>) -> Result<String> {
        let by = Speaker::operator();
        self.write("obey", move |tx: &Tx| execute(tx, &action, &session, &by, &config)).await
    }
}

/// Executes a chat command and returns the reply. In a chat, a refusal undoes the command and becomes the reply.
pub fn execute(tx: &Tx, action: &Action, session: &SessionKey, by: &Speaker, config: &Config) -> Result<String> {
    let context = CommandContext { session, by, catalog: &config.catalog, now: tx.now };
    let mut reply = String::new();
    match tx.isolate(|tx| carry_out(tx, action, context, config).map(|text| reply = text))? {
        None => Ok(with_chat_commands(&reply, by)),
        Some(StoreError::Refused(problem)) => Ok(replies::refusal(problem, by)?),
        Some(error) => Err(error),
    }
}

fn carry_out(tx: &Tx, action: &Action, context: CommandContext, config: &Config) -> Result<String> {
    match action {
        Action::Goal(command) => run_goal_command(tx, command, context),
        Action::Respond(id, response) => approvals::respond_in_chat(tx, id.as_ref(), response, context),
        Action::Owner(action) => owner_commands::execute(tx, action, context, config.scheduler.enabled),
        Action::Stop => stop(tx, context.session, context.by),
        Action::New => match sessions::reset(tx, context.session) {
            Err(StoreError::Refused(_)) => Ok(replies::SESSION_BUSY.to_owned()),
            reset => reset.map(|_| replies::SESSION_RESET.to_owned()),
        },
    }
}

/// Handles `/stop`, and returns the reply. It cancels the session's current turn, the chat turns queued behind it, the
/// tasks that the session's turns started, and the wakes that those tasks' results have queued. It also pauses the
/// session's goal. A job's turn that waits for a person is left to wait. If the session has nothing to stop, the owner
/// means the goals that report to the chat, such as a project's.
fn stop(tx: &Tx, session: &SessionKey, by: &Speaker) -> Result<String> {
    let turns = "SELECT id FROM runs WHERE session = $1
                   AND (id IN (SELECT id FROM lane_holders WHERE session = $1) OR status = 'waiting' AND waits_for = 'children'
                        OR status = 'queued' AND (origin = 'chat' OR attempt > 0
                        OR merge_key IN (SELECT event_key FROM events WHERE task IS NOT NULL)))";
    let turns: Vec<RunId> = tx.column(turns, &[session])?;
    let tasks: Vec<RunId> = tx.column("SELECT id FROM runs WHERE requester = $1 AND ended_at IS NULL", &[session])?;
    let mut goals = tx.column("SELECT id FROM goals WHERE session = $1 AND status = 'active'", &[session])?;
    if by.is_operator && turns.is_empty() && tasks.is_empty() && goals.is_empty() {
        goals = tx.column("SELECT id FROM goals WHERE route = $1 AND status = 'active'", &[&by.chat])?;
    }
    let reports = goals.iter().map(|goal| act_and_report(tx, goal, Some(GoalAction::Stop), by));
    let goal_report = reports.collect::<Result<Vec<_>>>()?.into_iter().reduce(|all, one| format!("{all}\n\n{one}"));
    tasks.iter().try_for_each(|id| cascade::cancel_run(tx, id, Some(Reason::ParentEnded)))?;
    turns.iter().try_for_each(|id| cascade::cancel_run(tx, id, None))?;
    Ok(replies::stopped(turns.len(), tasks.len(), goal_report))
}
