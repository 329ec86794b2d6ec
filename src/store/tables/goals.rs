//! Reads a goal's row, and the facts about its runs that its rules need.

use super::{pause, settings::Setting};
use crate::{
    domain::{
        base::{
            id::{GoalId, RunId},
            problem::Problem,
            session_key::SessionKey,
        },
        goal::{CallRefusal, Caller, Goal, GoalFacts, GoalRun, GoalUpdate},
        job::catalog::GoalConfig,
        run::journal::Awaited,
    },
    store::{
        Result, StoreError,
        db::tx::{Row, Tx},
    },
};

/// Gathers the facts that decide which runs the goal should have.
pub fn facts(tx: &Tx, GoalUpdate { goal, state, .. }: &GoalUpdate) -> Result<GoalFacts> {
    let awaited = if let Some(Awaited::Task(task)) = &state.awaited { Some(task) } else { None };
    let is_open = "SELECT 1 FROM runs WHERE id = $1 AND ended_at IS NULL";
    Ok(GoalFacts {
        config: goal_config(tx)?,
        runs: open_runs(tx, &goal.id)?,
        other_turn: other_turn(tx, &goal.session)?,
        uncertain_run: uncertain_run(tx, goal)?,
        is_awaited_task_open: tx.scalar::<i64>(is_open, &[&awaited])?.is_some(),
        is_gateway_paused: pause::active(tx)?.is_some(),
    })
}

/// Returns the goal's open runs, oldest first.
pub fn open_runs(tx: &Tx, goal: &GoalId) -> Result<Vec<GoalRun>> {
    tx.all("SELECT * FROM goal_runs WHERE goal = $1 AND ended_at IS NULL ORDER BY seq", &[goal], |row| {
        Ok(GoalRun {
            id: row.get("id")?,
            role: row.get("part")?,
            status: row.get("status")?,
            has_begun: row.get::<i64>("attempt")? > 0,
            not_before: row.get("not_before")?,
            waits_for: row.get("waits_for")?,
        })
    })
}

/// Returns a turn that goes before the session's goal: another turn that is running or waiting, or a queued chat turn.
/// A job's turn that waits for a person does not count.
pub fn other_turn(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    let other = "SELECT id FROM runs WHERE status IN ('running', 'waiting') AND session = $1 AND goal IS NULL
                   AND NOT (status = 'waiting' AND waits_for = 'approval' AND pool <> 'none')
                 UNION ALL SELECT id FROM runs WHERE status = 'queued' AND pool = 'none' AND session = $1";
    tx.scalar(other, &[session])
}

/// Returns the oldest unresolved run with an unknown outcome that blocks the goal, with its error. That is either a run
/// of the goal or another turn in its session that ended after the goal was set.
pub fn uncertain_run(tx: &Tx, Goal { id, session, created_at, .. }: &Goal) -> Result<Option<(RunId, String)>> {
    let lost = "SELECT id, error FROM runs WHERE status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL
                  AND (goal = $1 OR goal IS NULL AND session = $2 AND ended_at >= $3) ORDER BY seq";
    tx.first(lost, &[id, session, created_at], |row| Ok((row.get("id")?, row.get("error")?)))
}

/// Returns why the goal may not make another model call, if it may not. Calls in flight count, so that parallel
/// subagents cannot exceed the budget together.
pub fn call_refusal(tx: &Tx, goal: &GoalId, caller: Caller) -> Result<Option<CallRefusal>> {
    let (update, _) = match load(tx, goal) {
        Err(StoreError::Broken(_) | StoreError::Refused(_)) => return Ok(Some(CallRefusal::Suspended)),
        loaded => loaded?,
    };
    let calls_in_flight =
        "SELECT count(*) FROM runs JOIN steps ON run = id WHERE goal = $1 AND status = 'running' AND payer IS NOT NULL";
    Ok(update.call_refusal(
        caller,
        tx.scalar(calls_in_flight, &[goal])?.unwrap_or_default(),
        !goal_config(tx)?.allow_follow_up,
    ))
}

pub fn open_in(tx: &Tx, session: &SessionKey) -> Result<Option<GoalId>> {
    tx.scalar("SELECT id FROM goals WHERE session = $1 AND status IN ('active', 'paused')", &[session])
}

/// Returns the goal and its revision.
pub fn load(tx: &Tx, id: &GoalId) -> Result<(GoalUpdate, i64)> {
    let found =
        tx.first("SELECT * FROM goals WHERE id = $1", &[id], |row| Ok((read(tx, row)?, row.get("revision")?)))?;
    Ok(found.ok_or_else(|| Problem::not_found(format!("no goal {id}")).hint("See `tend goals list`."))?)
}

pub fn read(tx: &Tx, row: &Row) -> Result<GoalUpdate> {
    Ok(GoalUpdate::new(row.json("goal")?, row.json("course")?, tx.now))
}

fn goal_config(tx: &Tx) -> Result<GoalConfig> {
    Setting::Goals.get(tx).map(Option::unwrap_or_default)
}
