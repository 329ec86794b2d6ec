//! Confines a panic to the one run, request, transaction, send or listener that it happens in.

use std::{
    fmt,
    panic::{self, AssertUnwindSafe},
    thread,
};

use futures_util::FutureExt;

use crate::domain::{
    agent::tool::EffectClass,
    effect::Effect,
    job::{
        DisabledReason,
        trigger::{event::job_notice, watch::Watch},
    },
    run::{
        end::{Reason, RunEnd},
        open_run::OpenRun,
    },
};

#[cfg(panic = "abort")]
compile_error!("Tend needs `panic = \"unwind\"`, or a bug in one run would stop the whole gateway");

/// The error for work that panicked. It omits the panic's message, which may quote a secret. The log has the location.
#[derive(Clone, Copy, Debug)]
pub struct Panicked;

impl fmt::Display for Panicked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tend hit a bug of its own (`tend logs` shows where)")
    }
}

/// Runs `work` and converts a panic into an error. After a panic, the caller must not use any state that `work` may
/// have left half changed.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panicked> {
    outcome(panic::catch_unwind(AssertUnwindSafe(work)))
}

pub fn catch_async<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T, Panicked>> {
    AssertUnwindSafe(work).catch_unwind().map(outcome)
}

fn outcome<T>(caught: thread::Result<T>) -> Result<T, Panicked> {
    // In the unit tests and the simulation, a panic has to fail the test.
    caught.map_err(|panic| if cfg!(test) { panic::resume_unwind(panic) } else { Panicked })
}

/// Returns the end of a run that panicked. The run is not retried. It is lost if an unfinished step may have had an
/// external effect, and otherwise it fails.
pub fn run_end(run: &OpenRun) -> RunEnd {
    match run.steps.last().filter(|step| step.result.is_none() && step.effect == EffectClass::External) {
        Some(_) => RunEnd::lost(
            Reason::UncertainEffect,
            format!("{Panicked} during a step, which may or may not have taken effect, and was not repeated"),
        ),
        None => RunEnd::failed(Reason::InternalError, Panicked.to_string()),
    }
}

/// Returns the effect that disables a job after a panic in the watcher of its stream, command or mailbox.
pub fn disable_watched_job(Watch { job, event_binding, .. }: &Watch) -> Effect {
    let text = format!("Job \"{job}\" is disabled, as {Panicked}.\nTo try it again: `tend jobs enable {job}`.");
    Effect::Disable {
        job: job.clone(),
        why: DisabledReason::Failures,
        notice: job_notice(job, &event_binding.plan, text),
    }
}
