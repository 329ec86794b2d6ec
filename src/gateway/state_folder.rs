//! Prepares the state folder: takes its lock, reads or creates its tokens, and binds its socket.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::Path,
    time::{Duration, Instant},
};

use secrecy::SecretString;
use tokio::net::UnixListener;

use crate::{
    config::Paths,
    domain::base::{problem::Problem, secret},
    store::TEMP_COPY_PREFIX,
};

/// How long to keep retrying the lock. A child that a dead gateway had just forked shares that gateway's lock until the
/// child calls `exec`.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// The locked state folder. No other gateway can use the folder until this value is dropped.
pub struct StateFolder {
    paths: Paths,
    pub token: SecretString,
    /// The token for `/metrics`. It is `None` only if its file could not be used, as when the disk is too full to
    /// create it.
    pub metrics_token: Option<SecretString>,
    /// The lock file's device and inode, which no other locked file on this host shares.
    pub lock_id: String,
    lock: File,
}

impl StateFolder {
    pub async fn acquire(paths: &Paths) -> Result<Self, Problem> {
        create(&paths.state).map_err(cannot_use(&paths.state))?;
        Self::with_lock(paths, lock(paths).await?)
    }

    /// Prepares a folder whose `lock` is already held.
    pub fn with_lock(paths: &Paths, lock: File) -> Result<Self, Problem> {
        remove_temp_files(&paths.state);
        // The database file is created here with mode 0600, because SQLite copies that mode to its other files.
        private_file(&paths.database()).map_err(cannot_use(&paths.database()))?;
        let (control, metrics) = (paths.token(), paths.metrics_token());
        let metrics_token = read_or_create_token(&metrics)
            .inspect_err(|error| tracing::warn!(%error, "cannot use {}: {error}", metrics.display()))
            .ok();
        let token = read_or_create_token(&control).map_err(cannot_use(&control))?;
        let lock_id = file_id(&lock.metadata().map_err(cannot_use(&paths.lock()))?);
        Ok(Self { paths: paths.clone(), token, metrics_token, lock_id, lock })
    }

    /// Returns another handle on the lock, which stays held for as long as either is open.
    pub fn share_lock(&self) -> io::Result<OwnedFd> {
        self.lock.try_clone().map(OwnedFd::from)
    }

    pub fn listen(&self) -> Result<UnixListener, Problem> {
        let socket = self.paths.socket();
        fs::remove_file(&socket).ok();
        let listener = UnixListener::bind(&socket).map_err(cannot_use(&socket))?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600)).map_err(cannot_use(&socket))?;
        Ok(listener)
    }

    /// Removes the socket, and unlocks the folder.
    pub fn release(self) {
        // If the folder was deleted and recreated, the socket at that path belongs to another gateway.
        if fs::metadata(self.paths.lock()).is_ok_and(|lock| file_id(&lock) == self.lock_id) {
            fs::remove_file(self.paths.socket()).ok();
        }
    }
}

fn file_id(file: &fs::Metadata) -> String {
    format!("{}:{}", file.dev(), file.ino())
}

fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // The permissions of a folder that already has contents are left to its owner.
    if fs::read_dir(folder)?.next().is_none() {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).ok();
    }
    Ok(())
}

/// Deletes leftover temporary files. A crash during a backup or a restore leaves a copy of the whole database.
fn remove_temp_files(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for draft in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(TEMP_COPY_PREFIX)) {
        fs::remove_file(draft.path()).ok();
    }
}

async fn lock(paths: &Paths) -> Result<File, Problem> {
    let (path, started) = (paths.lock(), Instant::now());
    let mut file = private_file(&path).map_err(cannot_use(&path))?;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_WAIT => tokio::time::sleep(LOCK_RETRY).await,
            Err(TryLockError::WouldBlock) => {
                let pid = io::read_to_string(&file).unwrap_or_default();
                let message = format!("a gateway is already running on {}, as process {pid}", paths.state.display());
                return Err(Problem::failed(message).hint("Stop it with `tend stop`, or give another --state-dir."));
            }
            Err(TryLockError::Error(error)) => return Err(cannot_use(&path)(error)),
        }
    }
    // The process id is used only in the message above, so a full disk need not stop the boot.
    file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).ok();
    Ok(file)
}

/// Reads the token at `path`, creating it if needed. A token survives restarts, so that clients can store it.
fn read_or_create_token(path: &Path) -> io::Result<SecretString> {
    let mut file = private_file(path)?;
    let mut token = io::read_to_string(&file)?.trim().to_owned();
    if token.is_empty() {
        token = secret::random()?;
        file.write_all(token.as_bytes())?;
    }
    Ok(token.into())
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn cannot_use(path: &Path) -> impl Fn(io::Error) -> Problem {
    move |error| {
        let hint = "Give a --state-dir that you can write to, with a path under 95 bytes.";
        Problem::failed(format!("cannot use {}: {error}", path.display())).hint(hint)
    }
}
