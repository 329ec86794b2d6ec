//! Carries out the chat command `/goal`.

use crate::{
    domain::{
        base::{id::GoalId, problem::Problem, session_key::SessionKey},
        chat::Speaker,
        effect::Effect,
        goal::{BudgetAmounts, GoalAction, GoalCommand, GoalStatus, GoalUpdate, NewGoal},
        job::catalog::Catalog,
    },
    store::{GoalView, Result, StoreError, cascade, db::tx::Tx, queries, tables::goals},
};

const NO_GOAL_REPLY: &str = "There is no goal here. `/goal OBJECTIVE` sets one.";
const USAGE: &str = "The commands are `/goal`, `/goal pause`, `/goal resume`, `/goal extend` and `/goal clear`. \
    If that was an objective, write `/goal set OBJECTIVE`.";

/// The context of a chat command: who gave it, and in which session.
pub struct ChatCommandContext<'a> {
    pub tx: &'a Tx<'a>,
    pub session: &'a SessionKey,
    pub by: &'a Speaker,
    pub catalog: &'a Catalog,
}

impl ChatCommandContext<'_> {
    /// Executes a `/goal` command and returns the reply. In a chat, a refusal becomes the reply instead of an error.
    /// That is safe because a command is refused before it writes anything.
    pub fn run_goal_command(&self, command: &GoalCommand) -> Result<String> {
        match self.try_goal_command(command) {
            Err(StoreError::Refused(problem)) if self.by.chat.is_some() => {
                Ok(format!("That cannot be done: {problem}"))
            }
            reply => reply,
        }
    }

    fn try_goal_command(&self, command: &GoalCommand) -> Result<String> {
        let Self { tx, session, by, catalog } = *self;
        let (id, action) = match command {
            GoalCommand::Set(objective) => {
                let new =
                    NewGoal { objective: objective.clone(), asked_by: Some(by.name.clone()), ..NewGoal::default() };
                let update = new.in_chat(session, by.chat.as_ref(), catalog, tx.now)?;
                return cascade::set_goal(tx, &update).map(|()| update.goal.confirmation());
            }
            GoalCommand::Ambiguous => return Ok(USAGE.to_owned()),
            GoalCommand::Show(id) => (id, None),
            GoalCommand::Pause(id) => (id, Some(GoalAction::Pause)),
            GoalCommand::Resume(id, note) => (id, Some(GoalAction::Resume { note: note.clone() })),
            GoalCommand::Clear(id) => (id, Some(GoalAction::Abandon)),
            GoalCommand::Extend(_) if !by.is_owner => {
                return Err(Problem::invalid("only the owner raises a budget").into());
            }
            GoalCommand::Extend(id) => (
                id,
                Some(GoalAction::Extend(
                    catalog.goals.fill_defaults(BudgetAmounts::default()).resolve(tx.now, &catalog.zone)?,
                )),
            ),
        };
        self.find_target_goal(id.as_ref())?
            .map_or_else(|| Ok(NO_GOAL_REPLY.to_owned()), |id| self.act_and_report(&id, action))
    }

    /// Applies the action to the goal, if one is given, and returns a report of the goal's status afterwards.
    pub fn act_and_report(&self, id: &GoalId, action: Option<GoalAction>) -> Result<String> {
        let Self { tx, by, .. } = *self;
        if cascade::give_up_if_unreadable(tx, id)? {
            return Ok(format!("Goal {id} cannot be read, so it is given up. `/goal OBJECTIVE` sets a new one."));
        }
        // The chat that gave the command learns of the change from the reply, so its notice is dropped.
        let drop_own_notice = |update: &mut GoalUpdate| {
            let is_here = by.chat.is_some() && update.goal.route == by.chat;
            update.effects.retain(|effect| !is_here || !matches!(effect, Effect::Notify(_)));
        };
        action.map_or(Ok(()), |action| cascade::act_on_goal_with(tx, id, &action, &by.name, drop_own_notice))?;
        let GoalView { goal, execution } = queries::goals::view(tx, goals::load(tx, id)?.0)?;
        Ok(match goal.status {
            GoalStatus::Active => {
                format!("{} Now {}.\n{}", goal.status_report(), execution.describe(tx.now), goal.progress_report())
            }
            _ => goal.status_report(),
        })
    }

    /// Returns the goal that a command refers to, if the speaker may control it. The session's own goal comes first.
    /// The owner can also refer to a goal that reports to this chat, or name another one.
    fn find_target_goal(&self, named: Option<&GoalId>) -> Result<Option<GoalId>> {
        let Self { tx, session, by, catalog } = *self;
        let found = tx.all(
            "SELECT id, session = $1 AS is_its_own, status IN ('active', 'paused') AS is_open FROM goals
             WHERE CASE WHEN $2 IS NULL THEN session = $1 OR $3 AND route = $4 ELSE id = $2 END
             ORDER BY is_open DESC, session = $1 AND status IN ('active', 'paused') DESC, seq DESC LIMIT 2",
            &[session, &named, &by.is_owner, &by.chat],
            |row| Ok((row.get::<GoalId>("id")?, row.get::<bool>("is_its_own")?, row.get::<bool>("is_open")?)),
        )?;
        if let [(one, false, true), (other, _, true)] = &found[..] {
            let cause = format!("more than one goal reports here, such as {one} and {other}");
            return Err(Problem::conflict(cause).hint(format!("Name one, as in `/goal pause {one}`.")).into());
        }
        let Some((id, is_own_goal, _)) = found.into_iter().next() else { return Ok(None) };
        if cascade::give_up_if_unreadable(tx, &id)? {
            return Ok((is_own_goal || by.is_owner).then_some(id));
        }
        Ok(by.can_control_goal(&goals::load(tx, &id)?.0.goal, session, catalog).then_some(id))
    }
}
