//! Reads jobs: one by name, a page of them, those that are due, and the log of their changes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    calendar::Timestamp,
    config::zones,
    domain::{
        base::{id::RunId, secret::Secret},
        gateway::pause::Pause,
        job::{
            Job, JobChange, JobGroup, health::Health, heartbeat::LastAlert, spec::JobSpec,
            trigger::expect::state::CallStatus,
        },
        message::failed_tool::ReportedFailures,
        run::{Status, display::ShownAs, turn::last_report::LastReport},
    },
    store::{
        Page, Paging, Result, Store,
        db::tx::{Row, Tx},
        page::Item,
        tables::{
            jobs::{self, reports},
            pause,
            pins::{self, ClaimScope},
            triggers::{backlog, expectations, upstreams},
        },
    },
};

/// A job whose cursor is due. `job` holds the error if the stored row cannot be read.
pub struct DueJob {
    pub name: String,
    pub job: std::result::Result<Job, String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobFilter {
    /// Include heartbeats.
    pub all: bool,
    /// List only the jobs whose name contains this text.
    pub search: String,
    /// List only disabled jobs, leaving out one-shots that are done.
    pub disabled: bool,
    /// List only the jobs that the status counts as `enabled` or as `disabled`, or those that are `expecting` calls.
    pub group: Option<JobGroup>,
}

/// A job together with the current state that listings show for it.
pub struct ListedJob {
    pub job: Job,
    pub last_status: Option<Status>,
    /// How the job's oldest open run is shown, or else its latest run.
    pub shown_as: Option<ShownAs>,
    pub health: Health,
    /// How many events are open in the job's backlog.
    pub backlog: i64,
    /// The error that stops the job's event source from producing events.
    pub watch_error: Option<String>,
    /// The state of the calls that the job expects.
    pub calls: Option<CallStatus>,
    /// The job's oldest run that has not ended.
    pub open_run: Option<RunId>,
    pub pause: Option<Pause>,
}

impl Store {
    /// Returns the jobs whose cursor is due, and the time at which the next job becomes due. A pinned job is due only
    /// for its own gateway, so its `missed` policy applies to the slots that pass while that gateway is down.
    pub async fn due_jobs(&self, now: Timestamp, limit: usize) -> Result<(Vec<DueJob>, Option<Timestamp>)> {
        self.read(move |tx: &Tx| {
            let ClaimScope { gateway_name, pinned_only } = pins::claim_scope(tx)?;
            let due = tx.all(
                "SELECT * FROM jobs WHERE next_at <= $1 AND removed_at IS NULL AND coalesce(pin = $3, NOT $4)
                 ORDER BY next_at LIMIT $2",
                &[&now, &limit, &gateway_name, &pinned_only],
                |row| Ok(DueJob { name: row.get("name")?, job: jobs::read(row).map_err(|error| error.to_string()) }),
            )?;
            Ok((due, tx.scalar("SELECT min(next_at) FROM jobs WHERE next_at > $1 AND removed_at IS NULL", &[&now])?))
        })
        .await
    }

    /// Returns the variables and files that jobs added by command name as secrets, so that other work can be denied
    /// access to them.
    pub async fn secrets_of_stored_jobs(&self) -> Result<Vec<Secret>> {
        self.read(|tx: &Tx| {
            // The condition must match that of the partial index `jobs_with_secrets`.
            let specs = tx.all(
                "SELECT spec FROM jobs WHERE source = 'cli' AND removed_at IS NULL
                 AND (spec LIKE '%:{_env_:%' OR spec LIKE '%:{_file_:%')",
                &[],
                |row| Ok(row.json::<JobSpec>("spec").ok()),
            )?;
            Ok(specs.iter().flatten().flat_map(JobSpec::secret_sources).cloned().collect())
        })
        .await
    }

    /// Returns a page of the changes to one job or to all jobs, newest first.
    pub async fn job_changes(&self, job: Option<String>, paging: Paging) -> Result<Page<JobChange>> {
        self.read(move |tx: &Tx| {
            let sql = match job {
                Some(_) => "SELECT * FROM job_changes WHERE job = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                None => "SELECT * FROM job_changes WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
            };
            paging.query_page(tx, sql, &[&paging.before_seq()?, &paging.query_limit(), &job], |row| {
                Item::by_seq(row, row.get::<String>("spec")?.len(), jobs::read_change(row)?)
            })
        })
        .await
    }

    pub async fn job(&self, name: String) -> Result<ListedJob> {
        self.read(move |tx: &Tx| load_listed_job(tx, jobs::require(tx, &name)?)).await
    }

    /// Returns the job even if it is marked as removed, or `None` if it does not exist or cannot be read.
    pub async fn find_job(&self, name: String) -> Result<Option<Job>> {
        self.read(move |tx: &Tx| jobs::find_readable(tx, &name)).await
    }

    /// Returns a page of the jobs that match the filter, ordered by name. A job that cannot be read is left out, and
    /// `Store::overview` reports it instead.
    pub async fn jobs(
        &self,
        JobFilter { all, search, disabled, group }: JobFilter,
        paging: Paging,
    ) -> Result<Page<ListedJob>> {
        self.read(move |tx: &Tx| {
            let page = paging.query_page(
                tx,
                "SELECT * FROM jobs WHERE name > $1 AND removed_at IS NULL AND ($2 OR source <> 'heartbeat')
                   AND ($4 = '' OR replace(lower(name), $4, '') <> lower(name)) AND (NOT $5 OR disabled <> 'done')
                   AND CASE $6 WHEN 'disabled' THEN disabled IS NOT NULL
                               WHEN 'expecting' THEN EXISTS (SELECT 1 FROM expectations WHERE job = name)
                               WHEN 'enabled' THEN next_at IS NOT NULL OR disabled IS NULL AND (fed_by IS NOT NULL
                                    OR timing LIKE '__trigger_:_boot_%' OR timing LIKE '__trigger_:_manual_%')
                               ELSE TRUE END
                 ORDER BY name LIMIT $3",
                &[
                    &paging.cursor.as_deref().unwrap_or_default(),
                    &all,
                    &paging.query_limit(),
                    &search.trim().to_ascii_lowercase(),
                    &disabled,
                    &group.map_or("", JobGroup::as_str),
                ],
                |row| {
                    Ok(Item {
                        item: jobs::read(row).ok(),
                        cursor: row.get("name")?,
                        bytes: row.get::<String>("spec")?.len(),
                    })
                },
            )?;
            let items = page.items.into_iter().flatten().map(|job| load_listed_job(tx, job)).collect::<Result<_>>()?;
            Ok(Page { items, next: page.next })
        })
        .await
    }

    /// Returns the jobs that follow another, are followed by one, or have a lock. `default_lock` says whether
    /// the config gives a lock to jobs that name none.
    pub async fn linked_jobs(&self, default_lock: bool) -> Result<Vec<ListedJob>> {
        self.read(move |tx: &Tx| {
            let linked = "SELECT * FROM jobs WHERE removed_at IS NULL AND ($1 OR spec LIKE '%_lock_:%'
                            OR name IN (SELECT job FROM upstreams UNION SELECT upstream FROM upstreams)) ORDER BY name";
            let jobs = tx.all(linked, &[&default_lock], |row| Ok(jobs::read(row).ok()))?;
            jobs.into_iter().flatten().map(|job| load_listed_job(tx, job)).collect()
        })
        .await
    }

    pub async fn last_report(&self, name: String) -> Result<Option<LastReport>> {
        self.read(move |tx: &Tx| reports::last_report(tx, &name)).await
    }

    pub async fn reported_failures(&self, name: String) -> Result<ReportedFailures> {
        self.read(move |tx: &Tx| reports::reported_failures(tx, &name)).await
    }

    /// Returns the job's last remark, which is text that was sent although the model wrote the quiet token beside it.
    pub async fn last_remark(&self, name: String) -> Result<Option<LastAlert>> {
        self.read(move |tx: &Tx| {
            tx.first("SELECT remark, remarked_at FROM jobs WHERE name = $1 AND remark IS NOT NULL", &[&name], |row| {
                Ok(LastAlert { text: row.get("remark")?, at: row.get("remarked_at")? })
            })
        })
        .await
    }

    pub async fn has_followers(&self, name: String) -> Result<bool> {
        self.read(move |tx: &Tx| Ok(!upstreams::followers_of(tx, &name)?.is_empty())).await
    }

    pub async fn list_agent_jobs(&self) -> Result<Vec<Job>> {
        self.read(jobs::created_by_agents).await
    }
}

pub fn load_listed_job(tx: &Tx, job: Job) -> Result<ListedJob> {
    let name = &job.definition.name;
    let state = |row: &Row| Ok((row.get::<RunId>("id")?, row.get::<Status>("status")?, row.get("reason")?));
    let latest = "SELECT id, status, reason FROM runs WHERE job = $1 AND coalesce(reason, '') <> 'logged'
                  ORDER BY seq DESC LIMIT 1";
    let (backlog, watch_error) = match job.definition.event_binding {
        Some(_) => (backlog::length(tx, name)?, tx.scalar("SELECT watch_error FROM jobs WHERE name = $1", &[name])?),
        None => (0, None),
    };
    let calls = match job.definition.expectation() {
        Some(expectation) => expectations::find(tx, name)?.map(|state| state.status(expectation, zones::find)),
        None => None,
    };
    let oldest_open = "SELECT id, status, reason FROM runs
                       WHERE seq = (SELECT min(seq + 0) FROM runs WHERE job = $1 AND ended_at IS NULL)";
    let (latest, open) = (tx.first(latest, &[name], state)?, tx.first(oldest_open, &[name], state)?);
    Ok(ListedJob {
        shown_as: open.as_ref().or(latest.as_ref()).map(|&(_, status, reason)| ShownAs::of(status, reason, Some(name))),
        last_status: latest.map(|(_, status, _)| status),
        health: jobs::health(tx, name)?,
        backlog,
        watch_error,
        calls,
        open_run: open.map(|(id, ..)| id),
        pause: pause::active(tx)?,
        job,
    })
}
