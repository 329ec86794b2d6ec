//! The rules for jobs that an agent schedules. An agent can change only its own jobs, and a job gets no more tools or
//! routes than the turn that defines it.

#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use super::{Job, JobCreator, JobDefinition, JobSource, catalog::Catalog, spec::JobSpec};
use crate::{
    calendar::{JobAt, TimeDelta, Timestamp},
    domain::{
        agent::{addresses::Sites, tool::Tool},
        base::{
            session_key::{CURRENT, ISOLATED, MAIN, SessionKey},
            text::unknown_name_message,
        },
        message::route::Route,
        run::plan::Turn,
    },
};

/// Limits the number of jobs that an agent may create.
pub const MAX_JOBS: usize = 50;
/// The shortest interval between two firings of an agent's job.
const MIN_FIRING_INTERVAL: TimeDelta = TimeDelta::minutes(1);
/// The job keys that an agent may set. Only the operator can set the others.
pub const AGENT_EDITABLE_KEYS: [&str; 10] =
    ["at", "every", "cron", "timezone", "active_hours", "prompt", "say", "session", "tools", "to"];

/// Validates and builds job definitions on behalf of one turn.
pub struct AgentJobEditor<'a> {
    pub turn: &'a Turn,
    pub route: Option<&'a Route>,
    pub catalog: &'a Catalog,
    pub now: Timestamp,
}

impl AgentJobEditor<'_> {
    /// Returns whether the turn may see `job`. A turn sees the jobs that its agent created. In a chat other than the
    /// owner's own, it sees only the jobs that were created in that chat.
    pub fn can_see(&self, job: &JobDefinition) -> bool {
        job.creator.as_ref().is_some_and(|creator| {
            creator.agent == self.turn.agent
                && (!self.is_shared_chat() || creator.session.as_ref() == self.turn.conversation())
        })
    }

    fn is_shared_chat(&self) -> bool {
        self.turn.conversation().is_some_and(SessionKey::is_chat)
    }

    /// Fails if the operator has set a key on `job` that an agent may not set. The agent can then no longer change the
    /// job.
    pub fn check_editable_by_agent(job: &JobDefinition) -> Result<(), String> {
        match job.spec.keys().keys().find(|key| !AGENT_EDITABLE_KEYS.contains(&key.as_str()) && *key != "agent") {
            Some(key) => {
                Err(format!("the operator has set `{key}` on job {:?}, so only the operator can change it", job.name))
            }
            None => Ok(()),
        }
    }

    /// Builds a new job from `keys`, or applies them to `old`. If `keys` sets a new prompt, `handed_down` holds the
    /// sites in that prompt that the job's turns may fetch.
    pub fn define(
        &self,
        name: &str,
        keys: Map<String, Value>,
        old: Option<&Job>,
        handed_down: Option<Sites>,
    ) -> Result<Job, String> {
        if let Some(key) = keys.keys().find(|key| !AGENT_EDITABLE_KEYS.contains(&key.as_str())) {
            return Err(format!(
                "{}. Commands, files and all else are the operator's to set",
                unknown_name_message("key", key, AGENT_EDITABLE_KEYS)
            ));
        }
        let previous = old.map(|old| &old.definition);
        let before = previous.map(|previous| previous.spec.clone()).unwrap_or_default();
        let spec = before.edited(keys.clone()).map_err(|bad| bad.message)?;
        if spec.at == Some(JobAt::Boot) {
            return Err("only the operator can have a job run at boot; give `at` a time".to_owned());
        }
        check_reminder_keys(&spec, &keys)?;
        let spec = self.restrict_to_turn(spec)?;
        let definition =
            self.catalog.validate_and_define(name, spec, previous, self.now).map_err(|problem| problem.to_string())?;
        let creator = JobCreator {
            is_guest: self.turn.is_guest || previous.is_some_and(JobDefinition::is_created_by_guest),
            handed_down: match previous.filter(|previous| previous.spec.prompt == definition.spec.prompt) {
                Some(previous) => previous.creator.as_ref().and_then(|creator| creator.handed_down.clone()),
                None => handed_down.map(Box::new),
            },
            ..JobCreator::from_turn(self.turn)
        };
        let definition = JobDefinition { source: JobSource::Agent, creator: Some(creator), ..definition };
        let job = Job::define(definition, old, self.now, self.catalog.find_zone)?;
        let schedule = job.schedule(self.catalog.find_zone)?;
        // A cron seconds field that matches twice does so in every matching minute, so three firings reveal it.
        let times: Vec<_> = schedule.firings(schedule.next_after(self.now)).take(3).collect();
        if times.windows(2).any(|pair| pair[1] - pair[0] < MIN_FIRING_INTERVAL) {
            return Err("an agent's job fires once a minute at most".to_owned());
        }
        Ok(job)
    }

    /// Checks the job's route, session and tools against the turn's own rights, and writes them into the spec so that
    /// no default can widen them.
    fn restrict_to_turn(&self, spec: JobSpec) -> Result<JobSpec, String> {
        let route = self.catalog.routes.resolve_for_turn(spec.to.as_deref(), self.route)?;
        let to = Some(if route == self.catalog.routes.owner.route && spec.to.as_deref() == Some("owner") {
            "owner".to_owned()
        } else {
            route.to_string()
        });
        if spec.prompt.is_none() {
            return Ok(JobSpec { to, agent: None, session: None, tools: None, ..spec });
        }
        let grantable = if self.turn.is_chat() { self.turn.tools.clone() } else { self.turn.tools.unattended(None) };
        // The `schedule` tool would let the job see all of the agent's jobs, which is more than a turn in a shared chat
        // or a guest turn may see.
        let grantable =
            if self.is_shared_chat() || self.turn.is_guest { grantable.without(Tool::Schedule) } else { grantable };
        if let Some(name) = grantable.first_unmatched(spec.tools.as_deref().unwrap_or_default()) {
            return Err(format!("this turn cannot give a job the tool {name:?}; it can give: {grantable}"));
        }
        let session = spec.session.as_deref().unwrap_or(ISOLATED);
        let is_own = |name| self.turn.conversation() == Some(&SessionKey::new(&self.turn.agent, name));
        let is_allowed = match session {
            ISOLATED => true,
            CURRENT => self.turn.conversation().is_some(),
            name => is_own(name) || self.turn.is_chat() && is_own(MAIN),
        };
        if !is_allowed {
            return Err(format!("this turn cannot give a job the session {session:?}; leave `session` out"));
        }
        let tools = Some(grantable.unattended(spec.tools.as_deref()).names());
        Ok(JobSpec { to, tools, agent: Some(self.turn.agent.clone()), session: Some(session.to_owned()), ..spec })
    }
}

/// A job with `say` runs no turn, so it can have no tools and read no session.
fn check_reminder_keys(spec: &JobSpec, keys: &Map<String, Value>) -> Result<(), String> {
    let asks_for_tools = keys.contains_key("tools") && spec.tools.iter().flatten().any(|name| name != "none");
    let asks_for_session = keys.contains_key("session") && spec.session.iter().any(|name| name != ISOLATED);
    match [("tools", asks_for_tools), ("session", asks_for_session)].into_iter().find(|&(_, is_asked)| is_asked) {
        Some((key, _)) if spec.prompt.is_none() => Err(format!("`{key}` goes only with `prompt`; leave it out")),
        _ => Ok(()),
    }
}
