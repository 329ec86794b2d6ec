//! Takes each run of a rehearsal from the queue to its end.

use std::cmp::Reverse;

use super::{Rehearsal, Run, RunRef, State, Timer, tally::WaitCause};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        account,
        budget::{limits::Used, spend::Cost},
        forecast::{history::Ending, timeline::Mark},
        run::{
            Origin, Rank,
            end::Reason,
            plan::{Turn, Work},
            queue::{
                order::{self, LockPlace},
                pools::PoolUsage,
            },
        },
    },
};

/// A shorter wait is not reported, because it is within the error of the predicted durations.
const MIN_WAIT: TimeDelta = TimeDelta::seconds(1);
const MILLISECOND: TimeDelta = TimeDelta::from_millis(1);

impl Run {
    fn lock_place(&self) -> LockPlace {
        LockPlace::of(false, self.origin, self.due_at)
    }
}

impl Rehearsal<'_> {
    /// Returns the run, unless it has ended.
    pub(super) fn find(&self, run: RunRef) -> Option<Run> {
        Some(self.runs[run.index as usize]).filter(|found| found.seq == run.seq && found.state != State::Ended)
    }

    pub(super) fn insert(
        &mut self,
        job: usize,
        origin: Origin,
        rank: Rank,
        due_at: Timestamp,
        waits_for_earlier_runs: bool,
    ) -> RunRef {
        self.admitted += 1;
        let run = Run {
            seq: self.admitted,
            job,
            origin,
            rank,
            due_at,
            not_before: Timestamp::IMMEDIATELY,
            waits_for_earlier_runs,
            state: State::Blocked,
            wait: None,
            ending: Ending::WithOutput,
        };
        let index = self.free_indexes.pop().unwrap_or(self.runs.len() as u32);
        match self.runs.get_mut(index as usize) {
            Some(free) => *free = run,
            None => self.runs.push(run),
        }
        let run = RunRef { seq: run.seq, index };
        self.states[job].open.push_back(run);
        if let Some(max_late) = self.jobs[job].policy.max_late.filter(|_| origin == Origin::Schedule) {
            self.timers.push(Reverse(((due_at + max_late + MILLISECOND).max(self.now), Timer::Expiry, run)));
        }
        run
    }

    /// Puts a blocked run in the queue of its pool, unless something else still keeps it from starting.
    pub(super) fn offer(&mut self, run: RunRef) {
        let is_due = |found: &Run| found.state == State::Blocked && found.not_before <= self.now;
        let Some(found @ Run { job, origin, rank, .. }) = self.find(run).filter(is_due) else { return };
        if let Some(until) = self.paused_until(self.jobs[job].plan.agent().is_some())
            && !origin.is_attended()
        {
            return self.delay(run, until, Some(WaitCause::Pause));
        }
        let (index, state) = (run.index as usize, &self.states[job]);
        if found.waits_for_earlier_runs && self.has_run_ahead(&found) {
            return self.set_wait(index, Some(WaitCause::EarlierRun));
        }
        for &lock in &state.locks {
            self.locks[lock].waiting.insert((found.lock_place(), run));
        }
        let blocker = self.blocking_lock(run, job);
        if blocker.is_none() {
            self.runs[index].state = State::Ready;
            self.pools[state.pool].ready.push(Reverse((rank as u8, run)));
        }
        self.set_wait(index, blocker.or(Some(WaitCause::Pool)));
    }

    /// Returns whether another run of the job has begun, or is ahead of `run` in the job's line.
    fn has_run_ahead(&self, run: &Run) -> bool {
        let open = self.states[run.job].open.iter().map(|other| &self.runs[other.index as usize]);
        open.filter(|other| other.waits_for_earlier_runs || other.origin == Origin::Manual).any(|other| {
            other.state == State::Running || other.seq < run.seq && !order::may_pass(run.origin, other.origin)
        })
    }

    /// Sets a run aside until `until`. Meanwhile it does not wait for its locks.
    pub(super) fn delay(&mut self, run: RunRef, until: Timestamp, cause: Option<WaitCause>) {
        let index = run.index as usize;
        self.set_wait(index, cause);
        (self.runs[index].state, self.runs[index].not_before) = (State::Blocked, until);
        self.timers.push(Reverse((until, Timer::Wake, run)));
        self.leave_locks(run);
    }

    /// Starts ready runs for as long as the pool has a place for them.
    pub(super) fn fill_pool(&mut self, pool: usize) {
        while let Some(&Reverse((_, run))) = self.pools[pool].ready.peek() {
            let queue = &self.pools[pool];
            let Some(vacancy) = PoolUsage::new(queue.pool, self.pool_size, &queue.ranks).vacancy() else { return };
            let found = self.find(run).filter(|found| found.state == State::Ready);
            if found.is_some_and(|found| found.rank > vacancy.lowest_rank) {
                let Some(urgent) = self.holding_up_a_lock(pool, vacancy.lowest_rank) else { return };
                self.start(urgent);
                continue;
            }
            self.pools[pool].ready.pop();
            let Some(Run { job, .. }) = found else { continue };
            if let Some(cause) = self.blocking_lock(run, job) {
                self.runs[run.index as usize].state = State::Blocked;
                self.set_wait(run.index as usize, Some(cause));
            } else if self.states[job].running > 0 && !vacancy.takes_overlaps {
                self.runs[run.index as usize].state = State::Blocked;
                self.pools[pool].overlapping.push(run);
            } else {
                self.start(run);
            }
        }
    }

    /// Returns a ready run of the pool that is first in line for a lock for which a run of `rank` or better waits.
    fn holding_up_a_lock(&self, pool: usize, rank: Rank) -> Option<RunRef> {
        self.locks.iter().filter(|lock| lock.cause == WaitCause::Lock).find_map(|lock| {
            let first = lock.next_holder()?;
            let Run { job, state, .. } = self.find(first)?;
            let is_wanted = || lock.waiting.iter().any(|(_, run)| self.runs[run.index as usize].rank <= rank);
            let can_start = state == State::Ready && self.blocking_lock(first, job).is_none();
            (self.states[job].pool == pool && can_start && is_wanted()).then_some(first)
        })
    }

    /// Makes the checks that the runner makes when a run begins, in the runner's order, and then lets the run work.
    fn start(&mut self, run: RunRef) {
        let Run { job: index, origin, due_at, .. } = self.runs[run.index as usize];
        let job = &self.jobs[index];
        if origin == Origin::Schedule && job.policy.is_too_late(due_at, self.now) {
            return self.skip(run, Reason::Missed);
        }
        let (mut ending, mut duration) = job.history.predict(self.states[index].started);
        let is_stopped = self.budgets.is_used_up_for(index);
        if ending == Ending::Declined {
            let reason = if job.plan.gate.is_some() { Reason::Gate } else { Reason::NothingToCheck };
            self.tallies[index].record_skips(self.grid, reason, 1, due_at);
        } else if job.plan.eventual_turn().is_some_and(Turn::lacks_model) {
            return self.skip(run, Reason::NoModel);
        } else if is_stopped {
            self.budgets.record_stop(index, job.name());
            if account::waits_for_next_day(origin, job.job.definition.timing.is_once()) {
                return self.delay(run, self.budgets.day_ends_at(), Some(WaitCause::Budget));
            }
            self.states[index].started += 1;
            return self.skip(run, Reason::Budget);
        } else {
            self.tallies[index].worked_runs += 1;
            // Each try of a command gets the whole timeout, so the duration of a run with retries says nothing of it.
            let has_retries = matches!(&job.plan.work, Work::Command(command) if command.retries > 0);
            if duration > job.plan.timeout && !has_retries {
                (ending, duration) = (Ending::Failed, job.plan.timeout);
                self.tallies[index].timed_out += 1;
            }
        }
        self.states[index].started += 1;
        if !is_stopped && job.history.tokens > 0 {
            self.charge(index);
        }
        self.tallies[index].mark(self.grid, Mark::Starts, self.now, self.now);
        self.occupy(run, self.now, ending, duration);
    }

    /// Charges one run as the difference of two totals, so that rounding errors do not add up.
    fn charge(&mut self, job: usize) {
        let charged = &mut self.tallies[job].charged_runs;
        *charged += 1;
        let [before, after] = [*charged - 1, *charged].map(|runs| self.jobs[job].history.spend_of(runs));
        let spend = Used { tokens: after.tokens - before.tokens, cost: Cost(after.cost.0 - before.cost.0) };
        self.budgets.charge(job, spend, self.now);
    }

    /// Gives a run its place and its locks, and sets the time of its end.
    pub(super) fn occupy(&mut self, run: RunRef, since: Timestamp, ending: Ending, duration: TimeDelta) {
        self.set_wait(run.index as usize, None);
        let stored = &mut self.runs[run.index as usize];
        (stored.state, stored.ending) = (State::Running, ending);
        let (place, Run { job, rank, .. }) = (stored.lock_place(), *stored);
        let state = &mut self.states[job];
        state.running += 1;
        self.pools[state.pool].ranks.push(rank);
        self.pools[state.pool].holders.current.push((run, job, since));
        for &lock in &state.locks {
            self.locks[lock].waiting.remove(&(place, run));
            self.locks[lock].holders.current.push((run, job, since));
        }
        let ends_at = (since + duration).max(self.now);
        self.tallies[job].mark(self.grid, Mark::StillRuns, self.now, ends_at - MILLISECOND);
        self.timers.push(Reverse((ends_at, Timer::End, run)));
    }

    /// Ends a run to make way for a later slot.
    pub(super) fn displace(&mut self, run: RunRef, reason: Reason) {
        let Run { job, state, .. } = self.runs[run.index as usize];
        if state != State::Running {
            return self.skip(run, reason);
        }
        self.tallies[job].replaced += 1;
        self.tallies[job].mark(self.grid, Mark::Skipped, self.now, self.now);
        self.end(run, Ending::Replaced);
    }

    pub(super) fn skip(&mut self, run: RunRef, reason: Reason) {
        let Run { job, due_at, .. } = self.runs[run.index as usize];
        self.tallies[job].record_skips(self.grid, reason, 1, due_at);
        self.end(run, Ending::Declined);
    }

    /// Ends a run, and offers what it held to the runs that wait for it.
    pub(super) fn end(&mut self, run: RunRef, ending: Ending) {
        let index = run.index as usize;
        self.set_wait(index, None);
        self.runs[index].state = State::Ended;
        let Run { job, origin, due_at, .. } = self.runs[index];
        let state = &mut self.states[job];
        if let Some(position) = state.open.iter().position(|&open| open == run) {
            state.open.remove(position);
        }
        // A backfill lets the job's other runs pass, so the first of those may be next too.
        let past_backfills = state.open.iter().find(|run| self.runs[run.index as usize].origin != Origin::Backfill);
        let next_in_line = [past_backfills.copied(), state.open.front().copied()];
        let queue = &mut self.pools[state.pool];
        if let Some(position) = queue.holders.release(run, self.now) {
            queue.ranks.swap_remove(position);
            state.running -= 1;
            std::mem::take(&mut queue.overlapping).into_iter().for_each(|waiting| self.offer(waiting));
        }
        // The job's next run joins the runs that wait for the lock before the lock is passed on.
        next_in_line.into_iter().flatten().for_each(|next| self.offer(next));
        self.leave_locks(run);
        self.free_indexes.push(run.index);
        self.trigger_followers(job, (origin == Origin::Schedule).then_some(due_at), ending);
    }

    /// Stops a run from holding or waiting for its locks, and offers each to the run whose turn it is.
    fn leave_locks(&mut self, run: RunRef) {
        let leaving @ Run { job, .. } = self.runs[run.index as usize];
        for &lock in &self.states[job].locks {
            self.locks[lock].waiting.remove(&(leaving.lock_place(), run));
            self.locks[lock].holders.release(run, self.now);
        }
        for place in 0..self.states[job].locks.len() {
            let next = self.locks[self.states[job].locks[place]].next_holder();
            next.into_iter().for_each(|next| self.offer(next));
        }
    }

    fn blocking_lock(&self, run: RunRef, job: usize) -> Option<WaitCause> {
        let mut locks = self.states[job].locks.iter().map(|&lock| &self.locks[lock]);
        locks.find(|lock| lock.next_holder() != Some(run)).map(|lock| lock.cause)
    }

    /// Sets what the run with this index waits for from now on, and counts the wait that this ends.
    pub(super) fn set_wait(&mut self, index: usize, cause: Option<WaitCause>) {
        let Run { job, wait, .. } = self.runs[index];
        if wait.map(|(cause, _)| cause) == cause {
            return;
        }
        self.runs[index].wait = cause.map(|cause| (cause, self.now));
        let Some((cause, since)) = wait.filter(|&(_, since)| self.now - since >= MIN_WAIT) else { return };
        self.tallies[job].mark(self.grid, Mark::Waits, since, self.now - MILLISECOND);
        let Some(waits) = self.tallies[job].record_wait(cause, since, self.now - since) else { return };
        let state = &self.states[job];
        let (queue, mut locks) = (&self.pools[state.pool], state.locks.iter().map(|&lock| &self.locks[lock]));
        let (name, behind) = match (cause, locks.find(|lock| lock.cause == cause)) {
            (_, Some(lock)) => (Some(lock.name.clone()), lock.holders.longest_between(since, self.now)),
            (WaitCause::Pool, _) => (Some(queue.pool.to_string()), queue.holders.longest_between(since, self.now)),
            (WaitCause::EarlierRun, _) => (None, vec![job]),
            _ => (None, Vec::new()),
        };
        waits.name = name;
        waits.behind = behind.iter().map(|&job| self.jobs[job].name().to_owned()).collect();
        waits.based_on_runs = behind.iter().map(|&job| self.jobs[job].history.runs).sum();
    }
}
