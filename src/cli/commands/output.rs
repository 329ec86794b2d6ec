//! Prints what a run's commands print, for `tend jobs logs`, `tend tasks logs` and `--wait`.

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};

use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{
    api::wire::{OutputEvent, RunDetail, RunOutput},
    cli::{
        CliResult, Context,
        client::{
            BUSY_RETRY_INTERVAL, Client, GATEWAY_POLL_INTERVAL, RESTART_TIMEOUT, is_transient, stopped_before_end,
        },
    },
    domain::{
        base::{
            id::RunId,
            problem::{Problem, ProblemCode},
            text::{end_of, printable},
        },
        run::{
            Status,
            command::without_seen_stderr,
            output::{
                Stream,
                chunks::{Chunk, Source, Streams},
                terminal::TerminalFilter,
            },
        },
    },
};

/// How many lines `tend tasks show` has of each stream of a running or lost run, and how many characters at most.
const ENDING_LINES: usize = 10;
const ENDING_CHARS: usize = 2000;
const OVERTAKEN_WARNING: &str =
    "the command prints faster than this reads, so this is not the end. Use `--tail N` or `--follow` to see that.";

#[derive(clap::Args)]
pub struct Flags {
    /// Keep printing until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Start this many lines before the end
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Print stderr instead of stdout
    #[arg(long)]
    stderr: bool,
}

#[derive(Serialize)]
struct Query {
    stream: Streams,
    tail: Option<usize>,
    cursor: Option<String>,
}

impl Flags {
    /// Prints the output of the run that `name` means.
    pub async fn run(self, context: &Context, name: &str) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let stream = if self.stderr { Streams::Stderr } else { Streams::Stdout };
        let (query, mut printer) = (Query { stream, tail: self.tail, cursor: None }, Printer::new(stdout()));
        let mut chunks = Vec::new();
        if self.follow {
            let print = |chunk: Chunk| match screen.json {
                true => screen.show_stream_item(&chunk, |_| String::new()),
                false => printer.print(&chunk),
            };
            follow(&client, name, query, print).await?;
        } else if screen.json {
            let collect = |chunk| {
                chunks.push(chunk);
                true
            };
            read(&client, name, query, collect, || screen.warnings(&[OVERTAKEN_WARNING.to_owned()])).await?;
            return screen.show(&chunks, |_| String::new());
        } else {
            let mut is_overtaken = false;
            let RunOutput { run, status, .. } =
                read(&client, name, query, |chunk| printer.print(&chunk), || is_overtaken = true).await?;
            if is_overtaken {
                printer.end_line();
                screen.warnings(&[OVERTAKEN_WARNING.to_owned()]);
            }
            if !printer.has_printed() && self.tail != Some(0) {
                let so_far = if status.is_open() { " so far" } else { "" };
                let other = if self.stderr { "" } else { " `--stderr` shows its stderr." };
                screen.note(format!("{run} has printed nothing to {stream}{so_far}.{other}"));
            }
        }
        if stdout().is_terminal() {
            printer.end_line();
        }
        printer.finish()
    }
}

/// Returns the run that `name` means.
pub async fn find_run(client: &Client, name: &str) -> Result<RunDetail, Problem> {
    if name != "audit" {
        return client.get(&["tasks", name]).await;
    }
    // `tasks/audit` is another route, so a job of that name finds its run through the run's output.
    let query = Query { stream: Streams::Stderr, tail: Some(0), cursor: None };
    let RunOutput { run, .. } = client.get_with(&["tasks", name, "output"], &query).await?;
    client.get(&["tasks", &run.to_string()]).await
}

/// Waits for a run to end, and meanwhile passes on the stdout and the stderr of its own command. Returns the run, and
/// whether anything was printed to stdout. What was printed is left out of the run's `output` and `error`.
pub async fn wait(context: &Context, id: &RunId) -> Result<(RunDetail, bool), Problem> {
    let client = context.client()?;
    if context.screen.json {
        return Ok((client.wait_for(id).await?, false));
    }
    let (mut out, mut errors) = (Printer::new(stdout()), Printer::new(stderr()));
    // The wait goes on after stdout is closed, because the exit code says how the run ended.
    let mut missing_bytes = 0;
    let print = |chunk: Chunk| {
        match (chunk.source, chunk.stream) {
            (Source::Command, Stream::Stdout) => {
                missing_bytes += chunk.cut_bytes + chunk.pruned_bytes;
                out.print(&chunk);
            }
            (Source::Command, Stream::Stderr) => _ = errors.print(&chunk),
            _ => {}
        }
        true
    };
    let query = Query { stream: Streams::Both, tail: None, cursor: None };
    let mut detail = match follow(&client, &id.to_string(), query, print).await {
        Ok(Some(detail)) => detail,
        Err(problem) if problem.code != ProblemCode::NotFound => return Err(problem),
        // A gateway of an older version has no such stream.
        _ => client.wait_for(id).await?,
    };
    out.end_line();
    errors.end_line();
    if missing_bytes > 0 {
        let advice = "To keep all of a long output, have the command write it to a file";
        context.screen.warnings(&[format!("{missing_bytes} bytes are missing from the middle of stdout. {advice}.")]);
    }
    let has_printed = out.has_printed();
    detail.run.output.take_if(|_| has_printed);
    if let Some(error) = detail.run.error.as_mut().filter(|_| errors.has_printed()) {
        *error = without_seen_stderr(error, &errors.last_text);
    }
    out.finish().map(|()| (detail, has_printed))
}

/// Describes the end of what a running or lost run has printed. Any other run has its output in its result.
pub async fn describe_ending(client: &Client, detail: &RunDetail) -> String {
    let (id, mut paragraphs) = (detail.run.id.to_string(), Vec::new());
    for (stream, flag) in [(Streams::Stdout, ""), (Streams::Stderr, " --stderr")] {
        let mut text = String::new();
        if matches!(detail.run.status, Status::Running | Status::Lost) {
            let collect = |chunk: Chunk| {
                text += &chunk.marked_text();
                true
            };
            // The run is shown even if its output cannot be read, as with a gateway of an older version.
            read(client, &id, Query { stream, tail: Some(ENDING_LINES), cursor: None }, collect, || ()).await.ok();
        }
        if !text.trim().is_empty() {
            let text = printable(&end_of(text.trim_end(), ENDING_CHARS));
            paragraphs.push(format!("The end of its {stream} (`tend tasks logs {id}{flag}` has more):\n{text}"));
        }
    }
    paragraphs.join("\n\n")
}

/// Passes the stored output to `take` until that returns false, and returns the last answer. Calls
/// `on_overtaken` if it gives up before the end.
async fn read(
    client: &Client,
    name: &str,
    mut query: Query,
    mut take: impl FnMut(Chunk) -> bool,
    on_overtaken: impl FnOnce(),
) -> Result<RunOutput, Problem> {
    let mut cut_step = None;
    loop {
        let mut page: RunOutput = client.get_with(&["tasks", name, "output"], &query).await?;
        // A command may print faster than this reads, and then there is always more. So the reading stops once it has
        // been overtaken, which shows as a second cut in one step.
        let cut = page.items.iter().find(|chunk| chunk.cut_bytes > 0 && page.status.is_open());
        let is_overtaken = cut.is_some_and(|chunk| cut_step.replace(chunk.step) == Some(chunk.step));
        if !page.items.drain(..).all(&mut take) || page.next.is_none() {
            return Ok(page);
        }
        if is_overtaken {
            on_overtaken();
            return Ok(page);
        }
        query.cursor = page.next;
    }
}

/// Passes output to `take` as it comes, across restarts of the gateway. Returns the run once it has ended, or `None` as
/// soon as `take` returns false.
async fn follow(
    client: &Client,
    name: &str,
    mut query: Query,
    mut take: impl FnMut(Chunk) -> bool,
) -> Result<Option<RunDetail>, Problem> {
    let (mut run, mut last_contact) = (name.parse::<RunId>().ok(), Instant::now());
    loop {
        match client.events(&["tasks", name, "output", "follow"], &query).await {
            Ok(mut events) => {
                while let Ok(Some(event)) = events.next().await {
                    match event {
                        OutputEvent::Start { run: id, cursor } => (run, query.cursor) = (Some(id), Some(cursor)),
                        OutputEvent::Output(chunk) => {
                            query.cursor = Some(chunk.cursor.clone());
                            if !take(chunk) {
                                return Ok(None);
                            }
                        }
                        OutputEvent::End { run } => return Ok(Some(*run)),
                    }
                }
                // If only the last event is missing, another stream would fail in the same way.
                match client.get_with::<RunOutput>(&["tasks", name, "output"], &query).await {
                    Ok(rest) if rest.items.is_empty() && !rest.status.is_open() => {
                        return client.wait_for(&rest.run).await.map(Some);
                    }
                    Err(problem) if problem.code == ProblemCode::Failed => return Err(problem),
                    _ => last_contact = Instant::now(),
                }
            }
            Err(problem) if problem.code == ProblemCode::Busy => {
                sleep(BUSY_RETRY_INTERVAL).await;
                last_contact = Instant::now();
            }
            Err(problem) => match run.as_ref().filter(|_| is_transient(&problem)) {
                Some(_) if last_contact.elapsed() <= RESTART_TIMEOUT => {}
                Some(run) if problem.code == ProblemCode::NoGateway => return Err(stopped_before_end(run)),
                _ => return Err(problem),
            },
        }
        sleep(GATEWAY_POLL_INTERVAL).await;
    }
}

/// Writes chunks unchanged to a pipe or a file, and without terminal codes to a terminal.
struct Printer<To> {
    to: To,
    step: Option<i64>,
    filter: TerminalFilter,
    last_text: String,
    error: Option<std::io::Error>,
}

impl<To: Write + IsTerminal> Printer<To> {
    fn new(to: To) -> Self {
        Self { to, step: None, filter: TerminalFilter::default(), last_text: String::new(), error: None }
    }

    fn has_printed(&self) -> bool {
        self.step.is_some()
    }

    /// Prints a chunk, and returns whether more can be printed. Each step's output begins on a line of its own.
    fn print(&mut self, chunk: &Chunk) -> bool {
        if self.step.replace(chunk.step) != Some(chunk.step) {
            self.end_line();
        }
        self.write(chunk.marked_text());
        self.error.is_none()
    }

    fn end_line(&mut self) {
        if !self.last_text.is_empty() && !self.last_text.ends_with('\n') {
            self.write("\n".to_owned());
        }
    }

    fn write(&mut self, text: String) {
        let shown = if self.to.is_terminal() { self.filter.filter(&text) } else { text };
        if self.error.is_none() && !shown.is_empty() {
            self.error = self.to.write_all(shown.as_bytes()).and_then(|()| self.to.flush()).err();
            self.last_text = shown;
        }
    }

    /// Reports a write that failed. A closed pipe, as after `head`, is not an error.
    fn finish(self) -> CliResult {
        let error = self.error.filter(|error| error.kind() != ErrorKind::BrokenPipe);
        error.map_or(Ok(()), |error| Err(Problem::failed(format!("cannot write the result: {error}"))))
    }
}
