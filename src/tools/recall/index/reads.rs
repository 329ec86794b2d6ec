//! Searches the index, and lists what it holds.

use std::{collections::HashMap, ops::ControlFlow};

use rusqlite::{OptionalExtension, Params, Row};

use super::{BLOCK_SHIFT, Index, Result, from_json};
use crate::{
    calendar::Timestamp,
    domain::recall::{
        Kind, Search, Source, Speaker,
        ranking::{self, MAX_MATCHES, Matches},
        scope::Scope,
        words::{self, Term},
    },
};

/// A passage that a search has found, with the source and the time of its document.
pub struct Found {
    pub source: Source,
    pub at: Timestamp,
    pub position: i64,
    pub speaker: Option<Speaker>,
    pub is_exposed: bool,
    pub text: String,
}

impl Index {
    /// Passes the passages in `scopes` from the days of the search to `each`, best first, until it breaks.
    pub fn search(
        &self,
        search: &Search,
        scopes: &[Scope],
        mut each: impl FnMut(Found) -> ControlFlow<()>,
    ) -> Result<()> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let in_scopes = any_of("scopes", scopes.iter().map(Scope::word));
        let first = search.since.map_or(0, |since| self.ids_of_day(since).0);
        let last = search.until.map_or(i64::MAX, |until| self.ids_of_day(until).1);
        let mut listing =
            self.connection.prepare("SELECT rowid FROM search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid")?;
        let ids: Box<dyn Iterator<Item = _>> = match search.is_listing() {
            true => Box::new(listing.query_map((&in_scopes, first, last), |row| row.get(0))?),
            false => Box::new(self.rank(&search.query, &in_scopes, first, last)?.into_iter().map(Ok)),
        };
        for id in ids {
            if self.passage(id?)?.is_some_and(|found| each(found).is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn rank(&self, query: &str, in_scopes: &str, first: i64, last: i64) -> Result<Vec<i64>> {
        let newest = |condition: String| {
            self.all(
                "SELECT rowid FROM search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?",
                (format!("{condition} AND {in_scopes}"), first, last, MAX_MATCHES as i64),
                |row| row.get(0),
            )
        };
        let has_any = |terms: &[&Term]| any_of("words", terms.iter().map(|term| term.phrase.clone()));
        let mut all = Vec::new();
        for term in words::of_query(query) {
            all.push(Matches { newest: newest(has_any(&[&term]))?, older: Vec::new(), term });
        }
        for index in 0..all.len() {
            let (term, partners) = (&all[index].term, ranking::partners(&all[index].term, &all));
            if all[index].is_common() && !partners.is_empty() {
                all[index].older = newest(format!("{} AND {}", has_any(&[term]), has_any(&partners)))?;
            }
        }
        let passages: i64 = self.get("passages")?.unwrap_or_default();
        Ok(ranking::rank(&all, passages as usize))
    }

    fn passage(&self, id: i64) -> Result<Option<Found>> {
        let mut passage = self.connection.prepare_cached(
            "SELECT source, at, speaker, is_exposed, text FROM passages JOIN documents ON documents.id = document
             WHERE passages.id = ?",
        )?;
        let read = |row: &Row| {
            Ok(Found {
                source: from_json(&row.get::<_, String>("source")?)?,
                at: Timestamp::from_millis(row.get("at")?),
                position: id % (1 << BLOCK_SHIFT),
                speaker: row.get::<_, Option<String>>("speaker")?.and_then(|speaker| speaker.parse().ok()),
                is_exposed: row.get("is_exposed")?,
                text: row.get("text")?,
            })
        };
        Ok(passage.query_one([id], read).optional()?)
    }

    /// Returns the stamp of each note in the folder, by its path.
    pub fn note_stamps(&self, folder: &str) -> Result<HashMap<String, Option<String>>> {
        let stamps = self.all("SELECT key, stamp FROM documents WHERE collection = ?", [folder], |row| row.try_into());
        Ok(stamps?.into_iter().collect())
    }

    /// Returns the path of each note in the folder that is not searched, and the reason.
    pub fn skipped_notes(&self, folder: &str) -> Result<Vec<(String, String)>> {
        let skipped = "SELECT key, problem FROM documents INDEXED BY documents_skipped
                       WHERE collection = ? AND problem IS NOT NULL ORDER BY key";
        self.all(skipped, [folder], |row| row.try_into())
    }

    /// Returns the `seq` of up to `limit` of the indexed turns or runs, in order from the first after `after`.
    pub fn records_after(&self, kind: Kind, after: i64, limit: i64) -> Result<Vec<i64>> {
        let records = "SELECT key FROM documents WHERE collection = ? AND key > ? ORDER BY key LIMIT ?";
        self.all(records, (kind.as_str(), after, limit), |row| row.get(0))
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }
}

/// Returns the FTS5 condition that `column` has one of `phrases`. Each is quoted, so none of its text is syntax.
fn any_of(column: &str, phrases: impl Iterator<Item = String>) -> String {
    let quoted: Vec<_> = phrases.map(|phrase| format!("\"{}\"", phrase.replace('"', "\"\""))).collect();
    format!("{column} : ({})", quoted.join(" OR "))
}
