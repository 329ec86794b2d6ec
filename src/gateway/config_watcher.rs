//! Detects that a file of the config has been saved, added or removed.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::config::{BeforeRead, Location, NamePattern};

/// How long the files must go without a write before they are read. One save in an editor causes several events.
const SAVE_DEBOUNCE: Duration = Duration::from_millis(100);

/// Debounces the writes that a `FileWatch` sees.
pub struct ConfigWatcher {
    written: Arc<Notify>,
    last_write: Instant,
    check_at: Option<Instant>,
}

impl ConfigWatcher {
    pub fn of(watch: &FileWatch) -> Self {
        Self { written: watch.written.clone(), last_write: Instant::now(), check_at: None }
    }

    /// Waits until the config is due to be read, and returns how long ago it was last written.
    pub async fn next(&mut self) -> Duration {
        loop {
            match self.check_at {
                None => self.written.notified().await,
                Some(at) if timeout_at(at, self.written.notified()).await.is_err() => {
                    self.check_at = None;
                    return self.last_write.elapsed();
                }
                Some(_) => {}
            }
            self.last_write = Instant::now();
            self.check_again_after(SAVE_DEBOUNCE);
        }
    }

    pub fn check_again_after(&mut self, wait: Duration) {
        self.check_at = Some(Instant::now() + wait);
    }
}

/// Watches what one load of the config has read, whether or not that load succeeded. Each load begins a new watch,
/// because patterns, links and folders may all have changed.
#[derive(Clone, Default)]
pub struct FileWatch {
    written: Arc<Notify>,
    wanted: Arc<Mutex<WantedPaths>>,
    /// The watcher, which is started for the first folder.
    watcher: Arc<Mutex<Option<RecommendedWatcher>>>,
}

#[derive(Default)]
struct WantedPaths {
    exact: HashSet<PathBuf>,
    patterns: Vec<(PathBuf, NamePattern)>,
    /// The folders that are watched for those paths.
    folders: HashSet<PathBuf>,
    /// True once the watch of any folder has succeeded.
    is_active: bool,
}

impl WantedPaths {
    fn contains(&self, path: &Path) -> bool {
        let is_match = |(folder, pattern): &(PathBuf, NamePattern)| {
            path.parent() == Some(folder.as_path()) && path.file_name().is_some_and(|name| pattern.matches(name))
        };
        self.exact.contains(path) || self.patterns.iter().any(is_match)
    }
}

impl FileWatch {
    /// Returns a watch of nothing yet, which reports to the same `ConfigWatcher`.
    pub fn begin_anew(&self) -> Self {
        Self { written: self.written.clone(), ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        lock(&self.wanted).is_active
    }

    /// Returns the function through which a load adds to this watch.
    pub fn before_read(&self) -> BeforeRead {
        let watch = self.clone();
        Arc::new(move |location: &Location| watch.add(location))
    }

    fn add(&self, location: &Location) {
        let paths = location.resolve();
        paths.iter().for_each(|path| self.add_path(path));
        if let Some((folder, pattern)) = paths.first().filter(|folder| folder.is_dir()).zip(location.pattern.clone()) {
            lock(&self.wanted).patterns.push((folder.clone(), pattern));
            self.add_folder(folder);
        }
    }

    /// Watches `path` through its folder, since editors replace a file rather than write to it. If that folder is
    /// missing, watches for the first missing folder on the way to it.
    fn add_path(&self, path: &Path) {
        let Some(folder) = path.parent() else { return };
        if !folder.is_dir() {
            self.add_path(folder);
        }
        // The folder may have been created just before the watch for it began.
        if folder.is_dir() {
            lock(&self.wanted).exact.insert(path.to_owned());
            self.add_folder(folder);
        }
    }

    fn add_folder(&self, folder: &Path) {
        if !lock(&self.wanted).folders.insert(folder.to_owned()) {
            return;
        }
        match self.watch(folder) {
            Ok(()) => lock(&self.wanted).is_active = true,
            Err(error) => {
                tracing::warn!(%error, "cannot watch {}: {error}; after a change, run `tend reload`", folder.display());
            }
        }
    }

    fn watch(&self, folder: &Path) -> notify::Result<()> {
        let (wanted, written) = (self.wanted.clone(), self.written.clone());
        let on_event = move |event: notify::Result<notify::Event>| {
            let is_wanted = |path: &PathBuf| lock(&wanted).contains(path);
            if event.is_ok_and(|event| event.need_rescan() || event.paths.iter().any(is_wanted)) {
                written.notify_one();
            }
        };
        let settings = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let mut slot = lock(&self.watcher);
        let watcher = slot.take().map_or_else(|| RecommendedWatcher::new(on_event, settings), Ok)?;
        slot.insert(watcher).watch(folder, RecursiveMode::NonRecursive)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
