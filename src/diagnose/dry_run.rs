//! Turns a manual run into a dry run. Its commands are resolved here as the runner would resolve them, and never start.

use std::collections::BTreeMap;

use crate::{
    clock,
    config::Config,
    domain::{
        base::{id::RunId, problem::Problem, secret::Secret},
        job::JobDefinition,
        run::{
            NewRun,
            command::Command,
            dry_run::{self, DryRun, ResolvedCommand, ResolvedVariable},
            plan::Work,
        },
    },
    explain::JobPathChecker,
    process::{GATEWAY_VARIABLES, RUN_VARIABLE},
    runner::RunVariables,
    store::Store,
};

/// Returns the dry form of `run`, which is a manual run of `job` that has not been admitted.
pub async fn into_dry_run(store: &Store, config: &Config, job: &JobDefinition, run: NewRun) -> Result<NewRun, Problem> {
    let id = RunId::time_prefixed(clock::now());
    let last_success_due_at = store.last_success_due_at(job.name.clone()).await?;
    let variables =
        RunVariables { job: &job.name, due_at: run.due_at, last_success_due_at, idempotency_key: id.to_string() };
    let of_tend = variables.list(config).map(|(name, value)| plain(name, value.to_string_lossy()));
    let of_tend = of_tend.into_iter().chain([plain(RUN_VARIABLE, id.to_string())]).collect();
    let resolver = Resolver { config, stored_secrets: store.secrets_of_stored_jobs().await?, of_tend };

    let mut dry_run = DryRun { last_success_due_at, ..DryRun::default() };
    if let Some(gate) = &run.plan.gate {
        dry_run.gate = Some(resolver.resolve(&gate.command).await?);
    }
    if let Work::Command(command) = &run.plan.work {
        dry_run.command = Some(resolver.resolve(command).await?);
    }
    dry_run.warnings.extend(JobPathChecker::default().first_problem(config, job).await);
    let has_command = dry_run.gate.is_some() || dry_run.command.is_some();
    let is_elsewhere = |pin: &&String| has_command && store.is_shared() && **pin != config.gateway.name();
    if let Some(pin) = job.pinned_gateway.as_ref().filter(is_elsewhere) {
        dry_run.warnings.push(format!("it runs on gateway {pin:?}, whose folders and variables may differ; ask there"));
    }
    let plan = run.plan.into_dry_run(dry_run)?;
    Ok(NewRun { id: Some(id), job: Some(dry_run::stored_job_name(&job.name)), plan, ..run })
}

struct Resolver<'a> {
    config: &'a Config,
    stored_secrets: Vec<Secret>,
    /// The variables that Tend sets, which take the place of any others with their names.
    of_tend: Vec<ResolvedVariable>,
}

impl Resolver<'_> {
    async fn resolve(&self, Command { arguments, cwd, env: own, .. }: &Command) -> Result<ResolvedCommand, Problem> {
        let mut env = BTreeMap::new();
        for (name, source) in own {
            env.insert(name.clone(), self.resolve_variable(name, source).await);
        }
        env.extend(self.of_tend.iter().map(|variable| (variable.name.clone(), variable.clone())));
        env.retain(|name, _| !GATEWAY_VARIABLES.contains(&name.as_str()));

        let withheld: Vec<_> = self.stored_secrets.iter().chain(own.values()).cloned().collect();
        let of_gateway = self.config.job_environment(&BTreeMap::new(), &withheld).await;
        let mut inherited = Vec::new();
        for (name, value) in of_gateway.map_err(|error| Problem::failed(error.cause))?.exposed() {
            match name {
                _ if env.contains_key(name) || GATEWAY_VARIABLES.contains(&name) => {}
                // Any other value may be a secret. This one is the usual reason why a command works only in a shell.
                "PATH" => drop(env.insert(name.to_owned(), plain(name, value.to_string_lossy()))),
                _ => inherited.push(name.to_owned()),
            }
        }
        Ok(ResolvedCommand {
            arguments: arguments.clone(),
            cwd: cwd.clone(),
            env: env.into_values().collect(),
            inherited,
        })
    }

    /// Reads a secret only to find out whether that works.
    async fn resolve_variable(&self, name: &str, source: &Secret) -> ResolvedVariable {
        let secret_from = match source {
            Secret::Text(text) => return plain(name, text),
            Secret::Variable { env } => format!("the variable {env}"),
            Secret::File { file } => format!("the file {}", self.config.catalog.folders.resolve(file).display()),
        };
        let read = self.config.job_environment(&[(name.to_owned(), source.clone())].into(), &[]).await;
        let error = read.err().map(|error| error.cause);
        ResolvedVariable { name: name.to_owned(), value: None, secret_from: Some(secret_from), error }
    }
}

fn plain(name: &str, value: impl Into<String>) -> ResolvedVariable {
    ResolvedVariable { name: name.to_owned(), value: Some(value.into()), ..ResolvedVariable::default() }
}
