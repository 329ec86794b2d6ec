//! Searches the index, and lists what it holds.

use std::{
    collections::HashMap,
    ops::{ControlFlow, RangeInclusive},
};

use rusqlite::{OptionalExtension, Params, Row};

use super::{Index, Result, from_json};
use crate::{
    calendar::Timestamp,
    domain::{
        base::StringEnum,
        recall::{
            Kind, Search, Source, Speaker, ids,
            ranking::{self, MAX_MATCHES, Matches, ShelfMatches},
            scope::Scope,
            words::{self, Term},
        },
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

/// What one search may see of one shelf.
struct Shelf {
    passages: usize,
    ids: RangeInclusive<i64>,
    /// The FTS5 condition for the parts that may be seen, unless the whole shelf may be.
    in_parts: Option<String>,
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
        let shelves = self.shelves(search, scopes)?;
        let mut offer = |ids: &mut dyn Iterator<Item = rusqlite::Result<i64>>| -> Result<ControlFlow<()>> {
            for id in ids {
                if self.passage(id?)?.is_some_and(|found| each(found).is_break()) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        if !search.is_listing() {
            let terms = words::of_query(&search.query);
            let matches = shelves.iter().map(|shelf| self.matches(shelf, &terms)).collect::<Result<Vec<_>>>()?;
            return offer(&mut ranking::rank(&matches).into_iter().map(Ok)).map(drop);
        }
        for Shelf { ids, in_parts, .. } in shelves {
            let mut listing = self.connection.prepare(match in_parts {
                Some(_) => "SELECT rowid FROM search(?1) WHERE rowid BETWEEN ?2 AND ?3 ORDER BY rowid",
                None => "SELECT id FROM passages WHERE id BETWEEN ?2 AND ?3 ORDER BY id",
            })?;
            if offer(&mut listing.query_map((in_parts, ids.start(), ids.end()), |row| row.get(0))?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Returns the shelves that `scopes` are on: that of the notes, then the transcripts, then the results.
    fn shelves(&self, search: &Search, scopes: &[Scope]) -> Result<Vec<Shelf>> {
        let mut shelves = Vec::new();
        for kind in Kind::ALL {
            let on_shelf: Vec<_> = scopes.iter().filter(|scope| scope.kind == *kind).collect();
            let Some(name) = on_shelf.first().map(|scope| scope.shelf()) else { continue };
            let parts: Option<Vec<_>> =
                on_shelf.iter().filter(|it| it.shelf() == name).map(|it| it.part_word()).collect();
            let found = self.all("SELECT id, passages FROM shelves WHERE name = ?", [&name], |row| row.try_into())?;
            shelves.extend(found.first().map(|&(id, passages): &(i64, u32)| Shelf {
                passages: passages as usize,
                ids: ids::range(id, search.since, search.until, &self.zone),
                in_parts: parts.map(|parts| any_of("parts", parts.into_iter())),
            }));
        }
        Ok(shelves)
    }

    fn matches(&self, shelf: &Shelf, terms: &[Term]) -> Result<ShelfMatches> {
        let newest = |wanted: &[&[&Term]]| {
            let has_each = wanted.iter().map(|terms| any_of("words", terms.iter().map(|term| term.phrase.clone())));
            let condition = has_each.chain(shelf.in_parts.clone()).collect::<Vec<_>>().join(" AND ");
            self.all(
                "SELECT rowid FROM search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?",
                (condition, shelf.ids.start(), shelf.ids.end(), MAX_MATCHES as i64),
                |row| row.get(0),
            )
        };
        let mut all = Vec::new();
        for term in terms {
            all.push(Matches { term: term.clone(), newest: newest(&[&[term]])?, older: Vec::new() });
        }
        for (index, term) in terms.iter().enumerate() {
            let partners = ranking::partners(term, &all);
            if all[index].is_common() && !partners.is_empty() {
                all[index].older = newest(&[&[term], &partners])?;
            }
        }
        Ok(ShelfMatches { passages: shelf.passages, terms: all })
    }

    fn passage(&self, id: i64) -> Result<Option<Found>> {
        let mut passage = self.connection.prepare_cached(
            "SELECT document, source, at, speaker, is_exposed, text FROM passages JOIN documents ON documents.id = document
             WHERE passages.id = ?",
        )?;
        let read = |row: &Row| {
            Ok(Found {
                source: from_json(&row.get::<_, String>("source")?)?,
                at: Timestamp::from_millis(row.get("at")?),
                position: id - row.get::<_, i64>("document")?,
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
