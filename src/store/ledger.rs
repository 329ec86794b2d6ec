//! Reading the ledger: what ran, and what became of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Page, Paging, Result, Store, attempts, inputs, jobs, journal, messages,
    page::Item,
    runs,
    tx::{Params, Row, Tx},
    value::Json,
};
use crate::{
    calendar::Moment,
    domain::{
        attempt::Attempt,
        id::RunId,
        input::Input,
        job::Creator,
        journal::Step,
        ledger::{Delivery, Outcome, Run},
        message::Message,
        problem::Problem,
        run::Status,
    },
};

pub enum RunFilter {
    Job(String),
    /// Those of the jobs that it made.
    Creator(Creator),
    /// Without `all`, only tasks: no chat turns, ticks or wakes, and of a goal only its segments.
    Ledger {
        status: Option<Status>,
        all: bool,
    },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    pub run: Run,
    pub input: Option<Input>,
    pub attempts: Vec<Attempt>,
    pub steps: Vec<Step>,
    pub messages: Vec<Message>,
}

impl Store {
    pub async fn run(&self, id: RunId) -> Result<RunDetail> {
        self.read(move |tx: &Tx| {
            let run = tx.first("SELECT * FROM runs WHERE id = $1", &[&id], |row| read(tx, row))?;
            Ok(RunDetail {
                run: run.ok_or_else(|| runs::no_such_run(&id))?,
                input: inputs::of_run(tx, &id)?,
                attempts: attempts::of_run(tx, &id)?,
                steps: journal::steps(tx, &id)?,
                messages: messages::of_run(tx, &id)?,
            })
        })
        .await
    }

    pub async fn run_of(&self, creator: Creator, id: RunId) -> Result<Run> {
        self.read(move |tx: &Tx| {
            let run =
                tx.first("SELECT * FROM runs WHERE id = $1 AND creator = $2", &[&id, &Json(&creator)], |row| {
                    read(tx, row)
                })?;
            Ok(run.ok_or_else(|| Problem::not_found(format!("{id} is no run of yours")))?)
        })
        .await
    }

    pub async fn last_ended_run(&self, job: String) -> Result<Option<Run>> {
        self.read(move |tx: &Tx| {
            let last = "SELECT * FROM runs WHERE job = $1 AND ended_at IS NOT NULL ORDER BY seq DESC LIMIT 1";
            tx.first(last, &[&job], |row| read(tx, row))
        })
        .await
    }

    /// The few runs that tell how a job stands: what a person has yet to settle, the oldest that is open, the latest
    /// that did any work, and a recent skip. Oldest first.
    pub async fn telling_runs(&self, job: String) -> Result<Vec<RunId>> {
        self.read(move |tx: &Tx| {
            tx.column(
                "SELECT id FROM runs WHERE seq IN (
                     SELECT max(seq) FROM runs WHERE job || '' = $1 AND status = 'lost' AND resolution IS NULL
                     UNION SELECT max(runs.seq) FROM messages JOIN runs ON runs.id = run
                           WHERE messages.status IN ('failed', 'unknown') AND NOT notice AND runs.job || '' = $1
                     UNION SELECT min(seq + 0) FROM runs WHERE job = $1 AND ended_at IS NULL
                     UNION SELECT max(seq) FROM runs WHERE job = $1 AND ended_at IS NOT NULL AND status <> 'skipped'
                     UNION SELECT max(seq) FROM (SELECT seq, status FROM runs WHERE job = $1 ORDER BY seq DESC LIMIT 3) AS recent
                           WHERE status = 'skipped')
                 ORDER BY seq",
                &[&job],
            )
        })
        .await
    }

    /// Newest first.
    pub async fn runs(&self, filter: RunFilter, paging: Paging) -> Result<Page<Run>> {
        self.read(move |tx: &Tx| {
            let (before, rows) = (paging.before_seq()?, paging.rows());
            let page = |sql, params: Params| {
                paging.fill(tx, sql, params, |row| {
                    let run = read(tx, row)?;
                    let bytes = run.output.as_ref().map_or(0, String::len);
                    Item::by_seq(row, bytes, run)
                })
            };
            match &filter {
                RunFilter::Job(job) => {
                    // A job that is gone still has its history.
                    let known = "SELECT 1 FROM jobs WHERE name = $1 UNION ALL SELECT 1 FROM runs WHERE job = $1 LIMIT 1";
                    tx.scalar::<i64>(known, &[job])?.ok_or_else(|| jobs::no_such_job(tx, job))?;
                    page("SELECT * FROM runs WHERE job = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2", &[&before, &rows, job])
                }
                RunFilter::Creator(creator) => page(
                    "SELECT * FROM runs WHERE creator = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, &Json(creator)],
                ),
                RunFilter::Ledger { status: None, all } => page(
                    "SELECT * FROM runs WHERE seq < $1 AND ($3 OR origin NOT IN ('chat', 'heartbeat', 'wake', 'evaluation', 'memo'))
                     ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, all],
                ),
                RunFilter::Ledger { status: Some(status), all } => page(
                    "SELECT * FROM runs WHERE status = $4 AND seq < $1 AND ($3 OR origin NOT IN ('chat', 'heartbeat', 'wake', 'evaluation', 'memo'))
                     ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, all, status],
                ),
            }
        })
        .await
    }
}

pub(super) fn read(tx: &Tx, row: &Row) -> Result<Run> {
    let (id, status): (RunId, Status) = (row.get("id")?, row.get("status")?);
    let messages = tx.column("SELECT status FROM messages WHERE run = $1 AND NOT notice", &[&id])?;
    let (not_before, handover): (Moment, _) = (row.get("not_before")?, row.get("handover")?);
    Ok(Run {
        origin: row.get("origin")?,
        job: row.get("job")?,
        goal: row.get("goal")?,
        agent: row.get("agent")?,
        session: row.get("session")?,
        route: row.get("route")?,
        // While it is open, that is only the reason of a cancel that is under way.
        reason: row.get::<Option<_>>("reason")?.filter(|_| !status.is_open()),
        due_at: row.get("due_at")?,
        count: row.get("count")?,
        last_due_at: row.get("last_due_at")?,
        created_at: row.get("created_at")?,
        not_before: (status.is_open() && not_before > tx.now).then_some(not_before),
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
        output: row.get("output")?,
        error: row.get("error")?,
        delivery: Delivery::of(&messages, handover),
        outcome: Outcome::of(status, &messages, handover),
        asked_by: row.get("asked_by")?,
        parent: row.get("parent")?,
        waits_for: row.get("waits_for")?,
        tokens: row.get("tokens")?,
        cost: row.get("cost")?,
        notify: row.get("updates")?,
        resolution: row.get("resolution")?,
        continued_by: row.get("continued_by")?,
        id,
        status,
    })
}
