//! Executes chat commands such as `/status`. They need no model, and they commit together with the message that
//! contained them.

use std::sync::Arc;

use super::{approvals, sessions};
use crate::{
    config::Config,
    domain::{
        agent::approval::ApprovalStatus,
        base::{id::RunId, session_key::SessionKey},
        chat::{
            ChatCommand, CommandContext, Speaker,
            replies::{self, MAX_TASKS_SHOWN, StatusFacts},
        },
        gateway::store_fault::StoreFault,
        goal::GoalAction,
        run::{end::Reason, ledger::Run},
    },
    store::{
        Result, Store, StoreError, cascade,
        commands::goal::chat::{act_and_report, run_goal_command},
        db::tx::Tx,
        queries::{ledger, overview, troubles},
    },
};

impl Store {
    /// Executes a chat command on behalf of the operator, and returns the reply.
    pub async fn run_chat_command(
        &self,
        command: ChatCommand,
        session: SessionKey,
        config: Arc<Config>,
    ) -> Result<String> {
        let by = Speaker::operator();
        let faults = self.faults();
        self.write("obey", move |tx: &Tx| execute(tx, &command, &session, &by, &config, &faults)).await
    }
}

/// Executes a chat command and returns the reply.
pub fn execute(
    tx: &Tx,
    command: &ChatCommand,
    session: &SessionKey,
    by: &Speaker,
    config: &Config,
    faults: &[StoreFault],
) -> Result<String> {
    let context = CommandContext { session, by, catalog: &config.catalog, now: tx.now };
    Ok(match command {
        ChatCommand::Goal(command) => run_goal_command(tx, command, context)?,
        ChatCommand::Allow => approvals::decide_in_chat(tx, session, ApprovalStatus::Allowed, by)?,
        ChatCommand::Deny => approvals::decide_in_chat(tx, session, ApprovalStatus::Denied, by)?,
        ChatCommand::Help => replies::HELP.to_owned(),
        ChatCommand::Status => replies::status(status_facts(tx, config, faults)?, context),
        ChatCommand::Tasks => replies::tasks(&open_tasks(tx)?, tx.now),
        ChatCommand::Stop => stop(tx, session, by)?,
        ChatCommand::New => match sessions::reset(tx, session) {
            Err(StoreError::Refused(_)) => replies::SESSION_BUSY.to_owned(),
            reset => reset.map(|_| replies::SESSION_RESET.to_owned())?,
        },
    })
}

/// Handles `/stop`, and returns the reply. It cancels the session's current turn, the chat turns queued behind it, the
/// tasks that the session's turns started, and the wakes that those tasks' results have queued. It also pauses the
/// session's goal.
fn stop(tx: &Tx, session: &SessionKey, by: &Speaker) -> Result<String> {
    let turns = "SELECT id FROM runs WHERE session = $1
                   AND (status IN ('running', 'waiting') OR status = 'queued' AND (origin = 'chat' OR attempt > 0
                        OR merge_key IN (SELECT event_key FROM events WHERE task IS NOT NULL)))";
    let turns: Vec<RunId> = tx.column(turns, &[session])?;
    let tasks: Vec<RunId> = tx.column("SELECT id FROM runs WHERE requester = $1 AND ended_at IS NULL", &[session])?;
    let goal = tx.scalar("SELECT id FROM goals WHERE session = $1 AND status = 'active'", &[session])?;
    let goal_report = goal.map(|goal| act_and_report(tx, &goal, Some(GoalAction::Stop), by)).transpose()?;
    tasks.iter().try_for_each(|id| cascade::cancel_run(tx, id, Some(Reason::ParentEnded)))?;
    turns.iter().try_for_each(|id| cascade::cancel_run(tx, id, None))?;
    Ok(replies::stopped(turns.len(), tasks.len(), goal_report))
}

fn status_facts(tx: &Tx, config: &Config, faults: &[StoreFault]) -> Result<StatusFacts> {
    let overview = overview::read_overview(tx)?;
    Ok(StatusFacts {
        troubles: troubles::gather_facts(tx, &overview, Some(config), faults)?,
        enabled_jobs: overview.jobs.enabled,
        running_runs: overview.runs.running,
        queued_runs: overview.runs.queued + overview.runs.waiting,
        goals: overview.goals.into_iter().map(|view| view.goal).collect(),
        next_slot: overview.next.into_iter().next().map(|slot| (slot.job, slot.at)),
    })
}

fn open_tasks(tx: &Tx) -> Result<Vec<Run>> {
    let open = "SELECT * FROM runs WHERE status IN ('running', 'queued', 'waiting')
                AND origin NOT IN ('chat', 'heartbeat', 'wake') ORDER BY seq LIMIT $1";
    tx.all(open, &[&MAX_TASKS_SHOWN], |row| ledger::read_run(tx, row))
}
