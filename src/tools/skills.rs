//! Finds a workspace's skills, and opens those that are linked into it from elsewhere. All of this blocks on the disk.
//!
//! Tend cannot tell the owner's link from one that a command has made. A link therefore opens nothing but a folder
//! that holds a `SKILL.md`. A sandboxed command can make such a file only where it can read already.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use cap_std::{ambient_authority, fs::Dir};

use super::steering_baseline::is_permanent;
use crate::{
    config::{Config, real_path},
    domain::agent::skill::{self, MAX_DEPTH, SKILL_FILE, SKILL_FOLDERS},
};

/// Limits the search, because a link may lead to a huge tree. It also limits the entries that are read of one folder.
const MAX_FOLDERS: usize = 2000;

/// What the search of a workspace's folders of skills has found.
#[derive(Default)]
pub struct SkillTree {
    /// The canonical path of the workspace.
    root: PathBuf,
    /// The folder of each skill, as a path from the workspace, in order of precedence.
    pub skills: Vec<String>,
    /// The links that the search met inside the workspace, each with its target as it is written.
    pub links: BTreeMap<String, PathBuf>,
    /// The paths at which the owner may expect a skill and there is none, each with the reason.
    pub problems: Vec<(String, String)>,
    seen: HashSet<PathBuf>,
    /// The folders still to search, with their depth. Those in the workspace go first, so a link cannot crowd them out.
    inside: VecDeque<(String, usize)>,
    outside: VecDeque<(String, usize)>,
}

impl SkillTree {
    /// Searches the workspace at `root`, and the places that its links lead to. Only a transient error is returned.
    pub fn search(root: &Path) -> io::Result<Self> {
        let mut tree = Self::search_inside(root)?;
        tree.search_queued(|tree| tree.inside.pop_front().or_else(|| tree.outside.pop_front()))?;
        Ok(tree)
    }

    /// Works like `search`, but stays in the workspace.
    pub fn search_inside(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let mut tree = Self { seen: [root.clone()].into(), root, ..Self::default() };
        for folder in SKILL_FOLDERS {
            folder.rsplit_once('/').inspect(|(parent, _)| tree.record_link(parent));
            tree.enqueue(folder.to_owned(), 0)?;
        }
        tree.search_queued(|tree| tree.inside.pop_front())?;
        Ok(tree)
    }

    /// Returns the `SKILL.md` files that are really in the workspace, by their paths without links.
    pub fn files_inside(&self) -> impl Iterator<Item = String> {
        self.skills.iter().filter_map(|folder| self.resolve_inside(&format!("{folder}/{SKILL_FILE}")))
    }

    /// Returns whether one of the links leads to `path` or to a folder above it. `path` itself has no links.
    pub fn is_linked(&self, path: &Path) -> bool {
        let mut targets = self.links.keys().filter_map(|link| self.resolve_inside(link));
        targets.any(|target| !target.is_empty() && path.starts_with(target))
    }

    fn resolve_inside(&self, path: &str) -> Option<String> {
        Some(real_path(&self.root.join(path)).strip_prefix(&self.root).ok()?.to_str()?.to_owned())
    }

    fn search_queued(&mut self, next: impl Fn(&mut Self) -> Option<(String, usize)>) -> io::Result<()> {
        while let Some((folder, depth)) = next(self) {
            let outcome = self.search_folder(&folder, depth);
            self.record_failure(folder, outcome)?;
        }
        // The sort is stable, so of two skills in one of those folders, the one that is less deep stays first.
        self.skills.sort_by_key(|skill| SKILL_FOLDERS.iter().position(|folder| skill.starts_with(folder)));
        Ok(())
    }

    fn search_folder(&mut self, folder: &str, depth: usize) -> io::Result<()> {
        let (mut subfolders, mut file) = (Vec::new(), None);
        for entry in fs::read_dir(self.root.join(folder))?.take(MAX_FOLDERS) {
            let entry = entry?;
            let (name, kind) = (entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
            if name.eq_ignore_ascii_case(SKILL_FILE) {
                file = file.filter(|file| file == SKILL_FILE).or(Some(name));
            } else if (kind.is_dir() || kind.is_symlink()) && !skill::is_skipped(&name) {
                subfolders.push(format!("{folder}/{name}"));
            }
        }
        let mut problem = |reason: String| self.problems.push((folder.to_owned(), reason));
        match file {
            Some(name) if name == SKILL_FILE => {
                self.record_link(&format!("{folder}/{SKILL_FILE}"));
                self.skills.push(folder.to_owned());
                // The rest of a skill's folder belongs to that skill.
                if depth > 0 {
                    return Ok(());
                }
            }
            Some(name) => problem(format!("its {name} must be named {SKILL_FILE}")),
            None if depth == MAX_DEPTH && !subfolders.is_empty() => {
                problem(format!("skills may be at most {MAX_DEPTH} folders deep"));
            }
            None if depth == 1 && subfolders.is_empty() => problem(format!("it has no {SKILL_FILE}")),
            None => {}
        }
        subfolders.sort();
        subfolders
            .into_iter()
            .filter(|_| depth < MAX_DEPTH)
            .try_for_each(|subfolder| self.enqueue(subfolder, depth + 1))
    }

    fn enqueue(&mut self, path: String, depth: usize) -> io::Result<()> {
        self.record_link(&path);
        match self.root.join(&path).canonicalize() {
            Ok(real) if !real.is_dir() || self.seen.contains(&real) => {}
            Ok(_) if self.seen.len() > MAX_FOLDERS => {
                let reason = format!("the search for skills stops after {MAX_FOLDERS} folders");
                if self.problems.iter().all(|(_, earlier)| *earlier != reason) {
                    self.problems.push((path, reason));
                }
            }
            Ok(real) => {
                let queue = if real.starts_with(&self.root) { &mut self.inside } else { &mut self.outside };
                queue.push_back((path, depth));
                self.seen.insert(real);
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                let target = fs::read_link(self.root.join(&path)).ok();
                let reason = target.map(|target| format!("it is a link to {}, which is missing", target.display()));
                self.problems.extend(reason.map(|reason| (path, reason)));
            }
            Err(error) => self.record_failure(path, Err(error))?,
        }
        Ok(())
    }

    fn record_link(&mut self, path: &str) {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        if let Ok(target) = fs::read_link(self.root.join(path))
            && let Some(folder) = self.resolve_inside(folder)
        {
            self.links.insert(Path::new(&folder).join(name).to_string_lossy().into_owned(), target);
        }
    }

    fn record_failure(&mut self, path: String, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Err(error) if is_permanent(&error) => self.problems.push((path, error.to_string())),
            outcome => outcome?,
        }
        Ok(())
    }
}

type FindPaths = Box<dyn FnOnce() -> Vec<PathBuf> + Send>;

/// Opens linked skills. It has the paths that a skill's folder must not contain, which are found on first use.
#[derive(Clone)]
pub struct LinkedSkills(Arc<LazyLock<Vec<PathBuf>, FindPaths>>);

impl LinkedSkills {
    pub fn new(config: &Config) -> Self {
        let protected = config.protected_paths_finder(&[]);
        let workspaces = config.agents.values().map(|agent| agent.workspace.clone());
        let folders = Vec::from_iter(workspaces.chain(config.catalog.folders.home.clone()));
        let find = move || folders.iter().map(|folder| real_path(folder)).chain(protected().private).collect();
        Self(Arc::new(LazyLock::new(Box::new(find))))
    }

    /// Returns the skill's folder in which `path` lies, and the path within that. `path` starts at the workspace `root`
    /// and has no `..`. Returns `None` if it lies in no skill.
    pub fn locate(&self, root: &Path, path: &Path) -> Option<io::Result<(Dir, PathBuf)>> {
        let mut folders = path.ancestors().take_while(|folder| skill::folder_of_skills(folder).is_some());
        let folder = folders.find(|folder| root.join(folder).join(SKILL_FILE).is_file())?;
        let rest = path.strip_prefix(folder).ok()?;
        if rest.iter().any(|name| name.as_encoded_bytes().starts_with(b".")) {
            return Some(Err(io::Error::other("the hidden files of a linked skill cannot be read")));
        }
        // The link may be the SKILL.md itself, as it is in a tree that GNU Stow has made.
        let real = match rest == Path::new(SKILL_FILE) {
            true => real_path(&root.join(path)).parent()?.to_owned(),
            false => real_path(&root.join(folder)),
        };
        Some(self.open(&real).map(|folder| (folder, Path::new(".").join(rest))))
    }

    /// Returns the canonical folders of the skills that the workspace at `root` reaches through a link.
    pub fn folders(&self, root: &Path) -> Vec<PathBuf> {
        let tree = SkillTree::search(root).unwrap_or_default();
        let linked_folder = |folder: &String| {
            let file = tree.root.join(folder).join(SKILL_FILE);
            Some(real_path(&file)).filter(|real| *real != file)?.parent().map(Path::to_owned)
        };
        tree.skills.iter().filter_map(linked_folder).filter(|folder| self.open(folder).is_ok()).collect()
    }

    fn open(&self, real: &Path) -> io::Result<Dir> {
        let refusal = |reason: String| io::Error::other(format!("its link leads to {}, {reason}", real.display()));
        if let Some(closed) = self.0.iter().find(|closed| closed.starts_with(real)) {
            return Err(refusal(format!("and would open {}; give the skill a folder of its own", closed.display())));
        }
        let folder = Dir::open_ambient_dir(real, ambient_authority())?;
        // The open folder is checked, because a command could swap a link on the way to it meanwhile.
        match folder.symlink_metadata(SKILL_FILE).is_ok_and(|file| file.is_file()) {
            true => Ok(folder),
            false => Err(refusal(format!("which has no {SKILL_FILE} of its own"))),
        }
    }
}
