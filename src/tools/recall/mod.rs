//! Searches an agent's notes, transcripts and past results, for the tool `recall` and for `tend recall`.
//!
//! A search first brings the index up to date, and then checks each hit against the store. So it finds all that is
//! there, and nothing that has been deleted, whichever gateway or editor made the change.

pub mod editing;
mod index;
mod notes;
mod tool;
mod updates;

use std::{collections::HashSet, ops::ControlFlow};

use tokio::sync::Mutex;

use self::{
    index::{Found, Index, IndexError},
    notes::Listing,
    updates::OpenIndex,
};
use super::Workspace;
use crate::{
    config::Config,
    domain::{
        base::problem::Problem,
        recall::{
            Kind, Search, Source,
            hits::{Hit, Recalled},
            scope::{Audience, Scope},
        },
    },
    heap,
    store::{Store, StoreError},
};

/// Searches take turns, so that no two of them index the same documents, and none uses an index that another deletes.
static INDEX_IN_USE: Mutex<()> = Mutex::const_new(());

#[derive(Debug, thiserror::Error)]
enum RecallError {
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error("{0}")]
    Other(Problem),
}

type Result<T> = std::result::Result<T, RecallError>;

impl From<Problem> for RecallError {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl From<StoreError> for RecallError {
    fn from(error: StoreError) -> Self {
        Self::Other(error.into())
    }
}

/// What one audience can search.
pub struct Memory<'a> {
    config: &'a Config,
    store: &'a Store,
    audience: Audience,
    /// The folder with the notes.
    workspace: Workspace,
}

impl<'a> Memory<'a> {
    /// Returns all that the owner can search of an agent's.
    pub async fn of_owner(config: &'a Config, store: &'a Store, agent: &str) -> std::result::Result<Self, Problem> {
        config.agent(agent).map_err(Problem::not_found)?;
        let workspace =
            Workspace::for_agent(config, agent, None, None).await.map_err(|it| Problem::failed(it.cause))?;
        Ok(Self { config, store, audience: Audience::owner_of(agent), workspace })
    }

    /// Makes the search. If the index turns out to be damaged or outdated, it is built again first.
    pub async fn search(&self, search: &Search) -> std::result::Result<Recalled, Problem> {
        let is_asked_for = |kind| search.kind.is_none_or(|asked| asked == kind);
        let mut scopes: Vec<_> = self.audience.history.iter().filter(|it| is_asked_for(it.kind)).cloned().collect();
        let mut listing = None;
        if self.audience.sees_notes && is_asked_for(Kind::Notes) {
            scopes.push(Scope::folder(&notes::folder_name(&self.workspace)));
            listing = Some(self.listing().await?);
        } else if scopes.is_empty() {
            return Ok(Recalled::default());
        }
        let (_in_use, path) = (INDEX_IN_USE.lock().await, self.config.paths.recall_index());
        let mut recalled = self.search_index(search, &scopes, listing.as_ref()).await;
        if let Err(RecallError::Index(IndexError::Unusable(cause))) = &recalled {
            tracing::warn!("the index for recall is built again, as {cause}");
            recalled = match Index::delete(&path) {
                Ok(()) => self.search_index(search, &scopes, listing.as_ref()).await,
                Err(error) => Err(IndexError::from(error).into()),
            };
        }
        heap::release_free_memory();
        recalled.map_err(|error| match error {
            RecallError::Index(error) => Problem::failed(format!("cannot use the index {}: {error}", path.display())),
            RecallError::Other(problem) => problem,
        })
    }

    async fn listing(&self) -> std::result::Result<Listing, Problem> {
        let others: Vec<_> = self.config.agents.values().map(|agent| agent.workspace.clone()).collect();
        self.workspace.run(move |workspace| Listing::of(workspace, &others)).await.map_err(Problem::failed)
    }

    async fn search_index(&self, search: &Search, scopes: &[Scope], listing: Option<&Listing>) -> Result<Recalled> {
        let index = OpenIndex::open(self.config).await?;
        let mut skipped = Vec::new();
        if let Some(listing) = listing {
            index.update_notes(&self.workspace, listing, self.config).await?;
            let folder = notes::folder_name(&self.workspace);
            skipped = index.run(move |index| index.skipped_notes(&folder)).await?;
            skipped.extend(listing.skipped.iter().cloned());
        }
        index.add_new_history(self.store).await?;
        let (mut found, mut has_withheld) = self.find(&index, search, scopes).await?;
        if !self.without_deleted(&mut found).await? {
            index.remove_deleted_history(self.store).await?;
            (found, has_withheld) = self.find(&index, search, scopes).await?;
            self.without_deleted(&mut found).await?;
        }
        Ok(Recalled {
            has_more: found.len() > search.limit,
            has_withheld,
            hits: found.into_iter().take(search.limit).map(into_hit).collect(),
            skipped: skipped.into_iter().map(|(path, why)| format!("{path} ({why})")).collect(),
        })
    }

    /// Returns the passages that the search asks for, and one more if there is one. `is_exposed` is set on each that
    /// this audience cannot trust. Also returns whether any was left out for that reason.
    async fn find(&self, index: &OpenIndex, search: &Search, scopes: &[Scope]) -> Result<(Vec<Found>, bool)> {
        let (search, scopes, audience) = (search.clone(), scopes.to_vec(), self.audience.clone());
        let find = move |index: &Index, workspace: &Workspace| {
            let (mut kept, mut passed, mut results) = (Vec::new(), 0, HashSet::new());
            let mut has_withheld = false;
            index.search(&search, &scopes, |mut found| {
                found.is_exposed |= match &found.source {
                    Source::Note { path, .. } => workspace.is_untrusted(path),
                    source => audience.is_stranger_to(source),
                };
                let kind = found.source.kind();
                let (is_in_range, is_barred) = (search.covers(kind, found.at), search.only_trusted && found.is_exposed);
                has_withheld |= is_in_range && is_barred;
                // A job that reports the same thing each hour would crowd out everything else.
                if is_in_range
                    && !is_barred
                    && (kind != Kind::Results || results.insert((found.source.name(), found.text.clone())))
                {
                    passed += 1;
                    kept.extend((passed > search.offset).then_some(found));
                }
                if kept.len() > search.limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            Ok((kept, has_withheld))
        };
        index.run_in(&self.workspace, find).await
    }

    /// Drops the passages whose turn or run has been deleted, and returns whether there were none.
    async fn without_deleted(&self, found: &mut Vec<Found>) -> Result<bool> {
        let mut records: Vec<_> =
            found.iter().filter_map(|found| Some((found.source.kind(), found.source.record()?.clone()))).collect();
        records.dedup();
        let deleted = self.store.deleted_records(records).await?;
        found.retain(|found| found.source.record().is_none_or(|record| !deleted.contains(record)));
        Ok(deleted.is_empty())
    }
}

fn into_hit(Found { source, at, position, speaker, is_exposed, text }: Found) -> Hit {
    let run = source.record().map(|record| record.run.clone());
    Hit { text, source: source.name(), at, kind: source.kind(), speaker, run, untrusted: is_exposed, position }
}

/// Removes from the index what has been reset or pruned, so that no copy outlives it. An index that cannot be used is
/// deleted, and the next search builds it again. This does nothing while a search runs.
pub async fn prune_recall_index(config: &Config, store: &Store) {
    let path = config.paths.recall_index();
    let Some(_in_use) = INDEX_IN_USE.try_lock().ok().filter(|_| path.exists()) else { return };
    match async { OpenIndex::open(config).await?.remove_deleted_history(store).await }.await {
        Ok(()) => heap::release_free_memory(),
        Err(RecallError::Index(IndexError::Unusable(_))) => drop(Index::delete(&path)),
        Err(error) => tracing::warn!("cannot prune the index for recall: {error}"),
    }
}
