//! Decides how a turn waits for a failing model to recover. Only turns that no later slot would replace wait like this.

use super::{
    Origin,
    journal::{Step, StepResult},
    open_run::OpenRun,
    task::run_subject,
    turn::fallback,
};
use crate::{
    calendar::TimeDelta,
    domain::{
        base::text::one_line_excerpt,
        effect::Effect,
        message::notice::{Audience, FaultKey, Notice},
    },
};

/// A turn fails once the outage has lasted this long.
pub const MAX_OUTAGE: TimeDelta = TimeDelta::hours(6);
/// A temporary outage is reported after this long. A shorter one is not worth disturbing anyone for.
const REPORTED_AFTER: TimeDelta = TimeDelta::minutes(5);
const MIN_WAIT: TimeDelta = TimeDelta::seconds(5);
const MAX_WAIT: TimeDelta = TimeDelta::minutes(10);

/// A period in which every call to a turn's models has failed.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub duration: TimeDelta,
    /// The wait that the provider has asked for.
    retry_after: TimeDelta,
    /// Whether the provider was only busy or unreachable. Other failures, such as a rejected key, need a person.
    is_transient: bool,
}

impl Outage {
    /// Builds the outage from `steps`, whose last step must be the latest failure.
    pub fn new(duration: TimeDelta, steps: &[Step]) -> Self {
        match steps.last().and_then(|step| step.result.as_ref()) {
            Some(StepResult::Busy { retry_after, .. }) => {
                Self { duration, retry_after: retry_after.unwrap_or_default(), is_transient: true }
            }
            _ => Self { duration, retry_after: TimeDelta::ZERO, is_transient: false },
        }
    }

    /// Returns the wait before the next try, which is as long as the outage so far, within limits. Returns `None` once
    /// the outage has lasted too long.
    pub fn wait(self) -> Option<TimeDelta> {
        let left = TimeDelta::from_millis(MAX_OUTAGE.millis() - self.duration.millis());
        (left > TimeDelta::ZERO).then(|| self.duration.clamp(MIN_WAIT, MAX_WAIT).max(self.retry_after).min(left))
    }

    pub fn should_report(self) -> bool {
        !self.is_transient || self.duration.max(self.retry_after) >= REPORTED_AFTER
    }
}

#[derive(Debug, PartialEq)]
pub enum OutageStep<'a> {
    Wait(TimeDelta),
    Call(&'a str),
}

/// Decides what a turn does after using up the retries of every model in `chain`. Returns `None` if the turn fails.
pub fn next<'a>(run: &OpenRun, chain: &[&'a str]) -> Option<OutageStep<'a>> {
    let wait = current_outage(run).filter(|_| waits_for_outage(run))?.wait()?;
    if run.steps.last()?.attempt == run.attempt {
        return Some(OutageStep::Wait(wait));
    }
    fallback::first_model_to_retry(&run.steps, chain).map(OutageStep::Call)
}

/// Returns the effect that records the model's fault when the run is parked to wait.
pub fn report(run: &OpenRun) -> Option<Effect> {
    let &(model, error) = fallback::failing_models(&run.steps).first()?;
    let cause = FaultKey::Model(model.to_owned());
    Some(match run.plan.alert.clone().filter(|_| current_outage(run).is_some_and(Outage::should_report)) {
        Some(audience) => Effect::ReportFault(cause, waiting_notice(run, audience, error)),
        None => Effect::MarkFailing(cause),
    })
}

/// Builds the notice that the run is waiting. The text relies on `error` to name the model.
fn waiting_notice(run: &OpenRun, audience: Audience, error: &str) -> Notice {
    let text = format!(
        "{} waits for its model, which is failing: {}\nIt waits for up to {MAX_OUTAGE}. See `tend doctor --live`.",
        run_subject(run),
        one_line_excerpt(error),
    );
    Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(audience, text) }
}

/// Returns whether the run waits for an outage to end. Other runs fail instead: a recurring slot is replaced by the
/// next one, a goal waits between its runs, and a person would rather see the error immediately.
fn waits_for_outage(run: &OpenRun) -> bool {
    run.is_one_shot || run.origin.is_event() || matches!(run.origin, Origin::Backfill | Origin::Restart | Origin::Boot)
}

fn current_outage(run: &OpenRun) -> Option<Outage> {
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
            let outage = Outage {
                duration: TimeDelta::seconds(lasted),
                retry_after: TimeDelta::seconds(asked),
                is_transient: true,
            };
            assert_eq!(
                (outage.wait(), outage.should_report()),
                (wait.map(TimeDelta::seconds), is_reported),
                "{outage:?}"
            );
        }
        assert!(Outage::new(TimeDelta::ZERO, &[]).should_report());
    }
}
