//! The `tend import` commands, and `tend jobs enable --imported`.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    path::{Path, PathBuf},
};

use reqwest::Method;

use crate::{
    api::wire::{Import, ImportReport, JobView},
    cli::{CliResult, Context, ui::screen::relative},
    clock,
    config::{Config, zones},
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            text::{pluralize, printable},
        },
        job::{
            DisabledReason,
            import::{Candidate, CandidateReport, EnabledImports, ImportContext, ImportStatus, MAX_IMPORT_BYTES},
        },
    },
    import::{self, TimerContext, UserColumn},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Import from OpenClaw's state folder, its database, a jobs.json, or the output of `openclaw cron list --all
    /// --json`
    Openclaw {
        /// The source, usually ~/.openclaw; use - for stdin
        path: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Import from a crontab: `crontab -l | tend import crontab -`
    Crontab {
        /// The crontab, or a folder such as /etc/cron.d or /etc/cron.daily; use - for stdin
        file: PathBuf,
        /// Each line names a user, as in /etc/crontab and /etc/cron.d
        #[arg(long)]
        system: bool,
        /// The lines name no user, as in the output of `crontab -l`
        #[arg(long, conflicts_with = "system")]
        no_user: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Import systemd timers with their services: `tend import systemd /etc/systemd/system`
    #[command(visible_alias = "timers")]
    Systemd {
        /// A .timer file, or a folder of units such as ~/.config/systemd/user
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The units are yours and not the system's, although they are not in a folder for user units
        #[arg(long)]
        user: bool,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Only show what would be imported
    #[arg(long)]
    dry_run: bool,
    /// The time zone of the machine that ran the jobs [default: this host's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

impl Command {
    fn options(&self) -> &Options {
        let (Self::Openclaw { options, .. } | Self::Crontab { options, .. } | Self::Systemd { options, .. }) = self;
        options
    }

    pub fn is_dry_run(&self) -> bool {
        self.options().dry_run
    }

    pub async fn run(self, context: &Context) -> CliResult {
        let options = self.options();
        let zone = options.timezone.as_deref().map_or_else(zones::host_zone, zones::find).map_err(Problem::invalid)?;
        let reading = match &self {
            Self::Openclaw { path, .. } => import::openclaw(path, zone.name())?,
            Self::Crontab { file, system: true, .. } => import::crontab(file, zone.name(), UserColumn::Present)?,
            Self::Crontab { file, no_user: true, .. } => import::crontab(file, zone.name(), UserColumn::Absent)?,
            Self::Crontab { file, .. } => import::crontab(file, zone.name(), user_column_at(file))?,
            Self::Systemd { paths, user, .. } => {
                let home = env::home_dir().unwrap_or_default();
                import::systemd(paths, &TimerContext { zone: &zone, now: clock::now(), home: &home, is_user: *user })?
            }
        };
        context.screen.warnings(&reading.warnings);
        if reading.candidates.is_empty() {
            context.screen.warnings(&["the source has no jobs".to_owned()]);
        }
        let candidates: Vec<_> = reading.candidates.into_iter().map(Candidate::refuse_if_too_large).collect();
        let report = match send_batches(context, &candidates, options.dry_run).await {
            Err(problem) if problem.code == ProblemCode::NoGateway && options.dry_run => {
                dry_run_offline(context, &candidates)?
            }
            report => report?,
        };
        context.screen.warnings(stale_import_warning(context, &report).await.as_slice());
        context.screen.show(&report, |report| printable(&describe(&report.jobs, options.dry_run)))
    }
}

/// Infers from the location of a crontab or of its folder whether its lines name a user, as cron itself does.
fn user_column_at(file: &Path) -> UserColumn {
    let file = std::path::absolute(file).unwrap_or_default();
    if file == Path::new("/etc/crontab") || file.ancestors().take(2).any(|place| place.ends_with("cron.d")) {
        UserColumn::Present
    } else if file.starts_with("/var/spool/cron") || file.starts_with("/etc/crontabs") {
        UserColumn::Absent
    } else {
        UserColumn::Unknown
    }
}

/// Sends the candidates to the gateway in batches of limited size. Each batch is one transaction, so if a later one
/// fails, importing again continues from there.
async fn send_batches(context: &Context, candidates: &[Candidate], dry_run: bool) -> Result<ImportReport, Problem> {
    let client = context.client()?;
    let mut report = ImportReport::default();
    let (mut batches, mut room) = (Vec::<Vec<_>>::new(), 0);
    for candidate in candidates {
        let bytes = candidate.bytes();
        if bytes > room {
            batches.push(Vec::new());
            room = MAX_IMPORT_BYTES;
        }
        room = room.saturating_sub(bytes);
        batches.last_mut().into_iter().for_each(|batch| batch.push(candidate.clone()));
    }
    for jobs in batches {
        report
            .jobs
            .extend(client.send::<ImportReport>(Method::POST, &["imports"], &Import { jobs, dry_run }).await?.jobs);
    }
    Ok(report)
}

/// Returns a warning about jobs from an earlier import that are still disabled and are not in this import. A line that
/// was edited or deleted between two imports leaves such a job, which would be enabled with the rest.
async fn stale_import_warning(context: &Context, report: &ImportReport) -> Option<String> {
    let only_disabled = [("disabled", Some("true".to_owned()))];
    let (disabled, _) = context.client().ok()?.list::<JobView>(&["jobs"], &only_disabled, usize::MAX).await.ok()?;
    let here: HashSet<_> = report.jobs.iter().flat_map(|one| &one.job).map(|job| &job.name).collect();
    let others = disabled
        .iter()
        .filter(|job| job.disabled_reason == Some(DisabledReason::Imported) && !here.contains(&job.name));
    let others = others.map(|job| job.name.as_str()).collect::<Vec<_>>().join(", ");
    let advice = "If they are out of date, `tend jobs remove` them before you enable the rest";
    (!others.is_empty())
        .then(|| format!("these wait from an earlier import, and are not in this one: {others}. {advice}"))
}

/// Does a dry run from the config alone, without knowing which jobs already exist.
fn dry_run_offline(context: &Context, candidates: &[Candidate]) -> Result<ImportReport, Problem> {
    context.screen.note("No gateway is running, so this does not know which jobs it has already.");
    let catalog = Config::load_catalog(&context.paths)?;
    let mut used_names = HashSet::new();
    let adapt = |candidate: &Candidate| {
        let name = candidate.names().find(|name| !used_names.contains(name)).unwrap_or_default();
        let (report, _) =
            candidate.adapt(ImportContext { free_name: name, ..ImportContext::default() }, &catalog, clock::now());
        used_names.extend(report.job.as_ref().map(|job| job.name.clone()));
        report
    };
    Ok(ImportReport { jobs: candidates.iter().map(adapt).collect() })
}

fn describe(jobs: &[CandidateReport], is_dry: bool) -> String {
    let count = |fate| jobs.iter().filter(|job| job.fate == fate).count();
    let mut parts = vec![jobs.iter().map(line).collect::<String>()];
    let [added, updated, kept, refused] =
        [ImportStatus::Added, ImportStatus::Updated, ImportStatus::Kept, ImportStatus::Refused].map(count);
    let of = pluralize(jobs.len() as i64, "job");
    let dry = if is_dry { " This was a dry run, and stored nothing." } else { "" };
    parts.push(format!(
        "Of {of}: {added} added, {updated} updated, {kept} there already, {refused} not imported.{dry}\n"
    ));

    let tables = merge_tables(jobs.iter().flat_map(|job| &job.config));
    if !tables.is_empty() {
        parts.push(
            "Put these keys in the config, and import again. Jobs that still wait to be enabled then use them.\n"
                .to_owned(),
        );
        parts.extend(tables);
    }
    if !is_dry && jobs.iter().flat_map(|job| &job.job).any(|job| job.disabled_reason == Some(DisabledReason::Imported))
    {
        parts.push(
            "They are disabled. Turn them off at their source, and then: tend jobs enable --imported\n".to_owned(),
        );
    }
    parts.join("\n").trim_start().to_owned()
}

/// Merges the suggested config tables by header, because TOML allows each table, and each key in it, only once.
fn merge_tables<'a>(tables: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut merged = BTreeMap::<_, String>::new();
    for (header, keys) in tables.filter_map(|table| table.split_once('\n')) {
        let table = merged.entry(header).or_insert_with(|| format!("{header}\n"));
        let is_new = |line: &str| line.split_once(" = ").is_none_or(|(key, _)| !table.contains(&format!("\n{key} = ")));
        if keys.lines().all(is_new) {
            *table += keys;
        }
    }
    merged.into_values().collect()
}

fn line(CandidateReport { source, place, fate, notes, job, .. }: &CandidateReport) -> String {
    let fate = if *fate == ImportStatus::Refused { "NOT IMPORTED" } else { fate.as_str() };
    let name = job.as_ref().map(|job| format!(" as {}", job.name)).unwrap_or_default();
    let next = job
        .as_ref()
        .filter(|job| job.enabled || job.disabled_reason == Some(DisabledReason::Imported))
        .and_then(|job| job.next_at)
        .map(|at| format!(", next due {}", relative(at)))
        .unwrap_or_default();
    let notes: String = notes.iter().map(|note| format!("    {note}\n")).collect();
    format!("{source} ({place}): {fate}{name}{next}\n{notes}")
}

pub async fn enable(context: &Context) -> CliResult {
    context.screen.show(&context.client()?.post(&["imports", "enable"]).await?, |EnabledImports { jobs, overdue }| {
        let left =
            |name| format!("\nThe time of {name} has passed. If its source did not run it: tend jobs enable {name}");
        let names: String = jobs.iter().map(|name| format!("\n  {name}")).collect();
        format!(
            "Enabled {}.{names}{}",
            pluralize(jobs.len() as i64, "imported job"),
            overdue.iter().map(left).collect::<String>()
        )
    })
}
