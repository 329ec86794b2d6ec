//! Runs a turn: alternates model calls and tool calls until the model gives an answer.
//!
//! The loop keeps no state of its own. It asks the journal what comes next, so a resumed turn is no special case.

mod answer;
mod calls;
mod compaction;
mod goal;
mod outside;
pub mod prompt_context;
mod requests;
mod steering_files;
pub mod turn_context;
pub mod turn_prompt;

use tokio_util::sync::CancellationToken;

use self::turn_context::AtWork;
pub use self::{calls::ModelCall, outside::relay_to_a_turn, prompt_context::preamble_for_a_trial};
use crate::{
    bus::Bus,
    config::Config,
    domain::{
        agent::tool::{EffectClass, Tool},
        run::{
            end::Ending,
            journal::Action,
            parking::Wait,
            plan::{Turn, WhenBusy},
            turn::conversation::{self, Next},
        },
    },
    process::HaltSignal,
    store::{Journal, Stop},
    tools::Servers,
};

/// The shared resources and signals that a run uses, apart from its journal.
#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub config: &'a Config,
    pub halt: &'a HaltSignal,
    pub drain: &'a CancellationToken,
    pub bus: &'a Bus,
    pub servers: &'a Servers,
}

impl Means<'_> {
    /// Awaits `work`, or drops it and returns `Stop::Halted` if the run is halted first.
    async fn unless_halted<T>(self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            why = self.halt.wait() => Err(Stop::Halted(why)),
            done = work => Ok(done),
        }
    }
}

/// Runs or resumes a turn until it ends, has to wait, or is halted.
pub async fn take_turn(journal: &mut Journal, turn: &Turn, means: Means<'_>) -> Result<Ending, Stop> {
    // The context is prepared only when there is a step to take. A saved answer needs no model or workspace.
    let mut cached_context = None;
    loop {
        take_what_has_come(journal, turn).await?;
        if !turn.is_acp
            && conversation::needs_the_silence_note(journal.run.payload_steps())
            && answer::is_owed(&journal.run, turn)
        {
            journal.tell(conversation::SILENCE_NOTE).await?;
        }
        let call = match conversation::next(journal.run.payload_steps()) {
            Next::Answered(text) => return answer::from_text(journal, turn, text).await,
            Next::Responded { notify, text } => return answer::from_response(journal, turn, notify, text).await,
            Next::Failed(reason, error) => return Ok(Ending::failed(reason, error)),
            Next::CallTool(call) => Some(call.clone()),
            Next::AskModel => None,
        };
        if let Some(why) = means.halt.raised() {
            return Err(Stop::Halted(why));
        }
        let context = match &mut cached_context {
            Some(context) => context,
            None => cached_context.insert(means.unless_halted(AtWork::prepare(journal, turn, means)).await??),
        };
        if call.is_some() || turn.is_acp {
            context.update_exposure(journal);
        }
        match call {
            // The context is rebuilt so that the goal tools find the new goal. The tools in the request do not change.
            Some(call) if call.name == Tool::SetGoal.word() => {
                context.toolbox.call(journal, call, means.halt).await?;
                cached_context = None;
            }
            Some(call) => context.toolbox.call(journal, call, means.halt).await?,
            None if turn.is_acp => Box::pin(context.ask_outside_agent(journal)).await?,
            None => context.ask_model(journal).await?,
        }
    }
}

/// Adds new chat messages and task results to the turn, but never between a tool call and its result. Parks a turn that
/// has answered while its tasks are still open.
async fn take_what_has_come(journal: &mut Journal, turn: &Turn) -> Result<(), Stop> {
    let steps = journal.run.payload_steps();
    // Only an internal tool can start a task, so most turns can skip the query.
    let may_have_tasks = turn.awaits_its_tasks()
        && steps.iter().any(|step| matches!(step.action, Action::Tool(_)) && step.effect == EffectClass::Internal);
    let steers = turn.is_chat() && turn.when_busy == WhenBusy::Steer && conversation::opening(steps).is_some();
    match conversation::next(steps) {
        Next::Answered(_) | Next::Responded { .. } if may_have_tasks && journal.has_open_tasks().await? => {
            return Err(Stop::Parked(Wait::Children));
        }
        Next::CallTool(_) | Next::Failed(..) => return Ok(()),
        Next::AskModel if !turn.is_acp => {
            if conversation::needs_the_restart_note(&journal.run) {
                journal.tell(conversation::RESTART_NOTE).await?;
            }
            if steers {
                journal.take_messages().await?;
            }
        }
        _ => {}
    }
    if may_have_tasks {
        journal.take_results().await?;
    }
    Ok(())
}
