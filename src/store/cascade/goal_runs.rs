//! Updates goals with what their runs have spent and how those runs ended.

use super::{cancel_subtasks, change_goal, steer_goal};
use crate::{
    domain::{
        base::{
            id::{GoalId, RunId},
            session_key::SessionKey,
        },
        budget::spend::Spend,
        goal::{self, RunEndFacts},
        run::{Status, end::Reason, handover::HandoverEvent, open_run::OpenRun, plan::Turn},
    },
    store::{
        Result,
        db::tx::Tx,
        tables::{evidence, goals, runs, subtasks},
    },
};

pub fn charge_goal(tx: &Tx, goal: &GoalId, spend: Spend) -> Result<()> {
    change_goal(tx, goal, |update| {
        update.goal.charge(spend);
        Ok(())
    })
}

/// Reports a run's end to the goals that it affects, and returns those goals. The caller must steer them after it has
/// applied all other effects of the end.
pub fn report_end_to_goals(tx: &Tx, run: &OpenRun) -> Result<Vec<GoalId>> {
    let affected =
        affected_goals(tx, &run.id, run.plan.goal.as_ref(), run.plan.turn().and_then(|turn| turn.session.as_ref()))?;
    for id in &affected {
        let run_end = runs::load_end(tx, &run.id)?;
        let is_own_run = run.plan.goal.as_ref() == Some(id);
        change_goal(tx, id, |update| {
            if update.is_advanced_by(run, &run_end) {
                let has_new_evidence = evidence::record(tx, id, &run.id, &goal::evidence::tool_records(&run.steps))?;
                let is_session_busy = goals::other_turn(tx, &update.goal.session)?.is_some();
                update.after_run(
                    run,
                    &run_end,
                    &RunEndFacts { has_new_evidence, evidence_steps: evidence::count(tx, id)?, is_session_busy },
                );
            } else if is_own_run {
                update.after_unknown_outcome(run, &run_end);
            }
            Ok(())
        })?;
        if run.plan.turn().is_some_and(Turn::is_goal_turn) && run_end.status == Status::Succeeded {
            subtasks::advance_handovers(tx, subtasks::unread_by_goal(tx, id)?, HandoverEvent::ReadByGoal)?;
        }
        if is_own_run && run_end.status == Status::Lost && run_end.reason != Some(Reason::UncertainEffect) {
            abandon_goal_run(tx, &run.id)?;
        }
    }
    Ok(affected)
}

/// Reports to its goal that a run was written off because its plan cannot be read, and steers the affected goals.
pub fn report_write_off_to_goal(tx: &Tx, run: &RunId, cause: &str) -> Result<()> {
    if let Some(goal) = tx.scalar("SELECT goal FROM runs WHERE id = $1", &[run])? {
        change_goal(tx, &goal, |update| {
            update.after_loss(run, cause);
            Ok(())
        })?;
    }
    steer_goals_of_run(tx, run)
}

/// Steers every goal that the run affects.
pub fn steer_goals_of_run(tx: &Tx, run: &RunId) -> Result<()> {
    let found =
        tx.first("SELECT * FROM runs WHERE id = $1", &[run], |row| Ok((row.get("goal")?, row.get("session")?)))?;
    let (goal, session): (Option<GoalId>, Option<SessionKey>) = found.unwrap_or_default();
    affected_goals(tx, run, goal.as_ref(), session.as_ref())?.iter().try_for_each(|goal| steer_goal(tx, goal))
}

/// Returns the goals that a run affects: its own goal, any goal that waits for it, and its session's open goal.
fn affected_goals(tx: &Tx, run: &RunId, goal: Option<&GoalId>, session: Option<&SessionKey>) -> Result<Vec<GoalId>> {
    tx.column(
        "SELECT id FROM goals WHERE id = $2 UNION SELECT id FROM goals WHERE awaited = $1
         UNION SELECT id FROM goals WHERE session = $3 AND status IN ('active', 'paused')",
        &[run, &goal, &session],
    )
}

/// Resolves a goal's lost run as abandoned, and cancels its tasks. No effect of the run is uncertain and the goal
/// continues with a new run, so a person has nothing to resolve.
fn abandon_goal_run(tx: &Tx, run: &RunId) -> Result<()> {
    tx.fenced("UPDATE runs SET resolution = 'abandoned' WHERE id = $1", &[run])?;
    cancel_subtasks(tx, run)
}
