//! System events: durable text for a session, which a turn takes, and consumes only by finishing.

use super::{
    id::RunId,
    input::Input,
    notice::{Audience, Notice},
    plan::Plan,
};
use crate::calendar::{Moment, Span};

/// An event that no turn has finished with by then goes to the owner.
pub const LONGEST_WAIT: Span = Span::hours(24);
/// The wait before another turn, after the first failed one and after the second. The third is the last.
pub const RETRY_AFTER: [Span; 2] = [Span::seconds(30), Span::minutes(1)];
/// The run keeps the whole.
pub const MOST_INPUT_BYTES: usize = 128 * 1024;
const HANDED_OVER_BYTES: usize = 4096;
/// Bounds the size of one turn's opening. The rest get the next turn.
pub const MOST_IN_A_TURN: i64 = 50;

#[derive(Clone, Debug)]
pub struct NewEvent {
    pub text: String,
    pub source: String,
    /// What a gate or a trigger gave its job.
    pub input: Option<Input>,
    /// It waits for the next heartbeat.
    pub deferred: bool,
    /// The turn that takes it, which fixes its session, route and tools.
    pub wake: Plan,
    /// The task whose result it is.
    pub task: Option<RunId>,
}

impl NewEvent {
    pub fn new(text: String, source: String, wake: Plan) -> Self {
        Self { text, source, input: None, deferred: false, wake, task: None }
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub seq: i64,
    pub text: String,
    pub source: String,
    /// What a gate or a trigger gave its job.
    pub input: Option<Input>,
    /// Of a task.
    pub is_a_result: bool,
    pub failed_turns: usize,
    pub created_at: Moment,
}

impl Event {
    /// Only the input is cut, so that neither the job's own words nor the mark around the input can be.
    pub fn with_input(&self, most_bytes: usize) -> String {
        let input = self.input.as_ref().and_then(|input| input.as_untrusted(most_bytes));
        input.map_or_else(|| self.text.clone(), |input| format!("{}\n\n{input}", self.text))
    }
}

pub fn source_of(job: &str) -> String {
    format!("job {job}")
}

pub fn job_in(source: &str) -> Option<&str> {
    source.strip_prefix("job ")
}

/// Hands events that the agent will not deal with to the owner.
pub fn hand_over<'a>(events: impl IntoIterator<Item = &'a Event>, why: &str) -> Option<Notice> {
    let lines: Vec<_> = events
        .into_iter()
        .map(|event| format!("From {}: {}", event.source, event.with_input(HANDED_OVER_BYTES)))
        .collect();
    let text = format!("The agent did not deal with the following, because {why}.\n{}", lines.join("\n"));
    (!lines.is_empty()).then(|| Notice::new(Audience::Owner, text))
}
