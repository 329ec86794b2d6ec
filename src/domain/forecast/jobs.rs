//! Applies a draft to the running jobs as a reload would, and lists what that changes.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use super::{
    Draft,
    baseline::{Baseline, RunningJob},
    changes::{self, ChangedJob, Changes, KeyChange, Setting, Settings},
    history::History,
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{problem::Problem, redaction::Redactor},
        job::{
            DisabledReason, Job, JobDefinition, JobSource,
            health::Health,
            occurrence::SlotPolicy,
            spec::{JobSpec, TRIGGERS},
            trigger::after::AfterOn,
        },
        run::plan::Plan,
    },
};

/// A job as it would be once the draft is saved.
pub struct DraftJob {
    pub job: Job,
    pub plan: Plan,
    pub policy: SlotPolicy,
    pub after_on: AfterOn,
    pub trigger: String,
    pub health: Health,
    pub history: History,
    /// Whether the job's runs follow from the clock alone, directly or through the jobs that it follows.
    pub is_predictable: bool,
}

impl DraftJob {
    pub fn name(&self) -> &str {
        &self.job.definition.name
    }

    /// Returns the job's first slot that has not been admitted, if it has slots.
    pub fn cursor(&self) -> Option<Timestamp> {
        self.job.next_at.filter(|_| self.job.definition.spec.is_timed())
    }
}

/// Returns the jobs that would exist, ordered by name, and how they and the other tables differ from the baseline. A
/// removed job that is running now stays in the list as a disabled one, because its run keeps its lock and its place.
pub fn apply(draft: &Draft, baseline: Option<&Baseline>, now: Timestamp) -> Result<(Vec<DraftJob>, Changes), Problem> {
    let running: BTreeMap<_, _> =
        baseline.iter().flat_map(|baseline| &baseline.jobs).map(|job| (job.name.as_str(), job)).collect();
    let mut definitions: BTreeMap<_, _> = draft.jobs.iter().map(|job| (job.name.as_str(), job.clone())).collect();
    let settings = baseline.map(|baseline| changes::compare(&baseline.settings, &draft.settings)).unwrap_or_default();
    let open_runs = baseline.map_or(&[][..], |baseline| &baseline.open_runs);
    let mut changes = Changes { settings, ..Changes::default() };
    for (&name, old) in running.iter().filter(|(_, old)| old.removed_at.is_none()) {
        if old.source.is_stored() {
            definitions.entry(name).or_insert_with(|| draft.catalog.define(name, old.source, old.spec.clone()));
        } else if !definitions.contains_key(name) && (old.enabled || old.source != JobSource::Heartbeat) {
            // A heartbeat that has left the config stays stored, as a disabled job.
            changes.removed.push(name.to_owned());
            if open_runs.iter().any(|run| run.job == name && run.running_since.is_some()) {
                let spec = JobSpec { enabled: Some(false), ..old.spec.clone() };
                definitions.insert(name, draft.catalog.define(name, old.source, spec));
            }
        }
    }

    let mut jobs = Vec::with_capacity(definitions.len());
    for (name, definition) in definitions {
        let old = running.get(name).copied();
        let keys = changes::keys_of_job(&definition, draft.catalog, draft.redactor);
        match old.filter(|old| old.removed_at.is_none()).map(|old| changed_keys(old, &definition, &keys)) {
            None => changes.added.push(name.to_owned()),
            Some(keys) if keys.is_empty() || changes.removed.iter().any(|removed| removed == name) => {}
            Some(keys) => changes.changed.push(ChangedJob { name: name.to_owned(), keys }),
        }
        let (catalog, plan) = (draft.catalog, draft.catalog.plan(&definition));
        let after_on = catalog.effective_spec(definition.source, &definition.spec).after_on;
        let history = old.map(|old| history_for(old, &definition, &plan, draft, &changes.settings));
        let health = old.filter(|old| old.has_spec_of(&definition)).map(|old| old.health.clone());
        let policy = catalog.policy(&definition);
        let job =
            define(definition, old, now, draft).map_err(|cause| Problem::invalid(format!("job {name:?}: {cause}")))?;
        jobs.push(DraftJob {
            is_predictable: false,
            trigger: describe_trigger(&keys),
            after_on: after_on.unwrap_or_default(),
            health: health.unwrap_or_default(),
            history: history.unwrap_or_default(),
            job,
            plan,
            policy,
        });
    }
    mark_predictable(&mut jobs);
    Ok((jobs, changes))
}

fn define(new: JobDefinition, old: Option<&RunningJob>, now: Timestamp, draft: &Draft) -> Result<Job, String> {
    let is_current = |old: &Job| old.removed_at.is_none() && old.disabled != Some(DisabledReason::Unreadable);
    match old.map(|old| old.to_job(&new)) {
        Some(old) if old.definition == new && is_current(&old) => Ok(old),
        old => Job::define(new, old.as_ref(), now, draft.catalog.find_zone),
    }
}

fn changed_keys(old: &RunningJob, new: &JobDefinition, new_keys: &Settings) -> Vec<KeyChange> {
    let mut changes = changes::compare(&old.keys, new_keys);
    if !changes.is_empty() {
        let [old_own, new_own] = [&old.spec, &new.spec].map(|spec| changes::flatten(spec.keys(), &Redactor::default()));
        for change in &mut changes {
            change.inherited = !old_own.contains_key(&change.key) && !new_own.contains_key(&change.key);
        }
        // The own keys of a job that was added by command differ only where the API has removed a secret.
        changes.retain(|change| change.inherited || !new.source.is_stored());
    }
    if old.source != new.source {
        let [old, new] = [old.source, new.source].map(|source| Some(source.as_str().into()));
        changes.push(KeyChange { key: "source".to_owned(), old, new, inherited: false });
    }
    changes
}

/// Returns what the job's past runs say about it under its new definition.
fn history_for(old: &RunningJob, new: &JobDefinition, plan: &Plan, draft: &Draft, settings: &[KeyChange]) -> History {
    if old.calls_model != new.calls_model() {
        return History::default();
    }
    let mut history = old.history.clone();
    if plan.gate.is_none() && (old.keys.contains_key("gate") || new.source != JobSource::Heartbeat) {
        history = history.without_gate();
    }
    let Some(model) = plan.turn().and_then(|turn| turn.model.as_deref()) else { return history };
    let price_keys = format!("models.{model}.price.");
    let is_repriced =
        old.model.as_deref() != Some(model) || settings.iter().any(|change| change.key.starts_with(&price_keys));
    if is_repriced { history.repriced(draft.prices.get(model).copied()) } else { history }
}

/// Describes a trigger by its key, and by its value unless that is a command or a table.
fn describe_trigger(keys: &Settings) -> String {
    let shown = |(key, setting): (&String, &Setting)| {
        let value = if let Setting::Shown(value) = setting { value.clone() } else { Value::Null };
        (key.split('.').next().unwrap_or_default().to_owned(), value)
    };
    let keys: Map<_, _> = keys.iter().map(shown).collect();
    let key = ["expect"].into_iter().chain(TRIGGERS).find(|key| keys.contains_key(*key)).unwrap_or("manual");
    match keys.get(key).filter(|_| ["at", "every", "cron", "after", "expect"].contains(&key)) {
        Some(Value::String(text)) => format!("{key} {text}"),
        Some(Value::Array(names)) => {
            format!("{key} {}", names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "))
        }
        _ => key.to_owned(),
    }
}

/// Marks the jobs that have slots or are disabled, and then each job that follows only marked jobs.
fn mark_predictable(jobs: &mut [DraftJob]) {
    let mut followers = HashMap::<&str, Vec<usize>>::new();
    let mut unmarked_upstreams = Vec::with_capacity(jobs.len());
    for (index, job) in jobs.iter().enumerate() {
        let upstreams = job.job.definition.spec.upstreams();
        upstreams.iter().for_each(|name| followers.entry(name).or_default().push(index));
        unmarked_upstreams.push(upstreams.len());
    }
    let follows_the_clock = |job: &DraftJob| job.cursor().is_some() || job.job.has_fired() || !job.job.is_active();
    let mut marked: Vec<_> = jobs.iter().map(follows_the_clock).collect();
    let mut pending: Vec<_> = (0..jobs.len()).filter(|&index| marked[index]).collect();
    while let Some(index) = pending.pop() {
        for &follower in followers.get(jobs[index].name()).into_iter().flatten() {
            unmarked_upstreams[follower] -= 1;
            if unmarked_upstreams[follower] == 0 && !marked[follower] {
                marked[follower] = true;
                pending.push(follower);
            }
        }
    }
    jobs.iter_mut().zip(marked).for_each(|(job, is_marked)| job.is_predictable = is_marked);
}
