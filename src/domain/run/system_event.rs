//! System events are stored texts that wait for a session. A turn takes an event, but consumes it only by succeeding.

use super::{input::Input, plan::Plan};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        message::notice::{Audience, Notice},
    },
};

/// An event that no turn has consumed within this time is forwarded to the owner.
pub const EVENT_TIMEOUT: TimeDelta = TimeDelta::hours(24);
/// The delays before an event is retried, after its first and second failed turns. There is no retry after the third.
pub const EVENT_RETRY_DELAYS: [TimeDelta; 2] = [TimeDelta::seconds(30), TimeDelta::minutes(1)];
/// Limits the input that is copied into an event. The run that queued the event keeps the full input.
pub const MAX_INPUT_BYTES: usize = 128 * 1024;
/// Limits the input that is quoted for each event that is forwarded to the owner.
const MAX_FORWARDED_INPUT_BYTES: usize = 4096;
/// Limits how many events one turn takes, and so the size of its prompt. The remaining events go to the next turn.
pub const MAX_EVENTS_PER_TURN: i64 = 50;

/// A system event that is about to be queued.
#[derive(Clone, Debug)]
pub struct NewSystemEvent {
    pub text: String,
    pub source: String,
    /// The text that a gate or a trigger passed to the job that queued the event.
    pub input: Option<Input>,
    /// Whether the event waits for the next heartbeat instead of waking the agent.
    pub deferred: bool,
    /// The plan of the turn that will take the event. It determines that turn's session, route and tools.
    pub wake: Plan,
    /// The task that produced the event, if the event is a task's result.
    pub task: Option<RunId>,
}

impl NewSystemEvent {
    pub fn new(text: String, source: String, wake: Plan) -> Self {
        Self { text, source, input: None, deferred: false, wake, task: None }
    }
}

/// A stored system event.
#[derive(Clone, Debug)]
pub struct SystemEvent {
    pub seq: i64,
    pub text: String,
    pub source: String,
    /// The text that a gate or a trigger passed to the job that queued the event.
    pub input: Option<Input>,
    /// Whether the event is the result of a task.
    pub is_task_result: bool,
    pub failed_turns: usize,
    pub created_at: Timestamp,
}

impl SystemEvent {
    /// Returns the event's text followed by its input. Only the input is truncated to `max_bytes`, so the job's own
    /// text and the untrusted-text markers around the input always stay intact.
    pub fn text_with_input(&self, max_bytes: usize) -> String {
        let input = self.input.as_ref().and_then(|input| input.as_untrusted(max_bytes));
        input.map_or_else(|| self.text.clone(), |input| format!("{}\n\n{input}", self.text))
    }
}

/// Returns the `source` of an event that `job` queues.
pub fn source_of(job: &str) -> String {
    format!("job {job}")
}

/// Returns the name of the job in an event's `source`, if a job queued the event.
pub fn job_from_source(source: &str) -> Option<&str> {
    source.strip_prefix("job ")
}

/// Builds the notice that forwards unhandled events to the owner. Returns `None` if there are no events.
pub fn forward_to_owner<'a>(events: impl IntoIterator<Item = &'a SystemEvent>, why: &str) -> Option<Notice> {
    let lines: Vec<_> = events
        .into_iter()
        .map(|event| format!("From {}: {}", event.source, event.text_with_input(MAX_FORWARDED_INPUT_BYTES)))
        .collect();
    let text = format!("The agent did not deal with the following, because {why}.\n{}", lines.join("\n"));
    (!lines.is_empty()).then(|| Notice::new(Audience::Owner, text))
}
