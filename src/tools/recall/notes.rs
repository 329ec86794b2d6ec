//! Finds the notes in a workspace, and reads them for the index. These functions block on the disk.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::PathBuf,
};

use cap_std::fs::{DirEntry, MetadataExt};

use super::index::IndexedNote;
use crate::{
    calendar::{Timestamp, Zone},
    domain::{
        base::redaction::Redactor,
        recall::documents::{self, MAX_NOTE_BYTES},
    },
    tools::Workspace,
};

/// Limits the files and folders that each search looks at, since a workspace may be a large repository.
const MAX_ENTRIES: usize = 50_000;

#[derive(Clone, Hash)]
pub struct NoteFile {
    pub path: String,
    pub bytes: u64,
    pub changed_at: Timestamp,
    /// Changes whenever the file is written, replaced or made readable.
    identity: (u64, i64, i64),
}

impl NoteFile {
    pub fn stamp(&self) -> String {
        stamp_of(self)
    }
}

/// The notes of one workspace.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<NoteFile>,
    /// The paths that may hold notes but could not be looked at, each with the reason.
    pub skipped: Vec<(String, String)>,
}

impl Listing {
    /// Lists the notes, nearest to the top first, but the daily notes before all others. `others` are the workspaces of
    /// the other agents, which may lie inside this one.
    pub fn of(workspace: &Workspace, others: &[PathBuf]) -> Self {
        let (mut listing, mut folders, mut seen) = (Self::default(), VecDeque::from([String::new()]), 0);
        while let Some(folder) = folders.pop_front() {
            let mut list = || {
                for entry in workspace.folder().read_dir(format!("./{folder}"))? {
                    seen += 1;
                    if seen > MAX_ENTRIES {
                        folders.clear();
                        let cause = format!("a search stops there, after {MAX_ENTRIES} files and folders");
                        return Err(io::Error::other(cause));
                    }
                    match listing.add(workspace, &folder, &entry?) {
                        Some(path) if others.contains(&workspace.root().join(&path)) => {}
                        Some(path) if documents::is_in_notes_folder(&path) => folders.push_front(path + "/"),
                        Some(path) => folders.push_back(path + "/"),
                        None => {}
                    }
                }
                Ok(())
            };
            if let Err(error) = list() {
                listing.skipped.push((format!("./{folder}"), error.to_string()));
            }
        }
        listing
    }

    /// Adds the entry if it is a note, and returns its path if it is a folder.
    fn add(&mut self, workspace: &Workspace, folder: &str, entry: &DirEntry) -> Option<String> {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let kind = entry.file_type().ok().filter(|_| !documents::is_left_out(folder, &name))?;
        let path = [folder, &name].concat();
        if kind.is_dir() {
            return Some(path);
        } else if !documents::is_note(&path) {
            return None;
        } else if kind.is_symlink() {
            // What a link leads to within the workspace is found under its own name.
            let is_broken = !workspace.folder().exists(&path);
            self.skipped.extend(is_broken.then(|| (path, "it is a link to nothing in the workspace".to_owned())));
            return None;
        }
        let file = entry.metadata().ok()?;
        let (changed_at, identity) =
            (Timestamp::from_seconds(file.mtime()), (file.ino(), file.ctime(), file.ctime_nsec()));
        self.files.push(NoteFile { path, bytes: file.len(), changed_at, identity });
        None
    }

    /// Returns a stamp that changes with any of the notes.
    pub fn stamp(&self) -> String {
        stamp_of(&self.files)
    }
}

/// A later build may hash otherwise, and then only reads the notes once more.
fn stamp_of(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish().to_string()
}

/// Returns the name under which the workspace's notes are filed.
pub fn folder_name(workspace: &Workspace) -> String {
    workspace.root().display().to_string()
}

/// Reads a note. Its secrets are redacted before it is cut, so that no passage has half of one.
pub fn read(workspace: &Workspace, file: &NoteFile, redactor: &Redactor, zone: &Zone) -> IndexedNote {
    let text = match file.bytes > MAX_NOTE_BYTES as u64 {
        true => Ok(Err(format!("it is larger than {} MiB", MAX_NOTE_BYTES >> 20))),
        false => workspace.read(&file.path, 0, MAX_NOTE_BYTES).map(|(bytes, _)| {
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            if text.contains('\0') { Err("it is binary".to_owned()) } else { Ok(redactor.redact_text(&text)) }
        }),
    };
    let stamp = text.is_ok().then(|| file.stamp());
    let text = text.unwrap_or_else(|error| Err(error.to_string()));
    let at = documents::named_day(&file.path, zone).unwrap_or(file.changed_at);
    let document = documents::of_note(&folder_name(workspace), &file.path, text.as_deref().unwrap_or_default(), at);
    IndexedNote { document, stamp, problem: text.err() }
}
