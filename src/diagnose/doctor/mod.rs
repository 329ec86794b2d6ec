//! Implements `doctor`, which checks the config, the state folder and the store.

pub mod gateways;
pub mod live;
pub mod live_model;
pub mod report;
pub mod sign_ins;
mod workspaces;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::report::{Level, Report};
use super::{audit, channel_statuses};
use crate::{
    blocking, clock,
    config::{Config, Paths},
    domain::{
        agent::tool::Tool,
        base::{
            problem::{Problem, ProblemCode},
            text::pluralize,
        },
        chat::ListenerMode,
        job::JobDefinition,
        run::audit::FindingKind,
        trouble::{self, Trouble, TroubleKind},
    },
    explain::JobPathChecker,
    process::Sandbox,
    store::{self, JobFilter, Paging, Store},
};

const MIN_FREE_MIB: u64 = 100;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct DoctorOptions {
    /// Fix what is safe to fix: file modes, and stored jobs that differ from the config
    #[arg(long)]
    pub fix: bool,
    /// Also ask each model, and send a notice to each channel
    #[arg(long)]
    pub live: bool,
}

/// The inputs of `doctor`. The config and the store are optional, because either may have failed to load.
pub struct Doctor<'a> {
    pub paths: &'a Paths,
    /// The active config. If there is a `config_error`, this may come from an older version of the file.
    pub config: Option<&'a Arc<Config>>,
    pub config_error: Option<Problem>,
    pub store: Option<&'a Store>,
    pub store_error: Option<Problem>,
    pub is_running: bool,
}

impl Doctor<'_> {
    /// Runs all checks. `converge` makes the stored jobs match the config, and is awaited only if they need fixing and
    /// `fix` is set.
    pub async fn examine(&self, options: DoctorOptions, converge: impl Future<Output = Result<(), Problem>>) -> Report {
        let mut report =
            Report { config_error: self.config_error.as_ref().map(|error| error.message.clone()), ..Report::default() };
        match self.is_running {
            true => report.add(Level::Ok, "gateway", "it is running", None),
            false => {
                let start = self.paths.start_command().into();
                report.add(Level::Warning, "gateway", "none is running, so nothing fires", Some(start));
            }
        }
        self.config(&mut report).await;
        let (paths, fix) = (self.paths.clone(), options.fix);
        match blocking::run(&self.paths.state, move || examine_folder(&paths, fix)).await {
            Ok(folder_report) => report.checks.extend(folder_report.checks),
            Err(error) => report.add(Level::Problem, "state", error, None),
        }
        if let Some(error) = &self.store_error {
            // A conflict means that the database has an older format, which the next boot migrates.
            let level = if error.code == ProblemCode::Conflict { Level::Warning } else { Level::Problem };
            report.add(level, "store", error, None);
        }
        if let Some(config) = self.config.filter(|_| options.live) {
            live::run_live_checks(&mut report, self.store, config).await;
        }
        if let Some(store) = self.store {
            let examined = async {
                self.check_stored_jobs(&mut report, store, options.fix.then_some(converge)).await?;
                self.check_troubles(&mut report, store).await?;
                check_database(&mut report, store).await?;
                if let Some(config) = self.config.filter(|_| store.is_shared()) {
                    gateways::examine(&mut report, store, config).await?;
                }
                if let Some(config) = self.config {
                    sign_ins::examine(&mut report, store, config).await?;
                }
                self.check_channels(&mut report, store).await
            };
            if let Err(error) = examined.await {
                report.add(Level::Problem, "store", error, (!store.is_shared()).then(|| "tend restore FILE".into()));
            }
        }
        report.checks.sort_by_key(|check| check.level as u8);
        Report { ok: report.checks.iter().all(|check| check.level != Level::Problem), ..report }
    }

    async fn config(&self, report: &mut Report) {
        match (&self.config_error, self.config.is_some_and(|config| config.has_file())) {
            (Some(error), _) => report.add(Level::Problem, "config", error, Some("tend config check".into())),
            (None, true) => report.add(Level::Ok, "config", format!("{} is valid", self.paths.config.display()), None),
            (None, false) => report.add(Level::Ok, "config", "there is no file, so the defaults apply", None),
        }
        let Some(config) = self.config else { return };
        config.warnings.iter().for_each(|warning| report.add(Level::Warning, "config", warning, None));
        let mut paths = JobPathChecker::default();
        for job in config.definitions().flatten() {
            missing_paths(report, config, &job, &mut paths).await;
        }
        workspaces::examine(report, config).await;
        let needs_sandbox = |name: &&String| {
            config.agents[*name].sandbox && config.catalog.agents[*name].tools.has(Tool::Exec.as_str())
        };
        if let Some(agent) = config.agents.keys().find(needs_sandbox)
            && let Err(error) = Sandbox::new(&[], &[], &Default::default())
        {
            report.add(
                Level::Problem,
                "config",
                format!("agent {agent:?} has exec, but Landlock is missing: {error}"),
                None,
            );
        }
    }

    async fn check_troubles(&self, report: &mut Report, store: &Store) -> store::Result<()> {
        let (_, mut facts) = store.trouble_facts(self.config.cloned()).await?;
        // The config file has just been read again, and any error in it is already in the report.
        if self.config_error.is_some() || !self.is_running {
            facts.config_errors.clear();
        }
        for Trouble { kind, text, next, .. } in trouble::list(&facts, clock::now()) {
            let area = match kind {
                TroubleKind::StoreError => "store",
                TroubleKind::ConfigError | TroubleKind::SchedulerOff => "config",
                TroubleKind::ConfigDisagreement | TroubleKind::AwaitedGateways => "gateways",
                TroubleKind::DegradedChannels => "channels",
                _ => "work",
            };
            report.add(if kind.is_fault() { Level::Problem } else { Level::Warning }, area, text, next);
        }
        Ok(())
    }

    async fn check_channels(&self, report: &mut Report, store: &Store) -> store::Result<()> {
        let Some(config) = self.config else { return Ok(()) };
        let channels = channel_statuses(store, config).await?;
        for name in channels.iter().filter(|channel| channel.listening == ListenerMode::Stopped).map(|one| &one.name) {
            let next = Some(format!("tend channels start {name}"));
            report.add(Level::Warning, "channels", format!("channel {name:?} is stopped"), next);
        }
        Ok(())
    }

    async fn check_stored_jobs(
        &self,
        report: &mut Report,
        store: &Store,
        converge: Option<impl Future<Output = Result<(), Problem>>>,
    ) -> store::Result<()> {
        let Some(config) = self.config else { return Ok(()) };
        let (mut stored, mut cursor) = (Vec::new(), Some(String::new()));
        while cursor.is_some() {
            let page = store
                .jobs(JobFilter { all: true, ..JobFilter::default() }, Paging { limit: Some(usize::MAX), cursor })
                .await?;
            stored.extend(page.items.into_iter().map(|listed| listed.job.definition));
            cursor = page.next;
        }
        let mut paths = JobPathChecker::default();
        for job in stored.iter().filter(|job| job.source.is_stored()) {
            let fault = config.catalog.check_job(&job.spec).err().map(|bad| (Level::Problem, bad.message));
            let warnings = config.catalog.warnings(job, clock::now()).into_iter().map(|text| (Level::Warning, text));
            for (level, text) in fault.into_iter().chain(warnings) {
                report.add(
                    level,
                    "jobs",
                    format!("job {:?}: {text}", job.name),
                    Some(format!("tend jobs show {}", job.name)),
                );
            }
            missing_paths(report, config, job, &mut paths).await;
        }
        let is_stored = |job: &JobDefinition| {
            stored.binary_search_by_key(&&job.name, |job| &job.name).is_ok_and(|at| stored[at] == *job)
        };
        let Some(first) = config.definitions().flatten().find(|job| !is_stored(job)) else { return Ok(()) };
        // Another gateway's config may be the active one, which is reported separately.
        if store.cluster().await?.uses_other_config_than(config.digest.as_ref()) {
            return Ok(());
        }
        let drift = format!("the stored jobs differ from the config, {:?} for one", first.name);
        match converge {
            None => report.add(Level::Warning, "jobs", drift, Some("tend doctor --fix".into())),
            Some(converge) => match converge.await {
                Ok(()) => report.add(Level::Fixed, "jobs", "the stored jobs agree with the config again", None),
                Err(error) => report.add(Level::Problem, "jobs", format!("{drift}: {error}"), None),
            },
        }
        Ok(())
    }
}

async fn missing_paths(report: &mut Report, config: &Config, job: &JobDefinition, paths: &mut JobPathChecker) {
    if let Some(text) = paths.first_problem(config, job).await {
        report.add(Level::Warning, "jobs", format!("job {:?}: {text}", job.name), None);
    }
}

fn examine_folder(paths: &Paths, fix: bool) -> Report {
    let mut report = Report::default();
    let Paths { state, .. } = paths;
    for path in [state.clone(), paths.database(), paths.token(), paths.log()] {
        let Some(mode) =
            fs::metadata(&path).map(|file| file.permissions().mode()).ok().filter(|mode| mode & 0o077 != 0)
        else {
            continue;
        };
        match fix && fs::set_permissions(&path, Permissions::from_mode(mode & !0o077)).is_ok() {
            true => report.add(Level::Fixed, "state", format!("{} is private again", path.display()), None),
            false => report.add(
                Level::Warning,
                "state",
                format!("others can reach {}", path.display()),
                Some("tend doctor --fix".into()),
            ),
        }
    }
    if let Ok(disk) = rustix::fs::statvfs(state) {
        let free_mib = disk.f_bavail * disk.f_frsize / (1024 * 1024);
        let level = if free_mib < MIN_FREE_MIB { Level::Problem } else { Level::Ok };
        report.add(level, "state", format!("{} has {free_mib} MiB free", state.display()), None);
    }
    report
}

async fn check_database(report: &mut Report, store: &Store) -> store::Result<()> {
    let damage = store.check_integrity().await?;
    if damage.is_empty() {
        report.add(Level::Ok, "store", "the database is whole", None);
    }
    damage.iter().for_each(|damage| report.add(Level::Problem, "store", damage, Some("tend restore FILE".into())));
    // The audit's other kinds of finding are already reported as troubles.
    let mut findings = audit(store).await?;
    findings.retain(|finding| {
        matches!(finding.kind, FindingKind::StaleRunning | FindingKind::StaleQueued | FindingKind::InconsistentTimes)
    });
    for findings in findings.chunk_by(|one, other| one.kind == other.kind) {
        let newest = &findings[0];
        let (more, next) = match findings.len() - 1 {
            0 => (String::new(), newest.next.clone()),
            more => (format!(", like {}", pluralize(more as i64, "other")), "tend tasks audit".to_owned()),
        };
        report.add(Level::Warning, "work", format!("{} {}{more}", newest.id, newest.text), Some(next));
    }
    Ok(())
}
