//! `tend next` and `tend config`, which need no gateway.

use std::iter::successors;

use serde_json::json;

use crate::{
    calendar::{Cron, TimeBound},
    cli::{CliResult, Context},
    clock,
    config::{Config, zones},
    domain::base::{problem::Problem, text::pluralize},
};

#[derive(clap::Args)]
pub struct Next {
    /// A cron expression, in quotes: "0 7 * * 1-5"
    cron: String,
    /// The time zone [default: the config's, or else the host's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Start on this date, or after this local time ("2027-03-14 07:00"), instant or delay [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<TimeBound>,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: u32,
}

impl Next {
    pub fn run(self, context: &Context) -> CliResult {
        let cron: Cron = self.cron.parse().map_err(Problem::invalid)?;
        let zone = match &self.timezone {
            Some(name) => zones::find(name).map_err(Problem::invalid)?,
            None => Config::load_zone(&context.paths)?,
        };
        context.screen.warnings(Cron::warning(&self.cron).as_slice());
        let from = self.from.map_or_else(clock::now, |from| from.just_before(clock::now(), &zone));
        let times = successors(Some(from), |&after| cron.next_after(after, &zone));
        let times: Vec<_> = times.skip(1).take(self.count as usize).collect();
        context.screen.show(&times, |times| times.iter().map(|&at| format!("{at}  {}\n", zone.show(at))).collect())
    }
}

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Read the config as the gateway would, and say what is wrong with it
    Check,
    /// Print the JSON schema of the config, for an editor
    Schema,
}

impl ConfigCommand {
    pub fn run(self, context: &Context) -> CliResult {
        if let Self::Schema = self {
            return context.screen.show(&Config::schema(), |schema| format!("{:#}", schema.as_value()));
        }
        let config = Config::load(&context.paths)?;
        context.screen.warnings(&config.warnings);
        let (path, exists) = (config.paths.config.display().to_string(), config.has_file());
        let included: Vec<_> = config.includes.files.iter().map(|file| file.display().to_string()).collect();
        let mut report =
            json!({"path": path, "exists": exists, "jobs": config.jobs.len(), "warnings": config.warnings});
        report["included"] = json!(included);
        let jobs = pluralize(config.jobs.len() as i64, "job");
        context.screen.show(&report, |_| match exists {
            true if included.is_empty() => format!("{path} is valid, with {jobs}."),
            true => format!("{path} is valid, with {jobs}. It includes {}.", pluralize(included.len() as i64, "file")),
            false => format!("There is no config at {path}, so the defaults apply."),
        })
    }
}
