//! Reads systemd timers with their services. Whatever would change a job's meaning is carried over or named.

mod calendar;
mod commands;
mod conditions;
mod cron;
mod environment;
mod folders;
mod service;
mod specifiers;
mod syntax;
mod triggers;
mod unit;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{self, Path, PathBuf},
};

use self::{
    commands::quote,
    folders::{UnitFolders, is_timer, is_unit_name},
    specifiers::Manager,
    unit::Unit,
};
use super::{ParsedSource, file_name, list_folder, refused, unreadable};
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        base::{
            problem::Problem,
            text::{digest, slugify, start_of},
        },
        job::{import::Candidate, spec::JobSpec},
    },
};

/// A longer description is cut, so that it fits the job's `description`.
const MAX_DESCRIPTION_CHARS: usize = 150;

/// What the timers' own files do not say.
pub struct TimerContext<'a> {
    /// The zone of the times that name none.
    pub zone: &'a Zone,
    pub now: Timestamp,
    /// The home folder of the user who is importing.
    pub home: &'a Path,
    /// Whether the units are that user's even if they are not in a folder for such units.
    pub is_user: bool,
}

/// Reads the timers at `paths`, each of which is a `.timer` file or a folder of units.
pub fn read(paths: &[PathBuf], context: &TimerContext) -> Result<ParsedSource, Problem> {
    let mut candidates = Vec::new();
    for path in paths {
        candidates.extend(read_path(path, context)?);
    }
    // A timer can be reached twice, through an alias or through two of the paths.
    let mut seen = HashSet::new();
    candidates.retain(|candidate| candidate.refusal.is_some() || seen.insert(candidate.key.clone()));
    Ok(ParsedSource { candidates, warnings: Vec::new() })
}

fn read_path(path: &Path, context: &TimerContext) -> Result<Vec<Candidate>, Problem> {
    let is_folder = path.is_dir();
    let absolute = path::absolute(path).map_err(|error| unreadable(path, error))?;
    let folder = absolute.parent().filter(|_| !is_folder).unwrap_or(&absolute);
    let folder = fs::canonicalize(folder).map_err(|error| unreadable(path, error))?;
    let folders = UnitFolders::around(&folder, context.is_user, context.home);
    let mut names = BTreeSet::new();
    if is_folder {
        names.extend(
            list_folder(&folder)?.iter().filter(|entry| !entry.is_dir()).map(|entry| file_name(entry).to_owned()),
        );
        names.extend(folders.enabled_in(&folder));
    } else if !is_timer(file_name(path)) {
        return Err(
            unreadable(path, "it is not a timer").hint("Give a .timer file, or a folder such as /etc/systemd/system.")
        );
    } else if let Err(error) = path.symlink_metadata()
        && !file_name(path).contains('@')
    {
        return Err(unreadable(path, error));
    } else {
        names.insert(file_name(path).to_owned());
    }
    let is_misnamed = |name: &&String| name.contains(".timer") && !is_timer(name);
    let skipped = names
        .iter()
        .filter(is_misnamed)
        .map(|name| refused(&folder.join(name), "systemd does not take a file of this name for a timer"));
    let skipped: Vec<_> = skipped.collect();

    let manager = Manager::new(folders.home.clone());
    let timers = folders.timers(names).into_iter().flat_map(|name| {
        jobs_of(&name, &folders, &manager, context).unwrap_or_else(|cause| vec![refused(&folder.join(&name), cause)])
    });
    Ok(timers.chain(skipped).collect())
}

/// Returns the jobs that one timer becomes. If there are several, they share a lock, since systemd never runs a service
/// twice at once.
fn jobs_of(
    name: &str,
    folders: &UnitFolders,
    manager: &Manager,
    context: &TimerContext,
) -> Result<Vec<Candidate>, String> {
    if let Some(prefix) = name.strip_suffix("@.timer") {
        return Err(format!(
            "it is a template with no enabled instance; to import one, name it as {prefix}@INSTANCE.timer"
        ));
    }
    let mut timer = folders.load(name, None)?;
    let service_name = service_name(&mut timer, manager)?;
    let mut service = folders.load(&service_name, timer.path.parent())?;
    let triggers = triggers::take(&mut timer, manager, context.zone, context.now)?;
    let work = service::take(&mut service, &mut timer, manager)?;
    let description =
        [description(&mut service, manager), description(&mut timer, manager)].into_iter().flatten().next();

    let (source, place) = (timer.name.clone(), timer.path.display().to_string());
    let job_name = Some(slugify(source.trim_end_matches(".timer"))).filter(|name| !name.is_empty());
    let job_name = job_name.unwrap_or_else(|| "job".to_owned());
    let links = folders.links_to(&source);
    let is_enabled = links.as_ref().is_none_or(|links| !links.is_empty());
    let mut notes = [timer.into_notes(), service.into_notes()].concat();
    let count = triggers.len();
    notes.extend(
        (count > 1).then(|| format!("a job has one schedule, so this timer becomes {count} jobs with one lock")),
    );
    notes.extend(is_enabled.then(|| how_to_turn_off(&source, &links.unwrap_or_default(), manager)));

    let group = format!("systemd:{}:", digest(format!("{place} {source}")));
    let candidate = |(index, trigger): (usize, triggers::Trigger)| Candidate {
        // A one-shot is identified by its time, because the earlier ones drop out of the list as their times pass.
        key: format!("{group}{}", trigger.keys.at.map_or(index.to_string(), |at| at.to_string())),
        group: Some(group.clone()),
        source: source.clone(),
        place: place.clone(),
        name: job_name.clone(),
        is_enabled,
        keys: JobSpec {
            description: description.clone(),
            lock: (count > 1).then(|| job_name.clone()),
            run: work.run.clone(),
            ..trigger.keys.or_defaults(&work)
        },
        notes: [trigger.notes, notes.clone()].concat(),
        ..Candidate::default()
    };
    Ok(triggers.into_iter().enumerate().map(candidate).collect())
}

fn service_name(timer: &mut Unit, manager: &Manager) -> Result<String, String> {
    // systemd accepts only the first `Unit=`.
    let written = timer.take_list("Timer", "Unit").into_iter().next();
    let mut name = manager.expand(timer, written.as_deref().unwrap_or("%N.service"))?;
    if let Some(prefix) = name.strip_suffix("@.service") {
        let instance = manager.expand(timer, if timer.name.contains('@') { "%i" } else { "%p" })?;
        name = format!("{prefix}@{instance}.service");
    }
    if !name.ends_with(".service") || !is_unit_name(&name) {
        return Err(format!("it starts {name}, which is not a service; add a job that runs `systemctl start` for it"));
    }
    Ok(name)
}

fn description(unit: &mut Unit, manager: &Manager) -> Option<String> {
    let written = unit.take("Unit", "Description")?;
    let text = manager.expand(unit, &written).unwrap_or(written).replace(char::is_control, " ");
    Some(start_of(text.trim(), MAX_DESCRIPTION_CHARS)).filter(|text| !text.is_empty())
}

fn how_to_turn_off(timer: &str, links: &[&PathBuf], manager: &Manager) -> String {
    // `disable` leaves the links that a package has installed.
    let is_static = links.iter().any(|link| link.to_string_lossy().contains("/lib/systemd/"));
    let user = if manager.home.is_some() { " --user" } else { "" };
    format!(
        "to turn it off in systemd: systemctl{user} {} --now {}",
        if is_static { "mask" } else { "disable" },
        quote(timer)
    )
}
