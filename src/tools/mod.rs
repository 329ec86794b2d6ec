//! Executes each tool call as one journalled step. A tool's error is an ordinary result, which the model gets to see.

mod append;
mod arguments;
mod ask;
mod drafts;
mod exec;
mod fetch;
mod files;
mod goals;
mod held_back;
mod internal;
mod job_control;
mod mcp;
mod offers;
mod permit;
mod recall;
mod recording;
mod remote;
mod respond;
mod sandboxed;
mod schedule;
mod skills;
mod steering_baseline;
mod steering_guard;
mod web_search;
mod workspace;

use serde::de::DeserializeOwned;

pub use self::{
    append::{append_note, has_lines, read_tail},
    exec::record_exec,
    fetch::{OpenDocuments, reader::run_if_child as run_if_document_reader},
    mcp::{Login, McpServers},
    offers::offers,
    recall::{
        Memory,
        editing::{ListedNote, Note, NoteEdit},
        prune_recall_index,
    },
    recording::record_output,
    remote::{RemoteTools, check_names},
    sandboxed::{SandboxedCommand, clean_up_after},
    skills::SkillTree,
    steering_guard::{SteeringGuard, undo_interrupted_work, undo_interrupted_work_for_agent},
    web_search::check_service as check_search_service,
    workspace::Workspace,
};
use self::{
    arguments::{arguments, arguments_without_placeholders},
    files::{Files, Seen},
    permit::{Permit, ResolvedTool},
};
use crate::{
    bus::{Bus, Progress},
    config::{Agent, Config},
    domain::{
        agent::tool::{EffectClass, Tool},
        base::{id::GoalId, text::start_of},
        effect::Effect,
        run::{
            journal::{HaltReason, StepAction, StepResult, ToolCall},
            parking::ParkReason,
            plan::Turn,
            turn::{exposure::Exposure, seen_files::Sighting},
        },
    },
    probe,
    process::HaltSignal,
    store::{Journal, Stop, StoreError},
};

/// Limits a tool's result, so that one result cannot crowd everything else out of the model's context window.
const MAX_RESULT_BYTES: usize = 32 * 1024;

const ARGUMENTS_SHOWN_CHARS: usize = 200;

/// Everything that is needed to check and execute the tool calls of one turn.
pub struct Toolbox<'a> {
    pub config: &'a Config,
    pub bus: &'a Bus,
    pub agent: &'a Agent,
    pub turn: &'a Turn,
    pub workspace: Workspace,
    pub remote: RemoteTools,
    /// The revision of the scratch that the model last saw.
    pub scratch_revision: Option<i64>,
    /// The goal that a segment works on, or the goal that is open in a chat's session.
    pub goal: Option<GoalId>,
    /// The turn's exposure to outside text at the time when the model wrote its latest calls.
    pub exposure: Exposure,
    /// What the model had seen of the workspace's files when it wrote its latest call of `write`.
    pub sightings: Vec<Sighting>,
    /// Whether a person has approved the call that is being executed.
    pub is_approved: bool,
    pub documents: OpenDocuments,
}

enum CallEnd {
    /// The call's result, and the rows that are committed with it.
    Finished(StepResult, Vec<Effect>),
    /// The call's outcome is unknown, so its step is left unfinished.
    Unfinished(Stop),
}

/// How a tool call ended. An `Err` holds a message that is returned to the model as the call's result.
type Outcome = Result<CallEnd, String>;

impl CallEnd {
    fn with(text: impl Into<String>, effect: impl Into<Option<Effect>>) -> Outcome {
        Ok(Self::Finished(StepResult::Output(text.into()), Vec::from_iter(effect.into())))
    }

    fn halted(why: HaltReason) -> Outcome {
        match why {
            HaltReason::Shutdown => Ok(Self::Unfinished(Stop::Halted(why))),
            _ => {
                let error = format!("it was stopped before its end ({why}), and may have taken effect");
                Ok(Self::Finished(StepResult::Cut { error, tool_records: Vec::new() }, Vec::new()))
            }
        }
    }
}

impl Toolbox<'_> {
    /// Checks that `call` is permitted, executes it, and journals its result. Parks the run if it needs approval.
    pub async fn call(&mut self, journal: &mut Journal, call: ToolCall, halt: &HaltSignal) -> Result<(), Stop> {
        let permit = self.permit(journal, &call).await?;
        self.is_approved = matches!(permit, Permit::Approved(..));
        let (tool, effect) = match permit {
            Permit::Ask(question) => {
                return Err(Stop::Parked(ParkReason::Approval(Box::new(question), self.turn.approval_timeout())));
            }
            Permit::Allow(tool, effect) | Permit::Approved(tool, effect) => (Ok(tool), effect),
            // Refusing a call touches nothing but the journal.
            Permit::Refuse(why) => (Err(why), EffectClass::Internal),
        };
        // A call that is held back touches nothing but the journal either, so it is safe to repeat after a crash.
        let is_held_back = journal.run.is_dry() && effect != EffectClass::Read;
        let step_effect = if is_held_back { EffectClass::Internal } else { effect };
        if self.bus.phase().parks_before(step_effect) {
            return Err(Stop::Parked(ParkReason::Restart));
        }
        journal.begin_step(StepAction::Tool(call.clone()), step_effect).await?;
        let arguments =
            start_of(&journal.redactor.redact_data(call.arguments.clone()).to_string(), ARGUMENTS_SHOWN_CHARS);
        let name = journal.redactor.redact_text(&call.name);
        self.bus.publish_progress(Progress::Tool { run: journal.run.id.clone(), name, arguments });
        let (result, effects) = step_result(match tool {
            Ok(tool) if is_held_back => Box::pin(self.hold_back(journal, tool, &call, halt)).await,
            Ok(tool) => self.dispatch(journal, tool, &call, halt).await,
            Err(refusal) => Err(refusal),
        })?;
        probe::crash_point("after", "tool");
        let refusal = match journal.finish_step(result, effects).await {
            Err(StoreError::Refused(_)) if call.name == Tool::HeartbeatRespond.as_str() => {
                self.reload_scratch(journal).await?
            }
            Err(StoreError::Refused(problem)) => problem.message,
            finished => return Ok(finished?),
        };
        Ok(journal.finish_step(StepResult::Error(refusal), Vec::new()).await?)
    }

    /// Executes a call that an outside agent makes during its own step. Such an agent gets no tool with an external
    /// effect, so the call takes a single commit.
    pub async fn call_for_outside_agent(
        &self,
        journal: &mut Journal,
        call: ToolCall,
        refusal: Option<String>,
        halt: &HaltSignal,
    ) -> Result<StepResult, Stop> {
        let call = journal.redactor.redact_data(call);
        let tool = refusal.map_or_else(|| self.built_in(&call.name).ok_or_else(|| self.no_such_tool(&call.name)), Err);
        let tool = tool.and_then(|tool| arguments::check_names(tool, &call).map(|()| tool));
        let outcome = async { self.dispatch(journal, ResolvedTool::BuiltIn(tool?), &call, halt).await }.await;
        let (mut result, effects) = step_result(outcome)?;
        match journal.record_inner_call(call.clone(), result.clone(), effects).await {
            Err(StoreError::Refused(problem)) => {
                result = StepResult::Error(problem.message);
                journal.record_inner_call(call, result.clone(), Vec::new()).await?;
            }
            recorded => recorded?,
        }
        Ok(journal.redactor.redact_data(result))
    }

    async fn dispatch(&self, journal: &Journal, resolved: ResolvedTool, call: &ToolCall, halt: &HaltSignal) -> Outcome {
        let tool = match resolved {
            ResolvedTool::BuiltIn(tool) => tool,
            ResolvedTool::Remote(tool) => return tool.call(&journal.run.id, call, halt).await,
        };
        match tool {
            Tool::Read => {
                halt.interrupt(self.run_file_tool(journal, call, Files::read)).await.unwrap_or_else(CallEnd::halted)
            }
            Tool::Write => self.run_file_tool(journal, call, Files::write).await,
            Tool::Edit => self.run_file_tool(journal, call, Files::edit).await,
            Tool::Fetch => match halt.interrupt(Box::pin(self.fetch(arguments(call)?, &journal.redactor))).await {
                Ok(page) => CallEnd::with(page?, None),
                Err(why) => CallEnd::halted(why),
            },
            Tool::WebSearch => {
                match halt.interrupt(Box::pin(web_search::search(self.config, arguments(call)?))).await {
                    Ok(hits) => CallEnd::with(hits?, None),
                    Err(why) => CallEnd::halted(why),
                }
            }
            Tool::Recall => {
                let search = Box::pin(self.recall(journal, arguments_without_placeholders(call)?));
                halt.interrupt(search).await.unwrap_or_else(CallEnd::halted)
            }
            Tool::Exec => self.exec(journal, arguments(call)?, halt).await,
            Tool::Message => self.message(journal, arguments(call)?).await,
            Tool::Ask => self.answer_to_question(journal).await,
            Tool::Scratch => self.scratch(journal, arguments(call)?).await,
            Tool::Spawn => self.spawn(&journal.run, arguments_without_placeholders(call)?),
            Tool::Restart => self.restart(&journal.run, arguments_without_placeholders(call)?).await,
            Tool::Schedule => self.schedule(journal, call).await,
            Tool::SetGoal => self.set_goal(&journal.run, arguments(call)?),
            Tool::AddGoalCriterion => self.add_goal_criterion(arguments(call)?),
            Tool::CompleteGoal => Ok(goals::complete(call)),
            Tool::GetGoalStatus => self.goal_status(journal).await,
            Tool::Wait => self.wait(journal, arguments_without_placeholders(call)?).await,
            Tool::HeartbeatRespond => self.respond(journal, arguments(call)?).await,
        }
    }

    /// Returns whether the turn may change the steering files, which go into later turns' prompts. A guest turn never
    /// may. After reading outside text, only a chat turn may, because a person is watching it.
    pub fn may_steer(&self) -> bool {
        !self.turn.is_guest && (self.turn.is_chat() || !self.exposure.is_exposed())
    }

    /// Runs one of the file tools off the event loop.
    async fn run_file_tool<A: DeserializeOwned + Send + 'static>(
        &self,
        journal: &Journal,
        call: &ToolCall,
        tool: fn(&Files, A) -> Result<String, String>,
    ) -> Outcome {
        let files = Files {
            redactor: journal.redactor.clone(),
            may_steer: self.may_steer(),
            is_attended: self.turn.is_chat(),
            exposure: self.exposure.clone(),
            workspace: self.workspace.clone(),
            drafts: None,
            seen: (call.name == Tool::Write.as_str())
                .then(|| Seen::new(self.sightings.clone(), journal.run.payload_steps())),
        };
        let arguments = arguments(call)?;
        let held_writes = journal.run.is_dry().then(|| held_back::writes_in(&journal.run.steps));
        let work = move |_: &Workspace| match held_writes {
            Some(writes) => tool(&held_back::with_drafts(files, &writes), arguments),
            None => tool(&files, arguments),
        };
        match self.workspace.run(work).await {
            Ok(result) => CallEnd::with(result?, None),
            Err(error) if call.name == Tool::Read.as_str() => Err(error),
            Err(error) => {
                let error = format!("the file may still be written: {error}");
                Ok(CallEnd::Finished(StepResult::Cut { error, tool_records: Vec::new() }, Vec::new()))
            }
        }
    }
}

/// Returns the result and the effects to journal for a call, or the reason why its step is left unfinished.
fn step_result(outcome: Outcome) -> Result<(StepResult, Vec<Effect>), Stop> {
    match outcome {
        Ok(CallEnd::Finished(result, effects)) => Ok((result, effects)),
        Ok(CallEnd::Unfinished(stop)) => Err(stop),
        Err(error) => Ok((StepResult::Error(error), Vec::new())),
    }
}

/// Truncates a result to the size limit, and appends a note that gives its full length.
fn truncate_result(mut text: String) -> String {
    let length = text.len();
    if length > MAX_RESULT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
        text += &format!("\n[cut: the whole has {length} bytes]");
    }
    text
}
