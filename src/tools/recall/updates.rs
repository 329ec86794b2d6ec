//! Brings the index up to date with the notes and the store. That happens when a search needs it, so a gateway whose
//! agents never search keeps no index, and ending a run costs nothing more.

use std::sync::{Arc, Mutex, PoisonError};

use super::{
    RecallError, Result,
    index::{self, Index, IndexError},
    notes::{self, Listing, NoteFile},
};
use crate::{
    config::Config,
    domain::{
        base::problem::Problem,
        gateway::panic::Panicked,
        recall::{Kind, documents::MAX_NOTE_BYTES},
    },
    store::{NewHistory, Store},
    tools::Workspace,
};

/// How much of the notes is held in memory at a time while they are indexed.
const NOTE_BYTES_PER_BATCH: u64 = MAX_NOTE_BYTES as u64;
/// How many indexed turns or runs are compared with the store at a time.
const RECORDS_PER_BATCH: i64 = 5000;

/// An open index, which works off the event loop.
pub struct OpenIndex(Arc<Mutex<Index>>);

impl OpenIndex {
    pub async fn open(config: &Config) -> Result<Self> {
        let (path, zone) = (config.paths.recall_index(), config.catalog.zone.clone());
        off_the_loop(move || Index::open(&path, zone)).await.map(|index| Self(Arc::new(Mutex::new(index))))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Index) -> index::Result<T> + Send + 'static,
    ) -> Result<T> {
        let index = self.0.clone();
        off_the_loop(move || work(&index.lock().unwrap_or_else(PoisonError::into_inner))).await
    }

    /// Like `run`, for work that also looks at a workspace, whose disk may hang.
    pub async fn run_in<T: Send + 'static>(
        &self,
        workspace: &Workspace,
        work: impl FnOnce(&Index, &Workspace) -> index::Result<T> + Send + 'static,
    ) -> Result<T> {
        let index = self.0.clone();
        let done = workspace.run(move |folder| work(&index.lock().unwrap_or_else(PoisonError::into_inner), folder));
        Ok(done.await.map_err(Problem::failed)??)
    }

    /// Indexes the notes that are new or have changed, and removes those that are gone.
    pub async fn update_notes(&self, workspace: &Workspace, listing: &Listing, config: &Config) -> Result<()> {
        let (folder, stamp) = (notes::folder_name(workspace), listing.stamp());
        let indexed = self.run({
            let (folder, stamp) = (folder.clone(), Some(stamp.clone()));
            move |index| (index.folder_stamp(&folder)? != stamp).then(|| index.note_stamps(&folder)).transpose()
        });
        let Some(mut indexed) = indexed.await? else { return Ok(()) };
        let has_changed = |file: &&NoteFile| indexed.remove(&file.path).flatten() != Some(file.stamp());
        let changed: Vec<_> = listing.files.iter().filter(has_changed).cloned().collect();
        let mut are_all_read = true;
        for batch in batches(changed) {
            let (redactor, zone) = (config.secrets.redactor.clone(), config.catalog.zone.clone());
            let read = workspace.run(move |workspace| {
                batch.iter().map(|file| notes::read(workspace, file, &redactor, &zone)).collect::<Vec<_>>()
            });
            let notes = read.await.map_err(Problem::failed)?;
            are_all_read &= notes.iter().all(|note| note.stamp.is_some());
            self.run(move |index| index.add_notes(&notes)).await?;
        }
        self.run(move |index| {
            index.remove_notes(&folder, &Vec::from_iter(indexed.into_keys()))?;
            index.set_folder_stamp(&folder, if are_all_read { &stamp } else { "" })
        })
        .await
    }

    /// Indexes the turns and the results that have been stored since the last search.
    pub async fn add_new_history(&self, store: &Store) -> Result<()> {
        loop {
            let from = self.run(Index::read_position).await?;
            let batch = store.history_after(from.clone()).await?;
            let NewHistory { documents, position, has_more } =
                batch.ok_or_else(|| IndexError::Unusable("it was built from another database".to_owned()))?;
            if position != from {
                self.run(move |index| index.add_history(documents, &position)).await?;
            }
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Removes the turns and the results that the store no longer has.
    pub async fn remove_deleted_history(&self, store: &Store) -> Result<()> {
        for kind in [Kind::Chats, Kind::Results] {
            let mut after = 0;
            loop {
                let mut records = self.run(move |index| index.records_after(kind, after, RECORDS_PER_BATCH)).await?;
                let (Some(&first), Some(&last)) = (records.first(), records.last()) else { break };
                let stored = store.records_within(kind, first..=last).await?;
                records.retain(|seq| stored.binary_search(seq).is_err());
                self.run(move |index| index.remove_records(kind, &records)).await?;
                after = last;
            }
        }
        Ok(())
    }
}

/// Cuts the files into batches. In the order of their names, daily notes get rising ids, which FTS5 adds fastest.
fn batches(mut files: Vec<NoteFile>) -> Vec<Vec<NoteFile>> {
    files.sort_by(|one, other| one.path.cmp(&other.path));
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for file in files {
        bytes += file.bytes;
        match batches.last_mut().filter(|_| bytes <= NOTE_BYTES_PER_BATCH) {
            Some(batch) => batch.push(file),
            None => {
                bytes = file.bytes;
                batches.push(vec![file]);
            }
        }
    }
    batches
}

async fn off_the_loop<T: Send + 'static>(work: impl FnOnce() -> index::Result<T> + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await.map_err(|_| Problem::failed(Panicked.to_string()))?;
    done.map_err(RecallError::Index)
}
