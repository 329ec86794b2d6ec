//! What the files that steer later turns held before guarded work began, and putting that back.
//!
//! A copy is kept in the state folder for as long as the work goes on, so that a crash leaves nothing planted. Every
//! function here waits on the disk.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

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

/// The baseline of each workspace that is being guarded. Work that overlaps shares it, so that the later does not take
/// what the earlier has planted for the owner's.
static IN_USE: Mutex<BTreeMap<PathBuf, Weak<Mutex<Baseline>>>> = Mutex::new(BTreeMap::new());

pub type Shared = Arc<Mutex<Baseline>>;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub root: PathBuf,
    /// Where its copy is kept.
    copy: PathBuf,
    /// The content of each guarded file that exists.
    contents: BTreeMap<String, Vec<u8>>,
}

/// Reads the workspace, unless other work is guarding it already. `copies` is a folder that no agent reaches.
pub fn take(workspace: &Workspace, copies: &Path) -> io::Result<Shared> {
    let root = workspace.root().to_owned();
    let copy = copies.join(digest(root.as_os_str().as_encoded_bytes()));
    let baseline = Baseline { root: root.clone(), copy, contents: read_all(workspace)? };
    let shared = {
        let mut in_use = lock(&IN_USE);
        in_use.retain(|_, baseline| baseline.strong_count() > 0);
        let shared = in_use.get(&root).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(baseline.into()));
        in_use.insert(root, Arc::downgrade(&shared));
        shared
    };
    fs::create_dir_all(copies)?;
    lock(&shared).save()?;
    Ok(shared)
}

/// The baselines in `copies` whose work has not come to its end.
pub fn abandoned(copies: &Path) -> Vec<Baseline> {
    let files = fs::read_dir(copies).into_iter().flatten().flatten();
    let baselines = files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok());
    baselines.filter(|baseline: &Baseline| in_use(&baseline.root).is_none()).collect()
}

/// Puts back what was changed, and returns those files' names. Their changed versions are moved to the folder `aside`.
pub fn restore(workspace: &Workspace, shared: Shared, aside: &str) -> io::Result<Vec<String>> {
    let baseline = lock(&shared);
    let changed = baseline.undo(workspace, aside)?;
    if Arc::strong_count(&shared) == 1 {
        fs::remove_file(&baseline.copy)?;
    }
    Ok(changed)
}

/// Makes a `change` to `path` for a turn that has the right to it, so that it stands. If guarded work has changed the
/// file first, both changes are undone later.
pub fn change_rightfully(workspace: &Workspace, path: &str, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let Some(shared) = in_use(workspace.root()) else { return change() };
    let mut baseline = lock(&shared);
    let before = read_all(workspace)?;
    change()?;
    for (name, content) in read_all(workspace)? {
        if workspace.is_same_file(&name, path) && before.get(&name) == baseline.contents.get(&name) {
            baseline.contents.insert(name, content);
        }
    }
    baseline.save()
}

impl Baseline {
    fn save(&self) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(self.copy.parent().unwrap_or(&self.copy))?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&self.copy).map(drop)?)
    }

    fn undo(&self, workspace: &Workspace, aside: &str) -> io::Result<Vec<String>> {
        let mut names = guarded_files(workspace)?;
        names.extend(self.contents.keys().cloned());
        names.sort();
        names.dedup();
        let mut changed = Vec::new();
        for name in names {
            let (before, now) = (self.contents.get(&name), read(workspace, &name, MAX_GUARDED_BYTES)?);
            if now.as_ref() == before {
                continue;
            }
            let aside = format!("{aside}/{name}");
            match now.filter(|_| before.is_some()) {
                // The file keeps its permissions, and any link that leads to it.
                Some(now) => workspace.replace(&aside, &now)?,
                None => match workspace.rename(&name, &aside) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                },
            }
            before.map_or(Ok(()), |before| workspace.replace(&name, before))?;
            changed.push(name);
        }
        Ok(changed)
    }
}

fn in_use(root: &Path) -> Option<Shared> {
    lock(&IN_USE).get(root).and_then(Weak::upgrade)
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
    const LASTING: [i32; 5] = [libc::ENOENT, libc::ENOTDIR, libc::EACCES, libc::ELOOP, libc::ENAMETOOLONG];
    match outcome {
        Err(error) if error.raw_os_error().is_none_or(|code| LASTING.contains(&code)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
