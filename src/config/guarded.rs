//! The paths that no agent's command may reach, since whoever changes one has all of the gateway's rights.

use std::{
    env, fs,
    path::{Component, Path, PathBuf},
};

use super::{Places, SECRETS_FILE, Secrets};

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
    pub(super) fn of(places: &Places, secrets: &Secrets) -> Self {
        // Where systemd has read that file, no secret is known to have come from it.
        let saved = Some(places.config.with_file_name(SECRETS_FILE)).filter(|file| file.is_file());
        let private = [&places.config, &places.state].into_iter().chain(&secrets.files).chain(&saved);
        let started_as = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
        let program = env::current_exe().into_iter().chain(started_as);
        Self {
            private: private.flat_map(|path| with_its_links(path)).collect(),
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
