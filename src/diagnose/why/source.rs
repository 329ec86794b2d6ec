//! Explains why an event-triggered job does or does not receive events.

use super::{Story, is_not_found};
use crate::{
    domain::{
        base::text::counted,
        job::{
            Job, alerts,
            trigger::{event::BACKLOG, source::Feed},
        },
    },
    store::{self, ListedJob},
};

impl Story<'_> {
    pub async fn feed(&mut self, job: &Job, feed: &Feed) -> store::Result<()> {
        let name = &job.definition.name;
        self.say(match job.is_spent() {
            true => format!("The command that job \"{name}\" watched has ended."),
            false => format!("Job \"{name}\" is enabled, and waits for {}.", feed.describe(name)),
        });
        if let Feed::After { job: upstream, .. } = feed {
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

    pub async fn events(&mut self, ListedJob { job, backlog, watch_error, .. }: &ListedJob) -> store::Result<()> {
        if let Some(error) = watch_error {
            let what =
                if job.definition.spec.gmail.is_some() { "It gets no mail" } else { "Its stream has lately failed" };
            self.say(format!("{what}: {error}"));
        }
        if *backlog > 0 {
            let room = if *backlog >= BACKLOG { ", and has no room for more" } else { "" };
            self.say(format!("Its backlog holds {}{room}.", counted(*backlog, "event")));
        }
        let name = &job.definition.name;
        if job.definition.intake.is_some() && !job.definition.timing.is_once() {
            let failed = self.store.failed_events(name.clone()).await?.len();
            alerts::how_to_replay(name, failed).into_iter().for_each(|sentence| self.say(sentence));
        }
        Ok(())
    }
}
