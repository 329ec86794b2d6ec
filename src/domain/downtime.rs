//! What the owner is told after a long time in which Tend did no work.

use super::{
    notice::{Audience, Notice},
    text::counted,
};
use crate::calendar::{Moment, Span};

/// A laptop is shut or asleep every night, and its owner knows that.
pub const ALWAYS_REPORTED_AFTER: Span = Span::days(1);
/// Nobody meant a gateway to stay down after a crash.
pub const REPORTED_AFTER_A_CRASH: Span = Span::hours(1);
pub const MAX_JOBS_NAMED: usize = 20;

/// `missed` has the first jobs that fell due meanwhile, each with its number of slots, and `more` counts the others.
pub fn notice(since: Moment, now: Moment, missed: &[(String, i64)], more: i64) -> Notice {
    let span = format!("Tend was down or asleep for about {}, from {since} to {now}.", (now - since).rough());
    if missed.is_empty() {
        return Notice::new(Audience::Owner, format!("{span} No job fell due meanwhile."));
    }
    let jobs = missed.iter().map(|(job, slots)| format!("- \"{job}\": {}\n", counted(*slots, "slot")));
    let jobs: String = jobs.chain((more > 0).then(|| format!("- and {}\n", counted(more, "more job")))).collect();
    let text = format!(
        "{span} These were missed:\n{jobs}\nOf each job, the latest slot is made up, unless its `missed`, `max_late` or \
         `active_hours` says otherwise. To run the others: `tend jobs backfill NAME --from {since}`."
    );
    Notice::new(Audience::Owner, text)
}
