//! Explains when a job runs, or why it does not.

use super::{Explainer, is_not_found};
use crate::{
    domain::{
        base::text::pluralize,
        job::{DisabledReason, JobSource},
        run::{Status, dry_run},
    },
    explain::JobPathChecker,
    store::{self, ListedJob, StoreError},
};

impl Explainer<'_> {
    pub async fn explain_job(&mut self, name: &str) -> store::Result<()> {
        let runs = self.store.relevant_runs(name.to_owned()).await?;
        match self.store.job(name.to_owned()).await {
            Ok(job) => self.explain_job_state(&job).await?,
            Err(error) if is_not_found(&error) && !runs.is_empty() => {
                self.say(format!("There is no job \"{name}\" any more, but its history is kept."));
            }
            Err(StoreError::Broken(cause)) => {
                self.say(format!("Job \"{name}\" cannot be read, so it does not run: {cause}."));
                self.say(
                    "If the config declares it, `tend reload` restores it. Otherwise remove it, and add it again.",
                );
                self.advise(format!("tend jobs remove {name}"));
            }
            Err(error) => return Err(error),
        }
        if runs.is_empty() {
            self.say("It has not run yet.");
        }
        for id in runs {
            let detail = self.store.run(id).await?;
            // A slot that is skipped because of a long run needs no advice of its own, so the advice points to the long
            // run.
            if detail.run.status == Status::Running {
                self.advise(format!("tend tasks show {}", detail.run.id));
            }
            self.explain_run(&detail).await?;
        }
        if let Some(run) = self.store.last_ended_run(dry_run::stored_job_name(name)).await? {
            self.say(format!(
                "Its latest dry run, {}, {}. A dry run does not count as a run of the job.",
                run.id,
                run.status.describe()
            ));
        }
        Ok(())
    }

    async fn explain_job_state(&mut self, listed @ ListedJob { job, health, .. }: &ListedJob) -> store::Result<()> {
        let (definition, catalog) = (&job.definition, &self.config.catalog);
        match (job.disabled, definition.event_source()) {
            (Some(why), _) => self.explain_disabled(&definition.name, definition.source, why, health.strikes),
            _ if let Some((expectation, calls)) = definition.expectation().zip(listed.calls.as_ref()) => {
                self.explain_calls(&definition.name, expectation, calls);
            }
            (None, Some(source)) => self.explain_event_source(job, source).await?,
            (None, None) if definition.spec.is_manual() => self.explain_manual(listed),
            (None, None) if definition.runs_at_boot() => self.explain_boot(&definition.name),
            (None, None) => self.explain_schedule(listed),
        }
        if let Some(description) = &definition.spec.description {
            self.say(format!("Its description is \"{description}\"."));
        }
        let file = self.config.file_of(&definition.name);
        if !definition.source.is_stored() && file != self.config.paths.config {
            self.say(format!("It is declared in {}.", file.display()));
        }
        self.explain_events(listed).await?;
        if job.disabled.is_some() {
            return Ok(());
        }
        if let Some(wait) = self.absent_gateway(definition.pinned_gateway.as_ref()).await? {
            self.say(format!("It {wait}."));
        }
        let lacking = JobPathChecker::default().first_problem(self.config, definition).await;
        for warning in catalog.warnings(definition, self.now).into_iter().chain(lacking) {
            self.say(format!("Note that {warning}."));
        }
        let pause = self.overview.pause.clone().filter(|_| definition.spec.is_held_by_pause());
        if let Some(pause) = pause.filter(|pause| pause.applies_to(definition.calls_model())) {
            let effect = match (definition.timing.is_once(), definition.event_source()) {
                (true, _) => "it waits",
                (false, Some(_)) => "its events wait",
                (false, None) if definition.runs_at_boot() => "its run waits",
                (false, None) => "its slots are skipped",
            };
            self.say(format!("{}, so {effect}.", pause.describe(self.now)));
            self.advise("tend resume");
        }
        if let Some(warn_after) = catalog.plan(definition).warn_after {
            self.say(format!("A run of it counts as slow once it has worked for {warn_after} (`warn_after`)."));
        }
        if self.config.retention.days.is_some()
            && let Some(limit) = self.store.run_limit_reached_by(definition.name.clone()).await?
        {
            self.say(format!(
                "Only its last {limit} runs are kept, which may cover less than `days`. To keep more, raise `runs` \
                 under [retention]."
            ));
        }
        if health.failures > 0 {
            let until = health
                .backs_off_until(self.now)
                .map(|until| format!(", and backs off until {}", catalog.zone.show(until)));
            self.say(format!(
                "It has failed {} since its last success{}.",
                pluralize(health.failures, "time"),
                until.unwrap_or_default()
            ));
        }
        Ok(())
    }

    fn explain_manual(&mut self, ListedJob { job, .. }: &ListedJob) {
        let name = &job.definition.name;
        self.say(format!("Job \"{name}\" is manual, so it runs only by `tend jobs run {name}`."));
    }

    fn explain_boot(&mut self, name: &str) {
        self.say(format!(
            "Job \"{name}\" is enabled, and runs when the gateway first starts after each boot of its host."
        ));
        self.say(format!(
            "Adding or enabling it once the gateway has started does not run it. `tend jobs run {name}` does."
        ));
        if !self.config.scheduler.enabled {
            self.say("It is skipped while `enabled` is false under [scheduler], or TEND_SKIP_CRON is 1.");
        }
    }

    fn explain_schedule(&mut self, ListedJob { job, open_run, .. }: &ListedJob) {
        let (definition, catalog) = (&job.definition, &self.config.catalog);
        let name = &definition.name;
        let next = job.schedule(catalog.find_zone).map(|schedule| schedule.firings(job.next_at).next());
        self.say(match next {
            Ok(Some(_)) if !self.config.scheduler.enabled => format!("Job \"{name}\" is enabled."),
            Ok(Some(at)) => format!("Job \"{name}\" is enabled, and is next due {}.", self.format_time(at)),
            Ok(None) => format!("Job \"{name}\" is enabled, and has no slot to come."),
            Err(cause) => format!("Job \"{name}\" is enabled, but its schedule cannot be worked out: {cause}."),
        });
        if definition.timing.stagger.millis() > 0 {
            self.say(format!("It is staggered by {}; `exact` turns that off.", definition.timing.stagger));
        }
        if let Some(last) = job.last_due_at.filter(|&last| last > self.now) {
            self.say(format!(
                "The clock was stepped back, and its slots up to {} are not repeated.",
                catalog.zone.show(last)
            ));
        }
        if !self.config.scheduler.enabled {
            self.say("No timed job fires, because `enabled` is false under [scheduler], or TEND_SKIP_CRON is 1.");
            self.say("Change that to put it back on schedule. Until then it runs only by hand.");
            self.advise_to_run(open_run, format!("tend jobs run {name}"));
        }
    }

    fn explain_disabled(&mut self, name: &str, source: JobSource, why: DisabledReason, strikes: u32) {
        let sentence = match why {
            DisabledReason::Definition if source == JobSource::Heartbeat => {
                "is off, as its agent has no enabled `heartbeat` table in the config".to_owned()
            }
            DisabledReason::Skipped => format!("{}, and now runs only by `tend jobs run {name}`", why.describe()),
            DisabledReason::Failures => format!("was disabled after {} in a row", pluralize(strikes, "failure")),
            _ => why.describe().to_owned(),
        };
        let advice = match why {
            DisabledReason::Imported => Some("tend jobs enable --imported".to_owned()),
            DisabledReason::Definition if source == JobSource::Heartbeat => None,
            // For a one-shot job, the advice about its run takes priority.
            DisabledReason::Done | DisabledReason::Failed | DisabledReason::Skipped => None,
            _ => Some(format!("tend jobs enable {name}")),
        };
        self.say(format!("Job \"{name}\" {sentence}."));
        advice.into_iter().for_each(|advice| self.advise(advice));
    }
}
