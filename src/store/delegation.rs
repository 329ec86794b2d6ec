//! Manages the tasks that agents delegate, from their admission until their result is taken.

use super::{Journal, Result, StoreError, agreement, effects, notices, outbox, parking, runs, tx::Tx};
use crate::{
    bus::Worker,
    domain::{
        delegation::{self, Handover, MOST_AT_ONCE},
        ending::Reason,
        id::RunId,
        message::NewMessage,
        notice::{Audience, Notice},
        parking::WaitsFor,
        problem::Problem,
        run::{NewRun, Status},
    },
};

impl Journal {
    pub async fn has_open_tasks(&self) -> Result<bool> {
        let run = self.run.id.clone();
        self.store.read(move |tx: &Tx| has_open_tasks(tx, &run)).await
    }

    /// Adds the results of an isolated turn's finished tasks to that turn's input.
    pub async fn take_results(&mut self) -> Result<()> {
        self.take_input("take_results", |tx, parent| {
            let ended = "SELECT id FROM runs WHERE parent = $1 AND handover = 'queued' ORDER BY seq";
            let take = |task| {
                set_handover(tx, task, Handover::Taken)?;
                Ok(delegation::report(&runs::open(tx, task)?, &runs::ending(tx, task)?))
            };
            tx.column(ended, &[parent])?.iter().map(take).collect()
        })
        .await
    }
}

/// Admits a delegated task. Fails if its requester already has the maximum number of open tasks.
pub(super) fn admit(tx: &Tx, task: &NewRun) -> Result<()> {
    let session = task.plan.reports_to.as_ref().and_then(|wake| wake.turn()?.session.as_ref());
    let requester = session.map(ToString::to_string).or_else(|| task.parent.as_ref().map(ToString::to_string));
    if tx.scalar("SELECT count(*) FROM runs WHERE requester = $1 AND ended_at IS NULL", &[&requester])?
        >= Some(MOST_AT_ONCE)
    {
        return Err(Problem::conflict(format!("{MOST_AT_ONCE} tasks are going already; wait for one to end")).into());
    }
    // A background command is pinned to this gateway, because it works on the files that its turn has on this host.
    let pin = agreement::own_name(tx)?.filter(|_| task.plan.turn().is_none());
    // The task inherits `attended`, so that a pause does not block it while the turn that waits for it is allowed to
    // run.
    tx.fenced(
        "UPDATE runs SET requester = $2, attended = EXISTS (SELECT 1 FROM runs WHERE id = $2 AND attended),
                         pin = coalesce($3, pin) WHERE id = $1",
        &[&runs::admit(tx, task)?, &requester, &pin],
    )
}

pub(super) fn has_open_tasks(tx: &Tx, parent: &RunId) -> Result<bool> {
    Ok(tx.scalar::<i64>("SELECT 1 FROM runs WHERE parent = $1 AND ended_at IS NULL", &[parent])?.is_some())
}

/// Queues a task's result for its parent turn. If the parent has ended, the result goes to the owner instead.
pub(super) fn report_to_parent(tx: &Tx, task: &RunId, text: &str) -> Result<()> {
    let is_open = "SELECT 1 FROM runs WHERE id = (SELECT parent FROM runs WHERE id = $1) AND ended_at IS NULL";
    if tx.scalar::<i64>(is_open, &[task])?.is_some() {
        return set_handover(tx, task, Handover::Queued).and_then(|()| release_parent(tx, task));
    }
    set_handover(tx, task, Handover::Blocked)?;
    report_to_owner(tx, task, text)
}

/// Sends the owner the result of a task that no turn will use.
fn report_to_owner(tx: &Tx, task: &RunId, text: &str) -> Result<()> {
    // No notice is needed for a goal's task, whose result the next segment reads, or for a lost task, which has its
    // own.
    if tx
        .scalar::<i64>("SELECT 1 FROM runs WHERE id = $1 AND (goal IS NOT NULL OR status = 'lost')", &[task])?
        .is_some()
    {
        return Ok(());
    }
    let text = format!("The turn that asked for this task is over, and made no use of its result.\n{text}");
    notices::send(tx, &Notice { run: Some(task.clone()), ..Notice::new(Audience::Owner, text) })
}

/// Requeues the task's parent if it is waiting and the last of its tasks has ended.
pub(super) fn release_parent(tx: &Tx, task: &RunId) -> Result<()> {
    match tx.scalar("SELECT parent FROM runs WHERE id = $1", &[task])? {
        Some(parent) if !has_open_tasks(tx, &parent)? => parking::release(tx, &parent, WaitsFor::Children),
        _ => Ok(()),
    }
}

pub(super) fn cancel_tasks(tx: &Tx, parent: &RunId) -> Result<()> {
    let open = tx.column("SELECT id FROM runs WHERE parent = $1 AND ended_at IS NULL", &[parent])?;
    open.iter().try_for_each(|task| runs::cancel(tx, task, Some(Reason::ParentEnded)))
}

/// Marks as blocked the results that an isolated turn had not taken when it ended, and reports them to the owner. If
/// the turn failed or timed out, that includes the results that it had read, because nothing came of them.
pub(super) fn block_untaken(tx: &Tx, parent: &RunId) -> Result<()> {
    let block = "UPDATE runs SET handover = 'blocked' WHERE parent = $1 AND requester = $1 AND (handover = 'queued'
                 OR handover = 'taken' AND (SELECT status FROM runs WHERE id = $1) IN ('failed', 'timed_out'))
                 RETURNING id";
    let blocked = tx.column(block, &[parent])?;
    // The results of a lost turn are not reported yet, because a run that continues the turn will take them.
    if blocked.is_empty() || runs::status(tx, parent)? == Status::Lost { Ok(()) } else { report_blocked(tx, &blocked) }
}

/// Reports the blocked results and cancels the open tasks of a lost turn that no run will continue. A task that ended
/// after the turn has been reported already.
pub(super) fn abandon(tx: &Tx, lost: &RunId) -> Result<()> {
    let held = "SELECT id FROM runs WHERE parent = $1 AND requester = $1 AND handover = 'blocked'
                  AND ended_at <= (SELECT ended_at FROM runs WHERE id = $1) ORDER BY seq";
    report_blocked(tx, &tx.column(held, &[lost])?)?;
    cancel_tasks(tx, lost)
}

fn report_blocked(tx: &Tx, tasks: &[RunId]) -> Result<()> {
    tasks.iter().try_for_each(|task| {
        let text = match runs::open(tx, task) {
            Err(StoreError::Broken(_)) => format!("See `tend tasks show {task}`."),
            run => delegation::report(&run?, &runs::ending(tx, task)?),
        };
        report_to_owner(tx, task, &text)
    })
}

/// Puts the run that continues a lost run in its place, both as a task and as the parent of tasks.
pub(super) fn succeed(tx: &Tx, lost: &RunId, new: &RunId) -> Result<()> {
    tx.execute("UPDATE runs SET requester = (SELECT requester FROM runs WHERE id = $1) WHERE id = $2", &[lost, new])?;
    tx.execute(
        "UPDATE runs SET requester = $2, handover = CASE WHEN handover = 'blocked' THEN 'queued' ELSE handover END
         WHERE parent = $1 AND requester = $1",
        &[lost, new],
    )?;
    tx.execute("UPDATE runs SET parent = $2 WHERE parent = $1", &[lost, new]).map(drop)
}

/// Delivers a blocked or dismissed result again: to the session that asked for it, or if there is none, directly to the
/// run's route. Returns `false` if the result was in neither state.
pub(super) fn retry(tx: &Tx, task: &RunId) -> Result<bool> {
    if !tx.execute("UPDATE runs SET handover = NULL WHERE id = $1 AND handover IN ('blocked', 'dismissed')", &[task])? {
        return Ok(false);
    }
    let (run, ending) = (runs::open(tx, task)?, runs::ending(tx, task)?);
    if run.plan.reports_to.is_some() {
        return effects::apply(tx, [&delegation::push(&run, &ending)]).map(|()| true);
    }
    let message = NewMessage::new(run.plan.route.clone().unwrap_or_default(), delegation::report(&run, &ending));
    outbox::queue(tx, &NewMessage { run: Some(run.id), ..message }).map(|_| true)
}

/// Dismisses a task's queued or blocked result, and returns whether there was one. A result that a turn is already
/// reading cannot be dismissed.
pub(super) fn dismiss(tx: &Tx, task: &RunId) -> Result<bool> {
    tx.execute("DELETE FROM events WHERE run IS NULL AND task = $1", &[task])?;
    tx.execute(
        "UPDATE runs SET handover = 'dismissed' WHERE id = $1 AND handover IN ('queued', 'blocked')
           AND NOT EXISTS (SELECT 1 FROM events WHERE task = $1)",
        &[task],
    )
}

pub(super) fn set_handover(tx: &Tx, task: &RunId, handover: Handover) -> Result<()> {
    tx.execute("UPDATE runs SET handover = $2 WHERE id = $1", &[task, &handover]).map(drop)
}

/// Copies each open subagent's pin from its parent again, after the pins have changed. Parents are updated first.
pub(super) fn follow_pins(tx: &Tx) -> Result<()> {
    let open =
        "SELECT id FROM runs WHERE requester IS NOT NULL AND ended_at IS NULL AND agent IS NOT NULL ORDER BY seq + 0";
    let follow = "UPDATE runs SET pin = (SELECT pin FROM pinned_runs WHERE id = runs.parent) WHERE id = $1";
    tx.hint(Worker::Runner);
    tx.column::<RunId>(open, &[])?.iter().try_for_each(|task| tx.execute(follow, &[task]).map(drop))
}
