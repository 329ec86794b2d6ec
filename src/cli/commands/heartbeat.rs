//! The `tend heartbeat` commands.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use reqwest::Method;

use super::runs;
use crate::{
    api::wire,
    cli::{CliResult, Context, ui::screen::verbatim},
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            session_key::MAIN,
        },
        job::heartbeat::{MAX_SCRATCH_BYTES, Scratch},
        run::ledger::Run,
    },
};

#[derive(clap::Args)]
pub struct Heartbeat {
    #[arg(long, global = true, default_value = MAIN)]
    agent: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the latest tick or wake
    Last,
    /// Go through the checklist now, or send the agent an event with --text
    Wake {
        #[arg(long, allow_hyphen_values = true)]
        text: Option<String>,
        /// Wait for the run to end, and print the answer
        #[arg(long)]
        wait: bool,
    },
    /// Show or replace the checklist
    Scratch {
        /// Replace the checklist with this text
        #[arg(long, value_name = "TEXT", group = "new", allow_hyphen_values = true)]
        set: Option<String>,
        /// Replace the checklist with this file's text
        #[arg(long, group = "new")]
        file: Option<PathBuf>,
        /// Replace the checklist only if it is still at this revision
        #[arg(long, value_name = "N", requires = "new")]
        revision: Option<i64>,
    },
}

impl Heartbeat {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let path = |leaf| ["agents", self.agent.as_str(), leaf];
        match self.command {
            Command::Last => screen.show(&client.get(&path("heartbeat")).await?, |last: &Option<Run>| {
                last.as_ref().map_or_else(|| "There has been no heartbeat yet.".to_owned(), runs::summary)
            }),
            Command::Wake { text, wait } => {
                runs::follow(context, client.send(Method::POST, &path("wake"), &wire::Wake { text }).await?, wait).await
            }
            Command::Scratch { set, file, revision } => match file.as_deref().map(read_scratch).transpose()?.or(set) {
                None => screen.show(&client.get(&path("scratch")).await?, |scratch: &Scratch| verbatim(&scratch.text)),
                Some(text) => {
                    let scratch =
                        client.send(Method::PUT, &path("scratch"), &wire::ReplaceScratch { text, revision }).await?;
                    screen
                        .show(&scratch, |scratch: &Scratch| format!("The scratch is at revision {}.", scratch.revision))
                }
            },
        }
    }
}

/// Reads a checklist from a file, dropping a byte order mark and converting CRLF line endings.
fn read_scratch(path: &Path) -> Result<String, Problem> {
    let unreadable =
        |error: io::Error| Problem::invalid(format!("cannot read {} as UTF-8 text: {error}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SCRATCH_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Scratch::check_size(&bytes).map_err(|cause| Problem::new(ProblemCode::TooLarge, cause))?;
    Ok(io::read_to_string(&bytes[..]).map_err(unreadable)?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
