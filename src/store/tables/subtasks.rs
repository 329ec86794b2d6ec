//! The subtasks that agents ask for, from their admission until their result is handed over.

use super::{gateways, open_run, outbox, runs};
use crate::{
    bus::Worker,
    domain::{
        base::{
            id::{GoalId, RunId},
            problem::Problem,
        },
        message::notice::{Audience, Notice},
        run::{
            NewRun, Status,
            delegation::{self, MAX_CONCURRENT_TASKS},
            handover::{self, HandoverEvent},
            parking::WaitsFor,
        },
    },
    store::{Result, StoreError, db::tx::Tx},
};

/// Admits a delegated task. Fails if its requester already has the maximum number of open tasks.
pub fn admit(tx: &Tx, task: &NewRun) -> Result<()> {
    let session = task.plan.reports_to.as_ref().and_then(|wake| wake.turn()?.session.as_ref());
    let requester = session.map(ToString::to_string).or_else(|| task.parent.as_ref().map(ToString::to_string));
    if tx.scalar("SELECT count(*) FROM runs WHERE requester = $1 AND ended_at IS NULL", &[&requester])?
        >= Some(MAX_CONCURRENT_TASKS)
    {
        return Err(
            Problem::conflict(format!("{MAX_CONCURRENT_TASKS} tasks are going already; wait for one to end")).into()
        );
    }
    // A background command is pinned to this gateway, because it works on the files that its turn has on this host.
    let pin = gateways::own_name(tx)?.filter(|_| task.plan.turn().is_none());
    // The task inherits `attended`, so that a pause does not block it while the turn that waits for it is allowed to
    // run.
    tx.fenced(
        "UPDATE runs SET requester = $2, attended = EXISTS (SELECT 1 FROM runs WHERE id = $2 AND attended),
                         pin = coalesce($3, pin) WHERE id = $1",
        &[&runs::admit(tx, task)?, &requester, &pin],
    )
}

pub fn has_open_tasks(tx: &Tx, parent: &RunId) -> Result<bool> {
    Ok(tx.scalar::<i64>("SELECT 1 FROM runs WHERE parent = $1 AND ended_at IS NULL", &[parent])?.is_some())
}

/// Queues a task's result for its parent turn. If the parent has ended, the result goes to the owner instead.
pub fn report_to_parent(tx: &Tx, task: &RunId, text: &str) -> Result<()> {
    let is_open = "SELECT 1 FROM runs WHERE id = (SELECT parent FROM runs WHERE id = $1) AND ended_at IS NULL";
    if tx.scalar::<i64>(is_open, &[task])?.is_some() {
        return runs::advance_handover(tx, task, HandoverEvent::Offered).and_then(|_| release_parent(tx, task));
    }
    runs::advance_handover(tx, task, HandoverEvent::Orphaned)?;
    report_to_owner(tx, task, text)
}

/// Requeues the task's parent if it is waiting and the last of its tasks has ended.
pub fn release_parent(tx: &Tx, task: &RunId) -> Result<()> {
    match tx.scalar("SELECT parent FROM runs WHERE id = $1", &[task])? {
        Some(parent) if !has_open_tasks(tx, &parent)? => runs::requeue(tx, &parent, WaitsFor::Children),
        _ => Ok(()),
    }
}

/// Marks as blocked the results that an isolated turn had not taken when it ended, and reports them to the owner. If
/// the turn failed or timed out, that includes the results that it had read, because nothing came of them.
pub fn block_untaken(tx: &Tx, parent: &RunId) -> Result<()> {
    let tasks = awaited_results(tx, parent)?;
    if tasks.is_empty() {
        return Ok(());
    }
    let status = runs::status(tx, parent)?;
    let blocked = advance_handovers(tx, tasks, HandoverEvent::for_parent_end(status))?;
    // The results of a lost turn are not reported yet, because a run that continues the turn will take them.
    if status == Status::Lost { Ok(()) } else { report_blocked(tx, &blocked) }
}

/// Applies `event` to the handover of each task, and returns the tasks that it changed.
pub fn advance_handovers(tx: &Tx, tasks: Vec<RunId>, event: HandoverEvent) -> Result<Vec<RunId>> {
    let mut changed = Vec::new();
    for task in tasks {
        if runs::advance_handover(tx, &task, event)? {
            changed.push(task);
        }
    }
    Ok(changed)
}

/// Returns the goal's tasks whose results no turn has read, oldest first.
pub fn unread_by_goal(tx: &Tx, goal: &GoalId) -> Result<Vec<RunId>> {
    tx.column("SELECT id FROM runs WHERE goal = $1 AND handover = 'blocked' ORDER BY seq", &[goal])
}

/// Loads a task that has ended, and formats its result for the agent that asked.
pub fn result_text(tx: &Tx, task: &RunId) -> Result<String> {
    Ok(delegation::format_result(&open_run::load(tx, task)?, &runs::load_end(tx, task)?))
}

pub fn report_blocked(tx: &Tx, tasks: &[RunId]) -> Result<()> {
    tasks.iter().try_for_each(|task| {
        let text = match result_text(tx, task) {
            Err(StoreError::Broken(_)) => format!("See `tend tasks show {task}`."),
            text => text?,
        };
        report_to_owner(tx, task, &text)
    })
}

/// Puts the run that continues a lost run in its place, both as a task and as the parent of tasks.
pub fn transfer_to_continuation(tx: &Tx, lost: &RunId, new: &RunId) -> Result<()> {
    tx.execute("UPDATE runs SET requester = (SELECT requester FROM runs WHERE id = $1) WHERE id = $2", &[lost, new])?;
    advance_handovers(tx, awaited_results(tx, lost)?, HandoverEvent::ParentContinued)?;
    tx.execute("UPDATE runs SET requester = $2 WHERE parent = $1 AND requester = $1", &[lost, new])?;
    tx.execute("UPDATE runs SET parent = $2 WHERE parent = $1", &[lost, new]).map(drop)
}

/// Copies each open subagent's pin from its parent again, after the pins have changed. Parents are updated first.
pub fn refresh_subagent_pins(tx: &Tx) -> Result<()> {
    let open =
        "SELECT id FROM runs WHERE requester IS NOT NULL AND ended_at IS NULL AND agent IS NOT NULL ORDER BY seq + 0";
    let follow = "UPDATE runs SET pin = (SELECT pin FROM pinned_runs WHERE id = runs.parent) WHERE id = $1";
    tx.wake(Worker::Runner);
    tx.column::<RunId>(open, &[])?.iter().try_for_each(|task| tx.execute(follow, &[task]).map(drop))
}

/// Sends the owner the result of a task that no turn will use.
fn report_to_owner(tx: &Tx, task: &RunId, text: &str) -> Result<()> {
    let has_goal = tx.scalar::<i64>("SELECT 1 FROM runs WHERE id = $1 AND goal IS NOT NULL", &[task])?.is_some();
    if !handover::is_reported_to_owner(runs::status(tx, task)?, has_goal) {
        return Ok(());
    }
    let text = format!("The turn that asked for this task is over, and made no use of its result.\n{text}");
    outbox::notify(tx, &Notice { run: Some(task.clone()), ..Notice::new(Audience::Owner, text) })
}

/// Returns the tasks that report directly to `parent` and whose results have a handover, oldest first.
fn awaited_results(tx: &Tx, parent: &RunId) -> Result<Vec<RunId>> {
    tx.column(
        "SELECT id FROM runs WHERE parent = $1 AND requester = $1 AND handover IS NOT NULL ORDER BY seq",
        &[parent],
    )
}
