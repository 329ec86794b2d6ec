//! Detects that the config file has been saved.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// How long the file must go without a write before it is read. One save in an editor causes several events.
const SAVE_DEBOUNCE: Duration = Duration::from_millis(100);

/// Watches the config file, and debounces the writes to it.
pub struct ConfigWatcher {
    written: Arc<Notify>,
    last_write: Instant,
    check_at: Option<Instant>,
    _watcher: Option<RecommendedWatcher>,
}

impl ConfigWatcher {
    pub fn watch(config: &Path) -> Self {
        let written = Arc::new(Notify::new());
        let watcher = start(config, written.clone()).inspect_err(|error| {
            tracing::warn!(%error, "cannot watch {}: {error}; after a change, run `tend reload`", config.display());
        });
        Self { written, last_write: Instant::now(), check_at: None, _watcher: watcher.ok().flatten() }
    }

    /// Waits until the file is due to be read, and returns how long ago it was last written.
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

/// Starts the file watcher, or returns `None` if the config's folder does not exist. Editors replace a file rather than
/// write to it, so folders are watched: the config's own and, if it is a symlink, its target's.
fn start(config: &Path, written: Arc<Notify>) -> notify::Result<Option<RecommendedWatcher>> {
    let in_real_folder = || Some(config.parent()?.canonicalize().ok()?.join(config.file_name()?));
    let files: Vec<PathBuf> = in_real_folder().into_iter().chain(config.canonicalize()).collect();
    if files.is_empty() {
        return Ok(None);
    }
    let wanted = files.clone();
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| event.need_rescan() || event.paths.iter().any(|path| wanted.contains(path))) {
            written.notify_one();
        }
    };
    let mut watcher =
        RecommendedWatcher::new(on_event, notify::Config::default().with_event_kinds(EventKindMask::CORE))?;
    files
        .iter()
        .filter_map(|file| file.parent())
        .try_for_each(|folder| watcher.watch(folder, RecursiveMode::NonRecursive))?;
    Ok(Some(watcher))
}
