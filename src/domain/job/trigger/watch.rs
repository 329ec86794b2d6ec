//! The rules for an event source that Tend watches for a job: what happens when it ends, fails or is interrupted.

use super::{
    event::job_notice,
    source::{EventBinding, EventSource},
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{
            backoff,
            text::{end_of, pluralize, quote_error},
        },
        effect::Effect,
        job::DisabledReason,
        message::notice::FaultKey,
        run::{journal::Exit, plan::Plan},
    },
};

/// A stream that exits sooner than this after it starts has had a short life, which counts as a failure.
pub const SHORT_LIFE: TimeDelta = TimeDelta::seconds(60);
/// A stream counts as healthy once it has run this long, which is longer than a connection takes to time out.
pub const STREAM_HEALTHY_AFTER: TimeDelta = TimeDelta::minutes(5);
/// The owner is notified after this many consecutive short lives. Fewer are treated as a temporary problem.
const REPORTED_SHORT_LIVES: u32 = 5;
const STREAM_RESTART_BACKOFF: [TimeDelta; 6] = [
    TimeDelta::seconds(1),
    TimeDelta::seconds(2),
    TimeDelta::seconds(5),
    TimeDelta::seconds(15),
    TimeDelta::minutes(1),
    TimeDelta::minutes(5),
];
/// A mail may appear in Gmail's history up to this long after the timestamp that Gmail's search uses for it.
const MAX_MAIL_DELAY: TimeDelta = TimeDelta::hours(1);
/// The position of a mailbox without new mail is stored only this often.
const POSITION_SAVE_INTERVAL: TimeDelta = TimeDelta::minutes(10);
/// A job's input includes this many characters from the end of the watched command's stdout, and as many from stderr.
pub const TAIL_CHARS: usize = 8000;

/// A job whose event source has to be watched.
#[derive(Clone, Debug)]
pub struct Watch {
    pub job: String,
    /// The job's anchor. It changes when a finished `on_exit` job is enabled again, which makes that a new watch.
    pub anchor: Timestamp,
    pub event_binding: EventBinding,
}

impl Watch {
    /// Returns whether the watch keeps running while the gateway drains, because its command is not safe to start
    /// again.
    pub fn runs_during_drain(&self) -> bool {
        self.event_binding.source.command().is_some_and(|command| !command.idempotent)
    }

    /// Returns whether the running watcher can continue after the job changes to `new`. An `on_exit` command survives
    /// any edit that leaves its arguments unchanged.
    pub fn can_continue_as(&self, new: &Self) -> bool {
        self.anchor == new.anchor
            && match (&self.event_binding.source, &new.event_binding.source) {
                (EventSource::Exit(old), EventSource::Exit(new)) => old.arguments == new.arguments,
                (old, new) => old == new,
            }
    }
}

/// How far a mailbox has been read.
#[derive(Clone, Debug)]
pub struct MailboxPosition {
    /// Gmail's history id, or `None` before the first contact with Gmail.
    pub history: Option<String>,
    /// Every mail before this time has been admitted, or is older than the job.
    pub read_until: Timestamp,
}

impl MailboxPosition {
    /// Returns the position after a catch-up that began at `began_at` and reached `history`. Returns `None` if the
    /// change is too small to be worth storing.
    pub fn caught_up(&self, history: String, began_at: Timestamp) -> Option<Self> {
        let history = Some(history);
        let read_until = self.read_until.clamp(began_at - MAX_MAIL_DELAY, began_at);
        let is_worth_storing =
            history != self.history || (read_until - self.read_until).abs() >= POSITION_SAVE_INTERVAL;
        is_worth_storing.then_some(Self { history, read_until })
    }

    /// Returns whether no catch-up has finished recently.
    pub fn is_behind(&self, now: Timestamp) -> bool {
        self.history.is_none() || now - MAX_MAIL_DELAY - self.read_until > POSITION_SAVE_INTERVAL * 2
    }
}

/// Counts a stream's consecutive short lives.
#[derive(Default)]
pub struct StreamBackoff(u32);

impl StreamBackoff {
    /// Records that the stream exited after `length`, and returns the wait before restarting it. Returns `None` once
    /// there have been `limit` short lives in a row. A limit of 0 means no limit.
    pub fn record_exit(&mut self, length: TimeDelta, limit: u32) -> Option<TimeDelta> {
        self.0 = if length < SHORT_LIFE { self.0.saturating_add(1) } else { 0 };
        (!(1..=self.0).contains(&limit))
            .then(|| backoff::nth(&STREAM_RESTART_BACKOFF, self.0.saturating_sub(1) as usize))
    }

    /// Returns whether the owner should be told that the stream keeps exiting.
    pub fn should_report(&self) -> bool {
        self.0 >= REPORTED_SHORT_LIVES
    }
}

/// Builds a job's input from the exit of its watched command. The first line says how the command ended.
pub fn input_from_exit(ended: Result<Exit, String>) -> String {
    let parts = match ended {
        Ok(exit) => [exit.status(), end_of(&exit.stdout, TAIL_CHARS), end_of(&exit.stderr, TAIL_CHARS)],
        Err(cause) => [cause, String::new(), String::new()],
    };
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).collect()
}

/// What happens to a watched command after it was interrupted.
pub enum AfterInterruption {
    Restart,
    WaitForOperator,
    /// The job was removed, or now watches a different command.
    Nothing,
}

pub fn interrupted(job: &str, next: AfterInterruption, plan: &Plan) -> Effect {
    let next = match next {
        AfterInterruption::Restart => "It is `idempotent`, so it starts again.".to_owned(),
        AfterInterruption::WaitForOperator => {
            format!("It may have done part of its work. To start it again: `tend jobs enable {job}`.")
        }
        AfterInterruption::Nothing => "The job was removed or changed while it ran.".to_owned(),
    };
    Effect::Notify(job_notice(job, plan, format!("The command that job \"{job}\" watches was interrupted.\n{next}")))
}

pub fn disable_failing_stream(job: &str, error: &str, plan: &Plan) -> Effect {
    let text = format!(
        "Job \"{job}\" is disabled, as its stream ended {} in a row within {SHORT_LIFE} of its start. The last time: \
         {}\nOnce it is mended: `tend jobs enable {job}`.",
        pluralize(plan.disable_after, "time"),
        quote_error(error),
    );
    Effect::Disable { job: job.to_owned(), why: DisabledReason::ShortLives, notice: job_notice(job, plan, text) }
}

pub fn stream_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("is starting its stream again, which has failed: {}", quote_error(error)), plan)
}

pub fn mail_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("gets no mail: {error}. Tend keeps trying, and will catch up."), plan)
}

pub fn hook_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("refuses the calls to its hook: {error}."), plan)
}

pub fn recovered(job: &str, plan: &Plan) -> Effect {
    Effect::ClearFault(
        FaultKey::Watch(job.to_owned()),
        job_notice(job, plan, format!("Job \"{job}\" gets its events again.")),
    )
}

pub fn history_expired(job: &str, since: Timestamp, plan: &Plan) -> Effect {
    let text = format!(
        "Gmail had forgotten how far job \"{job}\" had read, so that has caught up by date, from {since}. Mail that has \
         lost its label since then did not run."
    );
    Effect::Notify(job_notice(job, plan, text))
}

fn failing(job: &str, what: &str, plan: &Plan) -> Effect {
    Effect::ReportFault(
        FaultKey::Watch(job.to_owned()),
        job_notice(job, plan, format!("Job \"{job}\" {what}\nSee `tend why {job}`.")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_started_again_ever_later_and_ends_only_at_the_limit_of_its_job() {
        for (limit, lengths, expected) in [
            (0, &[1, 59, 1, 1, 1, 1, 1, 60, 1][..], "1s 2s 5s 15s 1m 5m 5m 1s 1s"),
            (3, &[1, 1, 60, 1, 1, 1], "1s 2s 1s 1s 2s never"),
        ] {
            let mut lives = StreamBackoff::default();
            let waits = lengths.iter().map(|&seconds| lives.record_exit(TimeDelta::seconds(seconds), limit));
            let waits: Vec<_> = waits.map(|wait| wait.map_or("never".to_owned(), |wait| wait.to_string())).collect();
            assert_eq!(waits.join(" "), expected);
        }
    }
}
