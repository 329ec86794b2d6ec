//! Adds documents to the index and removes them. Each public method is one transaction, and is safe to repeat.

use std::ops::RangeInclusive;

use rusqlite::{OptionalExtension, ToSql};
use serde_json::json;

use super::{Index, READ_POSITION, Result};
use crate::domain::recall::{Document, Kind, ReadPosition, Source, Speaker, ids, scope::Scope, words};

/// A note as it was read from its file.
pub struct IndexedNote {
    pub document: Document,
    /// The stamp of the file that was read, or `None` if reading it failed and is to be tried again.
    pub stamp: Option<String>,
    /// Why the note is not searched.
    pub problem: Option<String>,
}

impl Index {
    pub fn add_history(&self, mut documents: Vec<Document>, position: &ReadPosition) -> Result<()> {
        // FTS5 writes out what it has gathered whenever an id goes back, so each session's turns are added together.
        documents.sort_by_cached_key(|Document { source, .. }| (source.kind() == Kind::Chats).then(|| source.name()));
        let transaction = self.begin()?;
        documents.iter().try_for_each(|document| self.replace(document, None, None))?;
        self.set(READ_POSITION, &json!(position).to_string())?;
        Ok(transaction.commit()?)
    }

    pub fn add_notes(&self, notes: &[IndexedNote]) -> Result<()> {
        let transaction = self.begin()?;
        for IndexedNote { document, stamp, problem } in notes {
            self.replace(document, stamp.as_deref(), problem.as_deref())?;
        }
        Ok(transaction.commit()?)
    }

    pub fn remove_notes(&self, folder: &str, paths: &[String]) -> Result<()> {
        let transaction = self.begin()?;
        paths.iter().try_for_each(|path| self.remove(folder, path))?;
        Ok(transaction.commit()?)
    }

    pub fn remove_records(&self, kind: Kind, records: &[i64]) -> Result<()> {
        let transaction = self.begin()?;
        records.iter().try_for_each(|seq| self.remove(kind.as_str(), seq))?;
        Ok(transaction.commit()?)
    }

    fn replace(&self, document: &Document, stamp: Option<&str>, problem: Option<&str>) -> Result<()> {
        let Document { source, at, passages } = document;
        let (collection, key): (&str, &dyn ToSql) = match source {
            Source::Note { folder, path } => (folder, path),
            Source::Turn { record, .. } | Source::Result { record, .. } => (source.kind().as_str(), &record.seq),
        };
        self.remove(collection, key)?;
        let (scopes, count) = (source.scopes(), passages.len() as i64);
        let parts = scopes.iter().filter_map(Scope::part_word).collect::<Vec<_>>().join(" ");
        let shelf = self.add_to_shelf(&scopes[0].shelf(), count)?;
        let day = ids::range(shelf, Some(*at), Some(*at), &self.zone);
        // Neighbours are returned with a match, so only turns that have the same scopes may be neighbours.
        let thread = (source.kind() == Kind::Chats).then(|| format!("{} {parts}", day.start()));
        let (first, source) = (self.first_id(count, day, thread.as_deref())?, json!(source).to_string());
        self.connection.prepare_cached("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute((
            first,
            count,
            shelf,
            collection,
            key,
            thread,
            stamp,
            problem,
            at.millis(),
            source,
        ))?;
        let mut add_passage = self.connection.prepare_cached("INSERT INTO passages VALUES (?, ?, ?, ?, ?)")?;
        let mut add_words =
            self.connection.prepare_cached("INSERT INTO search (rowid, words, parts) VALUES (?, ?, ?)")?;
        let common_words = words::of_document(document, &self.zone);
        for (passage, id) in passages.iter().zip(first..) {
            add_passage.execute((
                id,
                first,
                passage.speaker.map(Speaker::as_str),
                passage.is_exposed,
                &passage.text,
            ))?;
            add_words.execute((id, format!("{} {common_words}", words::of_passage(passage)), &parts))?;
        }
        Ok(())
    }

    /// Counts `passages` more on a shelf, which may be new, and returns its number.
    fn add_to_shelf(&self, name: &str, passages: i64) -> Result<i64> {
        let add =
            "INSERT INTO shelves (name, passages) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET passages = passages + ?2";
        self.connection.prepare_cached(add)?.execute((name, passages))?;
        Ok(self
            .connection
            .prepare_cached("SELECT id FROM shelves WHERE name = ?")?
            .query_one([name], |row| row.get(0))?)
    }

    fn first_id(&self, count: i64, day: RangeInclusive<i64>, thread: Option<&str>) -> Result<i64> {
        let end = |sql, params: &[&dyn ToSql]| {
            self.connection.prepare_cached(sql)?.query_one(params, |row| row.get::<_, i64>(0)).optional()
        };
        let thread_end =
            end("SELECT id + passages FROM documents WHERE thread = ? ORDER BY id DESC LIMIT 1", &[&thread])?;
        let day_end = end(
            "SELECT id + passages FROM documents WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1",
            &[day.start(), day.end()],
        )?;
        Ok(ids::first_of_document(count, thread_end, day_end.unwrap_or(*day.start())))
    }

    fn remove(&self, collection: &str, key: &dyn ToSql) -> Result<()> {
        let find = "SELECT id, passages, shelf FROM documents WHERE collection = ? AND key = ?";
        let found = self.connection.prepare_cached(find)?.query_one((collection, key), |row| row.try_into());
        let Some((first, count, shelf)): Option<(i64, i64, i64)> = found.optional()? else { return Ok(()) };
        self.connection.prepare_cached("DELETE FROM documents WHERE id = ?")?.execute([first])?;
        self.connection
            .prepare_cached("UPDATE shelves SET passages = passages - ? WHERE id = ?")?
            .execute([count, shelf])?;
        for id in first..first + count {
            self.connection.prepare_cached("DELETE FROM passages WHERE id = ?")?.execute([id])?;
            self.connection.prepare_cached("DELETE FROM search WHERE rowid = ?")?.execute([id])?;
        }
        Ok(())
    }
}
