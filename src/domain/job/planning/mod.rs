//! Turns a job's spec into a plan: what a run will do, resolved against the current catalog.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use super::{
    JobDefinition, JobSource,
    catalog::{AgentEntry, Catalog, Folders},
    health::DISABLE_TURNS_AFTER,
    spec::{Alert, CommandLine, JobSpec, OutputMode, WakeMode},
};
use crate::{
    calendar::TimeDelta,
    domain::{
        agent::{approval::ApprovalMode, quiet::QuietPolicy},
        base::session_key::{CURRENT, ISOLATED, MAIN, SessionKey},
        message::{notice::Audience, route::Route},
        run::{
            command::Command,
            gate::Gate,
            plan::{COMMAND_TIMEOUT, Plan, TURN_TIMEOUT, Turn, TurnRequest, Work},
            recovery::OnUncertain,
        },
    },
};

impl JobSpec {
    pub fn timeout_or_default(&self) -> TimeDelta {
        self.timeout.unwrap_or(if self.run.is_some() { COMMAND_TIMEOUT } else { TURN_TIMEOUT })
    }
}

impl Catalog {
    /// Returns the plan that a run of the job would get if it were admitted now.
    pub fn plan(&self, job: &JobDefinition) -> Plan {
        let spec = self.effective_spec(job.source, &job.spec);
        let agent = spec.agent.as_deref().unwrap_or(MAIN);
        if job.source == JobSource::Heartbeat {
            return self.heartbeat_plan(agent);
        }
        let is_guest = spec.takes_events() || job.is_created_by_guest();
        let turn = |ask| {
            let turn = self.turn(&spec, ask);
            let creator = job.creator.as_ref();
            let creator_session = creator.and_then(|creator| creator.session.as_ref());
            let is_private = creator.is_some_and(|creator| creator.is_in_a_private_chat);
            Work::Turn(Turn {
                beside: turn.beside.as_ref().map(|main| creator_session.unwrap_or(main).clone()),
                is_guest,
                asks_for_approval: !turn.is_acp && spec.approvals == Some(ApprovalMode::Ask),
                answer_timeout: spec.approval_timeout,
                works_for_chat: creator_session
                    .filter(|_| !is_private)
                    .and_then(|session| self.chat_with_others(session)),
                shared_chat: creator_session.filter(|_| !is_private).and_then(|session| self.shared_chat(session)),
                handed_down: creator.and_then(|creator| creator.handed_down.clone()),
                ..turn
            })
        };
        let route = self.routes.resolve(spec.to.as_deref()).filter(|_| !spec.only_expects_calls());
        let work = if let Some(line) = &spec.run {
            Work::Command(Command { merges_stderr: spec.output == Some(OutputMode::All), ..self.command(line, &spec) })
        } else if let Some(prompt) = &spec.prompt {
            turn(TurnRequest::Prompt(prompt.clone()))
        } else if let Some(file) = &spec.prompt_file {
            turn(TurnRequest::PromptFile(self.folders.resolve(file)))
        } else if let Some(text) = &spec.event {
            let mut turn = Turn { is_guest, ..self.session_turn(agent, MAIN, TurnRequest::Events) };
            if spec.takes_events() {
                turn.tools = self.turn(&spec, TurnRequest::Events).tools;
            }
            let wake = Box::new(Plan::for_turn(turn, route.clone()));
            Work::Event { text: text.clone(), deferred: spec.wake == Some(WakeMode::NextHeartbeat), wake }
        } else {
            Work::Say(spec.say.clone().unwrap_or_default())
        };
        let alert = match &spec.alert {
            None | Some(Alert::Switch(true)) => Some(Audience::Owner),
            Some(Alert::Switch(false)) => None,
            Some(Alert::To(to)) => self.routes.resolve(Some(to)).map(Audience::Route),
        };
        let (disable_after, disable_span) = match spec.disable_after {
            None if spec.is_turn() => (DISABLE_TURNS_AFTER.0, Some(DISABLE_TURNS_AFTER.1)),
            limit => (limit.unwrap_or(0), None),
        };
        // A turn in a persistent session finds its last report in the transcript.
        let is_isolated_turn = matches!(&work, Work::Turn(turn) if !turn.remembers);
        Plan {
            alert,
            must_call: spec.must_call.clone().unwrap_or_default(),
            shows_last_report: is_isolated_turn && (spec.every.is_some() || spec.cron.is_some()),
            warn_after: spec.warn_after.filter(|_| spec.run.is_some() || spec.is_turn()),
            gate: self.gate(&spec),
            attach: self.attached_paths(&spec),
            max_late: spec.max_late,
            disable_after,
            disable_span,
            gateway: job.pinned_gateway.clone(),
            asked_in: job.creator.as_ref().and_then(|creator| creator.session.clone()),
            lock: spec.lock.clone().filter(|_| spec.run.is_some() || spec.is_turn()),
            ..Plan::new(work, route, spec.timeout_or_default())
        }
    }

    /// Returns the plan for a turn that works through the heartbeat's checklist. An agent without a `heartbeat` table
    /// gets the default settings.
    pub fn heartbeat_plan(&self, agent: &str) -> Plan {
        let heartbeat = self.heartbeat(agent);
        let spec = JobSpec { ack_max_chars: Some(heartbeat.ack_max_chars), ..heartbeat.as_job(agent) };
        let mut turn = self.turn(&spec, TurnRequest::Checklist { prompt: heartbeat.prompt.clone() });
        turn.remembers &= !heartbeat.isolated;
        Plan { gate: self.gate(&spec), ..Plan::for_turn(turn, self.routes.resolve(spec.to.as_deref())) }
    }

    /// Returns the plan for the turn that handles the main session's events for `route`.
    pub fn wake_plan(&self, agent: &str, route: Option<Route>) -> Plan {
        self.session_plan(agent, MAIN, TurnRequest::Events, route)
    }

    /// Returns the plan for a turn in `session` that uses the agent's own model and tools.
    pub fn session_plan(&self, agent: &str, session: &str, ask: TurnRequest, route: Option<Route>) -> Plan {
        Plan::for_turn(self.session_turn(agent, session, ask), route)
    }

    pub fn session_turn(&self, agent: &str, session: &str, ask: TurnRequest) -> Turn {
        self.turn(
            &JobSpec { agent: Some(agent.to_owned()), session: Some(session.to_owned()), ..JobSpec::default() },
            ask,
        )
    }

    pub fn command(&self, line: &CommandLine, spec: &JobSpec) -> Command {
        Command {
            arguments: line.arguments(),
            cwd: spec.cwd.as_ref().map_or_else(|| self.folders.base.clone(), |cwd| self.folders.resolve(cwd)),
            env: spec.env.clone().unwrap_or_default(),
            idempotent: spec.idempotent == Some(true),
            retries: spec.retries.unwrap_or(0),
            kill_after: spec.kill_after,
            merges_stderr: false,
            agent: None,
        }
    }

    fn attached_paths(&self, spec: &JobSpec) -> Vec<PathBuf> {
        let cwd = self.folders.resolve(spec.cwd.as_deref().unwrap_or(Path::new("")));
        let folders = Folders { base: cwd, home: self.folders.home.clone() };
        let resolve = |path: &PathBuf| if spec.is_turn() { path.clone() } else { folders.resolve(path) };
        spec.attach.iter().flatten().map(resolve).collect()
    }

    fn gate(&self, spec: &JobSpec) -> Option<Gate> {
        let command = Command { idempotent: true, retries: 0, ..self.command(spec.gate.as_ref()?, spec) };
        Some(Gate { command, on: spec.gate_on.unwrap_or_default() })
    }

    fn turn(&self, spec: &JobSpec, ask: TurnRequest) -> Turn {
        let name = spec.agent.as_deref().unwrap_or(MAIN);
        let missing_agent = AgentEntry::default();
        let agent = self.agents.get(name).unwrap_or(&missing_agent);
        let session = spec.session.as_deref().filter(|session| ![ISOLATED, CURRENT].contains(session));
        let is_chat = matches!(ask, TurnRequest::Chat(_));
        Turn {
            agent: name.to_owned(),
            model: spec.model.clone().or_else(|| agent.model.clone()).filter(|_| !agent.is_acp),
            reasoning: spec.reasoning,
            session: session.map(|session| SessionKey::new(name, session)),
            remembers: session.is_some(),
            beside: (spec.session.as_deref() == Some(CURRENT)).then(|| SessionKey::new(name, MAIN)),
            workspace: None,
            ask,
            tools: if is_chat { agent.tools.clone() } else { agent.tools.unattended(spec.tools.as_deref()) },
            approve: agent.approve.clone(),
            asks_for_approval: false,
            answer_timeout: None,
            inspects_cut_calls: agent.on_uncertain == OnUncertain::Inspect,
            is_owners_chat: false,
            is_guest: false,
            works_for_chat: session.and_then(|session| self.chat_with_others(&SessionKey::new(name, session))),
            shared_chat: session.and_then(|session| self.shared_chat(&SessionKey::new(name, session))),
            handed_down: None,
            is_acp: agent.is_acp,
            when_busy: agent.when_busy,
            light_context: spec.light_context == Some(true),
            quiet: QuietPolicy {
                mode: spec.quiet.filter(|_| !agent.is_acp).unwrap_or_default(),
                ack_max_chars: spec.ack_max_chars.unwrap_or(0),
            },
            budget: spec.budget,
            lineage: None,
        }
    }
}
