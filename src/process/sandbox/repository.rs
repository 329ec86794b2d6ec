//! Finds the parts of a git repository that lie outside a command's folder, which `git status` has to read.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

/// The limit on a file of settings, or on one that only names a path.
const MAX_SMALL_FILE_BYTES: u64 = 256 * 1024;

/// Returns the work tree that contains `folder`, followed by the repository of which that is a linked worktree. It
/// passes over a submodule, whose repository is inside its parent's. `folder` must be canonical.
pub fn folders_around(folder: &Path) -> Vec<PathBuf> {
    let of_root = |root: &Path| {
        let entry = root.join(".git");
        if entry.symlink_metadata().ok()?.is_dir() {
            return entry.join("HEAD").is_file().then(|| vec![root.to_owned()]);
        }
        Some(vec![root.to_owned(), repository_of_worktree(&entry)?])
    };
    folder.ancestors().find_map(of_root).unwrap_or_default()
}

/// Follows the `.git` file of a linked worktree. A command can rewrite that file to name any repository, so the
/// repository counts only if its own record names this worktree in turn.
fn repository_of_worktree(entry: &Path) -> Option<PathBuf> {
    let root = entry.parent()?;
    let record = root.join(read_small_file(entry).ok()?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let named = record.join(read_small_file(&record.join("gitdir")).ok()?.trim());
    let repository = record.parent().filter(|records| records.ends_with("worktrees"))?.parent()?;
    let is_mutual = named.parent()?.canonicalize().ok()? == root && !record.starts_with(root);
    (is_mutual && fs::exists(repository.join("objects")).ok()?).then(|| repository.to_owned())
}

/// Reads the start of a file. It does not wait if a command has put a FIFO there.
pub fn read_small_file(path: &Path) -> io::Result<String> {
    let file =
        rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::new();
    File::from(file).take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
