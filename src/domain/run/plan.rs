//! A plan says what a run will do, with which settings, and where its result goes. It is fixed at admission and stored
//! with the run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    command::Command,
    dry_run::DryRun,
    gate::Gate,
    turn::{files::ChatFile, request::Reasoning},
};
use crate::{
    calendar::TimeDelta,
    domain::{
        agent::{
            addresses::Sites,
            approval::{ATTENDED_TIMEOUT, DEFAULT_UNATTENDED_TIMEOUT},
            quiet::{QuietMode, QuietPolicy},
            tool::{Tool, ToolSet},
        },
        base::{id::GoalId, problem::Problem, session_key::SessionKey, string_enum},
        budget::{limits::Limit, lineage::Lineage},
        message::{notice::Audience, route::Route},
    },
};

/// The timeout of a command that an agent runs with `exec`.
pub const EXEC_TIMEOUT: TimeDelta = TimeDelta::minutes(30);
/// The default timeout of a job's command.
pub const COMMAND_TIMEOUT: TimeDelta = TimeDelta::hours(24);
/// The default timeout of an agent turn.
pub const TURN_TIMEOUT: TimeDelta = TimeDelta::minutes(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Plan {
    pub work: Work,
    pub route: Option<Route>,
    /// Who is notified of a failure.
    pub alert: Option<Audience>,
    pub timeout: TimeDelta,
    /// How long the run may work, in all its attempts together, before it is reported as slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warn_after: Option<TimeDelta>,
    pub gate: Option<Gate>,
    /// A scheduled run that cannot start within this long is skipped.
    pub max_late: Option<TimeDelta>,
    /// The number of consecutive failures that disables the job. With 0, the job is never disabled.
    pub disable_after: u32,
    /// The minimum time that those failures must span before the job is disabled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disable_span: Option<TimeDelta>,
    /// For a task that a persistent session started, the plan of the turn that brings the result back to that session.
    pub reports_to: Option<Box<Plan>>,
    /// The goal that the run works for. The goal pays for the run and is responsible for its outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<GoalId>,
    /// The only gateway that may execute the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// The name of the lock that the run holds while it works. Runs with the same lock never run together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,
    /// Whether this is the background command of a turn that must not change the files that steer its agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guards_steering: bool,
    /// The names of the variables that a person gave to this run. Their values are in its commands.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_by_hand: Vec<String>,
    /// The files that came with a chat turn's message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<ChatFile>,
    /// The files to send with the result. Those of a turn are relative to its workspace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attach: Vec<PathBuf>,
    /// The tools of which the turn must make a successful call, as names or patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub must_call: Vec<String>,
    /// Whether the turn is shown its job's last report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_last_report: bool,
    /// The conversation in which an agent created the run's job. It shows what the run sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_in: Option<SessionKey>,
    /// This is set if the run holds back everything that it would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<Box<DryRun>>,
}

impl Plan {
    pub fn new(work: Work, route: Option<Route>, timeout: TimeDelta) -> Self {
        Self {
            work,
            route,
            alert: Some(Audience::Owner),
            timeout,
            warn_after: None,
            gate: None,
            max_late: None,
            disable_after: 0,
            disable_span: None,
            reports_to: None,
            goal: None,
            gateway: None,
            lock: None,
            guards_steering: false,
            env_by_hand: Vec::new(),
            files: Vec::new(),
            attach: Vec::new(),
            must_call: Vec::new(),
            shows_last_report: false,
            asked_in: None,
            dry_run: None,
        }
    }

    pub fn for_turn(turn: Turn, route: Option<Route>) -> Self {
        Self::new(Work::Turn(turn), route, TURN_TIMEOUT)
    }

    pub fn turn(&self) -> Option<&Turn> {
        if let Work::Turn(turn) = &self.work { Some(turn) } else { None }
    }

    /// Returns the plan's own turn or, for an event, the turn that will handle it.
    pub fn eventual_turn(&self) -> Option<&Turn> {
        if let Work::Event { wake, .. } = &self.work { wake.turn() } else { self.turn() }
    }

    /// Returns the agent on whose behalf the run may call a model.
    pub fn agent(&self) -> Option<&str> {
        match &self.work {
            Work::Turn(Turn { agent, .. }) | Work::Evaluation(Evaluation { agent, .. }) => Some(agent),
            _ => None,
        }
    }

    /// Returns the session whose lane the run takes. A dry run only reads its session, so it keeps no turn waiting.
    pub fn lane(&self) -> Option<&SessionKey> {
        self.turn().filter(|_| self.dry_run.is_none())?.session.as_ref()
    }

    /// Returns the agent whose workspace the run uses.
    pub fn workspace_agent(&self) -> Option<&str> {
        match &self.work {
            Work::Command(command) => command.agent.as_deref(),
            Work::Memo(memo) => Some(&memo.agent),
            _ => self.agent(),
        }
    }

    /// Fails if the plan's turn has no model, so that a person who is waiting learns immediately that it cannot run.
    pub fn require_model(self) -> Result<Self, Problem> {
        match self.turn() {
            Some(turn) if turn.lacks_model() => Err(Problem::invalid(turn.no_model_message())),
            _ => Ok(self),
        }
    }

    pub fn pool(&self) -> Pool {
        match &self.work {
            Work::Command(_) => Pool::Commands,
            Work::Say(_) | Work::Event { .. } if self.gate.is_some() => Pool::Commands,
            Work::Turn(Turn { ask: TurnRequest::Chat(_), .. }) | Work::Say(_) | Work::Event { .. } | Work::Memo(_) => {
                Pool::None
            }
            Work::Turn(_) | Work::Evaluation(_) => Pool::Turns,
        }
    }

    /// Returns the key of the events that this turn may handle: those with the same session, route, rights and budget.
    pub fn event_key(&self) -> Option<String> {
        let turn = self
            .turn()
            .filter(|turn| turn.remembers && matches!(turn.ask, TurnRequest::Checklist { .. } | TurnRequest::Events))?;
        let route = self.route.as_ref().map_or_else(String::new, Route::to_string);
        let payer = turn.budget.and(turn.lineage.as_ref()).map(|lineage| lineage.root.to_string()).unwrap_or_default();
        let guest = if turn.is_guest { " guest" } else { "" };
        Some(format!("{} {route} [{}] {payer}{guest}", turn.session.as_ref()?, turn.tools))
    }
}

/// The payload of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a run has one plan, so a box would save next to nothing")]
pub enum Work {
    Command(Command),
    Turn(Turn),
    Say(String),
    Event {
        text: String,
        /// Whether the event waits for the next heartbeat.
        deferred: bool,
        /// The plan of the turn that will handle the event.
        wake: Box<Plan>,
    },
    Evaluation(Evaluation),
    Memo(Memo),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Evaluation {
    pub agent: String,
    pub workspace: Option<PathBuf>,
    pub checks: Vec<String>,
    /// The evaluator's model. If there is none, the checks alone decide.
    pub model: Option<String>,
}

/// A line for an agent's `MEMORY.md`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Memo {
    pub agent: String,
    pub text: String,
}

/// The settings and permissions of one agent turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Turn {
    pub agent: String,
    pub model: Option<String>,
    /// Overrides the reasoning level of `model`. A fallback model keeps its own level, as it may not support reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Reasoning>,
    /// The session whose lane the turn waits for. An isolated job has none.
    pub session: Option<SessionKey>,
    /// Whether the turn reads and extends that session's transcript.
    pub remembers: bool,
    /// For a detached turn, the session whose latest turns it reads and which is told its result.
    pub beside: Option<SessionKey>,
    /// A goal's folder, which is used instead of the agent's own workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    pub ask: TurnRequest,
    pub tools: ToolSet,
    /// The tools whose calls need a person's approval.
    pub approve: ToolSet,
    /// Whether an unattended turn asks for an approval, instead of being refused the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asks_for_approval: bool,
    /// How long an unattended turn waits for an approval or an answer, if its job or its agent sets that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_timeout: Option<TimeDelta>,
    /// Whether a goal's turn goes on after a crash has cut one of its calls, and is told so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inspects_cut_calls: bool,
    /// Whether the gateway's owner started the turn, in a chat that nobody else reads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_owners_chat: bool,
    /// Whether the turn works for someone other than the agent's owner. A guest must not write anything that steers
    /// later turns.
    pub is_guest: bool,
    /// The chat that the turn works for, if other people read it. The turn then recalls only that chat's history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub works_for_chat: Option<Route>,
    /// The same chat, if the agent also serves the owner. The turn then works in that chat's folder and gets none of
    /// the owner's memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_chat: Option<Route>,
    /// This is set if a model wrote the prompt while it had outside text in its context. Of the sites that the prompt
    /// names, only these may be fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_down: Option<Box<Sites>>,
    /// Whether an outside program takes the turn instead of a model.
    pub is_acp: bool,
    pub when_busy: WhenBusy,
    pub light_context: bool,
    pub quiet: QuietPolicy,
    pub budget: Option<Limit>,
    /// Where the turn descends from. It is `None` if no other turn caused this one.
    pub lineage: Option<Box<Lineage>>,
}

impl Turn {
    /// Returns the person's message if this is a chat turn.
    pub fn chat_message(&self) -> Option<&str> {
        if let TurnRequest::Chat(text) = &self.ask { Some(text) } else { None }
    }

    pub fn is_chat(&self) -> bool {
        matches!(self.ask, TurnRequest::Chat(_))
    }

    pub fn is_checklist(&self) -> bool {
        matches!(self.ask, TurnRequest::Checklist { .. })
    }

    /// Returns whether the turn is a segment of a goal, that is, one of the turns that work towards it.
    pub fn is_goal_turn(&self) -> bool {
        matches!(self.ask, TurnRequest::Goal)
    }

    /// Returns whether there is a person who can be asked to approve a tool call.
    pub fn can_ask_approval(&self) -> bool {
        self.is_attended() || self.asks_for_approval
    }

    /// Returns whether a person has started the turn, or the goal that it works on.
    pub fn is_attended(&self) -> bool {
        self.is_chat() || self.is_goal_turn()
    }

    /// Returns how long the turn waits for an approval, or for the answer to a question.
    pub fn approval_timeout(&self) -> TimeDelta {
        if self.is_attended() { ATTENDED_TIMEOUT } else { self.answer_timeout.unwrap_or(DEFAULT_UNATTENDED_TIMEOUT) }
    }

    pub fn can_send_files(&self) -> bool {
        self.tools.has(Tool::Read.as_str()) && !self.approve.has(Tool::Read.as_str())
    }

    /// Returns whether the agent may list, explain, pause and run every job, and not only its own.
    pub fn manages_jobs(&self) -> bool {
        self.is_owners_chat && self.is_chat()
    }

    /// Returns whether the turn waits for its tasks before it ends. An isolated turn has no later turn to receive their
    /// results, and a goal's turn is evaluated together with its tasks.
    pub fn waits_for_tasks(&self) -> bool {
        !self.remembers || self.is_goal_turn()
    }

    /// Returns the session whose transcript the turn reads and extends.
    pub fn persistent_session(&self) -> Option<&SessionKey> {
        self.session.as_ref().filter(|_| self.remembers)
    }

    /// Returns the session that the turn runs in or, for a detached turn, reports to.
    pub fn conversation(&self) -> Option<&SessionKey> {
        self.persistent_session().or(self.beside.as_ref())
    }

    /// Returns an unattended follow-up turn with the same agent and session.
    pub fn follow_up(&self, ask: TurnRequest) -> Self {
        Self { ask, tools: self.tools.unattended(None), ..self.clone() }
    }

    /// Returns this turn with the restrictions of `other`, which is the turn that caused it or that it replaces.
    pub fn with_restrictions_of(self, other: &Self) -> Self {
        let Self { is_guest, works_for_chat, shared_chat, handed_down, .. } = other.clone();
        Self { is_guest, works_for_chat, shared_chat, handed_down, ..self }
    }

    /// Removes the `restart` tool, so that the turn after a restart cannot trigger another one.
    pub fn without_restart(self) -> Self {
        Self { tools: self.tools.clone().without(Tool::Restart), ..self }
    }

    /// Returns the built-in tools that are offered to the model, or to the outside agent.
    pub fn offered_tools(&self, has_goal: bool) -> Vec<Tool> {
        if self.is_acp {
            return Tool::PROVIDED_TO_OUTSIDE_AGENTS.into_iter().filter(|tool| self.tools.has(tool.as_str())).collect();
        }
        let responds = self.is_checklist() || self.quiet.mode == QuietMode::Structured;
        let granted = self.tools.built_in().filter(|&tool| match tool {
            Tool::SetGoal => self.remembers,
            // A chat asks by answering, and a goal by `wait`.
            Tool::Ask => !self.is_attended(),
            _ => true,
        });
        let edits_scratch = self.manages_jobs() && self.tools.has(Tool::Schedule.as_str());
        let for_its_goal = Tool::GOAL_TOOLS.into_iter().filter(|_| has_goal);
        granted
            .chain(for_its_goal)
            .chain(responds.then_some(Tool::HeartbeatRespond))
            .chain(edits_scratch.then_some(Tool::Scratch))
            .collect()
    }

    pub fn lacks_model(&self) -> bool {
        self.model.is_none() && !self.is_acp
    }

    pub fn no_model_message(&self) -> String {
        let agent = &self.agent;
        format!(
            "agent {agent:?} has no model: set model = \"NAME\" under [agents.{agent}], for one of your [models.NAME] tables"
        )
    }
}

string_enum! {
    /// What a new message does while a turn for the same sender is still running.
    #[derive(Default)]
    pub enum WhenBusy {
        #[default]
        Steer = "steer",
        Followup = "followup",
        Interrupt = "interrupt",
    }
}

/// What a turn is asked to do, which determines its prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TurnRequest {
    Chat(String),
    Prompt(String),
    PromptFile(PathBuf),
    /// The task that an agent gives to its subagent.
    Task(String),
    /// The heartbeat's prompt and scratch.
    Checklist {
        prompt: Option<String>,
    },
    /// The turn handles only the pending events.
    Events,
    /// The turn takes the next step towards the plan's goal, using the goal's state when the turn begins.
    Goal,
}

string_enum! {
    /// The limit on concurrent runs that a run counts towards.
    pub enum Pool {
        Turns = "turns",
        Commands = "commands",
        None = "none",
    }
}
