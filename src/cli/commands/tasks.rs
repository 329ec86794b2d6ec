//! The `tend tasks`, `tend run` and `tend resolve` commands.

use std::path::PathBuf;

use reqwest::Method;

use super::{diagnosis, output, runs};
use crate::{
    api::wire::{self, NewTask, Notify, RunDetail, RunQuery},
    calendar::TimeDelta,
    cli::{CliResult, Context, LimitArgs, absolute, requester},
    domain::{
        base::StringEnum,
        job::spec::CommandLine,
        run::{UpdatePolicy, resolution::Resolution},
    },
};

const RUN_HELP: &str = "A run's id, or a job's name for its open or latest run";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List {
        #[command(flatten)]
        query: RunQuery,
        /// Include chat turns, heartbeats and wakes
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// Show a run with its attempts, steps and messages
    Show {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
        /// Wait for the run to end first, and print its output as it comes
        #[arg(long)]
        wait: bool,
    },
    /// Print what a run's commands have printed
    Logs {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
        #[command(flatten)]
        flags: output::Flags,
    },
    /// Cancel a run that is still open
    Cancel {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
    },
    /// Retry delivering a run's result, without repeating the run
    Retry {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
    },
    /// Give up on delivering a run's result
    Dismiss {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
    },
    /// Choose which updates you get about an open run
    Notify {
        #[arg(value_name = "RUN", help = RUN_HELP)]
        id: String,
        /// done_only, state_changes or silent
        notify: UpdatePolicy,
    },
    /// List what is stuck, lost or undelivered
    Audit,
}

#[derive(clap::Args)]
pub struct Run {
    /// Wait for the run to end, and print its output as it comes
    #[arg(long)]
    wait: bool,
    /// Where the result goes: a route, "owner" (default) or "none"
    #[arg(long, value_name = "ROUTE")]
    to: Option<String>,
    /// Which updates you get: done_only (default), state_changes or silent
    #[arg(long, value_name = "WHAT")]
    notify: Option<UpdatePolicy>,
    /// How long the command may run [default: 24h]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<TimeDelta>,
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// A program and its arguments, or one string for `sh -c`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    arguments: Vec<String>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("word").required(true)))]
pub struct Resolve {
    /// A lost run's id, or a job's name for its unresolved lost run
    #[arg(value_name = "RUN")]
    id: String,
    /// The step took effect: continue after it
    #[arg(long, group = "word")]
    happened: bool,
    /// The step did not take effect: repeat it
    #[arg(long, group = "word")]
    not_happened: bool,
    /// Do nothing more with the run
    #[arg(long, group = "word")]
    abandon: bool,
    /// Wait for the new run to end, and print its output as it comes
    #[arg(long, conflicts_with = "abandon")]
    wait: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let delivery =
            |detail: &RunDetail| format!("The delivery of {} is {}.", detail.run.id, detail.run.delivery.spaced());
        match self {
            Self::List { query, all, listing } => {
                let query = [query.pairs(), vec![("all", Some(all.to_string()))]].concat();
                runs::table(context, &context.list(&["tasks"], &query, listing).await?)
            }
            Self::Show { id, wait } => show(context, &id, wait).await,
            Self::Logs { id, flags } => flags.run(context, &id).await,
            Self::Cancel { id } => {
                let mut detail: RunDetail = client.post(&["tasks", &id, "cancel"]).await?;
                // A gateway that restarts answers before the run has ended.
                if detail.run.status.is_open() {
                    detail = client.wait_for(&detail.run.id).await?;
                }
                screen.show(&detail, |detail| format!("{} {}.", detail.run.id, detail.run.status.describe()))
            }
            Self::Retry { id } => screen.show(&client.post(&["tasks", &id, "retry"]).await?, delivery),
            Self::Dismiss { id } => {
                let detail: RunDetail = client.post(&["tasks", &id, "dismiss"]).await?;
                screen.show(&detail, |detail| format!("The result of {} is dismissed.", detail.run.id))
            }
            Self::Notify { id, notify } => {
                let detail: RunDetail =
                    client.send(Method::POST, &["tasks", &id, "notify"], &Notify { notify }).await?;
                screen.show(&detail, |detail| format!("{} is set to {notify}.", detail.run.id))
            }
            Self::Audit => diagnosis::audit(context).await,
        }
    }
}

async fn show(context: &Context, name: &str, wait: bool) -> CliResult {
    let client = context.client()?;
    let (mut detail, mut has_printed) = (output::find_run(&client, name).await?, false);
    if wait && detail.run.status.is_open() {
        (detail, has_printed) = output::wait(context, &detail.run.id).await?;
    }
    let ending = if context.screen.json || has_printed {
        String::new()
    } else {
        output::describe_ending(&client, &detail).await
    };
    context.screen.show(&detail, |detail| runs::paragraphs([runs::describe(detail), ending]))
}

impl Run {
    pub async fn run(self, context: &Context) -> CliResult {
        let Self { wait, to, notify, timeout, cwd, arguments } = self;
        let run = <[String; 1]>::try_from(arguments)
            .map_or_else(CommandLine::Arguments, |[script]| CommandLine::Shell(script));
        let task = NewTask { run, cwd: Some(absolute(&cwd)?), timeout, to, notify, asked_by: requester() };
        runs::follow(context, context.client()?.send(Method::POST, &["tasks"], &task).await?, wait).await
    }
}

impl Resolve {
    pub async fn run(self, context: &Context) -> CliResult {
        let resolution = match (self.happened, self.not_happened) {
            (true, _) => Resolution::Happened,
            (_, true) => Resolution::NotHappened,
            _ => Resolution::Abandoned,
        };
        let path = ["tasks", &self.id, "resolve"];
        let detail: RunDetail = context.client()?.send(Method::POST, &path, &wire::Resolve { resolution }).await?;
        match self.abandon {
            true => context.screen.show(&detail, |detail| format!("{} is abandoned.", detail.run.id)),
            false => runs::follow(context, detail, self.wait).await,
        }
    }
}
