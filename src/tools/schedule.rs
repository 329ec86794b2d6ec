//! `schedule`: an agent's own jobs.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Done, Outcome, Toolbox, cut};
use crate::{
    clock,
    domain::{
        agent_jobs::Planner,
        effect::Effect,
        job::Job,
        text::{check_name, unknown},
        words,
    },
    store::Journal,
};

const TIMES_SHOWN: usize = 3;

words! {
    pub enum Verb {
        Add = "add",
        List = "list",
        Edit = "edit",
        Remove = "remove",
    }
}

#[derive(Deserialize)]
pub struct Schedule {
    action: Verb,
    name: Option<String>,
    #[serde(flatten)]
    keys: Map<String, Value>,
}

impl Toolbox<'_> {
    pub(super) async fn schedule(&self, journal: &Journal, Schedule { action, name, keys }: Schedule) -> Outcome {
        let (run, catalogue) = (&journal.run, &self.config.catalogue);
        let planner = Planner { turn: self.turn, route: run.plan.route.as_ref(), catalogue, now: clock::now() };
        let mut jobs = journal.store.jobs_of_agents().await.map_err(|error| error.to_string())?;
        jobs.retain(|job| planner.sees(&job.definition));
        let own = || {
            let name = name.as_deref().ok_or("`name` is missing; the action \"list\" shows the names")?;
            let names = jobs.iter().map(|job| &job.definition.name);
            let job = jobs
                .iter()
                .find(|job| job.definition.name == name)
                .ok_or_else(|| unknown("job of yours", name, names))?;
            Planner::check_is_still_its_own(&job.definition).map(|()| job)
        };
        let by = format!("agent {} in {}", self.turn.agent, run.id);
        let job = match action {
            Verb::List if jobs.is_empty() => return Done::with("You have no jobs.", None),
            Verb::List => return Done::with(cut(jobs.iter().map(|job| self.describe(job) + "\n").collect()), None),
            Verb::Remove => {
                let job = own()?.definition.name.clone();
                return Done::with(format!("Removed {job}."), Effect::RemoveJob { job, by });
            }
            Verb::Edit => own().and_then(|old| planner.define(&old.definition.name, keys, Some(old)))?,
            Verb::Add => {
                let name = name.clone().unwrap_or_else(|| format!("job-{:06x}", fastrand::u32(..1 << 24)));
                check_name("job", &name).and_then(|()| planner.define(&name, keys, None))?
            }
        };
        let warnings =
            catalogue.warnings(&job.definition, planner.now).into_iter().map(|warning| format!("\nWarning: {warning}"));
        let text = format!("Saved: {}{}", self.describe(&job), warnings.collect::<String>());
        Done::with(text, Effect::DefineJob { job: Box::new(job), is_new: action == Verb::Add, by })
    }

    fn describe(&self, job: &Job) -> String {
        let catalogue = &self.config.catalogue;
        let zone = catalogue.zone_of(&job.definition).unwrap_or_else(|_| catalogue.zone.clone());
        let schedule = job.schedule(catalogue.find_zone);
        let times = schedule.iter().flat_map(|schedule| schedule.firings(job.next_at).take(TIMES_SHOWN));
        let next = job.disabled.map_or_else(
            || times.map(|at| zone.show(at)).collect::<Vec<_>>().join("; "),
            |why| format!("never ({why})"),
        );
        format!("{} {}. Next: {next}", job.definition.name, json!(job.definition.spec))
    }
}
