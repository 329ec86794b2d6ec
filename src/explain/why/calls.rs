//! Explains when a job with `expect` was last called and is next due, and the runs that record its calls.

use super::Explainer;
use crate::{
    domain::{
        job::trigger::expect::{Expectation, state::CallStatus},
        run::{Origin, Status, end::Reason, journal::with_stdout},
    },
    store::RunDetail,
};

impl Explainer<'_> {
    pub fn explain_calls(&mut self, job: &str, expectation: &Expectation, calls: &CallStatus) {
        self.say(format!("Job \"{job}\" is enabled, and expects a call to /hooks/{job} {}.", expectation.describe()));
        self.say(match calls.last_call_at {
            Some(at) => format!("The last call came {}.", self.format_time(at)),
            None => "No call has come yet.".to_owned(),
        });
        if let Some(at) = calls.started_at {
            self.say(format!("Its caller reported a start {}, and no end since.", self.format_time(at)));
        }
        if let Some(at) = calls.down_until {
            let at = self.format_time(at);
            self.say(format!("Tend may have lost a call in its own downtime, so the wait began anew {at}."));
        }
        if let Some(at) = calls.due_at {
            self.say(format!("The next call is due {}.", self.format_time(at)));
        }
        if let Some(at) = calls.alert_at {
            self.say(format!("If none comes, Tend alerts {}.", self.format_time(at)));
        }
        if calls.is_silent {
            self.say(
                "It has gone silent. Look at the work that should call. If it does call, the log has the refusal.",
            );
            self.advise("tend logs");
        }
    }

    /// Explains a run that only records a call or an alarm. Returns `false`, and says nothing, for any other run.
    pub fn explain_recorded_call(&mut self, RunDetail { run, input, .. }: &RunDetail) -> bool {
        let (Origin::Hook, None, Some(job), Some(ended_at)) = (run.origin, input, &run.job, run.ended_at) else {
            return false;
        };
        let [error, body] = [&run.error, &run.output].map(|text| text.as_deref().unwrap_or_default());
        let (subject, time) = (format!("Run {} of {job}", run.id), self.format_time(ended_at));
        let sentence = match (run.status, run.reason) {
            (Status::Succeeded, None) => format!("{subject} records a call {time}, which reported success."),
            (_, Some(Reason::Logged)) => format!("{subject} records a call {time}, which only brought text."),
            (_, Some(Reason::Reported)) => format!("{subject} records a failure {time}: {}", with_stdout(error, body)),
            (_, Some(Reason::Silence)) => format!("{subject} records a silence {time}: {error}."),
            _ => return false,
        };
        self.say(sentence);
        true
    }
}
