//! How a person resolves a lost run, and the journal from which a new run continues it.

use super::{
    end::Reason,
    journal::{Exit, Reply, Step, StepAction, StepResult},
};
use crate::{
    calendar::Timestamp,
    domain::{
        agent::tool::EffectClass,
        base::{id::RunId, string_enum},
    },
};

string_enum! {
    /// A person's answer to whether a lost run took effect, or their decision to abandon it.
    pub enum Resolution {
        Happened = "happened",
        NotHappened = "not_happened",
        Abandoned = "abandoned",
    }
}

/// Returns the advice on which `tend resolve` commands apply to a lost run.
pub fn how_to_resolve(run: &RunId, why_lost: Option<Reason>) -> String {
    let how_to_continue = match why_lost {
        Some(Reason::UncertainEffect) => {
            format!(
                "If it took effect: `tend resolve {run} --happened`. If it did not: `tend resolve {run} --not-happened`. "
            )
        }
        Some(Reason::Unrecoverable) => String::new(),
        _ => format!("To go on with it all the same: `tend resolve {run} --not-happened`. "),
    };
    format!("{how_to_continue}To let it go: `tend resolve {run} --abandon`.")
}

/// Returns the steps that the new run starts with, all marked as attempt 0. Returns `None` if `happened` is set but no
/// step had an unknown outcome, which means that the whole run happened.
pub fn continuation_steps(mut steps: Vec<Step>, happened: bool, now: Timestamp) -> Option<Vec<Step>> {
    let unknown_step = steps.pop_if(|step| step.result.is_none() && step.effect == EffectClass::External);
    if happened {
        let step = unknown_step?;
        let result = match step.action {
            StepAction::Tool(_) => {
                StepResult::Output("The owner confirms that this took effect. Its output was lost.".into())
            }
            StepAction::Acp { .. } => StepResult::Reply(Reply {
                text: "The work was done, and its answer was lost.".into(),
                ..Reply::default()
            }),
            _ => StepResult::Exit(Exit { code: Some(0), ..Exit::default() }),
        };
        steps.push(Step { result: Some(result), ended_at: Some(now), ..step });
    }
    Some(steps.into_iter().map(|step| Step { attempt: 0, ..step }).collect())
}
