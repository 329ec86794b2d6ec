//! Delegation: how a turn starts a subagent or a background command as a task, and how the result comes back.

use super::{
    agent::{addresses::Sites, exposure::has_read_outside_text},
    catalogue::Catalogue,
    command::Command,
    effect::Effect,
    ending::{Ending, Reason},
    event::NewEvent,
    lineage::Lineage,
    open_run::OpenRun,
    plan::{Ask, EXEC_TIMEOUT, Plan, Turn, Work},
    quiet::Quiet,
    run::{NewRun, Origin, Status, Updates},
    session::ISOLATED,
    task::subject,
    text::start_of,
    tool::Tool,
    untrusted::{OWN_TASK, as_untrusted},
    words,
};
use crate::calendar::Span;

/// Limits the concurrent tasks of one session, or of one isolated turn.
pub const MOST_AT_ONCE: i64 = 5;
/// A task's result is marked as blocked if no turn takes it within this time although the session's lane is free.
pub const TAKEN_WITHIN: Span = Span::minutes(30);
/// Limits a chain in which a task's result wakes a turn, which starts another task, whose result wakes the next turn.
const MOST_ROUNDS: u32 = 10;
/// Limits how much of a task's result is passed to the agent that asked for it.
const LONGEST_RESULT_CHARS: usize = 16_000;

words! {
    /// The state of the delivery of a task's result to the agent that asked for it.
    pub enum Handover {
        Queued = "queued",
        Taken = "taken",
        Blocked = "blocked",
        Dismissed = "dismissed",
    }
}

/// Builds the tasks that one turn starts.
pub struct Delegator<'a> {
    pub run: &'a OpenRun,
    pub turn: &'a Turn,
    pub catalogue: &'a Catalogue,
}

impl Delegator<'_> {
    /// Builds the run of a subagent. The subagent gets only tools that both this turn and its own agent have, and needs
    /// every approval that either of them would need.
    pub fn subagent(
        &self,
        task: String,
        agent: &str,
        tools: Option<&[String]>,
        handed_down: Option<Sites>,
    ) -> Result<NewRun, String> {
        let lineage = self.run.lineage();
        let plan = self.catalogue.session_turn(agent, ISOLATED, Ask::Task(task));
        let grantable =
            self.turn.tools.within(&self.catalogue.agent(agent)?.tools).without(Tool::Restart).unattended(None);
        if let Some(name) = grantable.lacks(tools.unwrap_or_default()) {
            return Err(format!("a subagent cannot have the tool {name:?}; it can have: {grantable}"));
        }
        let depth = lineage.depth + 1;
        let mut tools = grantable.unattended(tools);
        if depth >= self.catalogue.agent(&lineage.agent)?.max_depth {
            tools = tools.without(Tool::Spawn);
        }
        let turn = Turn {
            tools,
            approve: plan.approve.and(&self.turn.approve),
            model: if agent == self.turn.agent { self.turn.model.clone() } else { plan.model.clone() },
            is_guest: self.turn.is_guest || agent != self.turn.agent,
            shared_chat: self.turn.shared_chat.clone(),
            handed_down: handed_down.map(Box::new),
            workspace: self.turn.workspace.clone().filter(|_| agent == self.turn.agent),
            budget: self.turn.budget,
            lineage: Some(Lineage { depth, ..lineage }.into()),
            ..plan
        };
        self.task(Origin::Subagent, Plan::of_turn(turn, None).with_a_model().map_err(|problem| problem.message)?)
    }

    /// Builds the run of a background command.
    pub fn background(&self, command: Command) -> Result<NewRun, String> {
        self.task(Origin::Background, Plan::new(Work::Command(command), None, EXEC_TIMEOUT))
    }

    fn task(&self, origin: Origin, plan: Plan) -> Result<NewRun, String> {
        let Self { run, turn, .. } = self;
        let lineage = run.lineage();
        if lineage.rounds >= MOST_ROUNDS {
            return Err(format!(
                "this work has gone through {MOST_ROUNDS} rounds of tasks; report how far it has come"
            ));
        }
        // A person who chats on the command line will have left before the result arrives, so it goes to the owner.
        let route =
            run.plan.route.clone().or_else(|| turn.is_chat().then(|| self.catalogue.routes.owner.route.clone()));
        let lineage = Some(Lineage { rounds: lineage.rounds + 1, ..lineage }.into());
        let wake = Turn { lineage, quiet: Quiet::default(), ..turn.going_on(Ask::Events) };
        let reports_to = (!turn.awaits_its_tasks())
            .then(|| Box::new(Plan { alert: run.plan.alert.clone(), ..Plan::of_turn(wake, route.clone()) }));
        Ok(NewRun {
            parent: Some(run.id.clone()),
            asked_by: Some(format!("agent {}", turn.agent)),
            updates: Updates::DoneOnly,
            ..NewRun::new(
                origin,
                Plan { route, alert: run.plan.alert.clone(), reports_to, goal: run.plan.goal.clone(), ..plan },
            )
        })
    }
}

/// Returns the delegation effects of a run's end: it reports the result to the turn that started the run, and cancels
/// the run's own tasks if they are no longer needed.
pub fn after(run: &OpenRun, ending: &Ending, updates: Updates) -> Vec<Effect> {
    let is_awaited = run.plan.reports_to.is_none();
    let is_abandoned = matches!(ending.reason, Some(Reason::ParentEnded | Reason::GoalChanged));
    let is_wanted = !is_abandoned && (is_awaited || updates != Updates::Silent);
    let mut effects = Vec::from_iter((run.parent.is_some() && is_wanted).then(|| push(run, ending)));
    let ends_its_tasks = match (run.plan.turn(), ending.status) {
        // The tasks of a lost turn keep running, so that their results are there when the turn is resolved.
        (None, _) | (_, Status::Succeeded | Status::Lost) => false,
        // A new message interrupts only the turn and not its tasks. A goal itself cancels the tasks that it no longer
        // needs.
        (_, Status::Cancelled) => !matches!(ending.reason, Some(Reason::Interrupted | Reason::GoalChanged)),
        (Some(turn), _) => turn.awaits_its_tasks(),
    };
    effects.extend(ends_its_tasks.then(|| Effect::CancelTasks { parent: run.id.clone() }));
    effects
}

/// Returns the effect that delivers a task's result, either as a system event or to the turn that is waiting for it.
pub fn push(task: &OpenRun, ending: &Ending) -> Effect {
    let text = report(task, ending);
    match &task.plan.reports_to {
        Some(wake) => Effect::QueueEvent(NewEvent {
            task: Some(task.id.clone()),
            ..NewEvent::new(text, format!("task {}", task.id), (**wake).clone())
        }),
        None => Effect::ReportToParent { task: task.id.clone(), text },
    }
}

/// Formats a task's status and result for the agent that asked. The result is marked as untrusted text.
pub fn report(task: &OpenRun, Ending { status, output, error, .. }: &Ending) -> String {
    let source = if has_read_outside_text(&task.steps) { "that task, which has read outside text" } else { OWN_TASK };
    let parts: Vec<_> = [error, output].into_iter().flatten().map(|text| text.trim()).collect();
    let result = start_of(parts.join("\n").trim(), LONGEST_RESULT_CHARS);
    let result = if result.is_empty() { String::new() } else { as_untrusted(source, &result) };
    format!("{} {}.\n{result}", subject(task), status.describe()).trim_end().to_owned()
}
