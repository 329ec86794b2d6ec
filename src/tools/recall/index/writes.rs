//! Adds documents to the index and removes them. Each public method is one transaction, and is safe to repeat.

use rusqlite::{OptionalExtension, ToSql};
use serde_json::json;

use super::{BLOCK_SHIFT, Index, READ_POSITION, Result};
use crate::domain::recall::{Document, Kind, ReadPosition, Source, Speaker, scope::Scope, words};

/// A note as it was read from its file.
pub struct IndexedNote {
    pub document: Document,
    /// The stamp of the file that was read, or `None` if reading it failed and is to be tried again.
    pub stamp: Option<String>,
    /// Why the note is not searched.
    pub problem: Option<String>,
}

impl Index {
    pub fn add_history(&self, documents: &[Document], position: &ReadPosition) -> Result<()> {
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
        let scopes = source.scopes().iter().map(Scope::word).collect::<Vec<_>>().join(" ");
        let day = self.ids_of_day(*at);
        // Neighbours are returned with a match, so only the turns that have the same scopes share a block.
        let thread = (source.kind() == Kind::Chats).then(|| format!("{} {scopes}", day.0));
        let (first, count) = (self.next_id(day, thread.as_deref())?, passages.len() as i64);
        let source = json!(source).to_string();
        self.connection.prepare_cached("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute((
            first,
            count,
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
            self.connection.prepare_cached("INSERT INTO search (rowid, words, scopes) VALUES (?, ?, ?)")?;
        let common_words = words::of_document(document, &self.zone);
        for (passage, id) in passages.iter().zip(first..) {
            add_passage.execute((
                id,
                first,
                passage.speaker.map(Speaker::as_str),
                passage.is_exposed,
                &passage.text,
            ))?;
            add_words.execute((id, format!("{} {common_words}", words::of_passage(passage)), &scopes))?;
        }
        self.count_passages(count)
    }

    /// Returns the id for a document's first passage: the one after its thread's last, or else the start of a new block.
    fn next_id(&self, day: (i64, i64), thread: Option<&str>) -> Result<i64> {
        let mut end_of_thread = self
            .connection
            .prepare_cached("SELECT id + passages FROM documents WHERE thread = ? ORDER BY id DESC LIMIT 1")?;
        if let Some(id) = end_of_thread.query_one([thread], |row| row.get(0)).optional()? {
            return Ok(id);
        }
        let mut last = self.connection.prepare_cached("SELECT max(id) FROM documents WHERE id BETWEEN ? AND ?")?;
        let last: Option<i64> = last.query_one(day, |row| row.get(0))?;
        Ok(last.map_or(day.0, |last| ((last >> BLOCK_SHIFT) + 1) << BLOCK_SHIFT))
    }

    fn remove(&self, collection: &str, key: &dyn ToSql) -> Result<()> {
        let mut find =
            self.connection.prepare_cached("SELECT id, passages FROM documents WHERE collection = ? AND key = ?")?;
        let found = find.query_one((collection, key), |row| <(i64, i64)>::try_from(row)).optional()?;
        let Some((first, count)) = found else { return Ok(()) };
        self.connection.prepare_cached("DELETE FROM documents WHERE id = ?")?.execute([first])?;
        for id in first..first + count {
            self.connection.prepare_cached("DELETE FROM passages WHERE id = ?")?.execute([id])?;
            self.connection.prepare_cached("DELETE FROM search WHERE rowid = ?")?.execute([id])?;
        }
        self.count_passages(-count)
    }

    fn count_passages(&self, added: i64) -> Result<()> {
        let mut count =
            self.connection.prepare_cached("UPDATE settings SET value = value + ? WHERE name = 'passages'")?;
        Ok(count.execute([added]).map(drop)?)
    }
}
