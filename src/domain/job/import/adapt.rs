//! Adapts an import candidate to the config. Anything that the config lacks is left out of the job and reported,
//! together with the TOML table that would add it.

use serde_json::json;

use super::{
    Candidate, CandidateReport, Destination, EarlierImport, ImportContext, ImportStatus, ImportWrite, ImportedJob,
    prompt,
};
use crate::{
    calendar::Timestamp,
    domain::{
        agent::tool::{SEARCH_NEEDS_CONFIG, Tool, ToolSet},
        base::{
            session_key::MAIN,
            text::{check_name, digest, one_line_excerpt, slugify},
            toml_table::table,
        },
        job::{DisabledReason, Job, JobSource, catalog::Catalog, heartbeat::Scratch, spec::JobSpec},
    },
};

/// A candidate's spec while it is being adapted, with the notes and the missing config tables for the report.
struct CandidateAdapter<'a> {
    catalog: &'a Catalog,
    now: Timestamp,
    spec: JobSpec,
    notes: Vec<String>,
    config: Vec<String>,
}

impl Candidate {
    /// Returns the report on this candidate, and what the import should store for it, if anything.
    pub fn adapt(
        &self,
        found: ImportContext,
        catalog: &Catalog,
        now: Timestamp,
    ) -> (CandidateReport, Option<ImportWrite>) {
        let mut adapter =
            CandidateAdapter { catalog, now, spec: self.keys.clone(), notes: self.notes.clone(), config: Vec::new() };
        let (fate, job, write) = match (&self.refusal, &self.scratch, found.earlier.clone()) {
            (_, _, Some(EarlierImport { job, imported_spec, is_untouched: false })) => {
                adapter.adapt_keys(self);
                let [then, now] = [imported_spec, adapter.spec.clone()].map(|spec| JobSpec { start: None, ..spec });
                let note =
                    "it would now come out otherwise, but you have enabled or edited it; to import it anew, remove it";
                (adapter.notes, adapter.config) = (Vec::from_iter((then != now).then(|| note.to_owned())), Vec::new());
                (ImportStatus::Kept, Some(job), None)
            }
            (Some(cause), ..) => adapter.refuse(cause.clone()),
            (_, Some(scratch), _) => adapter.heartbeat(self, scratch, &found),
            _ => adapter.job(self, found).unwrap_or_else(|cause| adapter.refuse(cause)),
        };
        let job = job.map(|job| adapter.describe(job));
        let (Self { source, place, .. }, CandidateAdapter { notes, config, .. }) = (self.clone(), adapter);
        (CandidateReport { source, place, imported: fate != ImportStatus::Refused, fate, notes, config, job }, write)
    }
}

/// The candidate's status, the job to show in the report, and what to store.
type Adapted = (ImportStatus, Option<Job>, Option<ImportWrite>);

impl CandidateAdapter<'_> {
    fn refuse(&mut self, cause: String) -> Adapted {
        (self.notes, self.config) = (vec![cause], Vec::new());
        (ImportStatus::Refused, None, None)
    }

    fn job(
        &mut self,
        candidate: &Candidate,
        ImportContext { earlier, free_name, conflicting_name, .. }: ImportContext,
    ) -> Result<Adapted, String> {
        let (catalog, earlier) = (self.catalog, earlier.map(|earlier| earlier.job));
        let name = earlier.as_ref().map_or(free_name, |job| job.definition.name.clone());
        check_name("job", &name)?;
        self.adapt_keys(candidate);
        catalog.check_job(&self.spec).map_err(|bad| bad.message)?;
        let definition = catalog.define(&name, JobSource::Cli, self.spec.clone());
        if let Some(namesake) = conflicting_name.filter(|_| earlier.is_none()) {
            self.notes.push(format!(
                "there is another job named {namesake}; if this one replaces it, remove that, or both will run"
            ));
        }
        self.notes.extend(catalog.warnings(&definition, self.now));
        if definition.calls_model() && catalog.models.is_empty() && self.config.is_empty() {
            self.config.push(table(&["models", "main"], &json!({"api": "anthropic", "name": "THE MODEL'S NAME"})));
        }
        let job = Job::define(definition, None, self.now, catalog.find_zone)?;
        let is_overdue = job.is_overdue(self.now);
        // A repeated import keeps the earlier reason for being disabled, because the job may have been turned off at
        // its source only as a result of the first import.
        let default_reason =
            if candidate.is_enabled && !is_overdue { DisabledReason::Imported } else { DisabledReason::Operator };
        let job = job.disable(earlier.as_ref().and_then(|job| job.disabled).unwrap_or(default_reason));
        if job.disabled != Some(DisabledReason::Imported) {
            let cause = if is_overdue { "its time has passed" } else { "it was turned off" };
            self.notes.push(format!("{cause}, so it stays off until `tend jobs enable {name}`"));
        }
        let job = Job { revision: earlier.as_ref().map_or(0, |old| old.revision), ..job };
        Ok(match earlier {
            Some(old) if old.definition.spec == job.definition.spec => (ImportStatus::Kept, Some(old), None),
            earlier => (
                earlier.map_or(ImportStatus::Added, |_| ImportStatus::Updated),
                Some(job.clone()),
                Some(ImportWrite::Job(job.into())),
            ),
        })
    }

    /// Imports a heartbeat. Its settings belong in the config, so only its scratch is stored.
    fn heartbeat(&mut self, candidate: &Candidate, scratch: &str, found: &ImportContext) -> Adapted {
        let agent = candidate.agent();
        let is_set = self.catalog.agents.get(&agent).is_some_and(|agent| agent.heartbeat.is_some());
        if !is_set {
            self.spec.agent = None;
            self.adapt_keys(candidate);
            self.spec.enabled = Some(false);
            self.config.push(table(&["agents", &agent, "heartbeat"], &self.spec.keys().into()));
        }
        if !self.catalog.has_heartbeat(&agent) {
            self.notes.push(format!(
                "once its source is off, give [agents.{agent}.heartbeat] in the config `enabled = true`"
            ));
        }
        let (note, is_new) = match Scratch::check_size(scratch) {
            _ if scratch.trim().is_empty() || found.scratch == scratch => (None, false),
            Err(cause) => (Some(format!("its scratch is left out: {cause}")), false),
            Ok(()) if !found.scratch.trim().is_empty() => {
                (Some(format!("its scratch is left out, as agent {agent} has another")), false)
            }
            Ok(()) => (Some(format!("its scratch is imported, as that of agent {agent}")), true),
        };
        self.notes.extend(note);
        let status = if !is_set {
            ImportStatus::Refused
        } else if is_new {
            ImportStatus::Added
        } else {
            ImportStatus::Kept
        };
        (status, None, is_new.then(|| ImportWrite::Scratch { agent, text: scratch.to_owned() }))
    }

    fn adapt_keys(&mut self, candidate: &Candidate) {
        self.spec.agent = self.spec.agent.take().and_then(|_| self.agent(candidate.agent()));
        self.spec.model = self.spec.model.take().and_then(|model| self.model(&model));
        let agent = self.catalog.agents.get(self.spec.agent.as_deref().unwrap_or(MAIN));
        if self.spec.reasoning.take_if(|_| agent.is_some_and(|agent| agent.is_acp)).is_some() {
            self.notes.push("dropped: its level of thinking, which an outside agent sets for itself".to_owned());
        }
        let has_heartbeat = self.catalog.has_heartbeat(self.spec.agent.as_deref().unwrap_or(MAIN));
        if self.spec.wake.take_if(|_| !has_heartbeat).is_some() {
            self.notes.push("its agent has no heartbeat to wait for, so it wakes the agent at once".to_owned());
        }
        self.check_exec(candidate);
        self.spec.tools = self.spec.tools.take().and_then(|tools| self.tools(&candidate.agent(), tools));
        self.spec.to =
            candidate.destination.as_ref().and_then(|destination| self.route(destination)).or(self.spec.to.take());
        if let (None, Some(to)) = (&self.spec.to, &self.catalog.defaults.to) {
            self.notes.push(format!("it takes `to = {to:?}` from [job_defaults]; give it a `to` to change that"));
        }
    }

    /// Reports something that the config lacks, with the table that would add it.
    fn report_missing(&mut self, note: String, table: String) {
        self.notes.push(note);
        self.config.push(table);
    }

    fn agent(&mut self, name: String) -> Option<String> {
        if !self.catalog.agents.contains_key(&name) {
            let model = self.catalog.agents.get(MAIN).and_then(|main| main.model.as_ref());
            self.report_missing(
                format!("there is no agent {name:?}, so agent {MAIN} runs it"),
                table(&["agents", &name], &json!({"model": model})),
            );
            return None;
        }
        Some(name).filter(|name| name != MAIN)
    }

    /// Returns the name of the configured model that matches `wanted`, which is `PROVIDER/NAME` or an alias.
    fn model(&mut self, wanted: &str) -> Option<String> {
        let (provider, name) = wanted.split_once('/').unwrap_or(("", wanted));
        let found =
            self.catalog.models.iter().find(|(own, model)| *own == wanted || [name, wanted].contains(&&*model.name));
        if found.is_none() {
            let keys = match provider {
                "anthropic" | "openai" | "ollama" => json!({"api": provider, "name": name}),
                "google" => json!({"api": "gemini", "name": name}),
                _ => {
                    json!({"api": "openai", "name": name, "base_url": "https://THE-PROVIDER/v1", "api_key": {"env": "MODEL_API_KEY"}})
                }
            };
            self.report_missing(
                format!("there is no model {wanted:?}, so it uses its agent's"),
                table(&["models", &slugify(name)], &keys),
            );
        }
        // An agent without a `model` uses the only configured one. Once a second is added, it has to name its model.
        if let (None, [only]) = (found, &Vec::from_iter(self.catalog.models.keys())[..]) {
            let agents = self.catalog.agents.iter().filter(|(_, agent)| agent.model.is_some());
            self.config.extend(agents.map(|(agent, _)| table(&["agents", agent], &json!({"model": only}))));
        }
        found.map(|(own, _)| own.clone())
    }

    /// Returns the tools that `agent` has, or would have by default once it is added to the config.
    fn tools_of(&self, agent: &str) -> ToolSet {
        let known = self.catalog.agents.get(agent);
        known.map_or_else(|| self.catalog.tools.narrow(&["default"]), |agent| agent.tools.clone())
    }

    /// Adds notes if the prompt seems to run a command. In the source product an agent can run commands by default, but
    /// in Tend it needs the `exec` tool.
    fn check_exec(&mut self, candidate: &Candidate) {
        let (agent, JobSpec { prompt, event, tools, .. }) = (candidate.agent(), &candidate.keys);
        let had_exec = tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == "*" || tool == "exec"));
        let mut texts = [prompt, event, &candidate.scratch].into_iter().flatten().filter(|_| had_exec);
        let Some(command) = texts.find_map(|text| prompt::command_in(text)).map(one_line_excerpt) else { return };
        let own = self.tools_of(&agent);
        if !own.has("exec") {
            self.report_missing(
                format!("it seems to run a command ({command}), and agent {agent} lacks the tool exec"),
                table(&["agents", &agent], &json!({"tools": ([own.names(), vec!["exec".to_owned()]].concat())})),
            );
        }
        self.notes.push(format!(
            "its commands run in a sandbox, so a script outside the workspace needs `readable` under [agents.{agent}]"
        ));
    }

    /// Returns the wanted tools that are available, or `None` if the job wants them all. Missing tools are reported for
    /// `agent`, even if it does not exist yet and the main agent runs the job instead.
    fn tools(&mut self, agent: &str, mut wanted: Vec<String>) -> Option<Vec<String>> {
        let search = Tool::WebSearch.as_str();
        if !self.catalog.tools.has(search) && wanted.iter().any(|tool| tool == "*" || tool == search) {
            self.notes.push(format!("it cannot search, as {SEARCH_NEEDS_CONFIG}"));
            wanted.retain(|tool| tool != search);
        }
        let of = |agent: &str| self.catalog.agents.get(agent).map(|agent| agent.tools.clone());
        let (own, available) = (self.tools_of(agent), of(agent).or(of(MAIN)).unwrap_or_default());
        if wanted.iter().any(|tool| tool == "*") {
            // A turn that an event starts reads untrusted text, so it has only `read` unless its job names other tools.
            let usual = if self.spec.takes_events() { own.narrow(&["read"]) } else { own.unattended(None) };
            let all = ToolSet::all([]).intersection(&self.catalog.tools).without(Tool::Restart).without(Tool::SetGoal);
            let lacking = all.built_in().filter(|tool| !usual.has(tool.as_str()));
            let place =
                |tool: Tool| if own.has(tool.as_str()) { "its own".to_owned() } else { format!("agent {agent}'s") };
            self.notes
                .extend(lacking.map(|tool| format!("it lacks the tool {tool} until {} `tools` name it", place(tool))));
            return None;
        }
        let lacking: Vec<_> = wanted.iter().filter(|tool| !own.has(tool)).cloned().collect();
        if !lacking.is_empty() {
            let note = format!("agent {agent} lacks the tools: {}", lacking.join(", "));
            self.report_missing(note, table(&["agents", agent], &json!({"tools": ([own.names(), lacking].concat())})));
        }
        Some(wanted.into_iter().filter(|tool| available.has(tool)).collect())
    }

    /// Returns the route to the destination through a configured channel. If there is none, adds a note that says so.
    fn route(&mut self, Destination { kind, address }: &Destination) -> Option<String> {
        let (routes, is_webhook) = (&self.catalog.routes, kind == "webhook");
        let url = address.as_ref().filter(|_| is_webhook).map(digest);
        let new_name = url.as_ref().map_or_else(|| kind.clone(), |url| format!("webhook-{}", &url[..6]));
        let of_its_kind = || routes.channels.iter().filter(|(_, channel)| channel.kind == kind);
        let found = of_its_kind()
            .find(|(name, _)| **name == new_name)
            .or_else(|| of_its_kind().find(|(_, channel)| channel.url_digest == url));
        let Some((name, _)) = found else {
            let instead = address.as_ref().filter(|_| !is_webhook).map(|address| format!(", and not to {address}"));
            let fallback = if self.catalog.defaults.to.is_some() { "the default route" } else { "the owner" };
            self.notes.push(format!(
                "there is no such {kind} channel, so its results go to {fallback}{}",
                instead.unwrap_or_default()
            ));
            self.config
                .extend(channel_keys(kind, address.as_deref()).map(|keys| table(&["channels", &new_name], &keys)));
            return None;
        };
        let to = address
            .as_ref()
            .filter(|_| !is_webhook)
            .map_or_else(|| name.clone(), |address| format!("{name}:{address}"));
        routes
            .check(&to)
            .inspect_err(|cause| self.notes.push(format!("its results go to the owner, as {cause}")))
            .ok()
            .map(|_| to)
    }

    fn describe(&self, job: Job) -> ImportedJob {
        let find_zone = self.catalog.find_zone;
        let running = job.disabled.map_or_else(|| Ok(job.clone()), |_| job.clone().enable(self.now, find_zone));
        let mut keys = job.definition.spec.keys();
        keys.shift_remove("enabled");
        ImportedJob {
            next_at: running.ok().and_then(|job| job.upcoming(1, find_zone).pop()),
            name: job.definition.name,
            enabled: job.disabled.is_none(),
            disabled_reason: job.disabled,
            keys,
        }
    }
}

/// Returns the config keys for a new channel of this kind, or `None` if Tend cannot send to that service.
fn channel_keys(kind: &str, address: Option<&str>) -> Option<serde_json::Value> {
    let token = json!({"env": format!("{}_TOKEN", kind.to_uppercase())});
    Some(match kind {
        "webhook" => json!({"kind": kind, "url": address}),
        "telegram" | "slack" | "discord" => json!({"kind": kind, "token": token}),
        "matrix" => json!({"kind": kind, "base_url": "https://YOUR-HOMESERVER", "token": token}),
        "email" => json!({"kind": kind, "base_url": "smtp://localhost", "from": address}),
        _ => return None,
    })
}
