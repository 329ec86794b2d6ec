//! An event on its way to being a run, and the input that the run keeps of it.

use super::{
    effect::Effect,
    id::{MessageId, RunId},
    input::Input,
    notice::{Audience, Cause, Notice},
    plan::Plan,
    run::Origin,
    text::counted,
};
use crate::calendar::Span;

pub const BACKLOG: i64 = 1000;
pub const KEYS_KEPT: Span = Span::days(7);

#[derive(Clone, Debug)]
pub struct Arrival {
    pub job: String,
    pub origin: Origin,
    /// What its source knows it by. One that is seen again makes no second run.
    pub key: Option<String>,
    /// The message that it is, if Tend itself sent it.
    pub message: Option<MessageId>,
    /// `None` where it was gone before it could be read.
    pub input: Option<Input>,
    /// Its sender is only trying the connection, and nothing has happened.
    pub is_ping: bool,
}

impl Arrival {
    pub fn new(job: &str, origin: Origin, source: String, text: String) -> Self {
        Self {
            job: job.to_owned(),
            origin,
            key: None,
            message: None,
            input: Some(Input { source, text, via: Vec::new() }),
            is_ping: false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Admitted {
    /// It may be a skipped one.
    Run(RunId),
    /// The first run with its key.
    Repeat(RunId),
    /// Its sender still has it.
    NoRoom,
}

pub fn backlog_full(job: &str, origin: Origin, plan: &Plan) -> Effect {
    let meaning = match origin {
        Origin::Hook => "Further calls are refused with 429",
        Origin::After => "Further ones are skipped",
        _ => "No more are read",
    };
    let text =
        format!("Job \"{job}\" has {BACKLOG} events waiting. {meaning} until there is room.\nSee `tend why {job}`.");
    Effect::Fault(Cause::Backlog(job.to_owned()), about(job, plan, text))
}

pub fn backlog_cleared(job: &str, plan: &Plan) -> Effect {
    Effect::Mend(
        Cause::Backlog(job.to_owned()),
        about(job, plan, format!("Job \"{job}\" has caught up with its events.")),
    )
}

pub fn echoed(job: &str, plan: &Plan) -> Effect {
    let text = format!(
        "Job \"{job}\" skipped an event that its own run had brought about, as that could go on for ever.\nSee `tend why {job}`."
    );
    Effect::Fault(Cause::Echo(job.to_owned()), about(job, plan, text))
}

pub fn withdrawn(job: &str, count: usize, plan: &Plan) -> Effect {
    let events = counted(count as i64, "waiting event");
    let text = format!("Job \"{job}\" takes no more events, so {events} did not run.\nSee `tend jobs runs {job}`.");
    Effect::Notify(about(job, plan, text))
}

pub(super) fn about(job: &str, plan: &Plan, text: String) -> Notice {
    Notice::about_job(Audience::at_least_the_inbox(plan.alert.as_ref()), job, text)
}
