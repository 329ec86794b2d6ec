//! The notice that the owner gets after Tend has been down or asleep for a long time.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::text::pluralize,
        message::notice::{Audience, Notice},
    },
};

/// Any downtime of this length is reported. It is this long because a laptop is off or asleep every night, which its
/// owner already knows.
pub const ALWAYS_REPORTED_AFTER: TimeDelta = TimeDelta::days(1);
/// Downtime after a crash is reported sooner, because nobody intended the gateway to stay down.
pub const REPORTED_AFTER_CRASH: TimeDelta = TimeDelta::hours(1);
/// Limits how many jobs the notice lists by name.
pub const MAX_JOBS_NAMED: usize = 20;

/// Builds the notice. `missed` lists the first jobs that were due during the downtime, each with its number of missed
/// slots, and `more` is the number of further jobs.
pub fn notice(since: Timestamp, now: Timestamp, missed: &[(String, i64)], more: i64) -> Notice {
    let span = format!("Tend was down or asleep for about {}, from {since} to {now}.", (now - since).rounded());
    if missed.is_empty() {
        return Notice::new(Audience::Owner, format!("{span} No job fell due meanwhile."));
    }
    let jobs = missed.iter().map(|(job, slots)| format!("- \"{job}\": {}\n", pluralize(*slots, "slot")));
    let jobs: String = jobs.chain((more > 0).then(|| format!("- and {}\n", pluralize(more, "more job")))).collect();
    let text = format!(
        "{span} These were missed:\n{jobs}\nOf each job, the latest slot is made up, unless its `missed`, `max_late` or \
         `active_hours` says otherwise. To run the others: `tend jobs backfill NAME --from {since}`."
    );
    Notice::new(Audience::Owner, text)
}
