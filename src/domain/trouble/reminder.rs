//! The daily reminder, which repeats what still needs attention in case the first notice was lost or overlooked.

use super::{Facts, Trouble, TroubleKind, as_markdown, list};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::message::notice::{Audience, Notice},
};

pub const REMINDER_INTERVAL: TimeDelta = TimeDelta::days(1);
const HEADING: &str = "This still needs you:";

/// Returns whether `text` is the text of a reminder.
pub fn is_reminder(text: &str) -> bool {
    text.contains(HEADING)
}

/// Returns one notice for each audience that has any trouble. A failing job is reported where its `alert` setting says,
/// and all other troubles go to the owner.
pub fn notices(facts: &Facts, now: Timestamp) -> Vec<Notice> {
    let mut groups: Vec<(Audience, Vec<Trouble>)> = Vec::new();
    for trouble in list(facts, now) {
        let job = facts.failing_jobs.iter().find(|job| Some(&job.name) == trouble.subject.as_ref());
        let job = job.filter(|_| trouble.kind == TroubleKind::FailingJobs);
        let audience = job.map_or(Audience::Owner, |job| job.audience.clone());
        match groups.iter_mut().find(|(theirs, _)| *theirs == audience) {
            Some((_, troubles)) => troubles.push(trouble),
            None => groups.push((audience, vec![trouble])),
        }
    }
    let notice =
        |(audience, troubles): (_, Vec<_>)| Notice::new(audience, format!("{HEADING}\n{}", as_markdown(&troubles)));
    groups.into_iter().map(notice).collect()
}
