//! Answers the tool calls of a dry run that would change something, without carrying them out.

use super::{
    CallEnd, Outcome, Toolbox, arguments::arguments, drafts::Drafts, exec::Exec, files::Files, permit::ResolvedTool,
};
use crate::{
    domain::{
        agent::tool::{EffectClass, Tool},
        run::{
            journal::{Step, StepAction, StepResult, ToolCall},
            turn::exposure::Exposure,
        },
    },
    process::HaltSignal,
    store::Journal,
};

/// The result of a call whose output cannot be known. A model that got an empty one would try again, or report a fault.
const NO_OUTPUT: &str =
    "This is a dry run, so the call was not carried out and has no output. Go on as if it had succeeded.";
const NO_ANSWER: &str = "This is a dry run, so nobody was asked. Go on as if the first option had been chosen.";

impl Toolbox<'_> {
    /// Checks the call as far as that changes nothing, and returns the result that it would most likely have had.
    pub(super) async fn hold_back(
        &self,
        journal: &Journal,
        resolved: ResolvedTool,
        call: &ToolCall,
        halt: &HaltSignal,
    ) -> Outcome {
        let ResolvedTool::BuiltIn(tool) = resolved else { return CallEnd::with(NO_OUTPUT, None) };
        match tool {
            Tool::Ask => CallEnd::with(NO_ANSWER, None),
            Tool::Exec => arguments::<Exec>(call).and_then(|_| CallEnd::with(NO_OUTPUT, None)),
            // The model would otherwise end its turn to wait for a result that never comes.
            Tool::Spawn => {
                self.dispatch(journal, resolved, call, halt).await.and_then(|_| CallEnd::with(NO_OUTPUT, None))
            }
            // In a dry run, these write to drafts.
            Tool::Write | Tool::Edit => self.dispatch(journal, resolved, call, halt).await,
            // An internal tool acts only through the effects that it returns, and the journal drops those.
            _ if tool.effect_class() == EffectClass::Internal => self.dispatch(journal, resolved, call, halt).await,
            _ => CallEnd::with(NO_OUTPUT, None),
        }
    }
}

/// Returns the calls of `write` and `edit` that have succeeded, oldest first.
pub fn writes_in(steps: &[Step]) -> Vec<ToolCall> {
    let write = |step: &Step| match (&step.action, &step.result) {
        (StepAction::Tool(call), Some(StepResult::Output(_))) => {
            matches!(call.name.parse(), Ok(Tool::Write | Tool::Edit)).then(|| call.clone())
        }
        _ => None,
    };
    steps.iter().filter_map(write).collect()
}

/// Returns file tools that write to drafts, and that see what the earlier `writes` would have left. The drafts are made
/// from the journal each time, so they survive a crash.
pub fn with_drafts(mut files: Files, writes: &[ToolCall]) -> Files {
    let (may_steer, exposure, seen) = (files.may_steer, files.exposure.clone(), files.seen.take());
    // The writes were permitted when they were made, though the turn may have read outside text since.
    let files = Files { drafts: Some(Drafts::default()), may_steer: true, exposure: Exposure::default(), ..files };
    for call in writes {
        // An edit fails here only if the real file has changed meanwhile. The model then sees that file.
        let _ = match call.name == Tool::Write.as_str() {
            true => arguments(call).and_then(|write| files.write(write)),
            false => arguments(call).and_then(|edit| files.edit(edit)),
        };
    }
    Files { may_steer, exposure, seen, ..files }
}
