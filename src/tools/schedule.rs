//! Implements the `schedule` tool, with which an agent manages its own jobs.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    CallEnd, Outcome, Toolbox,
    arguments::{arguments_without_placeholders, is_placeholder},
    truncate_result,
};
use crate::{
    clock,
    domain::{
        agent::{addresses::Sites, tool::Tool},
        base::{
            string_enum,
            text::{check_name, unknown_name_message},
        },
        effect::Effect,
        gateway::pause::{Pause, idle_warnings},
        job::{Job, agent_jobs::AgentJobEditor},
        run::journal::ToolCall,
    },
    store::Journal,
};

/// How many of a job's next firing times the model is shown.
const TIMES_SHOWN: usize = 3;

string_enum! {
    pub enum Verb {
        Add = "add",
        List = "list",
        Edit = "edit",
        Remove = "remove",
        Why = "why",
        Pause = "pause",
        Resume = "resume",
        Run = "run",
    }
}

#[derive(Deserialize)]
struct Schedule {
    action: Verb,
    name: Option<String>,
    #[serde(flatten)]
    keys: Map<String, Value>,
}

impl Toolbox<'_> {
    pub(super) async fn schedule(&self, journal: &Journal, call: &ToolCall) -> Outcome {
        let Schedule { action, name, keys } = arguments_without_placeholders(call)?;
        if let Some(key) = keys.keys().next().filter(|_| !matches!(action, Verb::Add | Verb::Edit)) {
            return Err(format!("the action \"{action}\" takes only `name`, so nothing was done; leave `{key}` out"));
        }
        let handed_down = keys.get("prompt").and_then(Value::as_str).and_then(|prompt| self.sites_for_job(prompt));
        let (run, catalog) = (&journal.run, &self.config.catalog);
        let planner = AgentJobEditor { turn: self.turn, route: run.plan.route.as_ref(), catalog, now: clock::now() };
        let mut jobs = journal.store.list_agent_jobs().await.map_err(|error| error.to_string())?;
        jobs.retain(|job| planner.can_see(&job.definition));
        let given_name = || name.as_deref().ok_or("`name` is missing; the action \"list\" shows the names");
        let named = || {
            let name = given_name()?;
            let names = jobs.iter().map(|job| &job.definition.name);
            jobs.iter()
                .find(|job| job.definition.name == name)
                .ok_or_else(|| unknown_name_message("job of yours", name, names))
        };
        let own = || named().and_then(|job| AgentJobEditor::check_editable_by_agent(&job.definition).map(|()| job));
        let pause = journal.store.active_pause().await.map_err(|error| error.to_string())?;
        let describe = |job: &Job| self.describe(job, pause.as_ref());
        let by = format!("agent {} in {}", self.turn.agent, run.id);
        let job = match action {
            Verb::Why | Verb::Pause | Verb::Resume | Verb::Run if !self.turn.manages_jobs() => {
                return Err(format!("the action \"{action}\" is only for the owner's own chat"));
            }
            Verb::Why => return self.explain_job(journal, given_name()?).await,
            Verb::Pause | Verb::Resume => {
                return self.switch_job(journal, given_name()?, action == Verb::Resume, by).await;
            }
            Verb::Run => return self.run_job(journal, given_name()?, by).await,
            Verb::List if self.turn.manages_jobs() && named().is_err() => {
                return self.list_all_jobs(journal, name.as_deref().unwrap_or_default(), &jobs).await;
            }
            Verb::List if jobs.is_empty() => return CallEnd::with("You have no jobs.", None),
            Verb::List if name.is_some() => return CallEnd::with(truncate_result(describe(named()?)), None),
            Verb::List => {
                return CallEnd::with(truncate_result(jobs.iter().map(|job| describe(job) + "\n").collect()), None);
            }
            Verb::Remove => {
                let job = own()?.definition.name.clone();
                return CallEnd::with(format!("Removed {job}."), Effect::RemoveJob { job, by });
            }
            Verb::Edit => {
                let old = own()?;
                check_edit(journal, old, &keys)?;
                planner.define(&old.definition.name, keys, Some(old), handed_down)?
            }
            Verb::Add => {
                let name = name.clone().unwrap_or_else(|| format!("job-{:06x}", fastrand::u32(..1 << 24)));
                // The store refuses a name that is taken, but a dry run's call never gets that far.
                if run.is_dry() && journal.store.job(name.clone()).await.is_ok() {
                    return Err(format!("job {name:?} exists already"));
                }
                check_name("job", &name).and_then(|()| planner.define(&name, keys, None, handed_down))?
            }
        };
        let warnings =
            catalog.warnings(&job.definition, planner.now).into_iter().map(|warning| format!("\nWarning: {warning}"));
        let remarks = if action == Verb::Edit { kept_keys_remark(&job, call) } else { None };
        let remarks =
            remarks.into_iter().chain(fetch_limit_remark(&job).map(str::to_owned)).map(|remark| format!("\n{remark}"));
        let text = format!("Saved: {}{}", describe(&job), warnings.chain(remarks).collect::<String>());
        CallEnd::with(text, Effect::DefineJob { job: Box::new(job), is_new: action == Verb::Add, by })
    }

    /// Returns the sites that a job may fetch if an exposed turn wrote its prompt. A person who approved the call has
    /// seen the prompt, so every host in it counts as chosen.
    fn sites_for_job(&self, prompt: &str) -> Option<Sites> {
        self.exposure
            .inherited_sites(prompt)
            .map(|sites| if self.is_approved { Sites::named_in(prompt) } else { sites })
    }

    fn describe(&self, job: &Job, pause: Option<&Pause>) -> String {
        let catalog = &self.config.catalog;
        let zone = catalog.zone_of(&job.definition).unwrap_or_else(|_| catalog.zone.clone());
        let schedule = job.schedule(catalog.find_zone);
        let times = schedule.iter().flat_map(|schedule| schedule.firings(job.next_at).take(TIMES_SHOWN));
        let next = job.disabled.map_or_else(
            || times.map(|at| zone.show(at)).collect::<Vec<_>>().join("; "),
            |why| format!("never, as it {}", why.describe()),
        );
        let idle = idle_warnings(&job.definition, pause, self.config.scheduler.enabled).into_iter();
        let idle: String = idle.filter(|_| job.disabled.is_none()).map(|why| format!("\nWarning: {why}")).collect();
        format!("{} {}. Next: {next}{idle}", job.definition.name, json!(job.definition.spec))
    }
}

const HOW_TO_REMOVE_KEY: &str = "An empty value changes nothing. To take a key out, remove the job and add it again";

fn check_edit(journal: &Journal, old: &Job, keys: &Map<String, Value>) -> Result<(), String> {
    if keys.is_empty() {
        return Err(format!("the call gives no key to change. {HOW_TO_REMOVE_KEY}"));
    }
    let old = json!(old.definition.spec);
    keys.iter().try_for_each(|(key, new)| journal.redactor.check_edit(key, &old[key], new)).map_err(|bad| bad.message)
}

/// Returns a remark that lists the keys which the model passed as empty, perhaps to remove them, and which were kept.
fn kept_keys_remark(job: &Job, call: &ToolCall) -> Option<String> {
    let spec = json!(job.definition.spec);
    let given = call.arguments.as_object()?.iter();
    let kept = given.filter(|(key, value)| is_placeholder(value) && !spec[key].is_null()).map(|(key, _)| key.as_str());
    let kept = kept.collect::<Vec<_>>().join(", ");
    (!kept.is_empty()).then(|| format!("Kept as they were: {kept}. {HOW_TO_REMOVE_KEY}."))
}

/// Returns a remark for the model if the job may fetch only from certain sites.
fn fetch_limit_remark(job: &Job) -> Option<&'static str> {
    let is_limited = job.definition.creator.as_ref()?.handed_down.is_some();
    let can_fetch = job.definition.spec.tools.iter().flatten().any(|name| name == Tool::Fetch.as_str());
    (is_limited && can_fetch)
        .then_some("It can fetch only from the sites that its prompt names, and follow their links.")
}
