//! Keeps the home folders of sandboxed commands.
//!
//! A command cannot use the owner's. Many tools give up when a file of settings exists but cannot be read, and a cache
//! that a command could write would hold code that the owner later runs. So a command's `HOME` is a folder in the
//! state, with links to what it may use of the owner's.

use std::{
    env,
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions},
};

use super::installed::GIT_CONFIG_COPY;

/// The folder in the state that holds the home folders.
const HOMES: &str = "homes";
/// A home folder mostly holds caches, and is deleted once no command has used it for this long.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const XDG_FOLDERS: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
];

/// A command's home folder. An earlier command may have left any link in it, so Tend changes it only through a `Dir`,
/// which follows no link that leads out. A change that fails is passed over: the command may have wanted it so.
pub struct Home {
    pub path: PathBuf,
    folder: Dir,
}

impl Home {
    /// Opens the home folder `name`. Creating one also deletes those that are idle, so that they cannot pile up.
    pub fn open(state: &Path, name: &str) -> io::Result<Self> {
        let homes = state.canonicalize()?.join(HOMES);
        let path = homes.join(name);
        let is_new = !path.exists();
        fs::create_dir_all(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
        rustix::fs::futimens(File::open(&path)?, &rustix::fs::Timestamps { last_access: now, last_modification: now })?;
        if is_new {
            let used_at = path.metadata()?.modified()?;
            thread::Builder::new().spawn(move || remove_unused_since(&homes, used_at - MAX_IDLE_TIME)).ok();
        }
        Ok(Self { folder: Dir::open_ambient_dir(&path, ambient_authority())?, path })
    }

    /// Makes `place` a link to `target`, unless a command has put a file or a folder there.
    pub fn link(&self, place: &Path, target: &Path) {
        match self.folder.read_link_contents(place) {
            Ok(current) if current == target => return,
            Ok(_) => drop(self.folder.remove_file(place)),
            Err(_) => drop(place.parent().map(|parent| self.folder.create_dir_all(parent))),
        }
        self.folder.symlink_contents(target, place).ok();
    }

    /// Writes a copy of the owner's settings, unless the owner's own file is linked there. It is replaced in one step,
    /// because another command may be reading it.
    pub fn copy_settings(&self, name: &str, text: &str) {
        if self.folder.read_link_contents(name).is_ok() {
            return;
        }
        let draft = format!("{name}.{:x}", fastrand::u64(..));
        if self.create(&draft, text).and_then(|()| self.folder.rename(&draft, &self.folder, name)).is_err() {
            self.folder.remove_file(&draft).ok();
        }
        if name == GIT_CONFIG_COPY {
            // This file is written only once, so that what a command sets with `git config --global` lasts.
            self.create(".gitconfig", &format!("[include]\n\tpath = {GIT_CONFIG_COPY}\n")).ok();
        }
    }

    /// Returns the variables that lead tools to this folder in place of `owners_home`.
    pub fn variables(&self, owners_home: Option<&Path>) -> Vec<(&'static str, OsString)> {
        let mut java_option = OsString::from("-Duser.home=");
        java_option.push(&self.path);
        // Java takes the home folder from the user's account, and not from `HOME`.
        let mut variables = vec![
            ("HOME", self.path.clone().into()),
            ("GRADLE_USER_HOME", self.path.join(".gradle").into()),
            ("MAVEN_OPTS", java_option),
        ];
        for (name, usual) in XDG_FOLDERS {
            let Some(owners) = env::var_os(name).map(PathBuf::from) else { continue };
            let place = owners_home.and_then(|home| owners.strip_prefix(home).ok()).unwrap_or(Path::new(usual));
            variables.push((name, self.path.join(place).into()));
        }
        variables
    }

    fn create(&self, name: &str, text: &str) -> io::Result<()> {
        self.folder.open_with(name, OpenOptions::new().write(true).create_new(true))?.write_all(text.as_bytes())
    }
}

fn remove_unused_since(homes: &Path, cutoff: std::time::SystemTime) {
    for home in fs::read_dir(homes).into_iter().flatten().flatten() {
        if home.metadata().and_then(|home| home.modified()).is_ok_and(|used_at| used_at < cutoff) {
            make_writable(home.path());
            fs::remove_dir_all(home.path()).ok();
        }
    }
}

/// Makes each folder under `root` writable. Go leaves those of its modules read-only, which stops their deletion.
fn make_writable(root: PathBuf) {
    let mut folders = vec![root];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).ok();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
}
