//! Work that a turn hands to a task of its own, and how the result comes back.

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

/// For one session, or one isolated turn.
pub const MOST_AT_ONCE: i64 = 5;
/// A result that no turn has taken from a free lane by then is blocked.
pub const TAKEN_WITHIN: Span = Span::minutes(30);
/// A result wakes a turn, which may start a task whose result wakes the next. That ends here.
const MOST_ROUNDS: u32 = 10;
const LONGEST_RESULT_CHARS: usize = 16_000;

words! {
    /// How far a task's result has come on its way to the agent that asked.
    pub enum Handover {
        Queued = "queued",
        Taken = "taken",
        Blocked = "blocked",
        Dismissed = "dismissed",
    }
}

pub struct Delegator<'a> {
    pub run: &'a OpenRun,
    pub turn: &'a Turn,
    pub catalogue: &'a Catalogue,
}

impl Delegator<'_> {
    /// A subagent has no tool that this turn or its own agent lacks, and needs every approval that either would.
    pub fn subagent(
        &self,
        task: String,
        agent: &str,
        tools: Option<&[String]>,
        handed_down: Option<Sites>,
    ) -> Result<NewRun, String> {
        let (lineage, plan) = (self.run.lineage(), self.catalogue.session_turn(agent, ISOLATED, Ask::Task(task)));
        let ceiling =
            self.turn.tools.within(&self.catalogue.agent(agent)?.tools).without(Tool::Restart).unattended(None);
        if let Some(name) = ceiling.lacks(tools.unwrap_or_default()) {
            return Err(format!("a subagent cannot have the tool {name:?}; it can have: {ceiling}"));
        }
        let (depth, mut tools) = (lineage.depth + 1, ceiling.unattended(tools));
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

    pub fn background(&self, command: Command) -> Result<NewRun, String> {
        self.task(Origin::Background, Plan::new(Work::Command(command), None, EXEC_TIMEOUT))
    }

    fn task(&self, origin: Origin, plan: Plan) -> Result<NewRun, String> {
        let (Self { run, turn, .. }, lineage) = (self, self.run.lineage());
        if lineage.rounds >= MOST_ROUNDS {
            return Err(format!(
                "this work has gone through {MOST_ROUNDS} rounds of tasks; report how far it has come"
            ));
        }
        // Whoever chats on the command line will have gone by the time that the result is there.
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

/// What follows from a run's end for the turn that asked for it, and for the tasks that it asked for itself.
pub fn after(run: &OpenRun, ending: &Ending, updates: Updates) -> Vec<Effect> {
    let is_awaited = run.plan.reports_to.is_none();
    let is_called_off = matches!(ending.reason, Some(Reason::ParentEnded | Reason::GoalChanged));
    let is_wanted = !is_called_off && (is_awaited || updates != Updates::Silent);
    let mut effects = Vec::from_iter((run.parent.is_some() && is_wanted).then(|| push(run, ending)));
    let ends_its_tasks = match (run.plan.turn(), ending.status) {
        // Whoever resolves a lost turn gets its tasks' results, and a new message changes only the turn.
        (None, _) | (_, Status::Succeeded | Status::Lost) => false,
        // A goal ends those of its tasks that it no longer wants.
        (_, Status::Cancelled) => !matches!(ending.reason, Some(Reason::Interrupted | Reason::GoalChanged)),
        (Some(turn), _) => turn.awaits_its_tasks(),
    };
    effects.extend(ends_its_tasks.then(|| Effect::CancelTasks { parent: run.id.clone() }));
    effects
}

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

pub fn report(task: &OpenRun, Ending { status, output, error, .. }: &Ending) -> String {
    let source = if has_read_outside_text(&task.steps) { "that task, which has read outside text" } else { OWN_TASK };
    let words: Vec<_> = [error, output].into_iter().flatten().map(|text| text.trim()).collect();
    let result = start_of(words.join("\n").trim(), LONGEST_RESULT_CHARS);
    let result = if result.is_empty() { String::new() } else { as_untrusted(source, &result) };
    format!("{} {}.\n{result}", subject(task), status.describe()).trim_end().to_owned()
}
