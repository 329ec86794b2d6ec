//! Decides whether an event gets a run. A sender's test ping gets none, and neither does an event that the job's own
//! run caused. A full backlog can also turn an event away.

use super::event::{MAX_BACKLOG_EVENTS, TriggerEvent};
use crate::domain::run::{Origin, input::Input};

/// Explains the skip of an event that has no content.
pub const UNREADABLE_EVENT_DETAIL: &str = "it was deleted before it could be read, or could not be read";

/// Why an event is skipped, however much room the backlog has.
#[derive(Debug, PartialEq)]
pub enum EventSkip {
    Ping,
    Unreadable,
    /// One of the job's own runs caused the event, so running it could go on for ever.
    Echo,
}

/// What the length of a job's backlog means for a new event. Each case but `Admit` reports the backlog as full.
#[derive(Debug, PartialEq)]
pub enum BacklogDecision {
    Admit,
    /// The event is admitted, and its watcher then waits for room.
    AdmitLast,
    /// The event stays with its sender, which can send it again.
    Refuse,
    Skip,
}

/// Returns the input for the event's run, or the reason why it gets none. If the event is a message that one of Tend's
/// own runs sent, `sender_chain` holds the jobs that led to that run.
pub fn input_for_run(event: &TriggerEvent, sender_chain: Option<Vec<String>>) -> Result<Input, EventSkip> {
    if event.is_ping {
        return Err(EventSkip::Ping);
    }
    let input = event.input.clone().ok_or(EventSkip::Unreadable)?;
    let via = sender_chain.unwrap_or(input.via);
    if via.contains(&event.job) { Err(EventSkip::Echo) } else { Ok(Input { via, ..input }) }
}

/// Decides what happens to an event from `origin` that finds `length` events in the backlog.
pub fn decide_backlog(origin: Origin, length: i64) -> BacklogDecision {
    match origin {
        Origin::Hook | Origin::After if length < MAX_BACKLOG_EVENTS => BacklogDecision::Admit,
        Origin::Hook => BacklogDecision::Refuse,
        Origin::After => BacklogDecision::Skip,
        // A watcher hands over the event that it holds and only then waits for room. It never offers an event to a full
        // backlog, so the backlog is reported as full one event earlier.
        _ if length + 1 < MAX_BACKLOG_EVENTS => BacklogDecision::Admit,
        _ => BacklogDecision::AdmitLast,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_unreadable_events_and_a_jobs_own_echoes_get_no_run() {
        let jobs = |names: &str| names.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        // The columns are whether it is a ping, the chain of its input, that of its sender, and that of its run.
        for (is_ping, via, sender_chain, expected) in [
            (false, Some(""), None, Ok("")),
            (false, Some("a b"), None, Ok("a b")),
            (false, Some(""), Some("a b"), Ok("a b")),
            (false, Some("a tea b"), None, Err(EventSkip::Echo)),
            (false, Some(""), Some("tea a"), Err(EventSkip::Echo)),
            (false, None, Some("tea"), Err(EventSkip::Unreadable)),
            (true, Some(""), None, Err(EventSkip::Ping)),
            (true, None, None, Err(EventSkip::Ping)),
        ] {
            let input =
                via.map(|via| Input { source: "a hook".into(), text: "hi".into(), via: jobs(via), result_of: None });
            let event = TriggerEvent { is_ping, input, ..TriggerEvent::new("tea", Origin::Hook, "".into(), "".into()) };
            let outcome = input_for_run(&event, sender_chain.map(jobs)).map(|input| (input.text, input.via));
            assert_eq!(outcome, expected.map(|via| ("hi".to_owned(), jobs(via))), "{event:?} {sender_chain:?}");
        }
    }

    #[test]
    fn a_full_backlog_refuses_a_hook_and_skips_a_follower_but_loses_no_watched_event() {
        use BacklogDecision::{Admit, AdmitLast, Refuse, Skip};
        for (origin, expected) in [
            (Origin::Hook, [Admit, Admit, Refuse]),
            (Origin::After, [Admit, Admit, Skip]),
            (Origin::Stream, [Admit, AdmitLast, AdmitLast]),
            (Origin::OnExit, [Admit, AdmitLast, AdmitLast]),
            (Origin::Gmail, [Admit, AdmitLast, AdmitLast]),
        ] {
            assert_eq!([998, 999, 1000].map(|length| decide_backlog(origin, length)), expected, "{origin}");
        }
    }
}
