//! Explains when a job runs, or why it does not.

use super::{Story, is_not_found};
use crate::{
    diagnose::doctor::job_paths::JobPaths,
    domain::{
        base::text::counted,
        job::{Disabled, Source},
        run::Status,
    },
    store::{self, ListedJob, StoreError},
};

impl Story<'_> {
    pub async fn job(&mut self, name: &str) -> store::Result<()> {
        let runs = self.store.telling_runs(name.to_owned()).await?;
        match self.store.job(name.to_owned()).await {
            Ok(job) => self.standing(&job).await?,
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
            self.run(&detail).await?;
        }
        Ok(())
    }

    async fn standing(&mut self, listed @ ListedJob { job, health, .. }: &ListedJob) -> store::Result<()> {
        let (definition, catalogue) = (&job.definition, &self.config.catalogue);
        match (job.disabled, definition.feed()) {
            (Some(why), _) => self.disabled(&definition.name, definition.source, why, health.strikes),
            (None, Some(feed)) => self.feed(job, feed).await?,
            (None, None) => self.schedule(listed),
        }
        self.events(listed).await?;
        if job.disabled.is_some() {
            return Ok(());
        }
        if let Some(wait) = self.absent_gateway(definition.pin.as_ref()).await? {
            self.say(format!("It {wait}."));
        }
        let lacking = JobPaths::default().fault(self.config, definition).await;
        for warning in catalogue.warnings(definition, self.now).into_iter().chain(lacking) {
            self.say(format!("Note that {warning}."));
        }
        if let Some(pause) = self.overview.pause.clone().filter(|pause| pause.holds(definition.calls_a_model())) {
            let effect = match (definition.timing.is_once(), definition.feed()) {
                (true, _) => "it waits",
                (false, Some(_)) => "its events wait",
                (false, None) => "its slots are skipped",
            };
            self.say(format!("{}, so {effect}.", pause.describe(self.now)));
            self.advise("tend resume");
        }
        if health.failures > 0 {
            let until = health
                .backs_off_until(self.now)
                .map(|until| format!(", and backs off until {}", catalogue.zone.show(until)));
            self.say(format!(
                "It has failed {} since its last success{}.",
                counted(health.failures, "time"),
                until.unwrap_or_default()
            ));
        }
        Ok(())
    }

    fn schedule(&mut self, ListedJob { job, open_run, .. }: &ListedJob) {
        let (definition, catalogue) = (&job.definition, &self.config.catalogue);
        let name = &definition.name;
        let next = job.schedule(catalogue.find_zone).map(|schedule| schedule.firings(job.next_at).next());
        self.say(match next {
            Ok(Some(_)) if !self.config.scheduler.enabled => format!("Job \"{name}\" is enabled."),
            Ok(Some(at)) => format!("Job \"{name}\" is enabled, and is next due {}.", self.time(at)),
            Ok(None) => format!("Job \"{name}\" is enabled, and has no slot to come."),
            Err(cause) => format!("Job \"{name}\" is enabled, but its schedule cannot be worked out: {cause}."),
        });
        if definition.timing.stagger.millis() > 0 {
            self.say(format!("It is staggered by {}; `exact` turns that off.", definition.timing.stagger));
        }
        if let Some(last) = job.last_due_at.filter(|&last| last > self.now) {
            self.say(format!(
                "The clock was stepped back, and its slots up to {} are not repeated.",
                catalogue.zone.show(last)
            ));
        }
        if !self.config.scheduler.enabled {
            self.say("No timed job fires, because `enabled` is false under [scheduler], or TEND_SKIP_CRON is 1.");
            self.say("Change that to put it back on schedule. Until then it runs only by hand.");
            self.advise_to_run(open_run, format!("tend jobs run {name}"));
        }
    }

    fn disabled(&mut self, name: &str, source: Source, why: Disabled, strikes: u32) {
        let sentence = match why {
            Disabled::Definition if source == Source::Heartbeat => {
                "is off, as its agent has no enabled `heartbeat` table in the config".to_owned()
            }
            Disabled::Skipped => format!("{}, and now runs only by `tend jobs run {name}`", why.describe()),
            Disabled::Failures => format!("was disabled after {} in a row", counted(strikes, "failure")),
            _ => why.describe().to_owned(),
        };
        let advice = match why {
            Disabled::Imported => Some("tend jobs enable --imported".to_owned()),
            Disabled::Definition if source == Source::Heartbeat => None,
            // For a one-shot job, the advice about its run takes priority.
            Disabled::Done | Disabled::Failed | Disabled::Skipped => None,
            _ => Some(format!("tend jobs enable {name}")),
        };
        self.say(format!("Job \"{name}\" {sentence}."));
        advice.into_iter().for_each(|advice| self.advise(advice));
    }
}
