//! Loads the config: resolves the file's tables and validates them against each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::Path,
    sync::Arc,
};

use super::{
    BeforeRead, Config, DeclaredJob, Paths, ProtectedPaths, SECRETS_FILE, Secrets, environment::LoadedEnvFile,
    file::ConfigFile, hooks, includes::StandIn, protected_paths, secret::Secret, source::ConfigSource, zones,
};
use crate::{
    blocking,
    calendar::{TimeDelta, Zone},
    clock,
    domain::{
        agent::tool::{Tool, ToolSet},
        base::{
            problem::{BadKey, Problem, ProblemCode},
            text::{check_name, unknown_name_message},
        },
        job::{
            self, JobDefinition,
            catalog::{Catalog, PIN_IGNORED_WARNING},
            trigger::after,
        },
        message::route::{Owner, RESERVED, Routes},
    },
};

impl Config {
    pub fn load(paths: &Paths) -> Result<Self, Problem> {
        Self::load_watched(paths, None)
    }

    /// Like `load`, but calls `before_read` with each place that it is about to read.
    pub fn load_watched(paths: &Paths, before_read: Option<BeforeRead>) -> Result<Self, Problem> {
        let (source, file) = ConfigSource::read(paths, before_read.as_ref(), None)?;
        Self::resolve(file, source, paths, Secrets::default())
    }

    /// Loads the file of `draft` as if it took the place of the config of `paths`, or of its `included` file, on a host
    /// in `host_zone`. A secret that cannot be read is not an error, so the result may only be inspected and must never
    /// run.
    pub fn load_draft(
        draft: &Paths,
        included: Option<&Path>,
        paths: &Paths,
        host_zone: Option<String>,
    ) -> Result<Self, Problem> {
        let (source, mut file) = match included {
            Some(included) => ConfigSource::read(paths, None, Some(StandIn { draft: &draft.config, included }))?,
            None => ConfigSource::read(draft, None, None)?,
        };
        file.timezone = file.timezone.or(host_zone.filter(|name| zones::find(name).is_ok()));
        Self::resolve(file, source, paths, Secrets { tolerates_unread: true, ..Secrets::default() })
    }

    fn resolve(mut file: ConfigFile, source: ConfigSource, paths: &Paths, secrets: Secrets) -> Result<Self, Problem> {
        zones::clear_cache();
        file.scheduler.enabled &= !env::var("TEND_SKIP_CRON").is_ok_and(|value| value == "1");
        let catalog = build_catalog(&source, &file)?;
        let folders = &catalog.folders;

        let env_file = LoadedEnvFile::read(&paths.config.with_file_name(SECRETS_FILE));
        let mut secrets = Secrets { env_file, ..secrets };
        let database = file.gateway.take_database(&mut secrets, folders).map_err(source.at(&["gateway"]))?;
        let models = resolve_section(&source, "models", file.models, |_, keys| keys.resolve(&mut secrets, folders))?;
        let transcription = file.transcription.map(|keys| keys.resolve(&mut secrets, folders));
        let transcription = transcription.transpose().map_err(source.at(&["transcription"]))?;
        let search = file.search.map(|keys| keys.resolve(&mut secrets, folders));
        let search = search.transpose().map_err(source.at(&["search"]))?;
        let channels =
            resolve_section(&source, "channels", file.channels, |_, keys| keys.resolve(&mut secrets, &catalog))?;
        let mcp = resolve_section(&source, "mcp", file.mcp, |name, keys| {
            keys.resolve(name, &mut secrets, folders).map(Arc::new)
        })?;
        let agents = resolve_section(&source, "agents", file.agents, |name, keys| {
            keys.resolve(name, &paths.state, &mut secrets, &catalog)
        })?;
        let with_hooks = file.jobs.iter_mut().filter_map(|(name, spec)| Some((name, spec.hook.as_mut()?)));
        let hooks =
            resolve_section(&source, "jobs", with_hooks, |_, keys| hooks::take_secret(keys, &mut secrets, folders))?;
        let specs = file.jobs.values().map(|spec| &**spec).chain([&file.job_defaults]);
        secrets.register_job_secrets(specs.flat_map(|spec| spec.env.iter().flat_map(BTreeMap::values)), folders);
        let guarded = ProtectedPaths::find(paths, &source.includes.locations, &secrets.files);
        let mut path_warnings = secrets.env_file.warnings(|name| secrets.variables.contains(name));
        path_warnings.extend(source.includes.warnings());
        for (name, project) in &catalog.projects {
            let folder = catalog.folders.resolve(&project.cwd);
            if protected_paths::check_responsive(&folder).is_ok() && !folder.is_dir() {
                path_warnings.push(format!("project {name:?}: there is no folder {}", folder.display()));
            }
        }
        resolve_section(&source, "agents", &agents, |name, agent| {
            // A workspace that hangs affects only its agent's turns, so it is a warning and not an error.
            if let Err(error) = protected_paths::check_responsive(&agent.workspace) {
                path_warnings.push(format!("agent {name:?}: its workspace {error}"));
                return Ok(());
            }
            agent.check_workspace(&agent.workspace, &guarded)
        })?;
        file.retention.check().map_err(source.at(&["retention"]))?;
        let budget = file.gateway.budget.for_gateway().map_err(source.at(&["gateway"]))?;
        catalog.check_priced(Some(budget.limit), catalog.models.keys()).map_err(source.at(&["gateway"]))?;
        let upstreams_of = |job: &str| file.jobs.get(job).map(|spec| spec.upstreams());
        resolve_section(&source, "jobs", file.jobs.iter().filter(|(_, spec)| spec.after.is_some()), |name, _| {
            after::check_upstreams(name, upstreams_of, || file.jobs.keys().cloned().collect())
                .map_err(BadKey::at("after"))
        })?;
        let mut jobs = Vec::with_capacity(file.jobs.len());
        let mut job_warnings = Vec::new();
        let now = clock::now();
        let mut declare = |job: JobDefinition| {
            job_warnings
                .extend(catalog.warnings(&job, now).into_iter().map(|text| format!("job {:?}: {text}", job.name)));
            jobs.push(DeclaredJob::new(job));
        };
        catalog.heartbeat_jobs().for_each(&mut declare);
        resolve_section(&source, "jobs", file.jobs, |name, spec| {
            catalog.check_job(&spec).map(|()| declare(catalog.define(name, job::JobSource::Config, *spec)))
        })?;

        let model_warnings = models.iter().filter_map(|(name, model)| {
            model.api_key.as_ref().err().map(|error| format!("model {name:?} has no key: {error}"))
        });
        let missing_key = transcription.iter().filter_map(|service| service.api_key.as_ref().err());
        let model_warnings =
            model_warnings.chain(missing_key.map(|error| format!("[transcription] has no key: {error}")));
        let missing_key = search.iter().filter_map(|service| service.api_key.as_ref().err());
        let model_warnings = model_warnings.chain(missing_key.map(|error| format!("[search] has no key: {error}")));
        let channel_warnings = channels.iter().filter_map(|(name, channel)| {
            let plan = catalog.wake_plan(&channel.listen_policy.as_ref()?.agent, None);
            plan.require_model().err().map(|problem| format!("channel {name:?} can answer only commands, as {problem}"))
        });
        let pinned = catalog.agents.iter().filter(|(_, agent)| agent.gateway.is_some());
        let cluster_warnings = pinned.map(|(name, _)| format!("agent {name:?}: {PIN_IGNORED_WARNING}"));
        let lease = file.gateway.lease.map(|_| "`lease` counts only with `database` under [gateway]".to_owned());
        let cluster_warnings = cluster_warnings.chain(lease).filter(|_| !catalog.has_shared_database);
        let digest = database.is_some().then(|| source.digest(&catalog.zone));
        let saved_at = source.saved_at();
        let (texts, includes) = source.into_parts();
        Ok(Self {
            warnings: job_warnings
                .into_iter()
                .chain(model_warnings)
                .chain(channel_warnings)
                .chain(cluster_warnings)
                .chain(path_warnings)
                .collect(),
            digest,
            database,
            saved_at,
            paths: paths.clone(),
            texts,
            includes,
            gateway: file.gateway,
            scheduler: file.scheduler,
            retention: file.retention,
            budgets: [budget].into_iter().chain(agents.values().filter_map(|agent| agent.budget.clone())).collect(),
            models,
            transcription,
            search,
            agents,
            mcp,
            channels,
            catalog,
            jobs,
            hooks,
            secrets,
        })
    }

    /// Loads what is now saved in place of this config, without blocking the event loop. A main file or an included
    /// folder that has gone missing is an error, and not an empty one, because it may be in the middle of a save.
    pub async fn load_again(&self, before_read: Option<BeforeRead>) -> Result<Self, Problem> {
        let paths = Paths { config_required: self.has_file(), ..self.paths.clone() };
        let loaded = blocking::run(&self.paths.config, move || Self::load_watched(&paths, before_read)).await;
        let mut config = loaded.map_err(|error| Problem::new(ProblemCode::BadConfig, error.to_string()))??;
        config.includes.check_against(&self.includes.matched)?;
        Ok(config)
    }

    /// Loads only the default time zone, for commands that must work without the config's secrets.
    pub fn load_zone(paths: &Paths) -> Result<Zone, Problem> {
        let (source, file) = ConfigSource::read(paths, None, None)?;
        zone(&source, &file)
    }

    /// Loads only the catalog of what the config offers to jobs, which needs none of its secrets.
    pub fn load_catalog(paths: &Paths) -> Result<Catalog, Problem> {
        let (source, file) = ConfigSource::read(paths, None, None)?;
        build_catalog(&source, &file)
    }

    /// Returns the names of the variables that the config reads secrets from, whether or not they are set.
    pub fn secret_variable_names(paths: &Paths) -> Result<BTreeSet<String>, Problem> {
        let (source, file) = ConfigSource::read(paths, None, None)?;
        let usual = file.models.into_values().filter_map(|model| model.default_key_variable());
        let usual = usual.chain(file.transcription.and_then(|keys| keys.default_key_variable()));
        let usual = usual.chain(file.search.and_then(|keys| keys.default_key_variable()));
        Ok(usual.map(str::to_owned).chain(source.variables()).collect())
    }

    /// Reads `drain` alone, which works even if the config's secrets are not set yet.
    pub fn read_drain(paths: &Paths) -> Result<TimeDelta, Problem> {
        ConfigSource::read(paths, None, None).map(|(_, file)| file.gateway.drain)
    }

    pub fn schema() -> schemars::Schema {
        // Draft 7 has the best support in editors.
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<ConfigFile>()
    }

    /// Returns a function that finds the paths that no agent may reach. The function blocks on the disk, so call it off
    /// the event loop. `stored` holds the secrets of the jobs that the config does not declare.
    pub fn protected_paths_finder(&self, stored: &[Secret]) -> impl FnOnce() -> ProtectedPaths + Send + use<> {
        let stored = stored.iter().filter_map(Secret::file).map(|file| self.catalog.folders.resolve(file));
        let (paths, files) = (self.paths.clone(), Vec::from_iter(self.secrets.files.iter().cloned().chain(stored)));
        let included = self.includes.locations.clone();
        move || ProtectedPaths::find(&paths, &included, &files)
    }
}

fn zone(source: &ConfigSource, file: &ConfigFile) -> Result<Zone, Problem> {
    let zone = file.timezone.as_deref().map_or_else(zones::host_zone, zones::find);
    zone.map_err(BadKey::at("timezone")).map_err(source.at(&[]))
}

fn build_catalog(source: &ConfigSource, file: &ConfigFile) -> Result<Catalog, Problem> {
    let models = resolve_section(source, "models", &file.models, |name, keys| keys.entry(name, &file.models))?;
    let tools = ToolSet::all(file.mcp.keys());
    let tools = if file.search.is_some() { tools } else { tools.without(Tool::WebSearch) };
    let catalog = Catalog {
        zone: zone(source, file)?,
        find_zone: zones::find,
        folders: source.folders.clone(),
        routes: routes(source, file)?,
        agents: resolve_section(source, "agents", &file.agents, |_, keys| keys.entry(&models, &tools))?,
        models,
        tools,
        defaults: file.job_defaults.clone(),
        goals: file.goals.clone(),
        projects: file.projects.clone(),
        can_transcribe: file.transcription.is_some(),
        listens_on_tcp: file.gateway.listen.is_some(),
        has_shared_database: file.gateway.database.is_some(),
    };
    if let Some(model) = file.goals.evaluator.as_ref().filter(|model| !catalog.models.contains_key(*model)) {
        let bad = BadKey::refuse("evaluator", unknown_name_message("model", model, catalog.models.keys()));
        return bad.map_err(source.at(&["goals"]));
    }
    resolve_section(source, "projects", &file.projects, |name, project| project.check(name, &catalog))?;
    catalog.check_defaults().map_err(source.at(&["job_defaults"]))?;
    for (name, agent) in &catalog.agents {
        if let Some(heartbeat) = &agent.heartbeat {
            catalog.check_heartbeat(&heartbeat.as_job(name)).map_err(source.at(&["agents", name, "heartbeat"]))?;
        }
    }
    Ok(catalog)
}

fn routes(source: &ConfigSource, file: &ConfigFile) -> Result<Routes, Problem> {
    let is_free = |name: &str, routes: &Routes| {
        let is_taken = RESERVED.contains(&name) || routes.channels.contains_key(name);
        if is_taken { BadKey::refuse("", "that name already has a meaning; choose another") } else { Ok(()) }
    };
    let mut routes = Routes::default();
    routes.channels = resolve_section(source, "channels", &file.channels, |name, keys| {
        is_free(name, &routes).and_then(|()| keys.entry(name))
    })?;
    routes.named = resolve_section(source, "routes", &file.routes, |name, to| {
        is_free(name, &routes).and_then(|()| routes.require(to).map_err(BadKey::at("")))
    })?;
    let top = |key, to: &Option<String>| {
        to.as_deref().map(|to| routes.require(to)).transpose().map_err(BadKey::at(key)).map_err(source.at(&[]))
    };
    let route = top("owner", &file.owner)?.unwrap_or_default();
    routes.owner = Owner { route, fallback: top("owner_fallback", &file.owner_fallback)? };
    Ok(routes)
}

/// Validates the name of each table in a section, and resolves the table. An error points to its file and line.
fn resolve_section<Table, T>(
    source: &ConfigSource,
    section: &str,
    tables: impl IntoIterator<Item = (impl AsRef<str>, Table)>,
    mut resolve: impl FnMut(&str, Table) -> Result<T, BadKey>,
) -> Result<BTreeMap<String, T>, Problem> {
    let one = |(name, keys)| {
        let name = AsRef::<str>::as_ref(&name);
        let named = check_name(section.trim_end_matches('s'), name).map_err(BadKey::at(""));
        let resolved = named.and_then(|()| resolve(name, keys)).map_err(source.at(&[section, name]));
        Ok((name.to_owned(), resolved?))
    };
    tables.into_iter().map(one).collect()
}
