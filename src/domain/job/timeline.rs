//! A time range around the present, divided into cells so that a job's runs fit on one line however often it fires.

use std::iter::successors;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    calendar::{Moment, Schedule, Span},
    domain::{
        base::{id::RunId, problem::BadKey},
        run::Status,
    },
};

const CELLS_BEHIND: i64 = 48;
const CELLS_AHEAD: i64 = 24;
const SHORTEST: Span = Span::minutes(1);
const LONGEST: Span = Span::days(366);
const WORST_FIRST: [Status; 9] = [
    Status::Lost,
    Status::Failed,
    Status::TimedOut,
    Status::Running,
    Status::Waiting,
    Status::Queued,
    Status::Cancelled,
    Status::Succeeded,
    Status::Skipped,
];

/// The time range of a timeline. Its cells lie on a fixed grid, so a run stays in the same cell as time passes.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Stretch {
    pub from: Moment,
    pub now: Moment,
    pub until: Moment,
    pub cells: i64,
}

/// The runs of one cell, represented by the run with the worst status.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Mark {
    pub run: RunId,
    pub status: Status,
    pub at: Moment,
    pub count: i64,
}

impl Stretch {
    /// Returns the range that reaches `past` into the past and half as far into the future.
    pub fn around(now: Moment, past: Span) -> Result<Self, BadKey> {
        if !(SHORTEST..=LONGEST).contains(&past) {
            return BadKey::refuse("past", format!("`past` must be from {SHORTEST} to {LONGEST}"));
        }
        let cell = Span::from_millis(past.millis() / CELLS_BEHIND);
        let present = now - Span::from_millis(now.millis().rem_euclid(cell.millis()));
        let (from, until) = (present - cell * CELLS_BEHIND, present + cell * (CELLS_AHEAD + 1));
        Ok(Self { from, now, until, cells: CELLS_BEHIND + 1 + CELLS_AHEAD })
    }

    /// Merges the runs of each cell into one mark, and returns the marks oldest first.
    pub fn fold(self, mut runs: Vec<Mark>) -> Vec<Mark> {
        let badness = |mark: &Mark| WORST_FIRST.iter().position(|&status| status == mark.status);
        runs.sort_by_key(|mark| (self.end_of_cell(mark.at), badness(mark)));
        runs.dedup_by(|mark, worst| {
            let is_shared = self.end_of_cell(mark.at) == self.end_of_cell(worst.at);
            worst.count += if is_shared { mark.count } else { 0 };
            is_shared
        });
        runs
    }

    /// Returns the first slot in each cell that has one, starting at `cursor`.
    pub fn coming(self, schedule: &Schedule, cursor: Option<Moment>) -> Vec<Moment> {
        let active = |slot| schedule.firings(slot).next();
        let in_a_later_cell = |slot: &Moment| active(schedule.next_after(self.end_of_cell(*slot.max(&self.now))));
        successors(active(cursor), in_a_later_cell).take_while(|&slot| slot < self.until).collect()
    }

    /// Returns the last millisecond of the cell that contains `at`.
    fn end_of_cell(self, at: Moment) -> Moment {
        let cell = (self.until - self.from).millis() / self.cells;
        at + Span::from_millis(cell - 1 - at.millis().rem_euclid(cell))
    }
}
