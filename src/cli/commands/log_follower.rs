//! Follows the gateway's log across restarts, and prints each line once.

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    api::wire::{GatewayStatus, Lag, Page},
    cli::{
        CliResult, Context,
        client::{Client, Events, GATEWAY_POLL_INTERVAL, RESTART_TIMEOUT, is_transient},
    },
    domain::base::problem::Problem,
    log_buffer::Line,
};

/// A limit that asks for every line that the gateway has kept, which is at most 2 MiB.
const WHOLE_LOG: [(&str, u32); 1] = [("limit", u32::MAX)];

#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    Line(Line),
    Lag(#[expect(dead_code, reason = "the follower only reads the log again")] Lag),
}

/// The place in the log up to which lines have been printed. Lines have no numbers, so it is marked by the last line.
#[derive(Clone)]
struct Place {
    line: Line,
    /// How many lines in a row were equal to `line`, down to the millisecond.
    repeats: usize,
}

/// The lines at the start of a stream that have been printed before.
enum Skip {
    Nothing,
    Through(Place),
    /// The log no longer has this line, so only the time can tell which lines are new.
    UntilAfter(Line),
}

struct Connection {
    events: Events,
    skip: Skip,
    pid: Option<Pid>,
}

/// Prints the last `limit` lines, and then new ones until the gateway stops or stdout is closed.
pub async fn follow(context: &Context, limit: usize, render: impl Fn(&Line) -> String) -> CliResult {
    let client = context.client()?;
    let mut place = None;
    let mut connection = if limit == 0 {
        let Page { mut items, .. } = client.get_with(&["logs"], &[("limit", 1)]).await?;
        place = items.pop().map(|line| Place { line, repeats: 1 });
        Connection::resume(&client, place.as_ref()).await?
    } else {
        let events = client.events(&["logs", "follow"], &[("limit", limit)]).await?;
        Connection { events, skip: Skip::Nothing, pid: gateway_pid(&client).await }
    };
    loop {
        let item = connection.events.next().await;
        if let Ok(Some(Item::Line(line))) = item {
            if connection.skip.skips(&line) {
                continue;
            }
            if !context.screen.show_stream_item(&line, &render) {
                return Ok(());
            }
            let repeats = place.filter(|place| place.line == line).map_or(1, |place| place.repeats + 1);
            place = Some(Place { line, repeats });
            continue;
        }
        // A stop and a restart both end the stream cleanly, but a restart keeps the process. After a crash, which
        // breaks the stream, a service manager may start another process.
        let (has_ended_cleanly, ended_at) = (matches!(item, Ok(None)), Instant::now());
        connection = loop {
            match Connection::resume(&client, place.as_ref()).await {
                Ok(connection) => break connection,
                Err(problem) if !is_transient(&problem) => return Err(problem),
                Err(_) if has_ended_cleanly && connection.pid.is_some_and(has_exited) => return Ok(()),
                Err(problem) if ended_at.elapsed() > RESTART_TIMEOUT => {
                    return if has_ended_cleanly { Ok(()) } else { Err(problem) };
                }
                Err(_) => sleep(GATEWAY_POLL_INTERVAL).await,
            }
        };
        if matches!(connection.skip, Skip::UntilAfter(_)) {
            context.screen.note("Some lines may be missing here, as the log no longer has the last one above.");
        }
    }
}

impl Connection {
    /// Opens a stream of the whole log, which skips the lines up to `place`.
    async fn resume(client: &Client, place: Option<&Place>) -> Result<Self, Problem> {
        let events = client.events(&["logs", "follow"], &WHOLE_LOG).await?;
        // The log is read after the stream has opened, so an old line that is in it is in the stream too.
        let Page { items, .. } = client.get_with(&["logs"], &WHOLE_LOG).await?;
        let skip = place.map_or(Skip::Nothing, |place| Skip::to(place, &items));
        Ok(Self { events, skip, pid: gateway_pid(client).await })
    }
}

impl Skip {
    fn to(place: &Place, log: &[Line]) -> Self {
        match log.iter().filter(|line| **line == place.line).count() {
            0 => Self::UntilAfter(place.line.clone()),
            kept => Self::Through(Place { repeats: place.repeats.min(kept), ..place.clone() }),
        }
    }

    /// Returns whether the stream's next line has been printed before.
    fn skips(&mut self, line: &Line) -> bool {
        let (is_old, is_done) = match self {
            Self::Nothing => (false, true),
            Self::Through(place) => {
                place.repeats -= usize::from(*line == place.line);
                (true, place.repeats == 0)
            }
            Self::UntilAfter(last) => (line.at <= last.at, line.at > last.at),
        };
        if is_done {
            *self = Self::Nothing;
        }
        is_old
    }
}

/// Returns `None` if the status cannot be read, since the log is needed most when something is broken.
async fn gateway_pid(client: &Client) -> Option<Pid> {
    Pid::from_raw(client.get::<GatewayStatus>(&["status"]).await.ok()?.pid.try_into().ok()?)
}

fn has_exited(pid: Pid) -> bool {
    test_kill_process(pid) == Err(Errno::SRCH)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Timestamp;

    #[test]
    fn a_resumed_stream_skips_exactly_what_was_printed() {
        // Each word is a line, and its digit is the line's time.
        let line = |word: &str| {
            let at = Timestamp::from_millis(word[..1].parse().unwrap());
            Line { at, level: "info".into(), text: word.into() }
        };
        for (last, repeats, log, expected) in [
            ("2b", 1, "1a 2b 2c 3d", "2c 3d"),
            ("2b", 1, "1a 2b", ""),
            ("2b", 2, "2b 2b 2b 3c", "2b 3c"),
            ("2b", 2, "2b 3c", "3c"),
            ("2b", 1, "9a 2b 1c", "1c"),
            ("2b", 1, "1a 3c 1d", "3c 1d"),
        ] {
            let log: Vec<_> = log.split(' ').map(line).collect();
            let mut skip = Skip::to(&Place { line: line(last), repeats }, &log);
            let printed: Vec<_> = log.iter().filter(|line| !skip.skips(line)).map(|line| line.text.as_str()).collect();
            assert_eq!(printed.join(" "), expected);
        }
    }
}
