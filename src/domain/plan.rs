//! What a run will do, with what, and where its result goes. A plan is fixed at admission and stored with the run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    agent::addresses::Sites,
    budget::Limit,
    command::Command,
    gate::Gate,
    goal::evaluation::Evaluation,
    id::GoalId,
    lineage::Lineage,
    notice::Audience,
    problem::Problem,
    quiet::{Quiet, QuietMode},
    route::Route,
    session::SessionKey,
    tool::{Tool, Tools},
    turn::request::Reasoning,
    words,
};
use crate::calendar::Span;

pub const EXEC_TIMEOUT: Span = Span::minutes(30);
pub const COMMAND_TIMEOUT: Span = Span::hours(24);
pub const TURN_TIMEOUT: Span = Span::minutes(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Plan {
    pub work: Work,
    pub route: Option<Route>,
    /// Who hears of a failure.
    pub alert: Option<Audience>,
    pub timeout: Span,
    pub gate: Option<Gate>,
    /// A scheduled run that cannot start within this long is skipped.
    pub max_late: Option<Span>,
    /// The failures in a row that disable its job; 0 for never.
    pub disable_after: u32,
    /// Those failures must span this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disable_span: Option<Span>,
    /// For a task that a lasting session asked for, the turn that takes its result there.
    pub reports_to: Option<Box<Plan>>,
    /// The one that it works for, is charged to, and is answered for by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<GoalId>,
    /// The only one that may run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// It is the background command of a turn that must not change the files that steer its agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guards_steering: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Command(Command),
    Turn(Turn),
    Say(String),
    Event {
        text: String,
        /// It waits for the next heartbeat.
        deferred: bool,
        /// The turn that will take it.
        wake: Box<Plan>,
    },
    Evaluation(Evaluation),
    Memo(Memo),
}

/// A line for an agent's `MEMORY.md`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Memo {
    pub agent: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Turn {
    pub agent: String,
    pub model: Option<String>,
    /// For that model, in place of its own setting. A fallback keeps its own, as it may not reason at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Reasoning>,
    /// The lane that it waits for. An isolated job has none.
    pub session: Option<SessionKey>,
    /// Whether it reads and extends that session's transcript.
    pub remembers: bool,
    /// The session whose tail a detached turn reads, and that is told its result.
    pub beside: Option<SessionKey>,
    /// A goal's folder, in place of the agent's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    pub ask: Ask,
    pub tools: Tools,
    /// Those that need a person.
    pub approve: Tools,
    /// It works for another than its agent's owner, and so must not write what steers later turns.
    pub is_guest: bool,
    /// The chat with others that it works for. It works in that chat's folder, and has none of the owner's memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_chat: Option<Route>,
    /// Set if a model wrote what is asked while it had outside text in its context. Of the places that this text
    /// names, only these may be fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_down: Option<Box<Sites>>,
    /// An outside program takes the turn, in place of a model.
    pub is_acp: bool,
    pub when_busy: WhenBusy,
    pub light_context: bool,
    pub quiet: Quiet,
    pub budget: Option<Limit>,
    /// Absent where no other turn brought this one about.
    pub lineage: Option<Box<Lineage>>,
}

words! {
    /// What a message does to the same sender's turn that is still going.
    #[derive(Default)]
    pub enum WhenBusy {
        #[default]
        Steer = "steer",
        Followup = "followup",
        Interrupt = "interrupt",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Chat(String),
    Prompt(String),
    PromptFile(PathBuf),
    /// What an agent asks of its subagent.
    Task(String),
    /// The heartbeat's prompt and scratch.
    Checklist {
        prompt: Option<String>,
    },
    /// Only the pending events.
    Events,
    /// The next step towards the plan's goal, as that stands when the turn begins.
    Goal,
}

words! {
    /// The limit on concurrent runs that a run counts towards.
    pub enum Pool {
        Turns = "turns",
        Commands = "commands",
        None = "none",
    }
}

impl Plan {
    pub fn new(work: Work, route: Option<Route>, timeout: Span) -> Self {
        Self {
            work,
            route,
            alert: Some(Audience::Owner),
            timeout,
            gate: None,
            max_late: None,
            disable_after: 0,
            disable_span: None,
            reports_to: None,
            goal: None,
            gateway: None,
            guards_steering: false,
        }
    }

    pub fn of_turn(turn: Turn, route: Option<Route>) -> Self {
        Self::new(Work::Turn(turn), route, TURN_TIMEOUT)
    }

    pub fn turn(&self) -> Option<&Turn> {
        if let Work::Turn(turn) = &self.work { Some(turn) } else { None }
    }

    /// Its own, or the one that will take its event.
    pub fn eventual_turn(&self) -> Option<&Turn> {
        if let Work::Event { wake, .. } = &self.work { wake.turn() } else { self.turn() }
    }

    /// The one for which it may call a model.
    pub fn agent(&self) -> Option<&str> {
        match &self.work {
            Work::Turn(Turn { agent, .. }) | Work::Evaluation(Evaluation { agent, .. }) => Some(agent),
            _ => None,
        }
    }

    /// The agent in whose workspace it works.
    pub fn home(&self) -> Option<&str> {
        match &self.work {
            Work::Command(command) => command.agent.as_deref(),
            Work::Memo(memo) => Some(&memo.agent),
            _ => self.agent(),
        }
    }

    /// For a person who is waiting, and would rather hear at once that the turn cannot run.
    pub fn with_a_model(self) -> Result<Self, Problem> {
        match self.turn() {
            Some(turn) if turn.lacks_a_model() => Err(Problem::invalid(turn.no_model())),
            _ => Ok(self),
        }
    }

    pub fn pool(&self) -> Pool {
        match &self.work {
            Work::Command(_) => Pool::Commands,
            Work::Say(_) | Work::Event { .. } if self.gate.is_some() => Pool::Commands,
            Work::Turn(Turn { ask: Ask::Chat(_), .. }) | Work::Say(_) | Work::Event { .. } | Work::Memo(_) => {
                Pool::None
            }
            Work::Turn(_) | Work::Evaluation(_) => Pool::Turns,
        }
    }

    /// Names the events that this turn may take: those of its session with its route, rights and budget.
    pub fn event_key(&self) -> Option<String> {
        let turn =
            self.turn().filter(|turn| turn.remembers && matches!(turn.ask, Ask::Checklist { .. } | Ask::Events))?;
        let route = self.route.as_ref().map_or_else(String::new, Route::to_string);
        let payer = turn.budget.and(turn.lineage.as_ref()).map(|lineage| lineage.root.to_string()).unwrap_or_default();
        let guest = if turn.is_guest { " guest" } else { "" };
        Some(format!("{} {route} [{}] {payer}{guest}", turn.session.as_ref()?, turn.tools))
    }
}

impl Turn {
    pub fn said(&self) -> Option<&str> {
        if let Ask::Chat(text) = &self.ask { Some(text) } else { None }
    }

    pub fn is_chat(&self) -> bool {
        matches!(self.ask, Ask::Chat(_))
    }

    pub fn is_checklist(&self) -> bool {
        matches!(self.ask, Ask::Checklist { .. })
    }

    pub fn is_segment(&self) -> bool {
        matches!(self.ask, Ask::Goal)
    }

    /// Whether there is a person who can be asked to approve a call.
    pub fn can_ask(&self) -> bool {
        self.is_chat() || self.is_segment()
    }

    /// An isolated turn has no later one to take their results, and a segment is judged together with them.
    pub fn awaits_its_tasks(&self) -> bool {
        !self.remembers || self.is_segment()
    }

    /// The session whose transcript it reads and extends.
    pub fn lasting_session(&self) -> Option<&SessionKey> {
        self.session.as_ref().filter(|_| self.remembers)
    }

    /// The session that it speaks in or for.
    pub fn conversation(&self) -> Option<&SessionKey> {
        self.lasting_session().or(self.beside.as_ref())
    }

    /// A later turn in the same place, which nobody attends.
    pub fn going_on(&self, ask: Ask) -> Self {
        Self { ask, tools: self.tools.unattended(None), ..self.clone() }
    }

    /// This turn, held to what binds the turn that brought it about, or that it takes the place of.
    pub fn with_limits_of(self, other: &Self) -> Self {
        let Self { is_guest, shared_chat, handed_down, .. } = other.clone();
        Self { is_guest, shared_chat, handed_down, ..self }
    }

    /// For the turn after a restart, which must not bring about the next.
    pub fn without_restart(self) -> Self {
        Self { tools: self.tools.clone().without(Tool::Restart), ..self }
    }

    pub fn offered_tools(&self, has_a_goal: bool) -> Vec<Tool> {
        if self.is_acp {
            return Tool::LENT_TO_OUTSIDE_AGENTS.into_iter().filter(|tool| self.tools.has(tool.word())).collect();
        }
        let responds = self.is_checklist() || self.quiet.mode == QuietMode::Structured;
        let granted = self.tools.built_in().filter(|&tool| tool != Tool::SetGoal || self.remembers);
        let for_its_goal = Tool::FOR_A_GOAL.into_iter().filter(|_| has_a_goal);
        granted.chain(for_its_goal).chain(responds.then_some(Tool::HeartbeatRespond)).collect()
    }

    pub fn lacks_a_model(&self) -> bool {
        self.model.is_none() && !self.is_acp
    }

    pub fn no_model(&self) -> String {
        let agent = &self.agent;
        format!(
            "agent {agent:?} has no model: set model = \"NAME\" under [agents.{agent}], for one of your [models.NAME] tables"
        )
    }
}
