//! Divides the span of a forecast into cells, each of which shows the most notable thing that happens in it.

use chrono::NaiveTime;
use schemars::JsonSchema;
use serde::Serialize;

use super::Span;
use crate::calendar::{TimeDelta, Timestamp, Zone};

/// The lengths of a cell that divide a day evenly, in minutes. A longer cell is a whole number of days.
const CELL_MINUTES: [i64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 480, 720, 1440];

/// What happens to a job in one cell. A later variant takes the place of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Nothing,
    StillRuns,
    Starts,
    Waits,
    Skipped,
}

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub start: Timestamp,
    pub cell: TimeDelta,
    pub cells: usize,
}

impl Grid {
    /// Returns the finest grid that covers the span in at most `max_cells`, which must be 2 or more. The cells are
    /// counted from a local midnight.
    pub fn fitting(span: Span, zone: &Zone, max_cells: usize) -> Self {
        let midnight = zone.resolve(zone.wall_clock(span.from).date().and_time(NaiveTime::MIN));
        let with_cell = |cell: TimeDelta| {
            let start = midnight + cell * (span.from - midnight).millis().div_euclid(cell.millis());
            let cells = (span.last_instant() - start).millis() / cell.millis() + 1;
            Self { start, cell, cells: cells as usize }
        };
        let lengths = CELL_MINUTES.map(TimeDelta::minutes).into_iter().chain((2..).map(TimeDelta::days));
        lengths.map(with_cell).find(|grid| grid.cells <= max_cells).expect("a long enough cell covers any span")
    }

    /// Returns the index of the cell that contains `at`, or of the nearest cell.
    pub fn index_of(self, at: Timestamp) -> usize {
        (((at - self.start).millis() / self.cell.millis()).max(0) as usize).min(self.cells - 1)
    }
}
