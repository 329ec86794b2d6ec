//! Writes the log to stderr, to a file in the state folder, and to clients that follow it.
//!
//! Stderr and the file each have their own thread, so a stuck destination blocks neither the gateway nor the other
//! destination. The lines that it misses are dropped and counted.

mod file;
mod record;
mod spool;
mod style;

use std::{
    io::{self, Stderr, Write},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{broadcast, oneshot},
    time::timeout,
};
use tracing::Level;

use self::{file::LogFile, spool::Spool};
pub use self::{
    record::{Fields, Record},
    style::{Format, Style},
};
use crate::{
    calendar::Timestamp,
    clock,
    domain::base::{problem::Problem, text::pluralize},
};

const LINES_BUFFERED: usize = 256;
/// The longest that a stuck destination can delay the end of the boot, or the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub at: Timestamp,
    pub level: String,
    pub text: String,
}

/// A handle that queues log lines for their destinations without blocking.
#[derive(Clone)]
pub struct LogBuffer(Arc<Destinations>);

struct Destinations {
    stderr: Spool<Stderr>,
    style: Style,
    /// The log file, which is `None` until the gateway has locked the state folder.
    file: Spool<Option<LogFile>>,
    followers: broadcast::Sender<Line>,
    dropped: AtomicU64,
    /// The number of lines that stderr has missed since the last one that was queued for it.
    gap_on_stderr: AtomicU64,
}

impl LogBuffer {
    pub fn start(style: Style) -> io::Result<Self> {
        Ok(Self(Arc::new(Destinations {
            stderr: Spool::start("log-stderr", io::stderr())?,
            style,
            file: Spool::start("log-file", None)?,
            followers: broadcast::Sender::new(LINES_BUFFERED),
            dropped: AtomicU64::default(),
            gap_on_stderr: AtomicU64::default(),
        })))
    }

    pub fn open_file(&self, path: &Path) -> io::Result<()> {
        let opened = LogFile::open(path)?;
        self.0.file.push(|file| *file = Some(opened));
        Ok(())
    }

    /// Sends a record to every destination.
    pub fn log(&self, record: &Record) {
        self.print(record);
        self.write(Line { at: record.at, level: record.level_name(), text: record.text() });
    }

    /// Sends the problem that ends the gateway to a stderr that a program reads. The CLI then prints the problem for a
    /// person, but with no priority and not as JSON.
    pub fn print_fatal(&self, problem: &Problem) {
        if self.0.style.is_journal || self.0.style.format == Format::Json {
            self.print(&Record::new(clock::now(), Level::ERROR, &problem.message));
        }
    }

    /// Sends a line to the file and the followers. A write error such as a full disk is ignored, because the line is
    /// still on stderr.
    fn write(&self, line: Line) {
        let followers = self.0.followers.clone();
        let is_queued = self.0.file.push(move |file| {
            file.as_mut().map(|file| file.append(&line));
            followers.send(line).ok();
        });
        self.0.dropped.fetch_add((!is_queued).into(), Ordering::Relaxed);
    }

    /// Sends a record to stderr, after a warning about the lines that stderr has missed, if any.
    fn print(&self, record: &Record) {
        let gap = self.0.gap_on_stderr.swap(0, Ordering::Relaxed);
        let mut lines = self.0.style.render(record);
        if gap > 0 {
            let warning = format!("({} dropped here, as stderr was not read)", pluralize(gap as i64, "log line"));
            lines.insert_str(0, &self.0.style.render(&Record::new(record.at, Level::WARN, &warning)));
        }
        let is_queued = self.0.stderr.push(move |stderr| {
            stderr.write_all(lines.as_bytes()).ok();
        });
        if !is_queued {
            self.0.gap_on_stderr.fetch_add(gap + 1, Ordering::Relaxed);
            self.0.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Returns how many lines stderr or the file has missed since the gateway started.
    pub fn dropped_lines(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Returns the last `count` lines, oldest first, and a receiver for the lines that follow them.
    pub async fn tail(&self, count: usize) -> Result<(Vec<Line>, broadcast::Receiver<Line>), Problem> {
        let followers = self.0.followers.clone();
        let (reply, answer) = oneshot::channel();
        self.0.file.push(move |file| {
            let lines = file.as_ref().map(|file| file.tail(count)).unwrap_or_default();
            reply.send((lines, followers.subscribe())).ok();
        });
        let stuck = || Problem::failed("the log's file does not answer").hint("Check the disk of the state folder.");
        timeout(READ_TIMEOUT, answer).await.ok().and_then(Result::ok).ok_or_else(stuck)
    }

    /// Waits for the queued lines to be written. This blocks, so call it only when no work is in progress.
    pub fn flush(&self) {
        self.0.file.flush(FLUSH_TIMEOUT);
        self.0.stderr.flush(FLUSH_TIMEOUT);
    }
}
