//! The paths that no agent's command may reach, since whoever changes one has all of the gateway's rights.

use std::{
    collections::HashSet,
    env, fs, io,
    path::{Component, Path, PathBuf},
};

use super::{Places, SECRETS_FILE, secret::MAX_OPTIONAL_WAIT};
use crate::blocking;

/// Linux follows no more.
const MOST_LINKS: usize = 40;

/// None has a link in it, but as its last part.
#[derive(Default)]
pub struct Guarded {
    /// The config, the state and the secrets' files.
    pub private: Vec<PathBuf>,
    /// The program that a restart runs.
    pub read_only: Vec<PathBuf>,
}

impl Guarded {
    pub(super) fn of(places: &Places, secret_files: &[PathBuf]) -> Self {
        let saved = Some(places.config.with_file_name(SECRETS_FILE)).filter(|file| file.is_file());
        let own = [&places.config, &places.state].into_iter().chain(&saved);
        let started_as = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
        let program = env::current_exe().into_iter().chain(started_as);
        Self {
            private: own.flat_map(|path| with_its_links(path)).chain(with_their_links(secret_files)).collect(),
            read_only: program.flat_map(|path| with_its_links(&path)).collect(),
        }
    }

    /// Whether `path` is in a private place, or is a folder that has one in it. One that another program would resolve
    /// further, by a `~` or by a `..` after a missing folder, could be either.
    pub fn is_reached_by(&self, path: &Path) -> bool {
        let path = real(path);
        path.components().any(|part| part == Component::ParentDir || part.as_os_str() == "~")
            || self.private.iter().any(|private| path.starts_with(private) || private.starts_with(&path))
    }
}

pub(super) fn check_answers(path: &Path) -> io::Result<()> {
    let owned = path.to_owned();
    blocking::wait(path, MAX_OPTIONAL_WAIT, move || drop(real(&owned)))
}

/// A file in a folder that does not answer is guarded by its name alone, so that it holds up no agent.
fn with_their_links(files: &[PathBuf]) -> Vec<PathBuf> {
    let (mut found, mut hung_folders) = (Vec::new(), HashSet::new());
    for file in files {
        let (folder, path) = (file.parent().unwrap_or(file), file.clone());
        if !hung_folders.contains(folder)
            && let Ok(paths) = blocking::wait(folder, MAX_OPTIONAL_WAIT, move || with_its_links(&path))
        {
            found.extend(paths);
        } else {
            hung_folders.insert(folder);
            found.push(file.clone());
        }
    }
    found
}

/// Where `path` really is, and each link on the way there: replacing one of those would replace it just as well.
fn with_its_links(path: &Path) -> Vec<PathBuf> {
    let (mut found, mut ways) = (vec![real(path)], vec![path.to_owned()]);
    while let Some(way) = ways.pop().filter(|_| found.len() <= MOST_LINKS) {
        for step in way.ancestors() {
            if let (Ok(target), Some(parent), Some(name)) = (fs::read_link(step), step.parent(), step.file_name()) {
                found.push(real(parent).join(name));
                ways.push(real(parent).join(target));
            }
        }
    }
    found
}

/// The path without links, as far as it exists yet.
pub(super) fn real(path: &Path) -> PathBuf {
    let existing =
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    existing.map_or_else(|| path.to_owned(), |real| real.components().collect())
}
