//! Builds the runs that the tests in this folder start from.

use super::{
    Origin, UpdatePolicy,
    open_run::OpenRun,
    plan::{Plan, TURN_TIMEOUT, Turn, TurnRequest, WhenBusy, Work},
};
use crate::calendar::TimeDelta;

/// Returns an isolated turn of the main agent.
pub fn isolated_turn() -> Turn {
    Turn {
        agent: "main".to_owned(),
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
