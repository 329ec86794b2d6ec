//! Prints the CLI's output. Results go to stdout, as JSON or as text, and everything else goes to stderr.

use std::{
    env,
    fmt::Display,
    io::{BufWriter, IsTerminal, Write, stderr, stdout},
};

use comfy_table::{Attribute, Cell, Color, ContentArrangement, Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::{
    calendar::Timestamp,
    cli::CliResult,
    clock,
    domain::{
        base::{
            problem::Problem,
            text::{printable, start_of},
        },
        message::outbox::MessageStatus,
        run::Status,
    },
};

const EXCERPT_CHARS: usize = 60;
const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct Screen {
    pub json: bool,
}

impl Screen {
    /// Prints a result as JSON, or as the text that `render` returns. A closed pipe, as after `head`, is not an error.
    pub fn show<T: Serialize>(self, result: &T, render: impl FnOnce(&T) -> String) -> CliResult {
        // The JSON is written as it is produced, because a forecast can come to hundreds of megabytes.
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, stdout());
        let written = if self.json {
            serde_json::to_writer_pretty(&mut out, result).map_err(Into::into).and_then(|()| writeln!(out))
        } else {
            let text = render(result);
            let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            write!(out, "{text}{end}")
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Problem::failed(format!("cannot write the result: {error}")))
            }
            _ => Ok(()),
        }
    }

    /// Prints one item of an endless stream, which in JSON is one object per line. Returns whether stdout is still
    /// open.
    pub fn show_stream_item<T: Serialize>(self, item: &T, render: impl FnOnce(&T) -> String) -> bool {
        let text = if self.json { format!("{}\n", serde_json::json!(item)) } else { render(item) };
        write!(stdout(), "{text}").is_ok()
    }

    /// Prints `items` as a table, or the note `if_none` if there are none.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &Vec<T>,
        if_none: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [Cell; N],
    ) -> CliResult {
        if items.is_empty() {
            self.note(if_none);
        }
        self.show(items, |items| table(Some(header), items.iter().map(row)))
    }

    /// Prints a remark on stderr, unless the output is JSON.
    pub fn note(self, text: impl Display) {
        if !self.json {
            writeln!(stderr(), "{}", printable(&text.to_string())).ok();
        }
    }

    pub fn warnings(self, warnings: &[String]) {
        warnings.iter().for_each(|warning| drop(writeln!(stderr(), "warning: {}", printable(warning))));
    }

    pub fn problem(self, problem: &Problem) {
        let text = if self.json { serde_json::json!(problem).to_string() } else { format!("error: {problem}") };
        writeln!(stderr(), "{}", printable(&text)).ok();
    }
}

pub fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).add_rows(rows);
    if table.is_empty() {
        return String::new();
    }
    if let Some(header) = header {
        table.set_header(header.map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
    }
    if env::var_os("NO_COLOR").is_some() {
        table.force_no_tty();
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Formats labelled lines, leaving out those that have no value.
pub fn fields<'a>(lines: impl IntoIterator<Item = (&'a str, Option<Cell>)>) -> String {
    table(
        None,
        lines.into_iter().filter_map(|(label, value)| Some([Cell::new(label).add_attribute(Attribute::Dim), value?])),
    )
}

pub fn cell(value: impl Display) -> Cell {
    Cell::new(printable(&value.to_string()).replace('\t', "  "))
}

pub fn or_dash(value: Option<impl Display>) -> Cell {
    value.map_or_else(|| cell("-"), cell)
}

/// Prepares text from a job or a model for stdout: unchanged for a pipe, and made printable for a terminal.
pub fn verbatim(text: &str) -> String {
    if stdout().is_terminal() { printable(text) } else { text.to_owned() }
}

/// Returns the start of `text` on one line, short enough for a table cell.
pub fn excerpt(text: &str) -> String {
    start_of(&start_of(text.trim(), EXCERPT_CHARS * 4).split_whitespace().collect::<Vec<_>>().join(" "), EXCERPT_CHARS)
}

pub fn relative(at: Timestamp) -> String {
    at.relative_to(clock::now())
}

pub fn run_status(status: Status, text: impl Display) -> Cell {
    cell(text).fg(match status {
        Status::Succeeded => Color::Green,
        Status::Queued | Status::Running | Status::Waiting => Color::Cyan,
        Status::Skipped | Status::Cancelled => Color::Yellow,
        Status::Failed | Status::TimedOut | Status::Lost => Color::Red,
    })
}

pub fn message_status(status: MessageStatus) -> Cell {
    cell(status).fg(match status {
        MessageStatus::Delivered => Color::Green,
        MessageStatus::Pending | MessageStatus::Sending => Color::Cyan,
        MessageStatus::Dismissed => Color::Yellow,
        MessageStatus::Failed | MessageStatus::Unknown => Color::Red,
    })
}

/// Formats a JSON value as text. A string is written without its quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
