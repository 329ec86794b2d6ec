//! Shows on stderr which runs a drain is waiting for, and how much time they have left.

use std::{
    io::{IsTerminal, Write, stderr},
    time::Duration,
};

use rustix::termios::tcgetwinsize;
use tokio::time::Instant;

use super::screen::Screen;
use crate::{
    api::wire::GatewayStatus,
    calendar::TimeDelta,
    domain::{
        base::text::{printable, start_of},
        run::ledger::Run,
    },
};

/// How often the line is repeated when stderr is not a terminal, and the runs stay the same.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);
/// The width of a terminal that does not report one.
const DEFAULT_COLUMNS: usize = 80;
const ERASE_LINE: &str = "\r\x1b[K";

/// One line that is updated in place on a terminal, and erased when this value is dropped. Anywhere else, a new line is
/// printed whenever the runs change, and now and then in between.
pub struct Countdown {
    screen: Screen,
    is_in_place: bool,
    /// The line that is on the terminal now.
    drawn: String,
    /// The runs that the last printed line named, and when it was printed.
    printed: Option<(String, Instant)>,
}

impl Countdown {
    pub fn new(screen: Screen) -> Self {
        Self { screen, is_in_place: !screen.json && stderr().is_terminal(), drawn: String::new(), printed: None }
    }

    /// Shows those running runs of a newly polled status for which `is_awaited` is true.
    pub fn update(&mut self, status: &GatewayStatus, is_awaited: impl Fn(&Run) -> bool) {
        let listed = &status.overview.running;
        let mut names: Vec<_> =
            listed.iter().filter(|run| is_awaited(run)).map(|run| format!("{} ({})", run.label(), run.id)).collect();
        if names.is_empty() {
            return self.draw(String::new());
        }
        // The status lists only the oldest runs. The filter cannot see the others, so they count only if it has turned
        // no run down.
        let unlisted = status.overview.runs.running - listed.len() as i64;
        if unlisted > 0 && names.len() == listed.len() {
            names.push(format!("and {unlisted} more"));
        }
        let names = names.join(", ");
        let line = describe(&names, status.drain_until.map(|until| until - status.now));
        if self.is_in_place {
            self.draw(line);
        } else if self.printed.as_ref().is_none_or(|(last, at)| *last != names || at.elapsed() >= REPEAT_INTERVAL) {
            self.screen.note(line);
            self.printed = Some((names, Instant::now()));
        }
    }

    fn draw(&mut self, line: String) {
        if line != self.drawn {
            // A line that wraps could not be erased. Two columns are left for the ellipsis and the cursor.
            let columns = tcgetwinsize(stderr()).ok().map(|size| usize::from(size.ws_col)).filter(|&width| width > 2);
            write!(stderr(), "{ERASE_LINE}{}", start_of(&printable(&line), columns.unwrap_or(DEFAULT_COLUMNS) - 2))
                .ok();
            self.drawn = line;
        }
    }
}

impl Drop for Countdown {
    fn drop(&mut self) {
        self.draw(String::new());
    }
}

/// The time comes before the names, so that a narrow terminal does not cut it off.
fn describe(names: &str, time_left: Option<TimeDelta>) -> String {
    match time_left.map(TimeDelta::millis) {
        None => format!("Waiting for {names}."),
        Some(..=0) => format!("The time is up. Ending {names}."),
        Some(millis) => format!("Waiting up to {} for {names}.", TimeDelta::seconds((millis + 999) / 1000)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_rounded_up_to_a_second() {
        for (millis, expected) in [
            (None, "Waiting for a."),
            (Some(299_001), "Waiting up to 5m for a."),
            (Some(61_000), "Waiting up to 1m 1s for a."),
            (Some(1), "Waiting up to 1s for a."),
            (Some(0), "The time is up. Ending a."),
            (Some(-5000), "The time is up. Ending a."),
        ] {
            assert_eq!(describe("a", millis.map(TimeDelta::from_millis)), expected);
        }
    }
}
