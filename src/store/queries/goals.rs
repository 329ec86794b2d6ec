//! Reads goals with their events, attempts, evidence and unread task results.

use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    domain::{
        base::{id::GoalId, session_key::SessionKey},
        goal::{Execution, Goal, GoalAttempt, GoalEvent, GoalStatus, GoalUpdate, ReplaySafety, evidence::Evidence},
        run::journal::ToolRecord,
    },
    store::{
        Page, Paging, Result, Store,
        db::tx::{Row, Tx},
        page::Item,
        tables::{attempts, evidence, goals, subtasks},
    },
};

/// How many of the latest steps are shown in addition to those that the criteria cite.
const LATEST_EVIDENCE_SHOWN: i64 = 5;
/// Limits how many of a goal's latest attempts are listed.
const MAX_ATTEMPTS_SHOWN: usize = 50;
/// Limits how many goals are listed as needing a person.
const MAX_STUCK_GOALS: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct GoalFilter {
    pub status: Option<GoalStatus>,
    pub session: Option<SessionKey>,
}

#[derive(Debug)]
pub struct GoalView {
    pub goal: Goal,
    pub execution: Execution,
}

#[derive(Debug)]
pub struct GoalDetail {
    pub view: GoalView,
    /// The agent's latest answer.
    pub answer: String,
    pub evidence: Vec<Evidence>,
}

impl GoalView {
    /// Returns the command that would let the goal continue, if it is waiting for a person.
    pub fn suggested_command(&self) -> Option<String> {
        match self.goal.status {
            GoalStatus::Exhausted => Some(self.goal.extend_command()),
            _ => self.execution.suggested_command(&self.goal.id),
        }
    }
}

impl Store {
    /// Loads a goal together with its internal state.
    pub async fn load_goal_with_state(&self, id: GoalId) -> Result<GoalUpdate> {
        self.read(move |tx: &Tx| Ok(goals::load(tx, &id)?.0)).await
    }

    pub async fn open_goal(&self, session: SessionKey) -> Result<Option<Goal>> {
        self.read(move |tx: &Tx| open_in(tx, &session)).await
    }

    pub async fn goal(&self, id: GoalId) -> Result<GoalDetail> {
        self.read(move |tx: &Tx| {
            let (update, _) = goals::load(tx, &id)?;
            let (answer, evidence) = (update.state.answer.clone(), relevant_evidence(tx, &update.goal)?);
            Ok(GoalDetail { view: view(tx, update)?, answer, evidence })
        })
        .await
    }

    /// Returns a page of the goals that match the filter, newest first.
    pub async fn goals(&self, filter: GoalFilter, paging: Paging) -> Result<Page<GoalView>> {
        self.read(move |tx: &Tx| list(tx, &filter, &paging)).await
    }

    /// Returns a page of the goal's events, newest first.
    pub async fn goal_events(&self, id: GoalId, paging: Paging) -> Result<Page<GoalEvent>> {
        self.read(move |tx: &Tx| {
            goals::load(tx, &id)?;
            let events = "SELECT * FROM goal_events WHERE goal = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
            paging.query_page(tx, events, &[&paging.before_seq()?, &paging.query_limit(), &id], |row| {
                let item = GoalEvent {
                    seq: row.get("seq")?,
                    kind: row.get("kind")?,
                    at: row.get("at")?,
                    text: row.get("text")?,
                };
                Ok(Item { cursor: item.seq.to_string(), bytes: item.text.len(), item })
            })
        })
        .await
    }

    /// Returns the latest attempts of the goal's runs, newest first.
    pub async fn goal_attempts(&self, id: GoalId) -> Result<Vec<GoalAttempt>> {
        self.read(move |tx: &Tx| {
            goals::load(tx, &id)?;
            tx.all(
                "SELECT attempts.*, part, EXISTS (SELECT 1 FROM steps WHERE steps.run = attempts.run AND steps.attempt = attempts.number
                                                     AND effect = 'external' AND steps.ended_at IS NULL) AS is_uncertain
                 FROM goal_runs JOIN attempts ON run = id WHERE goal = $1 ORDER BY seq DESC, number DESC LIMIT $2",
                &[&id, &MAX_ATTEMPTS_SHOWN],
                |row| {
                    let replay_safety = if row.get("is_uncertain")? { ReplaySafety::Uncertain } else { ReplaySafety::Safe };
                    Ok(GoalAttempt { run: row.get("run")?, part: row.get("part")?, attempt: attempts::read(row)?, replay_safety })
                },
            )
        })
        .await
    }

    /// Returns as much of the goal's latest evidence as fits in `bytes`, oldest first.
    pub async fn evidence(&self, goal: GoalId, bytes: usize) -> Result<Vec<Evidence>> {
        self.read(move |tx: &Tx| {
            let (mut found, mut used) = (Vec::new(), 0);
            tx.scan("SELECT * FROM evidence WHERE goal = $1 ORDER BY step DESC", &[&goal], |row| {
                let evidence = read_evidence(row)?;
                used += evidence.to_string().len();
                found.extend((used <= bytes).then_some(evidence));
                Ok(if used > bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            found.reverse();
            Ok(found)
        })
        .await
    }

    /// Returns the results of the goal's tasks that no segment has read.
    pub async fn unread_task_results(&self, goal: GoalId) -> Result<Vec<String>> {
        self.read(move |tx: &Tx| {
            subtasks::unread_by_goal(tx, &goal)?.iter().map(|task| subtasks::result_text(tx, task)).collect()
        })
        .await
    }
}

/// Returns the session's open goal, unless it cannot be read. The owner is notified of an unreadable goal when
/// something next tries to change it.
pub fn open_in(tx: &Tx, session: &SessionKey) -> Result<Option<Goal>> {
    let open = "SELECT goal FROM goals WHERE session = $1 AND status IN ('active', 'paused')";
    Ok(tx.first(open, &[session], |row| Ok(row.json("goal").ok()))?.flatten())
}

/// Returns a page of the goals that match the filter, newest first. Unreadable goals are left out.
pub fn list(tx: &Tx, GoalFilter { status, session }: &GoalFilter, paging: &Paging) -> Result<Page<GoalView>> {
    let sql = match (status, session) {
        (_, Some(_)) => {
            "SELECT * FROM goals WHERE session = $4 AND status = coalesce($3, status) AND seq < $1 ORDER BY seq DESC LIMIT $2"
        }
        (Some(_), _) => "SELECT * FROM goals WHERE status = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
        _ => "SELECT * FROM goals WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
    };
    let Page { items, next } =
        paging.query_page(tx, sql, &[&paging.before_seq()?, &paging.query_limit(), status, session], |row| {
            let item = goals::read(tx, row).ok().map(|update| view(tx, update)).transpose()?;
            Item::by_seq(row, row.get::<String>("goal")?.len(), item)
        })?;
    Ok(Page { items: items.into_iter().flatten().collect(), next })
}

/// Returns the goals that need a person's attention, oldest first. Unreadable goals are left out.
pub fn stuck(tx: &Tx) -> Result<Vec<GoalView>> {
    // An exhausted goal is left out once its session has a newer goal, because the person has moved on.
    let unfinished = "SELECT * FROM goals WHERE status IN ('active', 'paused', 'exhausted') AND NOT EXISTS
                          (SELECT 1 FROM goals AS next WHERE goals.status = 'exhausted' AND next.session = goals.session
                                                         AND next.seq > goals.seq)
                      ORDER BY seq";
    let stuck = tx.all(unfinished, &[], |row| Ok(goals::read(tx, row).ok().filter(GoalUpdate::needs_attention)))?;
    stuck.into_iter().flatten().take(MAX_STUCK_GOALS).map(|update| view(tx, update)).collect()
}

pub fn view(tx: &Tx, update: GoalUpdate) -> Result<GoalView> {
    Ok(GoalView { execution: update.execution(&goals::facts(tx, &update)?), goal: update.goal })
}

/// Returns the evidence that the goal's criteria cite, together with the latest few steps.
fn relevant_evidence(tx: &Tx, goal: &Goal) -> Result<Vec<Evidence>> {
    let (last, cited) = (evidence::count(tx, &goal.id)?, goal.criteria.iter().filter_map(|criterion| criterion.step));
    let steps: std::collections::BTreeSet<_> = cited.chain(last - LATEST_EVIDENCE_SHOWN + 1..=last).collect();
    let find =
        |step| tx.first("SELECT * FROM evidence WHERE goal = $1 AND step = $2", &[&goal.id, &step], read_evidence);
    steps.into_iter().filter_map(|step| find(step).transpose()).collect()
}

fn read_evidence(row: &Row) -> Result<Evidence> {
    let record = ToolRecord { call: row.get("call")?, result: row.get("result")? };
    Ok(Evidence { step: row.get("step")?, run: row.get("run")?, record })
}
