//! Decides which request `/allow`, `/deny` or `/answer` is for, and who may answer it.

use super::Speaker;
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{id::ApprovalId, session_key::SessionKey},
        message::{outbox::MessageStatus, route::Route},
    },
};

/// The clock skew that is tolerated. A chat service has its own clock, and may report only whole seconds.
const CLOCK_SKEW_TOLERANCE: TimeDelta = TimeDelta::seconds(2);

pub const NOTHING_WAITS_REPLY: &str = "Nothing here waits for your approval or your answer.";
const WRITTEN_EARLIER_REPLY: &str = "That was written before the latest request. Say it again if you mean that one.";
const LATER_REQUEST_REPLY: &str =
    "The latest request here is settled. To answer an earlier one, reply to it, or see `/resolve`.";
const SEVERAL_WAIT_REPLY: &str =
    "More than one request waits here, so that could mean the wrong one. Say it as a reply to the one that you mean.";

/// A request for approval that waits for an answer, with the session, the asker and the route of its run.
#[derive(Clone, Debug)]
pub struct PendingApproval {
    pub id: ApprovalId,
    /// The session of a chat's or a goal's turn. A job's request is answered where it was sent, so it has none here.
    pub session: Option<SessionKey>,
    pub asked_by: Option<String>,
    pub route: Option<Route>,
    /// The status of the message that asks for the approval in a chat, if there is such a message.
    pub message_status: Option<MessageStatus>,
    pub created_at: Timestamp,
    /// Whether a later request has gone to the same chat. An answer without an id may be a late one to that.
    pub has_later_request: bool,
}

impl PendingApproval {
    /// Returns whether `by` may answer from `session`. Only the owner and the person who started the turn may. The
    /// owner may also answer in the run's chat, because a goal runs in its own session but asks on its route.
    fn can_be_answered_by(&self, by: &Speaker, session: &SessionKey) -> bool {
        let has_started_it = self.asked_by.as_ref() == Some(&by.name);
        self.session.as_ref() == Some(session) && (by.is_owner || has_started_it) || by.is_owner_in(self.route.as_ref())
    }

    /// Returns whether `by` may answer by naming the request's id, which the gateway's owner may do in any chat.
    pub fn can_be_named_by(&self, by: &Speaker, session: &SessionKey) -> bool {
        by.is_operator || self.can_be_answered_by(by, session)
    }

    /// Returns whether the request has not reached its chat, so that the speaker cannot have seen it.
    fn is_unsent(&self) -> bool {
        matches!(self.message_status, Some(MessageStatus::Pending | MessageStatus::Failed))
    }

    /// Returns whether this request was created after an answer was written at `written_at`. A chat service can deliver
    /// an answer late, and that answer may be meant for an earlier request.
    fn was_created_after(&self, written_at: Option<Timestamp>) -> bool {
        written_at.is_some_and(|at| self.created_at - at > CLOCK_SKEW_TOLERANCE)
    }
}

/// Returns the request that the speaker's `/allow` or `/deny` answers. If it answers none, the error is the reply.
pub fn answered_request<'a>(
    pending: &'a [PendingApproval],
    by: &Speaker,
    session: &SessionKey,
) -> Result<&'a ApprovalId, &'static str> {
    let mut answerable =
        pending.iter().filter(|request| request.can_be_answered_by(by, session) && !request.is_unsent());
    match (answerable.next(), answerable.next()) {
        (None, _) => Err(NOTHING_WAITS_REPLY),
        (Some(_), Some(_)) => Err(SEVERAL_WAIT_REPLY),
        (Some(request), None) if request.has_later_request => Err(LATER_REQUEST_REPLY),
        (Some(request), None) if request.was_created_after(by.written_at) => Err(WRITTEN_EARLIER_REPLY),
        (Some(request), None) => Ok(&request.id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixtures::{NOW, guest_in, owner_in, session};

    const HERE: &str = "main/team:7";

    /// Returns a delivered request from a turn that the guest started in the chat `team:7`.
    fn request() -> PendingApproval {
        PendingApproval {
            id: ApprovalId::random(),
            session: Some(session(HERE)),
            asked_by: Some(guest_in("team:7").name),
            route: Some("team:7".into()),
            message_status: Some(MessageStatus::Delivered),
            created_at: NOW,
            has_later_request: false,
        }
    }

    #[test]
    fn only_the_owner_and_the_person_who_started_the_turn_may_answer() {
        let bystander = || Speaker { name: "eve on team".to_owned(), ..guest_in("team:7") };
        let elsewhere = || PendingApproval { session: Some(session("main/goal_1")), ..request() };
        for (request, by, may_answer) in [
            (request(), guest_in("team:7"), true),
            (request(), owner_in("team:7"), true),
            (request(), Speaker::operator(), true),
            (request(), bystander(), false),
            // A request from another session is answered only by the owner, and only in the chat that it was sent to.
            (elsewhere(), owner_in("team:7"), true),
            (elsewhere(), owner_in("team:8"), false),
            (elsewhere(), guest_in("team:7"), false),
            (elsewhere(), Speaker::operator(), false),
            // A missing fact matches nothing, not even another missing fact.
            (PendingApproval { route: None, ..elsewhere() }, Speaker::operator(), false),
            (PendingApproval { route: None, ..request() }, guest_in("team:7"), true),
            (PendingApproval { asked_by: None, ..request() }, guest_in("team:7"), false),
            (PendingApproval { asked_by: None, ..request() }, Speaker::operator(), true),
            (PendingApproval { session: None, ..request() }, guest_in("team:7"), false),
            (PendingApproval { session: None, ..request() }, owner_in("team:7"), true),
        ] {
            let pending = [request];
            let expected = if may_answer { Ok(&pending[0].id) } else { Err(NOTHING_WAITS_REPLY) };
            assert_eq!(answered_request(&pending, &by, &session(HERE)), expected, "{by:?} answers {pending:?}");
        }
    }

    #[test]
    fn a_request_that_has_not_been_sent_cannot_be_answered() {
        for (message_status, can_be_answered) in [
            (Some(MessageStatus::Pending), false),
            (Some(MessageStatus::Failed), false),
            (Some(MessageStatus::Sending), true),
            (Some(MessageStatus::Unknown), true),
            (None, true),
        ] {
            let pending = [PendingApproval { message_status, ..request() }];
            let answer = answered_request(&pending, &owner_in("team:7"), &session(HERE));
            assert_eq!(answer.is_ok(), can_be_answered, "{message_status:?}");
        }
    }

    #[test]
    fn an_answer_that_could_mean_another_request_decides_nothing() {
        let anothers = PendingApproval { asked_by: Some("eve on team".to_owned()), ..request() };
        let unsent = PendingApproval { message_status: Some(MessageStatus::Pending), ..request() };
        for (pending, millis_earlier, expected) in [
            (vec![], 0, Err(NOTHING_WAITS_REPLY)),
            (vec![request()], 2000, Ok(0)),
            (vec![request()], 2001, Err(WRITTEN_EARLIER_REPLY)),
            (vec![request(), request()], 0, Err(SEVERAL_WAIT_REPLY)),
            (vec![anothers, unsent, request()], 0, Ok(2)),
        ] {
            let by = Speaker { written_at: Some(NOW - TimeDelta::from_millis(millis_earlier)), ..guest_in("team:7") };
            let expected = expected.map(|index: usize| &pending[index].id);
            assert_eq!(answered_request(&pending, &by, &session(HERE)), expected, "{pending:?}");
        }
    }
}
