//! Works out which paths one command may use, and afterwards whether a path that it complained of was withheld.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::{
    SYSTEM_FOLDERS,
    home::Home,
    installed::Installed,
    repository::{self, read_small_file},
};
use crate::{
    config::{ProtectedPaths, real_path},
    domain::{
        agent::sandbox::{
            lacks::{Complaint, Lack},
            places::{CREDENTIALS, NESTED_SETTINGS, SETTINGS, WRITTEN_BY_TOOLS},
            settings::may_hold_credential,
        },
        base::text::digest,
    },
};

/// Patterns for the files of secrets in the part of a repository that is outside the command's folder.
const REPOSITORY_SECRETS: [&str; 3] = [".env*", "*/.env*", "*/*/.env*"];
/// The extensions of the templates for those files. Git tracks a template, and would report a hidden one as changed.
const TEMPLATE_EXTENSIONS: [&str; 4] = ["example", "sample", "template", "dist"];

/// What the config says about one command's sandbox.
pub struct GrantRequest {
    pub agent: String,
    pub folder: PathBuf,
    pub temporary_folder: PathBuf,
    pub state: PathBuf,
    pub owners_home: Option<PathBuf>,
    /// The `PATH` that the agent's `env` sets, if it does.
    pub search_path: Option<OsString>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The canonical folders of the skills that the workspace has links to.
    pub linked_skills: Vec<PathBuf>,
    pub has_network: bool,
    /// The owner's workspace, if the command works for a shared chat. Such a command gets nothing of the owner's.
    pub closed_workspace: Option<PathBuf>,
    /// The workspaces of all agents.
    pub workspaces: Vec<PathBuf>,
}

/// The canonical paths that one command may use, and the variables that lead it to them.
pub struct Grants {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The folders whose names may be listed, although something in them is hidden.
    pub listable: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
    pub is_for_shared_chat: bool,
    own: ProtectedPaths,
    credentials: Vec<PathBuf>,
    /// The workspaces that the command must not see.
    closed: Vec<PathBuf>,
    folder: PathBuf,
    home: PathBuf,
    owners_home: Option<PathBuf>,
    search_path: OsString,
}

impl Grants {
    /// Finds the paths, and prepares the command's home folder. This blocks on the disk.
    pub fn prepare(request: &GrantRequest, own: ProtectedPaths) -> io::Result<Self> {
        let GrantRequest { agent, folder, readable, writable, has_network, .. } = request;
        // The name covers all that decides which places are links, so a link never has to replace a filled folder. It
        // covers the folder too, so that work in one cannot plant code in the caches of another.
        let name = format!("{agent}-{}", digest(format!("{folder:?} {readable:?} {writable:?} {has_network}")));
        let home = Home::open(&request.state, &name)?;
        let owners_home = request.owners_home.as_deref();
        let mut grants = Self {
            readable: canonical(readable),
            writable: canonical(writable.iter().chain([folder, &request.temporary_folder, &home.path])),
            listable: Vec::new(),
            variables: home.variables(owners_home),
            is_for_shared_chat: request.closed_workspace.is_some(),
            own,
            credentials: Vec::new(),
            closed: canonical(&request.closed_workspace),
            folder: folder.canonicalize()?,
            home: home.path.clone(),
            owners_home: owners_home.map(real_path),
            search_path: request.search_path.clone().or_else(|| env::var_os("PATH")).unwrap_or_default(),
        };
        if let Some(owners_home) = owners_home {
            grants.hide_credentials(credentials_in(owners_home));
            let listed = writable.iter().map(|path| (path, true)).chain(readable.iter().map(|path| (path, false)));
            let mut listed = Vec::from_iter(listed.chain([(folder, true)]));
            // A folder is linked before the paths inside it, which then need no link of their own.
            listed.sort_by_key(|(path, _)| path.components().count());
            for (path, is_writable) in listed {
                let place =
                    path.strip_prefix(owners_home).ok().or(owners_home.starts_with(path).then_some(Path::new("")));
                place.inspect(|place| grants.link_listed(&home, owners_home, place, is_writable));
            }
        }
        request.linked_skills.iter().for_each(|folder| grants.add_linked_skill(folder));
        if !grants.is_for_shared_chat {
            grants.add_repository(&request.workspaces);
            owners_home.inspect(|owners_home| grants.add_installed(&home, owners_home, *has_network));
        }
        Ok(grants)
    }

    /// Returns everything that stays out of reach inside a readable or writable folder.
    pub fn guarded(&self) -> ProtectedPaths {
        ProtectedPaths { private: self.hidden().cloned().collect(), read_only: self.own.read_only.clone() }
    }

    fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.private.iter().chain(&self.credentials).chain(&self.closed)
    }

    /// Hides each of `paths`, unless the config lists it by name or it is part of the command's own work.
    fn hide_credentials(&mut self, paths: Vec<PathBuf>) {
        let is_given = |path: &PathBuf| {
            self.readable.contains(path) || self.writable.contains(path) || path.starts_with(&self.folder)
        };
        let hidden = Vec::from_iter(canonical(&paths).into_iter().filter(|path| !is_given(path)));
        self.credentials.extend(hidden);
    }

    /// Links a listed path into the command's home folder, so that `~` still leads to it. A folder that contains a
    /// place that tools must write is linked entry by entry.
    fn link_listed(&self, home: &Home, owners_home: &Path, place: &Path, is_writable: bool) {
        let is_above = |written: &&str| Path::new(written).parent().is_some_and(|parent| parent.starts_with(place));
        let is_split = place.as_os_str().is_empty() || !is_writable && WRITTEN_BY_TOOLS.iter().any(is_above);
        if !is_split {
            return home.link(place, &owners_home.join(place));
        }
        for entry in fs::read_dir(owners_home.join(place)).into_iter().flatten().flatten() {
            let place = place.join(entry.file_name());
            let is_written = !is_writable && WRITTEN_BY_TOOLS.iter().any(|written| place == Path::new(written));
            if !is_written && !self.credentials.contains(&real_path(&entry.path())) {
                self.link_listed(home, owners_home, &place, is_writable);
            }
        }
    }

    /// Lets the command read and run a linked skill's files, apart from those that tend to hold secrets.
    fn add_linked_skill(&mut self, folder: &Path) {
        if !self.covers(&self.readable, folder) && !self.covers(&self.writable, folder) {
            let hidden = canonical(&matching(folder, &[&REPOSITORY_SECRETS[..], &[".git"]].concat()));
            self.credentials.extend(hidden.into_iter().filter(|path| path.starts_with(folder)));
            self.listable.push(folder.to_owned());
            self.readable.push(folder.to_owned());
        }
    }

    /// Lets the command read the rest of its repository. It cannot write there, because git runs what `.git` holds.
    fn add_repository(&mut self, workspaces: &[PathBuf]) {
        let folders = repository::folders_around(&self.folder);
        // A repository around the home folder or Tend's config holds the owner's settings, and is not a project.
        let is_project = |root: &PathBuf| {
            !self.own.private.iter().chain(&self.owners_home).any(|path| path.starts_with(root)) && self.may_lend(root)
        };
        let is_template =
            |path: &Path| path.extension().is_some_and(|found| TEMPLATE_EXTENSIONS.iter().any(|it| found == *it));
        for root in Vec::from_iter(folders.into_iter().filter(|root| *root != self.folder).filter(is_project)) {
            let is_new = |path: &PathBuf| !self.covers(&self.readable, path) && !self.covers(&self.writable, path);
            let secrets = canonical(&matching(&root, &REPOSITORY_SECRETS)).into_iter().filter(|path| path.is_file());
            let secrets = Vec::from_iter(secrets.filter(|path| !is_template(path)).filter(is_new));
            let is_anothers = |path: &PathBuf| path.starts_with(&root) && !self.folder.starts_with(path);
            let others = Vec::from_iter(canonical(workspaces).into_iter().filter(is_anothers).filter(is_new));
            self.credentials.extend(secrets);
            self.closed.extend(others);
            self.listable.push(root.clone());
            self.readable.push(root);
        }
    }

    fn add_installed(&mut self, home: &Home, owners_home: &Path, has_network: bool) {
        let Installed { paths, more_program_folders, copies } =
            Installed::find(owners_home, &self.search_path, has_network);
        for (place, path) in paths {
            // A command could replace a path that it can write with a link to anything.
            let is_replaceable = path.ancestors().skip(1).any(|above| self.covers(&self.writable, &real_path(above)));
            if let Some(real) = path.canonicalize().ok().filter(|real| !is_replaceable && self.may_lend(real)) {
                home.link(&place, &path);
                self.readable.push(real);
            }
        }
        copies.iter().for_each(|(name, text)| home.copy_settings(name, text));
        if let Ok(joined) = env::join_paths(env::split_paths(&self.search_path).chain(more_program_folders)) {
            self.variables.push(("PATH", joined.clone()));
            self.search_path = joined;
        }
    }

    /// Returns whether Tend may open `path` by its own choice. The system unit's home folder is its state folder, so
    /// being inside that does not rule a tool out.
    fn may_lend(&self, path: &Path) -> bool {
        let holds_home = |folder: &Path| self.owners_home.as_ref().is_some_and(|home| home.starts_with(folder));
        !holds_home(path) && !self.hidden().any(|hidden| path.starts_with(hidden) && !holds_home(hidden))
    }

    /// Returns whether one of the `granted` paths gives access to `path`, as the kernel will decide it.
    fn covers(&self, granted: &[impl AsRef<Path>], path: &Path) -> bool {
        let mut above = granted.iter().map(AsRef::as_ref).filter(|granted| path.starts_with(granted));
        above.any(|granted| !self.hidden().any(|hidden| hidden.starts_with(granted) && path.starts_with(hidden)))
    }

    /// Returns what the command lacks, if the sandbox is why it complained of the path or the program `named`.
    pub fn judge(&self, named: &str, complaint: Complaint) -> Option<Lack> {
        let mut path = real_path(&self.folder.join(named));
        if !named.contains('/') && !path.exists() {
            path = env::split_paths(&self.search_path).find_map(|folder| folder.join(named).canonicalize().ok())?;
        }
        if complaint == Complaint::Absent {
            let place = path.strip_prefix(&self.home).ok().filter(|_| !path.exists())?;
            let is_cache = WRITTEN_BY_TOOLS.iter().any(|written| place.starts_with(written));
            path = self.owners_home.as_ref().filter(|_| !is_cache)?.join(place).canonicalize().ok()?;
        }
        if path.parent() == Some(Path::new("/dev/pts")) {
            return Some(Lack::Terminal);
        }
        let is_readable = self.covers(&self.readable, &path) || self.covers(&SYSTEM_FOLDERS, &path);
        let is_in = |paths: &[PathBuf]| paths.iter().any(|it| path.starts_with(it));
        let existing = if path.exists() { &path } else { path.parent().filter(|it| it.parent().is_some())? };
        if self.covers(&self.writable, &path) && !is_in(&self.own.read_only) || path.starts_with("/proc") {
            None
        } else if is_in(&self.own.read_only) && is_readable || is_in(&self.own.private) && !is_readable {
            Some(Lack::Protected(path))
        } else if is_in(&self.credentials) {
            Some(Lack::Credential(path))
        } else if self.is_for_shared_chat && is_in(&self.closed) {
            // No key opens the owner's workspace to a shared chat.
            None
        } else if is_readable || !path.exists() {
            (complaint == Complaint::Refused && access(existing, Access::WRITE_OK).is_ok())
                .then_some(Lack::Writing(path))
        } else {
            access(&path, Access::READ_OK).is_ok().then_some(Lack::Reading(path))
        }
    }
}

/// Returns the places in the owner's home folder that hold credentials, or whose text suggests that they do.
fn credentials_in(home: &Path) -> Vec<PathBuf> {
    let settings = matching(home, &[SETTINGS, NESTED_SETTINGS].concat()).into_iter();
    let settings = settings.filter(|file| read_small_file(file).is_ok_and(|text| may_hold_credential(&text)));
    CREDENTIALS.iter().map(|name| home.join(name)).chain(settings).collect()
}

fn matching(folder: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    patterns.iter().flat_map(|pattern| glob::glob(&format!("{folder}/{pattern}"))).flatten().flatten().collect()
}

fn canonical<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().flat_map(|path| path.canonicalize()).collect()
}
