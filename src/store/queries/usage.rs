//! Reads what models have cost, how much of each budget is used, and the figures behind the metrics.

use crate::{
    calendar::{Day, TimeDelta, Timestamp},
    domain::budget::{
        counters::Counters,
        limits::{Budget, BudgetUsage},
        spend::{Cost, UsageGrouping},
    },
    store::{
        Page, Paging, Result, Store,
        db::tx::Tx,
        page::Item,
        tables::{goals, spend},
    },
};

#[derive(Debug)]
pub struct Usage {
    /// The day, job, agent or model that this row sums up.
    pub name: String,
    /// The goal's objective, if `name` is the id of a goal.
    pub objective: Option<String>,
    pub calls: i64,
    pub input: i64,
    pub cached: i64,
    pub output: i64,
    pub tokens: i64,
    /// The cost of the calls to models that have a price.
    pub cost: Option<Cost>,
}

/// How the runs of a job have gone lately.
#[derive(Debug)]
pub struct JobOutcome {
    pub job: String,
    pub last_success_at: Option<Timestamp>,
    /// How long the latest run took that succeeded, failed or timed out.
    pub last_duration: Option<TimeDelta>,
}

impl Store {
    /// Returns a page of the usage from the day `since` onwards. Days are ordered newest first, and other groups by
    /// their tokens, highest first.
    pub async fn usage(&self, by: UsageGrouping, since: Day, paging: Paging) -> Result<Page<Usage>> {
        self.read(move |tx: &Tx| {
            paging.query_page(
                tx,
                "SELECT * FROM (SELECT *, row_number() OVER (ORDER BY CASE WHEN $1 = 'day' THEN name END DESC, tokens DESC, name) AS seq
                 FROM (SELECT CASE $1 WHEN 'day' THEN day WHEN 'agent' THEN agent WHEN 'model' THEN model
                                      ELSE CASE WHEN job <> '' THEN job WHEN is_chat THEN '(chat)' ELSE '(no job)' END END AS name,
                              CAST(sum(calls) AS BIGINT) AS calls, CAST(sum(input) AS BIGINT) AS input,
                              CAST(sum(cached) AS BIGINT) AS cached, CAST(sum(output) AS BIGINT) AS output,
                              CAST(sum(input + output) AS BIGINT) AS tokens, CAST(sum(cost) AS BIGINT) AS cost
                       FROM spend WHERE day >= $2 GROUP BY 1) AS sums) AS ranked
                 WHERE seq > $3 ORDER BY seq LIMIT $4",
                &[&by.as_str(), &since.date.to_string(), &paging.numeric_cursor()?.unwrap_or(0), &paging.query_limit()],
                |row| {
                    let name: String = row.get("name")?;
                    let goal = name.parse().ok().and_then(|id| goals::load(tx, &id).ok());
                    let usage = Usage {
                        name,
                        objective: goal.map(|(stored, _)| stored.goal.objective),
                        calls: row.get("calls")?,
                        input: row.get("input")?,
                        cached: row.get("cached")?,
                        output: row.get("output")?,
                        tokens: row.get("tokens")?,
                        cost: row.get("cost")?,
                    };
                    Item::by_seq(row, 0, usage)
                },
            )
        })
        .await
    }

    /// Returns how much of each budget was used on `day`.
    pub async fn budget_usages(&self, budgets: Vec<Budget>, day: Day) -> Result<Vec<BudgetUsage>> {
        self.read(move |tx: &Tx| {
            budgets.iter().map(|budget| spend::budget_usage(tx, budget, &day.date.to_string())).collect()
        })
        .await
    }

    /// Returns the outcome of each job that has had a run.
    pub async fn job_outcomes(&self) -> Result<Vec<JobOutcome>> {
        self.read(|tx: &Tx| {
            let outcomes = "SELECT name, last_success_at, last_duration FROM jobs
                            WHERE removed_at IS NULL AND coalesce(last_success_at, last_duration) IS NOT NULL";
            tx.all(outcomes, &[], |row| {
                // A duration is negative if the clock stepped back during the run.
                let last_duration =
                    row.get::<Option<i64>>("last_duration")?.map(|it| TimeDelta::from_millis(it.max(0)));
                Ok(JobOutcome { job: row.get("name")?, last_success_at: row.get("last_success_at")?, last_duration })
            })
        })
        .await
    }

    pub async fn counters(&self) -> Result<Counters> {
        self.read(|tx: &Tx| {
            let rows = tx.all("SELECT * FROM tallies", &[], |row| {
                Ok((row.get("name")?, row.get("label")?, row.get("value")?))
            })?;
            let mut counters = Counters::default();
            rows.into_iter().for_each(|(counter, label, value)| counters.set(counter, label, value));
            Ok(counters)
        })
        .await
    }
}
