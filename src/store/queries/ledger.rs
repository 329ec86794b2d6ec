//! Reads the ledger, which is the history of runs and their outcomes.

use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, problem::Problem},
        gateway::retention::LOST_RUN_RETENTION,
        job::{JobChange, JobCreator},
        message::outbox::Message,
        run::{
            Origin, Status,
            attempt::Attempt,
            display::{self, RunGroup, ShownAs},
            dry_run::{self, HeldBack},
            input::Input,
            journal::Step,
            ledger::{DeliveryStatus, Run, RunOutcome},
            plan::{Plan, Pool, Work},
        },
    },
    store::{
        Page, Paging, Result, Store,
        db::{
            tx::{Params, Row, Tx},
            value::Json,
        },
        page::Item,
        tables::{
            attempts, jobs, messages,
            outputs::{self, End},
            runs, settings, steps,
            triggers::inputs,
        },
    },
};

/// Selects the runs that `Store::runs` lists.
pub enum RunFilter {
    Job(String),
    /// The runs of the jobs that this creator made.
    Creator(JobCreator),
    /// The runs of any job or of none. Unless `all` is set, only tasks are listed, which excludes chat turns, heartbeat
    /// ticks, wakes, and a goal's evaluations and memos.
    Ledger {
        all: bool,
    },
}

impl RunFilter {
    fn job(&self) -> Option<&str> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }
}

/// Narrows a list of runs. A run is in the range of time, which includes both ends, if it was due or started in it.
#[derive(Clone, Copy, Default)]
pub struct RunCriteria {
    pub status: Option<Status>,
    pub group: Option<RunGroup>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Whether to leave out the runs' outputs, so that long ones neither slow the list nor shorten its pages.
    pub is_brief: bool,
}

#[derive(Debug)]
pub struct RunDetail {
    pub run: Run,
    pub input: Option<Input>,
    pub attempts: Vec<Attempt>,
    pub steps: Vec<Step>,
    pub messages: Vec<Message>,
    /// The names of the variables that a person gave to the run.
    pub env: Vec<String>,
    pub held_back: Option<HeldBack>,
    /// For a lost run, the command that it would go on with.
    pub command: Option<Vec<String>>,
    /// For a lost run, the latest edit or removal of its job since it was planned.
    pub job_change: Option<JobChange>,
}

impl Store {
    pub async fn run(&self, id: RunId) -> Result<RunDetail> {
        self.read(move |tx: &Tx| {
            let found = tx.first("SELECT * FROM runs WHERE id = $1", &[&id], |row| {
                let run = read_run(tx, row)?;
                // A run whose plan is damaged can still be shown.
                let plan = (run.origin.is_attended() || run.status == Status::Lost)
                    .then(|| row.json::<Plan>("plan").ok())
                    .flatten();
                Ok((run, plan))
            })?;
            let ((run, plan), steps) = (found.ok_or_else(|| runs::no_such_run(&id))?, steps::of_run(tx, &id)?);
            let run_end = (run.dry_run && !run.status.is_open()).then(|| runs::load_end(tx, &id)).transpose()?;
            let is_lost = run.status == Status::Lost;
            let command = plan.as_ref().filter(|_| is_lost).and_then(|plan| match &plan.work {
                Work::Command(command) => Some(command.arguments.clone()),
                _ => None,
            });
            Ok(RunDetail {
                command,
                job_change: if is_lost { job_change_since(tx, &run)? } else { None },
                held_back: plan.as_ref().and_then(|plan| plan.held_back(&steps, run_end.as_ref())),
                env: plan.map(|plan| plan.env_by_hand).unwrap_or_default(),
                run,
                input: inputs::of_run(tx, &id)?,
                attempts: attempts::of_run(tx, &id)?,
                steps,
                messages: messages::of_run(tx, &id)?,
            })
        })
        .await
    }

    /// Returns the run if it belongs to `creator`. Any other run is reported as not found.
    pub async fn run_of_creator(&self, creator: JobCreator, id: RunId) -> Result<Run> {
        self.read(move |tx: &Tx| {
            let run =
                tx.first("SELECT * FROM runs WHERE id = $1 AND creator = $2", &[&id, &Json(&creator)], |row| {
                    read_run(tx, row)
                })?;
            Ok(run.ok_or_else(|| Problem::not_found(format!("{id} is no run of yours")))?)
        })
        .await
    }

    pub async fn last_ended_run(&self, job: String) -> Result<Option<Run>> {
        self.read(move |tx: &Tx| {
            let last = "SELECT * FROM runs WHERE job = $1 AND ended_at IS NOT NULL ORDER BY seq DESC LIMIT 1";
            tx.first(last, &[&job], |row| read_run(tx, row))
        })
        .await
    }

    /// Returns the due time of the job's latest successful run.
    pub async fn last_success_due_at(&self, job: String) -> Result<Option<Timestamp>> {
        self.read(move |tx: &Tx| tx.scalar("SELECT watermark FROM jobs WHERE name = $1", &[&job])).await
    }

    /// Returns the few runs that explain a job's current state, oldest first. They are the latest unresolved lost run,
    /// the latest run with a failed or unknown delivery, the oldest open run, the latest ended run that was not
    /// skipped, and a recent skip.
    pub async fn relevant_runs(&self, job: String) -> Result<Vec<RunId>> {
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

    /// Returns the most runs that a job may keep, if this job has that many.
    pub async fn run_limit_reached_by(&self, job: String) -> Result<Option<usize>> {
        self.read(move |tx: &Tx| {
            let limit = settings::retention(tx)?.max_runs;
            let last = "SELECT seq FROM runs WHERE job = $1 AND status <> 'skipped' LIMIT 1 OFFSET $2";
            Ok(tx.scalar::<i64>(last, &[&job, &(limit - 1)])?.map(|_| limit))
        })
        .await
    }

    /// Returns a page of the runs that match `filter`, newest first.
    pub async fn runs(&self, filter: RunFilter, paging: Paging) -> Result<Page<Run>> {
        self.runs_matching(filter, RunCriteria::default(), paging).await
    }

    /// Returns a page of the runs that match both `filter` and `criteria`, newest first.
    pub async fn runs_matching(&self, filter: RunFilter, criteria: RunCriteria, paging: Paging) -> Result<Page<Run>> {
        self.read(move |tx: &Tx| {
            let (before, rows) = (paging.before_seq()?, paging.query_limit());
            let statuses = criteria.group.map(RunGroup::statuses).or(criteria.status.map(|status| [status; 3]));
            let [status, second, third] = statuses.map_or([""; 3], |statuses| statuses.map(Status::as_str));
            let since = criteria.since.map_or(i64::MIN, Timestamp::millis);
            let until = criteria.until.map_or(i64::MAX, Timestamp::millis);
            let page = |sql, params: Params| {
                paging.query_page(tx, sql, params, |row| {
                    let run = if criteria.is_brief { read_brief_run(tx, row)? } else { read_run(tx, row)? };
                    let bytes = run.output.as_ref().map_or(0, String::len);
                    Item::by_seq(row, bytes, run)
                })
            };
            match &filter {
                _ if criteria.group == Some(RunGroup::Unresolved) => page(
                    "SELECT * FROM runs WHERE seq IN (SELECT seq FROM unresolved_runs WHERE coalesce(fades_from, $3) >= $3)
                       AND seq + 0 < $1 AND $4 IN ('', job || '')
                       AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                            OR started_at BETWEEN $5 AND $6)
                     ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, &(tx.now - LOST_RUN_RETENTION), &filter.job().unwrap_or_default(), &since, &until],
                ),
                RunFilter::Job(job) => {
                    // A job that has been deleted still has a history, so its runs also prove that the name is valid.
                    let known = "SELECT 1 FROM jobs WHERE name = $1 UNION ALL SELECT 1 FROM runs WHERE job = $1 LIMIT 1";
                    tx.scalar::<i64>(known, &[job])?.ok_or_else(|| jobs::no_such_job(tx, job))?;
                    page(
                        "SELECT * FROM runs WHERE job = $3 AND seq < $1 AND ($4 = '' OR status || '' IN ($4, $8, $9))
                           AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                                OR started_at BETWEEN $5 AND $6)
                         UNION ALL
                         SELECT * FROM runs WHERE job = $7 AND seq < $1 AND $4 = ''
                           AND (created_at BETWEEN $5 AND $6 OR started_at BETWEEN $5 AND $6)
                         ORDER BY seq DESC LIMIT $2",
                        &[&before, &rows, job, &status, &since, &until, &dry_run::stored_job_name(job), &second, &third],
                    )
                }
                RunFilter::Creator(creator) => page(
                    "SELECT * FROM runs WHERE creator = $3 AND seq < $1 AND $4 IN ('', status || '')
                       AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                            OR started_at BETWEEN $5 AND $6)
                     ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, &Json(creator), &status, &since, &until],
                ),
                RunFilter::Ledger { all } if statuses.is_none() => page(
                    "SELECT * FROM runs WHERE seq < $1 AND ($3 OR origin NOT IN ('chat', 'heartbeat', 'wake', 'evaluation', 'memo'))
                       AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                            OR started_at BETWEEN $5 AND $6)
                       AND seq >= $4 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, all, &first_seq_since(tx, criteria.since)?, &since, &until],
                ),
                RunFilter::Ledger { all } if criteria.group.is_some() => page(
                    "SELECT * FROM runs WHERE status IN ($7, $8, $9) AND seq < $1
                       AND ($3 OR origin NOT IN ('chat', 'heartbeat', 'wake', 'evaluation', 'memo'))
                       AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                            OR started_at BETWEEN $5 AND $6)
                       AND seq >= $4 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, all, &first_seq_since(tx, criteria.since)?, &since, &until, &status, &second, &third],
                ),
                RunFilter::Ledger { all } => page(
                    "SELECT * FROM runs WHERE status = $7 AND seq < $1 AND ($3 OR origin NOT IN ('chat', 'heartbeat', 'wake', 'evaluation', 'memo'))
                       AND (coalesce(last_due_at, due_at, created_at) >= $5 AND coalesce(due_at, created_at) <= $6
                            OR started_at BETWEEN $5 AND $6)
                       AND seq >= $4 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, all, &first_seq_since(tx, criteria.since)?, &since, &until, &status],
                ),
            }
        })
        .await
    }
}

/// Returns the lowest `seq` of the runs that were open at `since` or later, so that a list can stop there.
fn first_seq_since(tx: &Tx, since: Option<Timestamp>) -> Result<i64> {
    let Some(since) = since else { return Ok(0) };
    let first = "SELECT min(recent_seq) FROM (SELECT seq + 0 AS recent_seq FROM runs WHERE ended_at >= $1
                                              UNION ALL SELECT seq + 0 FROM runs WHERE ended_at IS NULL) AS recent";
    Ok(tx.scalar(first, &[&since])?.unwrap_or(i64::MAX))
}

/// Returns the latest edit or removal of the run's job since the run got its plan.
fn job_change_since(tx: &Tx, run: &Run) -> Result<Option<JobChange>> {
    let planned_at = match run.origin {
        // This run has the plan of the lost run that it continues.
        Origin::Resolve => run.due_at,
        origin if origin.is_event() => run.started_at,
        _ => None,
    };
    tx.first(
        "SELECT * FROM job_changes WHERE job = $1 AND at + 0 > $2 AND verb IN ('added', 'edited', 'removed')
         ORDER BY seq DESC LIMIT 1",
        &[&run.job, &planned_at.unwrap_or(run.created_at)],
        jobs::read_change,
    )
}

/// Builds a ledger entry from a row of `runs`, deriving its delivery status from the run's messages.
pub fn read_run(tx: &Tx, row: &Row) -> Result<Run> {
    read_run_with_output(tx, row, outputs::read_run_result(tx, row)?)
}

/// Builds a ledger entry that has its summary, but not its output.
fn read_brief_run(tx: &Tx, row: &Row) -> Result<Run> {
    let has_failed = row.get::<Option<String>>("error")?.is_some();
    let output = outputs::read_end_of_run_result(tx, row, if has_failed { End::Last } else { End::First })?;
    Ok(Run { output: None, ..read_run_with_output(tx, row, output)? })
}

fn read_run_with_output(tx: &Tx, row: &Row, output: Option<String>) -> Result<Run> {
    let (id, status): (RunId, Status) = (row.get("id")?, row.get("status")?);
    let messages = tx.column("SELECT status FROM messages WHERE run = $1 AND NOT notice", &[&id])?;
    let (not_before, handover): (Timestamp, _) = (row.get("not_before")?, row.get("handover")?);
    let job: Option<String> = row.get("job")?;
    let rehearsed = job.as_deref().and_then(dry_run::rehearsed_job).map(str::to_owned);
    // For an open run the column only holds the reason for a pending cancellation, which is not shown.
    let reason = row.get::<Option<_>>("reason")?.filter(|_| !status.is_open());
    let origin: Origin = row.get("origin")?;
    // The calls to a job with `expect` are stored as runs that have no plan and no input.
    let has_input = origin.is_event() && tx.scalar::<i64>("SELECT 1 FROM inputs WHERE run = $1", &[&id])?.is_some();
    let run = Run {
        origin,
        reason,
        output,
        shown_as: ShownAs::of(status, reason, job.as_deref()),
        summary: String::new(),
        can_replay: has_input && !status.is_open(),
        dry_run: rehearsed.is_some(),
        job: rehearsed.or(job),
        goal: row.get("goal")?,
        agent: row.get("agent")?,
        session: row.get("session")?,
        route: row.get("route")?,
        due_at: row.get("due_at")?,
        count: row.get("count")?,
        last_due_at: row.get("last_due_at")?,
        created_at: row.get("created_at")?,
        not_before: (status.is_open() && not_before > tx.now).then_some(not_before),
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
        error: row.get("error")?,
        delivery: DeliveryStatus::of(&messages, handover),
        outcome: RunOutcome::of(status, &messages, handover),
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
    };
    let is_markdown = row.get::<Option<Pool>>("pool")?.is_some_and(|pool| pool != Pool::Commands);
    Ok(Run { summary: display::summary(&run, is_markdown), ..run })
}
