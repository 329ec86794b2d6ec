//! Decides how a turn waits for a failing model to recover. Only turns that no later slot would replace wait like this.

use super::{
    Origin,
    journal::{Step, StepResult},
    open_run::OpenRun,
    task::subject,
    turn::fallback,
};
use crate::{
    calendar::Span,
    domain::{
        base::text::quoted,
        effect::Effect,
        message::notice::{Audience, Cause, Notice},
    },
};

/// A turn fails once the outage has lasted this long.
pub const MAX_OUTAGE: Span = Span::hours(6);
/// A temporary outage is reported after this long. A shorter one is not worth disturbing anyone for.
const REPORTED_AFTER: Span = Span::minutes(5);
const MIN_WAIT: Span = Span::seconds(5);
const MAX_WAIT: Span = Span::minutes(10);

/// A period in which every call to a turn's models has failed.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub lasted: Span,
    /// The wait that the provider has asked for.
    asked_wait: Span,
    /// Whether the provider was only busy or unreachable. Other failures, such as a rejected key, need a person.
    may_pass: bool,
}

impl Outage {
    /// Builds the outage from `steps`, whose last step must be the latest failure.
    pub fn new(lasted: Span, steps: &[Step]) -> Self {
        match steps.last().and_then(|step| step.result.as_ref()) {
            Some(StepResult::Busy { retry_after, .. }) => {
                Self { lasted, asked_wait: retry_after.unwrap_or_default(), may_pass: true }
            }
            _ => Self { lasted, asked_wait: Span::ZERO, may_pass: false },
        }
    }

    /// Returns the wait before the next try, which is as long as the outage so far, within limits. Returns `None` once
    /// the outage has lasted too long.
    pub fn wait(self) -> Option<Span> {
        let left = Span::from_millis(MAX_OUTAGE.millis() - self.lasted.millis());
        (left > Span::ZERO).then(|| self.lasted.clamp(MIN_WAIT, MAX_WAIT).max(self.asked_wait).min(left))
    }

    pub fn is_reported(self) -> bool {
        !self.may_pass || self.lasted.max(self.asked_wait) >= REPORTED_AFTER
    }
}

#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Wait(Span),
    Call(&'a str),
}

/// Decides what a turn does after using up the retries of every model in `chain`. Returns `None` if the turn fails.
pub fn next<'a>(run: &OpenRun, chain: &[&'a str]) -> Option<Next<'a>> {
    let wait = of(run).filter(|_| is_waited_out_by(run))?.wait()?;
    if run.steps.last()?.attempt == run.attempt {
        return Some(Next::Wait(wait));
    }
    fallback::first_to_try_again(&run.steps, chain).map(Next::Call)
}

/// Returns the effect that records the model's fault when the run is parked to wait.
pub fn report(run: &OpenRun) -> Option<Effect> {
    let &(model, error) = fallback::failing(&run.steps).first()?;
    let cause = Cause::Model(model.to_owned());
    Some(match run.plan.alert.clone().filter(|_| of(run).is_some_and(Outage::is_reported)) {
        Some(audience) => Effect::Fault(cause, waiting_notice(run, audience, error)),
        None => Effect::MarkFailing(cause),
    })
}

/// Builds the notice that the run is waiting. The text relies on `error` to name the model.
fn waiting_notice(run: &OpenRun, audience: Audience, error: &str) -> Notice {
    let text = format!(
        "{} waits for its model, which is failing: {}\nIt waits for up to {MAX_OUTAGE}. See `tend doctor --live`.",
        subject(run),
        quoted(error),
    );
    Notice { audience, text, job: run.job.clone(), run: Some(run.id.clone()) }
}

/// Returns whether the run waits for an outage to end. Other runs fail instead: a recurring slot is replaced by the
/// next one, a goal waits between its runs, and a person would rather see the error immediately.
fn is_waited_out_by(run: &OpenRun) -> bool {
    run.once || run.origin.is_an_event() || matches!(run.origin, Origin::Backfill | Origin::Restart)
}

fn of(run: &OpenRun) -> Option<Outage> {
    fallback::failing_for(&run.steps).map(|lasted| Outage::new(lasted, &run.steps))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_with_the_outage_until_that_has_lasted_six_hours() {
        // Each row has the outage's length, the provider's requested wait, the expected wait and whether it is
        // reported.
        for (lasted, asked, wait, is_reported) in [
            (0, 0, Some(5), false),
            (30, 0, Some(30), false),
            (30, 1200, Some(1200), true),
            (300, 0, Some(300), true),
            (7200, 0, Some(600), true),
            (21_590, 1200, Some(10), true),
            (21_600, 0, None, true),
        ] {
            let outage = Outage { lasted: Span::seconds(lasted), asked_wait: Span::seconds(asked), may_pass: true };
            assert_eq!((outage.wait(), outage.is_reported()), (wait.map(Span::seconds), is_reported), "{outage:?}");
        }
        assert!(Outage::new(Span::ZERO, &[]).is_reported());
    }
}
