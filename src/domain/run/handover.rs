//! The handover of a task's result to the agent that asked for it: its states, and the events that move between them.
//! A task has no handover, written as `None`, until its result is first offered.

use super::Status;
use crate::domain::base::string_enum;

string_enum! {
    /// The state of the delivery of a task's result to the agent that asked for it.
    pub enum Handover {
        Queued = "queued",
        Taken = "taken",
        Blocked = "blocked",
        Dismissed = "dismissed",
    }
}

/// Something that happens to a task's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandoverEvent {
    /// The result is offered to the turn that waits for it, or to the session that asked for it.
    Offered,
    /// The task ended after the turn that asked for it.
    Orphaned,
    Taken,
    /// The turn ended without taking the result, or no turn of the session handled it.
    Missed,
    /// The turn failed or timed out, so nothing came even of a result that it had read.
    ParentFailed,
    /// A new run continues the lost turn, and will take its results.
    ParentContinued,
    /// A later turn of the task's goal has read the result and succeeded.
    ReadByGoal,
    /// A person asked for the result to be delivered again, which starts its handover afresh.
    Retried,
    Dismissed,
}

impl HandoverEvent {
    /// Returns what the end of a turn means for the results of the tasks that it waited for.
    pub fn for_parent_end(status: Status) -> Self {
        if matches!(status, Status::Failed | Status::TimedOut) { Self::ParentFailed } else { Self::Missed }
    }

    /// Returns whether the event changes a handover that is in `state`. In any other state, the event is ignored.
    pub fn applies_to(self, state: Option<Handover>) -> bool {
        match self {
            Self::Offered | Self::Orphaned => state.is_none(),
            Self::Taken | Self::Missed => state == Some(Handover::Queued),
            Self::ParentFailed => matches!(state, Some(Handover::Queued | Handover::Taken)),
            Self::ParentContinued | Self::ReadByGoal => state == Some(Handover::Blocked),
            Self::Retried => matches!(state, Some(Handover::Blocked | Handover::Dismissed)),
            Self::Dismissed => matches!(state, Some(Handover::Queued | Handover::Blocked)),
        }
    }

    /// Returns the state that the event leads to, if it applies.
    pub fn next_state(self) -> Option<Handover> {
        match self {
            Self::Offered | Self::ParentContinued => Some(Handover::Queued),
            Self::Taken | Self::ReadByGoal => Some(Handover::Taken),
            Self::Orphaned | Self::Missed | Self::ParentFailed => Some(Handover::Blocked),
            Self::Dismissed => Some(Handover::Dismissed),
            Self::Retried => None,
        }
    }
}

/// Returns whether the owner is sent a result that no turn will use. A goal's next turn reads the results of the goal's
/// tasks, and a lost task has a notice of its own.
pub fn is_reported_to_owner(task_status: Status, has_goal: bool) -> bool {
    !has_goal && task_status != Status::Lost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_moves_a_handover_only_from_the_states_that_expect_it() {
        let states @ [none, queued, taken, blocked, dismissed] =
            [None, Some(Handover::Queued), Some(Handover::Taken), Some(Handover::Blocked), Some(Handover::Dismissed)];
        // Each row has what becomes of each of `states`, in that order.
        for (event, expected) in [
            (HandoverEvent::Offered, [queued, queued, taken, blocked, dismissed]),
            (HandoverEvent::Orphaned, [blocked, queued, taken, blocked, dismissed]),
            (HandoverEvent::Taken, [none, taken, taken, blocked, dismissed]),
            (HandoverEvent::Missed, [none, blocked, taken, blocked, dismissed]),
            (HandoverEvent::ParentFailed, [none, blocked, blocked, blocked, dismissed]),
            (HandoverEvent::ParentContinued, [none, queued, taken, queued, dismissed]),
            (HandoverEvent::ReadByGoal, [none, queued, taken, taken, dismissed]),
            (HandoverEvent::Retried, [none, queued, taken, none, none]),
            (HandoverEvent::Dismissed, [none, dismissed, taken, dismissed, dismissed]),
        ] {
            let after = states.map(|state| if event.applies_to(state) { event.next_state() } else { state });
            assert_eq!(after, expected, "{event:?}");
            assert!(!event.applies_to(event.next_state()), "{event:?} applies twice");
        }
    }

    #[test]
    fn a_result_that_was_read_is_blocked_again_only_if_its_turn_fails_or_times_out() {
        for (status, expected) in [
            (Status::Succeeded, false),
            (Status::Cancelled, false),
            (Status::Lost, false),
            (Status::Failed, true),
            (Status::TimedOut, true),
        ] {
            let event = HandoverEvent::for_parent_end(status);
            assert_eq!(event.applies_to(Some(Handover::Taken)), expected, "{status}");
            assert!(event.applies_to(Some(Handover::Queued)), "{status}");
        }
    }

    #[test]
    fn the_owner_gets_an_unused_result_unless_it_is_reported_in_another_way() {
        for (status, has_goal, expected) in [
            (Status::Succeeded, false, true),
            (Status::Failed, false, true),
            (Status::Lost, false, false),
            (Status::Succeeded, true, false),
        ] {
            assert_eq!(is_reported_to_owner(status, has_goal), expected, "{status}, {has_goal}");
        }
    }
}
