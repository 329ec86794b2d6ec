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
        if let EventSource::After { .. } = source {
            self.explain_upstreams(job).await?;
        } else if self.overview.safe_mode_since.is_some() {
            self.say("Tend is in safe mode, so it gets no events.");
            self.advise("tend resume");
        }
        Ok(())
    }

    /// Says which of the jobs that `job` follows have ended as it asks, and where to look for the others.
    async fn explain_upstreams(&mut self, job: &Job) -> store::Result<()> {
        let upstreams = self.store.upstreams_of(job.definition.clone()).await?;
        for row in &upstreams {
            let upstream = &row.job;
            let sentence = match (&row.end, self.store.job(upstream.clone()).await) {
                (Some(_), _) if row.state.is_expected && !row.state.is_busy => format!(
                    "Its end of \"{upstream}\" is from an earlier round, so it waits for that job's next run; see \
                     `tend why {upstream}`."
                ),
                (Some(_), _) if row.state.keeps_join_waiting() => {
                    format!("It waits for the new run of \"{upstream}\" to end; see `tend why {upstream}`.")
                }
                (Some(end), _) => {
                    format!("It has that of \"{upstream}\", from {} {}.", end.run, self.format_time(end.at))
                }
                (None, Err(error)) if is_not_found(&error) => format!("There is no job \"{upstream}\" any more."),
                (None, _) if upstreams.len() == 1 => format!("`tend why {upstream}` says how that one is faring."),
                (None, _) => format!("It still waits for \"{upstream}\"; see `tend why {upstream}`."),
            };
            self.say(sentence);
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
