//! The `tend tasks`, `tend run` and `tend resolve` commands.

use std::path::PathBuf;

use reqwest::Method;

use super::{diagnosis, runs};
use crate::{
    api::wire::{self, NewTask, Notify, RunDetail},
    calendar::TimeDelta,
    cli::{CliResult, Context, LimitArgs, absolute, requester},
    domain::{
        base::{StringEnum, id::RunId},
        job::spec::CommandLine,
        run::{Status, UpdatePolicy, resolution::Resolution},
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List {
        /// Only runs with this status: queued, running, waiting, succeeded, failed, timed_out, cancelled, lost or
        /// skipped
        #[arg(long)]
        status: Option<Status>,
        /// Include chat turns, heartbeats and wakes
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// Show a run with its attempts, steps and messages
    Show {
        id: RunId,
        /// Wait for the run to end first
        #[arg(long)]
        wait: bool,
    },
    /// Cancel a run that is still open
    Cancel { id: RunId },
    /// Retry delivering a run's result, without repeating the run
    Retry { id: RunId },
    /// Give up on delivering a run's result
    Dismiss { id: RunId },
    /// Choose which updates you get about an open run
    Notify {
        id: RunId,
        /// done_only, state_changes or silent
        notify: UpdatePolicy,
    },
    /// List what is stuck, lost or undelivered
    Audit,
}

#[derive(clap::Args)]
pub struct Run {
    /// Wait for the run to end, and print its output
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
    #[arg(value_name = "RUN")]
    id: RunId,
    /// The step took effect: continue after it
    #[arg(long, group = "word")]
    happened: bool,
    /// The step did not take effect: repeat it
    #[arg(long, group = "word")]
    not_happened: bool,
    /// Do nothing more with the run
    #[arg(long, group = "word")]
    abandon: bool,
    /// Wait for the new run to end, and print its output
    #[arg(long, conflicts_with = "abandon")]
    wait: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let delivery =
            |detail: &RunDetail| format!("The delivery of {} is {}.", detail.run.id, detail.run.delivery.spaced());
        match self {
            Self::List { status, all, listing } => {
                let query = [("status", status.map(|status| status.to_string())), ("all", Some(all.to_string()))];
                runs::table(context, &context.list(&["tasks"], &query, listing).await?)
            }
            Self::Show { id, wait: true } => screen.show(&client.wait_for(&id).await?, runs::describe),
            Self::Show { id, wait: false } => {
                screen.show(&client.get(&["tasks", &id.to_string()]).await?, runs::describe)
            }
            Self::Cancel { id } => {
                let detail: RunDetail = client.post(&["tasks", &id.to_string(), "cancel"]).await?;
                screen.show(&detail, |detail| format!("{id} {}.", detail.run.status.describe()))
            }
            Self::Retry { id } => screen.show(&client.post(&["tasks", &id.to_string(), "retry"]).await?, delivery),
            Self::Dismiss { id } => {
                let detail: RunDetail = client.post(&["tasks", &id.to_string(), "dismiss"]).await?;
                screen.show(&detail, |_| format!("The result of {id} is dismissed."))
            }
            Self::Notify { id, notify } => {
                let detail: RunDetail =
                    client.send(Method::POST, &["tasks", &id.to_string(), "notify"], &Notify { notify }).await?;
                screen.show(&detail, |_| format!("{id} is set to {notify}."))
            }
            Self::Audit => diagnosis::audit(context).await,
        }
    }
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
        let path = ["tasks", &self.id.to_string(), "resolve"];
        let detail = context.client()?.send(Method::POST, &path, &wire::Resolve { resolution }).await?;
        match self.abandon {
            true => context.screen.show(&detail, |_| format!("{} is abandoned.", self.id)),
            false => runs::follow(context, detail, self.wait).await,
        }
    }
}
