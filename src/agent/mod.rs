//! Runs a turn: alternates model calls and tool calls until the model gives an answer.
//!
//! The loop keeps no state of its own. It asks the journal what comes next, so a resumed turn is no special case.

mod answer;
mod attachments;
mod calls;
mod compaction;
mod goal;
mod last_report;
mod must_call;
mod notes;
mod outside;
mod progress;
pub mod prompt_context;
mod requests;
pub mod steering_files;
pub mod streamed_text;
mod turn_context;
pub mod turn_prompt;

use std::future::pending;

pub use self::{calls::ModelCall, outside::relay_to_turn, prompt_context::preamble_for_live_check};
use self::{progress::PendingProgress, turn_context::TurnContext};
use crate::{
    bus::Bus,
    config::Config,
    domain::{
        agent::tool::{EffectClass, Tool},
        run::{
            end::RunEnd,
            journal::{HaltReason, StepAction, StepResult},
            parking::ParkReason,
            plan::{Turn, WhenBusy},
            turn::{
                conversation::{self, TurnStep},
                evidence,
            },
        },
    },
    process::HaltSignal,
    store::{Journal, Stop},
    tools::McpServers,
};

/// The shared resources and signals that a run uses, apart from its journal.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub config: &'a Config,
    pub halt: &'a HaltSignal,
    pub bus: &'a Bus,
    pub servers: &'a McpServers,
}

impl RunContext<'_> {
    /// Awaits `work`, or drops it and returns `Stop::Halted` if the run is halted first.
    async fn unless_halted<T>(self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.halt.interrupt(work).await.map_err(Stop::Halted)
    }

    /// Awaits `work`, which a restart cannot carry over. A restart waits for it, and halts the run if it waits in vain.
    pub async fn in_flight<T>(self, work: impl Future<Output = T>) -> T {
        let _in_flight = self.bus.begin_in_flight();
        let out_of_time = async {
            self.halt.wait_for_suspension_request().await;
            self.halt.raise(HaltReason::Shutdown);
            pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = out_of_time => never,
        }
    }
}

/// Runs or resumes a turn until it ends, has to wait, or is halted.
pub async fn run_turn(journal: &mut Journal, turn: &Turn, run_context: RunContext<'_>) -> Result<RunEnd, Stop> {
    // The context is prepared only when there is a step to take. A saved answer needs no model or workspace.
    let mut cached_context: Option<TurnContext> = None;
    // A turn that has called `restart` holds this, so that the restart waits for the rest of the turn.
    let mut restart_guard = None;
    loop {
        take_pending_input(journal, turn).await?;
        if let Some(reminder) = evidence::due_reminder(&journal.run) {
            journal.add_system_note(&reminder).await?;
        } else if !turn.is_acp
            && conversation::needs_empty_reply_note(journal.run.payload_steps())
            && answer::is_expected(&journal.run, turn)
        {
            journal.add_system_note(conversation::EMPTY_REPLY_NOTE).await?;
        }
        let call = match conversation::next(journal.run.payload_steps()) {
            TurnStep::Answered(text) => {
                return answer::checked(journal, answer::from_text(journal, turn, text).await?).await;
            }
            TurnStep::Responded { notify, text } => {
                return answer::checked(journal, answer::from_response(journal, turn, notify, text).await?).await;
            }
            TurnStep::Failed(reason, error) => return Ok(RunEnd::failed(reason, error)),
            TurnStep::CallTool(call) => Some(call.clone()),
            TurnStep::AskModel => None,
        };
        if let Some(why) = run_context.halt.raised() {
            return Err(Stop::Halted(why));
        }
        let phase = run_context.bus.phase();
        if phase.parks(&journal.run.plan, restart_guard.is_some())
            || turn.is_acp && phase.parks_before(EffectClass::External)
        {
            return Err(Stop::Parked(ParkReason::Restart));
        }
        let Some(context) = &mut cached_context else {
            if Box::pin(run_context.in_flight(run_context.transcribe_next(journal))).await? {
                continue;
            }
            let preparing = run_context.unless_halted(TurnContext::prepare(journal, turn, run_context));
            let context = cached_context.insert(run_context.in_flight(preparing).await??);
            must_call::check_tools(&journal.run, &context.toolbox)?;
            // Preparing may have taken a while, so the next step is decided afresh.
            continue;
        };
        if call.is_some() || turn.is_acp {
            context.update_exposure(journal);
        }
        let tool = call.as_ref().and_then(|call| call.name.parse().ok());
        if tool == Some(Tool::Write) {
            context.update_sightings(journal);
        }
        let guard_for_call = (tool == Some(Tool::Restart)).then(|| run_context.bus.begin_in_flight());
        let step = async {
            match call {
                Some(call) => {
                    let progress = PendingProgress::of(journal);
                    progress.during(context.toolbox.call(journal, call, run_context.halt)).await
                }
                None if turn.is_acp => Box::pin(context.ask_outside_agent(journal)).await,
                None => {
                    last_report::add_after_outside_text(journal, turn, run_context.config).await?;
                    context.ask_model(journal).await
                }
            }
        };
        // A restart need not wait for an `exec`, because it carries the command over.
        if tool == Some(Tool::Exec) {
            step.await?
        } else {
            run_context.in_flight(step).await?
        }
        let has_succeeded =
            matches!(journal.run.steps.last().map(|step| &step.result), Some(Some(StepResult::Output(_))));
        restart_guard = restart_guard.or(guard_for_call.filter(|_| has_succeeded));
        // The context is rebuilt so that the goal tools find the new goal. The tools in the request do not change.
        if tool == Some(Tool::SetGoal) {
            cached_context = None;
        }
    }
}

/// Adds new chat messages and task results to the turn, but never between a tool call and its result. Parks a turn that
/// has answered while its tasks are still open.
async fn take_pending_input(journal: &mut Journal, turn: &Turn) -> Result<(), Stop> {
    let steps = journal.run.payload_steps();
    // Only an internal tool can start a task, so most turns can skip the query.
    let may_have_tasks = turn.waits_for_tasks()
        && steps.iter().any(|step| matches!(step.action, StepAction::Tool(_)) && step.effect == EffectClass::Internal);
    let steers = turn.is_chat() && turn.when_busy == WhenBusy::Steer && conversation::turn_prompt(steps).is_some();
    match conversation::next(steps) {
        TurnStep::Answered(_) | TurnStep::Responded { .. } if may_have_tasks && journal.has_open_tasks().await? => {
            return Err(Stop::Parked(ParkReason::Children));
        }
        TurnStep::CallTool(_) | TurnStep::Failed(..) => return Ok(()),
        TurnStep::AskModel if !turn.is_acp => {
            if conversation::needs_restart_note(&journal.run) {
                journal.add_system_note(conversation::RESTART_NOTE).await?;
            }
            if steers {
                journal.take_follow_up_messages().await?;
            }
        }
        _ => {}
    }
    if may_have_tasks {
        journal.take_task_results().await?;
    }
    Ok(())
}
