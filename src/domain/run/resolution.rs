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
        message::button::Button,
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

/// One way to resolve a lost run, in the words of each place that offers it.
struct Choice {
    /// The word that follows the run's id in `/resolve`, and that is the flag of `tend resolve`.
    word: &'static str,
    condition: &'static str,
    label: &'static str,
}

fn choices(why_lost: Option<Reason>) -> Vec<Choice> {
    let choice = |word, condition, label| Choice { word, condition, label };
    let mut choices = match why_lost {
        Some(Reason::UncertainEffect) => vec![
            choice("happened", "If it took effect", "It happened"),
            choice("not-happened", "If it did not", "It did not: do it"),
        ],
        Some(Reason::Unrecoverable) => Vec::new(),
        _ => vec![choice("not-happened", "To go on with it all the same", "Go on with it")],
    };
    choices.push(choice("abandon", "To let it go", "Let it go"));
    choices
}

/// Returns the advice on which `tend resolve` commands apply to a lost run, and on how to give them in a chat.
pub fn how_to_resolve(run: &RunId, why_lost: Option<Reason>) -> String {
    let choices = choices(why_lost);
    let advice = |Choice { word, condition, .. }: &Choice| format!("{condition}: `tend resolve {run} --{word}`. ");
    let advice: String = choices.iter().map(advice).collect();
    format!("{advice}In a chat, write it like `/resolve {run} {}`.", choices[0].word)
}

pub fn buttons(run: &RunId, why_lost: Option<Reason>) -> Vec<Button> {
    let button = |Choice { word, label, .. }| Button::new(label, format!("/resolve {run} {word}"));
    choices(why_lost).into_iter().map(button).collect()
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
