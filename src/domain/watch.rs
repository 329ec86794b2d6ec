//! What follows when the source that Tend watches for a job ends, fails or is interrupted.

use super::{
    alerts::quote,
    arrival::about,
    effect::Effect,
    intake::{Feed, Intake},
    job::Disabled,
    journal::Exit,
    notice::Cause,
    plan::Plan,
    text::{counted, end_of},
    waits,
};
use crate::calendar::{Moment, Span};

pub const SHORT_LIFE: Span = Span::seconds(60);
/// A stream works once it has lived this long, which is more than a connection takes to time out.
pub const STEADY_LIFE: Span = Span::minutes(5);
/// Fewer short lives in a row are only a hiccup, of which the owner is not told.
const REPORTED_SHORT_LIVES: u32 = 5;
const RESTART_AFTER: [Span; 6] =
    [Span::seconds(1), Span::seconds(2), Span::seconds(5), Span::seconds(15), Span::minutes(1), Span::minutes(5)];
/// A mail may reach the history this long after the time that Gmail's search knows it by.
const LATEST_MAIL: Span = Span::hours(1);
/// How stale the position of a quiet mailbox may get.
const POSITION_NOTED_EVERY: Span = Span::minutes(10);
/// Of stdout, and again of stderr.
pub const TAIL_CHARS: usize = 8000;

/// A job whose source has to be watched.
#[derive(Clone, Debug)]
pub struct Watch {
    pub job: String,
    /// A watched command that is armed anew has another.
    pub anchor: Moment,
    pub intake: Intake,
}

impl Watch {
    pub fn needs_the_drain(&self) -> bool {
        self.intake.feed.command().is_some_and(|command| !command.idempotent)
    }

    /// A watched command goes on through any edit that leaves the command itself alone.
    pub fn goes_on_as(&self, new: &Self) -> bool {
        self.anchor == new.anchor
            && match (&self.intake.feed, &new.intake.feed) {
                (Feed::Exit(old), Feed::Exit(new)) => old.arguments == new.arguments,
                (old, new) => old == new,
            }
    }
}

/// How far a mailbox has been read.
#[derive(Clone, Debug)]
pub struct Position {
    /// `None` before the first contact.
    pub history: Option<String>,
    /// Every mail before this has been admitted, or is older than the job.
    pub read_until: Moment,
}

impl Position {
    /// After a catch-up that began at `began_at` and got to `history`. `None` where that is not worth storing.
    pub fn caught_up(&self, history: String, began_at: Moment) -> Option<Self> {
        let (history, read_until) = (Some(history), self.read_until.clamp(began_at - LATEST_MAIL, began_at));
        let is_news = history != self.history || (read_until - self.read_until).abs() >= POSITION_NOTED_EVERY;
        is_news.then_some(Self { history, read_until })
    }

    /// Whether no catch-up has been finished lately.
    pub fn is_behind(&self, now: Moment) -> bool {
        self.history.is_none() || now - LATEST_MAIL - self.read_until > POSITION_NOTED_EVERY * 2
    }
}

/// A stream's short lives in a row.
#[derive(Default)]
pub struct Lives(u32);

impl Lives {
    /// The wait before the next, or `None` once there have been `limit` short lives. A limit of 0 is never reached.
    pub fn after_one_of(&mut self, length: Span, limit: u32) -> Option<Span> {
        self.0 = if length < SHORT_LIFE { self.0.saturating_add(1) } else { 0 };
        (!(1..=self.0).contains(&limit)).then(|| waits::nth(&RESTART_AFTER, self.0.saturating_sub(1) as usize))
    }

    /// Whether the owner is told that the stream keeps ending.
    pub fn are_reported(&self) -> bool {
        self.0 >= REPORTED_SHORT_LIVES
    }
}

/// The first line says how it ended.
pub fn input_of(ended: Result<Exit, String>) -> String {
    let parts = match ended {
        Ok(exit) => [exit.status(), end_of(&exit.stdout, TAIL_CHARS), end_of(&exit.stderr, TAIL_CHARS)],
        Err(cause) => [cause, String::new(), String::new()],
    };
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).collect()
}

/// What becomes of a watched command that was interrupted.
pub enum Next {
    StartsAgain,
    WaitsForAPerson,
    /// Its job is gone, or watches another.
    Nothing,
}

pub fn interrupted(job: &str, next: Next, plan: &Plan) -> Effect {
    let next = match next {
        Next::StartsAgain => "It is `idempotent`, so it starts again.".to_owned(),
        Next::WaitsForAPerson => {
            format!("It may have done part of its work. To start it again: `tend jobs enable {job}`.")
        }
        Next::Nothing => "The job was removed or changed while it ran.".to_owned(),
    };
    Effect::Notify(about(job, plan, format!("The command that job \"{job}\" watches was interrupted.\n{next}")))
}

pub fn keeps_ending(job: &str, error: &str, plan: &Plan) -> Effect {
    let text = format!(
        "Job \"{job}\" is disabled, as its stream ended {} in a row within {SHORT_LIFE} of its start. The last time: \
         {}\nOnce it is mended: `tend jobs enable {job}`.",
        counted(plan.disable_after, "time"),
        quote(error),
    );
    Effect::Disable { job: job.to_owned(), why: Disabled::ShortLives, notice: about(job, plan, text) }
}

pub fn stream_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("is starting its stream again, which has failed: {}", quote(error)), plan)
}

pub fn mail_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("gets no mail: {error}. Tend keeps trying, and will catch up."), plan)
}

pub fn hook_failing(job: &str, error: &str, plan: &Plan) -> Effect {
    failing(job, &format!("refuses the calls to its hook: {error}."), plan)
}

pub fn mended(job: &str, plan: &Plan) -> Effect {
    Effect::Mend(Cause::Watch(job.to_owned()), about(job, plan, format!("Job \"{job}\" gets its events again.")))
}

pub fn history_expired(job: &str, since: Moment, plan: &Plan) -> Effect {
    let text = format!(
        "Gmail had forgotten how far job \"{job}\" had read, so that has caught up by date, from {since}. Mail that has \
         lost its label since then did not run."
    );
    Effect::Notify(about(job, plan, text))
}

fn failing(job: &str, what: &str, plan: &Plan) -> Effect {
    Effect::Fault(
        Cause::Watch(job.to_owned()),
        about(job, plan, format!("Job \"{job}\" {what}\nSee `tend why {job}`.")),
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
            let mut lives = Lives::default();
            let waits = lengths.iter().map(|&seconds| lives.after_one_of(Span::seconds(seconds), limit));
            let waits: Vec<_> = waits.map(|wait| wait.map_or("never".to_owned(), |wait| wait.to_string())).collect();
            assert_eq!(waits.join(" "), expected);
        }
    }
}
