//! Changes a goal and starts or cancels the runs that it should then have.
//!
//! Every change reads the goal in its own transaction, so no change can undo another.

use super::apply_effects;
use crate::{
    bus::{Change, Worker},
    domain::{
        base::{id::GoalId, problem::Problem},
        effect::Effect,
        goal::{Goal, GoalAction, GoalUpdate},
        message::notice::{Audience, Notice},
        run::journal::Awaited,
    },
    store::{
        Result, StoreError,
        db::{tx::Tx, value::Json},
        tables::{gateways, goals, outbox},
    },
};

/// Stores a new goal and admits its first runs. A goal with a workspace is pinned to this gateway.
pub fn set_goal(tx: &Tx, update: &GoalUpdate) -> Result<()> {
    let Goal { id, session, route, status, workspace, .. } = &update.goal;
    let pin = gateways::own_name(tx)?.filter(|_| workspace.is_some());
    check_no_other_open_goal(tx, &update.goal)?;
    tx.fenced(
        "INSERT INTO goals (id, session, route, status, pin, revision, goal, course) VALUES ($1, $2, $3, $4, $5, 0, '', '')",
        &[id, session, route, status, &pin],
    )?;
    save(tx, update, 0)?;
    steer_goal(tx, id)
}

pub fn act_on_goal(tx: &Tx, id: &GoalId, action: &GoalAction, by: &str) -> Result<()> {
    act_on_goal_with(tx, id, action, by, |_| ())
}

/// Applies an action to a goal and then steers it. `adjust` can alter the update just before it is stored.
pub fn act_on_goal_with(
    tx: &Tx,
    id: &GoalId,
    action: &GoalAction,
    by: &str,
    adjust: impl FnOnce(&mut GoalUpdate),
) -> Result<()> {
    let (mut update, revision) = goals::load(tx, id)?;
    let uncertain_run = goals::uncertain_run(tx, &update.goal)?;
    update.apply_action(action, by, uncertain_run.as_ref().map(|(run, _)| run))?;
    check_no_other_open_goal(tx, &update.goal)?;
    adjust(&mut update);
    save(tx, &update, revision)?;
    steer_goal(tx, id)
}

/// Admits and cancels runs so that the goal has exactly the runs that it needs now.
pub fn steer_goal(tx: &Tx, id: &GoalId) -> Result<()> {
    change_goal(tx, id, |update| goals::facts(tx, update).map(|facts| update.reconcile_runs(&facts)))
}

/// Loads, changes and saves a goal as a side effect of other work. A missing goal is ignored and an unreadable one is
/// marked as such, because neither may fail the surrounding transaction.
pub fn change_goal(tx: &Tx, id: &GoalId, change: impl FnOnce(&mut GoalUpdate) -> Result<()>) -> Result<()> {
    let (mut update, revision) = match goals::load(tx, id) {
        Err(StoreError::Refused(_)) => return Ok(()),
        Err(StoreError::Broken(cause)) => return mark_unreadable(tx, id, &cause),
        loaded => loaded?,
    };
    change(&mut update)?;
    save(tx, &update, revision)
}

/// Returns whether the goal is unreadable. If it is, it is given up, which frees its session for another goal.
pub fn give_up_if_unreadable(tx: &Tx, id: &GoalId) -> Result<bool> {
    match goals::load(tx, id) {
        Err(StoreError::Broken(cause)) => mark_unreadable(tx, id, &cause).map(|()| true),
        loaded => loaded.map(|_| false),
    }
}

/// Fails if this goal is open and its session already has another open goal.
fn check_no_other_open_goal(tx: &Tx, Goal { id, session, status, .. }: &Goal) -> Result<()> {
    let Some(first) = goals::open_in(tx, session)?.filter(|first| first != id && status.is_open()) else {
        return Ok(());
    };
    if give_up_if_unreadable(tx, &first)? {
        return Ok(());
    }
    let cause = format!("session {session} has an open goal already: {}", goals::load(tx, &first)?.0.goal.subject());
    Err(Problem::conflict(cause).hint(format!("`/goal clear` or `tend goals abandon {first}` ends it.")).into())
}

/// Stores the goal and its new events, and applies the update's effects.
fn save(tx: &Tx, GoalUpdate { goal, state, log, effects, .. }: &GoalUpdate, revision: i64) -> Result<()> {
    let (id, is_open) = (&goal.id, goal.status.is_open());
    let deadline = goal.budget.until.filter(|_| is_open);
    let awaited = if let (Some(Awaited::Task(task)), true) = (&state.awaited, is_open) { Some(task) } else { None };
    let has_changed = tx.execute(
        "UPDATE goals SET status = $3, deadline = $4, awaited = $5, ended_at = $6, goal = $7, course = $8, revision = $2 + 1
         WHERE id = $1 AND revision = $2 AND (goal <> $7 OR course <> $8)",
        &[id, &revision, &goal.status, &deadline, &awaited, &goal.ended_at, &Json(goal), &Json(state)],
    )?;
    for (kind, text) in log {
        tx.fenced(
            "INSERT INTO goal_events (goal, kind, at, text) VALUES ($1, $2, $3, $4)",
            &[id, kind, &tx.now, text],
        )?;
    }
    if has_changed || !log.is_empty() {
        tx.publish(Change::Goal { id: id.clone(), status: goal.status });
    }
    if deadline.is_some() && !log.is_empty() {
        tx.wake(Worker::Sweeper);
    }
    // The effects come last, because one of them may end a run, which changes the goal again.
    apply_effects(tx, effects)
}

/// Marks a goal as unreadable, notifies the owner, and cancels the goal's open runs.
fn mark_unreadable(tx: &Tx, id: &GoalId, cause: &str) -> Result<()> {
    let mark = "UPDATE goals SET status = 'unreadable', deadline = NULL, awaited = NULL, ended_at = $2
                WHERE id = $1 AND status <> 'unreadable'";
    if !tx.execute(mark, &[id, &tx.now])? {
        return Ok(());
    }
    let text = format!("Goal {id} is given up, as {cause}.\nSee `tend doctor`, and set it again.");
    outbox::notify(tx, &Notice::new(Audience::Owner, text))?;
    goals::open_runs(tx, id)?.into_iter().try_for_each(|run| apply_effects(tx, [&Effect::CancelGoalRun(run.id)]))
}
