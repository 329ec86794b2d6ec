//! Shows on stderr what a drain or a restart is waiting for, and how much time is left.

use std::{
    io::{IsTerminal, Write, stderr},
    time::Duration,
};

use rustix::termios::tcgetwinsize;
use tokio::time::Instant;

use super::screen::Screen;
use crate::{
    api::wire::{GatewayState, GatewayStatus},
    calendar::TimeDelta,
    domain::base::text::{list_first, printable, start_of},
};

/// How often the line is repeated when stderr is not a terminal, and the runs stay the same.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);
/// A wait that is not known to be long is mentioned only after this time.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How many runs the line names.
const MAX_NAMED: usize = 5;
/// The width of a terminal that does not report one.
const DEFAULT_COLUMNS: usize = 80;
const ERASE_LINE: &str = "\r\x1b[K";

/// One line that is updated in place on a terminal, and erased when this value is dropped. Anywhere else, a new line is
/// printed whenever the runs change, and now and then in between.
pub struct Countdown {
    screen: Screen,
    is_in_place: bool,
    started: Instant,
    /// The line that is on the terminal now.
    drawn: String,
    /// The runs that the last printed line named, and when it was printed.
    printed: Option<(String, Instant)>,
}

impl Countdown {
    pub fn new(screen: Screen) -> Self {
        let is_in_place = !screen.json && stderr().is_terminal();
        Self { screen, is_in_place, started: Instant::now(), drawn: String::new(), printed: None }
    }

    /// Shows what the gateway of a newly polled status is waiting for.
    pub fn update(&mut self, status: &GatewayStatus) {
        let awaited = &status.waiting_for;
        if (status.state == GatewayState::Restarting || awaited.is_empty()) && self.started.elapsed() < QUIET_TIME {
            return;
        }
        let names = match awaited.is_empty() {
            true => "calls and sends that are in flight".to_owned(),
            false => list_first(awaited, MAX_NAMED),
        };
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
