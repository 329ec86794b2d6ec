//! Carries out the chat command `/goal`.

use crate::{
    domain::{
        base::{id::GoalId, problem::Problem, session_key::SessionKey},
        chat::Speaker,
        effect::Effect,
        goal::{Amounts, GoalCommand, GoalStatus, NewGoal, Order, Pursuit},
        job::catalog::Catalogue,
    },
    store::{GoalView, Result, StoreError, cascade, db::tx::Tx, queries, tables::goals},
};

const NONE_HERE: &str = "There is no goal here. `/goal OBJECTIVE` sets one.";
const USAGE: &str = "The commands are `/goal`, `/goal pause`, `/goal resume`, `/goal extend` and `/goal clear`. \
    If that was an objective, write `/goal set OBJECTIVE`.";

/// The context of a chat command: who gave it, and in which session.
pub struct Asked<'a> {
    pub tx: &'a Tx<'a>,
    pub session: &'a SessionKey,
    pub by: &'a Speaker,
    pub catalogue: &'a Catalogue,
}

impl Asked<'_> {
    /// Executes a `/goal` command and returns the reply. In a chat, a refusal becomes the reply instead of an error.
    /// That is safe because a command is refused before it writes anything.
    pub fn obey(&self, command: &GoalCommand) -> Result<String> {
        match self.carry_out(command) {
            Err(StoreError::Refused(problem)) if self.by.chat.is_some() => {
                Ok(format!("That cannot be done: {problem}"))
            }
            reply => reply,
        }
    }

    fn carry_out(&self, command: &GoalCommand) -> Result<String> {
        let Self { tx, session, by, catalogue } = *self;
        let (id, action) = match command {
            GoalCommand::Set(objective) => {
                let new =
                    NewGoal { objective: objective.clone(), asked_by: Some(by.name.clone()), ..NewGoal::default() };
                let update = new.in_chat(session, by.chat.as_ref(), catalogue, tx.now)?;
                return cascade::set_goal(tx, &update).map(|()| update.goal.welcome());
            }
            GoalCommand::Unclear => return Ok(USAGE.to_owned()),
            GoalCommand::Show(id) => (id, None),
            GoalCommand::Pause(id) => (id, Some(Order::Pause)),
            GoalCommand::Resume(id, note) => (id, Some(Order::Resume { note: note.clone() })),
            GoalCommand::Clear(id) => (id, Some(Order::Abandon)),
            GoalCommand::Extend(_) if !by.is_owner => {
                return Err(Problem::invalid("only the owner raises a budget").into());
            }
            GoalCommand::Extend(id) => {
                (id, Some(Order::Extend(catalogue.goals.fill(Amounts::default()).resolve(tx.now, &catalogue.zone)?)))
            }
        };
        self.meant(id.as_ref())?.map_or_else(|| Ok(NONE_HERE.to_owned()), |id| self.order(&id, action))
    }

    /// Applies the action to the goal, if one is given, and returns a report of the goal's status afterwards.
    pub fn order(&self, id: &GoalId, action: Option<Order>) -> Result<String> {
        let Self { tx, by, .. } = *self;
        if cascade::set_aside_if_unreadable(tx, id)? {
            return Ok(format!("Goal {id} cannot be read, so it is given up. `/goal OBJECTIVE` sets a new one."));
        }
        // The chat that gave the command learns of the change from the reply, so its notice is dropped.
        let drop_own_notice = |update: &mut Pursuit| {
            let is_here = by.chat.is_some() && update.goal.route == by.chat;
            update.effects.retain(|effect| !is_here || !matches!(effect, Effect::Notify(_)));
        };
        action.map_or(Ok(()), |action| cascade::act_on_goal_with(tx, id, &action, &by.name, drop_own_notice))?;
        let GoalView { goal, execution } = queries::goals::view(tx, goals::load(tx, id)?.0)?;
        Ok(match goal.status {
            GoalStatus::Active => format!("{} Now {}.\n{}", goal.news(), execution.describe(tx.now), goal.account()),
            _ => goal.news(),
        })
    }

    /// Returns the goal that a command refers to, if the speaker may control it. The session's own goal comes first.
    /// The owner can also refer to a goal that reports to this chat, or name another one.
    fn meant(&self, named: Option<&GoalId>) -> Result<Option<GoalId>> {
        let Self { tx, session, by, catalogue } = *self;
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
        if cascade::set_aside_if_unreadable(tx, &id)? {
            return Ok((is_own_goal || by.is_owner).then_some(id));
        }
        Ok(by.has_a_say_in(&goals::load(tx, &id)?.0.goal, session, catalogue).then_some(id))
    }
}
