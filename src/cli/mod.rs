//! The command line. Most commands call the API and format its response.

mod client;
mod commands;
mod files;
mod flags;
mod help;
mod system_service;
mod ui;

use std::{
    env,
    path::{self, Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use self::{
    client::Client,
    commands::{
        approvals, backup, channels, chat, control, diagnosis, gmail, goals, heartbeat, import, init, jobs, manuals,
        mcp, offline, outbox, plan, recall, service, sessions, status, tasks, usage,
    },
    ui::screen::Screen,
};
use crate::{
    api::wire::UsageQuery,
    config::Paths,
    diagnose::DoctorOptions,
    domain::base::problem::{Problem, ProblemCode},
    gateway, tools,
};

/// Keeps AI agents and scripts on duty.
#[derive(Parser)]
#[command(version, max_term_width = help::MAX_WIDTH)]
struct Cli {
    /// The config file [default: ~/.config/tend/config.toml, or else the system service's]
    #[arg(long, global = true, env = "TEND_CONFIG", value_name = "FILE", help_heading = "Everywhere")]
    config: Option<PathBuf>,
    /// The state folder [default: ~/.local/state/tend, or else the system service's]
    #[arg(long, global = true, env = "TEND_STATE_DIR", value_name = "DIR", help_heading = "Everywhere")]
    state_dir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Everywhere")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

// The subcommands are deferred, so that startup builds the flags of only the command that is run.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write a first config, and test its model and its channel
    Init(init::Init),
    /// Run the gateway, in the foreground
    Serve {
        /// Only say whether this binary could take over from the running gateway, which asks this before a restart
        #[arg(long, hide = true, value_name = "QUESTION")]
        restart_check: Option<String>,
    },
    /// Show the schedule, the work and the deliveries, with any trouble first
    Status,
    /// Print a link that signs in to the dashboard
    Dashboard,
    /// Explain why a job, a run, a goal or a message did or did not go as expected, and what to do next
    Why {
        #[arg(value_name = "JOB|ID")]
        subject: String,
    },
    /// Check the config, the state and the ledger
    Doctor(DoctorOptions),
    /// Show the gateway's recent log
    Logs(diagnosis::Logs),
    /// Add, change, run and list jobs
    #[command(subcommand, aliases = ["automations", "cron"])]
    Jobs(jobs::Command),
    /// Run a command now, as a background task
    Run(tasks::Run),
    /// List, show and cancel runs, and retry or dismiss their results
    #[command(subcommand)]
    Tasks(tasks::Command),
    /// Say whether a lost run took effect, and continue from there
    Resolve(tasks::Resolve),
    /// Talk to an agent
    Chat(chat::Chat),
    /// Give an agent an objective, and follow it until it is verified
    #[command(subcommand)]
    Goals(goals::Command),
    /// Show or wake an agent's heartbeat, and edit its checklist
    Heartbeat(heartbeat::Heartbeat),
    /// List, show and reset conversations
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Search an agent's notes, transcripts and past results
    Recall(recall::Recall),
    /// List, allow and deny the tool calls that are waiting for approval
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Show what models have used and cost
    Usage(UsageQuery),
    /// Send a message
    Send(outbox::SendArgs),
    /// Read what was delivered to the inbox
    Inbox(LimitArgs),
    /// List, retry, dismiss and confirm messages
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Show, test, start and stop channels
    #[command(subcommand)]
    Channels(channels::Command),
    /// Sign in to a mailbox, for jobs with the `gmail` trigger
    #[command(subcommand)]
    Gmail(gmail::Command),
    /// Stop starting unattended work
    Pause(control::Pause),
    /// End a pause, or safe mode
    Resume,
    /// Write a copy of the database to a file
    Backup { file: PathBuf },
    /// Replace the database with a backup, while no gateway is running
    Restore { file: PathBuf },
    /// Move the SQLite state into the config's PostgreSQL database, while no gateway is running
    Move,
    /// Read the config again
    Reload,
    /// Start the binary that is now at the gateway's path, and carry running commands over to it
    Restart(control::Restart),
    /// Drain the gateway, and stop it
    Stop(control::NoWaitFlag),
    /// Show what a config would do in the days to come, and change nothing
    Plan(plan::Rehearse),
    /// Show when a cron expression fires
    Next(offline::Next),
    /// Check the config file, or print its schema
    #[command(subcommand)]
    Config(offline::ConfigCommand),
    /// Import the jobs of crontabs, systemd timers or OpenClaw; they start out disabled
    #[command(subcommand)]
    Import(import::Command),
    /// Serve jobs, tasks, goals and messages to another agent, as an MCP server on stdio; or sign in to one
    Mcp(mcp::Mcp),
    /// Keep the gateway running under systemd
    #[command(subcommand)]
    Service(service::Command),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
}

#[derive(clap::Args)]
struct LimitArgs {
    /// Show at most this many [default: the newest 30; with --json, all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

/// The paths and output settings that every command needs.
struct Context {
    paths: Paths,
    screen: Screen,
    /// True if `--state-dir` chose the state folder. A command that is printed for the user to paste then needs that
    /// flag too.
    has_state_dir_flag: bool,
}

type CliResult = Result<(), Problem>;

pub fn main() -> ExitCode {
    if let Some(code) = tools::run_if_document_reader() {
        return code;
    }
    let cli: Cli =
        flags::parse(env::args_os().collect()).unwrap_or_else(|error| help::with_groups(error, env::args_os()).exit());
    let screen = Screen { json: cli.json };
    let has_state_dir_flag =
        cli.state_dir.is_some() && cli.state_dir != env::var_os("TEND_STATE_DIR").map(PathBuf::from);
    let is_state_named = cli.state_dir.is_some();
    match Paths::find(cli.config, cli.state_dir)
        .and_then(|paths| system_service::choose_paths(&cli.command, paths, is_state_named, screen))
        .and_then(|paths| run(cli.command, &Context { paths, screen, has_state_dir_flag }))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            screen.problem(&problem);
            ExitCode::from(exit_code(problem.code))
        }
    }
}

/// Runs a command on a single-threaded runtime. One thread is enough, because the gateway mostly waits and blocking
/// work has its own threads.
fn run(command: Command, context: &Context) -> CliResult {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Problem::failed(format!("cannot start: {error}")))?;
    let done = runtime.block_on(dispatch(command, context));
    runtime.shutdown_background();
    done
}

async fn dispatch(command: Command, context: &Context) -> CliResult {
    match command {
        Command::Serve { restart_check } => Box::pin(gateway::serve(&context.paths, restart_check)).await,
        Command::Status => status::show(context).await,
        Command::Dashboard => status::dashboard(context).await,
        Command::Why { subject } => diagnosis::why(context, &subject).await,
        Command::Doctor(options) => diagnosis::doctor(context, options).await,
        Command::Logs(command) => command.run(context).await,
        Command::Run(command) => command.run(context).await,
        Command::Resolve(command) => command.run(context).await,
        Command::Sessions(command) => command.run(context).await,
        Command::Recall(command) => command.run(context).await,
        Command::Approvals(command) => command.run(context).await,
        Command::Usage(period) => usage::show(context, period).await,
        Command::Pause(command) => command.run(context).await,
        Command::Resume => control::resume(context).await,
        Command::Backup { file } => backup::backup(context, &file).await,
        Command::Restore { file } => backup::restore(context, &file).await,
        Command::Move => backup::move_state(context).await,
        Command::Jobs(command) => command.run(context).await,
        Command::Tasks(command) => command.run(context).await,
        Command::Chat(command) => command.run(context).await,
        Command::Goals(command) => command.run(context).await,
        Command::Heartbeat(command) => command.run(context).await,
        Command::Send(command) => command.run(context).await,
        Command::Inbox(listing) => outbox::inbox(context, listing).await,
        Command::Outbox(command) => command.run(context).await,
        Command::Channels(command) => command.run(context).await,
        Command::Gmail(command) => command.run(context).await,
        Command::Reload => control::reload(context).await,
        Command::Restart(command) => command.run(context).await,
        Command::Stop(waiting) => control::stop(context, waiting).await,
        Command::Plan(command) => Box::pin(command.run(context)).await,
        Command::Next(command) => command.run(context),
        Command::Init(command) => Box::pin(command.run(context)).await,
        Command::Import(command) => command.run(context).await,
        Command::Mcp(command) => Box::pin(command.run(context)).await,
        Command::Service(command) => command.run(context),
        Command::Completions { shell } => manuals::completions(context, shell),
        Command::Man { folder } => manuals::man_pages(context, &folder),
        Command::Config(command) => command.run(context),
    }
}

fn exit_code(code: ProblemCode) -> u8 {
    match code {
        ProblemCode::Failed
        | ProblemCode::StoreFailed
        | ProblemCode::Draining
        | ProblemCode::Unauthorized
        | ProblemCode::Forbidden => 1,
        ProblemCode::TooSlow | ProblemCode::BacklogFull | ProblemCode::Busy | ProblemCode::SafeMode => 1,
        ProblemCode::InvalidInput | ProblemCode::TooLarge | ProblemCode::NotFound | ProblemCode::Conflict => 2,
        ProblemCode::NoGateway => 3,
        // This is EX_CONFIG, after which the systemd units do not restart the gateway.
        ProblemCode::BadConfig => 78,
    }
}

/// Resolves a path against this shell's working folder, since the gateway's is different. A path that starts with `~`
/// is left as it is.
fn absolute(path: &Path) -> Result<PathBuf, Problem> {
    let absolute = if path.starts_with("~") { Some(path.to_owned()) } else { path::absolute(path).ok() };
    absolute
        .filter(|path| path.to_str().is_some())
        .ok_or_else(|| Problem::invalid(format!("{} is empty or not UTF-8", path.display())))
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> Problem {
    move |error| Problem::failed(format!("cannot write {}: {error}", path.display()))
}

/// Returns who to record as the requester: the job that is running this command, or else the user.
fn requester() -> Option<String> {
    env::var("TEND_JOB")
        .ok()
        .filter(|job| !job.is_empty())
        .map(|job| format!("job {job}"))
        .or_else(|| env::var("USER").ok())
}

impl Context {
    fn client(&self) -> Result<Client, Problem> {
        Client::new(&self.paths)
    }

    /// Fetches a list up to `--limit`. Without that flag, fetches everything for JSON and one screenful for text.
    async fn list<T: serde::de::DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
        listing: LimitArgs,
    ) -> Result<Vec<T>, Problem> {
        const DEFAULT_ROWS: usize = 30;
        let default = if self.screen.json { usize::MAX } else { DEFAULT_ROWS };
        let (items, more) =
            self.client()?.list(path, query, listing.limit.map_or(default, |limit| limit as usize)).await?;
        if more && listing.limit.is_none() {
            self.screen.note(format!("These are the newest {DEFAULT_ROWS}; --limit shows more."));
        }
        Ok(items)
    }
}
