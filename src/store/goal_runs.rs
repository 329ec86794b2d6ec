//! Connects goals with their runs: the state of those runs, what they may spend, and how their end changes the goal.

use super::{Result, Store, StoreError, delegation, evidence, goals, pause, runs, settings::Setting, tx::Tx};
use crate::domain::{
    delegation::report,
    ending::Reason,
    goal::{self, Awaited, Caller, Facts, Goal, GoalKeys, GoalRun, Pursuit, Record, Refusal},
    id::{GoalId, RunId},
    open_run::OpenRun,
    plan::Turn,
    run::Status,
    session::SessionKey,
    spend::Spend,
};

impl Store {
    /// Returns the results of the goal's tasks that no segment has read.
    pub async fn untaken_results(&self, goal: GoalId) -> Result<Vec<String>> {
        self.read(move |tx: &Tx| {
            let tasks =
                tx.column("SELECT id FROM runs WHERE goal = $1 AND handover = 'blocked' ORDER BY seq", &[&goal])?;
            tasks.iter().map(|task| Ok(report(&runs::open(tx, task)?, &runs::ending(tx, task)?))).collect()
        })
        .await
    }
}

/// Gathers the facts that decide which runs the goal should have.
pub(super) fn facts(tx: &Tx, Pursuit { goal, course, .. }: &Pursuit) -> Result<Facts> {
    let awaited = if let Some(Awaited::Task(task)) = &course.awaited { Some(task) } else { None };
    let is_open = "SELECT 1 FROM runs WHERE id = $1 AND ended_at IS NULL";
    Ok(Facts {
        keys: keys(tx)?,
        runs: open(tx, &goal.id)?,
        other_turn: other_turn(tx, &goal.session)?,
        in_doubt: in_doubt(tx, goal)?,
        is_awaited_task_open: tx.scalar::<i64>(is_open, &[&awaited])?.is_some(),
        is_held: pause::in_force(tx)?.is_some(),
    })
}

/// Returns the goal's open runs, oldest first.
pub(super) fn open(tx: &Tx, goal: &GoalId) -> Result<Vec<GoalRun>> {
    tx.all("SELECT * FROM goal_runs WHERE goal = $1 AND ended_at IS NULL ORDER BY seq", &[goal], |row| {
        Ok(GoalRun {
            id: row.get("id")?,
            part: row.get("part")?,
            status: row.get("status")?,
            has_begun: row.get::<i64>("attempt")? > 0,
            not_before: row.get("not_before")?,
            waits_for: row.get("waits_for")?,
        })
    })
}

/// Returns a turn in the session that does not belong to a goal and is running, waiting, or queued outside the pools.
fn other_turn(tx: &Tx, session: &SessionKey) -> Result<Option<RunId>> {
    let other = "SELECT id FROM runs WHERE status IN ('running', 'waiting') AND session = $1 AND goal IS NULL
                 UNION ALL SELECT id FROM runs WHERE status = 'queued' AND pool = 'none' AND session = $1";
    tx.scalar(other, &[session])
}

/// Returns the oldest unresolved run with an unknown outcome that blocks the goal, with its error. That is either a run
/// of the goal or another turn in its session that ended after the goal was set.
pub(super) fn in_doubt(tx: &Tx, Goal { id, session, created_at, .. }: &Goal) -> Result<Option<(RunId, String)>> {
    let lost = "SELECT id, error FROM runs WHERE status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL
                  AND (goal = $1 OR goal IS NULL AND session = $2 AND ended_at >= $3) ORDER BY seq";
    tx.first(lost, &[id, session, created_at], |row| Ok((row.get("id")?, row.get("error")?)))
}

/// Returns why the goal may not make another model call, if it may not. Calls in flight count, so that parallel
/// subagents cannot exceed the budget together.
pub(super) fn refusal(tx: &Tx, goal: &GoalId, caller: Caller) -> Result<Option<Refusal>> {
    let (update, _) = match goals::load(tx, goal) {
        Err(StoreError::Broken(_) | StoreError::Refused(_)) => return Ok(Some(Refusal::Held)),
        loaded => loaded?,
    };
    let calls_in_flight =
        "SELECT count(*) FROM runs JOIN steps ON run = id WHERE goal = $1 AND status = 'running' AND payer IS NOT NULL";
    Ok(update.refuses(caller, tx.scalar(calls_in_flight, &[goal])?.unwrap_or_default(), !keys(tx)?.allow_follow_up))
}

pub(super) fn charge(tx: &Tx, goal: &GoalId, spend: Spend) -> Result<()> {
    goals::change(tx, goal, |update| {
        update.goal.charge(spend);
        Ok(())
    })
}

/// Reports a run's end to the goals that it affects, and returns those goals. The caller must steer them after it has
/// applied all other effects of the end.
pub(super) fn note_end(tx: &Tx, run: &OpenRun) -> Result<Vec<GoalId>> {
    let affected =
        concerned(tx, &run.id, run.plan.goal.as_ref(), run.plan.turn().and_then(|turn| turn.session.as_ref()))?;
    for id in &affected {
        let ending = runs::ending(tx, &run.id)?;
        let is_own_run = run.plan.goal.as_ref() == Some(id);
        goals::change(tx, id, |update| {
            if update.is_advanced_by(run, &ending) {
                let has_new_evidence = evidence::record(tx, id, &run.id, &goal::evidence::deeds(&run.steps))?;
                let is_session_busy = other_turn(tx, &update.goal.session)?.is_some();
                update.after(
                    run,
                    &ending,
                    &Record { has_new_evidence, steps: evidence::count(tx, id)?, is_session_busy },
                );
            } else if is_own_run {
                update.after_doubt(run, &ending);
            }
            Ok(())
        })?;
        if run.plan.turn().is_some_and(Turn::is_segment) && ending.status == Status::Succeeded {
            tx.execute("UPDATE runs SET handover = 'taken' WHERE goal = $1 AND handover = 'blocked'", &[id])?;
        }
        if is_own_run && ending.status == Status::Lost && ending.reason != Some(Reason::UncertainEffect) {
            let_go(tx, &run.id)?;
        }
    }
    Ok(affected)
}

/// Reports to its goal that a run was written off because its plan cannot be read, and steers the affected goals.
pub(super) fn note_write_off(tx: &Tx, run: &RunId, cause: &str) -> Result<()> {
    if let Some(goal) = tx.scalar("SELECT goal FROM runs WHERE id = $1", &[run])? {
        goals::change(tx, &goal, |update| {
            update.after_loss(run, cause);
            Ok(())
        })?;
    }
    steer_around(tx, run)
}

/// Steers every goal that the run affects.
pub(super) fn steer_around(tx: &Tx, run: &RunId) -> Result<()> {
    let found =
        tx.first("SELECT * FROM runs WHERE id = $1", &[run], |row| Ok((row.get("goal")?, row.get("session")?)))?;
    let (goal, session): (Option<GoalId>, Option<SessionKey>) = found.unwrap_or_default();
    concerned(tx, run, goal.as_ref(), session.as_ref())?.iter().try_for_each(|goal| goals::steer(tx, goal))
}

/// Returns the goals that a run affects: its own goal, any goal that waits for it, and its session's open goal.
fn concerned(tx: &Tx, run: &RunId, goal: Option<&GoalId>, session: Option<&SessionKey>) -> Result<Vec<GoalId>> {
    tx.column(
        "SELECT id FROM goals WHERE id = $2 UNION SELECT id FROM goals WHERE awaited = $1
         UNION SELECT id FROM goals WHERE session = $3 AND status IN ('active', 'paused')",
        &[run, &goal, &session],
    )
}

/// Resolves a goal's lost run as abandoned, and cancels its tasks. No effect of the run is uncertain and the goal
/// continues with a new run, so a person has nothing to resolve.
fn let_go(tx: &Tx, run: &RunId) -> Result<()> {
    tx.fenced("UPDATE runs SET resolution = 'abandoned' WHERE id = $1", &[run])?;
    delegation::cancel_tasks(tx, run)
}

fn keys(tx: &Tx) -> Result<GoalKeys> {
    Setting::Goals.get(tx).map(Option::unwrap_or_default)
}
