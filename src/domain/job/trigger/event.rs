//! Trigger events: the outside events that start a job's runs, and the notices about a job's backlog of them.

use crate::{
    calendar::TimeDelta,
    domain::{
        base::{
            id::{MessageId, RunId},
            text::pluralize,
        },
        effect::Effect,
        message::notice::{Audience, FaultKey, Notice},
        run::{Origin, input::Input, plan::Plan},
    },
};

/// Limits how many events can wait in one job's backlog.
pub const MAX_BACKLOG_EVENTS: i64 = 1000;
/// How long an event's key is kept in order to recognise duplicates.
pub const EVENT_KEY_RETENTION: TimeDelta = TimeDelta::days(7);

/// An event for a job that has not been admitted as a run yet.
#[derive(Clone, Debug)]
pub struct TriggerEvent {
    pub job: String,
    pub origin: Origin,
    /// The id that the source gave the event. A second event with the same key creates no second run.
    pub key: Option<String>,
    /// The id of the outgoing message, if the event is a message that Tend itself sent.
    pub message: Option<MessageId>,
    /// The event's content, or `None` if it was deleted before it could be read.
    pub input: Option<Input>,
    /// Whether the sender is only testing the connection, and has no real event to report.
    pub is_ping: bool,
}

impl TriggerEvent {
    pub fn new(job: &str, origin: Origin, source: String, text: String) -> Self {
        Self {
            job: job.to_owned(),
            origin,
            key: None,
            message: None,
            input: Some(Input { source, text, via: Vec::new(), result_of: None }),
            is_ping: false,
        }
    }
}

/// The outcome of admitting a trigger event.
#[derive(Debug, PartialEq)]
pub enum AdmitOutcome {
    /// A run was created for the event. The run may already be marked as skipped.
    Run(RunId),
    /// The event is a duplicate. This is the run of the first event with the same key.
    Duplicate(RunId),
    /// The backlog is full. The event was not stored, and remains with its sender.
    BacklogFull,
}

pub fn backlog_full(job: &str, origin: Origin, plan: &Plan) -> Effect {
    let meaning = match origin {
        Origin::Hook => "Further calls are refused with 429",
        Origin::After => "Further ones are skipped",
        _ => "No more are read",
    };
    let text = format!(
        "Job \"{job}\" has {MAX_BACKLOG_EVENTS} events waiting. {meaning} until there is room.\nSee `tend why {job}`."
    );
    Effect::ReportFault(FaultKey::Backlog(job.to_owned()), job_notice(job, plan, text))
}

pub fn backlog_cleared(job: &str, plan: &Plan) -> Effect {
    Effect::ClearFault(
        FaultKey::Backlog(job.to_owned()),
        job_notice(job, plan, format!("Job \"{job}\" has caught up with its events.")),
    )
}

/// Reports that a job skipped an event that one of its own runs had caused.
pub fn echo_skipped(job: &str, plan: &Plan) -> Effect {
    let text = format!(
        "Job \"{job}\" skipped an event that its own run had brought about, as that could go on for ever.\nSee `tend why {job}`."
    );
    Effect::ReportFault(FaultKey::Echo(job.to_owned()), job_notice(job, plan, text))
}

/// Reports that `count` waiting events were dropped because the job no longer accepts events.
pub fn backlog_dropped(job: &str, count: usize, plan: &Plan) -> Effect {
    let events = pluralize(count as i64, "waiting event");
    let text = format!("Job \"{job}\" takes no more events, so {events} did not run.\nSee `tend jobs runs {job}`.");
    Effect::Notify(job_notice(job, plan, text))
}

/// Builds a notice about `job` for its alert audience, or for the inbox if its alerts are off.
pub fn job_notice(job: &str, plan: &Plan, text: String) -> Notice {
    Notice::about_job(Audience::or_inbox(plan.alert.as_ref()), job, text)
}
