//! Lists the slots that the scheduler would admit for each job.

use std::{collections::HashMap, rc::Rc};

use super::{Draft, Span, baseline::Baseline, jobs::DraftJob};
use crate::{
    calendar::{Schedule, SlotRange, TimeDelta, Timestamp},
    domain::{
        base::problem::Problem,
        job::{Job, catalog::Catalog, occurrence::Admission, timing::Trigger},
        run::end::Reason,
    },
};

/// Limits the slots that are listed for one job. It has room for a week of seconds, or a year of minutes.
pub const MAX_TIMES_PER_JOB: usize = 700_000;
/// Limits the slots that are listed for all jobs together, which bounds the memory and the time that a forecast takes.
/// It has room for a week of a thousand jobs that run each minute.
pub const MAX_TIMES: usize = 12_000_000;

/// The slots of one job within a span.
#[derive(Default)]
pub(super) struct Slots {
    pub count: i64,
    /// The times of the slots up to the limit. Jobs with the same schedule share one list.
    pub times: Rc<[Timestamp]>,
    /// The first two slots after the span, from which a join at its end tells whether a round is over.
    pub after_span: Vec<Timestamp>,
    pub shortest_gap: Option<TimeDelta>,
    /// The admissions of the overdue slots that are made up, which come first in `times`.
    pub overdue: Vec<Admission>,
    /// The overdue slots that are not made up.
    pub missed: Vec<SlotRange>,
    /// The admission of the first slot that is on time. The later ones differ from it only in their times.
    pub on_time: Option<Admission>,
}

impl Slots {
    pub fn is_truncated(&self) -> bool {
        (self.times.len() as i64) < self.count
    }
}

/// The slots that are still to come for all the jobs that have the same schedule and cursor.
struct Series {
    schedule: Schedule,
    first: Timestamp,
    count: usize,
}

pub(super) fn list(
    jobs: &[DraftJob],
    draft: &Draft,
    baseline: Option<&Baseline>,
    span: Span,
) -> Result<Vec<Slots>, Problem> {
    let mut all: Vec<_> = jobs.iter().map(|_| Slots::default()).collect();
    let was_admitting = baseline.is_some_and(|baseline| baseline.is_scheduler_on);
    let admitting_since = if was_admitting { Timestamp::IMMEDIATELY } else { span.now };
    let (mut series, mut known, mut series_of) = (Vec::new(), HashMap::new(), vec![None; jobs.len()]);
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| draft.is_scheduler_on && job.cursor().is_some()) {
        let invalid = |cause| Problem::invalid(format!("job {:?}: {cause}", job.name()));
        let schedule = job.job.schedule(draft.catalog.find_zone).map_err(invalid)?;
        all[index].after_span = schedule.firings(schedule.next_after(span.last_instant())).take(2).collect();
        let first = all[index].begin(&job.job, &schedule, draft.catalog, span, admitting_since).map_err(invalid)?;
        let Some(first) = first else { continue };
        let timing = &job.job.definition.timing;
        let anchor = Some(job.job.anchor).filter(|_| !matches!(timing.trigger, Trigger::Cron(_)));
        series_of[index] = Some(*known.entry((format!("{timing:?}"), anchor, first)).or_insert_with(|| {
            let count = schedule.count_firings(first, span.last_instant()) as usize;
            series.push(Series { schedule, first, count });
            series.len() - 1
        }));
    }

    let limit = limit_per_job(series_of.iter().flatten().map(|&index| series[index].count).collect());
    let list_times = |Series { schedule, first, count }: &Series| {
        let times: Rc<[_]> = schedule.firings(Some(*first)).take(limit.min(*count)).collect();
        let shortest_gap = times.windows(2).map(|pair| pair[1] - pair[0]).min();
        (times, shortest_gap)
    };
    let listed: Vec<_> = series.iter().map(list_times).collect();
    for (slots, index) in all.iter_mut().zip(series_of) {
        if let Some(index) = index {
            (slots.times, slots.shortest_gap) = listed[index].clone();
            slots.count = series[index].count as i64;
        }
        if !slots.overdue.is_empty() {
            let overdue = slots.overdue.iter().filter_map(|admission| admission.run.due_at);
            slots.times = overdue.chain(slots.times.iter().copied()).collect();
            slots.count += slots.overdue.len() as i64;
        }
    }
    Ok(all)
}

impl Slots {
    /// Deals with the job's overdue slots as the scheduler's next pass would. Returns the first of the later slots, if
    /// it lies within the span.
    fn begin(
        &mut self,
        job: &Job,
        schedule: &Schedule,
        catalog: &Catalog,
        span: Span,
        admitting_since: Timestamp,
    ) -> Result<Option<Timestamp>, String> {
        let mut job = job.clone();
        if span.begins_later() && job.next_at.is_some_and(|cursor| cursor < span.from) {
            job.next_at = schedule.next_after(span.from - TimeDelta::from_millis(1));
        }
        while job.next_at.is_some_and(|cursor| cursor <= span.now) {
            let admission = Admission::of(&job, catalog, span.now, admitting_since)?;
            job.next_at = admission.advance.next_at;
            let missed = admission.advance.skips.iter().filter(|(reason, _)| *reason == Reason::Missed);
            self.missed.extend(missed.map(|&(_, slots)| slots));
            self.overdue.extend(admission.advance.run.is_some().then_some(admission));
        }
        job.next_at = schedule.firings(job.next_at).next().filter(|&first| first <= span.last_instant());
        self.on_time = job.next_at.map(|first| Admission::of(&job, catalog, first, first)).transpose()?;
        Ok(job.next_at)
    }
}

/// Returns how many slots of each job can be listed within both limits, so that only the busiest jobs are cut short.
fn limit_per_job(mut counts: Vec<usize>) -> usize {
    counts.sort_unstable();
    let mut room = MAX_TIMES;
    for (index, &count) in counts.iter().enumerate() {
        let share = (room / (counts.len() - index)).clamp(1, MAX_TIMES_PER_JOB);
        if count > share {
            return share;
        }
        room = room.saturating_sub(count);
    }
    MAX_TIMES_PER_JOB
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_busiest_jobs_lose_times_to_the_limits() {
        for (counts, expected) in [
            (vec![], MAX_TIMES_PER_JOB),
            (vec![7, 31_000_000], MAX_TIMES_PER_JOB),
            (vec![10_080; 1000], MAX_TIMES_PER_JOB),
            (vec![600_000; 1000], 12_000),
            ([vec![2000; 1000], vec![600_000; 100]].concat(), 100_000),
        ] {
            assert_eq!(limit_per_job(counts), expected);
        }
    }
}
