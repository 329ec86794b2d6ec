//! Finds the tools that the owner has installed in the home folder, and their settings.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::repository::read_small_file;
use crate::domain::agent::sandbox::{
    places::{self, BESIDE_PROGRAMS, MOVED_TOOLS, PACKAGES, PROGRAM_FOLDERS, SETTINGS, TOOLS},
    settings::{self, NamedFile},
};

/// The name under which a command finds the harmless part of the owner's git config. Each included file gets a number
/// after it.
pub const GIT_CONFIG_COPY: &str = ".gitconfig.owner";
/// The limit on the files of one git config, which also ends a circle of includes.
const MAX_GIT_CONFIG_FILES: usize = 16;

/// What a command takes from the owner's home folder.
#[derive(Default)]
pub struct Installed {
    /// Each path to read, after its place in the command's own home folder.
    pub paths: Vec<(PathBuf, PathBuf)>,
    /// The folders of programs that the given `PATH` lacks.
    pub more_program_folders: Vec<PathBuf>,
    /// The name and the text of each file of settings that is copied without its credentials.
    pub copies: Vec<(String, String)>,
}

impl Installed {
    pub fn find(home: &Path, search_path: &OsStr, has_network: bool) -> Self {
        let mut found = Self::default();
        for (variable, place) in MOVED_TOOLS {
            found.paths.extend(env::var_os(variable).map(|path| (place.into(), path.into())));
        }
        let packages = PACKAGES.iter().filter(|_| !has_network);
        let is_harmless =
            |name: &&&str| read_small_file(&home.join(name)).is_ok_and(|text| !settings::may_hold_credential(&text));
        for name in TOOLS.iter().chain(packages).chain(SETTINGS.iter().filter(is_harmless)) {
            found.add(home, home.join(name));
        }
        let searched = Vec::from_iter(env::split_paths(search_path));
        let usual = PROGRAM_FOLDERS.iter().map(|name| home.join(name)).chain(node_programs(home));
        found.more_program_folders = usual.filter(|folder| !searched.contains(folder) && folder.is_dir()).collect();
        for folder in [searched, found.more_program_folders.clone()].concat() {
            found.add_programs(home, &folder);
        }
        found.copy_git_config(home);
        let npm_config = read_small_file(&home.join(".npmrc"));
        found.copies.extend(npm_config.map(|text| (".npmrc".to_owned(), settings::harmless_npm_config(&text))));
        found
    }

    /// Adds `path` if it exists in the home folder, and is not yet covered.
    fn add(&mut self, home: &Path, path: PathBuf) {
        if let Ok(place) = path.strip_prefix(home)
            && !self.paths.iter().any(|(known, _)| place.starts_with(known))
            && path.exists()
        {
            self.paths.push((place.to_owned(), path));
        }
    }

    /// Adds a folder of programs, the libraries beside it, and the programs that its links lead to.
    fn add_programs(&mut self, home: &Path, folder: &Path) {
        if !folder.starts_with(home) || folder == home {
            return;
        }
        self.add(home, folder.to_owned());
        if folder.ends_with("bin") {
            BESIDE_PROGRAMS.iter().for_each(|name| self.add(home, folder.with_file_name(name)));
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let real_home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
        for target in links.flat_map(|link| link.path().canonicalize()) {
            if target.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0) {
                self.add(&real_home, target);
            }
        }
    }

    fn copy_git_config(&mut self, home: &Path) {
        let folder = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("git");
        let files = [folder.join("config"), home.join(".gitconfig")];
        let mut files_left = MAX_GIT_CONFIG_FILES;
        let text = files.iter().filter_map(|file| self.harmless_git_config(home, file, &mut files_left)).collect();
        self.copies.push((GIT_CONFIG_COPY.to_owned(), text));
    }

    fn harmless_git_config(&mut self, home: &Path, file: &Path, files_left: &mut usize) -> Option<String> {
        let text = read_small_file(file).ok()?;
        *files_left = files_left.checked_sub(1)?;
        let resolve =
            |path: &str| path.strip_prefix("~/").map_or_else(|| file.with_file_name(path), |it| home.join(it));
        Some(settings::harmless_git_config(&text, home.to_str()?, |named| match named {
            NamedFile::Included(path) => {
                let name = format!("{GIT_CONFIG_COPY}.{files_left}");
                let text = self.harmless_git_config(home, &resolve(path), files_left)?;
                self.copies.push((name.clone(), text));
                Some(name)
            }
            NamedFile::Patterns(path) => {
                let path = Some(resolve(path)).filter(|path| path.is_file())?;
                self.add(home, path.clone());
                path.into_os_string().into_string().ok()
            }
        }))
    }
}

/// Returns the folder that nvm would put on a shell's `PATH`.
fn node_programs(home: &Path) -> Option<PathBuf> {
    let nvm = home.join(".nvm");
    let entries = fs::read_dir(nvm.join("versions/node")).ok()?.flatten();
    let installed = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
    let alias = read_small_file(&nvm.join("alias/default")).unwrap_or_default();
    Some(nvm.join("versions/node").join(places::default_node_version(&installed, &alias)?).join("bin"))
}
