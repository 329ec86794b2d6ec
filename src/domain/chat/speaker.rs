//! The person who gives a chat command, and what they may do.

use crate::{
    calendar::Timestamp,
    domain::{
        base::{OPERATOR, problem::Problem, session_key::SessionKey},
        goal::Goal,
        job::catalog::Catalog,
        message::route::Route,
    },
};

/// The context of a chat command: who gave it, and in which session.
#[derive(Clone, Copy)]
pub struct CommandContext<'a> {
    pub session: &'a SessionKey,
    pub by: &'a Speaker,
    pub catalog: &'a Catalog,
    pub now: Timestamp,
}

/// The person who sent a chat command.
#[derive(Debug)]
pub struct Speaker {
    pub name: String,
    /// Whether the speaker is the owner of the channel, who need not be the gateway's owner.
    pub is_owner: bool,
    /// Whether the speaker is the gateway's owner, who may see and steer every job.
    pub is_operator: bool,
    /// Whether nobody but the speaker reads the chat.
    pub is_private: bool,
    /// The chat that the command came from, or `None` if it came from the command line.
    pub chat: Option<Route>,
    /// When the command was written according to the service's clock, if the service reports that.
    pub written_at: Option<Timestamp>,
}

impl Speaker {
    /// Returns the speaker of a command that came from the command line or the API.
    pub fn operator() -> Self {
        Self {
            name: OPERATOR.to_owned(),
            is_owner: true,
            is_operator: true,
            is_private: true,
            chat: None,
            written_at: None,
        }
    }

    pub fn require_operator(&self) -> Result<(), Problem> {
        let refusal = Problem::invalid("only Tend's owner can do that");
        match (self.is_operator, self.is_owner) {
            (true, _) => Ok(()),
            (false, true) => Err(refusal.hint("If that is you, name this channel in `owner` in the config.")),
            (false, false) => Err(refusal),
        }
    }

    /// Fails unless the speaker may be shown, in this chat, what jobs there are and what they print.
    pub fn require_operator_in_private(&self) -> Result<(), Problem> {
        self.require_operator()?;
        let hint = "Say it in your direct chat, or list this one in `private_chats`.";
        if self.is_private { Ok(()) } else { Err(Problem::invalid("others can read this chat").hint(hint)) }
    }

    /// Returns whether the speaker is an owner who wrote in the chat that `route` names.
    pub(super) fn is_owner_in(&self, route: Option<&Route>) -> bool {
        self.is_owner && self.is_in(route)
    }

    /// Returns whether the speaker wrote in the chat that `route` names. The command line is not a chat, so it does
    /// not match a missing route.
    pub(super) fn is_in(&self, route: Option<&Route>) -> bool {
        route.is_some() && route == self.chat.as_ref()
    }

    /// Returns whether the speaker may see and control `goal` from `session`. Any channel can have an owner, who need
    /// not be the gateway's owner, so `is_owner` alone is not enough.
    pub(super) fn can_control_goal(&self, goal: &Goal, session: &SessionKey, catalog: &Catalog) -> bool {
        let Some(chat) = &self.chat else { return true };
        let is_theirs = goal.session.parts().0 == session.parts().0
            || goal.route.as_ref() == Some(chat)
            || catalog.routes.owner.route == *chat;
        goal.session == *session || self.is_owner && is_theirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::{self, OWNER_CHAT, guest_in, owner_in, session};

    #[test]
    fn a_goal_is_controlled_from_its_session_or_by_an_owner_whom_it_concerns() {
        let goal = Goal { route: Some("team:7".into()), ..fixtures::goal().goal };
        for (by, from, can_control) in [
            (Speaker::operator(), "other/main", true),
            (guest_in("team:8"), "main/main", true),
            (guest_in("team:7"), "main/team:7", false),
            (guest_in(OWNER_CHAT), "other/main", false),
            (owner_in("team:8"), "main/team:8", true),
            (owner_in("team:7"), "other/main", true),
            (owner_in(OWNER_CHAT), "other/main", true),
            (owner_in("team:8"), "other/main", false),
        ] {
            assert_eq!(
                by.can_control_goal(&goal, &session(from), &fixtures::catalog()),
                can_control,
                "{by:?} in {from}"
            );
        }
    }
}
