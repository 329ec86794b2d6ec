//! A place from which the config is read: one file, or the files in one folder whose names match a pattern.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use glob::{MatchOptions, Pattern};

use super::protected_paths::{real_path, resolve_with_links};
use crate::domain::job::catalog::Folders;

/// Limits how many files a config includes, so that a pattern which names the wrong folder is rejected quickly.
pub(super) const MAX_INCLUDED_FILES: usize = 10_000;
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The endings of the copies that editors, `patch` and package managers leave beside a file.
const LEFTOVER_ENDINGS: &str = "~ # .swp .swo .bak .tmp .orig .rej .rpmnew .rpmsave .rpmorig .pacnew .pacsave \
    .dpkg-dist .dpkg-new .dpkg-old .dpkg-tmp .dpkg-bak .ucf-dist .ucf-new .ucf-old";

/// A function that the loader calls just before it reads from a location. A watch that begins there misses no save.
pub type BeforeRead = Arc<dyn Fn(&Location) + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Location {
    /// The file, or the folder if there is a pattern.
    pub path: PathBuf,
    pub pattern: Option<NamePattern>,
}

/// A pattern for the names of the files in one folder.
#[derive(Clone, Debug)]
pub struct NamePattern(Pattern);

impl NamePattern {
    /// Returns whether `name` matches. A wildcard matches neither a hidden file nor a leftover copy.
    pub fn matches(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let is_leftover = |ending| name.ends_with(ending) && !self.0.as_str().ends_with(ending);
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        self.0.matches_with(&name, options) && !LEFTOVER_ENDINGS.split(' ').any(is_leftover)
    }
}

impl Location {
    pub(super) fn file(path: &Path) -> Self {
        Self { path: path.to_owned(), pattern: None }
    }

    /// Parses an entry of `include`. Only the file's name may have wildcards, because the whole folder has to be
    /// watched and closed to agents.
    pub(super) fn parse(text: &str, folders: &Folders) -> Result<Self, String> {
        let (folder, name) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
        if text.trim().is_empty() {
            return Err("the pattern is empty; write one like \"jobs.d/*.toml\", or take it out".to_owned());
        }
        if folder.contains(WILDCARDS) || name.contains("**") {
            return Err("only a file's name may have wildcards; give each folder a pattern of its own".to_owned());
        }
        if !name.contains(WILDCARDS) {
            return Ok(Self::file(&folders.resolve(text.as_ref())));
        }
        let pattern = Pattern::new(name).map_err(|_| "a `[` has no `]`; write a set like \"[a-z]\"".to_owned())?;
        Ok(Self { path: folders.resolve(folder.as_ref()).components().collect(), pattern: Some(NamePattern(pattern)) })
    }

    /// Returns the full path, with the pattern if there is one.
    pub(super) fn describe(&self) -> String {
        let path = self.pattern.as_ref().map_or_else(|| self.path.clone(), |names| self.path.join(names.0.as_str()));
        path.display().to_string()
    }

    /// Returns whether a file at `path` would be read from this location.
    pub(super) fn covers(&self, path: &Path) -> bool {
        match (&self.pattern, path.parent().zip(path.file_name())) {
            (Some(pattern), Some((folder, name))) => folder == self.path && pattern.matches(name),
            _ => path == self.path,
        }
    }

    /// Returns the matching entries in the order of their names. It stops at one more than `MAX_INCLUDED_FILES`.
    pub(super) fn list(&self) -> io::Result<Vec<PathBuf>> {
        let Some(pattern) = &self.pattern else { return Ok(vec![self.path.clone()]) };
        let entries = fs::read_dir(&self.path)?;
        let matching = entries.filter(|entry| entry.as_ref().map_or(true, |entry| pattern.matches(&entry.file_name())));
        let paths = matching.take(MAX_INCLUDED_FILES + 1).map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    /// Returns the real path of the file or the folder, followed by each symbolic link on the way to it.
    pub fn resolve(&self) -> Vec<PathBuf> {
        resolve_with_links(&self.path)
    }

    /// Like `resolve`, but also covers each matching file in the folder, which may be a link to another place.
    pub(super) fn resolve_with_files(&self) -> Vec<PathBuf> {
        let (mut found, folder) = (self.resolve(), real_path(&self.path));
        for file in self.list().into_iter().flatten().filter(|_| self.pattern.is_some()) {
            match file.is_symlink() {
                true => found.extend(resolve_with_links(&file)),
                false => found.extend(file.file_name().map(|name| folder.join(name))),
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Location, String> {
        Location::parse(text, &Folders { base: "/etc/t[e]nd".into(), home: Some("/home/you".into()) })
    }

    #[test]
    fn a_pattern_starts_at_the_configs_folder_whose_own_name_is_no_pattern() {
        for (text, path, has_pattern) in [
            ("jobs.d/*.toml", "/etc/t[e]nd/jobs.d", true),
            ("*.toml", "/etc/t[e]nd", true),
            ("~/jobs/?.toml", "/home/you/jobs", true),
            ("/*.toml", "/", true),
            ("more.toml", "/etc/t[e]nd/more.toml", false),
        ] {
            let location = parse(text).unwrap();
            assert_eq!((location.path.to_str(), location.pattern.is_some()), (Some(path), has_pattern), "{text}");
        }
    }

    #[test]
    fn a_wildcard_leaves_out_hidden_files_and_leftover_copies() {
        for (pattern, name, is_match) in [
            ("*.toml", "backup.toml", true),
            ("*.toml", "backup.TOML", false),
            ("*.toml", ".#backup.toml", false),
            ("*", "backup", true),
            ("*", ".backup.toml.swp", false),
            ("*", "#backup.toml#", false),
            ("*", "backup.toml~", false),
            ("*", "backup.toml.dpkg-old", false),
            ("*.bak", "backup.bak", true),
            (".*.toml", ".backup.toml", true),
        ] {
            assert_eq!(parse(pattern).unwrap().pattern.unwrap().matches(name.as_ref()), is_match, "{pattern} {name}");
        }
    }
}
