//! A time range around the present, divided into cells so that a job's runs fit on one line however often it fires.

use std::iter::successors;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    calendar::{Schedule, TimeDelta, Timestamp},
    domain::{
        base::{id::RunId, problem::BadKey},
        run::{Status, display::ShownAs},
    },
};

const CELLS_BEHIND: i64 = 48;
const CELLS_AHEAD: i64 = 24;
const MIN_PAST: TimeDelta = TimeDelta::minutes(1);
const MAX_PAST: TimeDelta = TimeDelta::days(366);
const WORST_FIRST: [ShownAs; 12] = [
    ShownAs::Lost,
    ShownAs::Failed,
    ShownAs::Silent,
    ShownAs::TimedOut,
    ShownAs::Alert,
    ShownAs::Running,
    ShownAs::Waiting,
    ShownAs::Queued,
    ShownAs::Cancelled,
    ShownAs::Succeeded,
    ShownAs::Quiet,
    ShownAs::Skipped,
];

/// The time range of a timeline. Its cells lie on a fixed grid, so a run stays in the same cell as time passes.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct TimelineRange {
    pub from: Timestamp,
    pub now: Timestamp,
    pub until: Timestamp,
    pub cells: i64,
}

/// The runs of one cell, represented by the run with the worst status.
#[derive(Debug, Serialize, JsonSchema)]
pub struct TimelineMark {
    pub run: RunId,
    pub status: Status,
    pub shown_as: ShownAs,
    pub at: Timestamp,
    pub count: i64,
}

impl TimelineRange {
    /// Returns the range that reaches `past` into the past and half as far into the future.
    pub fn around(now: Timestamp, past: TimeDelta) -> Result<Self, BadKey> {
        if !(MIN_PAST..=MAX_PAST).contains(&past) {
            return BadKey::refuse("past", format!("`past` must be from {MIN_PAST} to {MAX_PAST}"));
        }
        let cell = TimeDelta::from_millis(past.millis() / CELLS_BEHIND);
        let present = now - TimeDelta::from_millis(now.millis().rem_euclid(cell.millis()));
        let (from, until) = (present - cell * CELLS_BEHIND, present + cell * (CELLS_AHEAD + 1));
        Ok(Self { from, now, until, cells: CELLS_BEHIND + 1 + CELLS_AHEAD })
    }

    /// Merges the runs of each cell into one mark, and returns the marks oldest first.
    pub fn merge_by_cell(self, mut runs: Vec<TimelineMark>) -> Vec<TimelineMark> {
        let badness = |mark: &TimelineMark| WORST_FIRST.iter().position(|&shown_as| shown_as == mark.shown_as);
        runs.sort_by_key(|mark| (self.end_of_cell(mark.at), badness(mark)));
        runs.dedup_by(|mark, worst| {
            let is_shared = self.end_of_cell(mark.at) == self.end_of_cell(worst.at);
            worst.count += if is_shared { mark.count } else { 0 };
            is_shared
        });
        runs
    }

    /// Returns the first slot in each cell that has one, starting at `cursor`.
    pub fn upcoming_slots(self, schedule: &Schedule, cursor: Option<Timestamp>) -> Vec<Timestamp> {
        let active = |slot| schedule.firings(slot).next();
        let in_later_cell = |slot: &Timestamp| active(schedule.next_after(self.end_of_cell(*slot.max(&self.now))));
        successors(active(cursor), in_later_cell).take_while(|&slot| slot < self.until).collect()
    }

    /// Returns the last millisecond of the cell that contains `at`.
    fn end_of_cell(self, at: Timestamp) -> Timestamp {
        let cell = (self.until - self.from).millis() / self.cells;
        at + TimeDelta::from_millis(cell - 1 - at.millis().rem_euclid(cell))
    }
}
