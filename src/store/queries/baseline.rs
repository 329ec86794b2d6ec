//! Reads the state that `tend plan` starts its forecast from.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use chrono::{Days, NaiveDate};

use crate::{
    calendar::{Day, Timestamp},
    config::{Config, zones},
    domain::{
        budget::{limits::Used, spend::Tokens},
        forecast::{
            baseline::{Baseline, PAST_SPEND_DAYS, PastSpend, RunningJob, UnfinishedRun},
            history::{Ending, History, MAX_PAST_RUNS, PastRun},
        },
        job::Job,
        run::Status,
    },
    store::{
        Result, Store,
        db::tx::Tx,
        tables::{boots, jobs, pause},
    },
};

impl Store {
    /// Returns the jobs with their cursors and histories, the open runs and the recent spend. `config` must be the
    /// running config.
    pub async fn baseline(&self, config: Arc<Config>) -> Result<Baseline> {
        self.read(move |tx: &Tx| {
            let token_mixes = token_mixes(tx)?;
            let running = |job: Job| {
                let name = &job.definition.name;
                let history = History::of(&past_runs(tx, name)?, token_mixes.get(name).copied().unwrap_or_default());
                let health = jobs::health(tx, name)?;
                Ok(RunningJob::new(job, health, history, &config.catalog, &config.secrets.redactor))
            };
            let today = Day::of(tx.now, &config.catalog.zone).date;
            let first_spend: Option<String> = tx.scalar("SELECT min(day) FROM spend", &[])?;
            let first_day = first_spend
                .and_then(|day| day.parse().ok())
                .unwrap_or(today)
                .clamp(today - Days::new(PAST_SPEND_DAYS), today);
            Ok(Baseline {
                now: tx.now,
                host_zone: zones::host_zone().ok().map(|zone| zone.name().to_owned()),
                settings: config.settings(),
                is_scheduler_on: config.scheduler.enabled,
                is_safe_mode: boots::is_safe_mode(tx)?,
                gateways: tx.scalar("SELECT count(*) FROM live_gateways", &[])?.unwrap_or(1),
                pause: pause::active(tx)?,
                jobs: jobs::all_readable(tx)?.into_iter().map(running).collect::<Result<_>>()?,
                open_runs: open_runs(tx)?,
                ended_upstreams: ended_upstreams(tx)?,
                spend_today: spend_between(tx, today, today + Days::new(1))?,
                spend_earlier: spend_between(tx, first_day, today)?,
                earlier_days: (today - first_day).num_days(),
            })
        })
        .await
    }
}

/// Returns the job's latest runs that came to their own end. A wake is listed under a heartbeat, but is not its work.
fn past_runs(tx: &Tx, job: &str) -> Result<Vec<PastRun>> {
    tx.all(
        "SELECT status, started_at, ended_at, tokens, cost,
                reason IS NULL AND (coalesce(output, '') <> ''
                    OR EXISTS (SELECT 1 FROM outputs WHERE outputs.run = runs.id AND is_result)) AS has_output
         FROM runs WHERE job = $1 AND started_at IS NOT NULL AND origin <> 'wake'
           AND (status || '' IN ('succeeded', 'failed', 'timed_out')
                OR status || '' = 'skipped' AND reason IN ('gate', 'nothing_to_check'))
         ORDER BY seq DESC LIMIT $2",
        &[&job, &MAX_PAST_RUNS],
        |row| {
            let ending = match row.get("status")? {
                Status::Succeeded if row.get("has_output")? => Ending::WithOutput,
                Status::Succeeded => Ending::Quiet,
                Status::Skipped => Ending::Declined,
                _ => Ending::Failed,
            };
            let duration = row.get::<Timestamp>("ended_at")? - row.get::<Timestamp>("started_at")?;
            Ok(PastRun { ending, duration, tokens: row.get("tokens")?, cost: row.get("cost")? })
        },
    )
}

fn open_runs(tx: &Tx) -> Result<Vec<UnfinishedRun>> {
    tx.all(
        "SELECT job, origin, rank, coalesce(due_at, created_at) AS due, not_before, in_line,
                CASE WHEN status = 'running' THEN started_at END AS running_since
         FROM runs WHERE ended_at IS NULL AND job || '' <> '' AND origin <> 'wake' ORDER BY seq + 0",
        &[],
        |row| {
            Ok(UnfinishedRun {
                job: row.get("job")?,
                origin: row.get("origin")?,
                rank: row.get("rank")?,
                due_at: row.get("due")?,
                not_before: row.get("not_before")?,
                waits_for_earlier_runs: row.get("in_line")?,
                running_since: row.get("running_since")?,
            })
        },
    )
}

fn ended_upstreams(tx: &Tx) -> Result<BTreeMap<String, Vec<String>>> {
    let pairs = "SELECT job, upstream FROM upstreams WHERE run IS NOT NULL";
    let mut ended = BTreeMap::<String, Vec<String>>::new();
    for (job, upstream) in tx.all(pairs, &[], |row| Ok((row.get("job")?, row.get("upstream")?)))? {
        ended.entry(job).or_default().push(upstream);
    }
    Ok(ended)
}

/// Returns the spend of the days from `first` up to, but not including, `end`.
fn spend_between(tx: &Tx, first: NaiveDate, end: NaiveDate) -> Result<Vec<PastSpend>> {
    tx.all(
        "SELECT agent, for_agent, job, is_chat, CAST(sum(calls) AS BIGINT) AS calls,
                CAST(sum(input + output) AS BIGINT) AS tokens, CAST(coalesce(sum(cost), 0) AS BIGINT) AS cost
         FROM spend WHERE day >= $1 AND day < $2 GROUP BY agent, for_agent, job, is_chat",
        &[&first.to_string(), &end.to_string()],
        |row| {
            Ok(PastSpend {
                agent: row.get("agent")?,
                for_agent: row.get("for_agent")?,
                job: row.get("job")?,
                is_chat: row.get("is_chat")?,
                calls: row.get("calls")?,
                used: Used { tokens: row.get("tokens")?, cost: row.get("cost")? },
            })
        },
    )
}

fn token_mixes(tx: &Tx) -> Result<HashMap<String, Tokens>> {
    let sums = "SELECT job, CAST(sum(input) AS BIGINT) AS input, CAST(sum(cached) AS BIGINT) AS cached,
                       CAST(sum(output) AS BIGINT) AS output FROM spend GROUP BY job";
    let mixes = tx.all(sums, &[], |row| {
        let (input, cached, output) = (row.get("input")?, row.get("cached")?, row.get("output")?);
        Ok((row.get("job")?, Tokens { input, cached, cache_write: 0, output }))
    })?;
    Ok(mixes.into_iter().collect())
}
