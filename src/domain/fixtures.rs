//! Small values that the tests of several rules share. `job::fixtures` has a fuller catalog for the rules about jobs.

use serde_json::json;

use super::{
    agent::tool::{EffectClass, ToolSet},
    base::session_key::{MAIN, SessionKey},
    chat::Speaker,
    effect::Effect,
    goal::{GoalUpdate, NewGoal},
    job::{
        catalog::{AgentEntry, Catalog, Folders, GoalConfig},
        spec::JobSpec,
    },
    message::route::{Owner, Routes},
    run::{
        Origin, UpdatePolicy,
        journal::{Reply, Step, StepAction, StepResult, ToolCall},
        open_run::OpenRun,
        plan::{Plan, TURN_TIMEOUT, Turn, TurnRequest, WhenBusy, Work},
        system_event::SystemEvent,
    },
};
use crate::calendar::{TimeDelta, Timestamp, Zone};

pub const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
/// The route of the gateway's owner.
pub const OWNER_CHAT: &str = "phone:1";

/// Returns a catalog with one agent, `main`, whose model is `big`.
pub fn catalog() -> Catalog {
    let agent = AgentEntry { model: Some("big".to_owned()), ..AgentEntry::default() };
    Catalog {
        zone: Zone::utc(),
        find_zone: |_| Ok(Zone::utc()),
        folders: Folders { base: "/base".into(), home: None },
        routes: Routes { owner: Owner { route: OWNER_CHAT.into(), fallback: None }, ..Routes::default() },
        models: [].into(),
        tools: ToolSet::default(),
        agents: [(MAIN.to_owned(), agent)].into(),
        defaults: JobSpec::default(),
        goals: GoalConfig::default(),
        projects: [].into(),
        can_transcribe: false,
        listens_on_tcp: false,
        has_shared_database: false,
    }
}

pub fn session(key: &str) -> SessionKey {
    SessionKey::named(key, MAIN)
}

pub fn owner_in(chat: &str) -> Speaker {
    Speaker {
        name: "ann on team".to_owned(),
        is_owner: true,
        is_operator: false,
        is_private: false,
        chat: Some(chat.into()),
        written_at: None,
    }
}

pub fn operator_in(chat: &str) -> Speaker {
    Speaker { is_operator: true, is_private: true, ..owner_in(chat) }
}

pub fn guest_in(chat: &str) -> Speaker {
    Speaker { name: "bob on team".to_owned(), is_owner: false, ..owner_in(chat) }
}

/// Returns the new goal `goal_1`, which works in the main session and reports to the owner.
pub fn goal() -> GoalUpdate {
    let new = NewGoal { objective: "Ship it".to_owned(), ..NewGoal::default() };
    let mut update = new.in_chat(&session(MAIN), None, &catalog(), NOW).unwrap();
    update.goal.id = "goal_1".parse().unwrap();
    update.log.clear();
    update
}

/// Returns an isolated turn of the main agent.
pub fn isolated_turn() -> Turn {
    Turn {
        agent: MAIN.to_owned(),
        model: Some("small".to_owned()),
        reasoning: None,
        session: None,
        remembers: false,
        beside: None,
        workspace: None,
        ask: TurnRequest::Prompt("Work.".to_owned()),
        tools: Default::default(),
        approve: Default::default(),
        is_guest: false,
        is_owners_chat: false,
        asks_for_approval: false,
        answer_timeout: None,
        inspects_cut_calls: false,
        works_for_chat: None,
        shared_chat: None,
        handed_down: None,
        is_acp: false,
        when_busy: WhenBusy::Steer,
        light_context: false,
        quiet: Default::default(),
        budget: None,
        lineage: None,
    }
}

/// Returns the run `run_1` in its first attempt, before any step.
pub fn started_run(origin: Origin, work: Work) -> OpenRun {
    OpenRun {
        id: "run_1".parse().unwrap(),
        attempt: 1,
        was_interrupted: false,
        time_worked: TimeDelta::ZERO,
        origin,
        parent: None,
        job: None,
        due_at: None,
        is_one_shot: false,
        plan: Plan::new(work, None, TURN_TIMEOUT),
        inherited_key: None,
        updates: UpdatePolicy::Silent,
        cancel_requested: false,
        last_success_due_at: None,
        gate_hash: None,
        input: None,
        steps: Vec::new(),
        events: Vec::new(),
    }
}

/// Returns the turn `run_1` in its first attempt. It works in the main session and reports to the owner.
pub fn turn(origin: Origin, ask: TurnRequest, steps: Vec<Step>) -> OpenRun {
    let mut run = started_run(origin, Work::Turn(catalog().session_turn(MAIN, MAIN, ask)));
    run.plan.route = Some(OWNER_CHAT.into());
    OpenRun { steps, ..run }
}

pub fn chat_turn(steps: Vec<Step>) -> OpenRun {
    turn(Origin::Chat, TurnRequest::Chat("Hello".to_owned()), steps)
}

/// Returns a turn of the job `brief` that was due at `NOW`.
pub fn job_turn(origin: Origin, steps: Vec<Step>) -> OpenRun {
    let run = turn(origin, TurnRequest::Prompt("Hello".to_owned()), steps);
    OpenRun { job: Some("brief".to_owned()), due_at: Some(NOW), ..run }
}

/// Returns a turn that `goal_1` started.
pub fn segment(steps: Vec<Step>) -> OpenRun {
    with(turn(Origin::Goal, TurnRequest::Goal, steps), |run| run.plan.goal = Some(goal().goal.id))
}

pub fn event(age: TimeDelta, failed_turns: usize) -> SystemEvent {
    let (text, source) = ("The build broke.".to_owned(), "job ci".to_owned());
    SystemEvent { seq: 1, text, source, input: None, is_task_result: false, failed_turns, created_at: NOW - age }
}

/// Returns a step of the first attempt. Without a result, it is a step that was interrupted.
pub fn step(action: StepAction, effect: EffectClass, result: Option<StepResult>) -> Step {
    Step { ended_at: result.is_some().then_some(NOW), result, ..Step::started(1, 1, action, effect, NOW) }
}

/// Returns a call of the model `big`, in a turn whose prompt is "Hello".
pub fn model_step(result: Option<StepResult>) -> Step {
    let opening = serde_json::from_value(json!({"text": "Hello"})).unwrap();
    step(StepAction::Model { model: "big".to_owned(), opening, layout: None }, EffectClass::Read, result)
}

/// Returns a model's reply that has this text and calls these tools.
pub fn reply(text: &str, tools: &[&str]) -> Step {
    let calls = tools.iter().copied().map(tool_call).collect();
    model_step(Some(StepResult::Reply(Reply { text: text.to_owned(), calls, ..Reply::default() })))
}

pub fn tool_step(tool: &str, effect: EffectClass, result: Option<StepResult>) -> Step {
    step(StepAction::Tool(tool_call(tool)), effect, result)
}

/// Returns a call of `tool` that has finished with the output "ok".
pub fn tool_done(tool: &str, effect: EffectClass) -> Step {
    tool_step(tool, effect, Some(StepResult::Output("ok".to_owned())))
}

fn tool_call(tool: &str) -> ToolCall {
    ToolCall { id: format!("call_{tool}"), name: tool.to_owned(), arguments: json!({}) }
}

/// Returns `value` after `change` has been applied to it.
pub fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

/// Returns the name of each effect's variant.
pub fn kinds(effects: &[Effect]) -> Vec<String> {
    effects.iter().map(|effect| format!("{effect:?}").chars().take_while(char::is_ascii_alphabetic).collect()).collect()
}
