//! Loads the config: resolves the file's tables and validates them against each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::PathBuf,
    sync::Arc,
};

use super::{
    Config, Declared, Guarded, Places, SECRETS_FILE, Secrets, environment::SavedVariables, file::File, hooks,
    protected_paths, secret::Secret, source::Source, zones,
};
use crate::{
    blocking,
    calendar::Zone,
    clock,
    domain::{
        agent::tool::Tools,
        base::{
            problem::{BadKey, Code, Problem},
            text::{check_name, unknown},
        },
        job::{
            self, Definition,
            catalog::{Catalogue, Folders, PIN_IS_IDLE},
            trigger::source,
        },
        message::route::{Owner, RESERVED, Routes},
    },
};

impl Config {
    pub fn load(places: &Places) -> Result<Self, Problem> {
        zones::forget();
        let source = Source::read(places)?;
        let mut file = source.parse()?;
        file.scheduler.enabled &= !env::var("TEND_SKIP_CRON").is_ok_and(|value| value == "1");
        let catalogue = catalogue(&source, &file)?;
        let folders = &catalogue.folders;

        let saved = SavedVariables::read(&places.config.with_file_name(SECRETS_FILE));
        let mut secrets = Secrets { saved, ..Secrets::default() };
        let database = file.gateway.take_database(&mut secrets, folders).map_err(source.at(&["gateway"]))?;
        let models = each(&source, "models", file.models, |_, keys| keys.resolve(&mut secrets, folders))?;
        let channels = each(&source, "channels", file.channels, |_, keys| keys.resolve(&mut secrets, &catalogue))?;
        let mcp = each(&source, "mcp", file.mcp, |name, keys| keys.resolve(name, &mut secrets, folders).map(Arc::new))?;
        let agents = each(&source, "agents", file.agents, |name, keys| {
            keys.resolve(name, &places.state, &mut secrets, &catalogue)
        })?;
        let with_hooks = file.jobs.iter_mut().filter_map(|(name, spec)| Some((name, spec.hook.as_mut()?)));
        let hooks = each(&source, "jobs", with_hooks, |_, keys| hooks::take_secret(keys, &mut secrets, folders))?;
        let specs = file.jobs.values().map(|spec| &**spec).chain([&file.job_defaults]);
        secrets.note_those_of_jobs(specs.flat_map(|spec| spec.env.iter().flat_map(BTreeMap::values)), folders);
        let guarded = Guarded::of(places, &secrets.files);
        let mut path_warnings = secrets.saved.warnings(|name| secrets.variables.contains(name));
        each(&source, "agents", &agents, |name, agent| {
            // A workspace that hangs affects only its agent's turns, so it is a warning and not an error.
            if let Err(error) = protected_paths::check_answers(&agent.workspace) {
                path_warnings.push(format!("agent {name:?}: its workspace {error}"));
                return Ok(());
            }
            agent.check_workspace(&agent.workspace, &guarded)
        })?;
        let budget = file.gateway.budget.for_gateway().map_err(source.at(&["gateway"]))?;
        catalogue.check_priced(Some(budget.limit), catalogue.models.keys()).map_err(source.at(&["gateway"]))?;
        let upstream_of = |job: &str| file.jobs.get(job).map(|spec| spec.after.clone());
        each(&source, "jobs", file.jobs.iter().filter(|(_, spec)| spec.after.is_some()), |name, _| {
            source::check_chain(name, upstream_of, || file.jobs.keys().cloned().collect()).map_err(BadKey::at("after"))
        })?;
        let mut jobs = Vec::with_capacity(file.jobs.len());
        let mut job_warnings = Vec::new();
        let now = clock::now();
        let mut declare = |job: Definition| {
            job_warnings
                .extend(catalogue.warnings(&job, now).into_iter().map(|text| format!("job {:?}: {text}", job.name)));
            jobs.push(Declared::new(job));
        };
        catalogue.heartbeat_jobs().for_each(&mut declare);
        each(&source, "jobs", file.jobs, |name, spec| {
            catalogue.check_job(&spec).map(|()| declare(catalogue.define(name, job::Source::Config, *spec)))
        })?;

        let model_warnings = models.iter().filter_map(|(name, model)| {
            model.api_key.as_ref().err().map(|error| format!("model {name:?} has no key: {error}"))
        });
        let channel_warnings = channels.iter().filter_map(|(name, channel)| {
            let plan = catalogue.wake_plan(&channel.hearing.as_ref()?.agent, None);
            plan.with_a_model().err().map(|problem| format!("channel {name:?} can answer only commands, as {problem}"))
        });
        let pinned = catalogue.agents.iter().filter(|(_, agent)| agent.gateway.is_some());
        let cluster_warnings = pinned.map(|(name, _)| format!("agent {name:?}: {PIN_IS_IDLE}"));
        let lease = file.gateway.lease.map(|_| "`lease` counts only with `database` under [gateway]".to_owned());
        let cluster_warnings = cluster_warnings.chain(lease).filter(|_| database.is_none());
        Ok(Self {
            warnings: job_warnings
                .into_iter()
                .chain(model_warnings)
                .chain(channel_warnings)
                .chain(cluster_warnings)
                .chain(path_warnings)
                .collect(),
            digest: database.is_some().then(|| source.digest(&catalogue.zone)),
            database,
            saved_at: source.saved_at(),
            places: places.clone(),
            text: source.text.map(Into::into),
            gateway: file.gateway,
            scheduler: file.scheduler,
            budgets: [budget].into_iter().chain(agents.values().filter_map(|agent| agent.budget.clone())).collect(),
            models,
            agents,
            mcp,
            channels,
            catalogue,
            jobs,
            hooks,
            secrets,
        })
    }

    /// Runs `load` on another thread, so that it does not block the event loop.
    pub async fn load_in_background(places: Places) -> Result<Self, Problem> {
        let loaded = blocking::run(&places.config.clone(), move || Self::load(&places)).await;
        loaded.map_err(|error| Problem::new(Code::BadConfig, error.to_string()))?
    }

    /// Loads only the default time zone, for commands that must work without the config's secrets.
    pub fn load_zone(places: &Places) -> Result<Zone, Problem> {
        let source = Source::read(places)?;
        zone(&source, &source.parse()?)
    }

    /// Loads only the catalog of what the config offers to jobs, which needs none of its secrets.
    pub fn load_catalogue(places: &Places) -> Result<Catalogue, Problem> {
        let source = Source::read(places)?;
        catalogue(&source, &source.parse()?)
    }

    /// Returns the names of the variables that the config reads secrets from, whether or not they are set.
    pub fn variables(places: &Places) -> Result<BTreeSet<String>, Problem> {
        let source = Source::read(places)?;
        let usual = source.parse()?.models.into_values().filter_map(|model| model.usual_variable());
        Ok(usual.map(str::to_owned).chain(source.variables()).collect())
    }

    pub fn schema() -> schemars::Schema {
        // Draft 7 has the best support in editors.
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<File>()
    }

    /// Returns a function that finds the paths that no agent may reach. The function blocks on the disk, so call it off
    /// the event loop. `stored` holds the secrets of the jobs that the config does not declare.
    pub fn guarded_later(&self, stored: &[Secret]) -> impl FnOnce() -> Guarded + Send + use<> {
        let stored = stored.iter().filter_map(Secret::file).map(|file| self.catalogue.folders.resolve(file));
        let (places, files) = (self.places.clone(), Vec::from_iter(self.secrets.files.iter().cloned().chain(stored)));
        move || Guarded::of(&places, &files)
    }
}

fn zone(source: &Source, file: &File) -> Result<Zone, Problem> {
    let zone = file.timezone.as_deref().map_or_else(zones::of_host, zones::find);
    zone.map_err(BadKey::at("timezone")).map_err(source.at(&[]))
}

fn catalogue(source: &Source, file: &File) -> Result<Catalogue, Problem> {
    let models = each(source, "models", &file.models, |name, keys| keys.entry(name, &file.models))?;
    let tools = Tools::all(file.mcp.keys());
    let home = env::home_dir();
    let base = source.text.as_ref().and(source.path.parent()).or(home.as_deref()).filter(|folder| folder.is_dir());
    let catalogue = Catalogue {
        zone: zone(source, file)?,
        find_zone: zones::find,
        folders: Folders { base: base.map_or_else(|| "/".into(), PathBuf::from), home },
        routes: routes(source, file)?,
        agents: each(source, "agents", &file.agents, |_, keys| keys.entry(&models, &tools))?,
        models,
        tools,
        defaults: file.job_defaults.clone(),
        goals: file.goals.clone(),
        listens: file.gateway.listen.is_some(),
        is_shared: file.gateway.database.is_some(),
    };
    if let Some(model) = file.goals.evaluator.as_ref().filter(|model| !catalogue.models.contains_key(*model)) {
        let bad = BadKey::refuse("evaluator", unknown("model", model, catalogue.models.keys()));
        return bad.map_err(source.at(&["goals"]));
    }
    catalogue.check_defaults().map_err(source.at(&["job_defaults"]))?;
    for (name, agent) in &catalogue.agents {
        if let Some(heartbeat) = &agent.heartbeat {
            catalogue.check_heartbeat(&heartbeat.as_job(name)).map_err(source.at(&["agents", name, "heartbeat"]))?;
        }
    }
    Ok(catalogue)
}

fn routes(source: &Source, file: &File) -> Result<Routes, Problem> {
    let is_free = |name: &str, routes: &Routes| {
        let is_taken = RESERVED.contains(&name) || routes.channels.contains_key(name);
        if is_taken { BadKey::refuse("", "that name already has a meaning; choose another") } else { Ok(()) }
    };
    let mut routes = Routes::default();
    routes.channels =
        each(source, "channels", &file.channels, |name, keys| is_free(name, &routes).and_then(|()| keys.entry(name)))?;
    routes.named = each(source, "routes", &file.routes, |name, to| {
        is_free(name, &routes).and_then(|()| routes.require(to).map_err(BadKey::at("")))
    })?;
    let top = |key, to: &Option<String>| {
        to.as_deref().map(|to| routes.require(to)).transpose().map_err(BadKey::at(key)).map_err(source.at(&[]))
    };
    let route = top("owner", &file.owner)?.unwrap_or_default();
    routes.owner = Owner { route, fallback: top("owner_fallback", &file.owner_fallback)? };
    Ok(routes)
}

/// Validates the name of each table in a section, and resolves the table. An error points to its line in the file.
fn each<Keys, T>(
    source: &Source,
    section: &str,
    tables: impl IntoIterator<Item = (impl AsRef<str>, Keys)>,
    mut resolve: impl FnMut(&str, Keys) -> Result<T, BadKey>,
) -> Result<BTreeMap<String, T>, Problem> {
    let one = |(name, keys)| {
        let name = AsRef::<str>::as_ref(&name);
        let named = check_name(section.trim_end_matches('s'), name).map_err(BadKey::at(""));
        let resolved = named.and_then(|()| resolve(name, keys)).map_err(source.at(&[section, name]));
        Ok((name.to_owned(), resolved?))
    };
    tables.into_iter().map(one).collect()
}
