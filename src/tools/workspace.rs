//! Provides access to an agent's folder. The kernel resolves every path beneath it, so `..` and links cannot escape.
//! The one exception is that a linked skill can be read.

use std::{
    fs,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, MetadataExt, OpenOptions},
};

use super::{
    skills::{LinkedSkills, SkillTree},
    steering_baseline,
};
use crate::{
    blocking,
    calendar::Timestamp,
    config::Config,
    domain::{
        agent::{
            prompt_files::{INSTRUCTION_FILES, PROMPT_FILES},
            skill::{self, SKILL_FOLDERS},
        },
        base::{redaction::Redactor, text::digest},
        job::shared_chat::{self, SHARED_CHAT_READ_ONLY_PATHS, SHARED_CHATS},
        message::{
            attachment::{File, MAX_FILE_BYTES},
            route::Route,
        },
        run::{
            start_error::StartError,
            turn::workspace_copies::{self, FolderEntry, GIT_IGNORE_RULES},
        },
    },
};

/// Tend's own folder in a workspace.
pub const OWN_FOLDER: &str = ".tend";
/// The folder that holds an empty marker file for each file that was written after reading outside text.
const UNTRUSTED_MARKS_FOLDER: &str = ".tend/untrusted";
/// The names that outside agents load automatically in any folder, as instructions or as settings that can run
/// commands.
const OUTSIDE_AGENT_STEERING_NAMES: [&str; 11] = [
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

/// An open folder in which an agent works. Apart from `root` and the `async` methods, every method may block on the
/// disk indefinitely, so it must be called inside `run`.
#[derive(Clone)]
pub struct Workspace {
    root: Arc<Path>,
    folder: Arc<Dir>,
    /// The agent's main workspace, if this is the folder of a shared chat.
    home: Option<Arc<Self>>,
    /// Without this, no link to a skill is followed out of the folder.
    linked_skills: Option<LinkedSkills>,
}

/// Keeps all other turns, of any gateway on this machine, from changing a workspace's files until it is dropped.
pub struct WriteLock(fs::File);

impl Drop for WriteLock {
    fn drop(&mut self) {
        // Closing the file would not be enough while a child that was just forked still shares it.
        self.0.unlock().ok();
    }
}

impl Workspace {
    /// Opens the folder in which `agent` works. That is the shared chat's folder if there is one, then the folder that
    /// a goal has chosen, and otherwise the agent's own workspace.
    pub async fn for_agent(
        config: &Config,
        agent: &str,
        chosen: Option<&Path>,
        shared_chat: Option<&Route>,
    ) -> Result<Self, StartError> {
        let (agent, linked_skills) = (config.agent(agent)?, Some(LinkedSkills::new(config)));
        let open = move |root: &Path| Self::open(root).map(|workspace| Self { linked_skills, ..workspace });
        let Some(chosen) = chosen.filter(|_| shared_chat.is_none()) else {
            let (root, chat) = (agent.workspace.clone(), shared_chat.map(shared_chat::folder_of));
            let open = move || chat.iter().try_fold(open(&root)?, |home, chat| home.open_shared_chat(chat));
            return blocking::run(&agent.workspace, open).await?;
        };
        let (root, check) = (chosen.to_owned(), config.goal_folder_validator(agent));
        let open = move || check(&root).map_err(StartError::from).and_then(|()| open(&root));
        blocking::run(chosen, open).await?
    }

    pub fn open(root: &Path) -> Result<Self, StartError> {
        let folder = fs::create_dir_all(root).and_then(|()| Dir::open_ambient_dir(root, ambient_authority()));
        let folder = folder
            .map_err(|error| StartError::io(format_args!("cannot open the workspace {}", root.display()), error))?;
        Ok(Self { root: root.into(), folder: Arc::new(folder), home: None, linked_skills: None })
    }

    /// Opens a shared chat's folder, and links the agent's instructions and skills into it. The links let commands use
    /// the paths in a skill just as they do in the agent's workspace.
    fn open_shared_chat(&self, name: &str) -> Result<Self, StartError> {
        let root = self.root.join(name);
        let open = || {
            self.folder.create_dir_all(name)?;
            let folder = self.folder.open_dir(name)?;
            for lent in
                SHARED_CHAT_READ_ONLY_PATHS.into_iter().filter(|lent| self.folder.symlink_metadata(lent).is_ok())
            {
                let parent = lent.rsplit_once('/').map_or(".", |(parent, _)| parent);
                let target = "../".repeat(2 + lent.matches('/').count()) + lent;
                // The link is usually there already. The chat may also have put something in its way, which must not
                // stop its turns.
                folder.create_dir_all(parent).and_then(|()| folder.symlink(target, lent)).ok();
            }
            Ok(folder)
        };
        let folder = open()
            .map_err(|error| StartError::io(format_args!("cannot open the chat's folder {}", root.display()), error))?;
        Ok(Self {
            root: root.into(),
            folder: Arc::new(folder),
            home: Some(Arc::new(self.clone())),
            linked_skills: None,
        })
    }

    /// Runs `work` off the event loop. Returns an error if the folder does not respond in time.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> T + Send + 'static) -> Result<T, String> {
        let workspace = self.clone();
        blocking::run(&self.root, move || work(&workspace)).await.map_err(|error| error.to_string())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn folder(&self) -> &Dir {
        &self.folder
    }

    /// Returns the workspace whose skills this one has. For a shared chat, that is the agent's main workspace.
    pub fn skills_root(&self) -> &Path {
        &self.main().root
    }

    fn main(&self) -> &Self {
        self.home.as_deref().unwrap_or(self)
    }

    pub fn modified_at(&self, path: &str) -> io::Result<SystemTime> {
        Ok(self.folder.metadata(self.strip_root(path))?.modified()?.into_std())
    }

    /// Waits until no other turn is changing a file here.
    pub fn lock(&self) -> io::Result<WriteLock> {
        let folder = self.main().folder.open(".")?.into_std();
        folder.lock().map(|()| WriteLock(folder))
    }

    /// Prepares a permitted change to `path`, which must read and write the file while it holds the returned lock.
    pub fn begin_change(&self, path: &str) -> io::Result<WriteLock> {
        let lock = self.lock()?;
        steering_baseline::undo_before_change(self, path).map(|()| lock)
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.source(path).is_ok_and(|(folder, path)| folder.is_dir(path))
    }

    /// Returns the sorted names in a folder. The names of subfolders end with a slash, and Tend's own folder is hidden.
    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<cap_std::fs::DirEntry>| {
            let entry = entry?;
            Ok(format!("{}{}", entry.file_name().display(), if entry.file_type()?.is_dir() { "/" } else { "" }))
        };
        let (folder, path) = self.source(path)?;
        let mut names = folder.read_dir(path)?.map(name).collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name.strip_suffix('/') != Some(OWN_FOLDER));
        names.sort();
        Ok(names)
    }

    /// Returns up to `max_bytes` starting at `offset`, and the length of the whole file.
    pub fn read(&self, path: &str, offset: u64, max_bytes: usize) -> io::Result<(Vec<u8>, u64)> {
        let (folder, path) = self.source(path)?;
        let metadata = folder.metadata(&path)?;
        // Opening a named pipe would block for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut file, mut bytes) = (folder.open(path)?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(max_bytes as u64).read_to_end(&mut bytes)?;
        Ok((bytes, metadata.len()))
    }

    /// Reads a file that is to be sent. A file that has a secret is refused, because a file cannot be redacted.
    pub async fn load_file(&self, path: String, redactor: &Redactor) -> Result<File, String> {
        let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let read = self.run(move |folder| folder.read(&path, 0, MAX_FILE_BYTES + 1)).await?;
        let file = File::new(&name, read.map_err(|error| error.to_string())?.0.into())?;
        if redactor.would_change(&file.text()) { Err("it holds a secret".to_owned()) } else { Ok(file) }
    }

    /// Writes the copy of a file that a person has sent, and deletes the oldest copies if they take too much room.
    pub fn add_attachment(&self, path: &str, content: &[u8]) -> io::Result<()> {
        for (folder, rules) in [(workspace_copies::FOLDER, GIT_IGNORE_RULES), (UNTRUSTED_MARKS_FOLDER, "*\n")] {
            let ignore_file = format!("{folder}/.gitignore");
            (!self.folder.exists(&ignore_file)).then(|| self.replace(&ignore_file, rules.as_bytes())).transpose()?;
        }
        self.set_untrusted(path, true)?;
        self.replace(path, content)?;
        let describe = |entry: io::Result<cap_std::fs::DirEntry>| {
            let (entry, metadata) = entry.and_then(|entry| entry.metadata().map(|metadata| (entry, metadata))).ok()?;
            let (name, modified_at) =
                (entry.file_name().into_string().ok()?, Timestamp::from_seconds(metadata.mtime()));
            Some(FolderEntry { name, bytes: metadata.len(), modified_at })
        };
        let entries = self.folder.read_dir(workspace_copies::FOLDER)?.filter_map(describe).collect();
        // The mark tells a copy from someone's own file that only has a similar name.
        for old in
            workspace_copies::paths_to_delete(entries).iter().filter(|old| self.folder.exists(self.marker_path(old)))
        {
            self.folder.remove_file(old).and_then(|()| self.set_untrusted(old, false))?;
        }
        Ok(())
    }

    /// Replaces a file atomically, so that a crash leaves either the old content or the new.
    pub fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let path = match self.folder.canonicalize(self.strip_root(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.strip_root(path),
            resolved => resolved?,
        };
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

    /// Appends to a file as a permitted change, which the steering guard does not undo.
    pub fn append(&self, path: &str, text: &str) -> io::Result<()> {
        steering_baseline::apply_permitted_change(self, path, || {
            let path = self.strip_root(path);
            self.folder.create_dir_all(Path::new(".").join(path.parent().unwrap_or(&path)))?;
            let mut file = self.folder.open_with(path, OpenOptions::new().create(true).append(true))?;
            // A full disk may take only the start of the text, which must not stay.
            let length = file.metadata()?.len();
            file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(length))).and_then(|()| file.sync_all())
        })
    }

    /// Moves a file, a link or a folder.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Path::new(to).parent().map_or(Ok(()), |parent| self.folder.create_dir_all(parent))?;
        self.folder.rename(from, &self.folder, to)
    }

    pub fn create_link(&self, path: &str, target: &Path) -> io::Result<()> {
        Path::new(path).parent().map_or(Ok(()), |parent| self.folder.create_dir_all(parent))?;
        self.folder.symlink_contents(target, path)
    }

    /// Returns whether `path` leads to one of the files in the system prompt.
    pub fn is_prompt_file(&self, path: &str) -> bool {
        PROMPT_FILES.iter().any(|name| self.is_same_file(name, path))
    }

    /// Returns whether `path` leads to something that goes into the context of later turns.
    pub fn is_steering_file(&self, path: &str) -> bool {
        self.is_skill_or_under_any(&[&PROMPT_FILES[..], &[OWN_FOLDER]].concat(), &self.strip_root(path))
    }

    /// Returns whether `path` leads to the agent's instructions or skills.
    pub fn is_instruction_file(&self, path: &str) -> bool {
        self.is_skill_or_under_any(&INSTRUCTION_FILES, &self.strip_root(path))
    }

    /// A skill may be linked from another part of the workspace. If that cannot be found out, any path counts.
    fn is_skill_or_under_any(&self, names: &[&str], path: &Path) -> bool {
        self.is_under_any(&[names, &SKILL_FOLDERS].concat(), path)
            || SkillTree::search_inside(&self.root).ok().is_none_or(|tree| tree.is_linked(&self.resolve_links(path)))
    }

    /// Returns whether this is a shared chat's folder and `path` is one that the chat may only read.
    pub fn is_shared_read_only(&self, path: &Path) -> bool {
        self.home.is_some() && self.shared_read_only_path(path).is_some()
    }

    /// Returns whether the file is untrusted, because a shared chat or a turn that had read outside text wrote it.
    pub fn is_untrusted(&self, path: &str) -> bool {
        !self.marks_of(path).is_empty()
            || self.is_in_shared_chats(path)
            || self.is_shared_read_only(Path::new(path)) && self.main().is_untrusted(path)
    }

    /// Returns the paths of the marks that make a file untrusted. A goal that works in a subfolder keeps its marks there.
    pub(super) fn marks_of(&self, path: &str) -> Vec<PathBuf> {
        let real_path = self.real_path(path);
        let mark_in = |folder: &Path| Some(folder.join(marker_of(real_path.strip_prefix(folder).ok()?)));
        real_path.ancestors().skip(1).filter_map(mark_in).filter(|mark| self.folder.exists(mark)).collect()
    }

    pub(super) fn is_in_shared_chats(&self, path: &str) -> bool {
        self.real_path(path).starts_with(SHARED_CHATS)
    }

    pub fn set_untrusted(&self, path: &str, is_marked: bool) -> io::Result<()> {
        match (self.marker_path(path), is_marked) {
            (mark, _) if self.folder.exists(&mark) == is_marked => Ok(()),
            (mark, true) => self.replace(&mark, b""),
            (mark, false) => self.folder.remove_file(mark),
        }
    }

    /// Returns whether two paths lead to the same file.
    pub fn is_same_file(&self, one: &str, other: &str) -> bool {
        self.real_path(one) == self.real_path(other)
    }

    /// Returns the path within the workspace to which `path` leads, whether or not a file is there.
    pub fn real_path(&self, path: &str) -> PathBuf {
        self.resolve_links(&self.strip_root(path))
    }

    /// Returns the path of the file whose presence marks `path` as untrusted.
    pub fn marker_path(&self, path: &str) -> String {
        marker_of(&self.real_path(path))
    }

    /// Returns the folder beneath which `path` is read, and the path relative to it. In a shared chat, a skill's path
    /// is resolved beneath `skills`, so that it cannot lead to the owner's other files.
    fn source(&self, path: &str) -> io::Result<(Arc<Dir>, PathBuf)> {
        let Some(lent) = self.shared_read_only_path(Path::new(path)) else {
            return Ok((self.folder.clone(), self.strip_root(path)));
        };
        let main = self.main();
        let Some(skills) = skill::folder_of_skills(&lent) else { return Ok((main.folder.clone(), lent)) };
        let source = match (&self.home, lent.strip_prefix(skills)) {
            (Some(home), Ok(rest)) => {
                home.folder.open_dir(skills).map(|open| (Arc::new(open), Path::new(".").join(rest)))
            }
            _ => Ok((self.folder.clone(), lent.clone())),
        };
        match source.and_then(|(folder, path)| folder.metadata(&path).map(|_| (folder, path))) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let linked = main.linked_skills.as_ref().and_then(|linked| linked.locate(&main.root, &lent));
                linked.unwrap_or(Err(error)).map(|(folder, path)| (Arc::new(folder), path))
            }
            source => source,
        }
    }

    /// Returns the normalised `path` if it lies in the instructions or skills that shared chats may read.
    fn shared_read_only_path(&self, path: &Path) -> Option<PathBuf> {
        let path: PathBuf = self.relative(path).components().filter(|&part| part != Component::CurDir).collect();
        let climbs = path.components().any(|part| part == Component::ParentDir);
        (!climbs && SHARED_CHAT_READ_ONLY_PATHS.iter().any(|lent| path.starts_with(lent))).then_some(path)
    }

    /// Returns whether a path that an outside agent names is inside the workspace after following links.
    pub fn contains(&self, path: &Path) -> bool {
        let path = self.relative(path);
        let stays_inside =
            self.folder.canonicalize(&path).err().is_none_or(|error| error.kind() == ErrorKind::NotFound);
        // Agents expand `~`, and may create a missing folder only to leave it again with `..`.
        stays_inside && !path.starts_with("~") && !self.is_under_any(&[], &path)
    }

    /// Returns whether `path` steers later turns, counting the files that outside agents load by themselves.
    pub fn steers_outside_agent(&self, path: &Path) -> bool {
        let path = self.relative(path);
        self.is_steering_file(&path.to_string_lossy())
            || self.is_under_any(&OUTSIDE_AGENT_STEERING_NAMES, &path)
            || self
                .resolve_links(&path)
                .iter()
                .any(|part| OUTSIDE_AGENT_STEERING_NAMES.iter().any(|name| part == *name))
    }

    /// Makes `path` relative to the workspace. An outside agent refers to the workspace by its canonical path.
    fn relative(&self, path: &Path) -> PathBuf {
        let real_root = self.root.canonicalize().unwrap_or_else(|_| self.root.to_path_buf());
        self.strip_root(&path.strip_prefix(real_root).unwrap_or(path).to_string_lossy())
    }

    /// Returns whether `path` lies under one of `names`. A path with `..` after a missing folder could lead anywhere,
    /// so it counts too.
    fn is_under_any(&self, names: &[&str], path: &Path) -> bool {
        let (path, climbs) = (self.resolve_links(path), |part| part == Component::ParentDir);
        path.components().any(climbs) || names.iter().any(|name| path.starts_with(self.resolve_links(Path::new(name))))
    }

    /// Resolves the links in the part of `path` that already exists.
    fn resolve_links(&self, path: &Path) -> PathBuf {
        let existing = |start| Some(self.folder.canonicalize(start).ok()?.join(path.strip_prefix(start).ok()?));
        let real = path.ancestors().find_map(existing).unwrap_or_else(|| path.to_owned());
        real.components().filter(|&part| part != Component::CurDir).collect()
    }

    /// Strips the workspace's root from `path`, if it starts with that.
    fn strip_root(&self, path: &str) -> PathBuf {
        let path = Path::new(path).strip_prefix(&self.root).unwrap_or(Path::new(path));
        if path.as_os_str().is_empty() { ".".into() } else { path.into() }
    }
}

/// Returns the path of the mark for the file at `real_path`. Both are relative to the same workspace.
fn marker_of(real_path: &Path) -> String {
    format!("{UNTRUSTED_MARKS_FOLDER}/{}", digest(real_path.as_os_str().as_encoded_bytes()))
}
