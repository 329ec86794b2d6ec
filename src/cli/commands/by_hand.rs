//! The `tend jobs run` command.

use std::{
    fs::File,
    io::{IsTerminal, Read, stdin, stdout},
    path::{Path, PathBuf},
};

use reqwest::Method;

use super::{jobs::parse_assignment, runs};
use crate::{
    api::wire::{JobView, RunJob},
    cli::{CliResult, Context, requester, ui::terminal::Terminal},
    domain::{
        base::problem::Problem,
        job::{
            JobSource,
            by_hand::{MAX_INPUT_BYTES, check_input_size},
        },
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Wait for the run to end, and print its output as it comes
    #[arg(long)]
    wait: bool,
    /// Use the event of this earlier run as the input
    #[arg(long, value_name = "RUN")]
    replay: Option<String>,
    /// An environment variable for the job's command and gate, in this run only
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    env: Vec<(String, String)>,
    /// Give the run the text in this file, or on stdin with "-"
    #[arg(long, value_name = "FILE", conflicts_with = "replay")]
    input: Option<PathBuf>,
    /// Hold back every write, command and send, and show them; a model is really called
    #[arg(long)]
    dry_run: bool,
}

impl Flags {
    pub async fn run(self, context: &Context, name: &str) -> CliResult {
        let (Self { wait, replay, env, input, dry_run }, client) = (self, context.client()?);
        let job: JobView = client.get(&["jobs", name]).await?;
        if !dry_run {
            check_open_run(context, &job)?;
        }
        let input = input.as_deref().map(read_input).transpose()?;
        let request = RunJob { asked_by: requester(), replay, env: env.into_iter().collect(), input, dry_run };
        let run = client.send(Method::POST, &["jobs", name, "run"], &request).await?;
        runs::follow(context, run, wait || dry_run).await
    }
}

/// Reads no more than it takes to see that the input is too large, because a pipe may never end.
fn read_input(path: &Path) -> Result<String, Problem> {
    let is_stdin = path == Path::new("-");
    let place = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
    let unreadable = |error| Problem::invalid(format!("`input`: cannot read {place}: {error}"));
    let source: Box<dyn Read> =
        if is_stdin { Box::new(stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    check_input_size(bytes.len())?;
    String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        Problem::invalid(format!("`input`: {place} is not UTF-8 text, from byte {offset} on"))
            .hint("Convert it with `iconv`, or encode it with `base64`.")
    })
}

/// Warns if the job already has an open run. On a terminal, asks whether to start a second one, and fails on a no.
fn check_open_run(context: &Context, job: &JobView) -> CliResult {
    let Some(run) = job.open_run.as_ref().filter(|_| job.source != JobSource::Heartbeat) else { return Ok(()) };
    let fact = format!("job {:?} has an open run, {run}", job.name);
    let (outcome, question) = match job.keys.get("lock") {
        Some(lock) => (format!("waits for the lock {lock}"), "Queue another behind it?"),
        None => ("goes beside it".to_owned(), "Start another beside it?"),
    };
    if context.screen.json || !stdin().is_terminal() || !stdout().is_terminal() {
        context.screen.warnings(&[format!("{fact}, and this one {outcome}")]);
    } else if !Terminal::open()?.confirm(&format!("The {fact}. {question}")) {
        return Err(
            Problem::failed("no run was started").hint(format!("See the open one with `tend tasks show {run}`."))
        );
    }
    Ok(())
}
