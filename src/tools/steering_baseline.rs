//! Records the contents of the steering files before guarded work begins, and restores them afterwards. The steering
//! files are those that influence later turns, such as `AGENTS.md`.
//!
//! A copy of this baseline stays in the state folder while the work runs, so that planted text is also undone after a
//! crash. The functions here block on the disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, ErrorKind, Write},
    mem,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde::{Deserialize, Serialize};

use super::{SkillTree, Workspace};
use crate::domain::{agent::prompt_files::PROMPT_FILES, base::text::digest};

/// The files that outside agents load automatically as instructions or settings. They are guarded along with the files
/// of Tend's own prompt, each skill's `SKILL.md`, and the links to skills.
const OUTSIDE_AGENT_FILES: [&str; 9] = [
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
/// Limits the total size of the guarded files, because they are held in memory while the work runs.
const MAX_GUARDED_BYTES: usize = 64 * 1024 * 1024;

/// The workspaces that are being guarded, keyed by the file name of their baseline.
static SHARED_BASELINES: Mutex<BTreeMap<String, Weak<SharedBaseline>>> = Mutex::new(BTreeMap::new());

/// The baseline that all overlapping work in one workspace shares. Otherwise later work would mistake text that earlier
/// work has planted for the owner's.
#[derive(Default)]
struct SharedBaseline {
    /// The number of holds on the baseline. It increases only while `baseline` is locked.
    holds: AtomicUsize,
    baseline: Mutex<Option<Baseline>>,
}

#[derive(Serialize, Deserialize)]
struct Baseline {
    root: PathBuf,
    /// The path of the baseline's copy on disk.
    #[serde(skip)]
    copy: PathBuf,
    /// The content of each guarded file that exists.
    contents: BTreeMap<String, Vec<u8>>,
    /// The target of each link among the skills.
    links: BTreeMap<String, PathBuf>,
    /// The changed version of each file that was restored early, to make way for a permitted change.
    undone_early: BTreeMap<String, Vec<u8>>,
}

/// One piece of work's claim on a baseline. If it is dropped before `restore`, the baseline counts as abandoned.
pub struct Hold(Arc<SharedBaseline>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Takes a hold on the workspace's baseline. The files are read afresh unless other work is guarding the workspace or
/// has abandoned a baseline. `copies` is a folder that no agent can access.
pub fn take(workspace: &Workspace, copies: &Path) -> io::Result<Hold> {
    let (root, watch) = (workspace.root(), shared_baseline_for(workspace.root()));
    let mut baseline = lock(&watch.baseline);
    if watch.is_idle() {
        let copy = copies.join(baseline_file_name(root));
        let taken = match Baseline::load(&copy)? {
            Some(abandoned) => abandoned,
            None => Baseline {
                root: root.to_owned(),
                copy,
                contents: read_all(workspace)?,
                links: skills(workspace)?.links,
                undone_early: BTreeMap::new(),
            },
        };
        fs::create_dir_all(copies)?;
        taken.save()?;
        *baseline = Some(taken);
    }
    watch.holds.fetch_add(1, Ordering::SeqCst);
    Ok(Hold(watch.clone()))
}

/// Takes a hold for work that a restart has carried over, on the baseline that it held before. This reads only from
/// `copies`, so a workspace that hangs cannot delay the boot.
pub fn take_again(root: &Path, copies: &Path) -> io::Result<Hold> {
    let watch = shared_baseline_for(root);
    let mut baseline = lock(&watch.baseline);
    if watch.is_idle() {
        *baseline = Baseline::load(&copies.join(baseline_file_name(root)))?;
    }
    watch.holds.fetch_add(1, Ordering::SeqCst);
    Ok(Hold(watch.clone()))
}

/// Restores the files that were changed, and returns their names. The changed versions are kept in `backup_folder`.
pub fn restore(workspace: &Workspace, hold: Hold, backup_folder: &str) -> io::Result<Vec<String>> {
    let watch = hold.0.clone();
    let mut baseline = lock(&watch.baseline);
    drop(hold);
    match baseline.take_if(|_| watch.is_idle()) {
        Some(last) => last.undo_and_discard(workspace, backup_folder),
        None => baseline.as_mut().map_or(Ok(Vec::new()), |shared| {
            let changed = shared.undo(workspace, backup_folder)?;
            if !mem::take(&mut shared.undone_early).is_empty() {
                shared.save()?;
            }
            Ok(changed)
        }),
    }
}

/// Releases a hold whose work never began. Otherwise its baseline would later undo an edit by the owner.
pub fn release(workspace: &Workspace, hold: Hold) -> io::Result<()> {
    let watch = hold.0.clone();
    let mut baseline = lock(&watch.baseline);
    drop(hold);
    match baseline.take_if(|_| watch.is_idle()) {
        Some(last) if last.is_unchanged(workspace)? => fs::remove_file(&last.copy),
        _ => Ok(()),
    }
}

/// Returns the roots of the workspaces that have a baseline in `copies` which no work holds.
pub fn abandoned(copies: &Path) -> io::Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for file in none_if_unreadable(fs::read_dir(copies))?.into_iter().flatten() {
        let path = file?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.extension().is_none() && existing_shared_baseline(&name).is_none_or(|watch| watch.is_idle()) {
            roots.extend(Baseline::load(&path)?.map(|baseline| baseline.root));
        }
    }
    Ok(roots)
}

/// Works like `restore` for the workspace's abandoned baseline, if it still has one.
pub fn restore_abandoned(workspace: &Workspace, copies: &Path, backup_folder: &str) -> io::Result<Vec<String>> {
    let watch = shared_baseline_for(workspace.root());
    let mut baseline = lock(&watch.baseline);
    if !watch.is_idle() {
        return Ok(Vec::new());
    }
    *baseline = None;
    let abandoned = Baseline::load(&copies.join(baseline_file_name(workspace.root())))?;
    abandoned.map_or(Ok(Vec::new()), |abandoned| abandoned.undo_and_discard(workspace, backup_folder))
}

/// Restores `path` now if guarded work has changed it, so that a permitted change does not build on that and have to be
/// undone with it. The changed version is reported and kept when the work ends.
pub fn undo_before_change(workspace: &Workspace, path: &str) -> io::Result<()> {
    let Some(watch) = existing_shared_baseline(&baseline_file_name(workspace.root())) else { return Ok(()) };
    let mut locked = lock(&watch.baseline);
    let Some(baseline) = locked.as_mut() else { return Ok(()) };
    for name in baseline.names(workspace)?.into_iter().filter(|name| workspace.is_same_file(name, path)) {
        let (before, now) = (baseline.contents.get(&name).cloned(), read(workspace, &name, MAX_GUARDED_BYTES)?);
        if now != before {
            // A file that did not exist is emptied, which is as good as removing it before it is written.
            let restored = before.unwrap_or_default();
            baseline.undone_early.insert(name.clone(), now.unwrap_or_default());
            baseline.contents.insert(name.clone(), restored.clone());
            baseline.save()?;
            workspace.replace(&name, &restored)?;
        }
    }
    Ok(())
}

/// Applies a permitted `change` to `path`, and updates the baseline so that the change is not undone. If guarded work
/// has changed the file in the instant since `undo_before_change`, both changes are undone later.
pub fn apply_permitted_change(
    workspace: &Workspace,
    path: &str,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let Some(watch) = existing_shared_baseline(&baseline_file_name(workspace.root())) else { return change() };
    let mut locked = lock(&watch.baseline);
    let Some(baseline) = locked.as_mut() else { return change() };
    let before = read_all(workspace)?;
    change()?;
    let after = read_all(workspace)?;
    for name in before.keys().chain(after.keys()) {
        if workspace.is_same_file(name, path) && before.get(name) == baseline.contents.get(name) {
            match after.get(name) {
                Some(content) => baseline.contents.insert(name.clone(), content.clone()),
                None => baseline.contents.remove(name),
            };
        }
    }
    baseline.save()
}

/// Returns whether a retry would fail in the same way. After a transient error, the baseline is kept for a retry.
pub fn is_permanent(error: &io::Error) -> bool {
    use libc::{EAGAIN, EDQUOT, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE, ETIMEDOUT};
    let transient = [EAGAIN, EDQUOT, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE, ETIMEDOUT];
    error.raw_os_error().is_none_or(|code| !transient.contains(&code))
}

impl SharedBaseline {
    fn is_idle(&self) -> bool {
        self.holds.load(Ordering::SeqCst) == 0
    }
}

impl Baseline {
    fn load(copy: &Path) -> io::Result<Option<Self>> {
        let saved = none_if_unreadable(fs::read(copy))?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(saved.map(|saved| Self { copy: copy.to_owned(), ..saved }))
    }

    fn save(&self) -> io::Result<()> {
        let path = self.copy.with_extension("draft");
        let mut draft = fs::File::create(&path)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.sync_all()?;
        fs::rename(path, &self.copy)
    }

    /// Restores the files and deletes the baseline's copy. After a permanent error, the copy is kept for the owner.
    fn undo_and_discard(self, workspace: &Workspace, backup_folder: &str) -> io::Result<Vec<String>> {
        match self.undo(workspace, backup_folder) {
            Ok(changed) => fs::remove_file(&self.copy).map(|()| changed),
            Err(error) if is_permanent(&error) => {
                let kept = self.copy.with_extension("json");
                fs::rename(&self.copy, &kept)?;
                Err(io::Error::other(format!("{error}; the bytes that the files held are in {}", kept.display())))
            }
            Err(error) => Err(error),
        }
    }

    /// Restores every changed file. A permanent error on one file does not stop the others from being restored.
    fn undo(&self, workspace: &Workspace, backup_folder: &str) -> io::Result<Vec<String>> {
        let (mut changed, mut failures) = (BTreeSet::new(), Vec::new());
        let mut record = |name: &str, outcome: io::Result<Option<String>>| {
            match outcome {
                Ok(undone) => changed.extend(undone),
                Err(error) if is_permanent(&error) => failures.push(format!("{name}: {error}")),
                Err(error) => return Err(error),
            }
            Ok(())
        };
        // Links go first, because they decide which files are skills. One that is undone may uncover others.
        let mut tried = BTreeSet::new();
        while let links @ [_, ..] = &Vec::from_iter(self.changed_links(workspace)?.difference(&tried).cloned())[..] {
            links.iter().try_for_each(|link| record(link, self.undo_link(workspace, link, backup_folder)))?;
            tried.extend(links.iter().cloned());
        }
        for name in self.names(workspace)? {
            record(&name, self.undo_file(workspace, &name, backup_folder))?;
        }
        for (name, content) in &self.undone_early {
            let kept = workspace.replace(&format!("{backup_folder}/{name}.earlier"), content);
            record(name, kept.map(|()| Some(name.clone())))?;
        }
        if failures.is_empty() { Ok(Vec::from_iter(changed)) } else { Err(io::Error::other(failures.join("; "))) }
    }

    /// Returns the files that are guarded now, and those that were when the baseline was taken.
    fn names(&self, workspace: &Workspace) -> io::Result<BTreeSet<String>> {
        Ok(guarded_files(workspace)?.into_iter().chain(self.contents.keys().cloned()).collect())
    }

    fn is_unchanged(&self, workspace: &Workspace) -> io::Result<bool> {
        Ok(self.undone_early.is_empty()
            && self.contents == read_all(workspace)?
            && self.changed_links(workspace)?.is_empty())
    }

    fn changed_links(&self, workspace: &Workspace) -> io::Result<BTreeSet<String>> {
        let is_changed = |link: &String| fs::read_link(self.root.join(link)).ok().as_ref() != self.links.get(link);
        Ok(skills(workspace)?.links.into_keys().chain(self.links.keys().cloned()).filter(is_changed).collect())
    }

    /// Sets aside whatever is at the path `link`, and restores the link if the baseline has one there.
    fn undo_link(&self, workspace: &Workspace, link: &str, backup_folder: &str) -> io::Result<Option<String>> {
        let set_aside = |to: String| match workspace.rename(link, &to) {
            Err(_) if !self.root.join(link).is_symlink() && !self.root.join(link).exists() => Ok(()),
            outcome => outcome,
        };
        // The names have no folders, so that one link is never moved to a path that goes through another.
        let name = format!("{}.link", link.replace('/', "-"));
        set_aside(format!("{backup_folder}/{name}")).or_else(|_| set_aside(format!("{name}.undone")))?;
        self.links.get(link).map_or(Ok(()), |target| workspace.create_link(link, target))?;
        Ok(Some(link.to_owned()))
    }

    /// Restores one file. If it had been changed, returns the name by which to report it to the owner.
    fn undo_file(&self, workspace: &Workspace, name: &str, backup_folder: &str) -> io::Result<Option<String>> {
        let (before, now) = (self.contents.get(name), read(workspace, name, MAX_GUARDED_BYTES)?);
        if now.as_ref() == before {
            return Ok(None);
        }
        let set_aside = |to: &str| match now.as_ref().filter(|_| before.is_some()) {
            // Copying instead of moving lets the file keep its permissions and any link that leads to it.
            Some(now) => workspace.replace(to, now),
            None => match workspace.rename(name, to) {
                Err(error) if error.kind() == ErrorKind::NotFound && now.is_none() => Ok(()),
                outcome => outcome,
            },
        };
        let shown = match set_aside(&format!("{backup_folder}/{name}")) {
            // The guarded work can write to the backup folder's path too, and may have made it unusable.
            Err(error) if is_permanent(&error) => {
                set_aside(&format!("{name}.undone")).map(|()| format!("{name} (kept as {name}.undone)"))?
            }
            outcome => outcome.map(|()| name.to_owned())?,
        };
        before.map_or(Ok(()), |before| workspace.replace(name, before))?;
        Ok(Some(shown))
    }
}

fn baseline_file_name(root: &Path) -> String {
    digest(root.as_os_str().as_encoded_bytes())
}

fn existing_shared_baseline(name: &str) -> Option<Arc<SharedBaseline>> {
    lock(&SHARED_BASELINES).get(name).and_then(Weak::upgrade)
}

fn shared_baseline_for(root: &Path) -> Arc<SharedBaseline> {
    let mut watches = lock(&SHARED_BASELINES);
    watches.retain(|_, watch| watch.strong_count() > 0);
    let entry = watches.entry(baseline_file_name(root)).or_default();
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
    none_if_unreadable(workspace.read(name, 0, max_bytes).map(|(content, _)| content))
}

fn guarded_files(workspace: &Workspace) -> io::Result<Vec<String>> {
    let named = PROMPT_FILES.into_iter().chain(OUTSIDE_AGENT_FILES).map(str::to_owned);
    // A mark would keep its file out of the prompt.
    let marks = PROMPT_FILES.map(|name| workspace.marker_path(name));
    Ok(named.chain(marks).chain(skills(workspace)?.files_inside()).collect())
}

fn skills(workspace: &Workspace) -> io::Result<SkillTree> {
    Ok(none_if_unreadable(SkillTree::search_inside(workspace.root()))?.unwrap_or_default())
}

/// Maps a permanent error to `None`, because a file that no turn can read steers nothing. A transient error is
/// returned, since it must not be mistaken for a missing file.
fn none_if_unreadable<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_permanent(&error) => Ok(None),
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

        fn has_abandoned_baseline(&self) -> bool {
            !abandoned(&self.copies).unwrap().is_empty()
        }
    }

    #[test]
    fn work_that_follows_abandoned_work_does_not_keep_what_that_has_planted() {
        let folders = Folders::new();
        let hold = folders.take();
        folders.write("PLANTED");
        assert!(!folders.has_abandoned_baseline());
        drop(hold);
        assert!(folders.has_abandoned_baseline());
        assert_eq!(restore(&folders.workspace, folders.take(), "aside").unwrap(), ["MEMORY.md"]);
        assert_eq!((folders.memory().as_str(), folders.has_abandoned_baseline()), ("Tea.", false));
    }

    #[test]
    fn the_baseline_lasts_until_the_last_of_overlapping_work_ends() {
        let folders = Folders::new();
        let (first, second) = (folders.take(), folders.take());
        restore(&folders.workspace, first, "first").unwrap();
        folders.write("PLANTED");
        drop(second);
        restore_abandoned(&folders.workspace, &folders.copies, "second").unwrap();
        assert_eq!((folders.memory().as_str(), folders.has_abandoned_baseline()), ("Tea.", false));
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
        let copy = folders.copies.join(baseline_file_name(folders.workspace.root()));
        fs::copy(&copy, copy.with_extension("draft")).unwrap();
        release(&folders.workspace, hold).unwrap();
        assert!(!folders.has_abandoned_baseline());
    }
}
