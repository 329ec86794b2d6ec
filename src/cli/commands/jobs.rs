//! The `tend jobs` commands.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Map, Value};

use super::{by_hand, export, import, output, runs};
use crate::{
    api::wire::{Backfill, BackfillRange, JobView, Removed, Replayed, RunQuery},
    calendar::{Timestamp, Zone},
    cli::{
        CliResult, Context, LimitArgs, absolute,
        ui::screen::{cell, excerpt, fields, or_dash, plain, relative, run_status},
    },
    config::zones,
    domain::{
        base::{StringEnum, problem::Problem, secret::Secret, text::pluralize},
        job::{
            DisabledReason, JobChange,
            spec::{CommandLine, JobSpec, PAYLOADS, TRIGGERS},
            trigger::expect::state::CallStatus,
        },
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a job: a name, one trigger and one payload
    Add {
        name: String,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// List the jobs
    List {
        /// Include heartbeats
        #[arg(long)]
        all: bool,
    },
    /// Show a job and its next times
    Show { name: String },
    /// Change the given keys of a job
    Edit {
        name: String,
        #[command(flatten)]
        flags: Box<Flags>,
        /// Remove a key from the job
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Put a job back on its schedule
    Enable {
        #[arg(required_unless_present = "imported")]
        name: Option<String>,
        /// Enable all imported jobs that were enabled at their source
        #[arg(long, conflicts_with = "name")]
        imported: bool,
    },
    /// Take a job off its schedule
    Disable { name: String },
    /// Remove a job; its history stays
    Remove { name: String },
    /// Print the jobs as tables for the config
    Export {
        /// Only the jobs that the config does not declare
        #[arg(long)]
        added: bool,
    },
    /// Run a job now, without changing its schedule
    Run {
        name: String,
        #[command(flatten)]
        flags: by_hand::Flags,
    },
    /// Print what a job's open or latest run has printed, which leaves out its `stream` or `on_exit` command
    Logs {
        name: String,
        #[command(flatten)]
        flags: output::Flags,
    },
    /// Queue a job's failed events again, oldest first
    Replay { name: String },
    /// Run, in order, the slots of a past range that have not succeeded
    Backfill {
        name: String,
        #[command(flatten)]
        range: BackfillRange,
    },
    /// List who changed which job, newest first
    Changes {
        name: Option<String>,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// List a job's runs and skipped slots
    Runs {
        name: String,
        #[command(flatten)]
        query: RunQuery,
        #[command(flatten)]
        listing: LimitArgs,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    spec: JobSpec,
    /// An environment variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment, help_heading = "Work")]
    env: Vec<(String, String)>,
    /// A variable whose value is a secret, read from this file at each run
    #[arg(long, value_name = "NAME=FILE", value_parser = parse_assignment, help_heading = "Work")]
    env_from_file: Vec<(String, String)>,
    /// A variable whose value is a secret, taken from this variable of the gateway or of its `env` file
    #[arg(long, value_name = "NAME=VARIABLE", value_parser = parse_assignment, help_heading = "Work")]
    env_from_var: Vec<(String, String)>,
    /// After `--`: a program and its arguments, to run with no shell
    #[arg(last = true, value_name = "PROGRAM", conflicts_with = "run", help_heading = "Payload")]
    arguments: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let job: JobView = match self {
            Self::Show { name } => client.get(&["jobs", &name]).await?,
            Self::Enable { name: Some(name), .. } => client.post(&["jobs", &name, "enable"]).await?,
            Self::Enable { .. } => return import::enable(context).await,
            Self::Export { added } => return export::jobs(context, added).await,
            Self::Disable { name } => client.post(&["jobs", &name, "disable"]).await?,
            Self::Add { name, flags } => {
                let mut keys = flags.keys()?;
                keys.insert("name".to_owned(), name.into());
                client.send(Method::POST, &["jobs"], &keys).await?
            }
            Self::Edit { name, flags, unset } => {
                let mut keys = flags.keys()?;
                keys.extend(unset.iter().map(|key| (key.replace('-', "_"), Value::Null)));
                if keys.is_empty() {
                    return Err(Problem::invalid("there is nothing to change").hint("Give a flag such as --every 5m."));
                }
                client.send(Method::PATCH, &["jobs", &name], &keys).await?
            }
            Self::Remove { name } => {
                let removed: Removed = client.send(Method::DELETE, &["jobs", &name], &()).await?;
                return screen
                    .show(&removed, |_| format!("Removed {name}. `tend jobs runs {name}` still shows its history."));
            }
            Self::List { all } => return list(context, all).await,
            Self::Run { name, flags } => return flags.run(context, &name).await,
            Self::Logs { name, flags } => return flags.run(context, &name).await,
            Self::Replay { name } => {
                let replayed = client.post(&["jobs", &name, "replay"]).await?;
                let job: JobView = client.get(&["jobs", &name]).await?;
                screen.warnings(&job.warnings);
                return screen.show(&replayed, |replayed| describe_replay(replayed, &job));
            }
            Self::Backfill { name, range } => {
                let backfill = client.send(Method::POST, &["jobs", &name, "backfill"], &range).await?;
                runs::warn_of_delays(context, false).await?;
                return screen.show(&backfill, describe_backfill);
            }
            Self::Changes { name, listing } => {
                let changes = context.list(&["job-changes"], &[("job", name)], listing).await?;
                return screen.list(
                    &changes,
                    "No changes.",
                    ["WHEN", "JOB", "CHANGE", "BY", "KEYS"],
                    |change: &JobChange| {
                        let JobChange { at, job, change, by, keys } = change;
                        [cell(relative(*at)), cell(job), cell(change), cell(by), cell(excerpt(&keys.to_string()))]
                    },
                );
            }
            Self::Runs { name, query, listing } => {
                return runs::table(context, &context.list(&["jobs", &name, "runs"], &query.pairs(), listing).await?);
            }
        };
        screen.warnings(&job.warnings);
        screen.show(&job, describe)
    }
}

impl Flags {
    /// Converts the flags to a job's keys for the API, making relative paths absolute.
    fn keys(self) -> Result<Map<String, Value>, Problem> {
        let mut spec = self.spec;
        let mut env: Vec<_> = self.env.into_iter().map(|(name, text)| (name, Secret::Text(text))).collect();
        env.extend(self.env_from_var.into_iter().map(|(name, env)| (name, Secret::Variable { env })));
        for (name, file) in self.env_from_file {
            env.push((name, Secret::File { file: absolute(file.as_ref())? }));
        }
        spec.env = (!env.is_empty()).then(|| env.into_iter().collect());
        spec.run = spec.run.or((!self.arguments.is_empty()).then_some(CommandLine::Arguments(self.arguments)));
        let secret = spec
            .hook
            .as_mut()
            .and_then(|hook| if let Secret::File { file } = &mut hook.secret { Some(file) } else { None });
        for path in [spec.cwd.as_mut(), spec.prompt_file.as_mut(), secret].into_iter().flatten() {
            *path = absolute(path)?;
        }
        Ok(spec.keys())
    }
}

/// Parses a `NAME=VALUE` argument.
pub(super) fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

fn describe_replay(Replayed { runs, left, pruned }: &Replayed, JobView { name, enabled, .. }: &JobView) -> String {
    let mut lines = vec![format!("Queued {} again.", pluralize(runs.len() as i64, "failed event"))];
    lines.extend((*left > 0).then(|| format!("The backlog has no room for {left} more. Replay again once it has.")));
    lines.extend((*pruned > 0).then(|| format!("{pruned} more cannot be replayed, because their input was pruned.")));
    lines.extend((!enabled).then(|| format!("The job is disabled, so its events wait for `tend jobs enable {name}`.")));
    lines.join("\n")
}

async fn list(context: &Context, all: bool) -> CliResult {
    let (jobs, _) = context.client()?.list(&["jobs"], &[("all", Some(all.to_string()))], usize::MAX).await?;
    context.screen.warnings(&grouped_warnings(&jobs));
    let if_none = "No jobs yet. Add one with `tend jobs add NAME --every 1h --run COMMAND`.";
    context.screen.list(&jobs, if_none, ["NAME", "WHEN", "NEXT", "LAST", "TO", "DOES"], |job: &JobView| {
        let one_of = |group: &[&str]| {
            let set = group.iter().find_map(|key| match job.keys.get(*key)? {
                Value::Bool(false) => None,
                Value::Object(_) | Value::Bool(true) => Some((*key).to_owned()),
                value => Some(format!("{key} {}", plain(value))),
            });
            let otherwise = if job.calls.is_some() { "waits for calls" } else { "checklist" };
            cell(excerpt(set.as_deref().unwrap_or(otherwise)))
        };
        let next_call = job.calls.as_ref().and_then(|calls| match calls.is_silent {
            true => Some("silent".to_owned()),
            false => calls.due_at.map(relative),
        });
        [
            cell(&job.name),
            one_of(if job.calls.is_some() { &["expect"] } else { &TRIGGERS }),
            or_dash(job.disabled_reason.map(disabled).or(job.next_at.map(relative)).or(next_call)),
            job.last_status.map_or_else(|| cell("-"), |status| run_status(status, status.spaced())),
            or_dash(job.route.as_ref()),
            job.keys.get("description").map_or_else(|| one_of(&PAYLOADS), |text| cell(excerpt(&plain(text)))),
        ]
    })
}

/// Returns each distinct warning once, naming the first job that has it and counting the others.
fn grouped_warnings(jobs: &[JobView]) -> Vec<String> {
    let mut jobs_by_warning = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        job.warnings.iter().for_each(|warning| jobs_by_warning.entry(warning).or_default().push(&job.name));
    }
    let line = |(warning, names): (&String, Vec<&String>)| match names.len() - 1 {
        0 => format!("job {:?}: {warning}", names[0]),
        others => format!("job {:?}, like {}: {warning}", names[0], pluralize(others as i64, "other")),
    };
    jobs_by_warning.into_iter().map(line).collect()
}

fn describe(job: &JobView) -> String {
    let zone = zones::find(&job.zone).unwrap_or_else(|_| Zone::utc());
    let upcoming: Vec<_> = job.upcoming.iter().map(|&at| format!("{} ({})", zone.show(at), relative(at))).collect();
    let call_time = |time: fn(&CallStatus) -> Option<Timestamp>| {
        job.calls.as_ref().and_then(time).map(|at| cell(format!("{} ({})", zone.show(at), relative(at))))
    };
    let keys = job.keys.iter().map(|(key, value)| (key.as_str(), Some(cell(plain(value)))));
    fields([("job", Some(cell(format!("{} (from the {})", job.name, job.source))))].into_iter().chain(keys).chain([
        ("file", job.file.as_ref().map(cell)),
        ("state", job.disabled_reason.map(|why| cell(format!("it {}", why.describe())))),
        ("open run", job.open_run.as_ref().map(cell)),
        ("next", (!upcoming.is_empty()).then(|| cell(upcoming.join("\n")))),
        ("last call", call_time(|calls| calls.last_call_at)),
        ("started", call_time(|calls| calls.started_at)),
        ("next call", call_time(|calls| calls.due_at)),
        ("alert at", call_time(|calls| calls.alert_at)),
        ("calls", job.calls.as_ref().filter(|calls| calls.is_silent).map(|_| cell("it has gone silent"))),
        ("result to", Some(job.route.as_ref().map_or_else(|| cell("nowhere"), cell))),
        ("if missed", Some(cell(&job.if_missed))),
        ("backlog", (job.backlog > 0).then(|| cell(pluralize(job.backlog, "event")))),
        ("trouble", job.watch_error.as_ref().map(cell)),
        ("failures", (job.failures > 0).then(|| cell(format!("{} in a row", job.failures)))),
        ("backoff", job.backoff_until.map(|until| cell(format!("ends {}", relative(until))))),
        ("last run", job.last_status.map(|status| run_status(status, status.spaced()))),
    ]))
}

fn describe_backfill(Backfill { runs, succeeded, open, uncertain }: &Backfill) -> String {
    let range =
        runs.first().zip(runs.last()).map(|(first, last)| format!(", from {} to {}", first.due_at, last.due_at));
    let mut lines = vec![format!("Queued {}{}.", pluralize(runs.len() as i64, "slot"), range.unwrap_or_default())];
    let left_out =
        [(*succeeded, "that succeeded"), (*open, "still to run")].into_iter().filter(|&(count, _)| count > 0);
    lines.extend(left_out.map(|(count, which)| format!("Left out {count} {which}.")));
    lines.extend(
        uncertain
            .iter()
            .map(|run| format!("Left out the slot of {run}, which may have taken effect: `tend why {run}`.")),
    );
    lines.join("\n")
}

fn disabled(why: DisabledReason) -> String {
    if why == DisabledReason::Done { why.to_string() } else { format!("disabled ({})", why.spaced()) }
}
