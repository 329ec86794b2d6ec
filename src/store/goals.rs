//! Changes goals. Every change reads the goal in the transaction that writes it, so no change can overwrite another.

use super::{
    Result, Store, StoreError, agreement, effects, goal_runs, notices,
    tx::{Row, Tx},
    value::Json,
};
use crate::{
    bus::{Change, Worker},
    calendar::Moment,
    domain::{
        catalogue::Catalogue,
        effect::Effect,
        goal::{Awaited, Goal, Order, Pursuit},
        id::GoalId,
        notice::{Audience, Notice},
        problem::Problem,
        session::SessionKey,
    },
};

impl Store {
    pub async fn set_goal(&self, update: Pursuit) -> Result<()> {
        self.write("set_goal", move |tx: &Tx| set(tx, &update)).await
    }

    pub async fn order_goal(&self, id: GoalId, action: Order, by: String) -> Result<()> {
        self.write("order_goal", move |tx: &Tx| self::order(tx, &id, &action, &by)).await
    }

    /// Ends the goals whose deadline has passed, and returns the next deadline.
    pub async fn expire_goals(&self) -> Result<Option<Moment>> {
        self.write("expire_goals", |tx: &Tx| {
            for id in tx.column("SELECT id FROM goals WHERE deadline <= $1", &[&tx.now])? {
                steer(tx, &id)?;
            }
            tx.scalar("SELECT min(deadline) FROM goals WHERE deadline IS NOT NULL", &[])
        })
        .await
    }
}

/// Stores a new goal and admits its first runs. A goal with a workspace is pinned to this gateway.
pub(super) fn set(tx: &Tx, update: &Pursuit) -> Result<()> {
    let Goal { id, session, route, status, workspace, .. } = &update.goal;
    let pin = agreement::own_name(tx)?.filter(|_| workspace.is_some());
    refuse_a_second(tx, &update.goal)?;
    tx.fenced(
        "INSERT INTO goals (id, session, route, status, pin, revision, goal, course) VALUES ($1, $2, $3, $4, $5, 0, '', '')",
        &[id, session, route, status, &pin],
    )?;
    save(tx, update, 0)?;
    steer(tx, id)
}

pub(super) fn order(tx: &Tx, id: &GoalId, action: &Order, by: &str) -> Result<()> {
    order_and(tx, id, action, by, |_| ())
}

/// Applies an action to a goal and then steers it. `adjust` can alter the update just before it is stored.
pub(super) fn order_and(
    tx: &Tx,
    id: &GoalId,
    action: &Order,
    by: &str,
    adjust: impl FnOnce(&mut Pursuit),
) -> Result<()> {
    let (mut update, revision) = load(tx, id)?;
    let uncertain_run = goal_runs::in_doubt(tx, &update.goal)?;
    update.obey(action, by, uncertain_run.as_ref().map(|(run, _)| run))?;
    refuse_a_second(tx, &update.goal)?;
    adjust(&mut update);
    save(tx, &update, revision)?;
    steer(tx, id)
}

/// Admits and cancels runs so that the goal has exactly the runs that it needs now.
pub(super) fn steer(tx: &Tx, id: &GoalId) -> Result<()> {
    change(tx, id, |update| goal_runs::facts(tx, update).map(|facts| update.steer(&facts)))
}

/// Applies the config to every unfinished goal and steers it. This also runs at boot, which is when a goal in a
/// restored backup finds that its runs are lost.
pub(super) fn follow_config(tx: &Tx, catalog: &Catalogue) -> Result<()> {
    for id in tx.column("SELECT id FROM goals WHERE status IN ('active', 'paused', 'exhausted')", &[])? {
        change(tx, &id, |update| goal_runs::open(tx, &id).map(|runs| update.follow_config(catalog, &runs)))?;
        steer(tx, &id)?;
    }
    Ok(())
}

/// Loads, changes and saves a goal as a side effect of other work. A missing goal is ignored and an unreadable one is
/// marked as such, because neither may fail the surrounding transaction.
pub(super) fn change(tx: &Tx, id: &GoalId, change: impl FnOnce(&mut Pursuit) -> Result<()>) -> Result<()> {
    let (mut update, revision) = match load(tx, id) {
        Err(StoreError::Refused(_)) => return Ok(()),
        Err(StoreError::Broken(cause)) => return set_aside(tx, id, &cause),
        loaded => loaded?,
    };
    change(&mut update)?;
    save(tx, &update, revision)
}

/// Returns whether the goal is unreadable. If it is, it is given up, which frees its session for another goal.
pub(super) fn set_aside_if_unreadable(tx: &Tx, id: &GoalId) -> Result<bool> {
    match load(tx, id) {
        Err(StoreError::Broken(cause)) => set_aside(tx, id, &cause).map(|()| true),
        loaded => loaded.map(|_| false),
    }
}

pub(super) fn open_in(tx: &Tx, session: &SessionKey) -> Result<Option<GoalId>> {
    tx.scalar("SELECT id FROM goals WHERE session = $1 AND status IN ('active', 'paused')", &[session])
}

/// Returns the goal and its revision.
pub(super) fn load(tx: &Tx, id: &GoalId) -> Result<(Pursuit, i64)> {
    let found =
        tx.first("SELECT * FROM goals WHERE id = $1", &[id], |row| Ok((read(tx, row)?, row.get("revision")?)))?;
    Ok(found.ok_or_else(|| Problem::not_found(format!("no goal {id}")).hint("See `tend goals list`."))?)
}

pub(super) fn read(tx: &Tx, row: &Row) -> Result<Pursuit> {
    Ok(Pursuit::new(row.json("goal")?, row.json("course")?, tx.now))
}

/// Fails if this goal is open and its session already has another open goal.
fn refuse_a_second(tx: &Tx, Goal { id, session, status, .. }: &Goal) -> Result<()> {
    let Some(first) = open_in(tx, session)?.filter(|first| first != id && status.is_open()) else { return Ok(()) };
    if set_aside_if_unreadable(tx, &first)? {
        return Ok(());
    }
    let cause = format!("session {session} has an open goal already: {}", load(tx, &first)?.0.goal.subject());
    Err(Problem::conflict(cause).hint(format!("`/goal clear` or `tend goals abandon {first}` ends it.")).into())
}

/// Stores the goal and its new events, and applies the update's effects.
fn save(tx: &Tx, Pursuit { goal, course, log, effects, .. }: &Pursuit, revision: i64) -> Result<()> {
    let (id, is_open) = (&goal.id, goal.status.is_open());
    let deadline = goal.budget.until.filter(|_| is_open);
    let awaited = if let (Some(Awaited::Task(task)), true) = (&course.awaited, is_open) { Some(task) } else { None };
    let has_changed = tx.execute(
        "UPDATE goals SET status = $3, deadline = $4, awaited = $5, ended_at = $6, goal = $7, course = $8, revision = $2 + 1
         WHERE id = $1 AND revision = $2 AND (goal <> $7 OR course <> $8)",
        &[id, &revision, &goal.status, &deadline, &awaited, &goal.ended_at, &Json(goal), &Json(course)],
    )?;
    for (kind, text) in log {
        tx.fenced(
            "INSERT INTO goal_events (goal, kind, at, text) VALUES ($1, $2, $3, $4)",
            &[id, kind, &tx.now, text],
        )?;
    }
    if has_changed || !log.is_empty() {
        tx.announce(Change::Goal { id: id.clone(), status: goal.status });
    }
    if deadline.is_some() && !log.is_empty() {
        tx.hint(Worker::Sweeper);
    }
    // The effects come last, because one of them may end a run, which changes the goal again.
    effects::apply(tx, effects)
}

/// Marks a goal as unreadable, notifies the owner, and cancels the goal's open runs.
fn set_aside(tx: &Tx, id: &GoalId, cause: &str) -> Result<()> {
    let mark = "UPDATE goals SET status = 'unreadable', deadline = NULL, awaited = NULL, ended_at = $2
                WHERE id = $1 AND status <> 'unreadable'";
    if !tx.execute(mark, &[id, &tx.now])? {
        return Ok(());
    }
    let text = format!("Goal {id} is given up, as {cause}.\nSee `tend doctor`, and set it again.");
    notices::send(tx, &Notice::new(Audience::Owner, text))?;
    goal_runs::open(tx, id)?.into_iter().try_for_each(|run| effects::apply(tx, [&Effect::Withdraw(run.id)]))
}
