//! Plays the slots of a forecast on a clock of its own. Each run takes as long as its job's past runs predict, and the
//! scheduler's rules decide what becomes of each slot.
//!
//! This file has the clock and the admission of runs, and `runs` takes a run from the queue to its end. A week may have
//! millions of slots, so a run that cannot start is set aside until the thing that it waits for is free.

mod resource;
mod runs;
pub mod tally;

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque, binary_heap::PeekMut},
};

use self::{
    resource::{Lock, PoolQueue},
    tally::{Tally, WaitCause},
};
use super::{
    Draft, Span,
    baseline::{Baseline, UnfinishedRun},
    budgets::{BudgetForecast, Budgets},
    history::Ending,
    jobs::DraftJob,
    slots::{MAX_TIMES, Slots},
    timeline::Grid,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        gateway::pause::Pause,
        job::{
            occurrence::{Admission, Slot},
            overlap::{self, OverlapDecision, Sibling},
            slot::SlotDecision,
            trigger::{
                admission::{self, BacklogDecision},
                after::join::{self, Upstream},
            },
        },
        run::{Origin, Rank, end::Reason, plan::Pool},
    },
};

/// Limits the runs of one rehearsal. Jobs that follow others have runs beyond the limit on slots.
pub const MAX_RUNS: usize = 2 * MAX_TIMES;
/// The pools, in the order in which the runner fills them.
const POOLS: [Pool; 3] = [Pool::Turns, Pool::Commands, Pool::None];

/// Refers to a run, and sorts in the order of admission. Its index is used again once the run has ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RunRef {
    seq: u32,
    index: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The run waits for something other than a place in its pool.
    Blocked,
    Ready,
    Running,
    Ended,
}

#[derive(Clone, Copy)]
struct Run {
    seq: u32,
    job: usize,
    origin: Origin,
    rank: Rank,
    due_at: Timestamp,
    not_before: Timestamp,
    waits_for_earlier_runs: bool,
    state: State,
    /// What the run waits for, and since when.
    wait: Option<(WaitCause, Timestamp)>,
    ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    End,
    Wake,
    /// The run passes its `max_late`.
    Expiry,
}

#[derive(Default)]
struct JobState {
    /// The indexes of the job's pool, and of the locks that it needs.
    pool: usize,
    locks: Vec<usize>,
    /// The runs that have not ended, oldest first.
    open: VecDeque<RunRef>,
    running: usize,
    started: i64,
    /// The index of the job's next slot in its times.
    next_slot: usize,
    /// Each job that follows this one, with this job's place among that job's upstreams.
    followers: Vec<(usize, usize)>,
    /// What the job knows about each job that it follows, and the indexes of those jobs.
    upstreams: Vec<Upstream>,
    upstream_jobs: Vec<Option<usize>>,
}

pub(super) struct Rehearsal<'a> {
    jobs: &'a [DraftJob],
    slots: &'a [Slots],
    pause: Option<&'a Pause>,
    pool_size: usize,
    span: Span,
    grid: Grid,
    now: Timestamp,
    states: Vec<JobState>,
    tallies: Vec<Tally>,
    budgets: Budgets,
    pools: [PoolQueue; 3],
    locks: Vec<Lock>,
    runs: Vec<Run>,
    free_indexes: Vec<u32>,
    admitted: u32,
    timers: BinaryHeap<Reverse<(Timestamp, Timer, RunRef)>>,
    /// The next slot of each job that has one.
    cursors: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// The ids under which a job's open runs are shown to the rule for overlaps, by their position.
    sibling_ids: Vec<RunId>,
}

pub(super) struct Outcome {
    pub tallies: Vec<Tally>,
    pub budgets: Vec<BudgetForecast>,
    /// The time at which a limit ended the rehearsal early.
    pub stopped_at: Option<Timestamp>,
}

impl<'a> Rehearsal<'a> {
    pub(super) fn new(
        jobs: &'a [DraftJob],
        slots: &'a [Slots],
        budgets: Budgets,
        draft: &Draft,
        baseline: Option<&'a Baseline>,
        span: Span,
        grid: Grid,
    ) -> Self {
        let indexes: HashMap<_, _> = jobs.iter().enumerate().map(|(index, job)| (job.name(), index)).collect();
        let (states, locks) = connect(jobs, &indexes, baseline.filter(|_| !span.begins_later()));
        let mut rehearsal = Self {
            jobs,
            slots,
            pause: baseline.and_then(|baseline| baseline.pause.as_ref()),
            pool_size: draft.pool_size * baseline.map_or(1, |baseline| baseline.gateways.max(1)),
            span,
            grid,
            now: span.from,
            states,
            tallies: jobs.iter().map(|_| Tally::new(grid)).collect(),
            budgets,
            pools: POOLS.map(PoolQueue::new),
            locks,
            runs: Vec::new(),
            free_indexes: Vec::new(),
            admitted: 0,
            timers: BinaryHeap::new(),
            cursors: BinaryHeap::new(),
            sibling_ids: Vec::new(),
        };
        for open in baseline.iter().filter(|_| !span.begins_later()).flat_map(|baseline| &baseline.open_runs) {
            if let Some(&job) = indexes.get(open.job.as_str()) {
                rehearsal.take_over(job, open);
            }
        }
        rehearsal
    }

    pub(super) fn play(mut self) -> Outcome {
        let truncated = self.slots.iter().filter(|slots| slots.is_truncated());
        let mut stopped_at = truncated.filter_map(|slots| slots.times.last().copied()).min();
        let last = stopped_at.unwrap_or(self.span.last_instant());
        (0..self.jobs.len()).for_each(|job| self.catch_up(job));
        loop {
            self.fire_timers();
            self.admit_due_slots();
            (0..POOLS.len()).for_each(|pool| self.fill_pool(pool));
            let next_timer = self.timers.peek().map(|timer| timer.0.0);
            let next = next_timer.into_iter().chain(self.cursors.peek().map(|cursor| cursor.0.0)).min();
            let Some(next) = next.filter(|&next| next <= last) else { break };
            if self.admitted as usize >= MAX_RUNS {
                stopped_at = Some(self.now);
                break;
            }
            self.now = next;
            self.budgets.advance_to(next);
        }
        self.now = stopped_at.unwrap_or(last);
        self.budgets.advance_to(self.now);
        (0..self.runs.len()).for_each(|index| self.set_wait(index, None));
        Outcome { tallies: self.tallies, budgets: self.budgets.into_forecasts(), stopped_at }
    }

    /// Adds a run that is open at the gateway. Disabling a job withdraws the runs that have not started.
    fn take_over(&mut self, job: usize, open: &UnfinishedRun) {
        if open.running_since.is_none() && !self.jobs[job].job.is_active() {
            return;
        }
        // A held event takes this rank when its turn comes, and until then it waits for the earlier runs.
        let rank = Some(Rank::from_number(open.rank)).filter(|&rank| rank != Rank::Held).unwrap_or(Rank::Behind);
        let run = self.insert(job, open.origin, rank, open.due_at, open.waits_for_earlier_runs);
        match open.running_since {
            Some(since) => self.occupy(run, since, Ending::WithOutput, self.jobs[job].history.duration),
            None if open.not_before > self.now => self.delay(run, open.not_before, None),
            None => self.offer(run),
        }
    }

    /// Admits the job's overdue slots, and sets its cursor to the first slot after them.
    fn catch_up(&mut self, job: usize) {
        let slots = &self.slots[job];
        for missed in &slots.missed {
            self.tallies[job].record_skips(self.grid, Reason::Missed, missed.count, missed.first);
        }
        for admission in &slots.overdue {
            admission.advance.run.into_iter().for_each(|slot| self.admit_slot(job, admission, slot));
        }
        self.states[job].next_slot = slots.overdue.len();
        self.cursors.extend(slots.times.get(slots.overdue.len()).map(|&at| Reverse((at, job))));
    }

    fn fire_timers(&mut self) {
        while let Some(&Reverse((_, timer, run))) = self.timers.peek().filter(|timer| timer.0.0 <= self.now) {
            self.timers.pop();
            match (timer, self.find(run)) {
                (Timer::End, Some(Run { ending, .. })) => self.end(run, ending),
                (Timer::Wake, Some(_)) => self.offer(run),
                (Timer::Expiry, Some(Run { state: State::Blocked | State::Ready, .. })) => {
                    self.skip(run, Reason::Missed)
                }
                _ => {}
            }
        }
    }

    fn admit_due_slots(&mut self) {
        loop {
            let Some(mut cursor) = self.cursors.peek_mut().filter(|cursor| cursor.0.0 <= self.now) else { return };
            let Reverse((due_at, job)) = *cursor;
            let (slots, next_slot) = (&self.slots[job], &mut self.states[job].next_slot);
            *next_slot += 1;
            match slots.times.get(*next_slot) {
                Some(&next) => {
                    *cursor = Reverse((next, job));
                    drop(cursor);
                }
                None => _ = PeekMut::pop(cursor),
            }
            if let Some(admission) = &slots.on_time {
                self.admit_slot(job, admission, Slot { due_at, missed: false });
            }
        }
    }

    fn admit_slot(&mut self, job: usize, admission: &Admission, slot: Slot) {
        let is_paused = self.paused_until(admission.calls_model).is_some();
        let decision = match admission.decide_slot(slot, is_paused, &self.jobs[job].health, self.now) {
            SlotDecision::Run => OverlapDecision::Run(Vec::new()),
            SlotDecision::Skip(reason) => OverlapDecision::Skip(reason),
            SlotDecision::CheckOverlap => {
                overlap::decide_overlap(&admission.run, admission.policy, &self.siblings(job))
            }
        };
        let displaced = match decision {
            OverlapDecision::Skip(reason) => return self.tallies[job].record_skips(self.grid, reason, 1, slot.due_at),
            OverlapDecision::Run(displaced) => displaced,
        };
        if !displaced.is_empty() {
            let open = self.states[job].open.clone();
            for (id, reason) in displaced {
                let position = self.sibling_ids.iter().position(|known| *known == id);
                position.into_iter().for_each(|position| self.displace(open[position], reason));
            }
        }
        let new = &admission.run;
        let run = self.insert(job, new.origin, new.rank, slot.due_at, new.waits_for_earlier_runs);
        self.offer(run);
    }

    fn siblings(&mut self, job: usize) -> Vec<Sibling> {
        let open = &self.states[job].open;
        while self.sibling_ids.len() < open.len() {
            self.sibling_ids.push(RunId::random());
        }
        let sibling = |(run, id): (&RunRef, &RunId)| {
            let Run { origin, rank, state, not_before, wait, .. } = self.runs[run.index as usize];
            let is_delayed = not_before > self.now && !matches!(wait, Some((WaitCause::Pause, _)));
            Sibling {
                id: id.clone(),
                origin,
                rank,
                has_started: state == State::Running,
                is_delayed,
                awaits_person: false,
            }
        };
        open.iter().zip(&self.sibling_ids).map(sibling).collect()
    }

    /// Tells the followers of `job` how its run has ended, and admits a run of each that has nothing left to wait for.
    /// `slot` is the run's due time, if the job's schedule started it.
    fn trigger_followers(&mut self, job: usize, slot: Option<Timestamp>, ending: Ending) {
        if self.states[job].followers.is_empty() {
            return;
        }
        let run_end = ending.to_run_end();
        for index in 0..self.states[job].followers.len() {
            let (follower, place) = self.states[job].followers[index];
            for other in 0..self.states[follower].upstreams.len() {
                let is_busy =
                    self.states[follower].upstream_jobs[other].is_some_and(|job| !self.states[job].open.is_empty());
                self.states[follower].upstreams[other].is_busy = is_busy;
            }
            let end = self.jobs[follower].after_on.judge(&run_end, true);
            join::record_end(&mut self.states[follower].upstreams, place, end);
            if let Some(slot) = slot.filter(|_| join::is_completed_by(&self.states[follower].upstreams, place)) {
                let next_two = |job: &Option<usize>| job.map(|job| self.next_two_slots(job)).unwrap_or_default();
                let next_slots: Vec<_> = self.states[follower].upstream_jobs.iter().map(next_two).collect();
                join::expect_rest_of_round(&mut self.states[follower].upstreams, place, slot, &next_slots);
            }
            let JobState { upstreams, open, .. } = &mut self.states[follower];
            if !join::is_ready(upstreams) {
                continue;
            }
            upstreams.fill(Upstream::default());
            if admission::decide_backlog(Origin::After, open.len() as i64) == BacklogDecision::Skip {
                self.tallies[follower].record_skips(self.grid, Reason::BacklogFull, 1, self.now);
            } else {
                let run = self.insert(follower, Origin::After, Rank::Behind, self.now, true);
                self.offer(run);
            }
        }
    }

    fn next_two_slots(&self, job: usize) -> Vec<Timestamp> {
        let Slots { times, after_span, .. } = &self.slots[job];
        times.iter().skip(self.states[job].next_slot).chain(after_span).take(2).copied().collect()
    }

    /// Returns the end of the pause that holds back such work now. A pause without an end outlasts the span.
    fn paused_until(&self, calls_model: bool) -> Option<Timestamp> {
        let pause = self.pause.filter(|pause| pause.applies_to(calls_model))?;
        Some(pause.until.unwrap_or(self.span.until + TimeDelta::days(1))).filter(|&until| self.now < until)
    }
}

/// Connects each job to its pool, its locks and its followers.
fn connect(
    jobs: &[DraftJob],
    indexes: &HashMap<&str, usize>,
    baseline: Option<&Baseline>,
) -> (Vec<JobState>, Vec<Lock>) {
    let mut states: Vec<_> = jobs.iter().map(|_| JobState::default()).collect();
    let (mut locks, mut lock_indexes) = (Vec::new(), HashMap::new());
    for (index, job) in jobs.iter().enumerate() {
        states[index].pool = POOLS.iter().position(|&pool| pool == job.plan.pool()).unwrap_or_default();
        let session = job.plan.turn().and_then(|turn| turn.session.as_ref()).map(ToString::to_string);
        for (cause, name) in [(WaitCause::Lock, job.plan.lock.clone()), (WaitCause::Session, session)] {
            let Some(name) = name else { continue };
            states[index].locks.push(*lock_indexes.entry((cause, name.clone())).or_insert_with(|| {
                locks.push(Lock { cause, name, holders: Default::default(), waiting: Default::default() });
                locks.len() - 1
            }));
        }
        let upstreams = job.job.definition.spec.upstreams();
        let ended = baseline.and_then(|baseline| baseline.ended_upstreams.get(job.name()));
        let has_ended = |name| ended.is_some_and(|ended| ended.contains(name));
        states[index].upstreams =
            upstreams.iter().map(|name| Upstream { has_counted_end: has_ended(name), ..Upstream::default() }).collect();
        states[index].upstream_jobs = upstreams.iter().map(|name| indexes.get(name.as_str()).copied()).collect();
        for (place, name) in upstreams.iter().enumerate().filter(|_| job.job.is_active()) {
            if let Some(&upstream) = indexes.get(name.as_str()) {
                states[upstream].followers.push((index, place));
            }
        }
    }
    (states, locks)
}
