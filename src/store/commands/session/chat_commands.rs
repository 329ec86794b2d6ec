//! Executes chat commands such as `/status`. They need no model, and they commit together with the message that
//! contained them.

use std::sync::Arc;

use super::{approvals, sessions};
use crate::{
    config::Config,
    domain::{
        agent::approval::ApprovalStatus,
        base::{id::RunId, session_key::SessionKey, text::pluralize},
        chat::{ChatCommand, HELP, Speaker},
        gateway::store_fault::StoreFault,
        goal::GoalAction,
        run::end::Reason,
        trouble::{self, Trouble},
    },
    store::{
        Overview, Result, Store, StoreError, cascade,
        commands::goal::chat::ChatCommandContext,
        db::tx::Tx,
        queries::{ledger, overview, troubles},
    },
};

/// Limits how many tasks `/tasks` lists, to keep the reply short.
const MAX_TASKS_SHOWN: usize = 10;

impl Store {
    /// Executes a chat command on behalf of the operator, and returns the reply.
    pub async fn run_chat_command(
        &self,
        command: ChatCommand,
        session: SessionKey,
        config: Arc<Config>,
    ) -> Result<String> {
        let by = Speaker { name: "the operator".to_owned(), is_owner: true, chat: None, written_at: None };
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
    let catalog = &config.catalog;
    Ok(match command {
        ChatCommand::Goal(command) => ChatCommandContext { tx, session, by, catalog }.run_goal_command(command)?,
        ChatCommand::Allow => approvals::decide_in_chat(tx, session, ApprovalStatus::Allowed, by)?,
        ChatCommand::Deny => approvals::decide_in_chat(tx, session, ApprovalStatus::Denied, by)?,
        ChatCommand::Help => HELP.to_owned(),
        ChatCommand::Status => {
            let mut overview = overview::read_overview(tx)?;
            let mut facts = troubles::gather_facts(tx, &overview, Some(config), faults)?;
            if !by.is_owner || session.is_chat() {
                facts.redact_private_text();
            }
            // A goal's objective is private, so the speaker sees only the goals that they may control.
            overview.goals.retain(|view| by.can_control_goal(&view.goal, session, catalog));
            status_reply(tx, &overview, &trouble::list(&facts, tx.now))
        }
        ChatCommand::Tasks => tasks_reply(tx)?,
        ChatCommand::Stop => stop(&ChatCommandContext { tx, session, by, catalog })?,
        ChatCommand::New => match sessions::reset(tx, session) {
            Err(StoreError::Refused(_)) => "A turn is still running here. `/stop` ends it.".to_owned(),
            reset => reset.map(|_| "This conversation starts afresh.".to_owned())?,
        },
    })
}

/// Handles `/stop`, and returns the reply. It cancels the session's current turn, the chat turns queued behind it, the
/// tasks that the session's turns started, and the wakes that those tasks' results have queued. It also pauses the
/// session's goal.
fn stop(context: &ChatCommandContext) -> Result<String> {
    let ChatCommandContext { tx, session, .. } = *context;
    let turns = "SELECT id FROM runs WHERE session = $1
                   AND (status IN ('running', 'waiting') OR status = 'queued' AND (origin = 'chat' OR attempt > 0
                        OR merge_key IN (SELECT event_key FROM events WHERE task IS NOT NULL)))";
    let turns: Vec<RunId> = tx.column(turns, &[session])?;
    let tasks: Vec<RunId> = tx.column("SELECT id FROM runs WHERE requester = $1 AND ended_at IS NULL", &[session])?;
    let goal = tx.scalar("SELECT id FROM goals WHERE session = $1 AND status = 'active'", &[session])?;
    let goal_report = goal.map(|goal| context.act_and_report(&goal, Some(GoalAction::Stop))).transpose()?;
    tasks.iter().try_for_each(|id| cascade::cancel_run(tx, id, Some(Reason::ParentEnded)))?;
    turns.iter().try_for_each(|id| cascade::cancel_run(tx, id, None))?;
    let stopped = [(turns.len(), "turn"), (tasks.len(), "task")].into_iter().filter(|&(count, _)| count > 0);
    let stopped: Vec<_> = stopped.map(|(count, noun)| pluralize(count as i64, noun)).collect();
    let stopped = (!stopped.is_empty()).then(|| format!("Stopped {}.", stopped.join(" and ")));
    let reply =
        stopped.into_iter().chain(goal_report).reduce(|stopped, goal_report| format!("{stopped}\n{goal_report}"));
    Ok(reply.unwrap_or_else(|| "Nothing is running here.".to_owned()))
}

fn status_reply(tx: &Tx, overview: &Overview, troubles: &[Trouble]) -> String {
    let Overview { jobs, runs, next, goals, .. } = overview;
    let mut lines = vec![match troubles {
        [] => "All is well.".to_owned(),
        _ => format!("This needs you:\n{}\n", trouble::as_markdown(troubles)),
    }];
    lines.push(format!(
        "{} scheduled, {} running, {} queued.",
        pluralize(jobs.enabled, "job"),
        runs.running,
        runs.queued + runs.waiting
    ));
    lines.extend(goals.iter().map(|view| format!("{} is {}.", view.goal.subject(), view.goal.status)));
    lines.extend(next.first().map(|slot| format!("Next: `{}`, {}.", slot.job, slot.at.relative_to(tx.now))));
    lines.join("\n")
}

fn tasks_reply(tx: &Tx) -> Result<String> {
    let open = "SELECT * FROM runs WHERE status IN ('running', 'queued', 'waiting')
                AND origin NOT IN ('chat', 'heartbeat', 'wake') ORDER BY seq LIMIT $1";
    let lines = tx.all(open, &[&MAX_TASKS_SHOWN], |row| {
        let run = ledger::read_run(tx, row)?;
        Ok(format!("- `{}` is {}, from {} (`{}`)", run.label(), run.status, run.created_at.relative_to(tx.now), run.id))
    })?;
    Ok(if lines.is_empty() { "No task is open.".to_owned() } else { lines.join("\n") })
}
