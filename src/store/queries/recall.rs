//! Reads the turns and the results that the index of `recall` does not have yet, and checks that those it has remain.

use std::ops::{ControlFlow, RangeInclusive};

use crate::{
    domain::{
        recall::{
            Document, Kind, ReadPosition, Record,
            documents::{self, EndedRun},
        },
        run::{Status, end::Reason, plan::Plan},
    },
    store::{
        Result, Store, StoreError,
        db::tx::{Row, Tx},
        tables::{outputs, steps, transcripts},
    },
};

/// How many turns, and how many runs, one transaction reads, so that other reads do not wait long behind it.
const ROWS_PER_BATCH: usize = 500;

/// One batch of the history, and the position after it.
pub struct NewHistory {
    pub documents: Vec<Document>,
    pub position: ReadPosition,
    pub has_more: bool,
}

impl Store {
    /// Returns the next batch of history after `position`, or `None` if that is a position in another database.
    pub async fn history_after(&self, position: ReadPosition) -> Result<Option<NewHistory>> {
        self.read(move |tx: &Tx| {
            for (kind, table, last) in
                [(Kind::Chats, "turns", &position.last_turn), (Kind::Results, "runs", &position.last_run)]
            {
                let Some(last) = last else { continue };
                let is_ours = match record_at(tx, kind, last.seq)? {
                    Some(stored) => stored == *last,
                    None => last.seq <= tx.driver.last_seq(table)?,
                };
                if !is_ours {
                    return Ok(None);
                }
            }
            let mut batch = NewHistory { documents: Vec::new(), position: position.clone(), has_more: false };
            batch.read_turns(tx)?;
            batch.read_runs(tx)?;
            batch.documents.retain(|document| !document.passages.is_empty());
            Ok(Some(batch))
        })
        .await
    }

    /// Returns those of `records` that a reset or pruning has deleted.
    pub async fn deleted_records(&self, records: Vec<(Kind, Record)>) -> Result<Vec<Record>> {
        self.read(move |tx: &Tx| {
            let mut deleted = Vec::new();
            for (kind, record) in &records {
                deleted.extend((record_at(tx, *kind, record.seq)?.as_ref() != Some(record)).then(|| record.clone()));
            }
            Ok(deleted)
        })
        .await
    }

    /// Returns the `seq` of each turn or run in `range`, in order.
    pub async fn records_within(&self, kind: Kind, range: RangeInclusive<i64>) -> Result<Vec<i64>> {
        let within = match kind {
            Kind::Chats => "SELECT seq FROM turns WHERE seq >= $1 AND seq <= $2 ORDER BY seq",
            _ => "SELECT seq FROM runs WHERE seq >= $1 AND seq <= $2 ORDER BY seq",
        };
        self.read(move |tx: &Tx| tx.column(within, &[range.start(), range.end()])).await
    }
}

impl NewHistory {
    fn read_turns(&mut self, tx: &Tx) -> Result<()> {
        let (after, mut count) = (self.position.last_turn.as_ref().map_or(0, |last| last.seq), 0);
        tx.scan("SELECT * FROM turns WHERE seq > $1 ORDER BY seq LIMIT $2", &[&after, &ROWS_PER_BATCH], |row| {
            self.position.last_turn = Some(Record { seq: row.get("seq")?, run: row.get("run")? });
            let turn = transcripts::read(row).and_then(|turn| Ok(documents::of_turn(row.get("session")?, turn)));
            self.documents.extend(unless_unreadable(turn.map(Some))?);
            count += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        self.has_more |= count == ROWS_PER_BATCH;
        Ok(())
    }

    /// Runs do not end in their order, so the position remembers those that it has passed while they were open.
    fn read_runs(&mut self, tx: &Tx) -> Result<()> {
        let mut open: Vec<i64> = tx.column("SELECT seq FROM runs WHERE ended_at IS NULL", &[])?;
        open.sort_unstable();
        let after = self.position.last_run.as_ref().map_or(0, |last| last.seq);
        let new = tx.all(
            "SELECT seq, id, parent IS NULL AND (output IS NOT NULL OR error IS NOT NULL OR agent IS NOT NULL) AS has_text
             FROM runs WHERE seq > $1 ORDER BY seq LIMIT $2",
            &[&after, &ROWS_PER_BATCH],
            |row| Ok((Record { seq: row.get("seq")?, run: row.get("id")? }, row.get::<bool>("has_text")?)),
        )?;
        self.has_more |= new.len() == ROWS_PER_BATCH;
        let is_open = |seq: &i64| open.binary_search(seq).is_ok();
        let worth_reading = new.iter().filter(|(record, has_text)| *has_text || is_open(&record.seq));
        let passed = self.position.open_runs.iter().copied().chain(worth_reading.map(|(record, _)| record.seq));
        let (still_open, ended): (Vec<_>, Vec<_>) = passed.partition(is_open);
        for seq in ended {
            let run = tx.first("SELECT * FROM runs WHERE seq = $1 AND parent IS NULL", &[&seq], |row| {
                unless_unreadable(read_result(tx, row))
            });
            self.documents.extend(run?.flatten());
        }
        self.position.open_runs = still_open;
        self.position.last_run = new.into_iter().last().map(|(record, _)| record).or(self.position.last_run.take());
        Ok(())
    }
}

fn read_result(tx: &Tx, row: &Row) -> Result<Option<Document>> {
    let Some(plan) = row.optional_json::<Plan>("plan")?.filter(documents::has_result) else { return Ok(None) };
    let record = Record { seq: row.get("seq")?, run: row.get("id")? };
    let outcome = match (row.get("status")?, row.get::<Option<Reason>>("reason")?) {
        (Status::Succeeded, None) => outputs::read_run_result(tx, row)?.map(Ok),
        (Status::Failed | Status::TimedOut, _) => row.get::<Option<String>>("error")?.map(Err),
        _ => None,
    };
    let steps = if plan.turn().is_some() { steps::of_run(tx, &record.run)? } else { Vec::new() };
    let (job, ended_at) = (row.get("job")?, row.get("ended_at")?);
    Ok(Some(documents::of_result(EndedRun { record, job, plan, ended_at, outcome, steps })))
}

/// Passes over a damaged row, which would otherwise keep all later history out of the index.
fn unless_unreadable(document: Result<Option<Document>>) -> Result<Option<Document>> {
    match document {
        Err(StoreError::Broken(_)) => Ok(None),
        document => document,
    }
}

fn record_at(tx: &Tx, kind: Kind, seq: i64) -> Result<Option<Record>> {
    let run = match kind {
        Kind::Chats => "SELECT run FROM turns WHERE seq = $1",
        _ => "SELECT id FROM runs WHERE seq = $1",
    };
    Ok(tx.scalar(run, &[&seq])?.map(|run| Record { seq, run }))
}
