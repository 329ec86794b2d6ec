//! Carries out the chat command `/goal`.

use crate::{
    domain::{
        base::id::GoalId,
        chat::{
            CommandContext, Speaker,
            goal::{self as rules, GoalCandidate, GoalRequest},
        },
        goal::{GoalAction, GoalCommand, GoalUpdate},
    },
    store::{GoalView, Result, cascade, db::tx::Tx, queries, tables::goals},
};

/// Applies the action to the goal, if one is given, and returns a report of the goal's status afterwards.
pub fn act_and_report(tx: &Tx, id: &GoalId, action: Option<GoalAction>, by: &Speaker) -> Result<String> {
    if cascade::give_up_if_unreadable(tx, id)? {
        return Ok(rules::unreadable_reply(id));
    }
    let drop_own_notices = |update: &mut GoalUpdate| rules::drop_own_notices(update, by);
    action.map_or(Ok(()), |action| cascade::act_on_goal_with(tx, id, &action, &by.name, drop_own_notices))?;
    let GoalView { goal, execution } = queries::goals::view(tx, goals::load(tx, id)?.0)?;
    Ok(rules::report(&goal, &execution, tx.now))
}

/// Executes a `/goal` command and returns the reply.
pub fn run_goal_command(tx: &Tx, command: &GoalCommand, context: CommandContext) -> Result<String> {
    match rules::interpret(command, context)? {
        GoalRequest::Set(update) => cascade::set_goal(tx, &update).map(|()| rules::confirmation(&update.goal, context)),
        GoalRequest::Act { named, action } => match find_target_goal(tx, named.as_ref(), context)? {
            Some(id) => act_and_report(tx, &id, action, context.by),
            None => Ok(rules::NO_GOAL_REPLY.to_owned()),
        },
        GoalRequest::Reply(reply) => Ok(reply.to_owned()),
    }
}

/// Returns the goal that a command means, if the speaker may control it.
fn find_target_goal(tx: &Tx, named: Option<&GoalId>, context: CommandContext) -> Result<Option<GoalId>> {
    let candidates = tx.all(
        "SELECT id, session, route, status IN ('active', 'paused') AS is_open FROM goals
         WHERE id = $1 OR session = $2 OR route = $3 ORDER BY seq DESC",
        &[&named, context.session, &context.by.chat],
        |row| {
            Ok(GoalCandidate {
                id: row.get("id")?,
                session: row.get("session")?,
                route: row.get("route")?,
                is_open: row.get("is_open")?,
            })
        },
    )?;
    let Some(target) = rules::find_target(&candidates, named, context)? else { return Ok(None) };
    let is_unreadable = cascade::give_up_if_unreadable(tx, &target.id)?;
    let goal = if is_unreadable { None } else { Some(goals::load(tx, &target.id)?.0.goal) };
    Ok(rules::can_control(target, goal.as_ref(), context).then(|| target.id.clone()))
}
