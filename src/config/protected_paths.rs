//! Finds the paths that an agent's commands must not reach, because changing one of them grants all of the gateway's
//! rights.

use std::{
    collections::HashSet,
    env, fs, io,
    path::{Component, Path, PathBuf},
};

use super::{Location, Paths, SECRETS_FILE, secret::MAX_OPTIONAL_WAIT};
use crate::blocking;

/// The most symbolic links to follow for one path, which is also Linux's limit.
const MAX_LINKS: usize = 40;

/// The protected paths. Only the last component of each may be a symbolic link.
#[derive(Default)]
pub struct ProtectedPaths {
    /// The config with its included files and folders, the state folder and the secret files.
    pub private: Vec<PathBuf>,
    /// The program that a restart runs.
    pub read_only: Vec<PathBuf>,
}

impl ProtectedPaths {
    pub(super) fn find(paths: &Paths, included: &[Location], secret_files: &[PathBuf]) -> Self {
        let saved = Some(paths.config.with_file_name(SECRETS_FILE)).filter(|file| file.is_file());
        let own = [&paths.config, &paths.state].into_iter().chain(&saved);
        let started_as = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
        let program = env::current_exe().into_iter().chain(started_as);
        Self {
            private: own
                .flat_map(|path| resolve_with_links(path))
                .chain(included.iter().flat_map(resolve_included))
                .chain(resolve_all_with_links(secret_files))
                .collect(),
            read_only: program.flat_map(|path| resolve_with_links(&path)).collect(),
        }
    }

    /// Returns whether `path` is inside a private path or contains one. A path that another program would resolve
    /// further, because it has a `~` or a `..` after a missing folder, could be either, so it also counts.
    pub fn overlaps_private(&self, path: &Path) -> bool {
        let path = real_path(path);
        path.components().any(|part| part == Component::ParentDir || part.as_os_str() == "~")
            || self.private.iter().any(|private| path.starts_with(private) || private.starts_with(&path))
    }
}

/// Fails if resolving `path` hangs, as it does on a dead mount.
pub(super) fn check_responsive(path: &Path) -> io::Result<()> {
    let owned = path.to_owned();
    blocking::wait(path, MAX_OPTIONAL_WAIT, move || drop(real_path(&owned)))
}

/// Resolves an included file, or a folder and its files. The folder itself is protected, even before it exists, so
/// that an agent cannot add a file to it.
fn resolve_included(location: &Location) -> Vec<PathBuf> {
    let owned = location.clone();
    let resolved = blocking::wait(&location.path, blocking::max_wait() / 2, move || owned.resolve_with_files());
    resolved.unwrap_or_else(|_| vec![location.path.clone()])
}

/// Resolves each file and its links. A file whose folder hangs is protected only by its unresolved path, so that it
/// does not block any agent.
fn resolve_all_with_links(files: &[PathBuf]) -> Vec<PathBuf> {
    let (mut found, mut hung_folders) = (Vec::new(), HashSet::new());
    for file in files {
        let (folder, path) = (file.parent().unwrap_or(file), file.clone());
        if !hung_folders.contains(folder)
            && let Ok(paths) = blocking::wait(folder, MAX_OPTIONAL_WAIT, move || resolve_with_links(&path))
        {
            found.extend(paths);
        } else {
            hung_folders.insert(folder);
            found.push(file.clone());
        }
    }
    found
}

/// Returns the real location of `path` and each symbolic link on the way to it. Replacing one of those links would be
/// as good as replacing the file.
pub(super) fn resolve_with_links(path: &Path) -> Vec<PathBuf> {
    let (mut found, mut to_visit) = (vec![real_path(path)], vec![path.to_owned()]);
    while let Some(current) = to_visit.pop().filter(|_| found.len() <= MAX_LINKS) {
        for step in current.ancestors() {
            if let (Ok(target), Some(parent), Some(name)) = (fs::read_link(step), step.parent(), step.file_name()) {
                found.push(real_path(parent).join(name));
                to_visit.push(real_path(parent).join(target));
            }
        }
    }
    found
}

/// Resolves the symbolic links in the part of `path` that exists, and keeps the rest as it is.
pub fn real_path(path: &Path) -> PathBuf {
    let existing =
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    existing.map_or_else(|| path.to_owned(), |real| real.components().collect())
}
