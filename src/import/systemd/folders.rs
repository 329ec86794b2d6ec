//! Finds units as systemd does: along its search path, through templates and aliases, and with their drop-ins.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::unit::Unit;
use crate::import::{file_name, list_folder};

/// The folders of the system's units, most important first.
const SYSTEM_FOLDERS: [&str; 8] = [
    "etc/systemd/system.control",
    "run/systemd/transient",
    "etc/systemd/system",
    "run/systemd/system",
    "run/systemd/generator",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];
/// The folders of a user's own units, below the home folder.
const HOME_FOLDERS: [&str; 2] = [".config/systemd/user", ".local/share/systemd/user"];
/// The folders of the units that all users share.
const USER_FOLDERS: [&str; 4] =
    ["etc/systemd/user", "usr/local/lib/systemd/user", "usr/lib/systemd/user", "lib/systemd/user"];

pub struct UnitFolders {
    /// The folder that is being imported.
    own: PathBuf,
    /// The search path. A folder that is not one of systemd's is searched alone, because it may be a copy from another
    /// host.
    search_path: Vec<PathBuf>,
    /// The links that enable timers, or `None` if the folder does not show which timers are enabled.
    links: Option<Vec<PathBuf>>,
    /// The home folder of the user whose units these are, or `None` for the system's units.
    pub home: Option<PathBuf>,
}

impl UnitFolders {
    /// Returns the folders that belong with `folder`. `user_home` is the home of the user who is importing.
    pub fn around(folder: &Path, is_user: bool, user_home: &Path) -> Self {
        let own = folder.parent().filter(|_| holds_links(folder)).unwrap_or(folder).to_owned();
        let below = |root: &Path, folders: &[&str]| Vec::from_iter(folders.iter().map(|folder| root.join(folder)));
        let of_user = |home: &Path, root: &Path| {
            (Some([below(home, &HOME_FOLDERS), below(root, &USER_FOLDERS)].concat()), Some(home.to_owned()))
        };
        let (standard, home) = if let Some(home) = root_of(&own, &HOME_FOLDERS) {
            of_user(home, Path::new("/"))
        } else if let Some(root) = root_of(&own, &USER_FOLDERS) {
            of_user(user_home, root)
        } else {
            let standard = root_of(&own, &SYSTEM_FOLDERS).map(|root| below(root, &SYSTEM_FOLDERS));
            (standard, is_user.then(|| user_home.to_owned()))
        };
        let is_standard = standard.is_some();
        let search_path = standard.unwrap_or_else(|| vec![own.clone()]);
        let link_folders: Vec<_> =
            search_path.iter().flat_map(|folder| entries(folder)).filter(|path| holds_links(path)).collect();
        let links = link_folders.iter().flat_map(|folder| entries(folder)).filter(|link| is_timer(file_name(link)));
        let links = (is_standard || !link_folders.is_empty()).then(|| links.collect());
        Self { own, search_path, links, home }
    }

    /// Returns the timers among `names`, with the enabled instances of a template in its place.
    pub fn timers(&self, mut names: BTreeSet<String>) -> BTreeSet<String> {
        let mut templates = Vec::new();
        for name in self.links.iter().flatten().map(|link| file_name(link)) {
            if let Some(template) = template_of(name).filter(|template| names.contains(template)) {
                names.insert(name.to_owned());
                templates.push(template);
            }
        }
        names.retain(|name| is_timer(name) && !templates.contains(name));
        names
    }

    /// Returns the names of the timers that a link in a subfolder of `folder` enables.
    pub fn enabled_in(&self, folder: &Path) -> Vec<String> {
        let links = self.links.iter().flatten().filter(|link| link.starts_with(folder));
        links.map(|link| file_name(link).to_owned()).collect()
    }

    /// Returns the links that enable the timer, or `None` if the folder does not show which timers are enabled.
    pub fn links_to(&self, timer: &str) -> Option<Vec<&PathBuf>> {
        Some(self.links.as_ref()?.iter().filter(|link| file_name(link) == timer).collect())
    }

    /// Reads the unit with this name. If there is none on the search path, it is looked for in `fallback`.
    pub fn load(&self, name: &str, fallback: Option<&Path>) -> Result<Unit, String> {
        let path = self
            .find(name, fallback)
            .ok_or_else(|| format!("there is no {name} in {}; put it there, and import again", self.own.display()))?;
        let path = fs::canonicalize(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if path == *"/dev/null" || fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() == 0) {
            return Err(format!("{name} is masked or empty, so systemd does not run it"));
        }
        // A link to a unit of another name on the search path is an alias, and that other name is the real one.
        let is_alias = !file_name(&path).contains("@.") && self.find(file_name(&path), None).is_some();
        let real_name = if is_alias { file_name(&path) } else { name };
        Unit::read(real_name, &path, &self.drop_ins(&[real_name, name])?)
    }

    fn find(&self, name: &str, fallback: Option<&Path>) -> Option<PathBuf> {
        let names = [name.to_owned()].into_iter().chain(template_of(name));
        let folders = || self.search_path.iter().map(PathBuf::as_path).chain(fallback);
        let files = names.flat_map(|name| folders().map(move |folder| folder.join(&name)));
        let links = self.links_to(name).into_iter().flatten().cloned();
        files.chain(links).find(|path| path.symlink_metadata().is_ok())
    }

    /// Returns the drop-ins of a unit with these names, in the order in which they apply. Of several with the same file
    /// name, only the most important counts.
    fn drop_ins(&self, names: &[&str]) -> Result<Vec<PathBuf>, String> {
        let mut owners = Vec::new();
        for name in names {
            let (stem, kind) = name.rsplit_once('.').unwrap_or_default();
            let prefix = stem.split('@').next().unwrap_or_default();
            owners.extend([(*name).to_owned()].into_iter().chain(template_of(name)));
            owners.extend(prefix.rmatch_indices('-').map(|(dash, _)| format!("{}.{kind}", &prefix[..=dash])));
        }
        let kind = names[0].rsplit('.').next().unwrap_or_default();
        let of_unit = self
            .search_path
            .iter()
            .flat_map(|folder| owners.iter().map(move |owner| folder.join(format!("{owner}.d"))));
        let of_kind = self.search_path.iter().map(|folder| folder.join(format!("{kind}.d")));
        let mut files = BTreeMap::new();
        for folder in of_unit.chain(of_kind).filter(|folder| folder.is_dir()) {
            for path in list_folder(&folder).map_err(|problem| problem.message)? {
                let name = file_name(&path).to_owned();
                if name.ends_with(".conf") && !name.starts_with('.') {
                    files.entry(name).or_insert(path);
                }
            }
        }
        // A drop-in that is a link to /dev/null only hides the others of its name.
        Ok(files.into_values().filter(|path| !fs::canonicalize(path).is_ok_and(|real| real == *"/dev/null")).collect())
    }
}

/// Returns whether systemd takes `name` for the name of a timer.
pub fn is_timer(name: &str) -> bool {
    name.ends_with(".timer") && is_unit_name(name)
}

pub fn is_unit_name(name: &str) -> bool {
    !name.starts_with(['.', '@']) && name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c))
}

/// Returns `dump@.timer` for `dump@shop.timer`, and `None` for a name that is not that of an instance.
fn template_of(name: &str) -> Option<String> {
    let (prefix, rest) = name.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    (!instance.is_empty()).then(|| format!("{prefix}@.{kind}"))
}

/// Returns the folder below which `folder` is one of `known`.
fn root_of<'a>(folder: &'a Path, known: &[&str]) -> Option<&'a Path> {
    let found = known.iter().find(|known| folder.ends_with(known))?;
    folder.ancestors().nth(found.split('/').count())
}

fn holds_links(folder: &Path) -> bool {
    [".wants", ".requires", ".upholds"].iter().any(|suffix| file_name(folder).ends_with(suffix))
}

/// Lists a folder of the search path, most of which do not exist.
fn entries(folder: &Path) -> Vec<PathBuf> {
    list_folder(folder).unwrap_or_default()
}
