//! What the files that steer later turns held before guarded work began, and putting that back.
//!
//! A copy is kept in the state folder for as long as the work goes on, so that a crash leaves nothing planted. Every
//! function here waits on the disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::domain::text::digest;

/// With each skill's `SKILL.md`, these are what Tend and outside agents read unasked, as orders or as settings.
const GUARDED_FILES: [&str; 11] = [
    "AGENTS.md",
    "MEMORY.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".gemini/settings.json",
];
/// The files are held in memory while the work goes on.
const MAX_GUARDED_BYTES: usize = 64 * 1024 * 1024;

/// The workspaces that are being guarded, each under the name of its baseline's file.
static WATCHES: Mutex<BTreeMap<String, Weak<Watch>>> = Mutex::new(BTreeMap::new());

/// Work that overlaps in one workspace shares its baseline, so that the later does not take what the earlier has planted
/// for the owner's.
#[derive(Default)]
struct Watch {
    /// How many `Hold`s there are. It only rises while `baseline` is locked.
    holds: AtomicUsize,
    baseline: Mutex<Option<Baseline>>,
}

#[derive(Serialize, Deserialize)]
struct Baseline {
    root: PathBuf,
    /// Where its copy is kept.
    #[serde(skip)]
    copy: PathBuf,
    /// The content of each guarded file that exists.
    contents: BTreeMap<String, Vec<u8>>,
}

/// One piece of work's claim on a baseline. If it is dropped before `restore`, the baseline counts as abandoned.
pub struct Hold(Arc<Watch>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Reads the workspace, unless other work is guarding it or has left a baseline. `copies` is a folder that no agent
/// reaches.
pub fn take(workspace: &Workspace, copies: &Path) -> io::Result<Hold> {
    let (root, watch) = (workspace.root(), watch_of(workspace.root()));
    let mut baseline = lock(&watch.baseline);
    if watch.is_idle() {
        let copy = copies.join(name_of(root));
        let taken = match Baseline::load(&copy)? {
            Some(abandoned) => abandoned,
            None => Baseline { root: root.to_owned(), copy, contents: read_all(workspace)? },
        };
        fs::create_dir_all(copies)?;
        taken.save()?;
        *baseline = Some(taken);
    }
    watch.holds.fetch_add(1, Ordering::SeqCst);
    Ok(Hold(watch.clone()))
}

/// Puts back what was changed, and returns those files' names. Their changed versions are moved to the folder `aside`.
pub fn restore(workspace: &Workspace, hold: Hold, aside: &str) -> io::Result<Vec<String>> {
    let watch = hold.0.clone();
    let mut baseline = lock(&watch.baseline);
    drop(hold);
    match baseline.take_if(|_| watch.is_idle()) {
        Some(last) => last.undo_and_discard(workspace, aside),
        None => baseline.as_ref().map_or(Ok(Vec::new()), |shared| shared.undo(workspace, aside)),
    }
}

/// Ends a hold whose work never began. Otherwise its baseline would later undo an edit of the owner's.
pub fn release(workspace: &Workspace, hold: Hold) -> io::Result<()> {
    let watch = hold.0.clone();
    let mut baseline = lock(&watch.baseline);
    drop(hold);
    match baseline.take_if(|_| watch.is_idle()) {
        Some(last) if last.contents == read_all(workspace)? => fs::remove_file(&last.copy),
        _ => Ok(()),
    }
}

/// The workspaces that have a baseline in `copies` which no work holds.
pub fn abandoned(copies: &Path) -> io::Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for file in unless_absent(fs::read_dir(copies))?.into_iter().flatten() {
        let path = file?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.extension().is_none() && existing_watch(&name).is_none_or(|watch| watch.is_idle()) {
            roots.extend(Baseline::load(&path)?.map(|baseline| baseline.root));
        }
    }
    Ok(roots)
}

/// As `restore`, for the workspace's abandoned baseline, if it still has one.
pub fn restore_abandoned(workspace: &Workspace, copies: &Path, aside: &str) -> io::Result<Vec<String>> {
    let watch = watch_of(workspace.root());
    let mut baseline = lock(&watch.baseline);
    if !watch.is_idle() {
        return Ok(Vec::new());
    }
    *baseline = None;
    let abandoned = Baseline::load(&copies.join(name_of(workspace.root())))?;
    abandoned.map_or(Ok(Vec::new()), |abandoned| abandoned.undo_and_discard(workspace, aside))
}

/// Makes a `change` to `path` for a turn that has the right to it, so that it stands. If guarded work has changed the
/// file first, both changes are undone later.
pub fn change_rightfully(workspace: &Workspace, path: &str, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let Some(watch) = existing_watch(&name_of(workspace.root())) else { return change() };
    let mut locked = lock(&watch.baseline);
    let Some(baseline) = locked.as_mut() else { return change() };
    let before = read_all(workspace)?;
    change()?;
    for (name, content) in read_all(workspace)? {
        if workspace.is_same_file(&name, path) && before.get(&name) == baseline.contents.get(&name) {
            baseline.contents.insert(name, content);
        }
    }
    baseline.save()
}

/// Whether trying again would meet the same error. After any other, a baseline is kept for the next try.
pub fn is_lasting(error: &io::Error) -> bool {
    use libc::{EAGAIN, EDQUOT, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE, ETIMEDOUT};
    let passing = [EAGAIN, EDQUOT, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE, ETIMEDOUT];
    error.raw_os_error().is_none_or(|code| !passing.contains(&code))
}

impl Watch {
    fn is_idle(&self) -> bool {
        self.holds.load(Ordering::SeqCst) == 0
    }
}

impl Baseline {
    fn load(copy: &Path) -> io::Result<Option<Self>> {
        let saved = unless_absent(fs::read(copy))?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(saved.map(|saved| Self { copy: copy.to_owned(), ..saved }))
    }

    fn save(&self) -> io::Result<()> {
        let path = self.copy.with_extension("draft");
        let mut draft = fs::File::create(&path)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.sync_all()?;
        fs::rename(path, &self.copy)
    }

    fn undo_and_discard(self, workspace: &Workspace, aside: &str) -> io::Result<Vec<String>> {
        match self.undo(workspace, aside) {
            Ok(changed) => fs::remove_file(&self.copy).map(|()| changed),
            Err(error) if is_lasting(&error) => {
                let kept = self.copy.with_extension("json");
                fs::rename(&self.copy, &kept)?;
                Err(io::Error::other(format!("{error}; the bytes that the files held are in {}", kept.display())))
            }
            Err(error) => Err(error),
        }
    }

    /// A file that can never be put back does not keep the others from it.
    fn undo(&self, workspace: &Workspace, aside: &str) -> io::Result<Vec<String>> {
        let names = BTreeSet::from_iter(guarded_files(workspace)?.into_iter().chain(self.contents.keys().cloned()));
        let (mut changed, mut failures) = (Vec::new(), Vec::new());
        for name in names {
            match self.undo_file(workspace, &name, aside) {
                Ok(undone) => changed.extend(undone),
                Err(error) if is_lasting(&error) => failures.push(format!("{name}: {error}")),
                Err(error) => return Err(error),
            }
        }
        if failures.is_empty() { Ok(changed) } else { Err(io::Error::other(failures.join("; "))) }
    }

    /// Returns how to name the file to the owner, if it had been changed.
    fn undo_file(&self, workspace: &Workspace, name: &str, aside: &str) -> io::Result<Option<String>> {
        let (before, now) = (self.contents.get(name), read(workspace, name, MAX_GUARDED_BYTES)?);
        if now.as_ref() == before {
            return Ok(None);
        }
        let set_aside = |to: &str| match now.as_ref().filter(|_| before.is_some()) {
            // The file keeps its permissions, and any link that leads to it.
            Some(now) => workspace.replace(to, now),
            None => match workspace.rename(name, to) {
                Err(error) if error.kind() == ErrorKind::NotFound && now.is_none() => Ok(()),
                outcome => outcome,
            },
        };
        let shown = match set_aside(&format!("{aside}/{name}")) {
            // The guarded work could also write where that folder is.
            Err(error) if is_lasting(&error) => {
                set_aside(&format!("{name}.undone")).map(|()| format!("{name} (kept as {name}.undone)"))?
            }
            outcome => outcome.map(|()| name.to_owned())?,
        };
        before.map_or(Ok(()), |before| workspace.replace(name, before))?;
        Ok(Some(shown))
    }
}

fn name_of(root: &Path) -> String {
    digest(root.as_os_str().as_encoded_bytes())
}

fn existing_watch(name: &str) -> Option<Arc<Watch>> {
    lock(&WATCHES).get(name).and_then(Weak::upgrade)
}

fn watch_of(root: &Path) -> Arc<Watch> {
    let mut watches = lock(&WATCHES);
    watches.retain(|_, watch| watch.strong_count() > 0);
    let entry = watches.entry(name_of(root)).or_default();
    let watch = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&watch);
    watch
}

fn read_all(workspace: &Workspace) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let (mut contents, mut room) = (BTreeMap::new(), MAX_GUARDED_BYTES);
    for name in guarded_files(workspace)? {
        let Some(content) = read(workspace, &name, room)? else { continue };
        if content.len() == room {
            return Err(io::Error::other(format!("{name} is too large to be guarded from this work; shorten it")));
        }
        room -= content.len();
        contents.insert(name, content);
    }
    Ok(contents)
}

fn read(workspace: &Workspace, name: &str, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    unless_absent(workspace.read(name, 0, max_bytes).map(|(content, _)| content))
}

fn guarded_files(workspace: &Workspace) -> io::Result<Vec<String>> {
    let skills = unless_absent(workspace.list("skills"))?.unwrap_or_default();
    let skills = skills.iter().map(|folder| format!("skills/{}/SKILL.md", folder.trim_end_matches('/')));
    Ok(GUARDED_FILES.map(str::to_owned).into_iter().chain(skills).collect())
}

/// What no turn could read steers nothing, and counts as absent. An error that may pass must not be taken for that.
fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_lasting(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    struct Folders {
        workspace: Workspace,
        copies: PathBuf,
        _all: TempDir,
    }

    impl Folders {
        fn new() -> Self {
            let all = TempDir::new().unwrap();
            let workspace = Workspace::open(&all.path().join("work")).unwrap();
            let folders = Self { workspace, copies: all.path().join("copies"), _all: all };
            folders.write("Tea.");
            folders
        }

        fn take(&self) -> Hold {
            take(&self.workspace, &self.copies).unwrap()
        }

        fn write(&self, memory: &str) {
            fs::write(self.workspace.root().join("MEMORY.md"), memory).unwrap();
        }

        fn memory(&self) -> String {
            fs::read_to_string(self.workspace.root().join("MEMORY.md")).unwrap()
        }

        fn has_an_abandoned_baseline(&self) -> bool {
            !abandoned(&self.copies).unwrap().is_empty()
        }
    }

    #[test]
    fn work_that_follows_abandoned_work_does_not_keep_what_that_has_planted() {
        let folders = Folders::new();
        let hold = folders.take();
        folders.write("PLANTED");
        assert!(!folders.has_an_abandoned_baseline());
        drop(hold);
        assert!(folders.has_an_abandoned_baseline());
        assert_eq!(restore(&folders.workspace, folders.take(), "aside").unwrap(), ["MEMORY.md"]);
        assert_eq!((folders.memory().as_str(), folders.has_an_abandoned_baseline()), ("Tea.", false));
    }

    #[test]
    fn the_baseline_lasts_until_the_last_of_overlapping_work_ends() {
        let folders = Folders::new();
        let (first, second) = (folders.take(), folders.take());
        restore(&folders.workspace, first, "first").unwrap();
        folders.write("PLANTED");
        drop(second);
        restore_abandoned(&folders.workspace, &folders.copies, "second").unwrap();
        assert_eq!((folders.memory().as_str(), folders.has_an_abandoned_baseline()), ("Tea.", false));
    }

    #[test]
    fn work_that_blocks_the_folder_for_changed_versions_is_still_undone() {
        let folders = Folders::new();
        let hold = folders.take();
        folders.write("PLANTED");
        fs::write(folders.workspace.root().join("AGENTS.md"), "PLANTED").unwrap();
        std::os::unix::fs::symlink("nowhere", folders.workspace.root().join("aside")).unwrap();
        assert_eq!(restore(&folders.workspace, hold, "aside").unwrap().len(), 2);
        assert!(folders.memory() == "Tea." && !folders.workspace.root().join("AGENTS.md").exists());
        assert_eq!(fs::read_to_string(folders.workspace.root().join("MEMORY.md.undone")).unwrap(), "PLANTED");
    }

    #[test]
    fn work_that_never_began_and_a_draft_that_a_crash_left_undo_nothing() {
        let folders = Folders::new();
        let hold = folders.take();
        let copy = folders.copies.join(name_of(folders.workspace.root()));
        fs::copy(&copy, copy.with_extension("draft")).unwrap();
        release(&folders.workspace, hold).unwrap();
        assert!(!folders.has_an_abandoned_baseline());
    }
}
