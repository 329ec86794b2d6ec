//! Describes a call or an alarm as the end of a run, and decides what the owner is told about it.

use super::{Expectation, Signal, state::Alarm};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, text::quote_error},
        effect::Effect,
        job::trigger::event::job_notice,
        message::notice::{FaultKey, Notice},
        run::{
            end::{Reason, RunEnd},
            journal::with_stdout,
            plan::Plan,
        },
    },
};

/// Returns the end of the run that records a call. A start has no run of its own, because its end is still to come.
pub fn end_of_call(signal: Signal, body: &str) -> Option<RunEnd> {
    let run_end = match signal {
        Signal::Start => return None,
        Signal::Success => RunEnd::succeeded(None),
        Signal::Log => RunEnd::skipped(Reason::Logged, None),
        Signal::Failure { exit_status: None } => RunEnd::failed(Reason::Reported, "its caller reported a failure"),
        Signal::Failure { exit_status: Some(status) } => {
            RunEnd::failed(Reason::Reported, format!("its caller reported exit status {status}"))
        }
    };
    Some(RunEnd { output: Some(body.trim_end().to_owned()).filter(|body| !body.is_empty()), ..run_end })
}

/// Returns the end of the run that records an alarm.
pub fn end_of_alarm(alarm: Alarm, expectation: &Expectation, now: Timestamp) -> RunEnd {
    let error = match alarm {
        Alarm::NoEnd { started_at } => {
            format!("its caller reported a start, and then no end for {}", (now - started_at).rounded())
        }
        Alarm::NoCall { last_call_at, was_interrupted } => {
            let length = last_call_at.map_or_else(|| "yet".to_owned(), |at| format!("for {}", (now - at).rounded()));
            let doubt = if was_interrupted { " (Tend was down for a part of that time)" } else { "" };
            format!("no call has come {length}, and one is expected {}{doubt}", expectation.describe())
        }
    };
    RunEnd::failed(Reason::Silence, error)
}

/// Reports an alarm, or a failure that the caller has reported. The notice quotes the end of the call's body.
pub fn failure(job: &str, run: &RunId, run_end: &RunEnd, plan: &Plan) -> Effect {
    let key = FaultKey::Calls(job.to_owned());
    if plan.alert.is_none() {
        return Effect::MarkFailing(key);
    }
    let what = if run_end.reason == Some(Reason::Silence) { "has gone silent" } else { "failed" };
    let [error, body] = [&run_end.error, &run_end.output].map(|text| text.as_deref().unwrap_or_default());
    let text = format!("Job \"{job}\" {what}: {}\nSee `tend why {job}`.", quote_error(&with_stdout(error, body)));
    Effect::ReportFault(key, Notice { run: Some(run.clone()), ..job_notice(job, plan, text) })
}

/// Reports that a successful call has come, if the owner was told of a silence or a failure.
pub fn recovery(job: &str, run: Option<&RunId>, plan: &Plan) -> Effect {
    let text = format!("Job \"{job}\" has recovered: a call has reported success.");
    Effect::ClearFault(FaultKey::Calls(job.to_owned()), Notice { run: run.cloned(), ..job_notice(job, plan, text) })
}
