//! An agent's folder. The kernel resolves every path beneath it, so neither `..` nor a link leads out.

use std::{
    fs,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions},
};

/// What goes into the context of later turns.
const STEERING: [&str; 3] = ["AGENTS.md", "MEMORY.md", "skills"];
/// What outside agents read by themselves in any folder, as instructions or as settings that can name commands.
const STEERING_OUTSIDE_AGENTS: [&str; 11] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    ".agents",
    ".claude",
    ".codex",
    ".gemini",
    ".git",
    ".mcp.json",
];

#[derive(Clone)]
pub struct Workspace {
    root: Arc<Path>,
    folder: Arc<Dir>,
    is_a_guests: bool,
}

impl Workspace {
    pub fn open(root: &Path) -> Result<Self, String> {
        let folder = fs::create_dir_all(root).and_then(|()| Dir::open_ambient_dir(root, ambient_authority()));
        let folder = folder.map_err(|error| format!("cannot open the workspace {}: {error}", root.display()))?;
        Ok(Self { root: root.into(), folder: Arc::new(folder), is_a_guests: false })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A guest cannot write what steers later turns.
    pub fn for_a_guest(self, is_a_guests: bool) -> Self {
        Self { is_a_guests, ..self }
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.folder.is_dir(self.inside(path))
    }

    /// Names in order, those of folders with a slash.
    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<cap_std::fs::DirEntry>| {
            let entry = entry?;
            Ok(format!("{}{}", entry.file_name().display(), if entry.file_type()?.is_dir() { "/" } else { "" }))
        };
        let mut names = self.folder.read_dir(self.inside(path))?.map(name).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// Up to `most` bytes from `offset` on, and the length of the whole file.
    pub fn read(&self, path: &str, offset: u64, most: usize) -> io::Result<(Vec<u8>, u64)> {
        let metadata = self.folder.metadata(self.inside(path))?;
        // Opening a named pipe would block for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut file, mut bytes) = (self.folder.open(self.inside(path))?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(most as u64).read_to_end(&mut bytes)?;
        Ok((bytes, metadata.len()))
    }

    /// After a crash the file is whole: either the old one or the new.
    pub fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let path = match self.folder.canonicalize(self.inside(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.inside(path),
            resolved => resolved?,
        };
        if self.is_a_guests && self.is_among(&STEERING, &path) {
            return Err(io::Error::other("it steers later turns, so this turn cannot write it"));
        }
        let name = path.file_name().filter(|_| !self.folder.is_dir(&path)).ok_or(ErrorKind::IsADirectory)?;
        let parent = Path::new(".").join(path.parent().unwrap_or(&path));
        self.folder.create_dir_all(&parent)?;
        let folder = self.folder.open_dir(&parent)?;
        let draft = format!(".tend-draft-{:08x}", fastrand::u32(..));
        let write = || {
            let mut file = folder.create(&draft)?;
            if let Ok(old) = folder.metadata(name) {
                file.set_permissions(old.permissions())?;
            }
            file.write_all(content)?;
            file.sync_all()?;
            folder.rename(&draft, &folder, name)?;
            folder.open(".")?.sync_all()
        };
        write().inspect_err(|_| drop(folder.remove_file(&draft)))
    }

    pub fn append(&self, path: &str, text: &str) -> io::Result<()> {
        let mut file = self.folder.open_with(self.inside(path), OpenOptions::new().create(true).append(true))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    }

    /// Whether a path that an outside agent names is in the workspace, wherever its links lead.
    pub fn holds(&self, path: &Path) -> bool {
        let path = self.relative(path);
        let stays_inside =
            self.folder.canonicalize(&path).err().is_none_or(|error| error.kind() == ErrorKind::NotFound);
        // Agents expand a `~`, and make a missing folder only to climb out of it again.
        stays_inside && !path.starts_with("~") && !self.is_among(&[], &path)
    }

    pub fn steers_an_outside_agent(&self, path: &Path) -> bool {
        let path = self.relative(path);
        self.is_among(&[&STEERING[..], &STEERING_OUTSIDE_AGENTS].concat(), &path)
            || self.real(&path).iter().any(|part| STEERING_OUTSIDE_AGENTS.iter().any(|name| part == *name))
    }

    /// An outside agent knows the workspace by its real path.
    fn relative(&self, path: &Path) -> PathBuf {
        let real_root = self.root.canonicalize().unwrap_or_else(|_| self.root.to_path_buf());
        self.inside(&path.strip_prefix(real_root).unwrap_or(path).to_string_lossy())
    }

    /// A path that climbs through a missing folder could be any, and counts too.
    fn is_among(&self, names: &[&str], path: &Path) -> bool {
        let (path, climbs) = (self.real(path), |part| part == Component::ParentDir);
        path.components().any(climbs) || names.iter().any(|name| path.starts_with(self.real(Path::new(name))))
    }

    /// The path without links, as far as it exists yet.
    fn real(&self, path: &Path) -> PathBuf {
        let existing = |start| Some(self.folder.canonicalize(start).ok()?.join(path.strip_prefix(start).ok()?));
        let real = path.ancestors().find_map(existing).unwrap_or_else(|| path.to_owned());
        real.components().filter(|&part| part != Component::CurDir).collect()
    }

    fn inside(&self, path: &str) -> PathBuf {
        let path = Path::new(path).strip_prefix(&self.root).unwrap_or(Path::new(path));
        if path.as_os_str().is_empty() { ".".into() } else { path.into() }
    }
}
