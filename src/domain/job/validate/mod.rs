//! Validates a job's spec. The same rules apply whether the job comes from the config, the CLI, the API or an agent.

mod must_call;
#[cfg(test)]
mod tests;

use super::{
    catalog::Catalog,
    spec::{Alert, JobSpec, PAYLOADS, TIMED_KEYS, TRIGGERS, TURN_KEYS, WakeMode},
    trigger::{expect::Expect, source},
};
use crate::{
    calendar::{Cron, JobAt, TimeDelta},
    domain::{
        agent::{
            approval::{self, ApprovalMode},
            quiet::QuietMode,
        },
        base::{
            problem::BadKey,
            secret::Secret,
            session_key::MAIN,
            text::{check_name, unknown_name_message},
        },
        budget::limits::Limit,
        message::attachment,
        run::command::MAX_KILL_AFTER,
    },
};

const MIN_INTERVAL: TimeDelta = TimeDelta::seconds(1);
/// Retries are limited because each try keeps its output in the journal.
const MAX_RETRIES: u32 = 100;
/// A description is limited so that it suits a list of jobs.
pub const MAX_DESCRIPTION_CHARS: usize = 200;
/// Linux rejects a longer argument or environment variable.
pub(super) const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;

const COMMANDS: &[&str] = &["run", "gate", "stream", "on_exit"];
/// These keys go with an `at` that is a time, but not with "boot".
const SLOT_KEYS: [&str; 4] = ["timezone", "missed", "max_late", "keep"];
/// These keys apply to any payload, so they have no effect on a job that only expects calls.
const PAYLOAD_KEYS: [&str; 5] = ["to", "gate", "disable_after", "lock", "warn_after"];
/// Each of these keys is valid only if the job also has one of the keys listed with it.
const KEY_DEPENDENCIES: &[(&str, &[&str])] = &[
    ("timezone", &["at", "every", "cron", "expect"]),
    ("expect", &["hook"]),
    ("grace", &["expect"]),
    ("missed", TIMED_KEYS),
    ("max_late", TIMED_KEYS),
    ("match", &["stream"]),
    ("min_gap", &["stream"]),
    ("after_on", &["after"]),
    ("exact", &["cron"]),
    ("stagger", &["cron"]),
    ("offset", &["cron"]),
    ("start", &["every"]),
    ("overlap", &["every", "cron"]),
    ("gate_on", &["gate"]),
    ("retries", &["run"]),
    ("lock", &["run", "prompt", "prompt_file"]),
    ("keep", &["at", "on_exit"]),
    ("active_hours", &["every", "cron"]),
    ("timeout", &["run", "prompt", "prompt_file"]),
    ("warn_after", &["run", "prompt", "prompt_file"]),
    ("output", &["run"]),
    ("idempotent", &["run", "on_exit"]),
    ("kill_after", COMMANDS),
    ("cwd", COMMANDS),
    ("env", COMMANDS),
    ("agent", &["prompt", "prompt_file", "event"]),
    ("model", TURN_KEYS),
    ("reasoning", TURN_KEYS),
    ("session", TURN_KEYS),
    ("tools", TURN_KEYS),
    ("must_call", TURN_KEYS),
    ("approvals", TURN_KEYS),
    ("approval_timeout", TURN_KEYS),
    ("attach", &["run", "prompt", "prompt_file", "say"]),
    ("light_context", TURN_KEYS),
    ("quiet", TURN_KEYS),
    ("ack_max_chars", TURN_KEYS),
    ("budget", TURN_KEYS),
    ("wake", &["event"]),
];

/// Returns whether `key` has an effect on a job that has these `keys`.
pub fn has_effect(key: &str, keys: &serde_json::Map<String, serde_json::Value>) -> bool {
    let needs = needs_of(key);
    needs.is_empty() || needs.iter().any(|needed| keys.contains_key(*needed))
}

/// Returns the keys of which a job must have one for `key` to apply. The list is empty if it always applies.
pub fn needs_of(key: &str) -> &'static [&'static str] {
    KEY_DEPENDENCIES.iter().find(|(dependent, _)| *dependent == key).map_or(&[], |(_, needs)| needs)
}

impl Catalog {
    pub fn check_job(&self, spec: &JobSpec) -> Result<(), BadKey> {
        check_shape(spec, self.defaults.gate.is_some())?;
        self.check_for_acp(spec)?;
        // A default that does not fit one job's timeout is no reason to refuse that job.
        let own_warn_after = spec.warn_after;
        let spec = self.with_defaults(spec);
        check_warn_after(own_warn_after, spec.timeout_or_default())?;
        self.check_values(&spec)?;
        self.check_pin(&spec)?;
        if spec.is_turn() || spec.event.is_some() { self.check_agent(&spec) } else { Ok(()) }
    }

    fn check_pin(&self, spec: &JobSpec) -> Result<(), BadKey> {
        let Some(gateway) = &spec.gateway else { return Ok(()) };
        check_name("gateway", gateway).map_err(BadKey::at("gateway"))?;
        let agent = self.agents.get(spec.agent.as_deref().unwrap_or(MAIN)).filter(|_| spec.is_turn());
        match agent.and_then(|agent| agent.gateway.as_ref()).filter(|&other| other != gateway) {
            Some(other) => BadKey::refuse("gateway", format!("its agent is pinned to gateway {other:?}; take it out")),
            None => Ok(()),
        }
    }

    pub fn check_defaults(&self) -> Result<(), BadKey> {
        self.defaults.timeout.map_or(Ok(()), |timeout| check_warn_after(self.defaults.warn_after, timeout))?;
        let keys = self.defaults.keys();
        match TRIGGERS
            .into_iter()
            .chain(PAYLOADS)
            .chain(["gateway", "description", "expect", "attach", "must_call"])
            .find(|key| keys.contains_key(*key))
        {
            Some(key) => BadKey::refuse(key, format!("`{key}` has no default; put it in a job")),
            None => self.check_values(&self.defaults),
        }
    }

    pub fn check_heartbeat(&self, spec: &JobSpec) -> Result<(), BadKey> {
        if spec.gate_on.is_some() && spec.gate.is_none() {
            return BadKey::refuse("gate_on", "`gate_on` applies only with `gate`; take it out");
        }
        self.check_for_acp(spec)?;
        self.check_values(spec)?;
        self.check_agent(spec)
    }

    /// Validates the values of the keys that are set, without requiring a complete job.
    pub fn check_values(&self, spec: &JobSpec) -> Result<(), BadKey> {
        if spec.every.is_some_and(|interval| interval < MIN_INTERVAL) {
            return BadKey::refuse("every", format!("`every` must be {MIN_INTERVAL} or more"));
        }
        if matches!(spec.expect, Some(Expect::Every(interval)) if interval < MIN_INTERVAL) {
            return BadKey::refuse("expect", format!("`expect` must be {MIN_INTERVAL} or more"));
        }
        if spec.timeout == Some(TimeDelta::ZERO) {
            return BadKey::refuse("timeout", "`timeout` must be more than 0s");
        }
        spec.approval_timeout.map_or(Ok(()), approval::check_timeout)?;
        check_attach(spec)?;
        if spec.warn_after == Some(TimeDelta::ZERO) {
            return BadKey::refuse("warn_after", "`warn_after` must be more than 0s");
        }
        if spec.max_late.is_some_and(|limit| limit < MIN_INTERVAL) {
            let advice = "to run no missed slot, use missed = \"skip\"";
            return BadKey::refuse("max_late", format!("`max_late` must be {MIN_INTERVAL} or more; {advice}"));
        }
        if spec.exact == Some(true) && spec.stagger.is_some() {
            return BadKey::refuse("stagger", "it has both `exact` and `stagger`; keep one");
        }
        if spec.offset.is_some() && (spec.exact == Some(true) || spec.stagger.is_some()) {
            return BadKey::refuse("offset", "`offset` takes the place of `exact` and `stagger`; keep one");
        }
        if spec.retries.is_some_and(|retries| retries > MAX_RETRIES) {
            return BadKey::refuse("retries", format!("`retries` is at most {MAX_RETRIES}"));
        }
        if let Some(expression) = &spec.cron {
            expression.parse::<Cron>().map_err(BadKey::at("cron"))?;
        }
        if let Some(pattern) = &spec.r#match {
            source::compile_filter(pattern).map_err(BadKey::at("match"))?;
        }
        if let Some(jobs) = &spec.after {
            jobs.check().map_err(BadKey::at("after"))?;
        }
        if let Some(lock) = &spec.lock {
            check_name("lock", lock).map_err(BadKey::at("lock"))?;
        }
        if let Some(gmail) = &spec.gmail {
            gmail.check().map_err(BadKey::at("gmail"))?;
        }
        if let Some(zone) = &spec.timezone {
            (self.find_zone)(zone).map_err(BadKey::at("timezone"))?;
        }
        if let Some(to) = &spec.to {
            self.routes.check(to).map_err(BadKey::at("to"))?;
        }
        if let Some(Alert::To(to)) = spec.alert.as_ref().filter(|alert| **alert != Alert::To("none".to_owned())) {
            self.routes.require(to).map_err(BadKey::at("alert"))?;
        }
        if let Some(agent) = &spec.agent {
            self.agent(agent).map_err(BadKey::at("agent"))?;
        }
        if let Some(model) = spec.model.as_ref().filter(|model| !self.models.contains_key(*model)) {
            return BadKey::refuse("model", unknown_name_message("model", model, self.models.keys()));
        }
        if let Some(session) = &spec.session {
            check_name("session", session).map_err(BadKey::at("session"))?;
        }
        self.tools.check(spec.tools.as_deref().unwrap_or_default()).map_err(BadKey::at("tools"))?;
        spec.budget.map_or(Ok(()), Limit::check).map_err(BadKey::at("budget"))?;
        for (key, text) in [("prompt", &spec.prompt), ("event", &spec.event), ("say", &spec.say)] {
            if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
                return BadKey::refuse(key, format!("`{key}` is empty; give it some text"));
            }
        }
        spec.description.as_deref().map_or(Ok(()), check_description).map_err(BadKey::at("description"))?;
        check_command(spec)
    }

    /// Rejects a cost limit if any of `models`, or any of their fallbacks, has no price. The limit could not be
    /// enforced.
    pub fn check_priced<'a>(
        &'a self,
        limit: Option<Limit>,
        models: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), BadKey> {
        let mut models = models.into_iter().flat_map(|model| self.model_chain(model));
        match models
            .find(|model| !self.models[*model].is_priced)
            .filter(|_| limit.is_some_and(|limit| limit.cost.is_some()))
        {
            Some(model) => {
                BadKey::refuse("budget", format!("`budget` limits cost, but [models.{model}] has no `price`; add one"))
            }
            None => Ok(()),
        }
    }

    /// Rejects the keys that have no effect when the agent is an outside program.
    fn check_for_acp(&self, spec: &JobSpec) -> Result<(), BadKey> {
        let name = spec.agent.as_deref().or(self.defaults.agent.as_deref()).unwrap_or(MAIN);
        let unsupported = [
            ("model", spec.model.is_some()),
            ("reasoning", spec.reasoning.is_some()),
            ("approvals", spec.approvals == Some(ApprovalMode::Ask)),
            ("approval_timeout", spec.approval_timeout.is_some()),
            ("quiet", spec.quiet == Some(QuietMode::Structured)),
        ];
        match unsupported
            .into_iter()
            .find(|&(_, is_set)| is_set && self.agents.get(name).is_some_and(|agent| agent.is_acp))
        {
            Some((key, _)) => BadKey::refuse(
                key,
                format!("agent {name:?} is an outside program, to which `{key}` means nothing; take it out"),
            ),
            None => Ok(()),
        }
    }

    fn check_agent(&self, spec: &JobSpec) -> Result<(), BadKey> {
        let name = spec.agent.as_deref().unwrap_or(MAIN);
        let agent = self.agent(name).map_err(BadKey::at("agent"))?;
        if let Some(tool) = agent.tools.first_unmatched(
            spec.tools.as_deref().filter(|_| spec.is_turn() || spec.takes_events()).unwrap_or_default(),
        ) {
            return BadKey::refuse(
                "tools",
                format!("its agent has no tool {tool:?}; add it to the agent's `tools` first"),
            );
        }
        must_call::check(spec, name, agent).map_err(BadKey::at("must_call"))?;
        let model = spec.model.as_ref().or(agent.model.as_ref()).filter(|_| !agent.is_acp);
        [agent.budget, spec.budget].into_iter().try_for_each(|limit| self.check_priced(limit, model))?;
        if spec.event.is_some() && spec.wake == Some(WakeMode::NextHeartbeat) && !self.has_heartbeat(name) {
            let advice = format!("add [agents.{name}.heartbeat], or use wake = \"now\"");
            return BadKey::refuse("wake", format!("agent {name:?} has no heartbeat to wait for; {advice}"));
        }
        Ok(())
    }
}

/// Validates that the job has exactly one trigger, exactly one payload, and no key that would have no effect.
fn check_shape(spec: &JobSpec, has_default_gate: bool) -> Result<(), BadKey> {
    let keys = spec.keys();
    let has = |key: &str| keys.contains_key(key) && (key != "manual" || spec.is_manual());
    let is_set = |key: &&str| has(key) || *key == "gate" && has_default_gate;
    let given = |group: &[&'static str]| group.iter().copied().filter(is_set).collect::<Vec<_>>();
    if spec.expect.is_some() && spec.hook.is_none() {
        return BadKey::refuse("expect", "`expect` waits for calls to a hook; give the job `hook` as its trigger");
    }
    for (kind, group) in [("trigger", &TRIGGERS[..]), ("payload", &PAYLOADS[..])] {
        match given(group)[..] {
            [] if kind == "payload" && spec.expect.is_some() => {}
            [] => return BadKey::refuse(group[0], format!("it has no {kind}; give one of: {}", group.join(", "))),
            [_] => {}
            [one, other, ..] => return BadKey::refuse(other, format!("it has both `{one}` and `{other}`; keep one")),
        }
    }
    if let Some(key) = SLOT_KEYS.into_iter().find(|key| spec.at == Some(JobAt::Boot) && has(key)) {
        return BadKey::refuse(key, format!("`{key}` means nothing with at = \"boot\"; take it out"));
    }
    if let Some(key) = PAYLOAD_KEYS.into_iter().find(|key| has(key) && spec.only_expects_calls()) {
        let advice = if key == "to" { "`alert` says where notices go" } else { "take it out" };
        return BadKey::refuse(key, format!("`{key}` applies only with a payload; {advice}"));
    }
    // An `event` job with an outside trigger may set `tools`, which apply to the turn that handles the event.
    let is_for_its_wake = |key| key == "tools" && spec.event.is_some() && spec.takes_events();
    match KEY_DEPENDENCIES
        .iter()
        .copied()
        .find(|(key, needs)| has(key) && given(needs).is_empty() && !is_for_its_wake(*key))
    {
        Some((key, needs)) => {
            BadKey::refuse(key, format!("`{key}` applies only with `{}`; take it out", needs.join("` or `")))
        }
        None => Ok(()),
    }
}

fn check_description(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        Err("`description` is empty; give it some text, or take it out".to_owned())
    } else if text.contains(char::is_control) || text.chars().count() > MAX_DESCRIPTION_CHARS {
        Err(format!("`description` is one line of at most {MAX_DESCRIPTION_CHARS} characters; shorten it"))
    } else {
        Ok(())
    }
}

fn check_attach(spec: &JobSpec) -> Result<(), BadKey> {
    let Some(paths) = &spec.attach else { return Ok(()) };
    attachment::check_count(paths.len()).map_err(BadKey::at("attach"))?;
    if spec.to.as_deref() == Some("none") {
        return BadKey::refuse("attach", "`attach` sends nothing with to = \"none\"; take one of them out");
    }
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let cause = match attachment::check_name(&name) {
            Ok(()) if name.contains('*') => "it is no pattern; name each file".to_owned(),
            Ok(()) if spec.is_turn() && (path.has_root() || path.starts_with("~") || path.starts_with("..")) => {
                "a turn's file is named from its workspace, like \"out/chart.png\"".to_owned()
            }
            Ok(()) => continue,
            Err(cause) => cause,
        };
        return BadKey::refuse("attach", format!("`attach` cannot have {path:?}: {cause}"));
    }
    Ok(())
}

fn check_warn_after(warn_after: Option<TimeDelta>, timeout: TimeDelta) -> Result<(), BadKey> {
    let Some(warn_after) = warn_after.filter(|&after| after >= timeout) else { return Ok(()) };
    let cause = format!("`warn_after` ({warn_after}) must be less than the timeout ({timeout}), which ends the run");
    BadKey::refuse("warn_after", format!("{cause}; lower it, or raise `timeout`"))
}

fn check_command(spec: &JobSpec) -> Result<(), BadKey> {
    if spec.kill_after.is_some_and(|grace| grace > MAX_KILL_AFTER) {
        return BadKey::refuse("kill_after", format!("`kill_after` must be {MAX_KILL_AFTER} or less"));
    }
    let is_valid_argument = |text: &str| !text.contains('\0') && text.len() <= MAX_ARGUMENT_BYTES;
    for (key, command) in
        [("run", &spec.run), ("gate", &spec.gate), ("stream", &spec.stream), ("on_exit", &spec.on_exit)]
    {
        let Some(command) = command else { continue };
        if command.is_empty() {
            return BadKey::refuse(key, format!("`{key}` is empty; give it a command"));
        }
        if !command.arguments().iter().all(|argument| is_valid_argument(argument)) {
            return BadKey::refuse(key, format!("`{key}` has a NUL or is over 128 KiB; put the script in a file"));
        }
    }
    for (name, value) in spec.env.iter().flatten() {
        if name.is_empty()
            || name.contains(['=', '\0'])
            || matches!(value, Secret::Text(text) if !is_valid_argument(text))
        {
            return BadKey::refuse("env", format!("{name:?} and its value cannot be an environment variable"));
        }
        value.check_source().map_err(BadKey::at("env"))?;
    }
    Ok(())
}
