//! Changing goals. Every change reads the goal in its own transaction, so none can undo another.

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
    pub async fn set_goal(&self, pursuit: Pursuit) -> Result<()> {
        self.write("set_goal", move |tx: &Tx| set(tx, &pursuit)).await
    }

    pub async fn order_goal(&self, id: GoalId, order: Order, by: String) -> Result<()> {
        self.write("order_goal", move |tx: &Tx| self::order(tx, &id, &order, &by)).await
    }

    /// Ends those whose deadline has come, and returns the next deadline.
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

pub(super) fn set(tx: &Tx, pursuit: &Pursuit) -> Result<()> {
    let Goal { id, session, route, status, workspace, .. } = &pursuit.goal;
    let pin = agreement::own_name(tx)?.filter(|_| workspace.is_some());
    refuse_a_second(tx, &pursuit.goal)?;
    tx.fenced(
        "INSERT INTO goals (id, session, route, status, pin, revision, goal, course) VALUES ($1, $2, $3, $4, $5, 0, '', '')",
        &[id, session, route, status, &pin],
    )?;
    save(tx, pursuit, 0)?;
    steer(tx, id)
}

pub(super) fn order(tx: &Tx, id: &GoalId, order: &Order, by: &str) -> Result<()> {
    order_and(tx, id, order, by, |_| ())
}

/// `adjust` has the last word on the change, before it is stored.
pub(super) fn order_and(
    tx: &Tx,
    id: &GoalId,
    order: &Order,
    by: &str,
    adjust: impl FnOnce(&mut Pursuit),
) -> Result<()> {
    let (mut pursuit, revision) = load(tx, id)?;
    let in_doubt = goal_runs::in_doubt(tx, &pursuit.goal)?;
    pursuit.obey(order, by, in_doubt.as_ref().map(|(run, _)| run))?;
    refuse_a_second(tx, &pursuit.goal)?;
    adjust(&mut pursuit);
    save(tx, &pursuit, revision)?;
    steer(tx, id)
}

/// Gives the goal the runs that it should have now.
pub(super) fn steer(tx: &Tx, id: &GoalId) -> Result<()> {
    change(tx, id, |pursuit| goal_runs::facts(tx, pursuit).map(|facts| pursuit.steer(&facts)))
}

/// At boot too, which is when a goal in a restored backup finds its runs lost.
pub(super) fn follow_config(tx: &Tx, catalogue: &Catalogue) -> Result<()> {
    for id in tx.column("SELECT id FROM goals WHERE status IN ('active', 'paused', 'exhausted')", &[])? {
        change(tx, &id, |pursuit| goal_runs::open(tx, &id).map(|runs| pursuit.follow_config(catalogue, &runs)))?;
        steer(tx, &id)?;
    }
    Ok(())
}

/// For a change that nobody waits for. A goal that is gone or damaged must not fail the transaction around it.
pub(super) fn change(tx: &Tx, id: &GoalId, change: impl FnOnce(&mut Pursuit) -> Result<()>) -> Result<()> {
    let (mut pursuit, revision) = match load(tx, id) {
        Err(StoreError::Refused(_)) => return Ok(()),
        Err(StoreError::Broken(cause)) => return set_aside(tx, id, &cause),
        loaded => loaded?,
    };
    change(&mut pursuit)?;
    save(tx, &pursuit, revision)
}

/// Returns whether it cannot be read. If so it is given up, and leaves its session free for another.
pub(super) fn set_aside_if_unreadable(tx: &Tx, id: &GoalId) -> Result<bool> {
    match load(tx, id) {
        Err(StoreError::Broken(cause)) => set_aside(tx, id, &cause).map(|()| true),
        loaded => loaded.map(|_| false),
    }
}

pub(super) fn open_in(tx: &Tx, session: &SessionKey) -> Result<Option<GoalId>> {
    tx.scalar("SELECT id FROM goals WHERE session = $1 AND status IN ('active', 'paused')", &[session])
}

/// With its revision.
pub(super) fn load(tx: &Tx, id: &GoalId) -> Result<(Pursuit, i64)> {
    let found =
        tx.first("SELECT * FROM goals WHERE id = $1", &[id], |row| Ok((read(tx, row)?, row.get("revision")?)))?;
    Ok(found.ok_or_else(|| Problem::not_found(format!("no goal {id}")).hint("See `tend goals list`."))?)
}

pub(super) fn read(tx: &Tx, row: &Row) -> Result<Pursuit> {
    Ok(Pursuit::new(row.json("goal")?, row.json("course")?, tx.now))
}

fn refuse_a_second(tx: &Tx, Goal { id, session, status, .. }: &Goal) -> Result<()> {
    let Some(first) = open_in(tx, session)?.filter(|first| first != id && status.is_open()) else { return Ok(()) };
    if set_aside_if_unreadable(tx, &first)? {
        return Ok(());
    }
    let cause = format!("session {session} has an open goal already: {}", load(tx, &first)?.0.goal.subject());
    Err(Problem::conflict(cause).hint(format!("`/goal clear` or `tend goals abandon {first}` ends it.")).into())
}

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
    // Last, as the end of a run among these changes the goal again.
    effects::apply(tx, effects)
}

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
