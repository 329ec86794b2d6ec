//! Explains why an event-triggered job does or does not receive events.

use super::{Explainer, is_not_found};
use crate::{
    domain::{
        base::text::pluralize,
        job::{
            Job, alerts,
            trigger::{event::MAX_BACKLOG_EVENTS, source::EventSource},
        },
    },
    store::{self, ListedJob},
};

impl Explainer<'_> {
    pub async fn explain_event_source(&mut self, job: &Job, source: &EventSource) -> store::Result<()> {
        let name = &job.definition.name;
        self.say(match job.has_fired() {
            true => format!("The command that job \"{name}\" watched has ended."),
            false => format!("Job \"{name}\" is enabled, and waits for {}.", source.describe(name)),
        });
        if let Some(upstream) = job.definition.spec.upstreams().first() {
            match self.store.job(upstream.clone()).await {
                Err(error) if is_not_found(&error) => self.say(format!("There is no job \"{upstream}\" any more.")),
                _ => self.say(format!("`tend why {upstream}` says how that one is faring.")),
            }
        } else if self.overview.safe_mode_since.is_some() {
            self.say("Tend is in safe mode, so it gets no events.");
            self.advise("tend resume");
        }
        Ok(())
    }

    pub async fn explain_events(
        &mut self,
        ListedJob { job, backlog, watch_error, .. }: &ListedJob,
    ) -> store::Result<()> {
        if let Some(error) = watch_error {
            let what =
                if job.definition.spec.gmail.is_some() { "It gets no mail" } else { "Its stream has lately failed" };
            self.say(format!("{what}: {error}"));
        }
        if *backlog > 0 {
            let room = if *backlog >= MAX_BACKLOG_EVENTS { ", and has no room for more" } else { "" };
            self.say(format!("Its backlog holds {}{room}.", pluralize(*backlog, "event")));
        }
        let name = &job.definition.name;
        if job.definition.event_binding.is_some() && !job.definition.timing.is_once() {
            let failed = self.store.failed_events(name.clone()).await?.len();
            alerts::how_to_replay(name, failed).into_iter().for_each(|sentence| self.say(sentence));
        }
        Ok(())
    }
}
