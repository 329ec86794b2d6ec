//! Carries out one tool call as one journalled step. A tool's error is a result, and goes back to the model.

mod exec;
mod fetch;
mod files;
mod goals;
mod internal;
mod mcp;
mod mcp_content;
mod offers;
mod permit;
mod remote;
mod respond;
mod schedule;
mod workspace;

pub use exec::Confined;
pub use mcp::Servers;
pub use offers::offers;
pub use remote::{Remote, check_names};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
pub use workspace::Workspace;

use self::permit::{Found, Permit};
use crate::{
    bus::{Bus, Progress},
    config::{Agent, Config},
    domain::{
        effect::Effect,
        id::GoalId,
        journal::{Action, Halt, StepResult, ToolCall},
        parking::Wait,
        plan::Turn,
        text::{start_of, suggest_key},
        tool::{EffectClass, Tool},
    },
    probe,
    process::HaltSignal,
    store::{Journal, Stop, StoreError},
};

/// One result must not crowd everything else out of the model's window.
const LONGEST_RESULT_BYTES: usize = 32 * 1024;

const ARGUMENTS_SHOWN_CHARS: usize = 200;

pub struct Toolbox<'a> {
    pub config: &'a Config,
    pub bus: &'a Bus,
    pub drain: &'a CancellationToken,
    pub agent: &'a Agent,
    pub turn: &'a Turn,
    pub workspace: Workspace,
    pub remote: Remote,
    /// The revision of the scratch that the model last saw.
    pub scratch_revision: Option<i64>,
    /// The one that a segment works for, or that is open in a chat's session.
    pub goal: Option<GoalId>,
}

enum Done {
    /// The call's result, and the rows that are committed with it.
    Finished(StepResult, Vec<Effect>),
    /// What the call did is not known, so its step stays as it is.
    Unfinished(Stop),
}

type Outcome = Result<Done, String>;

impl Done {
    fn with(text: impl Into<String>, effect: impl Into<Option<Effect>>) -> Outcome {
        Ok(Self::Finished(StepResult::Output(text.into()), Vec::from_iter(effect.into())))
    }

    fn halted(why: Halt) -> Outcome {
        match why {
            Halt::Shutdown => Ok(Self::Unfinished(Stop::Halted(why))),
            _ => {
                let error = format!("it was stopped before its end ({why}), and may have taken effect");
                Ok(Self::Finished(StepResult::Cut { error, deeds: Vec::new() }, Vec::new()))
            }
        }
    }
}

impl Toolbox<'_> {
    pub async fn call(&mut self, journal: &mut Journal, call: ToolCall, halt: &HaltSignal) -> Result<(), Stop> {
        let (found, effect) = match self.permit(journal, &call).await? {
            Permit::Ask(question) => return Err(Stop::Parked(Wait::Approval(question))),
            Permit::Go(found, effect) => (Ok(found), effect),
            // Refusing a call touches nothing but the journal.
            Permit::Refuse(why) => (Err(why), EffectClass::Internal),
        };
        journal.begin_step(Action::Tool(call.clone()), effect).await?;
        let arguments = start_of(&call.arguments.to_string(), ARGUMENTS_SHOWN_CHARS);
        self.bus.show(Progress::Tool { run: journal.run.id.clone(), name: call.name.clone(), arguments });
        let (result, effects) = match async { self.carry_out(journal, found?, &call, halt).await }.await {
            Ok(Done::Finished(result, effects)) => (result, effects),
            Ok(Done::Unfinished(stop)) => return Err(stop),
            Err(error) => (StepResult::Error(error), Vec::new()),
        };
        probe::crash_point("after", "tool");
        let refusal = match journal.finish_step(result, effects).await {
            Err(StoreError::Refused(_)) if call.name == Tool::HeartbeatRespond.word() => {
                self.read_scratch_again(journal).await?
            }
            Err(StoreError::Refused(problem)) => problem.message,
            finished => return Ok(finished?),
        };
        Ok(journal.finish_step(StepResult::Error(refusal), Vec::new()).await?)
    }

    /// For a call that an outside agent makes during its own step. Its tools are internal, so the call is one commit.
    pub async fn call_for_an_outside_agent(
        &self,
        journal: &mut Journal,
        call: ToolCall,
        refusal: Option<String>,
        halt: &HaltSignal,
    ) -> Result<StepResult, Stop> {
        let call = journal.redactor.data(call);
        let tool = refusal.map_or_else(|| self.built_in(&call.name).ok_or_else(|| self.no_such_tool(&call.name)), Err);
        let (mut result, effects) =
            match async { self.carry_out(journal, Found::BuiltIn(tool?), &call, halt).await }.await {
                Ok(Done::Finished(result, effects)) => (result, effects),
                Ok(Done::Unfinished(stop)) => return Err(stop),
                Err(error) => (StepResult::Error(error), Vec::new()),
            };
        match journal.record_inner_call(call.clone(), result.clone(), effects).await {
            Err(StoreError::Refused(problem)) => {
                result = StepResult::Error(problem.message);
                journal.record_inner_call(call, result.clone(), Vec::new()).await?;
            }
            recorded => recorded?,
        }
        Ok(journal.redactor.data(result))
    }

    async fn carry_out(&self, journal: &Journal, found: Found, call: &ToolCall, halt: &HaltSignal) -> Outcome {
        let tool = match found {
            Found::BuiltIn(tool) => tool,
            Found::Remote(tool) => return tool.call(call, halt).await,
        };
        match tool {
            Tool::Read => self.on_files(call, files::read).await,
            Tool::Write => self.on_files(call, files::write).await,
            Tool::Edit => self.on_files(call, files::edit).await,
            Tool::Fetch => tokio::select! {
                biased;
                why = halt.wait() => Done::halted(why),
                page = fetch::fetch(arguments(call)?, &self.agent.fetchable) => Done::with(page?, None),
            },
            Tool::Exec => self.exec(journal, arguments(call)?, halt).await,
            Tool::Message => self.message(&journal.run, arguments(call)?),
            Tool::Spawn => self.spawn(&journal.run, meant_arguments(call)?),
            Tool::Restart => self.restart(&journal.run, meant_arguments(call)?).await,
            Tool::Schedule => self.schedule(journal, meant_arguments(call)?).await,
            Tool::SetGoal => self.set_goal(&journal.run, arguments(call)?),
            Tool::AddGoalCriterion => self.add_goal_criterion(arguments(call)?),
            Tool::CompleteGoal => Ok(goals::complete(call)),
            Tool::GetGoalStatus => self.goal_status(journal).await,
            Tool::Wait => self.wait(journal, meant_arguments(call)?).await,
            Tool::HeartbeatRespond => self.respond(arguments(call)?),
        }
    }

    async fn on_files<A: DeserializeOwned + Send + 'static>(
        &self,
        call: &ToolCall,
        tool: fn(&Workspace, A) -> Result<String, String>,
    ) -> Outcome {
        let (workspace, arguments) = (self.workspace.clone(), arguments(call)?);
        let result = tokio::task::spawn_blocking(move || tool(&workspace, arguments)).await;
        Done::with(result.map_err(|error| error.to_string())??, None)
    }
}

fn arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    if !call.arguments.is_object() {
        return Err("the arguments are not a JSON object; call the tool again with valid JSON".to_owned());
    }
    serde_path_to_error::deserialize(&call.arguments)
        .map_err(|error| format!("bad arguments: {}", suggest_key(&error.to_string())))
}

/// Without those that a model filled in only because they were there: with 0, "" and the like.
fn meant_arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    let is_filler = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => matches!(text.trim(), "" | "0" | "0s" | "null"),
        Value::Array(items) => items.iter().all(|item| item == ""),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(true) => false,
    };
    let mut call = call.clone();
    call.arguments.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_filler(value)));
    arguments(&call)
}

fn cut(mut text: String) -> String {
    let length = text.len();
    if length > LONGEST_RESULT_BYTES {
        text.truncate(text.floor_char_boundary(LONGEST_RESULT_BYTES));
        text += &format!("\n[cut: the whole has {length} bytes]");
    }
    text
}
