//! Draws a forecast's timeline in plain characters, with one line for each job.

use std::iter::successors;

use crate::{
    calendar::{Day, TimeDelta, Timestamp, Zone},
    domain::{
        base::text::start_of,
        forecast::{
            Forecast, JobForecast,
            timeline::{Grid, Mark},
        },
    },
};

/// The jobs' names get at least this share of the width.
const NAME_SHARE_DIVISOR: usize = 5;
/// The indent before a name, and the gap after it.
const MARGINS: usize = 4;
/// In a timeline of hours, a time of day is written above every so many cells.
const CELLS_PER_TIME_LABEL: i64 = 12;

pub fn max_cells(width: usize) -> usize {
    width - width / NAME_SHARE_DIVISOR - MARGINS
}

pub fn legend(grid: Grid) -> String {
    format!("One column is {}. Key: o starts, = still runs, w waits, x skipped or replaced, | midnight", grid.cell)
}

pub fn draw(forecast: &Forecast, jobs: &[&JobForecast], grid: Grid, zone: &Zone, width: usize) -> String {
    let longest_name = jobs.iter().map(|job| job.name.chars().count()).max().unwrap_or_default();
    let name_width = longest_name.min(width - grid.cells - MARGINS);
    let end = grid.start + grid.cell * grid.cells as i64;
    let first_midnight = Day::of(grid.start - TimeDelta::from_millis(1), zone).ends_at;
    let next_midnight = |at: &Timestamp| Some(Day::of(*at + TimeDelta::hours(12), zone).ends_at);
    let midnights: Vec<_> = successors(Some(first_midnight), next_midnight).take_while(|&at| at < end).collect();

    let mut background = vec!['.'; grid.cells];
    if grid.cell < TimeDelta::days(1) {
        midnights.iter().for_each(|&at| background[column_of(at, grid)] = '|');
    }
    if forecast.predicted_until < forecast.until {
        background[grid.index_of(forecast.predicted_until) + 1..].fill('?');
    }
    let row = |job: &&JobForecast| {
        let is_cut = job.name.chars().count() > name_width;
        let name = start_of(&job.name, name_width - usize::from(is_cut));
        let cells = job.tally.marks.iter().zip(&background).map(|(mark, &empty)| match mark {
            Mark::Nothing => empty,
            Mark::StillRuns => '=',
            Mark::Starts => 'o',
            Mark::Waits => 'w',
            Mark::Skipped => 'x',
        });
        format!("  {name:name_width$}  {}\n", cells.collect::<String>())
    };
    let heading = format!("{:indent$}{}\n", "", labels(&midnights, grid, zone), indent = name_width + MARGINS);
    heading + &jobs.iter().map(row).collect::<String>()
}

/// Returns the column that begins nearest to a midnight, which after a change of the clocks lies within a cell.
fn column_of(midnight: Timestamp, grid: Grid) -> usize {
    grid.index_of(midnight + TimeDelta::from_millis(grid.cell.millis() / 2))
}

/// Returns the line of dates, and of times if the cells are short. A label is left out if it would touch another.
fn labels(midnights: &[Timestamp], grid: Grid, zone: &Zone) -> String {
    let mut line = vec![' '; grid.cells];
    let mut write = |column: usize, at: Timestamp, format: &str| {
        let label: Vec<_> = zone.wall_clock(at).format(format).to_string().chars().collect();
        let end = column + label.len();
        if end <= line.len() && line[column.saturating_sub(1)..line.len().min(end + 1)].iter().all(|&c| c == ' ') {
            line[column..end].copy_from_slice(&label);
        }
    };
    let format = match grid.cell {
        cell if cell <= TimeDelta::hours(3) => "|%a %-d",
        cell if cell <= TimeDelta::hours(6) => "|%a",
        _ => "|%b %-d",
    };
    midnights.iter().for_each(|&at| write(column_of(at, grid), at, format));
    if grid.cell < TimeDelta::hours(1) {
        for column in (0..grid.cells as i64).step_by(CELLS_PER_TIME_LABEL as usize) {
            write(column as usize, grid.start + grid.cell * column, "%H:%M");
        }
    }
    line.into_iter().collect::<String>().trim_end().to_owned()
}
