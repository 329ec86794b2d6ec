//! Keeps in memory the files that a dry run has written, so that its later reads find them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::Workspace;

/// The content of each written file, by its real path in the workspace.
#[derive(Default)]
pub struct Drafts(RefCell<BTreeMap<PathBuf, String>>);

impl Drafts {
    /// Works like `Workspace::replace`, and refuses the same paths.
    pub fn replace(&self, workspace: &Workspace, path: &str, content: &str) -> io::Result<()> {
        if !workspace.contains(Path::new(path)) {
            return Err(ErrorKind::PermissionDenied.into());
        } else if workspace.is_folder(path) || !self.names_in(workspace, path).is_empty() {
            return Err(ErrorKind::IsADirectory.into());
        }
        let (path, mut drafts) = (workspace.real_path(path), self.0.borrow_mut());
        if path.ancestors().skip(1).any(|folder| drafts.contains_key(folder) || folder.is_file()) {
            return Err(ErrorKind::NotADirectory.into());
        }
        drafts.insert(path, content.to_owned());
        Ok(())
    }

    /// Works like `Workspace::read`, but returns `None` if the file has no draft.
    pub fn read(&self, workspace: &Workspace, path: &str, offset: u64, max_bytes: usize) -> Option<(Vec<u8>, u64)> {
        let drafts = self.0.borrow();
        let content = drafts.get(&workspace.real_path(path))?;
        Some((content.bytes().skip(offset as usize).take(max_bytes).collect(), content.len() as u64))
    }

    /// Returns the names that the drafts add to a folder, in the form of `Workspace::list`.
    pub fn names_in(&self, workspace: &Workspace, folder: &str) -> Vec<String> {
        let folder = workspace.real_path(folder);
        let name = |path: &PathBuf| {
            let mut parts = path.strip_prefix(&folder).ok()?.iter();
            Some(format!("{}{}", parts.next()?.display(), if parts.next().is_some() { "/" } else { "" }))
        };
        self.0.borrow().keys().filter_map(name).collect()
    }
}
