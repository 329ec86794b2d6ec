//! A person's word on a lost run, and the journal that a new run goes on from.

use super::{
    ending::Reason,
    id::RunId,
    journal::{Action, Exit, Reply, Step, StepResult},
    tool::EffectClass,
    words,
};
use crate::calendar::Moment;

words! {
    pub enum Resolution {
        Happened = "happened",
        NotHappened = "not_happened",
        Abandoned = "abandoned",
    }
}

pub fn how_to_resolve(run: &RunId, why_lost: Option<Reason>) -> String {
    let go_on = match why_lost {
        Some(Reason::UncertainEffect) => {
            format!(
                "If it took effect: `tend resolve {run} --happened`. If it did not: `tend resolve {run} --not-happened`. "
            )
        }
        Some(Reason::Unrecoverable) => String::new(),
        _ => format!("To go on with it all the same: `tend resolve {run} --not-happened`. "),
    };
    format!("{go_on}To let it go: `tend resolve {run} --abandon`.")
}

/// The steps that the new run starts with, all of attempt 0. `None` where it is the whole run that happened.
pub fn journal_to_go_on_from(mut steps: Vec<Step>, happened: bool, now: Moment) -> Option<Vec<Step>> {
    let in_doubt = steps.pop_if(|step| step.result.is_none() && step.effect == EffectClass::External);
    if happened {
        let step = in_doubt?;
        let result = match step.action {
            Action::Tool(_) => {
                StepResult::Output("The owner confirms that this took effect. Its output was lost.".into())
            }
            Action::Acp { .. } => StepResult::Reply(Reply {
                text: "The work was done, and its answer was lost.".into(),
                ..Reply::default()
            }),
            _ => StepResult::Exit(Exit { code: Some(0), ..Exit::default() }),
        };
        steps.push(Step { result: Some(result), ended_at: Some(now), ..step });
    }
    Some(steps.into_iter().map(|step| Step { attempt: 0, ..step }).collect())
}
