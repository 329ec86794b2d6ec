//! Undoes what a command or an outside agent has changed in the files that steer later turns, where its turn may not
//! change them.
//!
//! Landlock cannot close one file in a folder that is open for writing, and an outside agent has no sandbox. So the
//! files are read before and compared afterwards. The changed version is kept, since the owner may have made it.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use super::{Workspace, workspace::OWN_FOLDER};
use crate::{
    blocking,
    domain::{
        effect::Effect,
        notice::{Audience, Notice},
    },
    store::Journal,
};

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

/// The content of each guarded file that exists.
type Contents = BTreeMap<String, Vec<u8>>;

/// The rightful contents of each workspace that is being guarded. Work that overlaps shares them, so that the later
/// does not take what the earlier has planted for the owner's.
static GUARDED: Mutex<BTreeMap<PathBuf, Weak<Mutex<Contents>>>> = Mutex::new(BTreeMap::new());

/// Does `work`, and then undoes its changes and tells the owner of them. The text says what was undone.
pub async fn guard_steering<T>(
    journal: &Journal,
    root: &Path,
    work: impl Future<Output = T>,
) -> Result<(T, Option<String>), String> {
    let guard = SteeringGuard::begin(root).await?;
    let done = work.await;
    Ok((done, guard.end(journal).await))
}

pub struct SteeringGuard {
    workspace: Workspace,
    rightful: Arc<Mutex<Contents>>,
}

impl SteeringGuard {
    pub async fn begin(root: &Path) -> Result<Self, String> {
        let own_root = root.to_owned();
        let begin = move || {
            let workspace = Workspace::open(&own_root)?;
            let contents = read_all(&workspace)?;
            let mut guarded = lock(&GUARDED);
            guarded.retain(|_, rightful| rightful.strong_count() > 0);
            let rightful = guarded.get(&own_root).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(contents.into()));
            guarded.insert(own_root, Arc::downgrade(&rightful));
            Ok(Self { workspace, rightful })
        };
        blocking::run(root, begin).await.map_err(|error| error.to_string())?
    }

    /// Undoes the changes and tells the owner. The text says what was undone.
    pub async fn end(self, journal: &Journal) -> Option<String> {
        let Self { workspace, rightful } = self;
        let (run, root) = (&journal.run, workspace.root().display());
        let held = format!("{OWN_FOLDER}/undone/{}-{}", run.id, run.steps.len());
        let kept_in = format!("{root}/{held}");
        let undone =
            workspace.run(move |workspace| undo(workspace, &rightful, &held).map_err(|error| error.to_string()));
        let (remark, advice) = match undone.await.flatten() {
            Ok(names) if names.is_empty() => return None,
            Ok(names) => (
                format!("Tend has undone a change to {}, since this work may not steer later turns", names.join(", ")),
                format!("If you want that change, take it from {kept_in}."),
            ),
            Err(error) => (
                format!("Tend cannot tell that the files which steer later turns are unchanged: {error}"),
                format!("Look at AGENTS.md, MEMORY.md and the skills in {root}."),
            ),
        };
        let text = format!("In {}: {remark}. {advice}", run.id);
        tracing::warn!("{text}");
        let notice = Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(Audience::Owner, text) };
        if let Err(error) = journal.note(vec![Effect::Notify(notice)]).await {
            tracing::warn!("cannot tell the owner of that: {error}");
        }
        Some(remark)
    }
}

/// Lets a change stand that a turn with the right to it has made to `path` meanwhile.
pub fn accept_change(workspace: &Workspace, path: &str) {
    let Some(rightful) = lock(&GUARDED).get(workspace.root()).and_then(Weak::upgrade) else { return };
    for name in guarded_files(workspace).into_iter().filter(|name| workspace.is_same_file(name, path)) {
        if let Ok((content, _)) = workspace.read(&name, 0, MAX_GUARDED_BYTES) {
            lock(&rightful).insert(name, content);
        }
    }
}

/// Returns the names of the files that had been changed.
fn undo(workspace: &Workspace, rightful: &Mutex<Contents>, held: &str) -> io::Result<Vec<String>> {
    let mut names = guarded_files(workspace);
    names.extend(lock(rightful).keys().cloned());
    names.sort();
    names.dedup();
    let mut changed = Vec::new();
    for name in names {
        let before = lock(rightful).get(&name).cloned();
        let now = workspace.read(&name, 0, MAX_GUARDED_BYTES).ok().map(|(content, _)| content);
        if now == before {
            continue;
        }
        let aside = format!("{held}/{name}");
        match now.filter(|_| before.is_some()) {
            // The file keeps its permissions, and any link that leads to it.
            Some(now) => workspace.replace(&aside, &now)?,
            None => match workspace.rename(&name, &aside) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            },
        }
        before.map_or(Ok(()), |before| workspace.replace(&name, &before))?;
        changed.push(name);
    }
    Ok(changed)
}

fn read_all(workspace: &Workspace) -> Result<Contents, String> {
    let (mut contents, mut room) = (Contents::new(), MAX_GUARDED_BYTES);
    for name in guarded_files(workspace) {
        // What cannot be read steers nothing.
        let Ok((content, length)) = workspace.read(&name, 0, room) else { continue };
        if length > content.len() as u64 {
            return Err(format!("{name} is too large to be guarded from this work; shorten it"));
        }
        room -= content.len();
        contents.insert(name, content);
    }
    Ok(contents)
}

fn guarded_files(workspace: &Workspace) -> Vec<String> {
    let skills = workspace.list("skills").unwrap_or_default();
    let skills = skills.iter().map(|folder| format!("skills/{}/SKILL.md", folder.trim_end_matches('/')));
    GUARDED_FILES.map(str::to_owned).into_iter().chain(skills).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
