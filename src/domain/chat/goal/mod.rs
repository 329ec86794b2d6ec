//! Decides what the chat command `/goal` asks for, which goal it means, and what the reply is.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use super::{CommandContext, Speaker};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::GoalId, problem::Problem, session_key::SessionKey},
        effect::Effect,
        goal::{BudgetAmounts, Execution, Goal, GoalAction, GoalCommand, GoalStatus, GoalUpdate, NewGoal},
        message::route::Route,
    },
};

pub const NO_GOAL_REPLY: &str = "There is no goal here. `/goal OBJECTIVE` sets one.";
const USAGE: &str = "The commands are `/goal`, `/goal pause`, `/goal resume`, `/goal extend` and `/goal clear`. \
    If that was an objective, write `/goal set OBJECTIVE`.";

/// What the store has to do for a `/goal` command.
#[derive(Debug)]
pub enum GoalRequest {
    Set(Box<GoalUpdate>),
    /// Applies the action, if there is one, to the goal that the command means, and reports on that goal.
    Act {
        named: Option<GoalId>,
        action: Option<GoalAction>,
    },
    Reply(&'static str),
}

/// A goal that a command might mean. These facts are known even if the goal's record cannot be read.
#[derive(Clone, Debug)]
pub struct GoalCandidate {
    pub id: GoalId,
    pub session: SessionKey,
    pub route: Option<Route>,
    pub is_open: bool,
}

/// Returns what `command` asks for. Fails if the speaker may not ask for it, or if a new goal is not valid.
pub fn interpret(command: &GoalCommand, context: CommandContext) -> Result<GoalRequest, Problem> {
    let CommandContext { by, catalog, now, .. } = context;
    let (named, action) = match command {
        GoalCommand::Set(objective) => {
            return Ok(GoalRequest::Set(Box::new(new_goal(objective, context)?)));
        }
        GoalCommand::Ambiguous => return Ok(GoalRequest::Reply(USAGE)),
        GoalCommand::Show(id) => (id, None),
        GoalCommand::Pause(id) => (id, Some(GoalAction::Pause)),
        GoalCommand::Resume(id, note) => (id, Some(GoalAction::Resume { note: note.clone() })),
        GoalCommand::Clear(id) => (id, Some(GoalAction::Abandon)),
        GoalCommand::Extend(_) if !by.is_owner => return Err(Problem::invalid("only the owner raises a budget")),
        GoalCommand::Extend(id) => {
            let more = catalog.goals.fill_defaults(BudgetAmounts::default()).resolve(now, &catalog.zone)?;
            (id, Some(GoalAction::Extend(more)))
        }
    };
    Ok(GoalRequest::Act { named: named.clone(), action })
}

/// Creates the goal that `/goal TEXT` asks for. If the text begins with the name of a project, the goal gets that
/// project's folder and checks, and a session of its own.
fn new_goal(text: &str, CommandContext { session, by, catalog, now }: CommandContext) -> Result<GoalUpdate, Problem> {
    let new = NewGoal { objective: text.to_owned(), asked_by: Some(by.name.clone()), ..NewGoal::default() };
    let (word, objective) = text.split_once(|c: char| c == ':' || c.is_whitespace()).unwrap_or((text, ""));
    let project = catalog.projects.iter().find(|(name, _)| name.eq_ignore_ascii_case(word) && by.is_operator);
    let Some((_, project)) = project else { return new.in_chat(session, by.chat.as_ref(), catalog, now) };
    by.require_operator_in_private()?;
    let new = NewGoal {
        objective: objective.trim_start_matches([' ', ':']).to_owned(),
        agent: project.agent.clone().or_else(|| Some(session.parts().0.to_owned())),
        to: by.chat.as_ref().map(Route::to_string),
        cwd: Some(project.cwd.clone()),
        checks: project.checks.clone(),
        ..new
    };
    new.for_operator(catalog, now)
}

/// Returns the reply to a new goal. It says if the goal is in no project, because the name of one may have been mistyped.
pub fn confirmation(goal: &Goal, CommandContext { by, catalog, .. }: CommandContext) -> String {
    let projects: Vec<_> = catalog.projects.keys().map(|name| format!("`{name}`")).collect();
    if goal.workspace.is_some() || projects.is_empty() || by.require_operator_in_private().is_err() {
        return goal.confirmation();
    }
    format!("{}\nIt is in no project. For that, begin with one of: {}.", goal.confirmation(), projects.join(", "))
}

/// Returns the goal that a command means, from candidates that are listed newest first. Unless the command names one,
/// that is a goal of the session or, for an owner, one that reports to the chat. The session's open goal comes first,
/// then any other open goal, and then the newest. Fails if that leaves several open goals to choose from.
pub fn find_target<'a>(
    candidates: &'a [GoalCandidate],
    named: Option<&GoalId>,
    CommandContext { session, by, .. }: CommandContext,
) -> Result<Option<&'a GoalCandidate>, Problem> {
    let is_meant = |goal: &&GoalCandidate| match named {
        Some(id) => goal.id == *id,
        None => goal.session == *session || by.is_owner_in(goal.route.as_ref()),
    };
    let mut meant: Vec<_> = candidates.iter().filter(is_meant).collect();
    meant.sort_by_key(|goal| Reverse((goal.is_open, goal.is_open && goal.session == *session)));
    match meant[..] {
        [one, other, ..] if one.session != *session && other.is_open => {
            let cause = format!("more than one goal reports here, such as {} and {}", one.id, other.id);
            Err(Problem::conflict(cause).hint(format!("Name one, as in `/goal pause {}`.", one.id)))
        }
        _ => Ok(meant.first().copied()),
    }
}

/// Returns whether the speaker may see and control `target`. `goal` is its record, or `None` if that cannot be read.
pub fn can_control(target: &GoalCandidate, goal: Option<&Goal>, context: CommandContext) -> bool {
    let CommandContext { session, by, catalog, .. } = context;
    match goal {
        Some(goal) => by.can_control_goal(goal, session, catalog),
        None => target.session == *session || by.is_owner,
    }
}

/// Drops the notices of an update if they would go to the speaker's chat, which learns of the change from the reply.
pub fn drop_own_notices(update: &mut GoalUpdate, by: &Speaker) {
    if by.is_in(update.goal.route.as_ref()) {
        update.effects.retain(|effect| !matches!(effect, Effect::Notify(_)));
    }
}

/// Returns the reply that reports on a goal. For an active goal, it includes what the goal is doing.
pub fn report(goal: &Goal, execution: &Execution, now: Timestamp) -> String {
    match goal.status {
        GoalStatus::Active => {
            format!("{} Now {}.\n{}", goal.status_report(), execution.describe(now), goal.progress_report())
        }
        _ => goal.status_report(),
    }
}

pub fn unreadable_reply(id: &GoalId) -> String {
    format!("Goal {id} cannot be read, so it is given up. `/goal OBJECTIVE` sets a new one.")
}
